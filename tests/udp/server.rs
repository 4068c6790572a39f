//! A server's sessions: where they live, and how they end.

use std::collections::HashSet;

use punctual::net::{CloseReason, Peer, PeerId, UdpServer, UdpServerBuilder, UdpSession};
use punctual::{Context, Handle, LoopGroup, Pool};

use crate::common::*;
use crate::peers::*;

/// Answers each datagram with how many its session has had. Clones share their logs.
#[derive(Clone)]
struct Counter {
    count: u8,
    opened: Log<(PeerId, Handle)>,
    closed: Log<String>,
}

impl UdpSession for Counter {
    fn on_open(&mut self, peer: &mut Peer<'_>) {
        self.opened.push((peer.id(), peer.context().handle()));
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        self.count += 1;
        peer.send(&[self.count]);
        match data {
            b"close" => peer.close(),
            b"panic" => panic!("on purpose"),
            _ => {}
        }
    }

    fn on_shutdown(&mut self, peer: &mut Peer<'_>) {
        peer.send(b"bye");
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        self.closed.push(format!("{why:?}"));
    }
}

fn listen() -> UdpServerBuilder {
    UdpServer::bind("127.0.0.1:0").unwrap()
}

fn serve(builder: UdpServerBuilder, loops: impl Into<LoopGroup>) -> (UdpServer, Counter) {
    let logs = Counter { count: 0, opened: Log::new(), closed: Log::new() };
    (builder.serve(loops, crate::with!(logs => move || logs.clone())).unwrap(), logs)
}

fn ask(peer: &Plain, server: &UdpServer, data: &[u8]) -> u8 {
    peer.send(data, server.local_addr());
    peer.receive()[0]
}

#[test]
fn datagrams_that_arrived_before_a_shutdown_are_answered() {
    for loops in [1, 3] {
        let pool = pool(loops);
        let peers = [(); 100].map(|()| Plain::new());
        let (server, _) = serve(listen(), &pool);
        let release = pool.handles().iter().map(block).collect::<Vec<_>>();
        for peer in &peers {
            peer.send(b"", server.local_addr());
        }
        server.shutdown();
        drop(release);
        server.wait().unwrap();
        assert_eq!(server.stats().received, 100);
        for peer in &peers {
            assert_eq!(peer.receive(), [1]);
            assert_eq!(peer.receive(), b"bye");
        }
    }
}

#[test]
fn a_shutdown_waits_for_the_reply_of_a_sessions_work_but_not_for_ever() {
    struct Asking(std::sync::mpsc::Sender<punctual::Reply<()>>);

    impl UdpSession for Asking {
        fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
            let id = peer.id();
            let reply = move |cx: &mut _, _| _ = id.with(cx, |peer| peer.send(b"answer"));
            self.0.send(peer.context().on_reply(reply)).unwrap();
        }
    }

    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let (asked, replies) = std::sync::mpsc::channel();
    let server = listen().serve_local(&mut event_loop, move || Asking(asked.clone())).unwrap();
    peer.send(b"answered", server.local_addr());
    peer.send(b"forgotten", server.local_addr());
    server.shutdown();
    run_for(&mut event_loop, 29 * SECOND);
    replies.try_recv().unwrap().send(());
    turns(&mut event_loop, 3);
    assert_eq!(peer.receive(), b"answer");
    assert_eq!(server.sessions(), 1);
    run_for(&mut event_loop, 2 * SECOND);
    assert_eq!(server.sessions(), 0);
}

#[test]
fn each_peer_has_one_session_and_the_loops_share_them() {
    let pool = pool(3);
    let peers = [(); 60].map(|()| Plain::new());
    let (server, logs) = serve(listen(), &pool);
    for round in 1..=3 {
        for peer in &peers {
            assert_eq!(ask(peer, &server, b""), round);
        }
    }
    let homes: HashSet<_> =
        logs.opened.entries().into_iter().map(|(_, home)| home.name().to_owned()).collect();
    assert_eq!((logs.opened.len(), server.sessions(), homes.len()), (60, 60, 3));

    server.shutdown();
    server.wait().unwrap();
    assert_eq!(server.sessions(), 0);
    for peer in &peers {
        assert_eq!(peer.receive(), b"bye");
    }
    assert_eq!(logs.closed.entries(), ["Shutdown"; 60]);
    assert_eq!((server.stats().received, server.stats().sent), (180, 240));
}

#[test]
fn sessions_keep_their_peers_when_another_loop_closes() {
    let pool = pool(3);
    let peers = [(); 60].map(|()| Plain::new());
    let (server, logs) = serve(listen(), &pool);
    for peer in &peers {
        assert_eq!(ask(peer, &server, b""), 1);
    }
    let leaving = &pool.handles()[1];
    let stays: Vec<_> = logs.opened.entries().iter().map(|(_, home)| home != leaving).collect();

    // The system now deals the peers out differently.
    let gone = Log::new();
    let mark = gone.on_drop(());
    leaving.call(|cx| _ = cx.storage().insert(mark)).unwrap();
    leaving.stop();
    wait_until(|| gone.len() == 1);

    for (peer, stays) in peers.iter().zip(stays) {
        assert!(stays || peer.receive() == b"bye");
        assert_eq!(ask(peer, &server, b""), if stays { 2 } else { 1 });
    }
    assert_eq!(server.sessions(), 60);
}

#[test]
fn a_second_server_cannot_take_the_port() {
    let pool = pool(2);
    let taken = serve(listen(), &pool).0.local_addr();
    assert_eq!(UdpServer::bind(taken).unwrap_err().kind(), std::io::ErrorKind::AddrInUse);
}

#[test]
fn a_server_refuses_to_reuse_an_address_that_it_has_bound_already() {
    let sharing = || listen().socket_options(punctual::net::UdpSocket::builder().reuse_address());
    let make = || Counter { count: 0, opened: Log::new(), closed: Log::new() };
    for served in [sharing().serve(&pool(2), make), sharing().serve_local(&mut real_loop(), make)] {
        let error = served.unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains("reuse_address"), "{error}");
    }
}

#[test]
fn past_the_limit_new_peers_are_refused_until_a_session_closes() {
    let pool = pool(2);
    let first = Plain::new();
    let second = Plain::new();
    let (server, logs) = serve(listen().max_sessions(1), &pool);
    assert_eq!(ask(&first, &server, b""), 1);
    second.send(b"", server.local_addr());
    wait_until(|| server.stats().refused == 1);

    assert_eq!(ask(&first, &server, b"close"), 2);
    wait_until(|| server.sessions() == 0);
    assert_eq!(ask(&second, &server, b""), 1);
    assert_eq!(logs.closed.entries(), ["Closed"]);
}

#[test]
fn a_panic_ends_that_session_only() {
    let pool = Pool::new(1).unwrap();
    let calm = Plain::new();
    let doomed = Plain::new();
    let (server, logs) = serve(listen(), &pool);
    assert_eq!([ask(&calm, &server, b""), ask(&doomed, &server, b"panic")], [1, 1]);
    assert_eq!([ask(&calm, &server, b""), ask(&doomed, &server, b"")], [2, 1]);
    drop(pool);
    assert_eq!(logs.closed.entries(), ["Panicked", "Shutdown", "Shutdown"]);
}

#[test]
fn a_local_server_takes_sessions_that_are_not_send_and_says_when_it_is_done() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let made = std::rc::Rc::new(());
    let logs = Counter { count: 0, opened: Log::new(), closed: Log::new() };
    let make = crate::with!(logs, made => move || {
        let _held = &made;
        logs.clone()
    });
    let server = listen().serve_local(&mut event_loop, make).unwrap();
    server.on_done(&mut event_loop, logs.closed.record("done".to_owned()));
    peer.send(b"", server.local_addr());
    run_until(&mut event_loop, || server.sessions() == 1);

    server.shutdown();
    assert_eq!(server.wait(), Err(punctual::CallError::WouldDeadlock));
    run_until(&mut event_loop, || logs.closed.len() == 2);

    assert_eq!(logs.closed.entries(), ["Shutdown", "done"]);
    assert_eq!(std::rc::Rc::strong_count(&made), 1);
}

#[test]
fn a_server_is_done_only_when_its_queue_is_empty_and_its_port_free() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let seen = Log::new();
    let (server, logs) = serve(listen(), event_loop.handle());
    peer.send(b"", server.local_addr());
    wait_until(|| {
        turn(&mut event_loop);
        server.stats().sent == 1
    });
    let (id, _) = logs.opened.entries()[0];
    server.on_done(
        &mut event_loop,
        crate::with!(server, seen => move |_| {
            seen.push((server.stats().sent, UdpServer::bind(server.local_addr()).is_ok()));
        }),
    );
    let send_much = move |cx: &mut Context| {
        // A flush gives way to a timer that is due, and this one always is.
        cx.run_every(std::time::Duration::ZERO, |_, _| ());
        id.with(cx, |peer| {
            for i in 0..3_000 {
                peer.send(&[0; 2][..i % 2]);
            }
        });
    };
    event_loop.handle().post(send_much).unwrap();
    server.shutdown();

    run_until(&mut event_loop, || seen.len() == 1);

    assert_eq!(seen.entries(), [(3_002, true)]);
}

/// Logs each of its events, and closes itself on the one that it is given.
struct ClosesOn {
    event: &'static str,
    log: Log<&'static str>,
}

impl ClosesOn {
    fn note(&self, peer: &mut Peer<'_>, event: &'static str) {
        self.log.push(event);
        if event == self.event {
            peer.close();
        }
    }
}

impl UdpSession for ClosesOn {
    fn on_open(&mut self, peer: &mut Peer<'_>) {
        self.note(peer, "open");
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
        self.note(peer, "datagram");
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        self.log.push("close");
    }
}

/// The events of the sessions of a peer whose two datagrams are both waiting when the loop runs.
fn events_of_two_datagrams(event: &'static str) -> Vec<&'static str> {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let log = Log::new();
    let make = crate::with!(log => move || ClosesOn { event, log: log.clone() });
    let server = listen().serve_local(&mut event_loop, make).unwrap();
    peer.send(b"first", server.local_addr());
    peer.send(b"second", server.local_addr());
    run_until(&mut event_loop, || server.stats().received == 2 && server.sessions() == 0);
    log.entries()
}

#[test]
fn a_datagram_straight_after_a_close_starts_a_new_session_once_the_old_has_closed() {
    assert_eq!(events_of_two_datagrams("datagram"), ["open", "datagram", "close"].repeat(2));
}

#[test]
fn a_session_that_closes_as_it_opens_gets_no_datagram() {
    assert_eq!(events_of_two_datagrams("open"), ["open", "close"].repeat(2));
}
