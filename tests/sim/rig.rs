//! Two hosts, and programs for them that log what they see, and when.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use punctual::Context;
use punctual::net::{
    CloseReason, Connection, ConnectionId, Ecn, Session, TcpClient, TcpClientBuilder, TcpServer,
    TcpServerBuilder, UdpSocket, UdpSocketBuilder,
};
use punctual::sim::{Host, Link, Simulation};

use crate::common::*;

pub(crate) const HOUR: Duration = Duration::from_secs(3_600);
pub(crate) const SERVER: &str = "10.0.0.1:7000";

pub(crate) fn simulation(seed: u64, link: Link) -> Simulation {
    let mut sim = Simulation::new(seed);
    sim.set_default_link(link);
    sim
}

/// Packets take no time, so a connection opens at zero and every time is the library's own.
pub(crate) fn without_latency() -> Simulation {
    simulation(1, Link::default().latency(Duration::ZERO))
}

/// When a session's timeout fires. Timeouts share wake-ups, at multiples of about a millisecond.
pub(crate) fn rounded_up(due: Duration) -> Duration {
    Duration::from_nanos((due.as_nanos() as u64).next_multiple_of(1 << 20))
}

/// A session that logs what happens to it, and when.
///
/// Clones share their logs. Times count from the start of the simulation.
#[derive(Clone)]
pub(crate) struct Observer {
    start: Instant,
    /// "open", the reason for closing, and whatever else a test logs.
    pub(crate) events: Log<(Duration, String)>,
    /// The bytes of each call of `on_data`.
    pub(crate) pieces: Log<(Duration, Vec<u8>)>,
    pub(crate) ids: Log<ConnectionId>,
    received_len: Arc<AtomicUsize>,
}

impl Observer {
    pub(crate) fn new(sim: &Simulation) -> Observer {
        Observer {
            start: sim.now() - sim.elapsed(),
            events: Log::new(),
            pieces: Log::new(),
            ids: Log::new(),
            received_len: Arc::default(),
        }
    }

    pub(crate) fn received(&self) -> Vec<u8> {
        self.pieces.entries().into_iter().flat_map(|(_, bytes)| bytes).collect()
    }

    /// Cheap enough to ask after every packet.
    pub(crate) fn received_len(&self) -> usize {
        self.received_len.load(Ordering::Relaxed)
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.events.entries().into_iter().map(|(_, name)| name).collect()
    }

    pub(crate) fn last_time(&self) -> Duration {
        let (at, _) = self.last();
        at
    }

    pub(crate) fn last(&self) -> (Duration, String) {
        self.events.entries().pop().unwrap()
    }

    #[track_caller]
    pub(crate) fn assert_events(&self, expected: &[(Duration, &str)]) {
        let events = self.events.entries();
        let events: Vec<_> = events.iter().map(|(at, name)| (*at, name.as_str())).collect();
        assert_eq!(events, expected);
    }

    pub(crate) fn log(&self, cx: &Context, event: String) {
        self.events.push((cx.now() - self.start, event));
    }
}

impl Session for Observer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.ids.push(conn.id());
        self.log(conn.context(), "open".to_owned());
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        self.pieces.push((conn.context().now() - self.start, data.to_vec()));
        self.received_len.fetch_add(data.len(), Ordering::Relaxed);
        data.len()
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        let event = match why {
            CloseReason::ConnectFailed(error) | CloseReason::Error(error) => {
                format!("{:?}", error.kind())
            }
            CloseReason::HandshakeFailed(error) => format!("HandshakeFailed {:?}", error.kind()),
            why => format!("{why:?}"),
        };
        self.log(cx, event);
    }
}

/// A host, and what its sessions have seen.
pub(crate) struct Endpoint {
    pub(crate) host: Host,
    pub(crate) saw: Observer,
}

impl Endpoint {
    pub(crate) fn serve(
        sim: &mut Simulation,
        options: fn(TcpServerBuilder) -> TcpServerBuilder,
    ) -> Endpoint {
        Endpoint::start(sim, "server", move |cx, saw| {
            options(TcpServer::bind("0.0.0.0:7000")?).serve_local(cx, move || saw.clone())
        })
    }

    pub(crate) fn connect(sim: &mut Simulation, client: TcpClientBuilder) -> Endpoint {
        Endpoint::start(sim, "client", move |cx, saw| {
            Ok(client.clone().connect(cx, move || saw.clone()))
        })
    }

    pub(crate) fn start<T: 'static>(
        sim: &mut Simulation,
        name: &str,
        main: impl Fn(&mut Context, Observer) -> io::Result<T> + 'static,
    ) -> Endpoint {
        let saw = Observer::new(sim);
        let host =
            sim.host(name).start(crate::with!(saw => move |cx| main(cx, saw.clone()))).unwrap();
        Endpoint { host, saw }
    }

    /// Runs `f` on the host's latest connection.
    pub(crate) fn conn<R>(
        &self,
        sim: &mut Simulation,
        f: impl FnOnce(&mut Connection<'_>) -> R,
    ) -> R {
        let id = self.saw.ids.entries().pop().unwrap();
        sim.call(self.host, |cx| id.with(cx, f)).unwrap().unwrap()
    }
}

/// A server and a client whose connection is open.
pub(crate) fn connected(sim: &mut Simulation) -> (Endpoint, Endpoint) {
    connected_with(sim, |it| it)
}

pub(crate) fn connected_with(
    sim: &mut Simulation,
    options: fn(TcpServerBuilder) -> TcpServerBuilder,
) -> (Endpoint, Endpoint) {
    let server = Endpoint::serve(sim, options);
    let client = Endpoint::connect(sim, TcpClient::to(SERVER));
    sim.run_until(HOUR, |_| server.saw.events.len() == 1).unwrap();
    (server, client)
}

/// A numbered datagram that has arrived.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Heard {
    pub(crate) at: Duration,
    pub(crate) number: u32,
    pub(crate) ecn: Ecn,
}

/// One host that sends numbered datagrams, and one that hears them.
pub(crate) struct UdpPair {
    pub(crate) sender: Host,
    pub(crate) receiver: Host,
    /// The sender's socket.
    pub(crate) socket: UdpSocket,
    pub(crate) heard: Log<Heard>,
}

impl UdpPair {
    pub(crate) fn new(sim: &mut Simulation, sender_options: UdpSocketBuilder) -> UdpPair {
        let heard = Log::new();
        let start = sim.now();
        let receive = crate::with!(heard => move |cx: &mut Context| {
            let socket = UdpSocket::builder().recv_buffer_size(64 << 20).bind(cx, SERVER)?;
            let heard = heard.clone();
            socket.receive(cx, move |cx, _, datagram| {
                let number = u32::from_be_bytes(*datagram.data.first_chunk().unwrap());
                heard.push(Heard { at: cx.now() - start, number, ecn: datagram.ecn });
            })
        });
        let receiver = sim.host("receiver").start(receive).unwrap();
        let sender = sim.host("sender").start(|_| Ok(())).unwrap();
        let socket = sim.call(sender, |cx| sender_options.bind(cx, "0.0.0.0:0")).unwrap().unwrap();
        UdpPair { sender, receiver, socket, heard }
    }

    /// Sends `count` datagrams of `size` bytes, numbered from zero.
    pub(crate) fn send(&self, sim: &mut Simulation, count: u32, size: usize, mark: Ecn) {
        let route = punctual::net::Route::from(SERVER.parse::<SocketAddr>().unwrap()).marked(mark);
        let datagram = |number: u32| [&number.to_be_bytes()[..], &vec![0; size - 4]].concat();
        sim.call(self.sender, |_| {
            for number in 0..count {
                assert!(self.socket.send(&datagram(number), route));
            }
        })
        .unwrap();
    }

    pub(crate) fn numbers(&self) -> Vec<u32> {
        self.heard.entries().iter().map(|it| it.number).collect()
    }
}

/// Random bytes, which are the same for the same length.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
