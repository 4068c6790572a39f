//! Timers amid a socket's work, and timeouts after a stall.

use std::thread;
use std::time::Duration;

use punctual::Context;
use punctual::net::{CloseReason, Datagram, Peer, UdpServer, UdpSession, UdpSocket};

use crate::common::*;
use crate::peers::*;
use crate::with;

/// Logs `entry`, and leaves a timer due.
fn work(cx: &mut Context, log: &Log<u8>, entry: u8) {
    log.push(entry);
    cx.run_after(Duration::ZERO, log.record(b'.'));
}

struct Worker(Log<u8>);

impl UdpSession for Worker {
    fn on_datagram(&mut self, _: &mut Peer<'_>, data: &[u8]) {
        for &byte in data {
            self.0.push(byte);
        }
    }

    fn on_close(&mut self, cx: &mut Context, _: CloseReason) {
        work(cx, &self.0, b'$');
    }
}

#[test]
fn timers_fire_between_the_datagrams_of_a_batch() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let socket = bind(&mut event_loop);
    let on_datagram = with!(log => move |cx: &mut _, _: &_, datagram: Datagram<'_>| {
        work(cx, &log, datagram.data[0]);
    });
    socket.receive(&mut event_loop, on_datagram).unwrap();
    for number in 0..100 {
        assert!(socket.send(&[number], socket.local_addr()));
    }
    run_until(&mut event_loop, || log.len() == 200);
    assert!(log.entries().into_iter().eq((0..100).flat_map(|number| [number, b'.'])));
}

#[test]
fn timers_fire_between_the_sessions_of_a_shutdown() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let server = UdpServer::bind("127.0.0.1:0").unwrap().idle_timeout(Duration::MAX);
    let server = server.serve_local(&mut event_loop, with!(log => move || Worker(log.clone())));
    let server = server.unwrap();
    let peers = [(); 3].map(|()| Plain::new());
    for peer in &peers {
        peer.send(b"", server.local_addr());
    }
    run_until(&mut event_loop, || server.sessions() == 3);
    server.shutdown();
    run_until(&mut event_loop, || server.sessions() == 0);
    assert_eq!(log.entries(), b"$.".repeat(3));
}

#[test]
fn a_peer_whose_datagram_is_behind_a_backlog_is_not_idle() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let server = UdpServer::bind("127.0.0.1:0").unwrap().idle_timeout(100 * MS);
    let server = server.serve_local(&mut event_loop, with!(log => move || Worker(log.clone())));
    let server = server.unwrap();
    let quiet = Plain::new();
    let noisy = Plain::new();
    quiet.send(b"a", server.local_addr());
    run_until(&mut event_loop, || log.len() == 1);

    // Each batch takes the loop a while, and the backlog is a whole number of batches.
    event_loop.run_every(Duration::ZERO, |_, _| thread::sleep(3 * MS));
    for _ in 0..159 {
        noisy.send(b"", server.local_addr());
    }
    quiet.send(b"b", server.local_addr());
    thread::sleep(150 * MS);
    run_until(&mut event_loop, || log.entries().ends_with(b"$.") && server.sessions() == 0);
    assert!(log.entries().starts_with(b"ab$"), "{:?}", log.entries());
}

/// A socket that cancels `timeout` when it gets a datagram of one byte.
fn awaiting_reply(cx: &mut Context, timeout: punctual::TimerId) -> std::net::SocketAddr {
    // A flood holds the timeout up for one buffer of datagrams. The default buffer follows the
    // machine's settings, and can take a quarter of a million of these.
    let builder = UdpSocket::builder().recv_buffer_size(128 << 10);
    let socket = builder.bind(cx, "127.0.0.1:0").unwrap();
    let on_datagram = move |cx: &mut Context, socket: &UdpSocket, datagram: Datagram<'_>| {
        match datagram.data.len() {
            1 => _ = cx.cancel(timeout),
            // This one keeps the socket from ever being empty.
            2 => _ = socket.send(datagram.data, socket.local_addr()),
            _ => {}
        }
    };
    socket.receive(cx, on_datagram).unwrap();
    socket.local_addr()
}

#[test]
fn a_users_timeout_waits_for_a_reply_behind_many_datagrams_but_not_for_a_flood_to_end() {
    for (ahead, has_reply) in [(&[][..], true), (&[0, 0], true), (&[0, 0], false)] {
        let mut event_loop = real_loop();
        let log = Log::new();
        let timeout = event_loop.timer().timeout_after(MS, log.record("no reply"));
        event_loop.timer().timeout_after(MS, log.record("caught up"));
        let to = awaiting_reply(&mut event_loop, timeout);
        let peer = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        for _ in 0..100 {
            peer.send_to(ahead, to).unwrap();
        }
        if has_reply {
            peer.send_to(&[1], to).unwrap();
        }
        thread::sleep(2 * MS);
        run_until(&mut event_loop, || log.len() > 0);
        assert_eq!(log.entries()[0], if has_reply { "caught up" } else { "no reply" });
    }
}
