//! The gaps between ticks, in the thread's CPU time, so that other processes hardly affect them.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::{Context, EventLoop};

use crate::measure::{Stopwatch, quantile, thread_cpu, work_until};
use crate::row::{Sample, sample};

pub const LONGEST: &str = "longest gap µs";
pub const TICK: Duration = Duration::from_micros(100);
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How many operations a case makes in one callback.
pub const SLICE: usize = 100;
const CALLBACK: Duration = Duration::from_micros(50);
/// The ticks go on this long after the operation, to catch any tidying up that it put off.
const AFTERMATH: Duration = Duration::from_millis(50);
/// More than any case has, so that recording one never allocates.
const MOST_TICKS: usize = 2_000_000;

thread_local! {
    /// The thread's CPU time at each tick.
    static TICKS: RefCell<Vec<Duration>> = const { RefCell::new(Vec::new()) };
    /// How many pieces of the operation have finished.
    static FINISHED: Cell<usize> = const { Cell::new(0) };
}

pub struct Gaps {
    /// In µs.
    pub longest: f64,
    pub sample: Sample,
}

/// Prepares for an attempt.
pub fn reset() {
    FINISHED.set(0);
    TICKS.with_borrow_mut(|ticks| {
        // Filling it brings its pages in.
        ticks.resize(MOST_TICKS, Duration::MAX);
        ticks.clear();
    });
}

/// Has the allocator give large blocks back to the system as it does in a new process.
///
/// Once glibc has unmapped a large block, it keeps the next of that size. So only the first attempt
/// would pay for freeing one, and the best attempt would hide that.
pub fn keep_allocator_fresh() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers.
    unsafe {
        // This is the default. Setting it stops glibc from raising it.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10)
    };
}

pub fn note_tick() {
    TICKS.with_borrow_mut(|ticks| ticks.push(thread_cpu()));
}

pub fn finish_one() {
    FINISHED.set(FINISHED.get() + 1);
}

pub fn work_and_finish_one() {
    work_until(Instant::now() + CALLBACK);
    finish_one();
}

/// Runs the loop until `pieces` have finished.
pub fn measure(event_loop: &mut EventLoop, pieces: usize) -> Result<Gaps> {
    measure_until(event_loop, pieces, || true)
}

/// Runs the loop until `pieces` have finished and `is_done` as well.
pub fn measure_until(
    event_loop: &mut EventLoop,
    pieces: usize,
    is_done: impl Fn() -> bool + 'static,
) -> Result<Gaps> {
    let ticker = Rc::new(Ticker::start(pieces, is_done)?);
    let ticking = Rc::clone(&ticker);
    event_loop.run_every(TICK, move |cx, tick| {
        if ticking.tick().is_break() {
            cx.cancel(tick.id);
            cx.stop();
        }
    });
    event_loop.run()?;
    ticker.gaps()
}

/// Follows one operation, on any runtime.
pub struct Ticker<F> {
    pieces: usize,
    is_done: F,
    started: Instant,
    done_at: Cell<Option<Instant>>,
    stopwatch: Stopwatch,
}

impl<F: Fn() -> bool> Ticker<F> {
    pub fn start(pieces: usize, is_done: F) -> Result<Ticker<F>> {
        let has_begun = FINISHED.get() > 0 || (pieces == 0 && is_done());
        ensure!(!has_begun, "the operation ran during its set-up, where it is not measured");
        // Otherwise the allocator may tidy up after the set-up in mid-run.
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointers.
        unsafe {
            libc::malloc_trim(0)
        };
        note_tick();
        let (started, stopwatch) = (Instant::now(), Stopwatch::start());
        Ok(Ticker { pieces, is_done, started, done_at: Cell::new(None), stopwatch })
    }

    pub fn tick(&self) -> ControlFlow<()> {
        note_tick();
        if self.done_at.get().is_none() && FINISHED.get() >= self.pieces && (self.is_done)() {
            self.done_at.set(Some(Instant::now()));
        }
        let end = self.done_at.get().map_or(self.started + PATIENCE, |done| done + AFTERMATH);
        if Instant::now() < end { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }

    pub fn gaps(&self) -> Result<Gaps> {
        let (cpu, finished, pieces) = (self.stopwatch.cpu_percent(), FINISHED.get(), self.pieces);
        ensure!(finished == pieces, "{finished} of {pieces} pieces finished");
        ensure!(self.done_at.get().is_some(), "the operation did not finish");
        let micros = |pair: &[Duration]| (pair[1] - pair[0]).as_secs_f64() * 1e6;
        let gaps: Vec<_> = TICKS.with_borrow(|ticks| ticks.windows(2).map(micros).collect());
        let [p50, p90, p99, longest] = [0.5, 0.9, 0.99, 1.0].map(|at| quantile(gaps.clone(), at));
        let sample = sample([
            (LONGEST, longest),
            ("p50 gap µs", p50),
            ("p90 gap µs", p90),
            ("p99 gap µs", p99),
            ("CPU %", cpu),
        ]);
        Ok(Gaps { longest, sample })
    }
}

/// Runs the loop, unmeasured, until a case is set up.
pub fn turn_until(event_loop: &mut EventLoop, is_ready: impl Fn() -> bool) -> Result<()> {
    let started = Instant::now();
    while !is_ready() {
        ensure!(started.elapsed() < PATIENCE, "the set-up did not finish");
        event_loop.run_once(Some(TICK))?;
    }
    Ok(())
}

/// Has the loop call `f` with each number below `count`, a slice in each deferred job.
///
/// Keep the result until the case ends, so that what `f` owns is not freed between two ticks.
#[must_use]
pub fn in_slices<F: Fn(&mut Context, usize) + 'static>(
    cx: &mut Context,
    count: usize,
    f: F,
) -> Rc<F> {
    let f = Rc::new(f);
    for from in (0..count).step_by(SLICE) {
        let f = Rc::clone(&f);
        cx.defer(move |cx| (from..count.min(from + SLICE)).for_each(|index| f(cx, index)));
    }
    f
}
