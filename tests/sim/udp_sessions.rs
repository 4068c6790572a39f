//! When a UDP server's sessions expire.

use std::net::SocketAddr;
use std::time::Duration;

use punctual::Context;
use punctual::net::{CloseReason, Peer, PeerId, SessionKey, UdpServer, UdpSession, UdpSocket};
use punctual::sim::{Host, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// Answers each datagram with how many its session has had. Clones share their logs.
#[derive(Clone)]
struct Counter {
    count: u8,
    opened: Log<PeerId>,
    saw: Observer,
}

impl UdpSession for Counter {
    fn on_open(&mut self, peer: &mut Peer<'_>) {
        self.opened.push(peer.id());
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
        self.count += 1;
        peer.send(&[self.count]);
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.saw.log(cx, format!("{why:?}"));
    }
}

/// A server of `Counter`s, and one peer.
struct Rig {
    server_host: Host,
    peer_host: Host,
    server: UdpServer,
    logs: Counter,
    peer: UdpSocket,
    answers: Log<(Duration, u8)>,
}

impl Rig {
    fn new(sim: &mut Simulation, idle_timeout: Duration) -> Rig {
        let server_host = sim.host("server").start(|_| Ok(())).unwrap();
        let peer_host = sim.host("peer").start(|_| Ok(())).unwrap();
        let logs = Counter { count: 0, opened: Log::new(), saw: Observer::new(sim) };
        let server = sim.call(server_host, |cx| {
            let builder = UdpServer::bind(SERVER).unwrap().idle_timeout(idle_timeout);
            builder.serve(cx.handle(), with!(logs => move || logs.clone())).unwrap()
        });
        let answers = Log::new();
        let start = sim.now();
        let peer = sim.call(peer_host, |cx| {
            let socket = UdpSocket::bind(cx, "0.0.0.0:0").unwrap();
            let answers = answers.clone();
            socket
                .receive(cx, move |cx, _, it| answers.push((cx.now() - start, it.data[0])))
                .unwrap();
            socket
        });
        Rig { server_host, peer_host, server: server.unwrap(), logs, peer: peer.unwrap(), answers }
    }

    fn ask(&self, sim: &mut Simulation) {
        let to = SERVER.parse::<SocketAddr>().unwrap();
        assert!(sim.call(self.peer_host, |_| self.peer.send(b"", to)).unwrap());
    }
}

#[test]
fn a_silent_peer_expires_and_its_id_with_it() {
    let mut sim = without_latency();
    let rig = Rig::new(&mut sim, 10 * SECOND);
    for heard in 1..=2 {
        rig.ask(&mut sim);
        sim.run_for(10 * SECOND - MS).unwrap();
        assert_eq!(rig.server.stats().sent, heard);
    }
    let id = rig.logs.opened.entries()[0];
    let count = sim.call(rig.server_host, |cx| id.with_session(cx, |it: &mut Counter, _| it.count));
    assert_eq!(count.unwrap(), Some(2));

    sim.run_for(5 * MS).unwrap();

    rig.logs.saw.assert_events(&[(rounded_up(20 * SECOND - MS), "IdleTimeout")]);
    let found = sim.call(rig.server_host, |cx| id.with(cx, |_| ())).unwrap();
    assert_eq!((found, rig.server.sessions()), (None, 0));
}

#[test]
fn a_peer_that_sent_during_a_stall_keeps_its_session() {
    let mut sim = without_latency();
    let rig = Rig::new(&mut sim, SECOND);
    rig.ask(&mut sim);
    sim.run_for(50 * MS).unwrap();
    sim.stall(&sim.loops(rig.server_host)[0], SECOND).unwrap();
    rig.ask(&mut sim);
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(rig.answers.entries(), [(Duration::ZERO, 1), (1_050 * MS, 2)]);
    rig.logs.saw.assert_events(&[(rounded_up(2_050 * MS), "IdleTimeout")]);
}

/// Does with each datagram what its text says.
struct Obedient(Observer);

impl UdpSession for Obedient {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        let source = peer.route();
        match data {
            b"answer" => _ = peer.send(b""),
            b"follow" => peer.set_route(source),
            b"add" => _ = peer.add_key(source.peer.into()),
            _ => {}
        }
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.0.log(cx, format!("{why:?}"));
    }
}

#[test]
fn a_datagram_from_a_new_address_puts_off_the_timeout_only_if_the_session_takes_it_up() {
    for (texts, closes_at) in [
        (["ignore", "ignore"], 10 * SECOND),
        (["answer", "ignore"], 13 * SECOND),
        (["follow", "ignore"], 16 * SECOND),
        (["add", "ignore"], 16 * SECOND),
    ] {
        let mut sim = without_latency();
        let saw = Observer::new(&sim);
        let serve = with!(saw => move |cx: &mut Context| {
            let builder = UdpServer::bind(SERVER)?.idle_timeout(10 * SECOND);
            let builder = builder.key_by(|_| SessionKey::new(b"the only key"));
            builder.serve_local(cx, with!(saw => move || Obedient(saw.clone())))
        });
        sim.host("server").start(serve).unwrap();
        let peers = sim.host("peers").start(|_| Ok(())).unwrap();
        let bind = |cx: &mut Context| UdpSocket::bind(cx, "0.0.0.0:0").unwrap();
        let [owner, newcomer] = [(); 2].map(|()| sim.call(peers, bind).unwrap());

        let to = SERVER.parse::<SocketAddr>().unwrap();
        for (socket, text) in [(&owner, "hello"), (&newcomer, texts[0]), (&newcomer, texts[1])] {
            assert!(sim.call(peers, |_| socket.send(text.as_bytes(), to)).unwrap());
            sim.run_for(3 * SECOND).unwrap();
        }
        sim.run_until_idle(HOUR).unwrap();

        saw.assert_events(&[(rounded_up(closes_at), "IdleTimeout")]);
    }
}
