//! A pacer's lanes and frames, on virtual time.
#![cfg(feature = "pace")]

mod common;

use std::time::Duration;

use common::*;
use punctual::pace::{DropReason, Lane, Pacer, PacerBuilder, Rate, WhenFull};
use punctual::{EventLoop, Payload};

#[derive(Clone, Copy, Debug, PartialEq)]
struct Packet {
    frame: u32,
    size: usize,
}

impl Payload for Packet {
    fn size(&self) -> usize {
        self.size
    }
}

struct Rig {
    event_loop: EventLoop,
    pacer: Pacer<Packet>,
    sent: Log<(u32, Duration)>,
    /// Each frame, its lane, how many packets it had, and why.
    dropped: Log<(u32, Lane, usize, DropReason)>,
}

/// A thousand bytes take a millisecond.
fn options() -> PacerBuilder {
    Pacer::builder(Rate::bits_per_second(8_000_000))
}

/// Room for that many packets of a thousand bytes.
fn room(packets: usize) -> PacerBuilder {
    options().queue_limit(packets * 1_064)
}

impl Rig {
    fn new(options: PacerBuilder) -> Rig {
        let mut event_loop = virtual_loop();
        let sent = Log::new();
        let dropped = Log::new();
        let start = event_loop.now();
        let sink = with!(sent => move |cx: &mut punctual::Context, it: Packet| sent.push((it.frame, cx.now() - start)));
        let pacer = options.build(&mut event_loop, sink);
        pacer.on_dropped(with!(dropped => move |_, it| dropped.push((it.packets[0].frame, it.lane, it.packets.len(), it.reason))));
        Rig { event_loop, pacer, sent, dropped }
    }

    fn send(&mut self, lane: i8, frame: u32, packets: usize) -> bool {
        self.pacer
            .lane(Lane(lane))
            .send_frame(&mut self.event_loop, vec![Packet { frame, size: 1_000 }; packets])
    }

    fn finish(&mut self) -> Vec<u32> {
        run_for(&mut self.event_loop, 100 * SECOND);
        self.sent.entries().iter().map(|it| it.0).collect()
    }
}

#[test]
fn a_higher_lane_waits_for_one_packet_at_most_and_shares_the_rate() {
    let mut rig = Rig::new(options());
    rig.send(-1, 9, 1);
    rig.send(0, 0, 4);
    run_for(&mut rig.event_loop, MS + MS / 4);
    rig.send(1, 1, 1);
    rig.send(2, 2, 1);
    assert_eq!(rig.finish(), [0, 0, 2, 1, 0, 0, 9]);
    assert!(rig.sent.entries().iter().map(|it| it.1).eq((0..7).map(|it| it * MS)));
}

#[test]
fn a_higher_lane_holds_nothing_up_before_its_own_time() {
    let mut rig = Rig::new(options());
    let later = rig.event_loop.now() + MS + MS / 2;
    rig.pacer.lane(Lane(1)).send_at(&mut rig.event_loop, later, Packet { frame: 1, size: 1_000 });
    rig.send(0, 0, 3);
    assert_eq!(rig.finish(), [0, 0, 1, 0]);
}

#[test]
fn a_frame_that_does_not_fit_is_refused_whole_and_reported_later() {
    let mut rig = Rig::new(room(5));
    assert_eq!(
        [rig.send(0, 0, 3), rig.send(0, 1, 3), rig.send(0, 2, 2), rig.send(0, 3, 0)],
        [true, false, true, true]
    );
    assert_eq!(rig.dropped.len(), 0);
    assert_eq!(rig.finish(), [0, 0, 0, 2, 2]);
    assert_eq!(rig.dropped.entries(), [(1, Lane(0), 3, DropReason::Full)]);
    assert_eq!(rig.pacer.stats().dropped_full, 3);
}

#[test]
fn a_frame_that_has_begun_is_finished_however_full_the_queue_and_however_old() {
    let mut rig = Rig::new(room(8).when_full(WhenFull::DropOldest).max_age(2 * MS));
    rig.send(0, 0, 5);
    rig.send(0, 1, 3);
    run_for(&mut rig.event_loop, MS / 2);
    assert_eq!([rig.send(0, 2, 5), rig.send(0, 3, 2)], [false, true]);
    assert_eq!(rig.finish(), [0; 5]);
    let reasons: Vec<_> = rig.dropped.entries().iter().map(|it| (it.0, it.3)).collect();
    assert_eq!(reasons, [(2, DropReason::Full), (1, DropReason::Full), (3, DropReason::TooOld)]);
}

#[test]
fn a_full_queue_makes_room_for_a_higher_lane_and_never_at_its_expense() {
    for (rule, survivor) in [(WhenFull::DropNewest, 0), (WhenFull::DropOldest, 1)] {
        let mut rig = Rig::new(room(4).when_full(rule));
        assert!(rig.send(0, 0, 2) && rig.send(0, 1, 2) && rig.send(1, 2, 2));
        assert!(!rig.send(0, 3, 3) && !rig.send(-1, 4, 1));
        assert_eq!(rig.finish(), [2, 2, survivor, survivor]);
    }
}

#[test]
fn by_default_a_higher_lane_gets_into_a_full_queue_and_pushes_nothing_out() {
    let mut rig = Rig::new(room(4));
    assert!(rig.send(0, 0, 2) && rig.send(0, 1, 2) && rig.send(1, 2, 3));
    assert!(!rig.send(1, 3, 2) && !rig.send(0, 4, 1) && !rig.send(-1, 5, 1));
    assert_eq!(rig.finish(), [2, 2, 2, 0, 0, 1, 1]);
    assert!(rig.dropped.entries().iter().map(|it| it.0).eq([3, 4, 5]));
}

#[test]
fn every_frame_is_sent_whole_or_reported_whatever_is_asked() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rule =
            [WhenFull::Refuse, WhenFull::DropNewest, WhenFull::DropOldest][random.usize(..3)];
        let mut rig = Rig::new(
            room(20).when_full(rule).max_age(MS * random.u32(1..30)).burst(random.usize(..4_000)),
        );
        let mut frames = Vec::new();
        for frame in 0..40 {
            let packets: Vec<_> = (0..random.usize(1..9))
                .map(|_| Packet { frame, size: random.usize(..1_500) })
                .collect();
            frames.push(packets.len());
            let when = rig.event_loop.now() + MS * random.u32(..3);
            rig.pacer.lane(Lane(random.i8(-1..2))).send_frame_at(
                &mut rig.event_loop,
                when,
                packets,
            );
            run_for(&mut rig.event_loop, US * random.u32(..4_000));
        }
        let sent = rig.finish();
        for (frame, len) in (0..).zip(frames) {
            let dropped =
                rig.dropped.entries().iter().filter(|it| it.0 == frame).map(|it| it.2).sum();
            let outcome = (sent.iter().filter(|&&it| it == frame).count(), dropped);
            assert!(outcome == (len, 0) || outcome == (0, len), "seed {seed}");
        }
        assert_eq!(rig.pacer.stats().queued_bytes, 0);
    }
}
