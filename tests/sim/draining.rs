//! The output of a host whose program ends.

use std::net::SocketAddr;

use punctual::net::{Bytes, Ecn, UdpSocket};
use punctual::sim::{Link, Simulation};

use crate::common::*;
use crate::rig::*;

const LOTS: usize = 2 << 20;

/// A megabyte a second.
fn slow_network() -> Simulation {
    simulation(1, Link::default().latency(5 * MS).bandwidth(8_000_000))
}

fn send_and_end(sim: &mut Simulation, end: &Endpoint, len: usize) {
    end.conn(sim, |conn| {
        assert!(conn.send(&pattern(len)));
        conn.close();
        conn.context().stop();
    });
}

#[test]
fn a_host_that_sends_closes_and_ends_delivers_everything() {
    let mut sim = slow_network();
    let (server, client) = connected(&mut sim);
    send_and_end(&mut sim, &server, LOTS);
    sim.run_for(SECOND).unwrap();
    assert!(sim.is_running(server.host) && sim.loops(server.host).is_empty());
    sim.run_until_idle(HOUR).unwrap();
    assert!(!sim.is_running(server.host));
    assert!(client.saw.received() == pattern(LOTS));
    assert_eq!(client.saw.names(), ["open", "PeerClosed"]);
    assert_eq!(sim.open_sockets(), 0);
}

#[test]
fn output_that_needs_more_than_five_seconds_ends_in_a_reset() {
    let mut sim = slow_network();
    let (server, client) = connected(&mut sim);
    send_and_end(&mut sim, &server, 4 * LOTS);
    sim.run_until_idle(HOUR).unwrap();
    let (at, end) = client.saw.last();
    assert_eq!((at.as_secs(), &*end), (5, "ConnectionReset"));
}

#[test]
fn a_host_can_be_restarted_while_it_drains() {
    let mut sim = slow_network();
    let (server, client) = connected(&mut sim);
    send_and_end(&mut sim, &server, LOTS);
    sim.run_for(SECOND).unwrap();
    sim.restart(server.host).unwrap();
    sim.run_for(10 * SECOND).unwrap();
    assert!(sim.is_running(server.host) && client.saw.received_len() < LOTS);
    assert_eq!(sim.loops(server.host).len(), 1);
}

#[test]
#[cfg(feature = "task")]
fn a_host_that_has_had_futures_can_crash_while_it_drains() {
    let mut sim = slow_network();
    let (server, _client) = connected(&mut sim);
    sim.call(server.host, |cx| drop(cx.spawn(std::future::pending::<()>()))).unwrap();
    send_and_end(&mut sim, &server, LOTS);
    sim.run_for(SECOND).unwrap();
    assert!(sim.is_running(server.host));
    sim.crash(server.host);
    assert!(!sim.is_running(server.host));
}

#[test]
fn datagrams_that_wait_for_room_are_sent() {
    let mut sim = simulation(1, Link::default().bandwidth(8_000_000).queue(4 << 20));
    let rig = UdpPair::new(&mut sim, UdpSocket::builder().send_buffer_size(16 << 10));
    rig.send(&mut sim, 1_000, 1_000, Ecn::NotEct);
    sim.run_for(MS).unwrap();
    assert!(rig.socket.queued_bytes() > 0);
    sim.call(rig.sender, |cx| cx.stop()).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(rig.numbers(), Vec::from_iter(0..1_000));
}

#[test]
fn timed_datagrams_keep_their_times_if_they_are_due_within_the_drain_timeout() {
    let mut sim = without_latency();
    let rig = UdpPair::new(&mut sim, UdpSocket::builder());
    let start = sim.now();
    let to: SocketAddr = SERVER.parse().unwrap();
    sim.call(rig.sender, |cx| {
        for number in [1_u32, 4, 6] {
            let data = Bytes::copy_from_slice(&number.to_be_bytes());
            assert!(rig.socket.send_at(cx, start + number * SECOND, data, to));
        }
        cx.stop();
    })
    .unwrap();
    sim.run_until_idle(HOUR).unwrap();
    let heard: Vec<_> = rig.heard.entries().iter().map(|it| (it.number, it.at)).collect();
    assert_eq!(heard, [(1, SECOND), (4, 4 * SECOND)]);
    assert_eq!(sim.elapsed(), 4 * SECOND);
}
