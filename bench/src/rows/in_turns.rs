//! Contenders that take turns at the chain in one process, so that all meet the same noise.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::EventLoop;

use super::chain::{Chain, SHORT_DELAYS, Watches, lateness, percent_over};
use crate::measure::{thread_cpu, work_until};
use crate::peers::{self, Scenario};
use crate::plot;
use crate::row::Bound::AtMost;
use crate::row::{FLOOR, Results, Sample, Target, credited_to, sample, target};

/// Enough timers for a tail.
pub const LINKS: usize = 5_000;
/// The timers in one contender's turn.
pub const BLOCK: usize = 200;

pub const STANDARD: &str = "punctual";
pub const EXACT: &str = "punctual exact";
/// The share of timers that were more than 5 µs late.
const MISSES: &str = "misses %";

/// Runs one block of the chain. It lasts from block to block, so a loop keeps what it has learnt.
pub type Drive = Box<dyn FnMut(Rc<Chain>) -> Result<()>>;

pub struct Player {
    name: &'static str,
    drive: Drive,
    late_micros: Vec<f64>,
    cpu: Duration,
    elapsed: Duration,
}

impl Player {
    pub fn new(name: &'static str, drive: Drive) -> Player {
        Player {
            name,
            drive,
            late_micros: Vec::new(),
            cpu: Duration::ZERO,
            elapsed: Duration::ZERO,
        }
    }

    fn play(&mut self, seed: u64) -> Result<()> {
        if [STANDARD, EXACT].contains(&self.name) {
            // The loop has saved up its spin budget while the others played. In a real program it has not.
            (self.drive)(Chain::new(BLOCK, SHORT_DELAYS, Watches::NONE)?)?;
        }
        let chain = Chain::new(BLOCK, SHORT_DELAYS, Watches::NONE)?;
        chain.seed_delays(seed);
        let cpu_before = thread_cpu();
        let started = Instant::now();
        (self.drive)(Rc::clone(&chain))?;
        self.elapsed += started.elapsed();
        self.cpu += thread_cpu() - cpu_before;
        self.late_micros.extend(chain.late_micros());
        Ok(())
    }

    fn sample(&self, links: usize) -> Result<Sample> {
        let late = &self.late_micros;
        let cpu = sample([("CPU %", 100.0 * self.cpu.div_duration_f64(self.elapsed))]);
        if late.is_empty() {
            return Ok(cpu);
        }
        ensure!(late.len() == links, "{} of {links} timers fired", late.len());
        let misses = sample([(MISSES, percent_over(late, 5.0))]);
        Ok([lateness(late), misses, cpu, plot::percentiles(late)].concat())
    }
}

pub fn take_turns(mut players: Vec<Player>, links: usize) -> Result<Sample> {
    let blocks = links.div_ceil(BLOCK);
    for block in 0..blocks {
        for player in &mut players {
            player.play(block as u64)?;
        }
    }
    let mut figures = Sample::new();
    for player in &players {
        figures.extend(credited_to(player.name, player.sample(blocks * BLOCK)?));
    }
    Ok(figures)
}

pub fn on_loop(mut event_loop: EventLoop) -> Drive {
    Box::new(move |chain| {
        peers::set_up(&mut event_loop, chain)?;
        Ok(event_loop.run()?)
    })
}

pub fn floor() -> Player {
    let read_the_clock = |chain: Rc<Chain>| {
        let mut due = chain.start();
        while let Some(when) = due {
            work_until(when);
            due = chain.on_timer();
        }
        Ok(())
    };
    Player::new(FLOOR, Box::new(read_the_clock))
}

pub fn misses_over_the_floor(row: &str, results: &Results, most: f64) -> Target {
    let points = results.compare(row, [EXACT, FLOOR], MISSES, |ours, floor| ours - floor);
    target(&format!("{EXACT}: {MISSES}, less the floor's"), points, AtMost(most))
}
