//! The pacer, on virtual time.
#![cfg(feature = "pace")]

mod common;

use std::time::Duration;

use common::*;
use punctual::pace::{Pacer, PacerBuilder, Rate, WhenFull};
use punctual::{EventLoop, Payload};

#[derive(Debug, PartialEq)]
struct Packet {
    name: u32,
    size: usize,
}

impl Payload for Packet {
    fn size(&self) -> usize {
        self.size
    }
}

/// At this rate a byte takes a microsecond.
const RATE: Rate = Rate::bits_per_second(8_000_000);

struct Rig {
    event_loop: EventLoop,
    pacer: Pacer<Packet>,
    /// Each packet's name, and when it went, in microseconds.
    sent: Log<(u32, u128)>,
}

impl Rig {
    fn new(options: PacerBuilder) -> Rig {
        let mut event_loop = virtual_loop();
        let sent = Log::new();
        let start = event_loop.now();
        let pacer = options.build(
            &mut event_loop,
            with!(sent => move |cx, packet: Packet| {
                sent.push((packet.name, (cx.now() - start).as_micros()));
            }),
        );
        Rig { event_loop, pacer, sent }
    }

    /// Returns how many were accepted.
    fn send(&mut self, names: std::ops::Range<u32>, size: usize) -> usize {
        let mut accepted = 0;
        for name in names {
            if self.pacer.send(&mut self.event_loop, Packet { name, size }) {
                accepted += 1;
            }
        }
        accepted
    }

    /// Runs the loop for `time`, and returns all that has been sent.
    fn after(&mut self, time: Duration) -> Vec<(u32, u128)> {
        run_for(&mut self.event_loop, time);
        self.sent.entries()
    }
}

#[test]
fn each_packet_waits_for_the_one_before_it_to_be_paid_for() {
    let mut rig = Rig::new(Pacer::builder(RATE));
    rig.send(0..2, 1_000);
    rig.send(2..4, 100);
    assert_eq!(rig.sent.len(), 0);
    assert_eq!(rig.after(SECOND), [(0, 0), (1, 1_000), (2, 2_000), (3, 2_100)]);
}

#[test]
fn a_lull_earns_one_burst_and_no_more() {
    let mut rig = Rig::new(Pacer::builder(RATE).burst(3_000));
    rig.after(SECOND);
    rig.send(0..5, 1_000);
    let times = rig.after(SECOND).into_iter().map(|(_, micros)| micros - 1_000_000);
    assert_eq!(times.collect::<Vec<_>>(), [0, 0, 0, 1_000, 2_000]);
}

#[test]
fn a_new_rate_applies_to_the_gap_in_progress_and_zero_holds_the_flow() {
    let mut rig = Rig::new(Pacer::builder(RATE));
    rig.send(0..3, 1_000);
    rig.after(500 * US);
    rig.pacer.set_rate(&mut rig.event_loop, Rate::bits_per_second(0));
    rig.after(10 * MS);
    rig.pacer.set_rate(&mut rig.event_loop, Rate::bits_per_second(16_000_000));
    assert_eq!(rig.after(SECOND), [(0, 0), (1, 10_750), (2, 11_250)]);
}

#[test]
fn packets_with_their_own_times_go_in_that_order_and_within_the_rate() {
    for (rate, third) in [(Rate::UNLIMITED, 5_000), (RATE, 6_000)] {
        let mut rig = Rig::new(Pacer::builder(rate));
        let start = rig.event_loop.now();
        for (name, delay) in [(3, 9 * SECOND), (1, 5 * MS), (2, 5 * MS), (0, MS)] {
            rig.pacer.send_at(&mut rig.event_loop, start + delay, Packet { name, size: 1_000 });
        }
        assert_eq!(rig.after(10 * SECOND), [(0, 1_000), (1, 5_000), (2, third), (3, 9_000_000)]);
    }
}

#[test]
fn a_full_queue_drops_by_its_rule() {
    for (rule, accepted, kept) in [
        (WhenFull::Refuse, 2, [0, 1]),
        (WhenFull::DropNewest, 2, [0, 1]),
        (WhenFull::DropOldest, 5, [3, 4]),
    ] {
        let mut rig = Rig::new(Pacer::builder(RATE).queue_limit(2 * 1_064).when_full(rule));
        assert_eq!(rig.send(0..5, 1_000), accepted);
        assert_eq!(rig.send(9..10, 1_000_000), 0);
        assert_eq!(rig.after(SECOND), [(kept[0], 0), (kept[1], 1_000)]);
        assert_eq!(rig.pacer.stats().dropped_full, 4);
    }
}

#[test]
fn by_default_every_accepted_packet_is_sent_however_long_it_waits() {
    let mut rig = Rig::new(Pacer::builder(Rate::bits_per_second(0)));
    let accepted = rig.send(0..5_000, 1_000);
    assert_eq!(accepted, (4 << 20) / 1_064);
    rig.after(3_600 * SECOND);
    rig.pacer.set_rate(&mut rig.event_loop, RATE);
    assert!(rig.after(10 * SECOND).iter().map(|&(name, _)| name).eq(0..accepted as u32));
}

#[test]
fn packets_that_wait_too_long_are_dropped_even_from_a_held_flow() {
    for (rate, sent) in [(RATE, 3), (Rate::bits_per_second(0), 0)] {
        let mut rig = Rig::new(Pacer::builder(rate).max_age(2_500 * US));
        rig.send(0..10, 1_000);
        rig.after(3 * MS);
        let stats = rig.pacer.stats();
        assert_eq!((stats.sent, stats.dropped_old, stats.queued_bytes), (sent, 10 - sent, 0));
    }
}

#[test]
fn a_dropped_pacer_finishes_its_queue_and_then_frees_its_timer() {
    let mut rig = Rig::new(Pacer::builder(RATE));
    rig.send(0..1, 1_000);
    assert_eq!(rig.pacer.clear(), [Packet { name: 0, size: 1_000 }]);
    rig.send(1..3, 1_000);
    drop(rig.pacer);
    run_for(&mut rig.event_loop, SECOND);
    assert_eq!(rig.sent.entries(), [(1, 0), (2, 1_000)]);
    assert_eq!(rig.event_loop.handle().stats().timers, 0);
}

#[test]
fn a_panic_in_the_sink_costs_one_packet() {
    let mut event_loop = forgiving_loop();
    let log = Log::new();
    let pacer = Pacer::new(
        &mut event_loop,
        RATE,
        with!(log => move |_, packet: &[u8]| log.push(packet[0])),
    );
    pacer.send(&mut event_loop, b"");
    pacer.send(&mut event_loop, b"a");
    run_for(&mut event_loop, MS);
    assert_eq!(log.entries(), [b'a']);
}

#[test]
fn thousands_of_flows_each_keep_their_own_rate() {
    let mut event_loop = virtual_loop();
    let flows: Vec<_> = (1..=2_000)
        .map(|flow| {
            let pacer = Pacer::new(&mut event_loop, Rate::bits_per_second(flow * 80), |_, _| ());
            for _ in 0..25 {
                pacer.send(&mut event_loop, Packet { name: 0, size: 1_000 });
            }
            (flow, pacer)
        })
        .collect();
    run_for(&mut event_loop, SECOND + US);
    assert!(flows.iter().all(|(flow, pacer)| pacer.stats().sent == 1 + flow / 100));
}

#[test]
fn on_drain_comes_when_the_queue_is_down_to_its_mark() {
    let mut rig = Rig::new(Pacer::builder(RATE));
    let drains = Log::new();
    rig.send(0..10, 1_000);
    for mark in [0, 3, 10] {
        let sent = rig.sent.clone();
        let drains = drains.clone();
        rig.pacer.on_drain(&mut rig.event_loop, mark, move |_| drains.push((mark, sent.len())));
    }
    assert_eq!(drains.len(), 0);
    rig.after(SECOND);
    assert_eq!(drains.entries(), [(10, 1), (3, 7), (0, 10)]);
}

#[test]
fn on_drain_comes_after_drops_and_clearing_but_not_at_shutdown() {
    let mut rig = Rig::new(Pacer::builder(RATE).max_age(MS));
    let log = Log::new();
    rig.send(0..10, 100_000);
    rig.pacer.on_drain(&mut rig.event_loop, 0, log.record("dropped"));
    rig.after(2 * MS);
    rig.send(0..10, 100_000);
    rig.pacer.on_drain(&mut rig.event_loop, 0, log.record("cleared"));
    rig.pacer.clear();
    rig.send(0..10, 100_000);
    rig.pacer.on_drain(&mut rig.event_loop, 0, log.record("never"));
    drop(rig);
    assert_eq!(log.entries(), ["dropped", "cleared"]);
}

#[test]
fn timers_fire_between_the_packets_of_a_burst() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let sink = with!(log => move |cx: &mut punctual::Context, packet: Packet| {
        log.push(Some(packet.name));
        cx.run_after(Duration::ZERO, log.record(None));
    });
    let pacer = Pacer::new(&mut event_loop, Rate::UNLIMITED, sink);
    for name in 0..2_000 {
        assert!(pacer.send(&mut event_loop, Packet { name, size: 1 }));
    }
    run_for(&mut event_loop, MS);
    assert!(log.entries().into_iter().eq((0..2_000).flat_map(|name| [Some(name), None])));
}

#[test]
fn a_warm_up_hook_keeps_the_packets_that_wait_and_leaves_no_timer_behind() {
    let mut rig = Rig::new(Pacer::builder(RATE).precision(punctual::Precision::Within(SECOND)));
    let dropped = Log::new();
    rig.send(0..3, 1_000);
    for name in ["first", "second"] {
        let guard = dropped.on_drop(name);
        rig.pacer.warm_up(&mut rig.event_loop, move |_| guard.keep());
    }
    assert_eq!(dropped.entries(), ["first"]);
    assert_eq!(rig.after(SECOND), [(0, 0), (1, 1_000), (2, 2_000)]);

    drop(rig.pacer);
    turn(&mut rig.event_loop);
    assert_eq!(dropped.entries(), ["first", "second"]);
    assert_eq!(rig.event_loop.handle().stats().timers, 0);
}

#[test]
fn a_warm_up_hook_runs_before_a_packet_in_real_time() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let sink = with!(log => move |cx: &mut punctual::Context, _: Packet| {
        log.push("packet");
        cx.stop();
    });
    let pacer = Pacer::new(&mut event_loop, RATE, sink);
    pacer.warm_up(&mut event_loop, with!(log => move |_| log.push("hook")));
    // The loop skips a warm-up when it wakes too late, so only some packet is sure to get one.
    wait_until(|| {
        let when = event_loop.now() + 2 * MS;
        pacer.send_at(&mut event_loop, when, Packet { name: 0, size: 1 });
        event_loop.run().unwrap();
        log.entries().ends_with(&["hook", "packet"])
    });
}

#[test]
fn dropping_the_loop_sends_the_accepted_packets_at_their_times_and_fires_no_other_timer() {
    let mut rig = Rig::new(Pacer::builder(RATE));
    let log = Log::new();
    rig.event_loop.run_after(MS, log.record("timer"));
    rig.event_loop.on_shutdown(log.record("hook"));
    assert_eq!(rig.send(0..4, 1_000), 4);
    drop(rig.event_loop);
    assert_eq!(rig.sent.entries(), [(0, 0), (1, 1_000), (2, 2_000), (3, 3_000)]);
    assert_eq!(log.entries(), ["hook"]);
}

#[test]
fn dropping_the_loop_waits_for_no_packet_that_is_due_after_the_drain_timeout() {
    // The real clock bounds a drain too, so the times are longer than any pause of this thread.
    let mut event_loop = options().virtual_time().drain_timeout(25_000 * MS).build().unwrap();
    let ten_seconds_a_packet = Rate::bits_per_second(800);
    let sent = Log::new();
    let ended = Log::new();
    let start = event_loop.now();
    let sink = with!(sent => move |_: &mut _, packet: Packet| sent.push(packet.name));
    let pacer = Pacer::new(&mut event_loop, ten_seconds_a_packet, sink);
    for name in 0..10 {
        assert!(pacer.send(&mut event_loop, Packet { name, size: 1_000 }));
    }
    event_loop.on_shutdown(with!(ended => move |cx| ended.push(cx.now() - start)));
    drop(event_loop);
    assert_eq!((sent.entries(), ended.entries()), (vec![0, 1, 2], vec![20_000 * MS]));
}

#[test]
fn a_sinks_panic_during_the_drain_propagates_after_the_other_packets() {
    let mut event_loop = virtual_loop();
    let sent = Log::new();
    let sink = with!(sent => move |_: &mut _, packet: Packet| {
        assert_ne!(packet.name, 1, "on purpose");
        sent.push(packet.name);
    });
    let pacer = Pacer::new(&mut event_loop, RATE, sink);
    for name in 0..3 {
        assert!(pacer.send(&mut event_loop, Packet { name, size: 1_000 }));
    }
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(event_loop))).is_err());
    assert_eq!(sent.entries(), [0, 2]);
}
