//! A filter that masks each byte, and a blocking client's side of it.

use std::io::{self, Read, Write};
use std::sync::LazyLock;

use fastrand::Rng;
use punctual::BlockingPool;
use punctual::net::{Decoded, Filter};

use super::BLOCKING_THREADS;
use super::wire::Wire;
use crate::ledger::{Fact, Ledger};

static POOL: LazyLock<BlockingPool> =
    LazyLock::new(|| BlockingPool::new(BLOCKING_THREADS, 1_000).unwrap());

/// Changes each byte by its position, so that a byte which skips the filter, or meets it twice, shows.
fn mask(bytes: &[u8], position: usize) -> impl Iterator<Item = u8> {
    bytes.iter().zip(position..).map(|(byte, at)| byte ^ (at as u8 | 0x80))
}

/// A filter that takes its input in pieces of any size, sometimes off the loop, and may panic.
pub(super) struct Mask {
    ledger: Ledger,
    random: Rng,
    decoded: usize,
    encoded: usize,
}

impl Mask {
    pub(super) fn new(ledger: Ledger, random: Rng) -> Mask {
        Mask { ledger, random, decoded: 0, encoded: 0 }
    }
}

impl Filter for Mask {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        let len = input.len().min(self.random.usize(1..30_000));
        out.data.extend(mask(&input[..len], self.decoded));
        self.decoded += len;
        Ok(len)
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        if self.random.u16(..1_000) == 0 {
            self.ledger.panic();
        }
        wire.extend(mask(data, self.encoded));
        self.encoded += data.len();
        Ok(())
    }

    fn offload(&mut self, input: &[u8]) -> io::Result<Option<BlockingPool>> {
        let is_offloaded = !input.is_empty() && self.random.u8(..10) == 0;
        self.ledger.note_if(Fact::FilterOffloaded, is_offloaded);
        Ok(is_offloaded.then(|| POOL.clone()))
    }
}

/// The client's end of a [`Mask`].
pub(super) struct Masked<'a> {
    below: Box<dyn Wire + 'a>,
    /// How much is still to be read from before the server added its filter.
    clear: usize,
    read: usize,
    written: usize,
}

impl<'a> Masked<'a> {
    pub(super) fn new(below: Box<dyn Wire + 'a>, clear: usize) -> Masked<'a> {
        Masked { below, clear, read: 0, written: 0 }
    }
}

impl Read for Masked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.below.read(buffer)?;
        let clear = self.clear.min(len);
        let unmasked: Vec<u8> = mask(&buffer[clear..len], self.read).collect();
        buffer[clear..len].copy_from_slice(&unmasked);
        self.clear -= clear;
        self.read += unmasked.len();
        Ok(len)
    }
}

impl Write for Masked<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let masked: Vec<u8> = mask(bytes, self.written).collect();
        let len = self.below.write(&masked)?;
        self.written += len;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.below.flush()
    }
}

impl Wire for Masked<'_> {
    fn finish(&mut self) -> io::Result<()> {
        self.below.finish()
    }
}
