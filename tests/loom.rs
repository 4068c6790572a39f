//! Posting, waking, busy polling and closing under every interleaving, on the real queue's code.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "the model does not use all of it")]
#[path = "../src/event_loop/post_queue.rs"]
mod queue;

mod sync {
    pub(crate) use loom::sync::Mutex;
    pub(crate) use loom::sync::atomic::AtomicBool;

    pub(crate) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
        mutex.lock().unwrap()
    }
}

use std::collections::VecDeque;
use std::sync::Arc;

use loom::sync::{Condvar, Mutex};
use loom::thread;
use queue::{Lane, PostQueue, Wake};

/// An edge-triggered eventfd. Loom reports a wait that nothing ends as a deadlock.
#[derive(Clone, Default)]
struct Doorbell(Arc<Bell>);

#[derive(Default)]
struct Bell {
    has_rung: Mutex<bool>,
    ringing: Condvar,
}

impl Wake for Doorbell {
    fn wake(&self) {
        *self.0.has_rung.lock().unwrap() = true;
        self.0.ringing.notify_one();
    }
}

impl Doorbell {
    fn wait(&self) {
        let mut has_rung = self.0.has_rung.lock().unwrap();
        while !*has_rung {
            has_rung = self.0.ringing.wait(has_rung).unwrap();
        }
        *has_rung = false;
    }

    fn has_rung(&self) -> bool {
        *self.0.has_rung.lock().unwrap()
    }
}

#[derive(Clone)]
struct Model {
    queue: Arc<PostQueue<u8, Doorbell>>,
    bell: Doorbell,
}

impl Model {
    fn check(scenario: fn(Model)) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(move || {
            let bell = Doorbell::default();
            scenario(Model { queue: Arc::new(PostQueue::new(bell.clone())), bell });
        });
    }

    /// Posts from a new thread, which returns the tasks that were accepted.
    fn post(&self, lane: Lane, tasks: &'static [u8]) -> thread::JoinHandle<Vec<u8>> {
        let queue = Arc::clone(&self.queue);
        thread::spawn(move || {
            let mut accepted = Vec::new();
            for &task in tasks {
                if queue.push(lane, usize::MAX, task, |task| task).is_ok() {
                    accepted.push(task);
                }
            }
            accepted
        })
    }

    fn sleep(&self) {
        if self.queue.try_sleep() {
            self.bell.wait();
            self.queue.end_sleep();
        }
    }

    /// Spins until there is work. Loom reports a spin that nothing ends as having too many branches.
    fn busy_poll(&self) {
        if self.queue.try_poll() {
            while self.queue.is_still_idle() {
                thread::yield_now();
            }
        }
    }

    fn take(&self) -> Vec<u8> {
        let mut first = VecDeque::new();
        let mut normal = VecDeque::new();
        self.queue.take(Lane::Normal, &mut normal);
        if self.queue.has_first() {
            self.queue.take(Lane::First, &mut first);
        }
        first.into_iter().chain(normal).collect()
    }

    /// Takes `count` tasks, and calls `wait` before each look.
    fn run(&self, count: usize, wait: fn(&Model)) -> Vec<u8> {
        let mut ran = Vec::new();
        while ran.len() < count {
            wait(self);
            ran.extend(self.take());
        }
        ran
    }
}

#[test]
fn no_task_is_left_waiting() {
    Model::check(|model| {
        let posters = [model.post(Lane::Normal, &[1, 2]), model.post(Lane::First, &[3])];
        let mut ran = model.run(3, Model::sleep);
        for poster in posters {
            _ = poster.join().unwrap();
        }
        ran.retain(|&task| task != 3);
        assert_eq!(ran, [1, 2]);
    });
}

#[test]
fn a_wait_that_ends_by_itself_loses_no_wake_up() {
    Model::check(|model| {
        let poster = model.post(Lane::Normal, &[1, 2]);
        if model.queue.try_sleep() {
            model.queue.end_sleep();
        }
        assert_eq!(model.run(2, Model::sleep), poster.join().unwrap());
    });
}

#[test]
fn exactly_the_accepted_tasks_run_when_the_queue_closes() {
    Model::check(|model| {
        let poster = model.post(Lane::Normal, &[1, 2, 3]);
        let mut ran = model.run(1, Model::sleep);
        model.queue.close();
        ran.extend(model.take());
        assert_eq!(ran, poster.join().unwrap());
    });
}

#[test]
fn a_stop_always_ends_the_sleep() {
    Model::check(|model| {
        let queue = Arc::clone(&model.queue);
        let stopper = thread::spawn(move || queue.request_stop());
        model.sleep();
        stopper.join().unwrap();
        assert!(model.queue.take_stop());
    });
}

#[test]
fn a_polling_loop_sees_every_post_without_being_woken() {
    Model::check(|model| {
        let poster = model.post(Lane::Normal, &[1, 2]);
        assert_eq!(model.run(2, Model::busy_poll), poster.join().unwrap());
        assert!(!model.bell.has_rung());
    });
}

#[test]
fn a_poll_that_gives_way_to_a_sleep_loses_no_wake_up() {
    Model::check(|model| {
        let poster = model.post(Lane::Normal, &[1, 2]);
        // The time for polling runs out, and nothing tells the queue.
        if model.queue.try_poll() && model.queue.is_still_idle() {
            model.sleep();
        }
        assert_eq!(model.run(2, Model::sleep), poster.join().unwrap());
    });
}

#[test]
fn a_stop_always_ends_the_poll() {
    Model::check(|model| {
        let queue = Arc::clone(&model.queue);
        let stopper = thread::spawn(move || queue.request_stop());
        model.busy_poll();
        stopper.join().unwrap();
        assert!(model.queue.take_stop());
    });
}
