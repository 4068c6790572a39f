//! Floods of posts, calls and futures, some of which panic.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;
use punctual::{CallError, Context, Handle, task};

use crate::ledger::Fact;
use crate::round::{Round, millis};

pub(crate) fn flood(round: &Round, mut random: Rng) {
    while round.is_on() {
        let handle = round.any_loop(&mut random);
        post_in_order(round, handle, &mut random);
        spawn(round, handle, &mut random);
        // Waiting for an answer keeps the flood from growing without end.
        let ledger = round.ledger.clone();
        let panics = random.u8(..20) == 0;
        match handle.call(move |_| if panics { ledger.panic() } else { 42 }) {
            Ok(answer) => assert_eq!(answer, 42),
            Err(CallError::Panicked) => assert!(panics),
            Err(error) => assert!(error == CallError::Closed && handle.is_closed()),
        }
        thread::sleep(millis(&mut random, 0..5));
    }
}

fn post_in_order(round: &Round, handle: &Handle, random: &mut Rng) {
    // The number of the last task to run. `post_first` overtakes, so its tasks have an order of their own.
    let latest_first = Arc::new(AtomicU64::new(0));
    let latest_normal = Arc::new(AtomicU64::new(0));
    for number in 1..random.u64(2..3_000) {
        let way = random.u8(..10);
        let panics = random.u16(..5_000) == 0;
        let ledger = round.ledger.clone();
        let latest = Arc::clone(if way == 0 { &latest_first } else { &latest_normal });
        let task = move |_: &mut Context| {
            assert!(latest.swap(number, SeqCst) < number, "a task ran out of order, or twice");
            ledger.note(Fact::TaskRan);
            if panics {
                ledger.panic();
            }
        };
        let is_accepted = match way {
            0 => handle.post_first(task).is_ok(),
            1..4 => handle.try_post(task).is_ok(),
            _ => handle.post(task).is_ok(),
        };
        round.ledger.note(if is_accepted { Fact::TaskAccepted } else { Fact::TaskRefused });
    }
}

/// Spawns a future that waits for one on another loop.
fn spawn(round: &Round, handle: &Handle, random: &mut Rng) {
    let debt = round.ledger.owe(Fact::FutureSpawned, Fact::FutureDropped);
    let other = round.any_loop(random).clone();
    let delay = millis(random, 0..20);
    // A refusal drops the future, which the ledger counts.
    _ = handle.spawn(async move {
        let sleeper = other.spawn(async move {
            let due = task::now() + delay;
            task::sleep_until(due).await;
            assert!(task::now() >= due, "a sleep ended early");
        });
        if let Ok(sleeper) = sleeper
            && sleeper.await.is_ok()
        {
            debt.settle(Fact::FutureFinished);
        }
    });
}
