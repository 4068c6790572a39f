//! Arming, postponing and cancelling a great many timers, and what unset timers cost the others.

use std::cell::Cell;
use std::pin::Pin;
use std::rc::Rc;
use std::task::Waker;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::{EventLoop, TimerId};
use tokio::time::Sleep;

use crate::measure::{Core, Stopwatch, pin_to, resident_bytes};
use crate::peers::tokio_runtime;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, sample, target};

const CANCELS_IN_A_TURN: usize = 1_000;
/// How many timers are armed at once beside the unset ones.
const FEW: usize = 100;
const ALONE: &str = "punctual, 100 at a time";
const BESIDE_UNSET: &str = "punctual, 100 beside 10,000 unset";

pub fn row() -> Row {
    Row {
        name: "timers",
        about: "\
            Arms a million timers 10 to 60 s ahead. Then postpones each, and cancels each, in \
            random order, with a turn every 1,000 cancels. Bytes are resident memory, with the \
            timer's id. The last two columns are for 100 timers at a time, alone and beside \
            reusable timers that are unset.",
        size: 1_000_000,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", |count| measure(EventLoop::new()?, count)),
            contender("punctual, a tenth as many", |count| measure(EventLoop::new()?, count / 10)),
            contender(ALONE, |count| beside_unset(0, count)),
            contender(BESIDE_UNSET, |count| beside_unset(10_000, count)),
            contender("tokio", |count| {
                let runtime = tokio_runtime()?;
                let _inside = runtime.enter();
                measure(&runtime, count)
            }),
            #[cfg(feature = "c-peers")]
            contender("libuv", |count| measure(native::timers(&native::LIBUV)?, count)),
            #[cfg(feature = "c-peers")]
            contender("libevent", |count| measure(native::timers(&native::LIBEVENT)?, count)),
        ],
        targets: |row, results| {
            let mut targets = Vec::new();
            for (operation, times) in [("arm", 1.5), ("postpone", 2.0), ("cancel", 3.0)] {
                let ratio = |pair| results.ratio(row, pair, &format!("{operation} ns"));
                let growth = ratio(["punctual", "punctual, a tenth as many"]);
                targets.extend([
                    target(
                        &format!("{operation}: tokio ÷ punctual"),
                        ratio(["tokio", "punctual"]),
                        AtLeast(times),
                    ),
                    target(
                        &format!("{operation}: 1,000,000 ÷ 100,000 timers"),
                        growth,
                        AtMost(2.0),
                    ),
                ]);
            }
            for operations in ["arm and fire", "arm and cancel"] {
                targets.push(target(
                    &format!("{operations}: beside 10,000 unset timers ÷ alone"),
                    results.ratio(row, [BESIDE_UNSET, ALONE], &format!("{operations} ns")),
                    AtMost(1.1),
                ));
            }
            targets.push(target(
                "bytes a timer",
                results.median(row, "punctual", "bytes"),
                AtMost(80.0),
            ));
            targets
        },
    }
}

/// A library is given whichever form it takes, so that none pays for a conversion.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    at: Instant,
    #[cfg_attr(not(feature = "c-peers"), expect(dead_code))]
    pub(super) after: Duration,
}

pub(super) trait Timers {
    type Id;
    fn arm(&mut self, deadline: Deadline) -> Self::Id;
    fn postpone(&mut self, id: &mut Self::Id, deadline: Deadline);
    fn cancel(&mut self, id: Self::Id);
    fn turn(&mut self) -> Result<()>;

    /// Fails if the operations that were timed do not work. It is called after them.
    fn check(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(super) fn measure<T: Timers>(mut timers: T, count: usize) -> Result<Sample> {
    pin_to(Core::Second)?;
    let (now, mut random) = (Instant::now(), fastrand::Rng::with_seed(3));
    let mut deadlines = |from_ms: u64| -> Vec<Deadline> {
        let delays =
            (0..count).map(|_| Duration::from_micros(1000 * from_ms + random.u64(..50_000_000)));
        delays.map(|after| Deadline { at: now + after, after }).collect()
    };
    let (first, later) = (deadlines(10_000), deadlines(60_000));

    let before = resident_bytes()?;
    let (mut ids, arm) = arm_all(&mut timers, &first);
    let bytes = (resident_bytes()? - before) / count as f64;
    random.shuffle(&mut ids);
    let postpone = postpone_all(&mut timers, &mut ids, &later);
    random.shuffle(&mut ids);
    let cancel = cancel_all(&mut timers, &mut ids)?;
    timers.check()?;
    Ok(sample([
        ("arm ns", arm),
        ("postpone ns", postpone),
        ("cancel ns", cancel),
        ("bytes", bytes),
    ]))
}

/// What a few timers cost on a loop that also holds `unset` reusable timers with no deadline.
fn beside_unset(unset: usize, count: usize) -> Result<Sample> {
    pin_to(Core::Second)?;
    let mut event_loop = EventLoop::new()?;
    for _ in 0..unset {
        event_loop.timer().reusable(|_, _| panic!("an unset timer fired"));
    }
    let rounds = count.div_ceil(FEW);
    let fired = Rc::new(Cell::new(0));
    let mut ids = Vec::with_capacity(FEW);

    let stopwatch = Stopwatch::start();
    for _ in 0..rounds {
        let now = Instant::now();
        for _ in 0..FEW {
            let fired = Rc::clone(&fired);
            event_loop.run_at(now, move |_| fired.set(fired.get() + 1));
        }
        event_loop.turn()?;
    }
    let fire = stopwatch.nanos_each(rounds * FEW);
    ensure!(fired.get() == rounds * FEW, "a timer that was due did not fire");

    let stopwatch = Stopwatch::start();
    for _ in 0..rounds {
        let deadline = Instant::now() + Duration::from_secs(10);
        for _ in 0..FEW {
            ids.push(event_loop.run_at(deadline, |_| ()));
        }
        for id in ids.drain(..) {
            Timers::cancel(&mut event_loop, id);
        }
        event_loop.turn()?;
    }
    let cancel = stopwatch.nanos_each(rounds * FEW);
    Ok(sample([("arm and fire ns", fire), ("arm and cancel ns", cancel)]))
}

// Each phase is a function of its own, so that a profile tells them apart.

#[inline(never)]
fn arm_all<T: Timers>(timers: &mut T, deadlines: &[Deadline]) -> (Vec<T::Id>, f64) {
    let stopwatch = Stopwatch::start();
    let ids = deadlines.iter().map(|&deadline| timers.arm(deadline)).collect();
    (ids, stopwatch.nanos_each(deadlines.len()))
}

#[inline(never)]
fn postpone_all<T: Timers>(timers: &mut T, ids: &mut [T::Id], deadlines: &[Deadline]) -> f64 {
    let stopwatch = Stopwatch::start();
    ids.iter_mut().zip(deadlines).for_each(|(id, &deadline)| timers.postpone(id, deadline));
    stopwatch.nanos_each(ids.len())
}

#[inline(never)]
fn cancel_all<T: Timers>(timers: &mut T, ids: &mut Vec<T::Id>) -> Result<f64> {
    let (stopwatch, count) = (Stopwatch::start(), ids.len());
    for (index, id) in ids.drain(..).enumerate() {
        timers.cancel(id);
        if index % CANCELS_IN_A_TURN == CANCELS_IN_A_TURN - 1 {
            timers.turn()?;
        }
    }
    // As many turns again, so that upkeep which was put off is paid for too.
    for _ in 0..count / CANCELS_IN_A_TURN {
        timers.turn()?;
    }
    Ok(stopwatch.nanos_each(count))
}

impl Timers for EventLoop {
    type Id = TimerId;

    fn arm(&mut self, deadline: Deadline) -> TimerId {
        self.run_at(deadline.at, |_| ())
    }

    fn postpone(&mut self, id: &mut TimerId, deadline: Deadline) {
        assert!(self.reschedule(*id, deadline.at));
    }

    #[inline(always)]
    fn cancel(&mut self, id: TimerId) {
        assert!(punctual::Context::cancel(self, id));
    }

    fn turn(&mut self) -> Result<()> {
        Ok(self.run_once(Some(Duration::ZERO))?)
    }

    fn check(&mut self) -> Result<()> {
        let (now, step) = (Instant::now(), Duration::from_millis(10));
        let [postponed, cancelled] = [(); 2].map(|()| self.run_at(now + step, |cx| cx.stop()));
        ensure!(self.reschedule(postponed, now + 2 * step), "a timer was lost");
        Timers::cancel(self, cancelled);
        self.run()?;
        ensure!(now.elapsed() >= 2 * step, "a postponed or cancelled timer fired");
        self.turn()?;
        ensure!(self.handle().stats().timers == 0, "cancelled timers are still pending");
        Ok(())
    }
}

/// A bare `Sleep`, with no task behind it, is the cheapest timer that tokio has.
impl Timers for &tokio::runtime::Runtime {
    type Id = Pin<Box<Sleep>>;

    fn arm(&mut self, deadline: Deadline) -> Self::Id {
        let mut sleep = Box::pin(tokio::time::sleep_until(deadline.at.into()));
        assert!(
            sleep.as_mut().poll(&mut std::task::Context::from_waker(Waker::noop())).is_pending()
        );
        sleep
    }

    fn postpone(&mut self, sleep: &mut Self::Id, deadline: Deadline) {
        sleep.as_mut().reset(deadline.at.into());
    }

    #[inline(always)]
    fn cancel(&mut self, sleep: Self::Id) {
        drop(sleep);
    }

    fn turn(&mut self) -> Result<()> {
        self.block_on(tokio::task::yield_now());
        Ok(())
    }
}

#[cfg(feature = "c-peers")]
pub(super) mod native {
    use super::{Deadline, Result, Timers};
    use crate::peers::native::{Callback, Library, Loop, Timer};
    pub use crate::peers::native::{LIBEVENT, LIBUV};

    pub fn timers(library: &'static Library) -> Result<(Loop, Callback)> {
        Ok((Loop::new(library)?, Callback::new(|| ())))
    }

    impl Timers for (Loop, Callback) {
        type Id = Timer;

        fn arm(&mut self, deadline: Deadline) -> Timer {
            let timer = self.0.timer(self.1);
            self.0.start(&timer, deadline.after);
            timer
        }

        fn postpone(&mut self, timer: &mut Timer, deadline: Deadline) {
            self.0.start(timer, deadline.after);
        }

        fn cancel(&mut self, timer: Timer) {
            self.0.cancel(timer);
        }

        fn turn(&mut self) -> Result<()> {
            self.0.turn();
            Ok(())
        }
    }
}
