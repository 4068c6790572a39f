//! Sleeps, timeouts and intervals.

use std::future::pending;
use std::time::{Duration, Instant};

use futures_lite::future::poll_once;
use punctual::task::{self, Elapsed};
use punctual::{MissedTicks, Precision};

use crate::common::*;
use crate::with;

fn timers() -> usize {
    task::with_context(|cx| cx.handle().stats().timers)
}

#[test]
fn no_precision_of_sleep_ends_early() {
    let sleeps = async {
        for precision in [Precision::Standard, Precision::Exact, Precision::Within(MS)].repeat(10) {
            let start = Instant::now();
            task::sleep(300 * US).precision(precision).await;
            assert!(start.elapsed() >= 300 * US);
        }
    };
    real_loop().block_on(sleeps).unwrap();
}

#[test]
fn sleeps_follow_virtual_time_and_their_precision() {
    let mut event_loop = virtual_loop();
    let start = event_loop.now();
    for hours in 1..=2 {
        event_loop.block_on(task::sleep(3_600 * SECOND)).unwrap();
        assert_eq!(event_loop.now() - start, hours * 3_600 * SECOND);
    }
    event_loop.block_on(task::sleep(US).precision(Precision::Within(SECOND))).unwrap();
    assert!(event_loop.now() - start > 7_200 * SECOND + MS);
}

#[test]
fn dropping_a_sleep_timeout_or_interval_cancels_its_timer() {
    virtual_loop()
        .block_on(async {
            let mut sleep = task::sleep(SECOND);
            let mut interval = task::interval(SECOND);
            let mut timeout = task::timeout(SECOND, pending::<()>());
            for _ in 0..3 {
                poll_once(&mut sleep).await;
                poll_once(&mut timeout).await;
                poll_once(interval.tick()).await;
            }
            assert_eq!(timers(), 3);
            drop((sleep, timeout, interval));
            assert_eq!(timers(), 0);
        })
        .unwrap();
}

#[test]
fn a_sleep_can_be_reset_and_can_change_tasks() {
    virtual_loop()
        .block_on(async {
            let start = task::now();
            let mut sleep = task::sleep(MS);
            poll_once(&mut sleep).await;
            sleep.reset(start + 5 * MS);
            (&mut sleep).await;
            sleep.reset(start + 9 * MS);
            poll_once(&mut sleep).await;
            task::spawn(sleep).await.unwrap();
            assert_eq!((task::now() - start, timers()), (9 * MS, 0));
        })
        .unwrap();
}

#[test]
fn a_timeout_gives_the_result_or_elapses() {
    virtual_loop()
        .block_on(async {
            assert_eq!(task::timeout(2 * MS, task::sleep(MS)).await, Ok(()));
            assert_eq!(task::timeout(Duration::ZERO, async { 1 }).await, Ok(1));
            assert_eq!(task::timeout(Duration::MAX, task::sleep(SECOND)).await, Ok(()));
            assert_eq!(task::timeout(SECOND, task::sleep(Duration::MAX)).await, Err(Elapsed));
        })
        .unwrap();
}

#[test]
fn a_timeout_ends_a_future_that_is_always_busy() {
    let busy = async {
        loop {
            task::sleep(Duration::ZERO).await
        }
    };
    assert_eq!(real_loop().block_on(task::timeout(MS, busy)).unwrap(), Err::<(), _>(Elapsed));
}

#[test]
fn an_interval_follows_the_missed_tick_rules() {
    for (rule, expected) in [
        (MissedTicks::Skip, [(30, 2), (40, 0), (50, 0)]),
        (MissedTicks::Burst, [(10, 0), (20, 0), (30, 0)]),
        (MissedTicks::Restart, [(30, 2), (45, 0), (55, 0)]),
    ] {
        virtual_loop()
            .block_on(async {
                let start = task::now();
                let mut interval = task::interval(10 * MS).on_missed(rule);
                // A tick that was waited for in vain is not lost.
                assert_eq!(task::timeout(MS, interval.tick()).await, Err(Elapsed));
                task::sleep(34 * MS).await;
                for expected in expected {
                    let tick = interval.tick().await;
                    assert_eq!(((tick.due - start).as_millis(), tick.missed), expected);
                }
            })
            .unwrap();
    }
}

#[test]
fn a_sleeping_future_is_not_kept_waiting_by_the_futures_of_a_batch() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let wake = with!(log => move |cx: &mut punctual::Context| _ = cx.spawn(async move { log.push("timed") }));
    event_loop
        .handle()
        .post(with!(log => move |cx| {
            cx.spawn(async move { log.push("batch") });
            cx.run_at(cx.now(), wake);
        }))
        .unwrap();
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["timed", "batch"]);
}

/// As `FuturesUnordered` does, this gives the sleep one waker wherever it is polled.
#[test]
fn a_sleep_with_one_waker_outlives_its_first_loop() {
    struct Wakes(Log<()>);

    impl std::task::Wake for Wakes {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.push(());
        }
    }

    let wakes = Log::new();
    let mut sleep = task::sleep(1_000 * SECOND);
    let waker = std::sync::Arc::new(Wakes(wakes.clone())).into();
    let mut is_pending = || {
        let task = &mut std::task::Context::from_waker(&waker);
        std::pin::Pin::new(&mut sleep).poll(task).is_pending()
    };
    assert!(virtual_loop().block_on(async { is_pending() }).unwrap());
    assert_eq!(wakes.len(), 1);

    let mut second = virtual_loop();
    assert!(second.block_on(async { is_pending() }).unwrap());
    run_for(&mut second, 2_000 * SECOND);
    assert_eq!(wakes.len(), 2);
}

#[test]
fn yielding_after_a_sleep_goes_on_in_the_next_turn() {
    let mut event_loop = virtual_loop();
    let handle = event_loop.handle();
    let log = Log::new();
    let turns = event_loop.block_on(async {
        task::sleep(SECOND).await;
        let before = handle.stats().turns;
        handle.post(log.record("posted")).unwrap();
        task::yield_now().await;
        log.push("resumed");
        handle.stats().turns - before
    });
    assert_eq!((turns.unwrap(), log.entries()), (1, vec!["posted", "resumed"]));
}

#[test]
fn a_result_that_is_ready_beats_its_timeout_whatever_the_budget() {
    let timed_out = virtual_loop().block_on(async {
        let handles: Vec<_> = (0..300).map(|_| task::spawn(async {})).collect();
        task::sleep(SECOND).await;
        let mut timed_out = 0;
        for handle in handles {
            timed_out +=
                usize::from(task::timeout(std::time::Duration::ZERO, handle).await.is_err());
        }
        timed_out
    });
    assert_eq!(timed_out.unwrap(), 0);
}

#[test]
fn an_interval_keeps_an_exact_ratio_and_says_how_late_a_tick_really_is() {
    let ticks = async {
        let start = task::now();
        let mut thirds = task::interval(punctual::Period::ticks_per(3, SECOND));
        for _ in 0..299 {
            assert!(thirds.tick().await.late.is_zero());
        }
        assert_eq!(thirds.tick().await.due - start, 100 * SECOND);

        task::sleep(SECOND).await;
        let tick = thirds.tick().await;
        assert_eq!((tick.due - start, tick.missed), (101 * SECOND, 2));
        assert_eq!(tick.late.as_nanos(), 666_666_666);
    };
    virtual_loop().block_on(ticks).unwrap();
}
