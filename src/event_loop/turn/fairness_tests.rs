//! The rule of fairness, under random mixes of every way to make work.
//!
//! Callbacks take time by moving the virtual clock, which only the library itself can do.

use std::net::UdpSocket;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::event_loop::fairness::{LEAST_CALLBACKS, MOST_UNFINISHED_PASSES, SLICE};
use crate::util::lock;
use crate::{Context, EventLoop, Interest, PanicPolicy, Precision};

const US: Duration = Duration::from_micros(1);
const TURNS: usize = 8;

/// How a hog's callback is started.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    Deferred,
    Steps,
    Post,
    Timeout,
    FirstPost,
    Timer,
    PeriodicTimer,
    SlackTimer,
    RemoteTimer,
}

/// What that callback does, beyond taking time and starting itself again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Then {
    Nothing,
    Defers(usize),
    TakesSteps(usize),
}

/// Makes work without end.
#[derive(Debug)]
struct Hog {
    source: Source,
    copies: usize,
    then: Then,
    /// How long each of its callbacks, deferred closures and steps takes.
    cost: Duration,
    tally: Mutex<Tally>,
}

#[derive(Debug, Default)]
struct Tally {
    /// The time that the hog has taken since this was last read.
    time: Duration,
    closures_waiting: usize,
}

const SOURCES: [Source; 9] = {
    use Source::*;
    [Deferred, Steps, Post, Timeout, FirstPost, Timer, PeriodicTimer, SlackTimer, RemoteTimer]
};

impl Hog {
    fn random(source: Source, random: &mut fastrand::Rng) -> Arc<Hog> {
        let count = random.choice([1, 50, 500]).unwrap();
        let then = random.choice([Then::Nothing, Then::Defers(count), Then::TakesSteps(count)]);
        let most_copies = if then == Some(Then::Nothing) || count == 1 { 300 } else { 3 };
        Arc::new(Hog {
            source,
            copies: random.choice([1, most_copies]).unwrap(),
            then: then.unwrap(),
            cost: random.choice([10, 100, 700]).unwrap() * US,
            tally: Mutex::default(),
        })
    }

    fn is_urgent(&self) -> bool {
        !matches!(self.source, Source::Deferred | Source::Steps | Source::Post | Source::Timeout)
    }

    fn is_prompt_timer(&self) -> bool {
        matches!(self.source, Source::Timer | Source::PeriodicTimer | Source::RemoteTimer)
    }

    fn start(self: &Arc<Hog>, cx: &mut Context) {
        let hog = Arc::clone(self);
        if self.source == Source::PeriodicTimer {
            cx.run_every(50 * US, move |cx, _| hog.run(cx));
            return;
        }
        let again = move |cx: &mut Context| {
            if !cx.handle().is_closed() {
                hog.run(cx);
                hog.start(cx);
            }
        };
        match self.source {
            Source::Deferred => cx.defer(again),
            Source::Steps => cx.run_in_steps(move |cx| {
                again(cx);
                ControlFlow::Break(())
            }),
            Source::Post => cx.handle().post(again).unwrap(),
            Source::FirstPost => cx.handle().post_first(again).unwrap(),
            Source::Timeout => _ = cx.timer().timeout_after(Duration::ZERO, again),
            Source::Timer | Source::PeriodicTimer => _ = cx.run_after(US, again),
            Source::SlackTimer => _ = cx.timer().precision(Precision::Within(US)).after(US, again),
            Source::RemoteTimer => _ = cx.handle().run_after(US, again).unwrap(),
        }
    }

    fn run(self: &Arc<Hog>, cx: &mut Context) {
        self.take_time(cx);
        match self.then {
            Then::Nothing => {}
            Then::Defers(count) => {
                lock(&self.tally).closures_waiting += count;
                for _ in 0..count {
                    let hog = Arc::clone(self);
                    cx.defer(move |cx| {
                        lock(&hog.tally).closures_waiting -= 1;
                        hog.take_time(cx);
                    });
                }
            }
            Then::TakesSteps(mut left) => {
                let hog = Arc::clone(self);
                cx.run_in_steps(move |cx| {
                    hog.take_time(cx);
                    left -= 1;
                    let is_done = left == 0 || cx.handle().is_closed();
                    if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                });
            }
        }
    }

    fn take_time(&self, cx: &mut Context) {
        cx.shared.clock.jump_to(cx.shared.clock.now() + self.cost);
        lock(&self.tally).time += self.cost;
    }
}

/// A loop with a socket that is always ready. Its callback counts the turns that have served it.
fn loop_with_a_socket() -> (EventLoop, Arc<Mutex<usize>>) {
    let options = EventLoop::builder().virtual_time().panic_policy(PanicPolicy::Propagate);
    let mut event_loop = options.build().unwrap();
    let served = Arc::new(Mutex::new(0));
    let count = Arc::clone(&served);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let on_ready = move |cx: &mut Context, _: &UdpSocket, _| {
        *lock(&count) += 1;
        cx.shared.clock.jump_to(cx.shared.clock.now() + 50 * US);
    };
    event_loop.watch(socket, Interest::WRITE, on_ready).unwrap();
    (event_loop, served)
}

fn check(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let count = random.usize(1..=4);
    let sources = random.choose_multiple(SOURCES, count);
    let hogs: Vec<_> = sources.into_iter().map(|source| Hog::random(source, &mut random)).collect();
    let (mut event_loop, served) = loop_with_a_socket();
    for hog in &hogs {
        for _ in 0..hog.copies {
            hog.start(&mut event_loop);
        }
    }

    let longest = hogs.iter().map(|hog| hog.cost).max().unwrap();
    let slice = SLICE + LEAST_CALLBACKS as u32 * longest;
    // An ordinary source has slices for its stage, the steps that its last callbacks start,
    // what it defers, and its parked sequences.
    let most_for_ordinary = 8 * slice;
    let mut has_run = vec![false; hogs.len()];
    for turn in 1..=TURNS {
        event_loop.run_once(None).unwrap();
        assert_eq!(*lock(&served), turn, "seed {seed}");

        let times: Vec<_> =
            hogs.iter().map(|hog| std::mem::take(&mut lock(&hog.tally).time)).collect();
        let mut ordinary = 50 * US;
        for (hog, &time) in hogs.iter().zip(&times) {
            if !hog.is_urgent() {
                assert!(time <= most_for_ordinary, "seed {seed}: {time:?} for {hog:?}");
                ordinary += time;
            } else if let Then::TakesSteps(_) = hog.then {
                // Its sequences are ordinary work once they are parked.
                ordinary += 3 * slice;
            }
        }
        for (index, (hog, &time)) in hogs.iter().zip(&times).enumerate() {
            // An urgent source has a slice for each quarter of one that ordinary work has. A timer's
            // callbacks and the work that they leave count apart.
            let slices = 2 + ordinary.div_duration_f64(SLICE / 4) as u32;
            let most = 2 * slices * slice;
            assert!(time <= most, "seed {seed}: {time:?} of {most:?} for {hog:?}");
            has_run[index] |= !time.is_zero();
        }
    }
    // Timers share one queue, and a timeout waits until the loop has caught up. Either can take more
    // turns than these.
    let timers = hogs.iter().filter(|hog| hog.is_prompt_timer()).count();
    for (hog, has_run) in hogs.iter().zip(has_run) {
        let may_wait = hog.source == Source::Timeout || hog.is_prompt_timer() && timers > 1;
        assert!(has_run || may_wait, "seed {seed}: {hog:?} never ran");
    }
}

#[test]
fn no_source_has_more_than_its_share_between_two_looks_at_a_socket() {
    for seed in 0..150 {
        check(seed);
    }
}

#[test]
fn work_that_is_deferred_faster_than_it_is_done_does_not_pile_up() {
    const CLOSURES: usize = 50;
    for source in SOURCES.into_iter().filter(|&source| source != Source::Steps) {
        let tally = Mutex::default();
        let hog = Arc::new(Hog {
            source,
            copies: 1,
            then: Then::Defers(CLOSURES),
            cost: 100 * US,
            tally,
        });
        let (mut event_loop, _) = loop_with_a_socket();
        hog.start(&mut event_loop);
        for _ in 0..500 {
            event_loop.run_once(None).unwrap();
            let waiting = lock(&hog.tally).closures_waiting;
            assert!(
                waiting <= MOST_UNFINISHED_PASSES * CLOSURES,
                "{waiting} closures of {source:?}"
            );
        }
        assert!(lock(&hog.tally).time > 500 * SLICE / 2, "{source:?} did little");
    }
}

#[test]
fn a_flood_of_any_other_work_makes_a_timer_late_by_one_callback_at_most() {
    use Source::*;
    let mut random = fastrand::Rng::with_seed(1);
    for source in [Deferred, Steps, Post, Timeout, FirstPost, SlackTimer].repeat(8) {
        let hog = Hog::random(source, &mut random);
        let (mut event_loop, _) = loop_with_a_socket();
        for _ in 0..hog.copies {
            hog.start(&mut event_loop);
        }
        let longest = hog.cost.max(50 * US);
        let ticks = Arc::new(Mutex::new(0));
        let count = Arc::clone(&ticks);
        event_loop.run_every(777 * US, move |_, tick| {
            assert!(tick.late <= longest, "{:?} late beside {source:?}", tick.late);
            *lock(&count) += 1;
        });
        while *lock(&ticks) < 50 {
            event_loop.run_once(None).unwrap();
        }
    }
}

#[test]
fn timers_that_take_three_quarters_of_a_flooded_loop_are_never_held_back() {
    for (period, cost) in [(40 * US, 30 * US), (8_000 * US, 6_000 * US)] {
        let (mut event_loop, _) = loop_with_a_socket();
        let tally = Mutex::default();
        let flood =
            Hog { source: Source::Post, copies: 1_000, then: Then::Nothing, cost: US, tally };
        let flood = Arc::new(flood);
        for _ in 0..flood.copies {
            flood.start(&mut event_loop);
        }
        event_loop.run_every(period, move |cx, tick| {
            assert!(tick.late <= 50 * US, "{:?} late", tick.late);
            cx.shared.clock.jump_to(cx.shared.clock.now() + cost);
        });
        event_loop.run_after(100 * period, |cx| cx.stop());
        event_loop.run().unwrap();
    }
}
