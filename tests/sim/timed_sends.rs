//! Datagrams that are sent at given times, and the times at which they leave.

use std::net::SocketAddr;
use std::time::Duration;

use punctual::net::{Bytes, Ecn, UdpSocket};
use punctual::sim::{Link, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// Logs each datagram's number, and when it left.
fn record_sent(sim: &mut Simulation, rig: &UdpPair) -> Log<(u32, Duration)> {
    let log = Log::new();
    let start = sim.now() - sim.elapsed();
    let on_sent = with!(log => move |_: &mut _, _: &_, sent: punctual::net::Sent| {
        log.push((u32::from_be_bytes(*sent.data.first_chunk().unwrap()), sent.left - start));
    });
    sim.call(rig.sender, |cx| rig.socket.on_sent(cx, on_sent)).unwrap().unwrap();
    log
}

#[test]
fn a_timed_datagram_leaves_at_its_time_and_warming_does_nothing() {
    let mut sim = simulation(1, Link::default().latency(5 * MS));
    let rig = UdpPair::new(&mut sim, UdpSocket::builder());
    let sent = record_sent(&mut sim, &rig);
    let to: SocketAddr = SERVER.parse().unwrap();
    let start = sim.now();
    sim.call(rig.sender, |cx| {
        rig.socket.warm_up(cx, to);
        for number in [2_u32, 1, 3] {
            let data = Bytes::copy_from_slice(&number.to_be_bytes());
            assert!(rig.socket.send_at(cx, start + number * SECOND, data, to));
        }
    })
    .unwrap();
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(sent.entries(), [1, 2, 3].map(|number| (number, number * SECOND)));
    let heard: Vec<_> = rig.heard.entries().iter().map(|it| (it.number, it.at)).collect();
    assert_eq!(heard, [1, 2, 3].map(|number| (number, number * SECOND + 5 * MS)));
    assert_eq!(sim.open_sockets(), 2);
}

#[test]
fn stamps_show_the_wait_in_a_slow_links_queue_even_after_a_stall() {
    // With its headers, each datagram takes a millisecond.
    let mut sim = simulation(1, Link::default().bandwidth(8_000_000).queue(1 << 20));
    let rig = UdpPair::new(&mut sim, UdpSocket::builder());
    let sent = record_sent(&mut sim, &rig);
    rig.send(&mut sim, 200, 972, Ecn::NotEct);
    sim.run_for(10 * MS).unwrap();
    let handle = sim.loops(rig.sender).remove(0);
    sim.stall(&handle, 2 * SECOND).unwrap();
    sim.run_until_idle(HOUR).unwrap();

    assert!(sent.entries().into_iter().eq((0..200).map(|number| (number, (number + 1) * MS))));
    assert_eq!(handle.stats().watches, 0);
}

#[test]
fn timed_datagrams_wait_for_a_full_socket_and_keep_their_order() {
    let mut sim = simulation(1, Link::default().bandwidth(8_000_000).queue(1 << 20));
    let rig = UdpPair::new(&mut sim, UdpSocket::builder().send_buffer_size(4_000));
    let sent = record_sent(&mut sim, &rig);
    let to: SocketAddr = SERVER.parse().unwrap();
    let start = sim.now();
    sim.call(rig.sender, |cx| {
        for number in 0..300_u32 {
            let data = [&number.to_be_bytes()[..], &[0; 968]].concat();
            let when = start + (1 + number / 100) * MS;
            assert!(rig.socket.send_at(cx, when, data.into(), to));
        }
    })
    .unwrap();
    sim.run_until_idle(HOUR).unwrap();

    assert!(rig.numbers().into_iter().eq(0..300));
    assert!(sent.entries().into_iter().map(|(number, _)| number).eq(0..300));
}
