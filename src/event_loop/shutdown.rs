//! What dropping a loop does.

use std::thread;

use super::Context;
use super::defer::Scope;
use super::guard::Kind;

/// Deferred work that always defers more would never let the loop go. It gets this many rounds.
const DEFERRED_ROUNDS: usize = 64;

impl Context {
    pub(super) fn shut_down(&mut self) {
        self.shared.queue.close();
        self.settle();
        while self.shared.queue.len() + self.tasks.len() > 0 {
            self.run_tasks(|_| ());
            self.settle();
        }
        self.run_shutdown_hooks();

        self.local.close();
        self.discard_deferred();
        for key in self.watches.keys() {
            let watch = self.remove_watch(key);
            self.discard(watch);
        }
        for key in self.timers.keys() {
            self.contain(|cx| cx.remove_timer(key));
        }
        while let Some(value) = self.storage.pop() {
            self.discard(value);
        }

        if !thread::panicking() {
            self.guard.propagate();
        }
    }

    fn run_shutdown_hooks(&mut self) {
        loop {
            while let Some(mut hook) = self.shutdown_hooks.pop_front() {
                self.run_job(Kind::ShutdownHook, &mut *hook);
                self.settle();
            }
            for _ in 0..DEFERRED_ROUNDS {
                if !self.give_up_on_replies() {
                    break;
                }
                self.settle();
            }
            if self.shutdown_hooks.is_empty() {
                return;
            }
        }
    }

    fn settle(&mut self) {
        for _ in 0..DEFERRED_ROUNDS {
            self.run_deferred(Scope::Later, |_| ());
        }
    }
}
