//! Runs a script's program on Linux, and in a simulation.
//!
//! After each call, both wait until all its effects have happened. So neither the simulation's seed
//! nor the machine's load decides what the next call finds.

use std::cell::RefCell;
use std::net::UdpSocket;
use std::rc::Rc;
use std::{panic, thread};

use punctual::sim::{Host, Simulation};
use punctual::task::JoinHandle;
use punctual::{Context, EventLoop, Pool};

use crate::common::{MS, PATIENCE, real_loop, run_until, turns};
use crate::program::Program;
use crate::script::{Call, Observation, Outcome};

/// A packet can cause an answer, and that answer another.
const ROUNDS: usize = 3;

/// Runs `test` on a thread that stays on one processor. Linux queues loopback packets for each
/// processor, so that thread's packets arrive in the order that it sent them.
pub(crate) fn on_one_processor(test: fn()) {
    let pool = Pool::builder().size(1).pinned().build().unwrap();
    let inherits_the_pinning = pool.pick().call(move |_| thread::spawn(test)).unwrap();
    inherits_the_pinning.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}

/// A call that has been started on a loop.
struct StartedCall {
    task: JoinHandle<()>,
    outcome: Rc<RefCell<Option<Outcome>>>,
}

impl StartedCall {
    fn new(cx: &mut Context, program: &Rc<Program>, call: Call) -> StartedCall {
        let outcome = Rc::new(RefCell::new(None));
        let program = Rc::clone(program);
        let slot = Rc::clone(&outcome);
        let task = cx.spawn(async move {
            slot.replace(Some(program.make(call).await));
        });
        StartedCall { task, outcome }
    }

    fn has_returned(&self) -> bool {
        self.outcome.borrow().is_some()
    }

    /// Cancels the call, if it has not returned.
    fn end(self) -> Outcome {
        self.task.abort();
        self.outcome.take().unwrap_or(Outcome::Blocked)
    }
}

pub(crate) struct Simulated {
    program: Rc<Program>,
    sim: Simulation,
    host: Host,
}

impl Simulated {
    pub(crate) fn new(seed: u64) -> Simulated {
        let mut sim = Simulation::new(seed);
        let host = sim.host("here").start(|_| Ok(())).unwrap();
        Simulated { program: Rc::default(), sim, host }
    }

    pub(crate) fn make(&mut self, call: Call) -> Observation {
        let started =
            self.sim.call(self.host, |cx| StartedCall::new(cx, &self.program, call)).unwrap();
        self.sim.run_for(10 * MS).unwrap();
        let outcome = self.sim.call(self.host, |_| started.end()).unwrap();
        self.sim.run_for(MS).unwrap();
        self.program.observe(outcome)
    }
}

pub(crate) struct Linux {
    program: Rc<Program>,
    event_loop: EventLoop,
    /// Sends to itself. When its datagram arrives, so has every packet that was sent before.
    marker: UdpSocket,
}

impl Linux {
    pub(crate) fn new() -> Linux {
        let marker = UdpSocket::bind("127.0.0.1:0").unwrap();
        marker.connect(marker.local_addr().unwrap()).unwrap();
        marker.set_read_timeout(Some(PATIENCE)).unwrap();
        Linux { program: Rc::default(), event_loop: real_loop(), marker }
    }

    /// `expected` decides only how long to wait for the call to return.
    pub(crate) fn make(&mut self, call: Call, expected: &Outcome) -> Observation {
        let handle = self.event_loop.handle();
        let timers_before = handle.stats().timers;
        let started = StartedCall::new(&mut self.event_loop, &self.program, call);
        self.settle();
        if *expected != Outcome::Blocked && !started.has_returned() {
            let limit = self.event_loop.now() + PATIENCE;
            while !started.has_returned() && self.event_loop.now() < limit {
                self.event_loop.run_once(Some(MS)).unwrap();
            }
            self.settle();
        }
        let outcome = started.end();
        if matches!(call, Call::Close(_)) && handle.stats().timers > timers_before {
            // The stream lingers, with a timer, until an acknowledgement that Linux has delayed.
            run_until(&mut self.event_loop, || handle.stats().timers <= timers_before);
            self.settle();
        }
        turns(&mut self.event_loop, 1);
        self.program.observe(outcome)
    }

    /// Lets the loop send what it has to, Linux deliver that, and the loop react.
    fn settle(&mut self) {
        for _ in 0..ROUNDS {
            turns(&mut self.event_loop, 2);
            self.marker.send(&[0]).unwrap();
            self.marker.recv(&mut [0]).unwrap();
        }
        turns(&mut self.event_loop, 1);
    }
}
