//! A loop's timers, in one queue for each way in which the loop treats them.

use std::mem;
use std::time::Duration;

use smallbox::smallbox;

use super::callback::{TimerCallback, WithWarmUp};
use super::warm_up::WarmUp;
use crate::event_loop::TimerId;
use crate::event_loop::clock::Clock;
use crate::event_loop::ids::{LoopId, QueueId};
use crate::event_loop::shared::Shared;
use crate::timer::{
    ClockMode, Deadlines, Due, Key, Precision, Time, TimerQueue, WaitPlan, WakePolicy,
};

/// The value of `quiet_until` that makes the loop look at its queues again.
const UNKNOWN: Time = Time(i64::MIN);

/// Which queue a timer is in. With separate queues, no number of timers in one is in the way of another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::event_loop) enum Class {
    /// `Standard` and `Exact` timers.
    Prompt,
    /// `Within` timers.
    Slack,
    Timeout,
}

/// A loop's timers and timeouts, and what it remembers of them between two callbacks.
pub(in crate::event_loop) struct Timers {
    /// By [`Class`]. Change one only through `queue_mut` or `queue_of`, which reset `quiet_until`.
    queues: [TimerQueue<TimerCallback>; 3],
    first_queue_id: QueueId,
    /// No timer, spin or upkeep needs the loop before this, so the check after each callback is one
    /// comparison. Any change to a queue makes it `UNKNOWN`.
    quiet_until: Time,
    /// The precision of timers that do not choose one.
    default_precision: Precision,
    /// Whether any timer has ever had a warm-up hook. Until one has, the loop does not look for hooks.
    has_had_warm_up: bool,
    /// When the latest timer's callback began.
    fired_at: Time,
    /// How many passes have begun, by [`Class`]. The counts wrap.
    passes: [u32; 3],
    /// A timer was cancelled since the last sleep. Set the timerfd again, or it may wake us for nothing.
    alarm_may_be_stale: bool,
    /// Work that timers deferred or started is waiting for its next slice.
    has_work_left: bool,
}

impl Class {
    #[inline]
    pub(super) fn of(precision: Precision) -> Class {
        match precision {
            Precision::Standard | Precision::Exact => Class::Prompt,
            Precision::Within(_) => Class::Slack,
        }
    }
}

// Arming, moving and removing.
impl Timers {
    pub(in crate::event_loop) fn new(
        owner: LoopId,
        clock_mode: ClockMode,
        default_precision: Precision,
    ) -> Timers {
        Timers {
            queues: std::array::from_fn(|_| TimerQueue::new(clock_mode)),
            first_queue_id: QueueId::first_of(owner),
            quiet_until: UNKNOWN,
            default_precision,
            has_had_warm_up: false,
            fired_at: Time::ZERO,
            passes: [0; 3],
            alarm_may_be_stale: false,
            has_work_left: false,
        }
    }

    /// The precision that a timer has if it asks for `chosen`.
    #[inline]
    pub(in crate::event_loop) fn precision(&self, chosen: Option<Precision>) -> Precision {
        chosen.unwrap_or(self.default_precision)
    }

    #[inline]
    pub(super) fn arm(
        &mut self,
        shared: &Shared,
        deadline: Time,
        precision: Option<Precision>,
        callback: TimerCallback,
    ) -> TimerId {
        let precision = self.precision(precision);
        self.arm_in(shared, Class::of(precision), deadline, precision, callback)
    }

    #[inline]
    pub(in crate::event_loop) fn arm_in(
        &mut self,
        shared: &Shared,
        class: Class,
        deadline: Time,
        precision: Precision,
        callback: TimerCallback,
    ) -> TimerId {
        let queue = self.queue_mut(class);
        if queue.should_advance() {
            queue.advance(shared.clock.now());
        }
        let key = queue.insert(deadline, precision, callback);
        shared.counters.timers.set(self.len());
        self.id_of(class, key)
    }

    /// Joins a warm-up hook to the callback of a timer that is about to be armed.
    #[inline]
    pub(super) fn add_warm_up(&mut self, hook: WarmUp, timer: TimerCallback) -> TimerCallback {
        self.has_had_warm_up = true;
        smallbox!(WithWarmUp { hook, timer })
    }

    /// Returns `false` if the timer is spent, or is another loop's. So do `unset`, `cancel` and `remove`.
    #[inline(always)]
    pub(in crate::event_loop) fn reschedule(&mut self, id: TimerId, deadline: Time) -> bool {
        match self.queue_of(id) {
            Some(queue) => queue.reschedule(id.key, deadline),
            None => false,
        }
    }

    #[inline]
    pub(in crate::event_loop) fn unset(&mut self, id: TimerId) -> bool {
        self.mark_alarm_stale();
        self.reschedule(id, Time::NEVER)
    }

    #[inline(always)]
    pub(in crate::event_loop) fn cancel(&mut self, shared: &Shared, id: TimerId) -> bool {
        self.mark_alarm_stale();
        self.remove(shared, id)
    }

    /// Like `cancel`, for a timer that the system's alarm cannot still be set for, such as one that has fired.
    #[inline(always)]
    pub(in crate::event_loop) fn remove(&mut self, shared: &Shared, id: TimerId) -> bool {
        let Some(queue) = self.queue_of(id) else { return false };
        let removed = queue.remove(id.key);
        shared.counters.timers.set(self.len());
        removed
    }

    #[inline]
    pub(in crate::event_loop) fn id_from_bits(&self, bits: u64) -> TimerId {
        TimerId::from_bits(bits, self.first_queue_id)
    }

    pub(super) fn deadline(&mut self, id: TimerId) -> Option<Time> {
        self.queue_of(id)?.deadline(id.key)
    }

    #[inline]
    pub(in crate::event_loop) fn len(&self) -> usize {
        self.queues.iter().map(TimerQueue::len).sum()
    }

    /// A copy of all the ids, so that timers can be removed while those are visited.
    pub(in crate::event_loop) fn ids(&self) -> Vec<TimerId> {
        let mut ids = Vec::new();
        for class in [Class::Prompt, Class::Slack, Class::Timeout] {
            ids.extend(self.queue(class).keys().into_iter().map(|key| self.id_of(class, key)));
        }
        ids
    }

    #[inline]
    pub(in crate::event_loop) fn id_of(&self, class: Class, key: Key) -> TimerId {
        TimerId { queue: self.first_queue_id.with_index(class as u32), key }
    }

    /// One class's queue, to change it or to pop its due timers.
    #[inline]
    pub(in crate::event_loop) fn queue_mut(
        &mut self,
        class: Class,
    ) -> &mut TimerQueue<TimerCallback> {
        self.quiet_until = UNKNOWN;
        &mut self.queues[class as usize]
    }

    #[inline]
    fn queue(&self, class: Class) -> &TimerQueue<TimerCallback> {
        &self.queues[class as usize]
    }

    /// The queue that a timer is in, or `None` if the id is another loop's.
    #[inline(always)]
    fn queue_of(&mut self, id: TimerId) -> Option<&mut TimerQueue<TimerCallback>> {
        self.quiet_until = UNKNOWN;
        self.queues.get_mut(id.queue.index_from(self.first_queue_id))
    }
}

// When the timers need the loop. These leave out timeouts, which have a stage of their own in the turn.
impl Timers {
    /// No timer fires before this. It may be too early, but is cheap to ask for.
    #[inline]
    pub(in crate::event_loop) fn earliest_firing(&self) -> Time {
        self.earliest_firing_in(Class::Prompt).min(self.earliest_firing_in(Class::Slack))
    }

    /// Like `earliest_firing`, for one class.
    #[inline]
    pub(in crate::event_loop) fn earliest_firing_in(&self, class: Class) -> Time {
        self.queue(class).earliest_firing()
    }

    /// Whether any timer has a deadline, or has left work. If not, the loop need not read the clock.
    #[inline]
    pub(in crate::event_loop) fn may_need_attention(&self) -> bool {
        self.earliest_firing() != Time::NEVER || self.has_work_left
    }

    /// Whether it is certain that no timer, spin or upkeep needs the loop yet.
    #[inline]
    pub(in crate::event_loop) fn is_quiet_at(&self, now: Time) -> bool {
        now < self.quiet_until
    }

    /// Notes that the prompt timers need nothing before `needed_at`, until a queue changes.
    #[inline]
    pub(in crate::event_loop) fn set_quiet_until(&mut self, needed_at: Time) {
        let slack = self.earliest_firing_in(Class::Slack);
        self.quiet_until = needed_at.min(slack).min(self.next_upkeep());
    }

    /// When a timer is next due, or the spin for one starts.
    #[inline]
    pub(in crate::event_loop) fn needed_at(&self, policy: &WakePolicy) -> Time {
        let slack = self.earliest_firing_in(Class::Slack);
        policy.needed_at(self.deadlines()).min(slack)
    }

    /// The first deadlines of the prompt timers. They may be too early, unless
    /// [`drop_stale_deadlines`](Self::drop_stale_deadlines) came just before.
    #[inline]
    pub(in crate::event_loop) fn deadlines(&self) -> Deadlines {
        let prompt = self.queue(Class::Prompt);
        let exact = prompt.earliest_exact_firing();
        let hook = if self.has_had_warm_up { self.pending_warm_up() } else { None };
        let warm_up = hook.map_or(Duration::ZERO, WarmUp::expected_time);
        Deadlines { first: prompt.earliest_firing(), exact, warm_up }
    }

    /// Has the prompt queue forget the deadlines that were cancelled or postponed.
    pub(in crate::event_loop) fn drop_stale_deadlines(&mut self) {
        self.next_wake_in(Class::Prompt);
    }

    /// The hook of the first `Exact` timer, if it has yet to run for this deadline.
    pub(in crate::event_loop) fn pending_warm_up(&self) -> Option<&WarmUp> {
        let prompt = self.queue(Class::Prompt);
        let (_, callback) = prompt.first_exact()?;
        callback.warm_up().filter(|hook| hook.is_pending(prompt.earliest_exact_firing()))
    }

    /// When the queues next need a loop that has no wake-up delay, to fire or for upkeep.
    pub(in crate::event_loop) fn next_wake(&mut self) -> Time {
        self.next_wake_in(Class::Prompt).min(self.next_wake_in(Class::Slack))
    }

    /// Has `policy` plan a wait in real time. `other` is when something other than a timer needs the loop.
    #[inline]
    pub(in crate::event_loop) fn plan_wait(
        &mut self,
        policy: &mut WakePolicy,
        other: Time,
        now: Time,
    ) -> WaitPlan {
        let other = other.min(self.next_wake_in(Class::Slack));
        let prompt = self.next_wake_in(Class::Prompt);
        let deadlines = self.deadlines();
        // The queue may need the loop for upkeep before any timer does.
        let other = if prompt < deadlines.first { other.min(prompt) } else { other };
        policy.plan_wait(self.queue_mut(Class::Prompt), deadlines, other, now)
    }

    /// Notes that the system's alarm may be set for a deadline that no longer exists.
    #[inline(always)]
    pub(super) fn mark_alarm_stale(&mut self) {
        self.alarm_may_be_stale = true;
    }

    /// Whether the system's alarm must be set afresh for the sleep that is about to begin.
    #[inline]
    pub(in crate::event_loop) fn take_alarm_is_stale(&mut self) -> bool {
        mem::take(&mut self.alarm_may_be_stale)
    }

    #[inline]
    fn next_wake_in(&mut self, class: Class) -> Time {
        self.queue_mut(class).next_wake_at()
    }
}

// Firing and upkeep, again without timeouts.
impl Timers {
    /// Releases the timers that fire once a turn.
    #[inline]
    pub(in crate::event_loop) fn begin_turn(&mut self) {
        self.queue_mut(Class::Prompt).begin_turn();
        self.queue_mut(Class::Slack).begin_turn();
    }

    /// Tells the queues the time.
    #[inline]
    pub(in crate::event_loop) fn advance(&mut self, now: Time) {
        self.queue_mut(Class::Prompt).advance(now);
        self.queue_mut(Class::Slack).advance(now);
    }

    /// When a queue next has upkeep to do: moving timers whose time is near out of its coarse buckets.
    #[inline]
    pub(in crate::event_loop) fn next_upkeep(&self) -> Time {
        self.queue(Class::Prompt).next_cascade().min(self.queue(Class::Slack).next_cascade())
    }

    /// Does one small piece of upkeep. Returns `false` if there was none to do.
    #[inline]
    pub(in crate::event_loop) fn do_upkeep(&mut self, now: Time) -> bool {
        let mut upkeep =
            |class| !self.queue(class).is_idle() && self.queue_mut(class).do_some_upkeep(now);
        upkeep(Class::Prompt) || upkeep(Class::Slack)
    }

    /// When the latest timer's callback began.
    #[inline]
    pub(in crate::event_loop) fn fired_at(&self) -> Time {
        self.fired_at
    }

    #[inline]
    pub(in crate::event_loop) fn note_pass(&mut self, class: Class) {
        self.passes[class as usize] = self.passes[class as usize].wrapping_add(1);
    }

    /// The number of the latest pass of `class`.
    #[cfg(feature = "net")]
    #[inline]
    pub(in crate::event_loop) fn passes(&self, class: Class) -> u32 {
        self.passes[class as usize]
    }

    /// Notes that the loop is about to fire a timer. [`wait_out`](Self::wait_out) refines the time.
    #[inline]
    pub(in crate::event_loop) fn note_firing(&mut self, now: Time) {
        self.fired_at = now;
    }

    /// Spins until the timer's firing time, which is microseconds away at most.
    ///
    /// This is the last thing before the user's closure, and is inlined beside it. After a sleep the loop's
    /// own code and data are out of the cache, and getting through them takes a microsecond or more.
    #[inline(always)]
    pub(super) fn wait_out(&mut self, clock: &Clock, due: Due) {
        loop {
            self.fired_at = clock.now();
            if self.fired_at >= due.firing_time {
                break;
            }
        }
    }

    /// Whether work that timers deferred or started is waiting for its next slice.
    #[inline]
    pub(in crate::event_loop) fn has_work_left(&self) -> bool {
        self.has_work_left
    }

    #[inline]
    pub(in crate::event_loop) fn set_work_left(&mut self, has_work_left: bool) {
        self.has_work_left = has_work_left;
    }
}

// Timeouts.
impl Timers {
    /// When the timeouts' queue next needs the loop, to fire or for upkeep.
    #[inline]
    pub(in crate::event_loop) fn next_wake_for_timeouts(&mut self) -> Time {
        self.next_wake_in(Class::Timeout)
    }

    /// No timeout expires before this.
    #[inline]
    pub(in crate::event_loop) fn no_timeout_before(&self) -> Time {
        self.earliest_firing_in(Class::Timeout)
    }

    /// Whether the timeouts' queue has nothing to fire, and no upkeep ahead of it.
    #[inline]
    pub(in crate::event_loop) fn are_timeouts_idle(&self) -> bool {
        self.queue(Class::Timeout).is_idle()
    }

    /// Does one small piece of upkeep for the timeouts. Returns `false` if there was none to do.
    #[inline]
    pub(in crate::event_loop) fn do_timeout_upkeep(&mut self, now: Time) -> bool {
        self.queue_mut(Class::Timeout).do_some_upkeep(now)
    }

    /// Takes out the first timeout that had expired by `caught_up`, to fire it.
    #[inline]
    pub(in crate::event_loop) fn pop_timeout(
        &mut self,
        caught_up: Time,
    ) -> Option<(Due, TimerCallback)> {
        let queue = self.queue_mut(Class::Timeout);
        if caught_up < queue.earliest_firing() {
            return None;
        }
        let pass = queue.begin_pass(caught_up);
        queue.pop(&pass)
    }
}
