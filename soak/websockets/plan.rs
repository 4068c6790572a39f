//! What follows from a WebSocket's seed.

use fastrand::Rng;

use crate::payload::bytes;

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) seed: u64,
    pub(super) messages: u64,
    pub(super) ending: Ending,
}

/// What happens after the last message.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    ClientCloses,
    ServerCloses,
    InvalidText,
    Reset,
}

#[derive(PartialEq)]
pub(super) struct Content {
    pub(super) is_text: bool,
    pub(super) bytes: Vec<u8>,
}

impl Plan {
    pub(super) fn of(seed: u64) -> Plan {
        use Ending::*;
        let mut random = Rng::with_seed(seed);
        let ending = random.choice([ClientCloses, ServerCloses, InvalidText, Reset]).unwrap();
        // On a slow machine, only a short plan reaches its end within a round.
        let most = if random.bool() { 2 } else { 20 };
        Plan { seed, messages: random.u64(1..most), ending }
    }

    /// Messages are numbered from 0.
    pub(super) fn content(self, number: u64) -> Content {
        let mut random = Rng::with_seed(self.seed.wrapping_add(number));
        // A frame's header has three ways to give a length, and the longest messages take the server several steps.
        let longest = random.choice([125, 125, 5_000, 100_000]).unwrap();
        let len = random.usize(..=longest);
        if random.bool() {
            // Fragments and reads split these characters.
            let text = format!("{number}{}", "aé€𝄞".repeat(len / 10));
            Content { is_text: true, bytes: text.into_bytes() }
        } else {
            Content { is_text: false, bytes: bytes(random.u64(..), 0, len).to_vec() }
        }
    }
}
