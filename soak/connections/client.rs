//! A blocking client, which checks every byte of its echo.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use punctual::net::TcpServer;
use socket2::SockRef;

use super::mask::Masked;
use super::streams::Streams;
use super::tls::Secured;
use super::upgrade::{Upgrade, upgrade_of};
use super::wire::{Bare, Wire};
use crate::payload::{assert_follow, bytes};
use crate::round::{PATIENCE, Round, millis};

/// Makes one connection after another, until the round is over.
pub(crate) fn visit(
    round: &Round,
    server: &TcpServer,
    is_tls: bool,
    streams: &Streams,
    mut random: Rng,
) {
    while round.is_on() {
        thread::sleep(millis(&mut random, 0..10));
        // This fails when descriptors have run out, and once the server has gone.
        let Ok(socket) = TcpStream::connect(server.local_addr()) else { continue };
        // With nothing listening, the system can connect a socket to itself.
        if socket.local_addr().ok() == server.local_addr().as_ip() {
            continue;
        }
        let mut client = Client {
            socket: &socket,
            seed: random.u64(..),
            is_tls,
            written: 0,
            read: 0,
            was_truncated: false,
        };
        let ended_in_order = client.visit(&mut random).is_ok();
        streams.update(client.seed, |stream| {
            stream.written = client.written;
            stream.read = client.read;
            stream.ended_in_order = ended_in_order;
            stream.was_truncated = client.was_truncated;
        });
    }
}

struct Client<'a> {
    socket: &'a TcpStream,
    seed: u64,
    is_tls: bool,
    written: usize,
    read: usize,
    was_truncated: bool,
}

impl Client<'_> {
    fn visit(&mut self, random: &mut Rng) -> io::Result<()> {
        self.socket.set_nodelay(true)?;
        self.socket.set_read_timeout(Some(PATIENCE))?;
        self.socket.set_write_timeout(Some(Duration::from_millis(20)))?;
        let mut wire: Box<dyn Wire> = Box::new(Bare(self.socket));
        if self.is_tls {
            wire = Box::new(Secured::connect(wire, random)?);
        }
        wire.write_all(&self.seed.to_le_bytes())?;
        if let Some((upgrade, at)) = upgrade_of(self.seed) {
            while self.written < at {
                self.write(&mut *wire, at - self.written)?;
            }
            wire = match upgrade {
                // The client does not wait, so the server may have masked input before it has the filter.
                Upgrade::Mask => Box::new(Masked::new(wire, at)),
                Upgrade::Tls if self.catch_up(&mut *wire)? => {
                    self.is_tls = true;
                    Box::new(Secured::connect(wire, random)?)
                }
                Upgrade::Tls => return Ok(()),
            };
        }
        self.talk(&mut *wire, random)
    }

    /// Writes and reads at random, now and then resets or stalls, and at last ends the stream.
    fn talk(&mut self, wire: &mut dyn Wire, random: &mut Rng) -> io::Result<()> {
        // On a slow machine, only a short stream reaches its end within a round.
        let most = if random.bool() { 2 } else { 20 };
        for _ in 0..random.u8(..most) {
            match random.u8(..100) {
                0..3 => {
                    SockRef::from(self.socket).set_linger(Some(Duration::ZERO))?;
                    return Err(ErrorKind::ConnectionAborted.into());
                }
                3..8 => {
                    // On a busy machine, the first write to time out may not mean full buffers.
                    let mut timeouts = 0;
                    while self.written - self.read < 8 << 20 && timeouts < 3 {
                        if self.write(wire, 64 << 10)? == 0 {
                            timeouts += 1;
                        }
                    }
                    thread::sleep(millis(random, 0..700));
                }
                _ => _ = self.write(wire, random.usize(1..50_000))?,
            }
            if !self.catch_up(wire)? {
                return Ok(());
            }
        }
        self.write(wire, random.usize(1..50_000))?;
        self.was_truncated = self.is_tls && random.u8(..4) == 0;
        if self.was_truncated {
            self.socket.shutdown(Shutdown::Write)?
        } else {
            wire.finish()?
        }
        while self.read(wire)? > 0 {}
        Ok(())
    }

    /// Reads the echo of all that has been written. Returns `false` if the stream ends first.
    fn catch_up(&mut self, wire: &mut dyn Wire) -> io::Result<bool> {
        while self.read < self.written && self.read(wire)? > 0 {}
        Ok(self.read == self.written)
    }

    /// Writes up to `len` more bytes of the stream. Returns 0 if the write times out.
    fn write(&mut self, wire: &mut dyn Wire, len: usize) -> io::Result<usize> {
        match wire.write(bytes(self.seed, self.written, len)) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            Err(error) => Err(error),
            Ok(len) => {
                self.written += len;
                Ok(len)
            }
        }
    }

    fn read(&mut self, wire: &mut dyn Wire) -> io::Result<usize> {
        let mut buffer = [0; 64 << 10];
        let len = wire.read(&mut buffer)?;
        assert_follow(self.seed, self.read, &buffer[..len]);
        self.read += len;
        Ok(len)
    }
}
