//! TLS with another filter inside it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex, mpsc};

use punctual::Context;
use punctual::net::{CloseReason, Connection, Framing, Sender, Session};
use punctual_rustls::TlsServer;
use rustls::StreamOwned;
use rustls::server::StoresServerSessions;

use crate::rig::*;
use crate::same::Same;

/// Hands its connection to the test at the end of the input, and says when it has closed.
#[derive(Clone)]
struct Handing {
    at_eof: mpsc::Sender<Sender>,
    closed: mpsc::Sender<CloseReason>,
}

impl Session for Handing {
    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        self.at_eof.send(conn.sender()).unwrap();
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        self.closed.send(why).unwrap();
    }
}

#[test]
fn a_reply_arrives_whole_when_the_peer_ends_two_layers_one_after_the_other() {
    let (at_eof, has_ended) = mpsc::channel();
    let (closed, has_closed) = mpsc::channel();
    let session = Handing { at_eof, closed };
    let pool = pool();
    let outer = TlsServer::new(USUAL.server());
    let inner = outer.clone();
    let listener = listen().send_buffer_size(200 << 10);
    let listener = listener.filter(move || outer.accept()).filter(move || inner.accept());
    let server = listener.serve(&pool, move || session.clone()).unwrap();

    // With a small window, most of the reply is still in the server's socket when the session closes.
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(8 << 10).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket.connect(&server.local_addr().as_ip().unwrap().into()).unwrap();
    let outer = StreamOwned::new(client(USUAL.client()), TcpStream::from(socket));
    let mut peer = StreamOwned::new(client(USUAL.client()), outer);

    peer.write_all(b"request").unwrap();
    peer.conn.send_close_notify();
    peer.flush().unwrap();
    let sender = has_ended.recv_timeout(PATIENCE).unwrap();
    peer.sock.conn.send_close_notify();
    peer.sock.flush().unwrap();
    sender.send(&pattern(80_000)).unwrap();
    sender.close();
    assert!(matches!(has_closed.recv_timeout(PATIENCE), Ok(CloseReason::PeerClosed)));
    pool.handles()[0].call(|_| ()).unwrap();

    let mut reply = Vec::new();
    peer.read_to_end(&mut reply).unwrap();
    assert!(reply == pattern(80_000));
}

/// Holds up the last step of a handshake, which stores the session, until the test lets go of the lock.
#[derive(Debug)]
struct LockedStore(Arc<Mutex<()>>);

impl StoresServerSessions for LockedStore {
    fn put(&self, _: Vec<u8>, _: Vec<u8>) -> bool {
        drop(self.0.lock());
        false
    }

    fn get(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn take(&self, _: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn can_cache(&self) -> bool {
        true
    }
}

#[test]
fn short_lines_that_arrive_during_the_last_step_of_a_handshake_meet_no_limit() {
    let lock = Arc::new(Mutex::new(()));
    let held = lock.lock().unwrap();
    let mut config = USUAL.server();
    config.session_storage = Arc::new(LockedStore(Arc::clone(&lock)));
    let tls = TlsServer::new(config).handshakes(punctual_rustls::Handshakes::new(1, 0).unwrap());
    let listener = listen().framing(Framing::lines(100)).recv_buffer_size(200 << 10);
    let rig = Rig::serve(listener.filter(move || tls.accept()).filter(|| Same), None);

    let mut peer = rig.peer(USUAL.client());
    while peer.conn.is_handshaking() {
        peer.sock.write_all(&flight(&mut peer.conn)).unwrap();
        peer.conn.read_tls(&mut peer.sock).unwrap();
        peer.conn.process_new_packets().unwrap();
    }
    for _ in 0..3 {
        peer.conn.writer().write_all("123456789\n".repeat(5_000).as_bytes()).unwrap();
        peer.sock.write_all(&flight(&mut peer.conn)).unwrap();
        // By the second call, the loop has looked at its sockets.
        for _ in 0..2 {
            rig.pool.handles()[0].call(|_| ()).unwrap();
        }
    }
    drop(held);

    let mut echoed = vec![0; 3 * 5_000 * 9];
    peer.read_exact(&mut echoed).unwrap();
    assert!(echoed == "123456789".repeat(3 * 5_000).as_bytes());
}
