//! All that it takes to run a str0m peer on a loop.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use punctual::net::{Datagram, UdpSocket};
use punctual::pace::{Lane, Pacer, Rate};
use punctual::{Context, Payload, TimerId};
use str0m::net::{Protocol, Receive, Transmit};
use str0m::{Candidate, Event, Input, Output, Rtc};

/// The RTP payload type that str0m offers for it.
const VP8: u8 = 96;
/// A call has no use for a packet that has waited this long.
const TOO_LATE: Duration = Duration::from_secs(2);

struct Packet(Transmit);

impl Payload for Packet {
    fn size(&self) -> usize {
        self.0.contents.len()
    }
}

pub(super) struct Peer {
    pub(super) rtc: Rtc,
    pub(super) events: Vec<Event>,
    address: SocketAddr,
    timer: TimerId,
    pacer: Pacer<Packet>,
}

impl Peer {
    pub(super) fn start(cx: &mut Context, rate: Rate) -> io::Result<Rc<RefCell<Peer>>> {
        let socket = UdpSocket::bind(cx, "127.0.0.1:0")?;
        let (mut rtc, address, sink) = (Rtc::new(cx.now()), socket.local_addr(), socket.clone());
        rtc.add_local_candidate(Candidate::host(address, "udp").map_err(io::Error::other)?);
        let pacer = Pacer::builder(rate)
            .max_age(TOO_LATE)
            .build(cx, move |_, Packet(it)| _ = sink.send(&it.contents, it.destination));
        let peer = Rc::new_cyclic(|peer: &std::rc::Weak<RefCell<Peer>>| {
            let peer = peer.clone();
            let timer = cx.timer().reusable(move |cx, _| {
                peer.upgrade().inspect(|it| it.borrow_mut().handle(cx, Input::Timeout(cx.now())));
            });
            RefCell::new(Peer { rtc, events: Vec::new(), address, timer, pacer })
        });
        let receiver = Rc::clone(&peer);
        socket.receive(cx, move |cx, _, datagram| receiver.borrow_mut().receive(cx, datagram))?;
        Ok(peer)
    }

    fn receive(&mut self, cx: &mut Context, it: Datagram<'_>) {
        if let Ok(packet) = Receive::new(Protocol::Udp, it.route.peer, self.address, it.data) {
            self.handle(cx, Input::Receive(it.arrived, packet));
        }
    }

    fn handle(&mut self, cx: &mut Context, input: Input<'_>) {
        self.rtc.handle_input(input).unwrap();
        self.poll(cx);
    }

    /// Call this after any change to `rtc`.
    pub(super) fn poll(&mut self, cx: &mut Context) {
        loop {
            match self.rtc.poll_output().unwrap() {
                Output::Timeout(when) => {
                    cx.reschedule(self.timer, when);
                    return;
                }
                Output::Event(event) => self.events.push(event),
                Output::Transmit(packet) => {
                    // Audio, retransmissions, checks and feedback all pass video.
                    let is_video =
                        matches!(packet.contents[..], [128..192, kind, ..] if kind & 127 == VP8);
                    let lane = Lane(if is_video { 0 } else { 1 });
                    self.pacer.lane(lane).send(cx, Packet(packet));
                }
            }
        }
    }
}
