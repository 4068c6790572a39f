//! The chain of timers, while two busy threads share the loop's core.

use std::fmt;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use punctual::{EventLoop, Precision, Priority};

use super::chain::{
    Chain, IN_CALLBACKS, LONG_DELAYS, LONG_LINKS, Ready, Watches, late_at_most, none_early,
    percent_over,
};
use crate::measure::{Core, Stopwatch, spawn_on, work_until};
use crate::peers::{self, bare};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Contender, Margin, Row, Sample, contender, sample, target};

/// These have normal priority.
const PRECISIONS: [(&str, Precision); 3] = [
    ("punctual", Precision::Standard),
    ("punctual exact", Precision::Exact),
    ("punctual within 100 µs", Precision::Within(Duration::from_micros(100))),
];
const SHORT_SLICE: &str = "punctual exact, short slice";
const REAL_TIME: &str = "punctual exact, real-time";
/// A timer that is this late has waited for a neighbour's time slice.
const PREEMPTED: &str = "over 500 µs %";
/// These take 30% of the loop's time.
const BUSY: Watches = Watches {
    count: 60,
    callbacks: &[Duration::from_micros(5)],
    ready: Ready::Every(Duration::from_millis(1)),
};

pub fn idle() -> Row {
    Row {
        name: "neighbours",
        about: "\
            A chain of 2,000, with two busy threads on the loop's core, at each precision and \
            priority.",
        size: 2 * LONG_LINKS,
        margin: Margin::Wide,
        contenders: contenders(Watches::NONE),
        targets: |row, results| {
            let mut targets = Vec::from(PRECISIONS.map(|(name, _)| {
                let points = results.compare(row, [name, "bare"], PREEMPTED, |a, b| a - b);
                target(&format!("{name}: {PREEMPTED}, less bare's"), points, AtMost(1.0))
            }));
            targets.extend([
                late_at_most(row, results, REAL_TIME, "p90 µs", 10.0),
                late_at_most(row, results, SHORT_SLICE, "p90 µs", 15.0),
                none_early(row, results),
            ]);
            targets
        },
    }
}

pub fn busy() -> Row {
    Row {
        name: "neighbours-busy",
        about: "\
            The chain, with two busy threads on the core of a loop that is 30% busy itself.",
        size: LONG_LINKS,
        margin: Margin::Wide,
        contenders: contenders(BUSY),
        targets: |row, results| {
            let working = results.median(row, REAL_TIME, IN_CALLBACKS);
            vec![
                late_at_most(row, results, REAL_TIME, "p90 µs", 10.0),
                target(&format!("{REAL_TIME}: {IN_CALLBACKS}"), working, AtLeast(27.0)),
                none_early(row, results),
            ]
        },
    }
}

fn contenders(watches: Watches) -> Vec<Contender> {
    let at = |name, precision, priority| {
        contender(name, move |links| {
            match measure(links, watches, |chain| punctual(chain, precision, priority)) {
                Err(error) if error.is::<Refused>() => Ok(Sample::new()),
                result => result,
            }
        })
    };
    let mut all = Vec::from(PRECISIONS.map(|(name, it)| at(name, it, Priority::Normal)));
    all.extend([
        at(SHORT_SLICE, Precision::Exact, Priority::ShortSlice),
        at(REAL_TIME, Precision::Exact, Priority::RealTime),
        contender("bare", move |links| measure(links, watches, bare::drive)),
    ]);
    all
}

/// This user, or this kernel, cannot have the priority.
#[derive(Debug)]
struct Refused;

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the priority was refused")
    }
}

fn punctual(chain: Rc<Chain>, precision: Precision, priority: Priority) -> Result<()> {
    let before = policy_and_slice()?;
    let event_loop = match EventLoop::builder().precision(precision).priority(priority).build() {
        Err(error)
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::Unsupported) =>
        {
            bail!(Refused)
        }
        built => built?,
    };
    // Some kernels meet the targets at normal priority, so lateness alone would not show this.
    let is_normal = matches!(priority, Priority::Normal);
    ensure!(is_normal || policy_and_slice()? != before, "the priority was not applied");
    peers::punctual_on(event_loop, chain)
}

/// How this thread is scheduled.
fn policy_and_slice() -> Result<(u32, u64)> {
    // SAFETY: it holds only integers.
    let mut it: libc::sched_attr = unsafe { std::mem::zeroed() };
    // SAFETY: the call writes no more than the size that it is given.
    let result =
        unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut it, size_of_val(&it), 0) };
    ensure!(result == 0, io::Error::last_os_error());
    Ok((it.sched_policy, it.sched_runtime))
}

fn measure(
    links: usize,
    watches: Watches,
    drive: impl FnOnce(Rc<Chain>) -> Result<()>,
) -> Result<Sample> {
    static OVER: AtomicBool = AtomicBool::new(false);

    let spin = || {
        let stopwatch = Stopwatch::start();
        while !OVER.load(Relaxed) {
            work_until(Instant::now() + Duration::from_millis(1));
        }
        Ok(stopwatch.cpu_percent())
    };
    // They start before the loop is built, so that they cannot inherit its priority.
    let neighbours = [spawn_on(Core::Second, spin)?, spawn_on(Core::Second, spin)?];
    let chain = Chain::new(links, LONG_DELAYS, watches)?;
    drive(Rc::clone(&chain))?;
    let working = if watches.count > 0 { chain.time_in_callbacks() } else { Sample::new() };
    let ours = chain.sample()?;
    OVER.store(true, Relaxed);
    let theirs = neighbours.map(|it| it.join().expect("a neighbour panicked"));
    let theirs = theirs.into_iter().sum::<Result<f64>>()?;
    ensure!(theirs >= 20.0, "the neighbours had only {theirs:.0}% of the core");
    let preempted = percent_over(&chain.late_micros(), 500.0);
    Ok([ours, working, sample([(PREEMPTED, preempted), ("neighbours' CPU %", theirs)])].concat())
}
