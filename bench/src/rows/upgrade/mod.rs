//! A server with 10,000 clients is replaced by a new process. The baseline has the same load and no upgrade.
//!
//! The clients run in this process. Nothing is pinned, so they and both servers share the cores.

mod client;
mod load;
mod process;
pub mod server;
mod timers;

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

use self::load::{FAULTS, LONGEST_WAIT, Load, REFUSED, UNANSWERED, WARM_UP};
use self::process::{Directory, ServerProcess};
use self::server::Options;
use self::timers::Record;
use crate::measure::monotonic;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Results, Row, Sample, Target, contender, credited_to, sample, target};

/// How long the baseline's timers are measured for, which is about as long as a handover.
const BASELINE_WINDOW: Duration = Duration::from_millis(250);

const UPGRADE: &str = "upgrade";
const BASELINE: &str = "no upgrade";
const SERVING: &str = "ms until the new process serves";
const EXITED: &str = "ms until the old one has exited";

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    upgrades: bool,
    /// The clients are silent while the server is replaced.
    is_idle: bool,
    /// The servers explain their late timers. Otherwise they have the default settings.
    diagnoses: bool,
}

const CASES: [Case; 6] = [
    Case { name: UPGRADE, upgrades: true, is_idle: false, diagnoses: false },
    Case { name: BASELINE, upgrades: false, is_idle: false, diagnoses: false },
    Case { name: "upgrade, diagnosed", upgrades: true, is_idle: false, diagnoses: true },
    Case { name: "idle upgrade", upgrades: true, is_idle: true, diagnoses: false },
    Case { name: "idle, no upgrade", upgrades: false, is_idle: true, diagnoses: false },
    Case { name: "idle upgrade, diagnosed", upgrades: true, is_idle: true, diagnoses: true },
];

pub fn row() -> Row {
    Row {
        name: "upgrade",
        about: "\
            9,000 TCP connections and 1,000 UDP sessions each make a request every 200 ms, and \
            500 new clients a second connect and make two. Meanwhile a new process takes the \
            server over with `Handover`. The server is a pool with the default settings, and \
            the clients check every answer's count and text. A wait runs from when the request \
            was due, and includes a new client's connect. Times count from starting the new \
            process. Each target is for the worst round.\n\n\
            Each loop has a default timer with a period of 1 ms. A tick's lateness is measured \
            during the handover, or for 250 ms with no upgrade. Skipped ticks count, and there \
            are so few ticks that the p99 is among the latest few. *Idle* clients are silent \
            while the server is replaced. *Diagnosed* servers explain each tick that is over \
            100 µs late, and give each cause's longest share of one tick, and its total. They \
            have no target for waits.\n\n\
            Nothing is pinned, and the clients' thread shares two cores with both servers. The \
            load needs both: with another busy program on the machine, waits reach hundreds of \
            milliseconds even with no upgrade.",
        size: 10_000,
        margin: Margin::Wide,
        contenders: CASES.map(|case| contender(case.name, move |size| run(case, size))).into(),
        targets,
    }
}

/// Each target must hold in every round.
fn targets(row: &str, results: &Results) -> Vec<Target> {
    let in_any_case = |figure| {
        let worst = CASES.iter().map(|case| results.worst(row, case.name, figure));
        worst.fold(f64::NAN, f64::max)
    };
    let [upgrade, baseline] =
        [UPGRADE, BASELINE].map(|name| results.series(row, name, LONGEST_WAIT));
    let extra_wait = upgrade.zip(baseline).map_or(f64::NAN, |(upgrade, baseline)| {
        let extra = upgrade.values.iter().zip(&baseline.values).map(|(with, usual)| with - usual);
        extra.fold(f64::NAN, f64::max)
    });
    vec![
        target(FAULTS, in_any_case(FAULTS), AtMost(0.0)),
        target(UNANSWERED, in_any_case(UNANSWERED), AtMost(0.0)),
        target(REFUSED, in_any_case(REFUSED), AtMost(0.0)),
        target("longest wait, less the baseline's, ms", extra_wait, AtMost(50.0)),
        target(SERVING, results.worst(row, UPGRADE, SERVING), AtMost(2_000.0)),
        target(EXITED, results.worst(row, UPGRADE, EXITED), AtMost(2_000.0)),
    ]
}

fn run(case: Case, clients: usize) -> Result<Sample> {
    let directory = Directory::create()?;
    let options = Options { path: directory.socket_path(), diagnoses: case.diagnoses };
    let mut old = ServerProcess::start(&options)?;
    let load = Load::connect(old.wait_until_serving()?, clients, case.is_idle)?;
    let start = Instant::now();
    let load = thread::spawn(move || load.run(start));
    let finish_load = || load.join().map_err(|_| anyhow!("the load panicked"))?;
    thread::sleep(WARM_UP);

    let began = monotonic();
    if !case.upgrades {
        let mut figures = finish_load()?;
        let window = began..began + BASELINE_WINDOW;
        figures.extend(timer_figures(case, "old", &old.stop()?.record()?, &window));
        return Ok(figures);
    }
    let mut new = ServerProcess::start(&options)?;
    let old = thread::spawn(move || old.wait_for_exit());
    new.wait_until_serving()?;
    let serving = monotonic();
    let old = old.join().map_err(|_| anyhow!("the wait for the old process panicked"))??;

    let mut figures = finish_load()?;
    let millis_until = |time: Duration| (time - began).as_secs_f64() * 1e3;
    figures.extend(sample([(SERVING, millis_until(serving)), (EXITED, millis_until(old.at))]));
    let window = began..serving.max(old.at);
    figures.extend(timer_figures(case, "old", &old.record()?, &window));
    figures.extend(timer_figures(case, "new", &new.stop()?.record()?, &window));
    Ok(figures)
}

/// The causes of a process's late timers, if it has diagnosed them, or else each loop's lateness.
fn timer_figures(case: Case, process: &str, record: &Record, window: &Range<Duration>) -> Sample {
    let name = format!("{}: {process} process", case.name);
    if case.diagnoses {
        return credited_to(&name, record.causes(window));
    }
    let loops = record.lateness(window).into_iter().enumerate();
    loops.flat_map(|(index, late)| credited_to(&format!("{name}, loop {index}"), late)).collect()
}
