//! A peer that sends `close_notify`, and closes its socket without waiting for ours.
//!
//! These need a system that delivers the input which arrived before a reset.

use std::io::Write;
use std::net::Shutdown;
use std::sync::{Arc, mpsc};

use punctual::net::{Address, CloseReason, Connection, Sender, Session, TcpClient, TcpServer};
use punctual::{Context, Pool};
use punctual_rustls::{TlsClient, TlsServer};
use rustls::ServerConnection;
use socket2::{Domain, SockAddr, Socket, Type};

use crate::rig::*;

#[derive(Clone, Copy, Debug)]
enum Transport {
    Tcp,
    Unix,
}

#[derive(Clone, Copy, Debug)]
enum WeAre {
    Server,
    Client,
}

/// Does what the peer's messages say, and logs what happens.
#[derive(Clone)]
struct Obedient {
    opened: mpsc::Sender<Sender>,
    log: mpsc::Sender<String>,
}

impl Session for Obedient {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        _ = self.opened.send(conn.sender());
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        match data[0] {
            b'r' => _ = conn.send(b"reply"),
            b'm' => _ = conn.sender().send(b"mail"),
            b'c' => conn.close(),
            _ => {}
        }
        1
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        _ = self.log.send("eof".into());
        conn.close();
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        _ = self.log.send(match why {
            CloseReason::Error(_) => "Error".into(),
            why => format!("{why:?}"),
        });
    }
}

/// An open session of ours, and its peer.
struct Pair {
    peer: rustls::Connection,
    socket: Socket,
    sender: Sender,
    log: mpsc::Receiver<String>,
    _server: Option<TcpServer>,
    _pool: Pool,
}

impl Pair {
    fn open(transport: Transport, we_are: WeAre, setup: Setup) -> Pair {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let (domain, address) = match transport {
            Transport::Tcp => {
                (Domain::IPV4, std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into())
            }
            Transport::Unix => (Domain::UNIX, SockAddr::unix(&path).unwrap()),
        };
        let mut socket = Socket::new(domain, Type::STREAM, None).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let ((opened, senders), (log, logged)) = (mpsc::channel(), mpsc::channel());
        let (session, pool) = (Obedient { opened, log }, pool());

        let (mut peer, server): (rustls::Connection, _) = match we_are {
            WeAre::Server => {
                let builder = match transport {
                    Transport::Tcp => listen(),
                    Transport::Unix => TcpServer::bind_unix(&path).unwrap(),
                };
                let tls = TlsServer::new(setup.server());
                let builder = builder.filter(move || tls.accept());
                let server = builder.serve(&pool, move || session.clone()).unwrap();
                socket.connect(&server.local_addr().as_ip().map_or(address, Into::into)).unwrap();
                (client(setup.client()).into(), Some(server))
            }
            WeAre::Client => {
                socket.bind(&address).and_then(|()| socket.listen(1)).unwrap();
                let builder = match socket.local_addr().unwrap().as_socket() {
                    Some(address) => TcpClient::to_addresses([address]),
                    None => TcpClient::to_addresses([Address::Unix(Some(path))]),
                };
                let tls = TlsClient::new(setup.client(), "localhost").unwrap();
                let builder = builder.filter(move || tls.connect());
                pool.pick()
                    .call(move |cx| _ = builder.connect(cx, move || session.clone()))
                    .unwrap();
                socket = socket.accept().unwrap().0;
                socket.set_read_timeout(Some(PATIENCE)).unwrap();
                (ServerConnection::new(Arc::new(setup.server())).unwrap().into(), None)
            }
        };
        if let Transport::Tcp = transport {
            socket.set_tcp_nodelay(true).unwrap();
        }
        while peer.is_handshaking() || peer.wants_write() {
            peer.complete_io(&mut socket).unwrap();
        }
        let sender = senders.recv_timeout(PATIENCE).unwrap();
        Pair { peer, socket, sender, log: logged, _server: server, _pool: pool }
    }

    /// Leaves output unread in the peer's socket, so that its close is a reset.
    fn send_unread(&self, len: usize) {
        self.sender.send(&pattern(len)).unwrap();
        self.socket.peek(&mut [std::mem::MaybeUninit::uninit()]).unwrap();
    }

    fn say(mut self, message: &[u8]) -> Pair {
        self.peer.writer().write_all(message).unwrap();
        self
    }

    fn say_goodbye(mut self) -> Pair {
        self.peer.send_close_notify();
        self
    }

    /// The peer sends what it has said and closes, while our loop is kept from looking. `then` is the
    /// first thing that our side does. Returns the session's log.
    fn leave(mut self, then: fn(&mut Connection<'_>)) -> Vec<String> {
        let leave = move |conn: &mut Connection<'_>| {
            while self.peer.wants_write() {
                self.peer.write_tls(&mut self.socket).unwrap();
            }
            drop(self.socket);
            then(conn);
        };
        self.sender.post(leave).unwrap();
        until_closed(&self.log)
    }
}

fn until_closed(log: &mpsc::Receiver<String>) -> Vec<String> {
    let mut entries = vec![log.recv_timeout(PATIENCE).unwrap()];
    if entries == ["eof"] {
        entries.push(log.recv_timeout(PATIENCE).unwrap());
    }
    entries
}

/// Runs `test` over each transport, on each side, with each version of TLS.
fn with_each_pair(test: impl Fn(Pair)) {
    for transport in [Transport::Tcp, Transport::Unix] {
        for we_are in [WeAre::Server, WeAre::Client] {
            for setup in &SETUPS[..2] {
                println!("{transport:?}, {we_are:?}, {:?}", setup.version);
                test(Pair::open(transport, we_are, *setup));
            }
        }
    }
}

/// The same, both with a peer whose close is orderly and with one whose close is a reset.
fn with_each_close(test: impl Fn(Pair)) {
    with_each_pair(&test);
    with_each_pair(|pair| {
        pair.send_unread(1);
        test(pair);
    });
}

#[test]
fn it_has_closed_cleanly_though_our_close_notify_fails() {
    with_each_close(|pair| assert_eq!(pair.say_goodbye().leave(|_| ()), ["eof", "PeerClosed"]));
}

#[test]
fn it_has_closed_cleanly_though_our_reply_is_refused() {
    with_each_close(|pair| {
        assert_eq!(pair.say(b"r").say_goodbye().leave(|_| ()), ["eof", "PeerClosed"]);
    });
}

#[test]
fn a_reply_that_was_accepted_and_cannot_be_written_is_an_error() {
    // The first replies are gathered for one write, and the last waits in a `Sender`.
    for requests in [&b"-rr"[..], b"m"] {
        with_each_pair(|pair| {
            pair.send_unread(1);
            assert_eq!(pair.say(requests).say_goodbye().leave(|_| ()), ["eof", "Error"]);
        });
    }
}

#[test]
fn it_has_closed_cleanly_though_a_send_fails_before_we_read() {
    with_each_close(|pair| {
        // The second is too large to be gathered, so it is refused, and not accepted and lost.
        let log = pair.say_goodbye().leave(|conn| _ = (conn.send(b"one"), conn.send(&[2; 5_000])));
        assert_eq!(log, ["eof", "PeerClosed"]);
    });
}

#[test]
fn a_session_that_closes_before_it_reads_the_goodbye_has_closed_cleanly() {
    with_each_close(|pair| assert_eq!(pair.say_goodbye().leave(|conn| conn.close()), ["Closed"]));
    with_each_close(|pair| {
        assert_eq!(pair.say(b"rc").say(b"ignored").say_goodbye().leave(|_| ()), ["Closed"]);
    });
}

#[test]
fn a_reset_with_no_goodbye_is_an_error() {
    let reactions: [fn(&mut Connection<'_>); 3] =
        [|_| (), |conn| _ = conn.send(b"x"), |conn| conn.close()];
    for then in reactions {
        with_each_pair(|pair| {
            pair.send_unread(1);
            assert_eq!(pair.say(b"x").leave(then), ["Error"]);
        });
    }
}

#[test]
fn a_goodbye_in_the_middle_of_our_transfer_is_an_error() {
    with_each_pair(|pair| {
        pair.send_unread(12 << 20);
        assert_eq!(pair.say_goodbye().leave(|_| ()), ["eof", "Error"]);
    });
}

#[test]
fn a_close_does_not_wait_for_ever_on_a_peer_that_only_stopped_reading() {
    let pair = Pair::open(Transport::Unix, WeAre::Server, USUAL);
    pair.socket.shutdown(Shutdown::Read).unwrap();
    pair.sender.post(|conn| conn.close()).unwrap();
    assert_eq!(until_closed(&pair.log), ["Error"]);
}
