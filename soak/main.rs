//! Mixes everything on a pool, and checks that nothing is lost, early or leaked. Linux only.
//!
//! ```sh
//! cargo test --release -p punctual-soak --test soak -- --seconds 600 --seed 1
//! ```
//!
//! The seed fixes each actor's choices, but not how the threads interleave.

mod connections;
mod counting;
mod handovers;
mod ledger;
mod media;
mod payload;
mod process;
mod recorder;
mod roaming;
mod round;
mod scenario;
mod stage;
mod tasks;
mod timers;
mod usage;
mod websockets;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use fastrand::Rng;

use crate::ledger::{Ledger, Tally};
use crate::round::PATIENCE;
use crate::usage::Usage;

#[derive(Parser)]
struct Args {
    /// How long to go on starting rounds. Up to a minute is added, until every kind of event has
    /// happened.
    #[arg(long, default_value_t = 20)]
    seconds: u64,

    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// Do the work in this process. Otherwise a child does, and is stopped and continued.
    #[arg(long)]
    in_place: bool,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let time = Duration::from_secs(args.seconds);
    let mut random = Rng::with_seed(args.seed);
    if !args.in_place {
        return process::run_stopping_and_continuing(time, &mut random);
    }
    process::prepare();

    let reports = Ledger::default();
    let start = Instant::now();
    // A third of the rounds share one pool, so that a leak inside a loop adds up.
    let lasting = scenario::pool(&reports);
    let mut tally = Tally::default();
    let mut usages = Vec::new();
    let threads = usage::threads();
    loop {
        let overtime = if tally.missing().is_some() { PATIENCE } else { Duration::ZERO };
        if start.elapsed() >= time + overtime {
            break;
        }
        tally.take(&scenario::run_to_rest(&lasting, &reports, &mut random));
        tally.take(&reports);
        tally.take(&scenario::run_and_shut_down(scenario::pool(&reports), &reports, &mut random));
        tally.take(&reports);
        tally.take(&handovers::run(&lasting, &mut random));
        usage::wait_for_threads(threads);
        usages.push(Usage::now());
    }
    println!("{} rounds\n{tally}", 3 * usages.len());
    if let Some(fact) = tally.missing() {
        panic!("the run was too short for any {fact:?}");
    }
    Usage::assert_level(&usages);
    ExitCode::SUCCESS
}
