//! Datagrams that are sent at given times.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use punctual::net::{Bytes, Peer, UdpServer, UdpSession, UdpSocket};
use punctual::{Context, Precision};

use crate::common::*;
use crate::peers::*;
use crate::with;

fn send_at(cx: &mut Context, socket: &UdpSocket, when: Instant, data: &[u8], to: SocketAddr) {
    assert!(socket.send_at(cx, when, Bytes::copy_from_slice(data), to));
}

fn receive(peer: &Plain, count: usize) -> Vec<u8> {
    (0..count).flat_map(|_| peer.receive()).collect()
}

#[test]
fn each_goes_at_its_time_whatever_the_loops_precision_and_ties_keep_their_order() {
    let coarse = options().virtual_time().precision(Precision::Within(SECOND));
    let mut event_loop = coarse.build().unwrap();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let start = event_loop.now();
    for (millis, data) in [(30, b"e"), (10, b"a"), (20, b"d"), (10, b"b"), (10, b"c")] {
        send_at(&mut event_loop, &socket, start + millis * MS, data, peer.address());
    }
    let sent = Log::new();
    for millis in [10, 20, 30] {
        for when in [start + millis * MS - US, start + millis * MS + US] {
            let note = with!(socket, sent => move |_: &mut _| sent.push(socket.stats().sent));
            event_loop.timer().precision(Precision::Exact).at(when, note);
        }
    }
    run_for(&mut event_loop, 2 * SECOND);
    assert_eq!(sent.entries(), [0, 3, 3, 4, 4, 5]);
    assert_eq!(receive(&peer, 5), b"abcde");
}

#[test]
fn none_arrives_early_in_real_time() {
    let mut event_loop = real_loop();
    let sender = bind(&mut event_loop);
    let options = UdpSocket::builder();
    let options = if cfg!(target_os = "linux") { options.timestamps() } else { options };
    let receiver = options.bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let arrivals = Log::new();
    receiver
        .receive(&mut event_loop, with!(arrivals => move |_, _, it| arrivals.push(it.arrived)))
        .unwrap();
    let start = event_loop.now();
    let deadlines: Vec<_> = (1..=100).map(|number| start + number * MS).collect();
    for &when in &deadlines {
        send_at(&mut event_loop, &sender, when, b"x", receiver.local_addr());
    }
    run_until(&mut event_loop, || arrivals.len() >= deadlines.len());
    assert_eq!((sender.stats().sent, receiver.stats().received), (100, 100));
    assert!(arrivals.entries().iter().zip(&deadlines).all(|(arrived, due)| arrived >= due));
}

#[test]
fn a_timed_datagram_has_gone_before_the_next_timer_of_its_pass() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let when = event_loop.now() + MS;
    send_at(&mut event_loop, &socket, when, b"x", peer.address());
    let sent = Log::new();
    let note = with!(socket, sent => move |_: &mut _| sent.push(socket.stats().sent));
    event_loop.timer().precision(Precision::Exact).at(when, note);
    run_for(&mut event_loop, 2 * MS);
    assert_eq!(sent.entries(), [1]);
}

#[test]
fn a_timed_datagram_overtakes_the_backlog_of_other_peers_but_not_its_own() {
    let mut event_loop = virtual_loop();
    let [busy, quiet] = [(); 2].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    let when = event_loop.now() + MS;
    let to_busy = busy.address();
    let queue_backlog = with!(socket => move |_: &mut _| {
        for number in 0..100 {
            assert!(socket.send(&[number], to_busy));
        }
    });
    event_loop.timer().precision(Precision::Exact).at(when, queue_backlog);
    send_at(&mut event_loop, &socket, when, &[100], to_busy);
    // Two peers can share a place in the socket's table, but hardly three.
    let also_quiet = Plain::new();
    send_at(&mut event_loop, &socket, when, b"q", quiet.address());
    send_at(&mut event_loop, &socket, when, b"q", also_quiet.address());
    let sent = Log::new();
    let note = with!(socket, sent => move |_: &mut _| sent.push(socket.stats().sent));
    event_loop.timer().precision(Precision::Exact).at(when, note);

    run_for(&mut event_loop, 2 * MS);
    assert!(matches!(sent.entries()[..], [1 | 2]), "{:?}", sent.entries());
    assert_eq!([quiet.receive(), also_quiet.receive()], [b"q", b"q"]);
    assert!(receive(&busy, 101).into_iter().eq(0..=100));
}

#[test]
fn a_time_that_has_passed_means_now() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let past = event_loop.now();
    run_for(&mut event_loop, SECOND);
    socket.send(b"a", peer.address());
    send_at(&mut event_loop, &socket, past, b"b", peer.address());
    socket.send(b"c", peer.address());
    turn(&mut event_loop);
    send_at(&mut event_loop, &socket, past, b"d", peer.address());
    drop(event_loop);
    assert_eq!(socket.stats().sent, 4);
    assert_eq!(receive(&peer, 4), b"abcd");
}

#[test]
fn one_that_is_given_late_stays_behind_those_with_the_same_time() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let when = event_loop.now() + MS;
    let to = peer.address();
    let late = with!(socket => move |cx: &mut _| send_at(cx, &socket, when, b"b", to));
    event_loop.timer().precision(Precision::Exact).at(when, late);
    send_at(&mut event_loop, &socket, when, b"a", to);
    run_for(&mut event_loop, 2 * MS);
    assert_eq!(receive(&peer, 2), b"ab");
}

#[test]
fn those_that_wait_count_against_the_limit_and_show_in_the_stats() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let options = UdpSocket::builder().send_limit(3 * (100 + 64));
    let socket = options.bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let when = event_loop.now() + SECOND;
    let payload = Bytes::from(vec![0; 100]);
    let accepted =
        [(); 4].map(|()| socket.send_at(&mut event_loop, when, payload.clone(), peer.address()));
    assert_eq!(accepted, [true, true, true, false]);
    assert!(!socket.send(b"", peer.address()));
    assert_eq!((socket.queued_bytes(), socket.stats().queued_bytes), (300, 300));

    let drained = Log::new();
    socket.on_drain(&mut event_loop, 0, with!(drained => move |cx| drained.push(cx.now())));
    run_for(&mut event_loop, 2 * SECOND);
    assert_eq!(drained.entries(), [when]);
    let stats = socket.stats();
    assert_eq!((stats.sent, stats.send_dropped, stats.queued_bytes), (3, 2, 0));
}

#[test]
fn many_that_are_due_together_let_a_timer_in() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let when = event_loop.now() + MS;
    for _ in 0..5_000 {
        send_at(&mut event_loop, &socket, when, b"x", peer.address());
    }
    let sent = Log::new();
    let note = with!(socket, sent => move |_: &mut _| sent.push(socket.stats().sent));
    event_loop.timer().precision(Precision::Exact).at(when, note);
    run_for(&mut event_loop, 2 * MS);
    assert!(matches!(sent.entries()[..], [1..=64]), "{:?}", sent.entries());
    assert_eq!(socket.stats().sent, 5_000);
}

#[test]
fn waiting_datagrams_outlive_the_last_clone_and_then_the_socket_closes() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let address = socket.local_addr();
    let when = event_loop.now() + SECOND;
    send_at(&mut event_loop, &socket, when, b"x", peer.address());
    drop(socket);
    run_for(&mut event_loop, 2 * SECOND);
    assert_eq!(peer.receive(), b"x");
    assert_eq!(event_loop.handle().stats().timers, 0);
    std::net::UdpSocket::bind(address).unwrap();
}

#[test]
fn a_dropped_loop_sends_those_due_within_its_drain_timeout_and_counts_the_rest() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    for seconds in [1, 4, 60] {
        let when = event_loop.now() + seconds * SECOND;
        send_at(&mut event_loop, &socket, when, b"x", peer.address());
    }
    drop(event_loop);
    let stats = socket.stats();
    assert_eq!((stats.sent, stats.send_dropped, stats.queued_bytes), (2, 1, 0));
}

#[test]
fn a_server_is_done_only_once_its_timed_datagrams_have_gone() {
    struct Delayer;

    impl UdpSession for Delayer {
        fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
            let socket = peer.socket().clone();
            let to = peer.peer_addr();
            let when = peer.context().now() + Duration::from_secs(3_600);
            send_at(peer.context(), &socket, when, data, to);
        }
    }

    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let server = UdpServer::bind("127.0.0.1:0").unwrap().idle_timeout(Duration::MAX);
    let server = server.serve_local(&mut event_loop, || Delayer).unwrap();
    peer.send(b"x", server.local_addr());
    run_until(&mut event_loop, || server.sessions() == 1);
    server.shutdown();
    let sent = Log::new();
    server.on_done(&mut event_loop, with!(server, sent => move |_| sent.push(server.stats().sent)));
    run_for(&mut event_loop, Duration::from_secs(7_200));
    assert_eq!(sent.entries(), [1]);
}

#[test]
fn on_drain_does_not_run_for_a_queue_that_empties_while_its_loop_is_dropped() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let log = Log::new();
    for seconds in [1, 2] {
        let when = event_loop.now() + seconds * SECOND;
        send_at(&mut event_loop, &socket, when, b"x", peer.address());
    }
    socket.on_drain(&mut event_loop, 1, log.record("drained"));
    drop(event_loop);
    assert_eq!(socket.stats().sent, 2);
    assert_eq!(log.len(), 0);
}
