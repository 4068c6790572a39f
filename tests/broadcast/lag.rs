//! Seeing how far subscribers are behind, and bounding that.

use std::ops::Range;
use std::time::Duration;

use punctual::EventLoop;
use punctual::broadcast::{Demand, Lag, Publisher, WhenSlow};

use crate::common::*;
use crate::rig::*;

/// Publishes each item, and then lets 100 ms pass.
fn stream(event_loop: &mut EventLoop, publisher: &mut Publisher<Item>, numbers: Range<u32>) {
    for number in numbers {
        publish(publisher, number..number + 1);
        run_for(event_loop, 100 * MS);
    }
}

fn figures(lag: Lag) -> (u64, u64, Duration) {
    (lag.items, lag.bytes, lag.time)
}

#[test]
fn lag_counts_what_a_subscriber_has_not_been_given_even_once_the_channel_has_let_it_go() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::with_limits(500, 1_000);
    let channel = publisher.channel();
    let (eager, _) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    let (paused, _) = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::Pause);
    stream(&mut event_loop, &mut publisher, 0..4);
    assert_eq!(eager.lag(), Lag::default());
    assert_eq!(figures(paused.lag()), (3, 3 * 36, 300 * MS));
    assert_eq!(channel.worst_lag(), paused.lag());

    stream(&mut event_loop, &mut publisher, 4..42);
    assert_eq!(figures(paused.lag()), (41, 41 * 36, 4_100 * MS));
    assert_eq!(channel.worst_lag(), paused.lag());

    paused.resume();
    turn(&mut event_loop);
    assert_eq!([paused.lag(), channel.worst_lag()], [Lag::default(); 2]);
}

#[test]
fn the_worst_lag_shows_a_stalled_loop_and_forgets_a_subscriber_that_has_left() {
    let mut running = virtual_loop();
    let mut stalled = virtual_loop();
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let _eager = join(&mut running, &channel, WhenSlow::Skip, Demand::More);
    let stuck = join(&mut stalled, &channel, WhenSlow::Skip, Demand::More);
    stream(&mut running, &mut publisher, 0..5);
    assert_eq!(figures(channel.worst_lag()), (5, 5 * 36, 500 * MS));
    drop(stuck);
    assert_eq!(channel.worst_lag(), Lag::default());
}

#[test]
fn past_its_limit_a_subscriber_skips_to_the_latest_key_if_one_is_ahead() {
    // When it resumes, and what it is given after the first item.
    let cases = [
        (4, items(1..4)),
        (9, items(1..9)),
        (12, [vec![Got::Skipped(9)], items(10..12)].concat()),
        (29, [vec![Got::Skipped(19)], items(20..29)].concat()),
    ];
    for (resumes_after, expected) in cases {
        let mut event_loop = virtual_loop();
        let mut publisher = Publisher::new();
        let (subscription, log) =
            join(&mut event_loop, &publisher.channel(), WhenSlow::Skip, Demand::Pause);
        subscription.set_max_lag(450 * MS);
        stream(&mut event_loop, &mut publisher, 0..resumes_after);
        subscription.resume();
        turn(&mut event_loop);
        assert_eq!(log.entries()[1..], expected);
    }
}

#[test]
fn within_its_limit_a_subscriber_does_not_skip_though_a_key_is_ahead() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let (subscription, log) =
        join(&mut event_loop, &publisher.channel(), WhenSlow::Skip, Demand::Pause);
    subscription.set_max_lag(1_100 * MS);
    stream(&mut event_loop, &mut publisher, 0..12);
    subscription.resume();
    turn(&mut event_loop);
    assert_eq!(log.entries(), items(0..12));
}

#[test]
fn a_paused_subscriber_is_dropped_at_its_limit_though_the_stream_has_gone_quiet() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let joined = [SECOND, 2 * SECOND].map(|limit| {
        let (subscription, log) =
            join(&mut event_loop, &publisher.channel(), WhenSlow::Drop, Demand::Pause);
        subscription.set_max_lag(limit);
        (subscription, log)
    });
    publish(&mut publisher, 0..2);
    for (_, log) in &joined {
        run_for(&mut event_loop, SECOND - 5 * MS);
        assert_eq!(log.entries(), [Got::Item(0)]);
        run_for(&mut event_loop, 7 * MS);
        assert_eq!(log.entries(), [Got::Item(0), Got::Dropped]);
    }
}

#[test]
fn an_old_key_does_not_make_a_joiner_slow() {
    let mut event_loop = virtual_loop();
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let _first = join(&mut event_loop, &channel, WhenSlow::Skip, Demand::More);
    stream(&mut event_loop, &mut publisher, 0..9);
    let (joiner, log) = join(&mut event_loop, &channel, WhenSlow::Drop, Demand::More);
    joiner.set_max_lag(100 * MS);
    assert_eq!(joiner.lag().time, 900 * MS);
    turn(&mut event_loop);
    assert_eq!(log.entries(), items(0..9));
}

#[test]
fn skipping_goes_to_the_latest_key_and_does_nothing_if_none_is_ahead() {
    for when_slow in [WhenSlow::Skip, WhenSlow::Drop] {
        let mut event_loop = virtual_loop();
        let mut publisher = Publisher::new();
        let channel = publisher.channel();
        let (early, all) = join(&mut event_loop, &channel, when_slow, Demand::Pause);
        let (late, some) = join(&mut event_loop, &channel, when_slow, Demand::Pause);
        stream(&mut event_loop, &mut publisher, 0..5);
        early.skip_to_latest();
        publish(&mut publisher, 5..22);
        late.skip_to_latest();
        early.resume();
        late.resume();
        turn(&mut event_loop);
        assert_eq!(all.entries(), items(0..22));
        assert_eq!(some.entries(), [vec![Got::Item(0), Got::Skipped(19)], items(20..22)].concat());
    }
}
