//! The timer queue against a plain sorted model.

use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::timer::queue::packed_precision::PackedPrecision;

#[derive(Clone, Debug)]
enum Op {
    Arm {
        delay: i64,
        precision: Precision,
    },
    /// Enough timers that the wheel comes into use.
    ArmMany {
        span: i64,
    },
    /// So many at about one time that the heaps or a bucket overflow.
    ArmCluster {
        delay: i64,
        span: i64,
    },
    Reschedule {
        which: usize,
        delay: i64,
    },
    Cancel {
        which: usize,
    },
    /// Reschedules a few timers thousands of times, so that their versions wrap.
    Churn {
        which: usize,
        span: i64,
    },
    Upkeep {
        pages: usize,
    },
    /// Advances and fires. Each timer that fires does the next of `inside`.
    Pass {
        after: i64,
        inside: Vec<Op>,
        repeat: Option<i64>,
    },
}

#[derive(Clone, Copy)]
struct Timer {
    key: Key,
    precision: PackedPrecision,
    /// Its key in the model, unless it has fired or been cancelled.
    place: Option<(Time, u64)>,
}

/// Applies each operation to the queue and to a sorted map, and compares them.
///
/// A timer's value is its index in `timers`.
struct QueueAndModel {
    queue: TimerQueue<usize>,
    clock_mode: ClockMode,
    sorted: BTreeMap<(Time, u64), usize>,
    timers: Vec<Timer>,
    next_sequence: u64,
    now: Time,
}

impl QueueAndModel {
    fn after(&self, delay: i64) -> Time {
        Time(self.now.0.saturating_add(delay))
    }

    fn place(&mut self, name: usize, deadline: Time) {
        let place = (self.timers[name].precision.firing_time(deadline), self.next_sequence);
        self.next_sequence += 1;
        self.timers[name].place = Some(place);
        self.sorted.insert(place, name);
    }

    fn unplace(&mut self, name: usize) -> bool {
        self.timers[name].place.take().and_then(|place| self.sorted.remove(&place)).is_some()
    }

    fn apply(&mut self, op: &Op) {
        match *op {
            Op::Arm { delay, precision } => {
                let name = self.timers.len();
                let key = self.queue.insert(self.after(delay), precision, name);
                self.timers.push(Timer { key, precision: precision.into(), place: None });
                self.place(name, self.after(delay));
            }
            Op::ArmMany { span } => {
                for i in 0..HEAP_ONLY_TIMERS as i64 + 50 {
                    self.apply(&Op::Arm {
                        delay: scatter(i, span),
                        precision: Precision::Standard,
                    });
                }
            }
            Op::ArmCluster { delay, span } => {
                for i in 0..2_100 {
                    let precision = if i % 9 == 0 { Precision::Exact } else { Precision::Standard };
                    self.apply(&Op::Arm { delay: delay + scatter(i, span), precision });
                }
            }
            Op::Reschedule { which, delay } => {
                let name = which % self.timers.len();
                let live = self.unplace(name);
                assert_eq!(self.queue.reschedule(self.timers[name].key, self.after(delay)), live);
                if live {
                    self.place(name, self.after(delay));
                }
            }
            Op::Cancel { which } => {
                let name = which % self.timers.len();
                let expected = self.unplace(name);
                assert_eq!(self.queue.remove(self.timers[name].key), expected);
            }
            Op::Churn { which, span } => {
                for i in 0..3_000 {
                    let which = which % 10_000 + i as usize % 7;
                    self.apply(&Op::Reschedule { which, delay: scatter(i, span) });
                }
            }
            Op::Upkeep { pages } => {
                for _ in 0..pages {
                    self.queue.do_some_upkeep(self.now);
                }
            }
            Op::Pass { after, ref inside, repeat } => self.pass(after, inside, repeat),
        }
        assert_eq!(self.queue.len(), self.sorted.len());
    }

    fn pass(&mut self, after: i64, inside: &[Op], repeat: Option<i64>) {
        let first = self.sorted.keys().next().map_or(Time::NEVER, |place| place.0);
        assert!(self.queue.earliest_firing() <= first);
        let wake = self.queue.next_wake_at();
        assert!(wake == first || wake < first && matches!(self.clock_mode, ClockMode::Continuous));

        self.now = self.after(after);
        let pass = self.queue.begin_pass(self.now);
        let armed_before = self.next_sequence;
        let mut inside = inside.iter();
        loop {
            let mut due = self.sorted.range(..=(self.now, u64::MAX));
            let expected = due.find(|(place, _)| place.1 < armed_before).map(|(_, &name)| name);
            let popped = self.queue.pop(&pass);
            assert_eq!(popped.map(|(_, name)| name), expected);
            let Some((due, name)) = popped else { break };
            assert!(due.deadline <= self.now);
            self.unplace(name);
            if let Some(delay) = repeat.filter(|_| name % 3 == 0) {
                assert_eq!(
                    self.queue.put_back(due.key, name, Rearm::At(self.after(delay))),
                    Ok(())
                );
                self.place(name, self.after(delay));
            } else {
                assert!(self.queue.remove(due.key));
            }
            if let Some(op) = inside.next() {
                self.apply(op);
            }
        }
    }
}

/// Spans of every size, so that every level of the wheel is used.
fn span() -> impl Strategy<Value = i64> {
    prop_oneof![6 => 0..34u32, 1 => 34..56u32].prop_flat_map(|bits| 0..1i64 << bits)
}

fn delay() -> impl Strategy<Value = i64> {
    prop_oneof![8 => span(), 1 => span().prop_map(|n| -n), 1 => Just(0), 1 => Just(i64::MAX)]
}

fn edit() -> impl Strategy<Value = Op> {
    let within = span().prop_map(|n| Precision::Within(Duration::from_nanos(n as u64)));
    let precision = prop_oneof![Just(Precision::Standard), Just(Precision::Exact), within];
    prop_oneof![
        (delay(), precision).prop_map(|(delay, precision)| Op::Arm { delay, precision }),
        (any::<usize>(), delay()).prop_map(|(which, delay)| Op::Reschedule { which, delay }),
        any::<usize>().prop_map(|which| Op::Cancel { which }),
    ]
}

fn op() -> impl Strategy<Value = Op> {
    let pass = (span(), prop::collection::vec(edit(), 0..6), prop::option::of(delay()));
    prop_oneof![
        20 => edit(),
        10 => pass.prop_map(|(after, inside, repeat)| Op::Pass { after, inside, repeat }),
        4 => (1..40usize).prop_map(|pages| Op::Upkeep { pages }),
        2 => span().prop_map(|span| Op::ArmMany { span }),
        1 => (span(), 0..2_000i64).prop_map(|(delay, span)| Op::ArmCluster { delay, span }),
        1 => (any::<usize>(), span()).prop_map(|(which, span)| Op::Churn { which, span }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_queue_fires_what_a_sorted_list_would(
        ops in prop::collection::vec(op(), 1..100),
        clock_mode in prop_oneof![2 => Just(ClockMode::Continuous), 1 => Just(ClockMode::Jumping)],
    ) {
        let mut both = QueueAndModel {
            queue: TimerQueue::new(clock_mode),
            clock_mode,
            sorted: BTreeMap::new(),
            timers: Vec::new(),
            next_sequence: 0,
            now: Time::ZERO,
        };
        both.apply(&Op::Arm { delay: 1, precision: Precision::Standard });
        for some_ops in ops.chunks(10) {
            for op in some_ops {
                both.apply(op);
            }
            both.queue.check_invariants();
        }
        both.pass(1 << 60, &[], None);
        assert_eq!(both.queue.keys().len(), both.sorted.len());
    }
}
