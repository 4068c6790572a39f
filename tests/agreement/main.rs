//! The simulation agrees with Linux.
//!
//! Each seed gives a random script of socket calls. Every call is made on Linux's loopback and on a
//! simulated host, and then the two must look the same. `SEEDS=1000..5000` chooses the seeds.
//!
//! | file | its job |
//! | --- | --- |
//! | `script` | the calls, and what can be seen after one |
//! | `ownership` | which addresses are the script's own, so that it sends to no other |
//! | `choose` | picking the next call |
//! | `ports` | names for ports, whose numbers differ between the two |
//! | `callbacks` | the sockets that tell a callback of their input |
//! | `program` | making a call through the public API |
//! | `machines` | running that program on Linux, and in a simulation |
//!
//! The simulation follows the Linux backend. The portable one answers a refused source address with another.
#![cfg(all(target_os = "linux", not(punctual_portable), feature = "sim", feature = "task"))]

#[path = "../common/mod.rs"]
mod common;

mod callbacks;
mod choose;
mod machines;
mod ownership;
mod ports;
mod program;
mod script;

use std::fmt::Write;
use std::io::ErrorKind;
use std::ops::Range;

use crate::choose::Chooser;
use crate::machines::{Linux, Simulated, on_one_processor};
use crate::script::{Observation, Outcome};

const CALLS: usize = 60;
/// How often a script starts again because of the ports that it was given.
const ATTEMPTS: u64 = 10;

/// Why a script did not reach its end. Each holds the script so far.
enum Stop {
    Differs(String),
    /// A port was picked twice, or may belong to another program. Other ports may do better.
    UnluckyPort(String),
}

fn seeds() -> Range<u64> {
    let text = std::env::var("SEEDS").unwrap_or_else(|_| "0..200".to_owned());
    let parsed =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    parsed.expect("SEEDS must be a range, such as 0..5000")
}

fn run_script(seed: u64, attempt: u64) -> Result<(), Stop> {
    let mut chooser = Chooser::new(seed);
    let mut simulated = Simulated::new(seed * ATTEMPTS + attempt);
    let mut linux = Linux::new();
    let mut last = Observation::default();
    let mut story = String::new();

    for _ in 0..CALLS {
        let call = chooser.next_call(&last);
        let in_simulation = simulated.make(call);
        let on_linux = linux.make(call, &in_simulation.outcome);
        _ = writeln!(story, "{call:?} gives {:?}", on_linux.outcome);

        if on_linux.has_repeated_a_port || in_simulation.has_repeated_a_port {
            return Err(Stop::UnluckyPort(story));
        }
        if on_linux != in_simulation {
            _ = write!(story, "\nOn Linux:\n{on_linux}\nIn the simulation:\n{in_simulation}");
            let in_use = Outcome::Failed(ErrorKind::AddrInUse);
            if on_linux.outcome == in_use && in_simulation.outcome != in_use {
                return Err(Stop::UnluckyPort(story));
            }
            return Err(Stop::Differs(story));
        }
        last = on_linux;
    }
    Ok(())
}

fn check(seed: u64) {
    for attempt in 1..=ATTEMPTS {
        match run_script(seed, attempt) {
            Ok(()) => return,
            Err(Stop::UnluckyPort(_)) if attempt < ATTEMPTS => {}
            Err(Stop::UnluckyPort(story) | Stop::Differs(story)) => {
                panic!("the simulation differs from Linux with seed {seed}:\n{story}");
            }
        }
    }
}

#[test]
fn every_script_has_the_same_results_on_linux_and_in_the_simulation() {
    on_one_processor(|| seeds().for_each(check));
}
