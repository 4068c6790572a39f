//! A chain of one-shot timers, on a loop that is idle or saturated.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use punctual::Precision;

use super::dispatch::socket_pairs;
use crate::measure::{Core, Stopwatch, pin_to, quantile, work_until};
use crate::peers::{self, Scenario};
use crate::plot;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Contender, Margin, Row, Sample, contender, sample, target};

pub const LINKS: usize = 1_500;
const BUSY_SOCKETS: usize = 200;
/// Each socket's callback is padded to this, so that a sweep takes a millisecond on any machine.
const CALLBACK: Duration = Duration::from_micros(5);

pub fn idle() -> Row {
    Row {
        name: "idle",
        size: LINKS,
        margin: Margin::Wide,
        contenders: contenders(0),
        targets: |row, results| {
            let early = |name| results.worst(row, name, "early %");
            vec![
                target(
                    "`Standard` ÷ bare timerfd",
                    results.ratio(row, ["punctual", "bare"], "p50 µs"),
                    AtMost(1.15),
                ),
                target(
                    "bare timerfd ÷ `Exact`",
                    results.ratio(row, ["bare", "punctual exact"], "p50 µs"),
                    AtLeast(50.0),
                ),
                target(
                    "`Exact`, % of a core",
                    results.median(row, "punctual exact", "CPU %"),
                    AtMost(10.0),
                ),
                target("% early", early("punctual") + early("punctual exact"), AtMost(0.0)),
            ]
        },
    }
}

pub fn busy() -> Row {
    Row {
        name: "busy",
        size: LINKS,
        margin: Margin::Wide,
        contenders: contenders(BUSY_SOCKETS),
        targets: |row, results| {
            let (ours, best) = (
                |figure| results.median(row, "punctual", figure),
                results.best_peer(row, "p50 µs"),
            );
            vec![
                target("sweep ÷ lateness", ours("sweep µs") / ours("p50 µs"), AtLeast(50.0)),
                target(
                    &format!("best peer ({best}) ÷ punctual"),
                    results.ratio(row, [best, "punctual"], "p50 µs"),
                    AtLeast(20.0),
                ),
            ]
        },
    }
}

fn contenders(sockets: usize) -> Vec<Contender> {
    let mut drivers = peers::drivers::<Chain>();
    drivers.insert(1, ("punctual exact", |chain| peers::punctual(chain, Precision::Exact)));
    let contenders = drivers.into_iter().map(|(name, drive)| {
        contender(name, move |links| {
            let chain = Chain::new(links, sockets)?;
            drive(Rc::clone(&chain))?;
            Ok([chain.sample(), plot::percentiles(&chain.late_micros.borrow())].concat())
        })
    });
    contenders.collect()
}

/// Each timer arms the next, 200 to 2,000 µs ahead. Each socket's callback makes it ready again.
pub struct Chain {
    links: usize,
    delays: RefCell<fastrand::Rng>,
    due: Cell<Instant>,
    late_micros: RefCell<Vec<f64>>,
    readers: Vec<Rc<UnixStream>>,
    writers: Vec<UnixStream>,
    events: Cell<usize>,
    stopwatch: Cell<Stopwatch>,
}

impl Chain {
    pub fn new(links: usize, sockets: usize) -> Result<Rc<Chain>> {
        pin_to(Core::Second)?;
        let (readers, writers) = socket_pairs(sockets)?;
        writers.iter().try_for_each(|mut writer| writer.write_all(b"x"))?;
        Ok(Rc::new(Chain {
            links,
            delays: RefCell::new(fastrand::Rng::with_seed(1)),
            due: Cell::new(Instant::now()),
            late_micros: RefCell::new(Vec::with_capacity(links)),
            readers,
            writers,
            events: Cell::new(0),
            stopwatch: Cell::new(Stopwatch::start()),
        }))
    }

    pub fn sample(&self) -> Sample {
        let (late, stopwatch) = (self.late_micros.borrow(), self.stopwatch.get());
        let load = match self.events.get() {
            0 => ("CPU %", stopwatch.cpu_percent()),
            events => ("sweep µs", stopwatch.nanos_each(events) * self.readers.len() as f64 / 1e3),
        };
        let early = late.iter().filter(|&&micros| micros < 0.0).count();
        let at = |share| quantile(late.clone(), share);
        let early = 100.0 * early as f64 / late.len() as f64;
        sample([
            ("p50 µs", at(0.5)),
            ("p90 µs", at(0.9)),
            ("p99 µs", at(0.99)),
            ("early %", early),
            load,
        ])
    }

    fn next(&self) -> Instant {
        let delay = Duration::from_nanos(self.delays.borrow_mut().u64(200_000..2_000_000));
        self.due.set(Instant::now() + delay);
        self.due.get()
    }
}

impl Scenario for Chain {
    fn sockets(&self) -> &[Rc<UnixStream>] {
        &self.readers
    }

    fn on_readable(&self, index: usize) -> ControlFlow<()> {
        let (end, mut byte) = (Instant::now() + CALLBACK, [0]);
        (&*self.readers[index]).read_exact(&mut byte).expect("the socket is ready");
        (&self.writers[index]).write_all(&byte).expect("the socket has room");
        self.events.set(self.events.get() + 1);
        work_until(end);
        ControlFlow::Continue(())
    }

    fn start(&self) -> Option<Instant> {
        self.stopwatch.set(Stopwatch::start());
        Some(self.next())
    }

    fn on_timer(&self) -> Option<Instant> {
        let (now, due, mut late) = (Instant::now(), self.due.get(), self.late_micros.borrow_mut());
        late.push(((now - due).as_secs_f64() - (due - now).as_secs_f64()) * 1e6);
        (late.len() < self.links).then(|| self.next())
    }
}
