//! Replies that are still on their way when the peer half-closes, the server shuts down or the loop ends.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use punctual::net::{Connection, Session, TcpServer};
use punctual::{BlockingPool, Context, Pool};
use punctual_rustls::TlsServer;
use rustls::StreamOwned;

use crate::rig::*;

struct OnData(fn(&mut Connection<'_>));

impl Session for OnData {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        (self.0)(conn);
        data.len()
    }
}

/// The client has yet to begin its handshake.
fn serve(pool: &Pool, answer: fn(&mut Connection<'_>)) -> (TcpServer, Peer) {
    let tls = TlsServer::new(USUAL.server());
    let listener = listen().send_buffer_size(64 << 10).filter(move || tls.accept());
    let server = listener.serve(pool, move || OnData(answer)).unwrap();
    let socket = std::net::TcpStream::connect(server.local_addr()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).and(socket.set_nodelay(true)).unwrap();
    (server, StreamOwned::new(client(USUAL.client()), socket))
}

fn answer_from_a_blocking_job(conn: &mut Connection<'_>) {
    let id = conn.id();
    let reply = move |cx: &mut Context, _| _ = id.with(cx, |conn| conn.send(b"answer"));
    BlockingPool::shared().run(conn.context(), || thread::sleep(Duration::from_millis(50)), reply);
}

#[test]
fn a_reply_from_a_blocking_job_follows_the_peers_close_notify() {
    let pool = pool();
    let (_server, mut peer) = serve(&pool, answer_from_a_blocking_job);
    peer.write_all(b"?").unwrap();
    peer.conn.send_close_notify();
    assert_eq!(std::io::read_to_string(peer).unwrap(), "answer");
}

#[test]
fn a_reply_from_a_blocking_job_follows_a_half_close_without_close_notify() {
    let (pool, mut reply) = (pool(), Vec::new());
    let (_server, mut peer) = serve(&pool, answer_from_a_blocking_job);
    peer.write_all(b"?").and(peer.flush()).and(peer.sock.shutdown(Shutdown::Write)).unwrap();
    let end = peer.read_to_end(&mut reply).unwrap_err();
    assert_eq!((&reply[..], end.kind()), (&b"answer"[..], ErrorKind::UnexpectedEof));
}

#[test]
fn a_request_that_arrived_with_the_end_of_the_handshake_is_answered_at_a_shutdown() {
    let pool = pool();
    let (server, mut peer) = serve(&pool, |conn| _ = conn.send(b"answer"));
    peer.sock.write_all(&flight(&mut peer.conn)).unwrap();
    while peer.conn.is_handshaking() {
        assert!(peer.conn.read_tls(&mut peer.sock).unwrap() > 0);
        peer.conn.process_new_packets().unwrap();
    }
    peer.conn.writer().write_all(b"?").unwrap();
    let (rest, mut socket) = (flight(&mut peer.conn), peer.sock.try_clone().unwrap());
    // From a task, so that the loop hears of the shutdown before it next looks at the socket.
    let (posted, is_posted) = mpsc::channel();
    let send = move |_: &mut Context| socket.write_all(&rest).unwrap();
    pool.pick().post(move |_| is_posted.recv().unwrap()).unwrap();
    pool.pick().post(send).unwrap();
    server.shutdown(PATIENCE);
    posted.send(()).unwrap();
    assert_eq!(std::io::read_to_string(peer).unwrap(), "answer");
}

#[test]
fn what_was_sent_before_close_arrives_with_close_notify_though_the_loop_ends_at_once() {
    let (pool, mut received) = (pool(), Vec::new());
    let (_server, mut peer) = serve(&pool, |conn| {
        assert!(conn.send(&pattern(2 << 20)));
        conn.close();
        conn.context().stop();
    });
    peer.write_all(b"?").unwrap();
    peer.read_to_end(&mut received).unwrap();
    assert!(received == pattern(2 << 20));
}
