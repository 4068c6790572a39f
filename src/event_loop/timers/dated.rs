//! Dated timers: those for a time of day, and periodic timers that are aligned to the wall clock.
//!
//! Each is an ordinary timer, at the deadline that its date has now. When the wall clock jumps, all get
//! new deadlines. A timer for a time of day also reads the wall clock as it fires, so it is not early even
//! if the loop has yet to hear of a jump.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use smallbox::smallbox;

use super::callback::{Fire, Firing, TimerCallback};
use super::warm_up::WarmUp;
use crate::event_loop::callback::Named;
use crate::event_loop::clock::{Clock, ClockKind};
use crate::event_loop::{Context, LocalHandle, TimerId, WatchId};
use crate::platform::Target;
use crate::sys::{ClockSteps, Interest};
use crate::timer::{Precision, Rearm, TickSchedule, Time};

/// Where the system does not report a jump, the clocks are compared this often.
const COMPARE_EVERY: Duration = Duration::from_secs(1);
/// Clocks that have come this far apart count as having jumped.
const TOLERANCE: Duration = Duration::from_micros(500);

/// A loop's dated timers. It is in the loop's storage, and only while there are some.
struct Calendar {
    anchor: Cell<Anchor>,
    entries: RefCell<BTreeMap<EntryKey, Entry>>,
    next_number: Cell<u64>,
    jump_detector: JumpDetector,
    /// Lets the last timer's destructor, which has no `Context`, have the calendar closed.
    local: LocalHandle,
}

/// One moment, on both clocks. All deadlines count from it, so that they keep the order of their dates.
#[derive(Clone, Copy)]
struct Anchor {
    date: SystemTime,
    time: Time,
}

/// Sorts timers by date, and those of one date in the order in which they were armed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EntryKey {
    date: SystemTime,
    number: u64,
}

#[derive(Clone, Copy)]
struct Entry {
    id: TimerId,
    /// The deadline that the calendar last gave the timer. If the timer has another, the user has
    /// rescheduled it, and it is dated no longer.
    deadline: Time,
    /// For an aligned timer, its ticks.
    schedule: Option<TickSchedule>,
}

/// How the loop learns that the wall clock has jumped.
enum JumpDetector {
    /// The system reports jumps through this watch.
    Watch(WatchId),
    /// This periodic timer compares the two clocks.
    Timer(TimerId),
    /// Time is virtual and never jumps, or a simulation will tell the loop.
    NotNeeded,
}

/// The callback of a dated timer.
struct Dated {
    calendar: Rc<Calendar>,
    key: EntryKey,
    timer: TimerCallback,
}

/// Arms a one-shot timer for `date`.
pub(super) fn arm_at_date(
    cx: &mut Context,
    date: SystemTime,
    precision: Option<Precision>,
    timer: TimerCallback,
) -> TimerId {
    let calendar = Calendar::of(cx);
    let deadline = calendar.anchor.get().time_of(date).max(cx.shared.clock.now());
    calendar.arm(cx, date, deadline, None, precision, timer)
}

/// Arms a periodic timer whose `schedule` is laid from the Unix epoch. Its first tick is not before `earliest`.
pub(super) fn arm_aligned(
    cx: &mut Context,
    earliest: Time,
    schedule: TickSchedule,
    precision: Option<Precision>,
    timer: TimerCallback,
) -> TimerId {
    let calendar = Calendar::of(cx);
    let anchor = calendar.anchor.get();
    let deadline = anchor.first_tick_from(earliest, schedule);
    calendar.arm(cx, anchor.date, deadline, Some(schedule), precision, timer)
}

/// Gives every dated timer a new deadline after a jump of the wall clock: one a step, the earliest first.
pub(in crate::event_loop) fn follow_wall_clock(cx: &mut Context) {
    let Some(calendar) = cx.storage.get::<Calendar>() else { return };
    calendar.anchor.set(Anchor::read(&cx.shared.clock));
    cx.timers.mark_alarm_stale();
    let mut after = Unbounded;
    cx.run_in_steps(move |cx| {
        let mut entries = calendar.entries.borrow_mut();
        let Some((&key, entry)) = entries.range_mut((after, Unbounded)).next() else {
            return ControlFlow::Break(());
        };
        if cx.timers.deadline(entry.id) == Some(entry.deadline) {
            let anchor = calendar.anchor.get();
            let now = cx.shared.clock.now();
            entry.deadline = match entry.schedule {
                Some(schedule) => anchor.first_tick_from(now, schedule),
                None => anchor.time_of(key.date).max(now),
            };
            cx.timers.reschedule(entry.id, entry.deadline);
        }
        after = Excluded(key);
        ControlFlow::Continue(())
    });
}

/// Follows the wall clock if it has moved against the loop's clock since the anchor was read.
fn compare_clocks(cx: &mut Context) {
    let Some(calendar) = cx.storage.get::<Calendar>() else { return };
    let now = Anchor::read(&cx.shared.clock);
    let expected = calendar.anchor.get().time_of(now.date);
    if expected.since(now.time).max(now.time.since(expected)) > TOLERANCE {
        follow_wall_clock(cx);
    }
}

impl Calendar {
    /// The loop's calendar, which is opened if there is none.
    fn of(cx: &mut Context) -> Rc<Calendar> {
        if let Some(calendar) = cx.storage.get() {
            return calendar;
        }
        // The detector starts before the clocks are read, so that no jump falls between the two.
        let jump_detector = JumpDetector::start(cx);
        let calendar = Calendar {
            anchor: Cell::new(Anchor::read(&cx.shared.clock)),
            entries: RefCell::default(),
            next_number: Cell::new(0),
            jump_detector,
            local: cx.local_handle(),
        };
        cx.storage.get_or_insert_with(|| calendar)
    }

    fn arm(
        self: Rc<Self>,
        cx: &mut Context,
        date: SystemTime,
        deadline: Time,
        schedule: Option<TickSchedule>,
        precision: Option<Precision>,
        timer: TimerCallback,
    ) -> TimerId {
        let key = EntryKey { date, number: self.next_number.get() };
        self.next_number.set(key.number + 1);
        let dated = Dated { calendar: Rc::clone(&self), key, timer };
        let id = cx.timers.arm(&cx.shared, deadline, precision, smallbox!(dated));
        self.entries.borrow_mut().insert(key, Entry { id, deadline, schedule });
        id
    }

    fn close_if_empty(cx: &mut Context) {
        let Some(calendar) = cx.storage.get::<Calendar>() else { return };
        if !calendar.entries.borrow().is_empty() {
            return;
        }
        cx.storage.remove::<Calendar>();
        match calendar.jump_detector {
            JumpDetector::Watch(id) => _ = cx.unwatch(id),
            JumpDetector::Timer(id) => _ = cx.cancel(id),
            JumpDetector::NotNeeded => {}
        }
    }
}

impl JumpDetector {
    fn start(cx: &mut Context) -> JumpDetector {
        if cx.shared.clock.kind != ClockKind::Real {
            return JumpDetector::NotNeeded;
        }
        match JumpDetector::watch(cx) {
            Ok(id) => JumpDetector::Watch(id),
            Err(error) => {
                if error.kind() != ErrorKind::Unsupported {
                    tracing::warn!(%error, "cannot watch the wall clock, so it is read once a second");
                }
                let timer = cx.timer().precision(Precision::Within(COMPARE_EVERY / 8));
                JumpDetector::Timer(timer.every(COMPARE_EVERY, |cx, _| compare_clocks(cx)))
            }
        }
    }

    fn watch(cx: &mut Context) -> io::Result<WatchId> {
        let jumps = ClockSteps::new()?;
        let target = Target::System(jumps.source());
        let id = cx.watches.add(&cx.shared, target, jumps, Interest::READ, |cx, jumps, _| {
            jumps.acknowledge();
            follow_wall_clock(cx);
        })?;
        Ok(id)
    }
}

impl Anchor {
    /// Reads both clocks. The gap between the two reads can only make deadlines late, and taking the best
    /// of three tries leaves out one in which the thread was preempted.
    fn read(clock: &Clock) -> Anchor {
        let (mut best, mut least_gap) = Anchor::read_once(clock);
        for _ in 0..2 {
            let (anchor, gap) = Anchor::read_once(clock);
            if gap < least_gap {
                best = anchor;
                least_gap = gap;
            }
        }
        best
    }

    /// Also returns the most time that can have passed between the two reads.
    fn read_once(clock: &Clock) -> (Anchor, Duration) {
        let before = clock.now();
        let date = clock.date();
        let time = clock.now();
        (Anchor { date, time }, time.since(before))
    }

    fn time_of(self, date: SystemTime) -> Time {
        match date.duration_since(self.date) {
            Ok(ahead) => self.time + ahead,
            Err(behind) => self.time - behind.duration(),
        }
    }

    /// The first tick of `schedule`, laid from the Unix epoch, that is not before `time`.
    fn first_tick_from(self, time: Time, mut schedule: TickSchedule) -> Time {
        time + schedule.seek(time.since(self.time_of(SystemTime::UNIX_EPOCH)))
    }
}

impl Dated {
    fn fire_at_date(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm> {
        let clock = &cx.shared.clock;
        cx.timers.wait_out(clock, firing.due);
        if clock.date() < self.key.date {
            // The wall clock has been set back, and the loop has not heard yet.
            return self.fire_again_at(Anchor::read(clock).time_of(self.key.date).max(clock.now()));
        }
        self.timer.fire(cx, firing)
    }

    fn fire_aligned(
        &mut self,
        cx: &mut Context,
        firing: Firing,
        schedule: TickSchedule,
    ) -> Option<Rearm> {
        let epoch = self.calendar.anchor.get().time_of(SystemTime::UNIX_EPOCH);
        match self.timer.fire(cx, Firing { grid_origin: Some(epoch), ..firing })? {
            // The next tick is rounded to the schedule, in case the clock was set just before this one.
            Rearm::At(next) => {
                self.fire_again_at(self.calendar.anchor.get().first_tick_from(next, schedule))
            }
            next => Some(next),
        }
    }

    fn fire_again_at(&self, deadline: Time) -> Option<Rearm> {
        let mut entries = self.calendar.entries.borrow_mut();
        debug_assert!(
            entries.contains_key(&self.key),
            "a dated timer has an entry until it is dropped"
        );
        if let Some(entry) = entries.get_mut(&self.key) {
            entry.deadline = deadline;
        }
        Some(Rearm::At(deadline))
    }
}

impl Fire for Dated {
    fn fire(&mut self, cx: &mut Context, firing: Firing) -> Option<Rearm> {
        let entry = self.calendar.entries.borrow().get(&self.key).copied();
        match entry.filter(|entry| entry.deadline == firing.due.deadline) {
            Some(Entry { schedule: Some(schedule), .. }) => self.fire_aligned(cx, firing, schedule),
            Some(Entry { schedule: None, .. }) => self.fire_at_date(cx, firing),
            // The user has rescheduled the timer, which made it an ordinary one.
            None => self.timer.fire(cx, firing),
        }
    }

    fn warm_up(&self) -> Option<&WarmUp> {
        self.timer.warm_up()
    }
}

impl Named for Dated {
    fn name(&self) -> &'static str {
        self.timer.name()
    }
}

impl Drop for Dated {
    fn drop(&mut self) {
        let mut entries = self.calendar.entries.borrow_mut();
        entries.remove(&self.key);
        if entries.is_empty() {
            // An error means that the loop is dropping everything anyway.
            _ = self.calendar.local.defer(Calendar::close_if_empty);
        }
    }
}
