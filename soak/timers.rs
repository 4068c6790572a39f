//! Timers armed, moved and cancelled at random.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use punctual::{Context, Precision, TimerId};

use crate::ledger::{Debt, Fact, Ledger};
use crate::round::{Round, millis};

/// How many timers a loop can have at once. It is more than the timer queue keeps in its heap.
const PLACES: usize = 2_000;

struct Armed {
    id: TimerId,
    /// Holds the deadline and the debt until the timer fires or is cancelled.
    pending: Rc<Cell<Option<(Instant, Debt)>>>,
}

pub(crate) fn start_churn(round: &Round, random: &mut Rng) {
    for handle in round.loops.handles() {
        let round = round.clone();
        let random = random.fork();
        handle.post(move |cx| churn(cx, round, random)).unwrap();
    }
}

fn churn(cx: &mut Context, round: Round, mut random: Rng) {
    let mut places: Vec<Option<Armed>> = (0..PLACES).map(|_| None).collect();
    cx.run_every(Duration::from_millis(1), move |cx, tick| {
        assert!(Instant::now() >= tick.due, "a tick was early");
        if !round.is_on() {
            for armed in places.drain(..).flatten() {
                armed.cancel(cx);
            }
            assert!(cx.cancel(tick.id));
            return;
        }
        for _ in 0..50 {
            let place = &mut places[random.usize(..PLACES)];
            let reach = random.choice([1, 30, 2_000, 100_000_000]).unwrap();
            let when = cx.now() + millis(&mut random, 0..reach);
            match place.take() {
                Some(armed) if random.bool() => *place = Some(armed.reschedule(cx, when)),
                Some(armed) => armed.cancel(cx),
                None => *place = Some(Armed::new(cx, &round.ledger, when, &mut random)),
            }
        }
    });
}

impl Armed {
    fn new(cx: &mut Context, ledger: &Ledger, when: Instant, random: &mut Rng) -> Armed {
        let debt = ledger.owe(Fact::TimerArmed, Fact::TimerDropped);
        let pending = Rc::new(Cell::new(Some((when, debt))));
        let within = Precision::Within(millis(random, 0..10));
        let precision = random.choice([Precision::Standard, Precision::Exact, within]).unwrap();
        let shared = Rc::clone(&pending);
        let ledger = ledger.clone();
        let panics = random.u8(..) == 0;
        let id = cx.timer().precision(precision).at(when, move |_| {
            let (due, debt) = shared.take().expect("a timer fired after it was cancelled");
            assert!(Instant::now() >= due, "a timer was early");
            debt.settle(Fact::TimerFired);
            if panics {
                ledger.panic();
            }
        });
        Armed { id, pending }
    }

    fn reschedule(self, cx: &mut Context, when: Instant) -> Armed {
        let pending = self.pending.take();
        assert_eq!(cx.reschedule(self.id, when), pending.is_some());
        self.pending.set(pending.map(|(_, debt)| (when, debt)));
        self
    }

    fn cancel(self, cx: &mut Context) {
        let pending = self.pending.take();
        assert_eq!(cx.cancel(self.id), pending.is_some());
        if let Some((_, debt)) = pending {
            debt.settle(Fact::TimerCancelled);
        }
    }
}

/// Races cancels against firings. Exactly one of the two must win.
pub(crate) fn arm_remotely(round: &Round, mut random: Rng) {
    while round.is_on() {
        let handle = round.any_loop(&mut random);
        let is_decided = Arc::new(AtomicBool::new(false));
        let due = Instant::now() + millis(&mut random, 0..2);
        let decided = Arc::clone(&is_decided);
        let ledger = round.ledger.clone();
        let timer = handle.run_at(due, move |_| {
            assert!(Instant::now() >= due, "a remote timer was early");
            assert!(!decided.swap(true, SeqCst), "a remote timer fired after it was cancelled");
            ledger.note(Fact::TimerFired);
        });
        thread::sleep(millis(&mut random, 0..2));
        let Ok(timer) = timer else { continue };
        round.ledger.note(Fact::TimerArmed);
        if timer.cancel() {
            assert!(!is_decided.swap(true, SeqCst), "a remote timer was cancelled after it fired");
            round.ledger.note(Fact::TimerCancelled);
        } else if handle.call(|_| ()).is_err() {
            // The timer's closure has the other reference, until the loop has run or dropped it.
            while Arc::strong_count(&is_decided) > 1 {
                thread::yield_now();
            }
            round.ledger.note_if(Fact::TimerDropped, !is_decided.load(SeqCst));
        }
    }
}
