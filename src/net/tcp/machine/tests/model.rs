//! The machine under random events, checked against a record of every byte.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::rig::{MS, Rig, take_all};
use super::world::PLENTY;
use crate::event_loop::layer::BatchId;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::{ConnectionEvent, Reading, Teardown, Writing};
use crate::net::{CloseReason, Rate};

const RUNS: u64 = 600;

#[test]
fn whatever_happens_no_byte_is_lost_doubled_or_reordered_and_it_ends_once() {
    let mut reasons = BTreeSet::new();
    for seed in 0..RUNS {
        let random = &mut Rng::with_seed(seed);
        let mut rig = Rig::new(random_limits(random));
        rig.world.room = 0;
        for _ in 0..random.usize(..150) {
            random_event(&mut rig, random);
            rig.settle();
            check_output_is_accounted_for(&rig, seed);
        }
        let_everything_go_well(&mut rig);
        reasons.insert(check_outcome(rig, seed));
    }
    assert_eq!(reasons.len(), 10, "the runs reached only {reasons:?}");
}

fn random_limits(random: &mut Rng) -> Limits {
    let timeouts = [Duration::MAX, Duration::MAX, 500 * MS];
    Limits {
        idle_timeout: random.choice(timeouts).unwrap(),
        receive_timeout: random.choice(timeouts).unwrap(),
        send_timeout: random.choice(timeouts).unwrap(),
        send_limit: 1 << random.u32(12..22),
        input_limit: 1 << random.u32(6..16),
        low_water: 100,
        high_water: 1_000,
        ..Limits::default()
    }
}

fn random_event(rig: &mut Rig, random: &mut Rng) {
    match random.u8(..200) {
        0 => rig.peer_resets(),
        1 | 2 => rig.world.peer_has_finished = true,
        3 => rig.begin_shutdown(900 * MS),
        4..14 => rig.pass(MS * random.u32(..400)),
        14..18 => rig.end_batch(),
        18..22 => {
            rig.end_batch();
            let number = random.u32(..);
            let batches = [BatchId::of_tasks(number), BatchId::of_run(number)];
            rig.world.batch = random.choice(batches).unwrap();
            rig.world.has_memory_to_spare = random.bool();
        }
        22..30 => rig.handle(ConnectionEvent::Attached),
        30..45 => rig.disk_answers(),
        45..70 => rig.peer_sends(1 << random.u32(..13)),
        70..95 => rig.world.room += 1 << random.u32(..16),
        95..125 => rig.on_writable(),
        125..150 => random_command(rig, random),
        _ => {
            rig.world.most_per_read = 1 << random.u32(..14);
            let is_owed = rig.machine.owes_offer();
            let session = &mut |rig: &mut Rig, data: &[u8]| {
                assert_ne!(rig.machine.reading, Reading::Paused);
                if random.bool() {
                    random_command(rig, random);
                }
                rig.world.is_timer_due = random.u8(..5) == 0;
                random.usize(..=data.len().min(60))
            };
            if is_owed { rig.deliver_held(session) } else { rig.on_readable(session) }
        }
    }
}

/// Does something that a session can do, inside `on_data` or outside.
fn random_command(rig: &mut Rig, random: &mut Rng) {
    let bits = random.u32(..15);
    let len = random.usize(1..=1 << bits);
    match random.u16(..400) {
        0 => rig.handle(ConnectionEvent::End(CloseReason::Aborted)),
        1 | 2 => rig.close(),
        3 | 4 => rig.finish_sending(),
        5..15 => _ = rig.send_file(1 << random.u32(..20)),
        15..30 => rig.handle(ConnectionEvent::MoveRequested),
        30..60 => rig.pause(),
        60..120 => _ = rig.resume(),
        120..160 => _ = rig.send_all(&[len / 2, len]),
        160..170 => rig.set_merge_delay(MS * 100 * random.u32(..3)),
        170..175 => rig.set_rate_limit(Rate::bits_per_second(400_000 * random.u64(..3))),
        175..180 => rig.set_rate_limit(Rate::UNLIMITED),
        180..280 => _ = rig.send_bytes(len),
        _ => _ = rig.send(len),
    }
}

fn check_output_is_accounted_for(rig: &Rig, seed: u64) {
    let machine = &rig.machine;
    if machine.is_over() || machine.writing == Writing::Failed {
        return;
    }
    let unwritten = rig.accepted.len() - rig.world.wire.len();
    assert_eq!(machine.queued_bytes() + machine.gathered_len(), unwritten, "seed {seed}");
    let will_write =
        machine.owes_offer() || rig.world.awaited_batch_ends > 0 || rig.output_time.is_some();
    assert!(machine.gathered().is_none() || will_write, "seed {seed}");
    assert!(!machine.is_over_send_limit(), "seed {seed}");
    assert!(!rig.world.has_ended_writing || unwritten == 0, "seed {seed}");
}

/// After this, the connection must have come to an end.
fn let_everything_go_well(rig: &mut Rig) {
    rig.world.room = PLENTY;
    rig.world.most_per_read = usize::MAX;
    rig.world.peer_has_finished = true;
    rig.handle(ConnectionEvent::Attached);
    rig.set_rate_limit(Rate::UNLIMITED);
    rig.resume();
    for _ in 0..500 {
        if rig.finishes > 0 {
            break;
        }
        rig.deliver_held(&mut take_all);
        rig.on_readable(&mut take_all);
        rig.final_reads(&mut take_all);
        rig.disk_answers();
        rig.on_writable();
        rig.finish_sending();
    }
    rig.settle();
}

/// Returns the reason for the end.
fn check_outcome(mut rig: Rig, seed: u64) -> String {
    let heard = [rig.delivered(), rig.machine.take_input()].concat();
    assert!(rig.peer_sent.starts_with(&heard), "seed {seed}");
    assert!(rig.accepted.starts_with(&rig.world.wire), "seed {seed}");
    let has_heard_all = rig.machine.reading == Reading::Ended && heard == rig.peer_sent;
    let has_written_all = rig.world.wire == rig.accepted;
    let has_peer_reset = rig.world.error.is_some();

    let (reason, teardown) = rig.outcome();
    if reason == "Closed" || reason == "PeerClosed" {
        assert!(has_written_all && teardown != Teardown::Reset, "seed {seed}");
    }
    assert!(reason != "PeerClosed" || has_heard_all, "seed {seed}");
    assert!(has_written_all || teardown == Teardown::Reset || has_peer_reset, "seed {seed}");
    reason
}
