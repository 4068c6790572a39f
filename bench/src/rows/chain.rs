//! A chain of one-shot timers, each arming the next, among sockets that keep the loop busy.

use std::cell::{Cell, RefCell};
use std::io::{Read, Write};
use std::ops::{ControlFlow, Range};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::dispatch::socket_pairs;
use crate::measure::{Core, Stopwatch, late_micros, pin_to, quantile, spawn_on, work_until};
use crate::peers::Scenario;
use crate::plot;
use crate::row::Bound::AtMost;
use crate::row::{Results, Sample, Target, sample, target};

/// How far ahead each timer arms the next, in ns.
pub type Delays = Range<u64>;

pub const SHORT_DELAYS: Delays = 500_000..1_500_000;
pub const LONG_DELAYS: Delays = 1_000_000..3_000_000;
/// The length of a chain with the long delays.
pub const LONG_LINKS: usize = 1_000;
/// The share of the time that went on the work which callbacks were meant to do.
pub const IN_CALLBACKS: &str = "% in callbacks";

/// The sockets that the loop watches.
#[derive(Clone, Copy)]
pub struct Watches {
    pub count: usize,
    /// Each callback is padded to one of these, at random, so that it is as long on any machine.
    pub callbacks: &'static [Duration],
    pub ready: Ready,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Ready {
    /// Each socket's callback makes it ready again.
    Always,
    /// A thread on the other core writes to all of them this often.
    Every(Duration),
}

impl Watches {
    pub const NONE: Watches = Watches { count: 0, callbacks: &[], ready: Ready::Always };
}

pub struct Chain {
    links: usize,
    delays: Delays,
    random_delays: RefCell<fastrand::Rng>,
    due: Cell<Instant>,
    late_micros: RefCell<Vec<f64>>,
    watches: Watches,
    random_callbacks: RefCell<fastrand::Rng>,
    readers: Vec<Rc<UnixStream>>,
    writers: Vec<UnixStream>,
    /// How many callbacks each socket has had.
    events: Vec<Cell<usize>>,
    /// The sum of the lengths that the callbacks were padded to.
    worked: Cell<Duration>,
    stopwatch: Cell<Stopwatch>,
}

impl Chain {
    /// Also pins this thread, which is to run the loop, to the second core.
    pub fn new(links: usize, delays: Delays, watches: Watches) -> Result<Rc<Chain>> {
        pin_to(Core::Second)?;
        let (readers, mut writers) = socket_pairs(watches.count)?;
        match watches.ready {
            Ready::Always => make_ready(&writers)?,
            Ready::Every(period) => feed(std::mem::take(&mut writers), period)?,
        }
        Ok(Rc::new(Chain {
            links,
            delays,
            random_delays: RefCell::new(fastrand::Rng::with_seed(1)),
            due: Cell::new(Instant::now()),
            late_micros: RefCell::new(Vec::with_capacity(links)),
            watches,
            random_callbacks: RefCell::new(fastrand::Rng::with_seed(4)),
            readers,
            writers,
            events: vec![Cell::new(0); watches.count],
            worked: Cell::default(),
            stopwatch: Cell::new(Stopwatch::start()),
        }))
    }

    /// Gives it delays that are not those of every other chain.
    pub fn seed_delays(&self, seed: u64) {
        self.random_delays.borrow_mut().seed(seed);
    }

    pub fn late_micros(&self) -> Vec<f64> {
        self.late_micros.borrow().clone()
    }

    /// Fails unless every timer fired, and every socket had its share of the loop.
    pub fn sample(&self) -> Result<Sample> {
        let (cpu, late) = (self.stopwatch.get().cpu_percent(), self.late_micros.borrow());
        ensure!(late.len() == self.links, "{} of {} timers fired", late.len(), self.links);
        let events = || self.events.iter().map(Cell::get);
        if let Some((least, most)) = events().min().zip(events().max()) {
            ensure!(least > most / 2, "one socket had {least} callbacks, and another {most}");
        }
        Ok([lateness(&late), sample([("CPU %", cpu)])].concat())
    }

    /// It runs from when the first timer was armed.
    pub fn stopwatch(&self) -> Stopwatch {
        self.stopwatch.get()
    }

    pub fn percentiles(&self) -> Sample {
        plot::percentiles(&self.late_micros.borrow())
    }

    /// How long the loop took to serve every socket once.
    pub fn sweep_micros(&self) -> f64 {
        let events = self.events.iter().map(Cell::get).sum();
        self.stopwatch.get().nanos_each(events) * self.watches.count as f64 / 1e3
    }

    pub fn time_in_callbacks(&self) -> Sample {
        let share = self.worked.get().as_nanos() as f64 / self.stopwatch.get().nanos_each(1);
        sample([(IN_CALLBACKS, 100.0 * share)])
    }

    fn next(&self) -> Instant {
        let delay = Duration::from_nanos(self.random_delays.borrow_mut().u64(self.delays.clone()));
        self.due.set(Instant::now() + delay);
        self.due.get()
    }
}

impl Scenario for Chain {
    fn sockets(&self) -> &[Rc<UnixStream>] {
        &self.readers
    }

    fn on_readable(&self, index: usize) -> ControlFlow<()> {
        let (start, mut byte, lengths) = (Instant::now(), [0], self.watches.callbacks);
        let length = lengths[self.random_callbacks.borrow_mut().usize(..lengths.len())];
        (&*self.readers[index]).read_exact(&mut byte).expect("the socket is ready");
        if self.watches.ready == Ready::Always {
            (&self.writers[index]).write_all(&byte).expect("the socket has room");
        }
        self.events[index].update(|events| events + 1);
        self.worked.update(|worked| worked + length);
        work_until(start + length);
        ControlFlow::Continue(())
    }

    fn start(&self) -> Option<Instant> {
        self.stopwatch.set(Stopwatch::start());
        Some(self.next())
    }

    fn on_timer(&self) -> Option<Instant> {
        let (micros, mut late) = (late_micros(self.due.get()), self.late_micros.borrow_mut());
        late.push(micros);
        (late.len() < self.links).then(|| self.next())
    }
}

fn make_ready(writers: &[UnixStream]) -> Result<()> {
    Ok(writers.iter().try_for_each(|mut writer| writer.write_all(b"x"))?)
}

/// Makes the sockets ready in each `period`, from the other core, until they close.
fn feed(writers: Vec<UnixStream>, period: Duration) -> Result<()> {
    let mut due = Instant::now();
    let feeder = spawn_on(Core::First, move || -> Result<()> {
        loop {
            make_ready(&writers)?;
            due += period;
            thread::sleep(due - Instant::now());
        }
    });
    feeder.map(drop)
}

/// The figures for timers that were this late.
pub fn lateness(late_micros: &[f64]) -> Sample {
    let early = late_micros.iter().filter(|&&micros| micros < 0.0).count();
    let at = |share| quantile(late_micros.to_vec(), share);
    sample([
        ("p50 µs", at(0.5)),
        ("p90 µs", at(0.9)),
        ("p99 µs", at(0.99)),
        ("p99.9 µs", at(0.999)),
        ("early %", 100.0 * early as f64 / late_micros.len() as f64),
    ])
}

/// The percentage of timers that were more than `bound` µs late.
pub fn percent_over(late_micros: &[f64], bound: f64) -> f64 {
    let count = late_micros.iter().filter(|&&micros| micros > bound).count();
    100.0 * count as f64 / late_micros.len() as f64
}

pub fn late_at_most(row: &str, results: &Results, name: &str, figure: &str, most: f64) -> Target {
    target(&format!("{name}: {figure}"), results.median(row, name, figure), AtMost(most))
}

/// Every row that limits lateness needs this target too, because an early timer meets any limit.
pub fn none_early(row: &str, results: &Results) -> Target {
    let ours = results.0.iter().filter(|it| it.row == row && it.contender.starts_with("punctual"));
    let worst = ours.map(|it| results.worst(row, &it.contender, "early %"));
    target("% early", worst.fold(f64::NAN, f64::max), AtMost(0.0))
}
