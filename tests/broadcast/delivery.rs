//! What subscribers are given, in what order, and what that costs.

use std::sync::Arc;

use punctual::Context;
use punctual::broadcast::{Delivery, Demand, Publisher, WhenSlow};

use crate::common::*;
use crate::rig::*;
use crate::with;

#[test]
fn a_late_joiner_starts_at_the_last_key_and_hears_of_the_end() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    publish(&mut publisher, 0..25);
    let (_subscription, log) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    assert_eq!(log.len(), 0);
    turn(&mut event_loop);
    assert_eq!(log.entries(), items(20..25));

    publish(&mut publisher, 25..300);
    drop(publisher);
    run_for(&mut event_loop, MS);
    assert_eq!(log.entries(), [items(20..300), vec![Got::Ended]].concat());

    let (_after_the_end, log) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    run_for(&mut event_loop, MS);
    assert_eq!(log.entries(), [items(290..300), vec![Got::Ended]].concat());
    assert_eq!(channel.subscribers(), 0);
}

#[test]
fn joiners_on_other_loops_see_no_gap_or_repeat_while_it_publishes() {
    let pool = pool(2);
    let mut publisher = Publisher::new();
    let logs: Vec<_> = (0..100)
        .map(|round| {
            let channel = publisher.channel();
            let logs = Log::new();
            pool.handles()[round as usize % 2]
                .post(with!(logs => move |cx| {
                    let (subscription, log) = join(cx, &channel, WhenSlow::Drop, Demand::More);
                    cx.on_shutdown(|_| drop(subscription));
                    logs.push(log);
                }))
                .unwrap();
            publish(&mut publisher, 37 * round..37 * (round + 1));
            logs
        })
        .collect();
    drop(publisher);

    for log in logs {
        wait_until(|| {
            log.entries().first().is_some_and(|log| log.entries().last() == Some(&Got::Ended))
        });
        let got = log.entries()[0].entries();
        let Got::Item(first) = got[0] else { panic!("{got:?}") };
        assert!(first % 10 == 0 && got[..got.len() - 1] == items(first..3_700));
    }
}

#[test]
fn a_loop_is_woken_once_however_many_items_and_subscribers() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let joined = [(); 50]
        .map(|()| join(&mut event_loop, &publisher.channel(), WhenSlow::Skip, Demand::More));
    turns(&mut event_loop, 2);
    publish(&mut publisher, 0..5);
    assert_eq!(event_loop.handle().stats().queued_tasks, 1);
    turn(&mut event_loop);
    assert!(joined.iter().all(|(_, log)| log.entries() == items(0..5)));
}

#[test]
fn a_slow_subscriber_skips_or_is_dropped_and_holds_nobody_up() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::with_limits(1_500, 1_500);
    let channel = publisher.channel();
    let (skipper, skipped) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::Pause);
    let (_dropper, dropped) = join(&mut event_loop, &channel, WhenSlow::Drop, Demand::Pause);
    let (laggard, lagged) = join(&mut event_loop, &channel, WhenSlow::Drop, Demand::Pause);
    for number in 0..33 {
        publish(&mut publisher, number..number + 1);
        if number == 12 {
            laggard.resume();
        }
        turn(&mut event_loop);
    }
    skipper.resume();
    turn(&mut event_loop);

    assert_eq!(skipped.entries(), [vec![Got::Item(0), Got::Skipped(29)], items(30..33)].concat());
    assert_eq!(dropped.entries(), [Got::Item(0), Got::Dropped]);
    assert_eq!(lagged.entries(), items(0..33));
    assert_eq!(channel.subscribers(), 2);
}

#[test]
fn a_stalled_loop_does_not_make_memory_grow() {
    let mut stalled = virtual_loop();
    let mut publisher = Publisher::with_limits(1_500, 1_500);
    let (_subscription, log) =
        join(&mut stalled, &publisher.channel(), WhenSlow::Skip, Demand::More);
    turn(&mut stalled);
    let token = publish(&mut publisher, 0..10_002);
    assert_eq!((Arc::strong_count(&token) - 1, stalled.handle().stats().queued_tasks), (15, 1));
    turn(&mut stalled);
    assert_eq!(log.entries(), [Got::Skipped(10_000), Got::Item(10_000), Got::Item(10_001)]);
}

#[test]
fn when_the_cache_has_overflowed_a_joiner_waits_for_the_next_key() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::with_limits(300, 500);
    publish(&mut publisher, 0..7);
    let (_subscription, log) =
        join(&mut event_loop, &publisher.channel(), WhenSlow::Drop, Demand::More);
    for number in 7..12 {
        publish(&mut publisher, number..number + 1);
        turn(&mut event_loop);
    }
    assert_eq!(log.entries(), items(10..12));
}

#[test]
fn without_keys_a_joiner_gets_all_while_that_is_kept_and_later_starts_at_the_newest() {
    for (published, first) in [(0, 0), (5, 0), (6, 5), (1_000, 999)] {
        let mut event_loop = virtual_loop();
        let mut publisher = Publisher::with_limits(300, 500);
        publish_without_keys(&mut publisher, 0..published);
        let (_subscription, log) =
            join(&mut event_loop, &publisher.channel(), WhenSlow::Drop, Demand::More);
        turn(&mut event_loop);
        assert_eq!(log.entries(), items(first..published));

        publish_without_keys(&mut publisher, published..published + 2);
        turn(&mut event_loop);
        assert_eq!(log.entries(), items(first..published + 2));
    }
}

#[test]
fn without_keys_a_slow_subscriber_skips_to_the_newest_or_is_dropped() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::with_limits(300, 500);
    let channel = publisher.channel();
    let (skipper, skipped) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::Pause);
    let (_dropper, dropped) = join(&mut event_loop, &channel, WhenSlow::Drop, Demand::Pause);
    for number in 0..22 {
        publish_without_keys(&mut publisher, number..number + 1);
        turn(&mut event_loop);
        if number == 20 {
            skipper.resume();
            turn(&mut event_loop);
        }
    }
    assert_eq!(skipped.entries(), [vec![Got::Item(0), Got::Skipped(19)], items(20..22)].concat());
    assert_eq!(dropped.entries(), [Got::Item(0), Got::Dropped]);
}

#[test]
fn a_first_key_that_comes_late_is_where_joiners_start_from_then_on() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::with_limits(300, 500);
    publish_without_keys(&mut publisher, 0..10);
    publish(&mut publisher, 10..15);
    let (_subscription, log) =
        join(&mut event_loop, &publisher.channel(), WhenSlow::Drop, Demand::More);
    turn(&mut event_loop);
    assert_eq!(log.entries(), items(10..15));
}

#[test]
fn the_count_follows_joins_stops_drops_and_panics() {
    let mut event_loop = forgiving_loop();
    let mut publisher = Publisher::new();
    let counts = Log::new();
    let channel = publisher.channel();
    channel.watch_subscribers(&mut event_loop, with!(counts => move |_, count| counts.push(count)));
    turns(&mut event_loop, 2);
    let (stays, _) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    let (_stops, stopped) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::Stop);
    let _panics = channel.subscribe(&mut event_loop, WhenSlow::Skip, |_, _| panic!("on purpose"));
    turns(&mut event_loop, 2);
    publish(&mut publisher, 0..3);
    turns(&mut event_loop, 2);
    drop(stays);
    turns(&mut event_loop, 2);
    assert_eq!((counts.entries(), stopped.entries()), (vec![0, 3, 1, 0], items(0..1)));
}

#[test]
fn a_due_timer_runs_between_subscribers() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let log = Log::new();
    let _subscriptions = [(); 2].map(|()| {
        publisher.channel().subscribe(
            &mut event_loop,
            WhenSlow::Skip,
            with!(log => move |cx, _| {
                log.push("subscriber");
                cx.run_at(cx.now(), log.record("timer"));
                Demand::More
            }),
        )
    });
    publisher.send("item");
    turns(&mut event_loop, 2);
    assert_eq!(log.entries(), ["subscriber", "timer"].repeat(2));
}

#[test]
fn an_ended_stream_is_freed_once_its_last_subscriber_has_gone() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let token = publish(&mut publisher, 0..3);
    let channel = publisher.channel();
    drop(publisher);
    let joined = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    turns(&mut event_loop, 2);
    drop((joined, channel));
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_callback_is_dropped_after_its_last_call() {
    let mut event_loop = virtual_loop();
    let publisher = Publisher::<Item>::new();
    let log = Log::new();
    let mark = log.on_drop("dropped");
    let _subscription =
        publisher.channel().subscribe(&mut event_loop, WhenSlow::Skip, move |_, _| {
            mark.keep();
            Demand::More
        });
    drop(publisher);
    turns(&mut event_loop, 2);
    assert_eq!(log.entries(), ["dropped"]);
}

#[test]
fn timers_fire_between_the_cached_items_that_a_joiner_is_given() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let log = Log::new();
    publish(&mut publisher, 0..9);
    let deliver = with!(log => move |cx: &mut Context, _: Delivery<'_, Item>| {
        log.push("item");
        cx.run_at(cx.now(), log.record("timer"));
        Demand::More
    });
    let _subscription = publisher.channel().subscribe(&mut event_loop, WhenSlow::Skip, deliver);
    turn(&mut event_loop);
    assert_eq!(log.entries(), ["item", "timer"].repeat(9));
}

#[test]
fn a_new_key_frees_a_large_cache_over_the_items_that_follow() {
    let mut publisher = Publisher::with_limits(1_000, usize::MAX);
    let token = Arc::new(());
    for number in 0..5_000 {
        publisher.send(Item { number, _token: Arc::clone(&token) });
    }
    publish(&mut publisher, 0..1);
    assert!((4_000..5_000).contains(&Arc::strong_count(&token)));
    publish(&mut publisher, 1..20);
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn a_joiner_starts_as_many_keys_back_as_are_cached_and_a_slow_one_skips_to_the_latest() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::with_limits(100, 10_000);
    publisher.set_cached_keys(3);
    let channel = publisher.channel();
    publish(&mut publisher, 0..45);
    let (_eager, all) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    let (slow, some) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::Pause);
    turn(&mut event_loop);
    assert_eq!(all.entries(), items(20..45));

    publish(&mut publisher, 45..62);
    slow.resume();
    turns(&mut event_loop, 2);
    assert_eq!(some.entries(), [vec![Got::Item(20), Got::Skipped(39)], items(60..62)].concat());
}

#[test]
fn with_no_cached_keys_a_joiner_is_given_nothing_old() {
    for has_keys in [true, false] {
        let mut event_loop = virtual_loop();
        let mut publisher = Publisher::new();
        publisher.set_cached_keys(0);
        let channel = publisher.channel();
        let mut send = |numbers| match has_keys {
            true => drop(publish(&mut publisher, numbers)),
            false => publish_without_keys(&mut publisher, numbers),
        };
        send(0..15);
        let (_subscription, log) = join(&mut event_loop, &channel, WhenSlow::Drop, Demand::More);
        turn(&mut event_loop);
        send(15..23);
        turn(&mut event_loop);
        assert_eq!(log.entries(), items(if has_keys { 20..23 } else { 15..23 }));
    }
}

#[test]
fn each_subscriber_is_given_its_waiting_items_one_after_another() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let log = Log::new();
    let _subscriptions = ["first", "second"].map(|name| {
        let deliver = with!(log => move |_: &mut Context, _: Delivery<'_, Item>| {
            log.push(name);
            Demand::More
        });
        publisher.channel().subscribe(&mut event_loop, WhenSlow::Skip, deliver)
    });
    turn(&mut event_loop);
    publish(&mut publisher, 0..150);
    turn(&mut event_loop);
    assert_eq!(log.entries(), [["first"; 150], ["second"; 150]].concat());
}

#[test]
fn dropping_a_subscription_drops_its_callback_though_the_stream_is_quiet() {
    let mut event_loop = virtual_loop();
    let publisher = Publisher::<Item>::new();
    let log = Log::new();
    let mark = log.on_drop("dropped");
    let subscription =
        publisher.channel().subscribe(&mut event_loop, WhenSlow::Skip, move |_, _| {
            mark.keep();
            Demand::More
        });
    turns(&mut event_loop, 2);
    drop(subscription);
    assert_eq!(log.entries(), ["dropped"]);
}
