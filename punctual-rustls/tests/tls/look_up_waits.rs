//! What goes on, and what can happen to a connection, while a look-up waits.

use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, ThreadId};
use std::time::Duration;

use punctual::Context;
use punctual::net::{CloseReason, Connection, Sender, Session};
use punctual_rustls::{Handshakes, LookUps, TlsServer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{AlertDescription, StreamOwned};

use crate::look_ups::{alert_for, config_for, peer_for};
use crate::rig::*;

const SLOW: &str = "slow.test";

/// The look-ups for `SLOW`. Each waits until what `next` returned for it is dropped.
struct Slow(mpsc::Receiver<mpsc::Sender<()>>);

impl Slow {
    fn server() -> (TlsServer, Slow) {
        let (entered, has_entered) = mpsc::channel();
        let tls = TlsServer::with_look_up(move |hello| {
            let name = hello.server_name().unwrap();
            if name == SLOW {
                let (hold, released) = mpsc::channel();
                _ = entered.send(hold);
                _ = released.recv();
            }
            Ok(Some(config_for(USUAL, name).into()))
        });
        (tls, Slow(has_entered))
    }

    fn next(&self) -> mpsc::Sender<()> {
        self.0.recv_timeout(PATIENCE).unwrap()
    }
}

/// A client that has sent a hello for `SLOW`.
fn begin(rig: &Rig) -> Peer {
    let mut peer = peer_for(rig, USUAL.client(), SLOW);
    peer.sock.write_all(&flight(&mut peer.conn)).unwrap();
    peer
}

#[test]
fn slow_look_ups_hold_up_neither_the_loop_nor_other_handshakes() {
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen(), tls.handshakes(Handshakes::new(1, 0).unwrap()));
    let waiting = [(); 5].map(|()| (begin(&rig), slow.next()));

    echo(&mut rig.peer(USUAL.client()), b"meanwhile").unwrap();
    for (mut peer, hold) in waiting {
        drop(hold);
        echo(&mut peer, b"afterwards").unwrap();
    }
}

/// Reports the thread that is about to sign.
#[derive(Debug)]
struct Signer(Arc<dyn ResolvesServerCert>, mpsc::Sender<ThreadId>);

impl ResolvesServerCert for Signer {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        _ = self.1.send(thread::current().id());
        self.0.resolve(hello)
    }
}

#[test]
fn the_loop_the_look_up_and_the_signature_each_have_their_own_thread() {
    let (sender, threads) = mpsc::channel();
    let tls = TlsServer::with_look_up(move |_| {
        _ = sender.send(thread::current().id());
        let mut config = USUAL.server();
        config.cert_resolver = Arc::new(Signer(config.cert_resolver, sender.clone()));
        Ok(Some(config.into()))
    });
    let rig = Rig::with(listen(), tls);
    echo(&mut rig.peer(USUAL.client()), b"x").unwrap();

    let of_loop = rig.pool.pick().call(|_| thread::current().id()).unwrap();
    let [of_look_up, of_signature] = [(); 2].map(|()| threads.try_recv().unwrap());
    assert_ne!(of_look_up, of_loop);
    assert_ne!(of_signature, of_loop);
    assert_ne!(of_signature, of_look_up);
}

#[test]
fn a_look_up_past_the_limit_is_refused_at_once() {
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen(), tls.look_ups(LookUps::new(1, 1).unwrap()));
    let mut running = begin(&rig);
    let hold = slow.next();
    let others = [begin(&rig), begin(&rig)];
    let error = rig.events.failed_handshake();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
    assert!(error.to_string().contains("2 certificate look-ups"), "{error}");
    assert_eq!(alert_for(begin(&rig)), AlertDescription::InternalError);

    drop((hold, slow));
    echo(&mut running, b"x").unwrap();
    let served = others.map(|mut peer| echo(&mut peer, b"x").is_ok());
    assert_ne!(served[0], served[1]);
    echo(&mut begin(&rig), b"there is room again").unwrap();
}

#[test]
fn a_look_up_does_not_use_up_the_clients_time() {
    let limit = Duration::from_secs(1);
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen().handshake_timeout(limit), tls);
    let mut peer = begin(&rig);
    let hold = slow.next();

    // This one's timeout shows that the first has waited for longer than the limit.
    let _silent = rig.socket();
    assert_eq!(rig.events.failed_handshake().kind(), ErrorKind::TimedOut);
    drop(hold);
    echo(&mut peer, b"x").unwrap();
}

#[test]
#[ignore = "it takes a minute, and a simulation cannot hold up a job"]
fn a_look_up_that_never_answers_runs_out_of_time() {
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen().handshake_timeout(Duration::from_secs(1)), tls);
    let mut peer = begin(&rig);
    let _hold = slow.next();

    peer.sock.set_read_timeout(Some(Duration::from_secs(60) + PATIENCE)).unwrap();
    assert_eq!(peer.sock.read(&mut [0]).unwrap(), 0);
    assert_eq!(rig.events.failed_handshake().kind(), ErrorKind::TimedOut);
}

#[test]
fn a_client_that_leaves_during_a_look_up_gives_back_its_place() {
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen(), tls.look_ups(LookUps::new(1, 0).unwrap()));
    // With no time to linger, a close is a reset.
    for linger in [None, Some(Duration::ZERO)] {
        let peer = begin(&rig);
        let hold = slow.next();
        socket2::SockRef::from(&peer.sock).set_linger(linger).unwrap();
        drop(peer);
        drop(hold);
        rig.events.failed_handshake();
    }
    echo(&mut rig.peer(USUAL.client()), b"x").unwrap();
}

#[test]
fn a_shutdown_waits_for_a_look_up_only_until_its_grace_is_over() {
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen(), tls);
    let _peer = begin(&rig);
    let _hold = slow.next();
    rig.server.shutdown(Duration::from_millis(20));
    assert!(matches!(rig.events.closed(), CloseReason::Shutdown));
    rig.server.wait().unwrap();
}

#[test]
fn a_pool_can_be_dropped_during_a_look_up() {
    let (tls, slow) = Slow::server();
    let rig = Rig::with(listen(), tls);
    let _peer = begin(&rig);
    let _hold = slow.next();
    drop(rig.pool);
    assert!(matches!(rig.events.closed(), CloseReason::Shutdown));
}

/// Starts TLS when it opens, and hands out its `Sender`. It echoes, and reports the thread that does.
#[derive(Clone)]
struct Mover {
    tls: TlsServer,
    senders: mpsc::Sender<Sender>,
    thread: Arc<Mutex<Option<ThreadId>>>,
}

impl Session for Mover {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.add_filter(self.tls.accept());
        _ = self.senders.send(conn.sender());
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        *self.thread.lock().unwrap() = Some(thread::current().id());
        conn.send(data);
        data.len()
    }
}

#[test]
fn a_connection_that_is_moved_during_a_look_up_finishes_on_its_new_loop() {
    let (tls, slow) = Slow::server();
    let (senders, opened) = mpsc::channel();
    let session = Mover { tls, senders, thread: Arc::default() };
    let thread = Arc::clone(&session.thread);
    let (first, second) = (pool(), pool());
    let server = listen().serve(&first, move || session.clone()).unwrap();
    let socket = std::net::TcpStream::connect(server.local_addr()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let client = rustls::ClientConnection::new(USUAL.client().into(), SLOW.try_into().unwrap());
    let mut peer = StreamOwned::new(client.unwrap(), socket);
    peer.sock.write_all(&flight(&mut peer.conn)).unwrap();

    let hold = slow.next();
    let destination = second.pick().clone();
    let ask_to_move = move |conn: &mut Connection<'_>| {
        conn.move_to::<Mover>(&destination);
        drop(hold);
    };
    opened.recv_timeout(PATIENCE).unwrap().post(ask_to_move).unwrap();
    echo(&mut peer, b"x").unwrap();
    let expected = second.pick().call(|_: &mut Context| thread::current().id()).unwrap();
    assert_eq!(*thread.lock().unwrap(), Some(expected));
}
