//! Running one test for many seeds.

use std::io;
use std::panic::{self, AssertUnwindSafe};

use super::simulation::Simulation;
use crate::util::panic_message;

/// How many of the trace's lines a failure shows.
const LAST_EVENTS: usize = 40;

/// Runs `test` with a new simulation for each seed.
///
/// ```
/// use std::time::Duration;
///
/// punctual::sim::for_seeds(0..100, |sim| {
///     let host = sim.host("brief").start(|cx| Ok(cx.stop()))?;
///     sim.run_until(Duration::from_secs(1), |sim| !sim.is_running(host))
/// });
/// ```
///
/// # Panics
///
/// At the first seed for which `test` fails or panics, with that seed and the end of its trace. To see
/// that run again, pass `[seed]`.
#[track_caller]
pub fn for_seeds(
    seeds: impl IntoIterator<Item = u64>,
    mut test: impl FnMut(&mut Simulation) -> io::Result<()>,
) {
    for seed in seeds {
        let mut simulation = Simulation::new(seed);
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| -> io::Result<()> {
            test(&mut simulation)?;
            // A panic in a shutdown hook or a destructor fails the test too.
            simulation.shut_down_hosts();
            Ok(())
        }));
        let why = match outcome {
            Ok(Ok(())) => continue,
            Ok(Err(error)) => error.to_string(),
            Err(payload) => panic_message(&*payload).unwrap_or("it panicked").to_owned(),
        };
        let why = why.trim_start_matches(&format!("seed {seed}, "));
        let events = simulation.kernel().trace_lines(LAST_EVENTS);
        panic!("the simulation failed with seed {seed}: {why}\n{events}");
    }
}
