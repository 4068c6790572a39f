//! The sessions. Each answers a request with its generation, its count of requests, and the request.

use std::fs::File;
use std::io;
use std::sync::mpsc;
use std::time::Duration;

use punctual::net::{
    CloseReason, Connection, Framing, Peer, PeerSender, Prefix, Rate, Sender, Session, SessionKey,
    UdpSession,
};
use punctual::{BlockingPool, Context};

use crate::same::Same;

/// What a generation's sessions tell the test.
#[derive(Debug)]
pub(crate) enum Event {
    Sender(Sender),
    PeerSender(PeerSender),
    /// The session's work goes on until this is dropped.
    Working(mpsc::Sender<()>),
    Guard(punctual::net::KeepOpen),
    Left,
    Restored,
    Arrived,
    Closed(CloseReason),
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Saves,
    Stays,
    /// Its state cannot be restored.
    Poisoned,
}

pub(crate) struct Probe {
    generation: u8,
    count: u64,
    mode: Mode,
    events: mpsc::Sender<Event>,
}

pub(crate) fn pattern(len: usize) -> Vec<u8> {
    (0..len).map(|index| (index % 251) as u8).collect()
}

impl Probe {
    pub(crate) fn new(generation: u8, events: mpsc::Sender<Event>) -> Probe {
        Probe { generation, count: 0, mode: Mode::Saves, events }
    }

    fn answer(&mut self, request: &str) -> String {
        self.count += 1;
        match request {
            "stay" => self.mode = Mode::Stays,
            "poison" => self.mode = Mode::Poisoned,
            _ => {}
        }
        format!("{} {} {request}", self.generation, self.count)
    }

    fn tell(&self, event: Event) {
        _ = self.events.send(event);
    }

    fn state(&self) -> Option<Vec<u8>> {
        match self.mode {
            Mode::Saves => Some(self.count.to_string().into_bytes()),
            Mode::Stays => None,
            Mode::Poisoned => Some(b"poison".to_vec()),
        }
    }

    fn set_state(&mut self, state: &[u8]) -> io::Result<()> {
        self.count = String::from_utf8_lossy(state).parse().map_err(io::Error::other)?;
        Ok(())
    }

    fn obey(&mut self, conn: &mut Connection<'_>, request: &str) {
        let (command, argument) = request.split_once(' ').unwrap_or((request, ""));
        match command {
            "bulk" => _ = conn.send(&pattern(argument.parse().unwrap())),
            "file" => {
                let file = File::open(argument).unwrap();
                let len = file.metadata().unwrap().len();
                conn.send_file(file, 1..len);
            }
            "close" => conn.close(),
            "finish" => conn.finish_sending(),
            "pause" => conn.pause_reading(),
            "halt" => conn.set_rate_limit(Rate::bits_per_second(0)),
            "idle" => conn.set_idle_timeout(Duration::from_millis(argument.parse().unwrap())),
            "prefixed" => conn.set_framing(Some(Framing::length_prefixed(Prefix::U16Le, 99))),
            "filter" => conn.add_filter(Same),
            "sender" => self.tell(Event::Sender(conn.sender())),
            "whoami" => {
                let facts = format!("{} {}\n", conn.peer_addr(), conn.bytes_received());
                conn.send(facts.as_bytes());
            }
            "guard" => self.tell(Event::Guard(conn.keep_open())),
            "work" => {
                let (working, finished) = mpsc::channel();
                let id = conn.id();
                let reply = move |cx: &mut Context, _| _ = id.with(cx, |conn| conn.send(b"done\n"));
                BlockingPool::shared().run(conn.context(), move || finished.recv(), reply);
                self.tell(Event::Working(working));
            }
            _ => {}
        }
    }
}

impl Session for Probe {
    fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
        let request = String::from_utf8_lossy(line);
        conn.send(format!("{}\n", self.answer(&request)).as_bytes());
        self.obey(conn, &request);
        line.len()
    }

    fn save(&self, _: &mut Connection<'_>) -> Option<Vec<u8>> {
        self.state()
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.set_state(state)
    }

    fn on_leave(&mut self, _: &mut Connection<'_>) {
        self.tell(Event::Left);
    }

    fn on_restored(&mut self, _: &mut Connection<'_>) {
        self.tell(Event::Restored);
    }

    fn on_arrive(&mut self, _: &mut Connection<'_>) {
        self.tell(Event::Arrived);
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        self.tell(Event::Closed(why));
    }
}

/// A datagram is a key, a colon and a request.
pub(crate) fn key_of(data: &[u8]) -> Option<SessionKey> {
    SessionKey::new(data.split(|&byte| byte == b':').next()?)
}

impl UdpSession for Probe {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        let text = String::from_utf8_lossy(data);
        let (_, request) = text.split_once(':').unwrap();
        let (command, argument) = request.split_once(' ').unwrap_or((request, ""));
        match command {
            "key" => assert!(peer.add_key(key_of(argument.as_bytes()).unwrap())),
            "route" => peer.set_route(peer.route()),
            "sender" => self.tell(Event::PeerSender(peer.sender())),
            "close" => peer.close(),
            "slow" => std::thread::sleep(crate::common::MS),
            _ => {}
        }
        peer.send(self.answer(request).as_bytes());
    }

    fn save(&self, _: &mut Peer<'_>) -> Option<Vec<u8>> {
        self.state()
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.set_state(state)
    }

    fn on_leave(&mut self, _: &mut Peer<'_>) {
        self.tell(Event::Left);
    }

    fn on_restored(&mut self, _: &mut Peer<'_>) {
        self.tell(Event::Restored);
    }

    fn on_arrive(&mut self, _: &mut Peer<'_>) {
        self.tell(Event::Arrived);
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        self.tell(Event::Closed(why));
    }
}
