//! Numbered items, broadcast to each loop, and paced from there to a UDP server.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use punctual::Context;
use punctual::broadcast::{Channel, Delivery, Demand, Publisher, WhenSlow};
use punctual::net::{CloseReason, Peer, UdpServer, UdpSession, UdpSocket};
use punctual::pace::{Pacer, Rate};

use crate::ledger::{Debt, Fact, Ledger};
use crate::round::Round;

type Item = [u8; 8];

/// A packet counts as dropped if a full pacer refuses it, or its loop shuts down while it is queued.
struct Packet {
    item: Item,
    debt: Debt,
}

impl AsRef<[u8]> for Packet {
    fn as_ref(&self) -> &[u8] {
        &self.item
    }
}

pub(crate) fn start(round: &Round, random: &mut Rng) -> (Publisher<Item>, UdpServer) {
    let ledger = round.ledger.clone();
    let make = move || Receiver { ledger: ledger.clone(), received: 0 };
    let server = UdpServer::bind("127.0.0.1:0").unwrap().serve(round.loops.clone(), make).unwrap();
    let publisher = Publisher::with_limits(4 << 10, 4 << 10);
    let to = server.local_addr();
    for handle in round.loops.handles() {
        let channel = publisher.channel();
        let ledger = round.ledger.clone();
        let rate = Rate::bits_per_second(random.u64(100_000..1_000_000));
        handle.call(move |cx| forward(cx, &channel, rate, to, ledger)).unwrap();
    }
    (publisher, server)
}

pub(crate) fn publish(round: &Round, mut publisher: Publisher<Item>) {
    for number in (0u64..).take_while(|_| round.is_on()) {
        if number % 20 == 0 {
            thread::sleep(Duration::from_millis(2));
            publisher.send_key(number.to_le_bytes());
        } else {
            publisher.send(number.to_le_bytes());
        }
    }
}

/// Subscribes this loop to `channel`, and paces each item to `to`.
fn forward(cx: &mut Context, channel: &Channel<Item>, rate: Rate, to: SocketAddr, ledger: Ledger) {
    let socket = UdpSocket::bind(cx, "127.0.0.1:0").unwrap();
    let options = Pacer::builder(rate).queue_limit(4 << 10);
    let pacer = options.build(cx, move |_, Packet { item, debt }| {
        debt.settle(Fact::PacketPaced);
        socket.send(&item, to);
    });
    let mut next = 0;
    let subscription = channel.subscribe(cx, WhenSlow::Skip, move |cx, delivery| {
        match delivery {
            Delivery::Item(item) => {
                assert_eq!(u64::from_le_bytes(*item), next, "a subscriber met a gap or a repeat");
                next += 1;
                let debt = ledger.owe(Fact::ItemDelivered, Fact::PacketDropped);
                let is_accepted = pacer.send(cx, Packet { item: *item, debt });
                ledger.note_if(Fact::PacketAccepted, is_accepted);
            }
            Delivery::Skipped(count) => next += count,
            _ => {}
        }
        Demand::More
    });
    cx.storage().insert(subscription);
}

struct Receiver {
    ledger: Ledger,
    received: usize,
}

impl UdpSession for Receiver {
    fn on_open(&mut self, _: &mut Peer<'_>) {
        self.ledger.note(Fact::PeerOpened);
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        self.received += 1;
        match u64::from_le_bytes(data.try_into().unwrap()) % 500 {
            0 => self.ledger.panic(),
            250 => peer.close(),
            _ => _ = peer.send(data),
        }
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        self.ledger.note(Fact::PeerClosed);
        self.ledger.note_many(Fact::DatagramReceived, self.received);
    }
}
