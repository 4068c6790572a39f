use std::thread;
use std::time::{Duration, Instant};

use punctual::{Context, Precision};

use crate::common::*;
use crate::with;

#[test]
fn no_precision_fires_early() {
    for precision in [Precision::Standard, Precision::Exact, Precision::Within(MS)] {
        let mut event_loop = real_loop();
        let on_time = Log::new();
        let start = Instant::now();
        for i in 0..100 {
            let due = start + 137 * US * i;
            let check =
                with!(on_time => move |_: &mut Context| on_time.push(Instant::now() >= due));
            event_loop.timer().precision(precision).at(due, check);
        }
        run_until(&mut event_loop, || on_time.len() == 100);
        assert_eq!(on_time.entries(), [true; 100], "{precision:?}");
    }
}

#[test]
fn a_delay_counts_from_the_call_not_the_start_of_the_turn() {
    let mut event_loop = real_loop();
    event_loop.defer(|cx| {
        thread::sleep(10 * MS);
        let called = Instant::now();
        cx.run_after(5 * MS, move |cx| {
            assert!(called.elapsed() >= 5 * MS);
            cx.stop();
        });
    });
    event_loop.run().unwrap();
}

#[test]
fn timers_fire_by_deadline_and_ties_as_armed_or_rescheduled() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let tie = event_loop.now() + 2 * MS;
    let postponed = event_loop.run_after(MS, log.record("postponed"));
    let hastened = event_loop.run_after(3 * MS, log.record("hastened"));
    let unmoved = event_loop.run_at(tie, log.record("unmoved"));
    event_loop.timer().precision(Precision::Exact).at(tie, log.record("exact"));
    event_loop.run_at(tie, log.record("standard"));
    event_loop.run_after(MS, log.record("earliest"));
    for id in [hastened, postponed, unmoved] {
        assert!(event_loop.reschedule(id, tie));
    }

    run_for(&mut event_loop, 5 * MS);

    assert_eq!(
        log.entries(),
        ["earliest", "exact", "standard", "hastened", "postponed", "unmoved"]
    );
}

#[test]
fn a_timer_armed_during_a_pass_waits_without_holding_up_others() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let long_ago = event_loop.now();
    let moved = event_loop.run_after(SECOND, log.record("moved"));
    event_loop.run_after(
        MS,
        with!(log => move |cx| {
            cx.run_at(long_ago, log.record("armed"));
            cx.reschedule(moved, long_ago);
        }),
    );
    event_loop.run_after(MS, log.record("due"));

    event_loop.run_once(None).unwrap();
    assert_eq!(log.entries(), ["due"]);
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["due", "armed", "moved"]);
}

#[test]
fn a_due_timer_cancelled_or_postponed_in_the_same_pass_does_not_fire() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let ids = Log::new();
    event_loop.run_after(
        MS,
        with!(ids => move |cx| {
            assert!(cx.cancel(ids.entries()[0]));
            assert!(cx.reschedule(ids.entries()[1], cx.now() + 2 * MS));
        }),
    );
    ids.push(event_loop.run_after(MS, log.record("cancelled")));
    ids.push(event_loop.run_after(MS, log.record("postponed")));
    event_loop.run_after(2 * MS, log.record("later"));

    run_for(&mut event_loop, 5 * MS);

    assert_eq!(log.entries(), ["later", "postponed"]);
}

#[test]
fn later_timers_fire_when_the_earliest_is_cancelled() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let earliest = event_loop.run_after(10 * MS, |_| ());
    event_loop.run_after(20 * MS, log.record("later"));
    event_loop.run_after(PATIENCE, |_| panic!("the later timer never woke the loop"));
    event_loop.cancel(earliest);

    event_loop.run_once(None).unwrap();

    assert_eq!(log.entries(), ["later"]);
}

#[test]
fn a_spent_or_foreign_id_reaches_no_timer() {
    let mut ours = virtual_loop();
    let mut theirs = virtual_loop();
    let log = Log::new();
    let foreign = theirs.run_after(MS, |_| ());
    let cancelled = ours.run_after(MS, |_| ());
    assert!(!ours.cancel(foreign));
    assert!(ours.cancel(cancelled));
    let fired = ours.run_after(MS, |_| ());
    ours.run_once(None).unwrap();
    ours.run_after(MS, log.record("in the same slot"));

    for id in [foreign, cancelled, fired] {
        let later = ours.now() + SECOND;
        assert!(!ours.cancel(id) && !ours.reschedule(id, later));
    }
    run_for(&mut ours, 2 * MS);
    assert_eq!(log.entries(), ["in the same slot"]);
}

#[test]
fn a_one_shot_timer_is_spent_once_it_starts() {
    let mut event_loop = virtual_loop();
    let id = Log::new();
    let log = Log::new();
    id.push(event_loop.run_after(
        MS,
        with!(id, log => move |cx| {
            log.push(cx.reschedule(id.entries()[0], cx.now()));
            log.push(cx.cancel(id.entries()[0]));
        }),
    ));
    run_for(&mut event_loop, 2 * MS);
    assert_eq!(log.entries(), [false, false]);
}

#[test]
fn cancel_drops_the_closure_before_it_returns() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let held = log.on_drop("dropped");
    let id = event_loop.run_after(SECOND, move |_| held.keep());
    event_loop.cancel(id);
    assert_eq!(log.entries(), ["dropped"]);
}

#[test]
fn zero_past_and_endless_durations_mean_what_they_say() {
    for mut event_loop in [real_loop(), virtual_loop()] {
        let log = Log::new();
        let past = event_loop.now() - SECOND;
        event_loop.run_after(Duration::MAX, log.record("never"));
        event_loop.run_every(Duration::MAX, |_, _| panic!("never"));
        let sloppy = Precision::Within(Duration::MAX);
        event_loop.timer().precision(sloppy).after(Duration::MAX, log.record("never"));
        event_loop.timer().precision(Precision::Exact).after(Duration::MAX, log.record("never"));
        event_loop.run_after(Duration::ZERO, log.record("zero"));
        event_loop.run_at(past, log.record("past"));
        let once = event_loop.timer().starting_at(past);
        once.every(Duration::MAX, with!(log => move |_, _| log.push("one tick")));

        event_loop.run_once(Some(Duration::MAX)).unwrap();
        run_for(&mut event_loop, MS);

        assert_eq!(log.entries(), ["past", "one tick", "zero"]);
    }
}

#[test]
fn within_timers_share_wake_ups_and_keep_their_bound() {
    let mut event_loop = virtual_loop();
    let fired = Log::new();
    for i in 0..1_000 {
        let due = event_loop.now() + 100 * US * i;
        event_loop.timer().precision(Precision::Within(25 * MS)).at(
            due,
            with!(fired => move |cx| {
                assert!((due..=due + 25 * MS).contains(&cx.now()));
                fired.push(cx.now());
            }),
        );
    }
    run_for(&mut event_loop, SECOND);

    let mut wake_ups = fired.entries();
    wake_ups.dedup();
    assert_eq!((fired.len(), wake_ups.len()), (1_000, 7));
}

#[test]
fn the_loops_default_precision_applies_unless_a_timer_chooses() {
    let options = options().virtual_time().precision(Precision::Within(SECOND));
    let mut event_loop = options.build().unwrap();
    let log = Log::new();
    event_loop.run_after(MS, log.record("default"));
    event_loop.timer().precision(Precision::Standard).after(2 * MS, log.record("chosen"));
    run_for(&mut event_loop, SECOND);
    assert_eq!(log.entries(), ["chosen", "default"]);
}

#[test]
fn an_hour_of_virtual_time_runs_every_timer_exactly_on_time() {
    let mut event_loop = virtual_loop();
    let fired = Log::new();
    let start = event_loop.now();
    for i in 0..7_200 {
        let slot = i * 77 % 7_200;
        event_loop
            .run_after(500 * MS * slot, with!(fired => move |cx| fired.push(cx.now() - start)));
    }
    run_for(&mut event_loop, 3_600 * SECOND);
    assert!(fired.entries().into_iter().eq((0..7_200).map(|slot| 500 * MS * slot)));
}

#[test]
fn run_once_waits_out_its_limit_when_nothing_happens() {
    for mut event_loop in [real_loop(), virtual_loop()] {
        let start = event_loop.now();
        event_loop.run_once(Some(5 * MS)).unwrap();
        assert!(event_loop.now() - start >= 5 * MS);
    }
}

#[test]
fn a_spin_budget_outside_zero_to_one_is_refused() {
    for share in [-0.1, 1.1, f64::NAN] {
        let error = options().spin_budget(share).build().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
    }
}

#[test]
fn virtual_time_does_not_chase_timers_that_never_fire() {
    let mut event_loop = virtual_loop();
    let handle = event_loop.handle();
    let start = event_loop.now();
    for _ in 0..1_000 {
        event_loop.run_after(Duration::MAX, |_| ());
    }
    let stopper = thread::spawn(move || {
        wait_until(|| handle.stats().turns > 0 && handle.busy_for().is_zero());
        handle.stop();
    });
    event_loop.run().unwrap();
    stopper.join().unwrap();
    assert_eq!(event_loop.now(), start);
}

#[test]
fn a_reusable_timer_fires_once_each_time_that_it_is_set_and_never_while_it_is_not() {
    for others in [0, 500] {
        let mut event_loop = virtual_loop();
        let log = Log::new();
        let start = event_loop.now();
        let _idle: Vec<_> =
            (0..others).map(|_| event_loop.timer().reusable(|_, _| panic!())).collect();
        let timer =
            event_loop.timer().reusable(with!(log => move |cx, _| log.push(cx.now() - start)));
        for when in [SECOND, 5 * SECOND] {
            assert!(event_loop.reschedule(timer, start + when));
            run_for(&mut event_loop, 3 * SECOND);
        }
        for when in [start, start + 99 * SECOND] {
            assert!(event_loop.reschedule(timer, when) && event_loop.unset(timer));
            turns(&mut event_loop, 3);
        }
        run_for(&mut event_loop, 200 * SECOND);
        assert!(event_loop.reschedule(timer, start));
        turn(&mut event_loop);
        assert_eq!(log.entries(), [SECOND, 5 * SECOND, 206 * SECOND]);
        assert!(event_loop.cancel(timer) && !event_loop.unset(timer));
    }
}

#[test]
fn any_timer_can_be_unset_even_from_its_own_callback() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let once = event_loop.run_after(MS, log.record("once"));
    event_loop
        .run_every(MS, with!(log => move |cx, tick| (log.push("tick"), _ = cx.unset(tick.id)).0));
    event_loop.unset(once);
    run_for(&mut event_loop, SECOND);
    let now = event_loop.now();
    event_loop.reschedule(once, now);
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["tick", "once"]);
}
