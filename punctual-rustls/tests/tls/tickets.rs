//! A TLS 1.3 server's session tickets, which wait for its first write.

use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, mpsc};

use punctual::Context;
use punctual::net::{CloseReason, Connection, Session};
use punctual_rustls::TlsServer;
use rustls::StreamOwned;

use crate::rig::*;

/// Sends nothing. It reports how much it received, and how the connection ended.
struct Sink {
    received: usize,
    report: mpsc::Sender<(usize, CloseReason)>,
}

impl Session for Sink {
    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        self.received += data.len();
        data.len()
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        _ = self.report.send((self.received, why));
    }
}

/// A client that has finished its handshake with a server that has finished too.
fn secured_peer(rig: &Rig, config: &Arc<rustls::ClientConfig>) -> (Peer, Agreed) {
    let mut peer = rig.peer(Arc::clone(config));
    peer.conn.complete_io(&mut peer.sock).unwrap();
    (peer, rig.events.secured())
}

#[test]
fn a_client_that_only_writes_loses_nothing() {
    let upload = pattern(4 << 20);
    for setup in SETUPS {
        let (tls, pool, (report, reports)) =
            (TlsServer::new(setup.server()), pool(), mpsc::channel());
        let listener = listen().filter(move || tls.accept());
        let server = listener.serve(&pool, move || Sink { received: 0, report: report.clone() });
        let server = server.unwrap();
        let socket = std::net::TcpStream::connect(server.local_addr()).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut peer = StreamOwned::new(client(setup.client()), socket);

        peer.write_all(&upload).unwrap();
        peer.conn.send_close_notify();
        peer.sock.write_all(&flight(&mut peer.conn)).unwrap();
        drop(peer);
        let (received, why) = reports.recv_timeout(PATIENCE).unwrap();
        assert!(received == upload.len() && matches!(why, CloseReason::PeerClosed), "{why:?}");
    }
}

#[test]
fn tickets_wait_for_the_first_data_or_close_notify_and_then_resume_the_session() {
    let ways_to_get_a_write: [fn(Peer); 2] = [|mut peer| echo(&mut peer, b"x").unwrap(), part];
    for get_a_write in ways_to_get_a_write {
        let (rig, config) = (Rig::new(USUAL.server()), Arc::new(USUAL.client()));
        let (peer, _) = secured_peer(&rig, &config);
        peer.sock.set_nonblocking(true).unwrap();
        assert_eq!(peer.sock.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
        peer.sock.set_nonblocking(false).unwrap();
        get_a_write(peer);
        while !matches!(rig.events.next(), Event::Closed(_)) {}
        assert!(secured_peer(&rig, &config).1.is_resumed);
    }
}

#[test]
fn an_alert_or_a_key_update_does_not_overtake_the_tickets() {
    let config = Arc::new(USUAL.client());
    let rig = Rig::new(USUAL.server());
    let (mut peer, _) = secured_peer(&rig, &config);
    peer.conn.refresh_traffic_keys().unwrap();
    echo(&mut peer, b"under new keys").unwrap();

    let (mut peer, _) = secured_peer(&rig, &config);
    peer.conn.writer().write_all(b"bad").unwrap();
    let mut record = flight(&mut peer.conn);
    record[7] ^= 1;
    peer.sock.write_all(&record).unwrap();
    assert!(peer.read(&mut [0]).unwrap_err().to_string().contains("BadRecordMac"));
}

/// With no tickets to carry the acknowledgement, a client with Nagle's algorithm would wait for it.
#[cfg(target_os = "linux")]
#[test]
fn the_clients_last_handshake_message_is_acknowledged_without_delay() {
    struct Reporter(mpsc::Sender<bool>);

    impl Session for Reporter {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            let socket = conn.socket().unwrap();
            _ = self.0.send(socket2::SockRef::from(&socket).tcp_quickack().unwrap());
        }

        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            data.len()
        }
    }

    let (tls, pool, (report, reports)) = (TlsServer::new(USUAL.server()), pool(), mpsc::channel());
    let listener = listen().filter(move || tls.accept());
    let server = listener.serve(&pool, move || Reporter(report.clone())).unwrap();
    let mut socket = std::net::TcpStream::connect(server.local_addr()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    client(USUAL.client()).complete_io(&mut socket).unwrap();
    assert!(reports.recv_timeout(PATIENCE).unwrap());
}
