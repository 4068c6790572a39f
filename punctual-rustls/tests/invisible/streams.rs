//! The bytes that each side sends. They depend on their position, so a receiver can check them.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, LazyLock};

/// The longest send or request.
pub(crate) const LONGEST: usize = 600_000;
/// A prime, so that a lost record or buffer does not go unnoticed.
const PERIOD: usize = 65_521;

static DIRECT: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(0, 0x7f));
static MAILED: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(0x80, 0xff));
static LETTERS: LazyLock<Vec<u8>> = LazyLock::new(|| pattern(b'a', b'z'));
static FILE: LazyLock<Arc<File>> = LazyLock::new(|| {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&DIRECT).unwrap();
    Arc::new(file)
});

/// Lengths of the session's output. What it sends through a `Sender` is in no fixed order with the rest,
/// so it is a stream of its own, whose bytes have their top bit set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Output {
    pub(crate) direct: usize,
    pub(crate) mailed: usize,
}

impl Output {
    pub(crate) fn next_direct(&self, len: usize) -> &'static [u8] {
        &DIRECT[self.direct % PERIOD..][..len]
    }

    pub(crate) fn next_mailed(&self, len: usize) -> &'static [u8] {
        &MAILED[self.mailed % PERIOD..][..len]
    }

    /// A file that has the next direct bytes, and where they start in it.
    pub(crate) fn next_in_file(&self) -> (Arc<File>, u64) {
        (Arc::clone(&FILE), (self.direct % PERIOD) as u64)
    }

    /// Counts bytes that have arrived, and panics unless they are the next of their stream.
    pub(crate) fn receive(&mut self, bytes: &[u8]) {
        if bytes == self.next_direct(bytes.len()) {
            self.direct += bytes.len();
            return;
        }
        for run in bytes.chunk_by(|a, b| a >> 7 == b >> 7) {
            if run[0] < 0x80 {
                assert!(run == self.next_direct(run.len()), "wrong bytes after {self:?}");
                self.direct += run.len();
            } else {
                assert!(run == self.next_mailed(run.len()), "wrong bytes after {self:?}");
                self.mailed += run.len();
            }
        }
    }
}

/// The request with this number, without its line ending.
pub(crate) fn request(number: usize, len: usize) -> &'static [u8] {
    &LETTERS[number % PERIOD..][..len]
}

fn pattern(least: u8, most: u8) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    let period: Vec<u8> = (0..PERIOD).map(|_| random.u8(least..=most)).collect();
    period.repeat(LONGEST / PERIOD + 2)
}
