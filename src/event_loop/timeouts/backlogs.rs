//! The sockets that hold more input than one callback takes, while the loop catches up for a timeout.
//!
//! The loop sweeps its ready descriptors again for as long as any socket reports a backlog. A socket that
//! reports none during a sweep has caught up, so one that closes or pauses holds nothing up.

use std::collections::BTreeMap;
use std::mem;

/// For each socket, by the address of its state, the most bytes that can be left of the input that it had
/// when the round began.
type BytesLeft = BTreeMap<usize, usize>;

#[derive(Default)]
pub(super) struct Backlogs {
    /// `None` during the first sweep, which is the only one in which a socket can join.
    last_sweep: Option<BytesLeft>,
    this_sweep: BytesLeft,
}

impl Backlogs {
    /// Notes that `socket` has given up `taken` bytes, and has more. Once it has given up its whole
    /// `capacity`, the rest must have arrived after the round began, so a flood cannot prolong the round.
    #[cfg(feature = "net")]
    pub(super) fn note(&mut self, socket: usize, taken: usize, capacity: impl FnOnce() -> usize) {
        let left = match (self.this_sweep.remove(&socket), &mut self.last_sweep) {
            (Some(left), _) => Some(left),
            (None, Some(last_sweep)) => last_sweep.remove(&socket),
            (None, None) => Some(capacity()),
        };
        if let Some(left) = left.and_then(|left| left.checked_sub(taken)) {
            self.this_sweep.insert(socket, left);
        }
    }

    /// Ends a sweep. Returns whether another is needed.
    pub(super) fn end_sweep(&mut self) -> bool {
        let is_another_needed = !self.this_sweep.is_empty();
        self.last_sweep = Some(mem::take(&mut self.this_sweep));
        is_another_needed
    }
}
