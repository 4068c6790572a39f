//! UDP on a system that refuses a datagram while its interface's queue is full, as the BSDs do.

use std::time::Duration;

use punctual::EventLoop;
use punctual::net::{Bytes, UdpSocket};

use crate::common::*;
use crate::intercept::{Call, count, fail};
use crate::peers::*;

const FOR_EVER: usize = usize::MAX;

fn refuse_sends(times: usize) {
    fail(Call::SendMany, libc::ENOBUFS, times);
}

/// Sends one datagram, and says how long it stayed in the queue, to the next millisecond.
fn time_queued(event_loop: &mut EventLoop, socket: &UdpSocket, to: &Plain) -> Duration {
    let start = event_loop.now();
    assert!(socket.send(b"x", to.address()));
    turn(event_loop);
    while socket.queued_bytes() > 0 {
        run_for(event_loop, MS);
        assert!(event_loop.now() - start < PATIENCE, "it never left");
    }
    event_loop.now() - start
}

#[test]
fn datagrams_wait_for_a_full_interface_and_the_loop_does_not_spin() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let log = Log::new();
    for i in 0..200 {
        assert!(socket.send(&[i], peer.address()));
    }
    socket.on_drain(&mut event_loop, 0, log.record("drained"));

    refuse_sends(FOR_EVER);
    let calls = count(Call::SendMany, || run_for(&mut event_loop, 500 * MS));
    assert_eq!((socket.queued_bytes(), log.len()), (200, 0));
    assert!((20..100).contains(&calls), "{calls} calls");

    refuse_sends(0);
    run_for(&mut event_loop, 20 * MS);
    assert_eq!((socket.stats().sent, socket.stats().send_failed, log.len()), (200, 0, 1));
    for i in 0..200 {
        assert_eq!(peer.receive(), [i]);
    }
    assert_eq!(event_loop.handle().stats().timers, 0);
}

#[test]
fn a_slow_interface_is_waited_for_as_long_as_it_takes_some() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let mut total = Duration::ZERO;
    for _ in 0..10 {
        refuse_sends(50);
        total += time_queued(&mut event_loop, &socket, &peer);
    }
    assert!(total > 2 * SECOND);
    assert_eq!(socket.stats().sent, 10);
}

#[test]
fn an_interface_that_has_stopped_holds_up_other_peers_only_once() {
    let mut event_loop = virtual_loop();
    let [cut_off, other] = [(); 2].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    refuse_sends(FOR_EVER);
    let waited = time_queued(&mut event_loop, &socket, &cut_off);
    assert!((SECOND..2 * SECOND).contains(&waited), "{waited:?}");

    for _ in 0..3 {
        refuse_sends(0);
        assert_eq!(time_queued(&mut event_loop, &socket, &other), Duration::ZERO);
        refuse_sends(FOR_EVER);
        assert_eq!(time_queued(&mut event_loop, &socket, &cut_off), Duration::ZERO);
    }
    assert_eq!((socket.stats().sent, socket.stats().send_failed), (3, 4));

    // Once the interface works again, it is waited for again.
    for refusals in [0, 5] {
        refuse_sends(refusals);
        time_queued(&mut event_loop, &socket, &cut_off);
    }
    assert_eq!((socket.stats().sent, socket.stats().send_failed), (5, 4));
}

#[test]
fn waiting_datagrams_outlast_their_socket_and_their_loop() {
    for make_loop in [real_loop, virtual_loop] {
        let mut event_loop = make_loop();
        let peer = Plain::new();
        let socket = bind(&mut event_loop);
        refuse_sends(8);
        socket.send(b"last", peer.address());
        turn(&mut event_loop);
        drop((socket, event_loop));
        assert_eq!(peer.receive(), b"last");
    }
}

#[test]
fn a_timed_datagram_waits_for_the_interface_too() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let when = event_loop.now() + MS;
    socket.send_at(&mut event_loop, when, Bytes::from("x"), peer.address());
    refuse_sends(8);
    run_for(&mut event_loop, SECOND);
    assert_eq!(socket.stats().sent, 1);
}

#[cfg(feature = "task")]
mod futures {
    use futures_lite::AsyncWriteExt;
    use punctual::task::UdpSocket;

    use super::*;

    fn connected_to(peer: &Plain) -> UdpSocket {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(peer.address()).unwrap();
        socket
    }

    #[test]
    fn a_send_and_a_write_wait_for_a_full_interface() {
        let mut event_loop = virtual_loop();
        let peer = Plain::new();
        let mut socket = connected_to(&peer);
        let start = event_loop.now();
        let send_both = async {
            fail(Call::Send, libc::ENOBUFS, 20);
            socket.send(b"sent").await.unwrap();
            fail(Call::Send, libc::ENOBUFS, 20);
            socket.write_all(b"written").await.unwrap();
        };
        event_loop.block_on(send_both).unwrap();
        assert!(event_loop.now() - start > 200 * MS);
        assert_eq!([peer.receive(), peer.receive()], [&b"sent"[..], b"written"]);
    }

    #[test]
    fn a_send_fails_with_the_systems_error_once_the_interface_has_stopped() {
        let mut event_loop = virtual_loop();
        let peer = Plain::new();
        let socket = connected_to(&peer);
        fail(Call::Send, libc::ENOBUFS, FOR_EVER);
        for wait in [SECOND..2 * SECOND, Duration::ZERO..US] {
            let start = event_loop.now();
            let error = event_loop.block_on(socket.send(b"x")).unwrap().unwrap_err();
            assert_eq!(error.raw_os_error(), Some(libc::ENOBUFS));
            assert!(wait.contains(&(event_loop.now() - start)));
        }
    }

    #[test]
    fn a_send_on_another_runtime_waits_by_the_sockets_loop() {
        let pool = pool(1);
        let peer = Plain::new();
        let socket = pool.pick().call(|_| UdpSocket::bind("127.0.0.1:0")).unwrap().unwrap();
        socket.connect(peer.address()).unwrap();
        fail(Call::Send, libc::ENOBUFS, 3);
        futures_lite::future::block_on(socket.send(b"x")).unwrap();
        assert_eq!(peer.receive(), b"x");
    }
}
