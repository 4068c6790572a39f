//! Many periodic timers, evenly out of phase, so that one is due every 10 µs.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use punctual::{EventLoop, MissedTicks};

use super::chain::{late_at_most, lateness, none_early};
use crate::measure::{Core, Stopwatch, late_micros, pin_to};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const TIMERS: u32 = 1_000;
const PERIOD: Duration = Duration::from_millis(10);
/// Time enough to arm them all before the first is due.
const HEAD_START: Duration = Duration::from_millis(50);

pub fn row() -> Row {
    Row {
        name: "dense",
        about: "1,000 periodic timers of 10 ms, evenly out of phase.",
        size: 300,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", |ticks| measure(punctual, ticks)),
            contender("tokio", |ticks| measure(tokio, ticks)),
        ],
        targets: |row, results| {
            vec![
                target(
                    "CPU ÷ tokio's",
                    results.ratio(row, ["punctual", "tokio"], "CPU %"),
                    AtMost(2.5),
                ),
                late_at_most(row, results, "punctual", "p50 µs", 100.0),
                none_early(row, results),
            ]
        },
    }
}

/// Judges each tick by a grid of its own, so a loop gains nothing by skipping one.
struct Ticks {
    /// How many times each timer ticks.
    each: u32,
    start: Instant,
    late_micros: RefCell<Vec<f64>>,
    /// It runs from the first tick.
    stopwatch: OnceCell<Stopwatch>,
}

impl Ticks {
    fn due(&self, timer: u32, tick: u32) -> Instant {
        self.start + PERIOD * timer / TIMERS + PERIOD * tick
    }

    fn note(&self, timer: u32, tick: u32) {
        self.late_micros.borrow_mut().push(late_micros(self.due(timer, tick)));
        self.stopwatch.get_or_init(Stopwatch::start);
    }

    fn are_over(&self) -> bool {
        self.late_micros.borrow().len() == (TIMERS * self.each) as usize
    }
}

fn measure(drive: fn(&Rc<Ticks>) -> Result<()>, each: usize) -> Result<Sample> {
    pin_to(Core::Second)?;
    let ticks = Rc::new(Ticks {
        each: each.try_into()?,
        start: Instant::now() + HEAD_START,
        late_micros: RefCell::new(Vec::with_capacity(TIMERS as usize * each)),
        stopwatch: OnceCell::new(),
    });
    drive(&ticks)?;
    let cpu = ticks.stopwatch.get().context("no timer fired")?.cpu_percent();
    ensure!(ticks.are_over(), "ticks were lost");
    Ok([lateness(&ticks.late_micros.borrow()), sample([("CPU %", cpu)])].concat())
}

fn punctual(ticks: &Rc<Ticks>) -> Result<()> {
    let mut event_loop = EventLoop::new()?;
    for timer in 0..TIMERS {
        let (ticks, mut done) = (Rc::clone(ticks), 0);
        // It makes up missed ticks, as tokio's intervals do.
        let options = event_loop.timer().on_missed(MissedTicks::Burst);
        options.starting_at(ticks.due(timer, 0)).every(PERIOD, move |cx, tick| {
            ticks.note(timer, done);
            done += 1;
            if done == ticks.each {
                cx.cancel(tick.id);
            }
            if ticks.are_over() {
                cx.stop();
            }
        });
    }
    Ok(event_loop.run()?)
}

fn tokio(ticks: &Rc<Ticks>) -> Result<()> {
    let tasks = tokio::task::LocalSet::new();
    for timer in 0..TIMERS {
        let ticks = Rc::clone(ticks);
        tasks.spawn_local(async move {
            let mut interval = tokio::time::interval_at(ticks.due(timer, 0).into(), PERIOD);
            for tick in 0..ticks.each {
                interval.tick().await;
                ticks.note(timer, tick);
            }
        });
    }
    tokio_runtime()?.block_on(tasks);
    Ok(())
}
