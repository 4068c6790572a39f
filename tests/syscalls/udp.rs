//! How many system calls a UDP socket makes, and what it does when they fail.

use std::net::SocketAddr;

use punctual::EventLoop;
use punctual::net::{Bytes, UdpSocket};

use crate::common::*;
use crate::intercept::{Call, count, fail};
use crate::peers::*;

/// Sends 200 equal datagrams to `to`, and returns how many calls that took.
fn calls_for_a_burst(event_loop: &mut EventLoop, socket: &UdpSocket, to: SocketAddr) -> usize {
    for i in 0..200 {
        assert!(socket.send(&[i], to));
    }
    count(Call::SendMany, || run_until(event_loop, || socket.queued_bytes() == 0))
}

fn assert_burst_arrived(peer: &Plain) {
    for i in 0..200 {
        assert_eq!(peer.receive(), [i]);
    }
}

#[test]
fn sends_from_one_batch_share_a_call_across_destinations() {
    let mut event_loop = virtual_loop();
    let peers = [(); 30].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    for to in peers.iter().map(Plain::address) {
        event_loop.run_after(MS, crate::with!(socket => move |_| _ = socket.send(b"x", to)));
    }
    assert_eq!(count(Call::SendMany, || run_for(&mut event_loop, 2 * MS)), 1);
    for peer in &peers {
        assert_eq!(peer.receive(), b"x");
    }
}

#[test]
fn datagrams_are_received_in_batches() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let log = record(&mut event_loop, &socket);
    for i in 0..32 {
        peer.send(&[i], socket.local_addr());
    }
    fail(Call::RecvMany, libc::EINTR, 1);
    let calls = count(Call::RecvMany, || run_until(&mut event_loop, || log.len() == 32));
    // A slow loop may also have found the socket empty by then.
    assert!(matches!(calls, 3 | 4), "{calls} calls");
}

#[test]
fn when_segmenting_fails_it_is_turned_off_and_nothing_is_lost() {
    for errno in [libc::EIO, libc::EINVAL, libc::EMSGSIZE] {
        let mut event_loop = real_loop();
        let peer = Plain::new();
        let socket = bind(&mut event_loop);
        for (failures, calls) in [(0, 1), (1, 5), (0, 4)] {
            fail(Call::SendMany, errno, failures);
            assert_eq!(calls_for_a_burst(&mut event_loop, &socket, peer.address()), calls);
            assert_burst_arrived(&peer);
        }
    }
}

#[test]
fn a_bad_destination_does_not_turn_segmenting_off() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    calls_for_a_burst(&mut event_loop, &socket, SocketAddr::from(([127, 0, 0, 1], 0)));
    assert_eq!(socket.stats().send_failed, 200);
    assert_eq!(calls_for_a_burst(&mut event_loop, &socket, peer.address()), 1);
}

#[test]
fn a_full_socket_or_an_interrupted_call_loses_nothing() {
    for errno in [libc::EAGAIN, libc::EINTR] {
        let mut event_loop = real_loop();
        let peer = Plain::new();
        let socket = bind(&mut event_loop);
        fail(Call::SendMany, errno, 3);
        assert_eq!(calls_for_a_burst(&mut event_loop, &socket, peer.address()), 4);
        assert_burst_arrived(&peer);
        assert_eq!(event_loop.handle().stats().watches, 0);
    }
}

#[test]
fn an_error_that_persists_is_not_retried_for_ever() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    fail(Call::SendMany, libc::ENOMEM, usize::MAX);
    assert_eq!(calls_for_a_burst(&mut event_loop, &socket, peer.address()), 400);
    assert_eq!(socket.stats().send_failed, 200);
}

#[cfg(feature = "pace")]
#[test]
fn paced_flows_that_are_due_together_share_a_call() {
    use punctual::pace::{Pacer, Rate};

    let mut event_loop = virtual_loop();
    let peers = [(); 30].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    for to in peers.iter().map(Plain::address) {
        let sink = crate::with!(socket => move |_: &mut _, packet: [u8; 100]| _ = socket.send(&packet, to));
        let pacer = Pacer::new(&mut event_loop, Rate::bits_per_second(80_000), sink);
        for i in 0..5 {
            pacer.send(&mut event_loop, [i; 100]);
        }
    }
    assert_eq!(count(Call::SendMany, || run_for(&mut event_loop, SECOND)), 5);
    assert_eq!(socket.stats().sent, 150);
}

#[test]
fn one_peer_that_cannot_be_segmented_for_costs_no_other_and_is_tried_again() {
    let mut event_loop = real_loop();
    let [narrow, other] = [(); 2].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    fail(Call::SendMany, libc::EMSGSIZE, 1);
    let mut calls = |to: &Plain| calls_for_a_burst(&mut event_loop, &socket, to.address());
    assert_eq!([calls(&narrow), calls(&other), calls(&narrow)], [5, 1, 4]);
    assert_eq!([(); 5].map(|()| calls(&narrow))[4], 1);
    assert_eq!(socket.stats().segmenting_refused, 1);
}

#[test]
fn a_sender_that_waits_for_the_drain_loses_nothing_to_a_full_socket() {
    fn feed(cx: &mut punctual::Context, socket: UdpSocket, to: SocketAddr, mut next: u8) {
        while socket.queued_bytes() < 10 && next < 200 {
            assert!(socket.send(&[next], to));
            next += 1;
        }
        if next < 200 {
            socket.clone().on_drain(cx, 2, move |cx| {
                assert!(socket.queued_bytes() <= 2);
                feed(cx, socket, to, next);
            });
        }
    }

    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket =
        UdpSocket::builder().send_limit(1_000).bind(&mut event_loop, "127.0.0.1:0").unwrap();
    fail(Call::SendMany, libc::EAGAIN, 20);
    feed(&mut event_loop, socket.clone(), peer.address(), 0);
    run_until(&mut event_loop, || socket.stats().sent == 200);
    assert_burst_arrived(&peer);
}

#[test]
fn timed_datagrams_that_are_due_together_share_calls() {
    let mut event_loop = virtual_loop();
    let peers = [(); 100].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    let when = event_loop.now() + MS;
    for peer in &peers {
        assert!(socket.send_at(&mut event_loop, when, Bytes::from("x"), peer.address()));
    }
    assert_eq!(count(Call::SendMany, || run_for(&mut event_loop, SECOND)), 2);
    for peer in &peers {
        assert_eq!(peer.receive(), b"x");
    }
}

#[test]
fn a_warm_up_is_skipped_just_after_any_send_of_the_loops() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let [socket, other] = [(); 2].map(|()| bind(&mut event_loop));
    let warms = |event_loop: &mut EventLoop| {
        count(Call::SendMany, || socket.warm_up(event_loop, peer.address())) > 0
    };
    assert!(warms(&mut event_loop));
    assert!(!warms(&mut event_loop));

    run_for(&mut event_loop, MS);
    other.send(b"x", peer.address());
    run_for(&mut event_loop, 50 * US);
    assert!(!warms(&mut event_loop));
    run_for(&mut event_loop, 50 * US);
    assert!(warms(&mut event_loop));
}

#[test]
fn a_warm_up_that_fails_is_silent_and_is_tried_again_later() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let stats = socket.stats();
    let calls_after = |event_loop: &mut EventLoop, time| {
        run_for(event_loop, time);
        count(Call::SendMany, || socket.warm_up(event_loop, peer.address()))
    };
    assert!(calls_after(&mut event_loop, MS) > 1);
    fail(Call::SendMany, libc::ENETUNREACH, 1);
    assert_eq!(calls_after(&mut event_loop, MS), 1);
    assert_eq!(calls_after(&mut event_loop, MS), 0);
    assert!(calls_after(&mut event_loop, SECOND) > 1);
    assert_eq!(socket.stats(), stats);
}

#[test]
fn a_timed_datagram_is_warmed_up_for_in_real_time() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    // The loop skips a warm-up when it wakes too late, so only some datagram is sure to get one.
    wait_until(|| {
        let when = event_loop.now() + 2 * MS;
        assert!(socket.send_at(&mut event_loop, when, Bytes::from("x"), peer.address()));
        socket.on_drain(&mut event_loop, 0, |cx| cx.stop());
        let calls = count(Call::SendMany, || event_loop.run().unwrap());
        assert_eq!(peer.receive(), b"x");
        calls > 1
    });
}

#[test]
fn failed_sends_do_not_shift_the_stamps_of_a_kernel_that_does_its_own_numbering() {
    let mut event_loop = real_loop();
    let socket = UdpSocket::bind(&mut event_loop, "[::1]:0").unwrap();
    // This is how such a kernel answers a message that has a number.
    fail(Call::SendMsg, libc::EINVAL, 1);
    let mut sent = Log::new();
    assert_eq!(count(Call::SendMsg, || sent = record_sent(&mut event_loop, &socket)), 1);
    assert_stamps_survive_failures(&mut event_loop, &socket, &sent);
}
