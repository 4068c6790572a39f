//! A blocking client, which keeps several datagrams on their way.

use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::message::Message;
use crate::ledger::Fact;
use crate::round::{PATIENCE, Round, millis};

pub(crate) fn visit(round: &Round, server: SocketAddr, mut random: Rng) {
    while round.is_on() && !round.is_ending() {
        thread::sleep(millis(&mut random, 0..5));
        // This fails when descriptors have run out.
        let Ok(socket) = UdpSocket::bind("127.0.0.1:0") else { continue };
        socket.set_read_timeout(Some(Duration::from_millis(50))).unwrap();
        count(round, &socket, server, &mut random);
    }
}

fn count(round: &Round, socket: &UdpSocket, server: SocketAddr, random: &mut Rng) {
    let key = random.u64(..);
    let total = random.u64(1..300);
    let window = random.u64(1..16);
    let mut sent = 0;
    round.ledger.note(Fact::CountBegun);
    for number in 1..=total {
        while sent < total.min(number - 1 + window) {
            sent += 1;
            socket.send_to(&Message { key, number: sent, total }.bytes(), server).unwrap();
        }
        let expected = Message { key, number, total };
        let answer = receive(round, socket, key);
        // A loop that closes takes its sessions with it.
        if round.is_ending() {
            return;
        }
        assert_eq!(answer, Some(expected), "an answer was lost, doubled or overtaken");
    }
    round.ledger.note(Fact::CountWhole);
}

/// Returns `None` if no answer ever comes, or the round is ending.
fn receive(round: &Round, socket: &UdpSocket, key: u64) -> Option<Message> {
    let start = Instant::now();
    let mut buffer = [0; 64];
    while !round.is_ending() && start.elapsed() < PATIENCE {
        match socket.recv(&mut buffer).map(|len| Message::parse(&buffer[..len])) {
            Ok(Some(answer)) if answer.key == key => return Some(answer),
            // The datagram was meant for an earlier owner of the port.
            Ok(_) => {}
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Err(error) => panic!("{error}"),
        }
    }
    None
}
