//! Each cause is planted in a fixed number of trials, and a clear majority of them must name it. The exact
//! rate is a row of the benchmark.
//!
//! A busy machine adds a cause of its own, by preempting the loop. So each trial also reads from the kernel how
//! long the loop's thread waited for a processor, and that reading alone decides whether the trial counts.

use std::cell::Cell;
use std::hint::black_box;
use std::io::{Read, Write};
use std::process::{self, Command, Stdio};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use punctual::diagnose::{Cause, Diagnostics, LateTimer, Share};
use punctual::{Builder, Context, EventLoop, Pool, Precision};

use crate::common::*;
use crate::with;

/// A classifier that is right one time in three passes once in a thousand runs. One that is right 19 times in
/// 20 fails once in a million.
const TRIALS: usize = 24;
const LEAST_RIGHT: usize = 16;
/// How many page faults are planted. No machine clears a page as quickly as `FASTEST_FAULT`.
const FAULTS: u32 = 400;
const FASTEST_FAULT: Duration = Duration::from_nanos(100);

thread_local! {
    /// The reading that [`victim`] took when it last fired.
    static QUEUED: Cell<Option<Duration>> = const { Cell::new(None) };
}

/// One late firing of [`victim`].
#[derive(Clone, Debug)]
struct Trial {
    report: LateTimer,
    /// How long the loop's thread has waited for a processor since the trial began. `None` if the kernel does
    /// not say.
    queued: Option<Duration>,
}

impl Trial {
    /// Whether the machine did what a trial of `cause` needs: it preempted the loop only if that is the cause.
    fn counts_for(&self, cause: Cause) -> bool {
        let Some(queued) = self.queued else { return true };
        // Even on an idle core, a thread that wakes waits for some microseconds.
        let was_preempted = queued > (self.report.lateness / 4).max(100 * US);
        was_preempted == (cause == Cause::Preempted)
    }

    /// Faults are charged at the cost of the cheapest that was measured, and the rest of their time goes to
    /// their callback. Which of those two shares is the larger depends on the machine.
    fn names(&self, cause: Cause) -> bool {
        let Cause::PageFaults(name) = cause else { return self.main_cause() == Some(cause) };
        let has_every_fault =
            |share: &Share| share.cause == cause && share.time >= FAULTS * FASTEST_FAULT;
        self.report.shares.iter().any(has_every_fault)
            && [Some(cause), Some(Cause::Callback(name))].contains(&self.main_cause())
    }

    /// The largest cause. The loop's own work is `Unknown`, and in a debug build it can outlast a wake-up, so a
    /// little of that is passed over.
    fn main_cause(&self) -> Option<Cause> {
        let is_own_work = |share: &&Share| share.cause == Cause::Unknown && share.time < 100 * US;
        self.report.shares.iter().find(|share| !is_own_work(share)).map(|share| share.cause)
    }
}

/// How long this thread has waited for a processor since it last asked.
fn queued_since_last_asked() -> Option<Duration> {
    thread_local!(static LAST: Cell<u64> = const { Cell::new(0) });
    let schedstat = fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    let fields: Vec<u64> =
        schedstat.split_whitespace().map(|field| field.parse().unwrap()).collect();
    // A kernel that keeps no such figures counts no time slices.
    let [_ran, queued, (1..)] = fields[..] else { return None };
    Some(Duration::from_nanos(queued - LAST.replace(queued)))
}

/// Has a loop log a trial whenever its victim fires.
fn logging_trials(options: Builder) -> (Builder, Log<Trial>) {
    let log = Log::new();
    let on_late = with!(log => move |late: &LateTimer| {
        if late.name.ends_with("::victim") {
            log.push(Trial { report: late.clone(), queued: QUEUED.get() });
        }
    });
    let diagnostics =
        Diagnostics::default().late_after(Duration::ZERO).reports_per_second(u32::MAX);
    (options.diagnostics(diagnostics.on_late(on_late)), log)
}

/// Calls `start_trial` until [`TRIALS`] have counted, and checks them. Each call must log one trial soon.
#[track_caller]
fn assert_mostly(cause: Cause, log: &Log<Trial>, mut start_trial: impl FnMut()) {
    // The tests' loops are pinned to the same core, where they would preempt each other.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);

    let start = Instant::now();
    let mut counted = Vec::new();
    while counted.len() < TRIALS {
        assert!(
            start.elapsed() < 4 * PATIENCE,
            "the machine let only {} trials count",
            counted.len()
        );
        let before = log.len();
        start_trial();
        wait_until(|| log.len() > before);
        let trial = log.entries().swap_remove(before);
        let explained: Duration = trial.report.shares.iter().map(|share| share.time).sum();
        assert_eq!(explained, trial.report.lateness);
        if trial.counts_for(cause) {
            counted.push(trial);
        }
    }
    let wrong: Vec<_> = counted
        .iter()
        .filter(|trial| !trial.names(cause))
        .map(|trial| trial.report.to_string())
        .collect();
    let right = TRIALS - wrong.len();
    assert!(right >= LEAST_RIGHT, "{right} of {TRIALS} named {cause:?}. The others: {wrong:#?}");
}

/// Has `plant` make the victim late on a pinned loop, in each trial. Returns them all, counted or not.
#[track_caller]
fn assert_named(options: Builder, cause: Cause, plant: fn(&mut Context)) -> Vec<Trial> {
    let (options, log) = logging_trials(options);
    let pool = Pool::builder().size(1).pinned().loop_options(options).build().unwrap();
    assert_mostly(cause, &log, || {
        let trial = move |cx: &mut Context| {
            // The wait before the plant starts makes no timer late.
            queued_since_last_asked();
            cx.run_as("plant", plant);
        };
        pool.pick().post(trial).unwrap();
    });
    log.entries()
}

fn logging_loop() -> (EventLoop, Log<Trial>) {
    let (options, log) = logging_trials(options());
    (options.build().unwrap(), log)
}

/// Keep `time` well under a time slice, or a busy machine will preempt every trial.
fn work(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

fn victim_at(cx: &mut Context, when: Instant) {
    cx.run_at(when, victim);
}

fn victim(_: &mut Context) {
    QUEUED.set(queued_since_last_asked());
}

#[test]
fn a_callback_that_works() {
    assert_named(options(), Cause::Callback("plant"), |cx| {
        victim_at(cx, cx.now());
        work(MS / 2);
    });
}

#[test]
fn a_callback_that_blocks() {
    assert_named(options(), Cause::Blocked("plant"), |cx| {
        victim_at(cx, cx.now());
        thread::sleep(20 * MS);
    });
}

#[test]
fn a_callback_that_blocks_after_a_wait_that_did_not() {
    let (mut event_loop, log) = logging_loop();
    // With so many events to collect, the wait is long although it does not leave the processor.
    let pairs = [(); 200].map(|()| pair());
    let block = |cx: &mut Context| {
        victim_at(cx, cx.now());
        thread::sleep(20 * MS);
    };
    let must_block = Rc::new(Cell::new(false));
    for (near, far) in &pairs {
        let mut far = far;
        far.write_all(b"x").unwrap();
        let on_ready = with!(must_block => move |cx: &mut Context, _: &Stream, _| {
            if must_block.take() {
                cx.run_as("plant", block);
            }
        });
        event_loop.watch(near.try_clone().unwrap(), punctual::Interest::READ, on_ready).unwrap();
    }
    assert_mostly(Cause::Blocked("plant"), &log, || {
        must_block.set(true);
        for _ in 0..4 {
            event_loop.run_once(Some(SECOND)).unwrap();
        }
    });
}

#[test]
#[cfg(not(punctual_portable))]
fn the_host_of_a_nested_loop() {
    let (event_loop, log) = logging_loop();
    let mut nested = event_loop.into_nested().unwrap();
    for (cause, overdue) in [(Cause::Host, Duration::ZERO), (Cause::ArmedLate, 50 * MS)] {
        assert_mostly(cause, &log, || {
            let before = log.len();
            thread::sleep(overdue);
            victim_at(&mut nested, Instant::now() - overdue);
            thread::sleep(5 * MS);
            while log.len() == before {
                _ = nested.turn().unwrap();
            }
        });
    }
}

#[test]
fn a_callback_that_touches_new_memory() {
    assert_named(options(), Cause::PageFaults("plant"), |cx| {
        // Each trial's memory is kept until the next, so that no unmapping is measured.
        cx.storage().remove::<Vec<u8>>();
        // It is so large that it is always newly mapped.
        let mut memory = vec![0_u8; 64 << 20];
        // SAFETY: the range is the allocation's, to within a page, and the advice changes no byte.
        unsafe {
            libc::madvise(
                memory.as_mut_ptr().map_addr(|it| it & !4_095).cast(),
                64 << 20,
                libc::MADV_NOHUGEPAGE,
            )
        };
        victim_at(cx, cx.now());
        for byte in memory.iter_mut().step_by(4_096).take(FAULTS as usize) {
            *black_box(byte) = 1;
        }
        cx.storage().insert(memory);
    });
}

#[test]
fn other_timers() {
    assert_named(options(), Cause::OtherTimers("crowd"), |cx| {
        let due = cx.now();
        for _ in 0..10 {
            cx.run_at(due, |cx| cx.run_as("crowd", |_| work(60 * US)));
        }
        victim_at(cx, due);
    });
}

#[test]
fn a_slow_wake_up_and_a_spent_spin_budget() {
    let later = |cx: &mut Context| victim_at(cx, cx.now() + 2 * MS);
    assert_named(options().spin_budget(0.0), Cause::SlowWakeUp, later);
    assert_named(options().precision(Precision::Exact).spin_budget(0.0), Cause::SpinBudget, later);
}

#[test]
fn a_deadline_that_had_passed() {
    assert_named(options(), Cause::ArmedLate, |cx| victim_at(cx, cx.now() - 50 * MS));
}

/// Calls `cause_it`, and spins until the thread has been paused for `least`. Then it arms the victim for the
/// middle of that pause.
fn sit_through_a_pause(cx: &mut Context, least: Duration, cause_it: impl FnOnce()) {
    let start = Instant::now();
    let mut last = start;
    cause_it();
    while let now = Instant::now()
        && now - last < least
        && now - start < SECOND
    {
        last = now;
    }
    victim_at(cx, last + least / 2);
}

/// A callback that only sat through a pause must never be said to have blocked.
#[track_caller]
fn assert_innocent(trials: Vec<Trial>) {
    for Trial { report, .. } in trials {
        assert_ne!(report.cause(), Cause::Blocked("plant"), "{report}");
    }
}

#[test]
fn another_thread_on_its_core() {
    assert_innocent(assert_named(options(), Cause::Preempted, |cx| {
        let is_over = Arc::new(AtomicBool::new(false));
        // The new thread inherits the loop's pinning.
        thread::spawn(with!(is_over => move || while !is_over.load(Relaxed) {}));
        sit_through_a_pause(cx, MS / 2, || ());
        is_over.store(true, Relaxed);
    }));
}

#[test]
fn a_stop_of_the_process() {
    if run_in_a_new_process("causes::a_stop_of_the_process").is_none() {
        assert_innocent(assert_named(options(), Cause::Stopped, |cx| {
            let script =
                format!("echo; read go; kill -STOP {0}; sleep 0.1; kill -CONT {0}", process::id());
            let mut command = Command::new("sh");
            command.args(["-c", &script]).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut stopper = punctual::unpinned(|| command.spawn()).unwrap();
            // The spin begins only once the shell is ready, since a long one would be preempted as well.
            stopper.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
            let mut go = stopper.stdin.take().unwrap();
            sit_through_a_pause(cx, 80 * MS, || go.write_all(b"\n").unwrap());
            cx.run_after(MS, move |_| assert!(stopper.wait().unwrap().success()));
        }));
    }
}
