//! A blocking client whose connections outlast several generations, and which expects every byte back.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;

use super::echo::{RECORD, SEND_BUFFER};
use crate::connections::Bare;
use crate::ledger::Fact;
use crate::payload::{assert_follow, bytes};
use crate::round::{PATIENCE, Round, millis};

pub(super) fn visit(round: &Round, server: SocketAddr, mut random: Rng) {
    while round.is_on() {
        let socket = TcpStream::connect(server).expect("no generation was listening");
        socket.set_nodelay(true).unwrap();
        SockRef::from(&socket).set_send_buffer_size(SEND_BUFFER).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(Duration::from_millis(20))).unwrap();
        round.ledger.note(Fact::LongStreamBegun);
        let client = Client { wire: Bare(&socket), seed: random.u64(..), written: 0, read: 0 };
        client.talk(&mut random);
        round.ledger.note(Fact::LongStreamWhole);
    }
}

struct Client<'a> {
    wire: Bare<'a>,
    seed: u64,
    written: usize,
    read: usize,
}

impl Client<'_> {
    fn talk(mut self, random: &mut Rng) {
        self.wire.write_all(&self.seed.to_le_bytes()).unwrap();
        for _ in 0..random.u8(..40) {
            self.catch_up();
            thread::sleep(millis(random, 0..10));
            if random.u8(..20) == 0 {
                self.fill_buffers();
                thread::sleep(millis(random, 0..100));
            } else {
                self.write(random.usize(1..50_000));
            }
        }
        // The half-close may be under way during a handover, with output still queued.
        self.wire.0.shutdown(Shutdown::Write).unwrap();
        thread::sleep(millis(random, 0..20));
        self.catch_up();
        assert_eq!(self.read(), 0, "more came back than was sent");
    }

    /// Writes without reading, until the server has paused.
    fn fill_buffers(&mut self) {
        while self.written - self.read < 8 << 20 && self.write(64 << 10) > 0 {}
    }

    /// Reads the echo of every whole record.
    fn catch_up(&mut self) {
        let due = self.written - self.written % RECORD;
        while self.read < due {
            assert!(self.read() > 0, "a stream ended after {} of {due} bytes", self.read);
        }
        assert_eq!(self.read, due, "more came back than was sent");
    }

    /// Writes up to `len` more bytes of the stream. Returns 0 if the write times out.
    fn write(&mut self, len: usize) -> usize {
        let len = match self.wire.write(bytes(self.seed, self.written, len)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            result => result.expect("a connection broke"),
        };
        self.written += len;
        len
    }

    fn read(&mut self) -> usize {
        let mut buffer = [0; 64 << 10];
        let len = self.wire.read(&mut buffer).expect("a connection broke");
        assert_follow(self.seed, self.read, &buffer[..len]);
        self.read += len;
        len
    }
}
