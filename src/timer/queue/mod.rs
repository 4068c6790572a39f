//! The timer queue: heaps for the timers that are near, and a timing wheel for those that are far.
//!
//! ```text
//!    insert ─────────────┬──────────────────────────┐
//!                        │ far                      │ near, or the queue is small
//!                        ▼                          ▼
//!                  ┌───────────┐    cascade    ┌───────────┐
//!                  │   wheel   │ ────────────► │   heaps   │ ──┐
//!                  └───────────┘               └───────────┘   │
//!                        │ no room                  │ no room  ├──► pop
//!                        │        ┌──────────┐      │          │
//!                        └──────► │ overflow │ ◄────┘          │
//!                                 └──────────┘ ────────────────┘
//! ```
//!
//! A timer's deadline and value stay in its *entry*, which never moves. The three boxes hold only
//! small *references* to entries.
//!
//! **Changes are lazy.** With many timers the cost is cache misses, so cancelling and postponing touch
//! only the timer's own entry, and leave its reference where it is. When the queue next reaches that
//! reference, it finds one of three things:
//!
//! | the timer was | so the reference is | and the queue |
//! | --- | --- | --- |
//! | left alone | *current* | fires the timer, or moves it closer to firing |
//! | postponed | *current*, but too early | enqueues the timer again, by its new deadline |
//! | cancelled, unset, or brought forward under a new reference | *stale* | drops the reference |
//!
//! **No single piece of work is long.** The heaps and the wheel's buckets have limits. A timer for
//! which they have no room goes to the *overflow*, a sorted list that is kept free of stale references.
//! Cascading the wheel's buckets and sweeping out stale references is *upkeep*, which the loop asks
//! for a small piece at a time.
//!
//! A loop has three of these queues: for timeouts, for `Within` timers, and for the rest. While a queue has
//! at most 512 timers, all are in its heaps. Past that, the heaps hold those due within about 2 ms.
//!
//! A timer whose deadline is `Time::NEVER` is *unset*. It has an entry and no reference, and does not
//! count towards any of the limits here.
//!
//! The parts are `entries`, `near` (the heaps and the overflow) and `wheel`. The other files hold the
//! queue's methods, and each calls only those above it:
//!
//! | file | its job |
//! | --- | --- |
//! | `placement` | choosing the part that a timer's reference goes to |
//! | `upkeep` | cascading, and getting rid of stale references |
//! | `arming` | inserting, rescheduling and removing timers |
//! | `firing` | taking out the timers that are due, and putting periodic ones back |
//! | `lookahead` | telling the loop when to wake |

mod arming;
mod entries;
mod firing;
mod lookahead;
mod near;
mod packed_precision;
mod placement;
#[cfg(test)]
mod tests;
mod upkeep;
mod wheel;

pub(crate) use self::entries::{Key, Sequence};
pub(crate) use self::firing::{Due, Rearm};

use self::entries::{Entries, EntryRef};
use self::near::{Near, SortedRef};
use self::wheel::Wheel;
use super::time::Time;
use crate::collections::Deque;

/// Timers that each carry a `T`. They come out in order of firing time, and then of [`Sequence`].
pub(crate) struct TimerQueue<T> {
    entries: Entries<T>,
    near: Near,
    wheel: Wheel,
    next_sequence: Sequence,
    /// Timers that are due, but were armed during the current pass. They are held back until it ends.
    for_next_pass: Deque<SortedRef>,
    /// Timers that were put back with [`Rearm::NextTurn`]. They are held back until that turn begins.
    for_next_turn: Deque<SortedRef>,
    clock_mode: ClockMode,
    /// A live timer in the next bucket to cascade. While it lives, that bucket needs no new scan.
    known_live_timer: Option<KnownLiveTimer>,
}

/// How the loop's clock gets to the next deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClockMode {
    /// Real time: the loop can wake on the way, for the wheel's upkeep.
    Continuous,
    /// Virtual time: the clock makes one jump, which must end at a timer that fires.
    Jumping,
}

/// Evidence that a cascade is worth waking for: not all of its bucket's timers are cancelled.
#[derive(Clone, Copy)]
struct KnownLiveTimer {
    /// When the timer's bucket is due to cascade.
    cascade_at: Time,
    entry: EntryRef,
}

impl<T> TimerQueue<T> {
    pub(crate) fn new(clock_mode: ClockMode) -> TimerQueue<T> {
        TimerQueue {
            entries: Entries::new(),
            near: Near::new(),
            wheel: Wheel::new(),
            next_sequence: Sequence::default(),
            for_next_pass: Deque::default(),
            for_next_turn: Deque::default(),
            clock_mode,
            known_live_timer: None,
        }
    }

    /// The number of timers, including those that are unset or running.
    pub(crate) fn len(&self) -> usize {
        self.entries.live()
    }

    /// The keys of all timers but those that are running.
    pub(crate) fn keys(&self) -> Vec<Key> {
        self.entries.waiting_keys()
    }

    /// Whether the queue has no timers but unset ones, and no upkeep to do.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.entries.scheduled() == 0 && !self.wheel.has_discarded()
    }

    /// The sequence number that the next timer to be armed will get.
    #[inline]
    pub(crate) fn next_sequence(&self) -> Sequence {
        self.next_sequence
    }

    #[inline]
    fn take_sequence(&mut self) -> Sequence {
        let sequence = self.next_sequence;
        self.next_sequence = sequence.next();
        sequence
    }
}
