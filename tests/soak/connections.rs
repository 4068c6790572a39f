//! An echo server whose connections move and panic, and clients that reset and stall.
//!
//! A client sends an eight-byte seed, and then the bytes that follow from it.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use punctual::Context;
use punctual::net::{CloseReason, Connection, Session, TcpServer};
use socket2::SockRef;

use crate::ledger::{Fact, Ledger};
use crate::round::{PATIENCE, Round, millis};

/// What each end says of each stream, by its seed.
#[derive(Clone, Default)]
pub(crate) struct Streams(Arc<Mutex<HashMap<u64, Stream>>>);

#[derive(Debug, Default)]
struct Stream {
    written: usize,
    /// Accepted by the server's `send`.
    accepted: usize,
    read: usize,
    /// The client read to an orderly end, and met no error.
    ended_in_order: bool,
    reason: Option<CloseReason>,
}

impl Streams {
    fn update(&self, seed: u64, f: impl FnOnce(&mut Stream)) {
        f(self.0.lock().unwrap().entry(seed).or_default());
    }

    pub(crate) fn assert_accounted(&self, ledger: &Ledger) {
        for stream in self.0.lock().unwrap().values() {
            assert!(stream.read <= stream.accepted, "{stream:?}");
            if stream.ended_in_order {
                assert_eq!(stream.read, stream.accepted, "a cut stream looked whole: {stream:?}");
                if matches!(stream.reason, Some(CloseReason::PeerClosed)) {
                    assert_eq!(stream.read, stream.written, "{stream:?}");
                    ledger.note(Fact::StreamWhole);
                }
            }
            ledger.note_many(Fact::ByteEchoed, stream.read);
        }
    }
}

/// A piece of a stream. These are slices of one table, because under a sanitizer a client that
/// made each byte would be too slow to fill a connection's buffers within a round.
fn bytes(seed: u64, from: usize, len: usize) -> &'static [u8] {
    /// A prime, longer than any piece.
    const PERIOD: usize = 1_000_003;
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; PERIOD];
        Rng::with_seed(0).fill(&mut noise);
        noise.repeat(2)
    });
    &NOISE[(seed as usize % PERIOD + from) % PERIOD..][..len]
}

fn assert_follow(seed: u64, from: usize, data: &[u8]) {
    assert!(data == bytes(seed, from, data.len()), "a stream slipped");
}

pub(crate) fn serve(round: &Round, streams: &Streams) -> TcpServer {
    let (shared, streams) = (round.clone(), streams.clone());
    let make = move || Echo {
        round: shared.clone(),
        streams: streams.clone(),
        seed: None,
        random: Rng::with_seed(0),
        accepted: 0,
    };
    let server = TcpServer::bind("127.0.0.1:0").unwrap().send_buffer_size(32 << 10);
    let server = server.send_timeout(Duration::from_millis(200)).max_connections(12);
    server.serve_balanced(round.loops.clone(), make).unwrap()
}

struct Echo {
    round: Round,
    streams: Streams,
    seed: Option<u64>,
    random: Rng,
    accepted: usize,
}

impl Session for Echo {
    fn on_open(&mut self, _: &mut Connection<'_>) {
        self.round.ledger.note(Fact::ConnectionOpened);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let Some(seed) = self.seed else {
            self.seed = data.first_chunk().copied().map(u64::from_le_bytes);
            self.random.seed(self.seed.unwrap_or(0));
            return self.seed.map_or(0, |seed| size_of_val(&seed));
        };
        let data = &data[..data.len().min(self.random.usize(1..100_000))];
        assert_follow(seed, self.accepted, data);
        // Some streams go out through a sender, which has a queue of its own.
        let is_sent =
            if seed % 3 == 0 { conn.sender().send(data).is_ok() } else { conn.send(data) };
        if !is_sent {
            // It is over, though a part of this may have gone.
            self.accepted += data.len();
            conn.abort();
            return 0;
        }
        self.accepted += data.len();
        if conn.is_backed_up() {
            conn.pause_reading();
        }
        match self.random.u16(..1_000) {
            0 => self.round.ledger.panic(),
            1..100 => conn.move_to::<Self>(self.round.any_loop(&mut self.random)),
            _ => {}
        }
        data.len()
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        conn.resume_reading();
    }

    fn on_arrive(&mut self, _: &mut Connection<'_>) {
        self.round.ledger.note(Fact::ConnectionMoved);
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        let ledger = &self.round.ledger;
        ledger.note(Fact::ConnectionClosed);
        match why {
            CloseReason::Error(_) => ledger.note(Fact::ConnectionReset),
            CloseReason::SendTimeout => ledger.note(Fact::ConnectionTimedOut),
            CloseReason::Shutdown => ledger.note(Fact::ConnectionShutDown),
            _ => {}
        }
        if let Some(seed) = self.seed {
            self.streams.update(seed, |it| (it.accepted, it.reason) = (self.accepted, Some(why)));
        }
    }
}

pub(crate) fn visit(round: &Round, server: &TcpServer, streams: &Streams, mut random: Rng) {
    while round.is_on() {
        thread::sleep(millis(&mut random, 0..10));
        // This fails when descriptors have run out, and once the server has gone.
        let Ok(socket) = TcpStream::connect(server.local_addr()) else { continue };
        // With nothing listening, the system can connect a socket to itself.
        if socket.local_addr().ok() == server.local_addr().as_ip() {
            continue;
        }
        let mut client = Client { socket, seed: random.u64(..), written: 0, read: 0 };
        let ended_in_order = client.talk(&mut random).is_ok();
        let Client { seed, written, read, .. } = client;
        streams.update(seed, |it| {
            (it.written, it.read, it.ended_in_order) = (written, read, ended_in_order);
        });
    }
}

struct Client {
    socket: TcpStream,
    seed: u64,
    written: usize,
    read: usize,
}

impl Client {
    fn talk(&mut self, random: &mut Rng) -> io::Result<()> {
        self.socket.set_nodelay(true)?;
        self.socket.set_read_timeout(Some(PATIENCE))?;
        self.socket.set_write_timeout(Some(Duration::from_millis(20)))?;
        self.socket.write_all(&self.seed.to_le_bytes())?;
        for _ in 0..random.u8(..20) {
            match random.u8(..100) {
                0..3 => {
                    SockRef::from(&self.socket).set_linger(Some(Duration::ZERO))?;
                    return Err(ErrorKind::ConnectionAborted.into());
                }
                3 => {
                    while self.written - self.read < 8 << 20 && self.write(64 << 10)? > 0 {}
                    thread::sleep(millis(random, 0..700));
                }
                _ => _ = self.write(random.usize(1..50_000))?,
            }
            while self.read < self.written {
                if self.read()? == 0 {
                    return Ok(());
                }
            }
        }
        self.write(random.usize(1..50_000))?;
        self.socket.shutdown(Shutdown::Write)?;
        while self.read()? > 0 {}
        Ok(())
    }

    fn write(&mut self, len: usize) -> io::Result<usize> {
        match self.socket.write(bytes(self.seed, self.written, len)) {
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(0)
            }
            result => result.inspect(|len| self.written += len),
        }
    }

    fn read(&mut self) -> io::Result<usize> {
        let mut buffer = [0; 64 << 10];
        let len = match self.socket.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return self.read(),
            Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("a connection hung"),
            result => result?,
        };
        assert_follow(self.seed, self.read, &buffer[..len]);
        self.read += len;
        Ok(len)
    }
}
