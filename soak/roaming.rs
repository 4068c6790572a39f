//! UDP sessions that are known by a key, and clients that change their address and their key.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use punctual::Context;
use punctual::net::{CloseReason, Peer, SessionKey, UdpServer, UdpSession};

use crate::ledger::{Fact, Ledger};
use crate::round::{PATIENCE, Round, millis};

/// A client sends a message until the server echoes it. The server fills in `taken`.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Message {
    key: u64,
    /// The session is to take this key too, and give up any others that it has added.
    next_key: u64,
    /// Each client numbers its messages from 1.
    number: u64,
    /// The port that the message was sent from.
    port: u64,
    /// How many different messages the session has had.
    taken: u64,
}

impl Message {
    fn bytes(self) -> Vec<u8> {
        [self.key, self.next_key, self.number, self.port, self.taken].map(u64::to_le_bytes).concat()
    }

    /// Whether the session is to close after this message.
    fn is_last(self) -> bool {
        self.key % 50 == self.number
    }

    fn parse(bytes: &[u8]) -> Option<Message> {
        let (&[key, next_key, number, port, taken], []) = bytes.as_chunks() else { return None };
        let [key, next_key, number, port, taken] =
            [key, next_key, number, port, taken].map(u64::from_le_bytes);
        Some(Message { key, next_key, number, port, taken })
    }
}

fn key_of(number: u64) -> SessionKey {
    SessionKey::new(&number.to_le_bytes()).unwrap()
}

pub(crate) fn serve(round: &Round) -> UdpServer {
    let ledger = round.ledger.clone();
    let make = move || Roamer { ledger: ledger.clone(), latest: None, taken: 0, is_closed: false };
    let server = UdpServer::bind("127.0.0.1:0").unwrap().idle_timeout(2 * PATIENCE);
    let server = server.key_by(|datagram| Some(key_of(Message::parse(datagram.data)?.key)));
    // A late copy, with a key that has been given up, must not start a session under that key.
    let server = server.admit(|_, first| Message::parse(first.data).unwrap().number == 1);
    server.serve(round.loops.clone(), make).unwrap()
}

struct Roamer {
    ledger: Ledger,
    latest: Option<Message>,
    taken: u64,
    is_closed: bool,
}

impl UdpSession for Roamer {
    fn on_open(&mut self, _: &mut Peer<'_>) {
        self.ledger.note(Fact::PeerOpened);
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        assert!(!self.is_closed, "a closed session was given a datagram");
        let Some(message) = Message::parse(data) else { panic!("a datagram had no key") };
        assert_eq!(u64::from(peer.peer_addr().port()), message.port, "a reply would go astray");
        if self.latest.is_none_or(|latest| latest.number < message.number) {
            self.taken += 1;
            peer.set_route(peer.route());
            if let Some(latest) = self.latest.replace(message) {
                assert_eq!(latest.next_key, message.key, "a datagram met the wrong session");
                self.ledger.note_if(Fact::PeerRoamed, latest.port != message.port);
                if latest.key != message.key {
                    let was_added = key_of(latest.key) != peer.key();
                    assert_eq!(peer.remove_key(key_of(latest.key)), was_added);
                    self.ledger.note(Fact::PeerRekeyed);
                }
            }
            assert!(peer.add_key(key_of(message.next_key)));
        }
        peer.send(&Message { taken: self.taken, ..message }.bytes());
        // Other sessions are left for the shutdown to close.
        if message.is_last() {
            peer.close();
        }
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        assert!(!self.is_closed, "a session closed twice");
        self.is_closed = true;
        self.ledger.note(Fact::PeerClosed);
    }
}

pub(crate) fn visit(round: &Round, server: SocketAddr, mut random: Rng) {
    while !round.is_ending() {
        talk(round, server, &mut random);
    }
}

/// One session must see every message, whichever loop each of the client's addresses leads to.
fn talk(round: &Round, server: SocketAddr, random: &mut Rng) {
    thread::sleep(millis(random, 0..5));
    // This fails when descriptors have run out.
    let bind = || UdpSocket::bind("127.0.0.1:0").ok();
    let Some(mut socket) = bind() else { return };
    let mut key = random.u64(..);
    for number in 1..random.u64(2..60) {
        if random.u8(..4) == 0 {
            socket = bind().unwrap_or(socket);
        }
        let next_key = if random.u8(..8) == 0 { random.u64(..) } else { key };
        let port = socket.local_addr().unwrap().port().into();
        let message = Message { key, next_key, number, port, taken: 0 };
        if message.is_last() {
            // A closed session would not answer a second copy.
            _ = socket.send_to(&message.bytes(), server);
            return;
        }
        let Some(answer) = ask(round, &socket, server, message) else { return };
        assert_eq!(answer, Message { taken: number, ..message }, "a session lost its peer");
        key = next_key;
    }
}

/// Sends again while there is no answer, since a loop that is far behind may refuse a datagram.
fn ask(round: &Round, socket: &UdpSocket, server: SocketAddr, message: Message) -> Option<Message> {
    let start = Instant::now();
    let mut buffer = [0; 64];
    socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
    while !round.is_ending() {
        assert!(start.elapsed() < PATIENCE, "there was never an answer to {message:?}");
        socket.send_to(&message.bytes(), server).unwrap();
        loop {
            match socket.recv(&mut buffer).map(|len| Message::parse(&buffer[..len])) {
                Ok(Some(answer))
                    if answer.key == message.key && answer.number == message.number =>
                {
                    return Some(answer);
                }
                // The datagram is a late answer, or was meant for an earlier owner of the port.
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => break,
            }
        }
    }
    None
}
