//! A filter is invisible: a random script has the same outcome with no filter, with TLS, and with a stack.
//!
//! Each run is a simulation, with the real driver. `SEEDS=1000..5000` chooses the seeds. A difference is excused
//! only if the plain run shows it too, with other latencies or socket buffers.

#[path = "../common/configs.rs"]
mod configs;
mod layers;
mod ledger;
mod outcome;
mod peer;
mod run;
#[path = "../../../tests/common/same.rs"]
mod same;
mod script;
#[path = "../common/seeds.rs"]
mod seeds;
mod session;
mod streams;

use std::time::Duration;

use punctual::sim::Link;

use crate::layers::{Layer, Stack};
use crate::outcome::Outcome;
use crate::run::{Conditions, run};
use crate::script::Script;

#[derive(PartialEq)]
enum Verdict {
    Same,
    /// The outcome depends on timing or on the sockets' buffers even with no filter, so it proves nothing.
    Racy,
}

fn usual_conditions(script: &Script, seed: u64) -> Conditions {
    let socket_buffers = script.settings.socket_buffers;
    Conditions { seed, link: Link::default(), socket_buffers, peer_delay: Duration::ZERO }
}

/// Whether each part of the outcome that the filters changed also changes without them, under the things
/// that a filter is bound to change.
fn is_racy(
    script: &Script,
    seed: u64,
    plain: &Outcome,
    filtered: &Outcome,
) -> Result<bool, String> {
    let mut unexplained = plain.differences(filtered);
    let usual = usual_conditions(script, seed);
    let links = [
        Link::default(),
        Link::default().latency(Duration::from_micros(10)),
        Link::default().bandwidth(100_000_000).mtu(1_280),
        Link::default().latency(Duration::from_millis(3)).jitter(Duration::from_millis(1)),
    ];
    let mut seeds = seed + 1..;
    for socket_buffers in [usual.socket_buffers, usual.socket_buffers / 2, usual.socket_buffers * 3]
    {
        for (link, seed) in links.into_iter().zip(&mut seeds) {
            let peer_delay = Duration::from_millis(seed % 3 * 3);
            let varied = run(
                script,
                &Stack::default(),
                Conditions { seed, link, socket_buffers, peer_delay },
            )?;
            let explained = plain.differences(&varied);
            unexplained.retain(|part| !explained.contains(part));
            if unexplained.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn compare(script: &Script, stack: &Stack, seed: u64) -> Result<Verdict, String> {
    let conditions = usual_conditions(script, seed);
    let plain =
        run(script, &Stack::default(), conditions).map_err(|it| format!("with no filter, {it}"))?;
    let filtered = run(script, stack, conditions)?;
    let differences = plain.differences(&filtered);
    let is_allowed = filtered.differs_by_departure(&plain, stack.has_end_marker())
        || filtered.differs_by_unread_input(&plain, stack.has_end_marker())
        || (stack.offloads_records() && filtered.lost_more_to_abort(&plain));
    // After a stall, whatever else has waited overtakes the input that is decoded off the loop. A timeout must not.
    let is_overtaken = stack.offloads_records()
        && script.acts_after_a_stall()
        && filtered.timeouts() == plain.timeouts();
    if differences.is_empty() || is_allowed {
        Ok(Verdict::Same)
    } else if is_overtaken || is_racy(script, seed, &plain, &filtered)? {
        Ok(Verdict::Racy)
    } else {
        Err(format!(
            "the outcomes differ in {differences:?}\n   plain: {plain:?}\nfiltered: {filtered:?}"
        ))
    }
}

/// Describes a failure, after taking every part out of the script that it does not need.
fn shrink(mut script: Script, stack: &Stack, seed: u64, mut fault: String) -> String {
    let still_fails = |simpler: Script| Some((compare(&simpler, stack, seed).err()?, simpler));
    while let Some(simpler) = script.simplifications().into_iter().find_map(still_fails) {
        (fault, script) = simpler;
    }
    format!("seed {seed}, {stack:?}: {fault}\n{script:?}")
}

#[test]
fn the_session_and_the_peer_see_the_same_with_any_filters() {
    let mut compared = 0;
    let mut racy = 0;
    for seed in seeds::seeds(0..200) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let script = Script::random(random);
        for stack in [Stack::of(Layer::Tls13), Stack::random(random)] {
            match compare(&script, &stack, seed) {
                Ok(Verdict::Same) => compared += 1,
                Ok(Verdict::Racy) => racy += 1,
                Err(fault) => panic!("{}", shrink(script, &stack, seed, fault)),
            }
        }
    }
    println!("{compared} runs were the same, and {racy} proved nothing");
    assert!(racy <= 2 + compared / 50, "too many scripts are racy");
}
