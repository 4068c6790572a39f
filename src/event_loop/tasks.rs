//! Running the tasks that other threads have posted.

use std::collections::VecDeque;

use super::Context;
use super::guard::Kind;
use super::handle::Task;
use super::queue::{BATCH, Lane};

/// After this many batches of `First` tasks in a row, one normal task runs, so it cannot starve.
const MAX_OVERTAKES: u32 = 64;

/// Tasks taken from the queue and not yet run.
#[derive(Default)]
pub(super) struct InHand {
    first: VecDeque<Task>,
    normal: VecDeque<Task>,
    overtakes: u32,
}

impl InHand {
    pub(super) fn len(&self) -> usize {
        self.first.len() + self.normal.len()
    }
}

impl Context {
    /// Runs up to a batch of tasks, and `between` after each.
    #[inline]
    pub(super) fn run_tasks(&mut self, between: impl Fn(&mut Context)) {
        if self.tasks.normal.is_empty() {
            self.shared.queue.take(Lane::Normal, &mut self.tasks.normal);
        }
        for _ in 0..BATCH {
            let Some(task) = self.next_task() else { break };
            self.run_task(task);
            between(self);
        }
    }

    /// Runs waiting `First` tasks while `budget` lasts. Other threads arm timers through them, so
    /// they cannot wait for the end of an I/O batch.
    #[cold]
    pub(super) fn run_first_tasks(&mut self, budget: &mut usize, between: impl Fn(&mut Context)) {
        if self.tasks.first.is_empty() {
            self.shared.queue.take(Lane::First, &mut self.tasks.first);
        }
        while *budget > 0
            && let Some(task) = self.tasks.first.pop_front()
        {
            *budget -= 1;
            self.run_task(task);
            between(self);
        }
        self.shared.meters.tasks_in_hand.set(self.tasks.len());
    }

    #[inline]
    fn run_task(&mut self, mut task: Task) {
        self.shared.meters.tasks_in_hand.set(self.tasks.len());
        self.run_job(Kind::Task, &mut *task);
    }

    #[inline]
    fn next_task(&mut self) -> Option<Task> {
        let (tasks, queue) = (&mut self.tasks, &self.shared.queue);
        if queue.has_first() && tasks.first.is_empty() && tasks.overtakes < MAX_OVERTAKES {
            queue.take(Lane::First, &mut tasks.first);
            tasks.overtakes += 1;
        }
        if !tasks.first.is_empty() {
            return tasks.first.pop_front();
        }
        tasks.overtakes = 0;
        tasks.normal.pop_front()
    }
}
