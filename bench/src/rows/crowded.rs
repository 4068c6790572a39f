//! The chain of timers, while a million others come due.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::{Context, EventLoop};

use super::chain::{Chain, SHORT_DELAYS, Watches, none_early};
use crate::measure::{quantile, thread_cpu};
use crate::peers::{self, Scenario};
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, target};

const SPREAD: Duration = Duration::from_secs(10);
/// Time enough to arm them all before the first is due.
const HEAD_START: Duration = Duration::from_secs(1);
/// At 1 ms a link, the chain lasts nearly as long as the crowd.
const LINKS: usize = 9_000;

thread_local! {
    /// How many of the crowd have fired.
    static FIRED: Cell<usize> = const { Cell::new(0) };
}

pub fn row() -> Row {
    Row {
        name: "crowded",
        about: "\
            9,000 timers of the short chain, while a million other timers come due over 10 s. \
            At that rate timers [share wake-ups](timers.md#precision), which can add 100 µs \
            and keeps *dense* cheap. The longest turn is found on virtual time, taking for \
            each turn the lesser CPU time of two replays.",
        size: 1_000_000,
        margin: Margin::Wide,
        contenders: vec![contender("punctual", punctual)],
        targets: |row, results| {
            let longest = results.median(row, "punctual", "longest turn µs");
            vec![
                target("longest turn, µs of CPU", longest, AtMost(200.0)),
                none_early(row, results),
            ]
        },
    }
}

/// Returns when the first of them may be due.
fn arm_crowd(cx: &mut Context, count: usize) -> Instant {
    let (start, mut random) = (cx.now() + HEAD_START, fastrand::Rng::with_seed(2));
    for _ in 0..count {
        cx.run_at(start + SPREAD.mul_f64(random.f64()), |_| FIRED.set(FIRED.get() + 1));
    }
    start
}

fn punctual(count: usize) -> Result<Sample> {
    let (chain, mut event_loop) =
        (Chain::new(LINKS, SHORT_DELAYS, Watches::NONE)?, EventLoop::new()?);
    let (start, running) = (arm_crowd(&mut event_loop, count), Rc::clone(&chain));
    event_loop.run_at(start, |cx| {
        if let Some(first) = running.start() {
            peers::punctual_chain(cx, first, running);
        }
    });
    event_loop.run()?;
    let due = (count as f64 * start.elapsed().div_duration_f64(SPREAD).min(1.0)) as usize;
    let (mut sample, fired) = (chain.sample()?, FIRED.take());
    // The deadlines are random, so `due` is an estimate.
    ensure!(fired.abs_diff(due) <= count / 100 + 100, "{fired} fired, and about {due} were due");
    sample.push(("longest turn µs".to_owned(), longest_turn(count)?));
    Ok(sample)
}

/// On virtual time the turns are the same in every replay. So the least that each takes in two
/// replays leaves out interrupts and the host's pauses, which are charged to the thread too.
fn longest_turn(count: usize) -> Result<f64> {
    let replay = || -> Result<Vec<Duration>> {
        let mut event_loop = EventLoop::builder().virtual_time().build()?;
        let (end, mut turns) = (arm_crowd(&mut event_loop, count) + SPREAD, Vec::new());
        event_loop.run_at(end, |_| ());
        while event_loop.now() < end {
            let before = thread_cpu();
            event_loop.run_once(None)?;
            turns.push(thread_cpu() - before);
        }
        ensure!(FIRED.take() == count, "a replay lost timers");
        Ok(turns)
    };
    let (first, second) = (replay()?, replay()?);
    ensure!(first.len() == second.len(), "the replays differ, so their turns cannot be paired");
    let least = first.into_iter().zip(second).map(|(a, b)| a.min(b).as_secs_f64() * 1e6);
    Ok(quantile(least.collect(), 1.0))
}
