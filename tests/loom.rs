//! Posting, waking and closing under every interleaving, on the real queue's code.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "the model does not use all of it")]
#[path = "../src/event_loop/queue.rs"]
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
use queue::{Lane, Queue, Wake};

/// An edge-triggered eventfd. Loom reports a wait that nothing ends as a deadlock.
#[derive(Clone, Default)]
struct Doorbell(Arc<(Mutex<bool>, Condvar)>);

impl Wake for Doorbell {
    fn wake(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_one();
    }
}

#[derive(Clone)]
struct Model {
    queue: Arc<Queue<u8, Doorbell>>,
    bell: Doorbell,
}

impl Model {
    fn check(scenario: fn(Model)) {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound = Some(3);
        builder.check(move || {
            let bell = Doorbell::default();
            scenario(Model { queue: Arc::new(Queue::new(bell.clone())), bell });
        });
    }

    /// Posts from a new thread, which returns the tasks that were accepted.
    fn post(&self, lane: Lane, tasks: &'static [u8]) -> thread::JoinHandle<Vec<u8>> {
        let queue = Arc::clone(&self.queue);
        let accepted = move |&task: &u8| queue.push(lane, usize::MAX, task, |task| task).is_ok();
        thread::spawn(move || tasks.iter().copied().filter(accepted).collect())
    }

    fn sleep(&self) {
        if self.queue.try_sleep() {
            let mut rung = self.bell.0.0.lock().unwrap();
            while !std::mem::take(&mut *rung) {
                rung = self.bell.0.1.wait(rung).unwrap();
            }
            drop(rung);
            self.queue.woke();
        }
    }

    fn take(&self) -> Vec<u8> {
        let (mut first, mut normal) = (VecDeque::new(), VecDeque::new());
        self.queue.take(Lane::Normal, &mut normal);
        if self.queue.has_first() {
            self.queue.take(Lane::First, &mut first);
        }
        first.into_iter().chain(normal).collect()
    }

    fn run(&self, count: usize) -> Vec<u8> {
        let mut ran = Vec::new();
        while ran.len() < count {
            self.sleep();
            ran.extend(self.take());
        }
        ran
    }
}

#[test]
fn no_task_is_left_waiting() {
    Model::check(|model| {
        let posters = [model.post(Lane::Normal, &[1, 2]), model.post(Lane::First, &[3])];
        let mut ran = model.run(3);
        posters.into_iter().for_each(|poster| _ = poster.join().unwrap());
        ran.retain(|&task| task != 3);
        assert_eq!(ran, [1, 2]);
    });
}

#[test]
fn a_wait_that_ends_by_itself_loses_no_wake_up() {
    Model::check(|model| {
        let poster = model.post(Lane::Normal, &[1, 2]);
        if model.queue.try_sleep() {
            model.queue.woke();
        }
        assert_eq!(model.run(2), poster.join().unwrap());
    });
}

#[test]
fn exactly_the_accepted_tasks_run_when_the_queue_closes() {
    Model::check(|model| {
        let poster = model.post(Lane::Normal, &[1, 2, 3]);
        let mut ran = model.run(1);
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
