//! When a timeout may fire: only once the loop has caught up with what had arrived by its deadline.
//!
//! After a stall, or behind a flood, an ordinary timer would fire while the message that it waits for lies
//! unread. So when a timeout's deadline has passed, the loop first makes a *round*, over as many turns as
//! that takes:
//!
//! 1. It sweeps the poller: it dispatches every descriptor that was ready when the round began.
//! 2. It runs every closure that had been posted by then.
//! 3. It runs the local work that those have left.
//! 4. If a socket still has a backlog of input from before the round, it goes back to 1.
//!
//! The timeouts themselves are in `timers`, in a queue of their own, so a hundred thousand that expire
//! together are not in any timer's way.

mod backlogs;

use self::backlogs::Backlogs;
use super::local::{Deferred, DeferredCounts, Scope, Steps};
use super::posts::{PostCounts, Posts};
use super::timers::Timers;
use super::watches::Watches;
use crate::timer::Time;

/// How far the loop has caught up, and the round that will take it further.
pub(super) struct CatchUp {
    /// All that had arrived by this time has been handled.
    caught_up: Time,
    round: Option<Round>,
    /// Whether rounds wait for the sockets' backlogs. The layers' timeouts each check their own socket, and
    /// need not. A user's may be waiting for a message at the end of any socket's buffer.
    reads_backlogs: bool,
}

struct Round {
    began: Time,
    /// What had been posted when the round began.
    posts: PostCounts,
    awaiting: Awaiting,
    backlogs: Backlogs,
}

/// What a round is waiting for.
#[derive(Clone, Copy)]
enum Awaiting {
    Sweep,
    Posts,
    /// These deferred closures, and the sequences of steps that existed along with them.
    LocalWork(DeferredCounts),
}

impl CatchUp {
    pub(super) fn new() -> CatchUp {
        CatchUp { caught_up: Time(-1), round: None, reads_backlogs: false }
    }

    /// Timeouts with a deadline up to this time may fire.
    #[inline]
    pub(super) fn caught_up(&self) -> Time {
        self.caught_up
    }

    #[inline]
    pub(super) fn is_in_a_round(&self) -> bool {
        self.round.is_some()
    }

    /// The user has armed a timeout. From now on, rounds read the sockets' backlogs too.
    pub(super) fn note_user_timeout(&mut self) {
        self.reads_backlogs = true;
    }

    /// Begins a round if a timeout needs one, and returns when the timeouts next need the loop. Call this
    /// before collecting events, so that those count towards the round.
    #[inline]
    pub(super) fn plan(
        &mut self,
        timers: &mut Timers,
        watches: &mut Watches,
        posts: &Posts,
        now: Time,
    ) -> Time {
        let wake = timers.next_wake_for_timeouts();
        let first = timers.no_timeout_before();
        if self.round.is_none() && self.caught_up < first && first <= now {
            watches.begin_sweep();
            self.round = Some(Round {
                began: now,
                posts: posts.counts(),
                awaiting: Awaiting::Sweep,
                backlogs: Backlogs::default(),
            });
        }
        if self.round.is_some() { now } else { wake }
    }

    /// Counts the `events` just collected towards the round.
    #[inline]
    pub(super) fn note_events(&mut self, watches: &mut Watches, events: usize) {
        if let Some(round) = &mut self.round
            && matches!(round.awaiting, Awaiting::Sweep)
            && watches.advance_sweep(events)
        {
            round.awaiting = Awaiting::Posts;
        }
    }

    /// Notes that a socket has input left after giving up `taken` bytes. `capacity` is the most it can hold.
    #[cfg(feature = "net")]
    #[inline]
    pub(super) fn note_backlog(
        &mut self,
        socket: usize,
        taken: usize,
        capacity: impl FnOnce() -> usize,
    ) {
        if self.reads_backlogs
            && let Some(round) = &mut self.round
        {
            round.backlogs.note(socket, taken, capacity);
        }
    }

    /// Moves the round on as far as the work that has been done allows.
    #[inline]
    pub(super) fn advance(
        &mut self,
        watches: &mut Watches,
        posts: &Posts,
        deferred: &Deferred,
        steps: &mut Steps,
    ) {
        let Some(round) = &mut self.round else { return };
        if matches!(round.awaiting, Awaiting::Posts)
            && posts.has_started(round.posts)
            && deferred.waiting(Scope::Posts) == 0
        {
            round.awaiting = Awaiting::LocalWork(deferred.counts());
            steps.begin_catch_up();
        }
        if let Awaiting::LocalWork(counts) = round.awaiting
            && deferred.has_started(counts)
            && steps.has_caught_up()
        {
            if round.backlogs.end_sweep() {
                round.awaiting = Awaiting::Sweep;
                watches.begin_sweep();
            } else {
                debug_assert!(self.caught_up < round.began, "a round must move the loop forward");
                self.caught_up = round.began;
                self.round = None;
            }
        }
    }
}
