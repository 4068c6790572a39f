//! The chain of timers, while a peer on the other core sends more than the loop can handle.

pub mod tcp;
pub mod udp;

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use punctual::EventLoop;

use super::chain::{Chain, IN_CALLBACKS, LONG_DELAYS, Watches, late_at_most};
use crate::measure::work_until;
use crate::peers::{self, Scenario, chain_of_sleeps, chain_on_a_timerfd, tokio_runtime};
use crate::row::Bound::AtLeast;
use crate::row::{Results, Sample, Target, sample, target};

/// What a contender does: it runs the chain, and calls `handle` with each message.
struct Flood {
    chain: Rc<Chain>,
    message_size: usize,
    work: Duration,
    handled: Cell<usize>,
}

impl Flood {
    fn new(links: usize, message_size: usize, work: Duration) -> Result<Rc<Flood>> {
        let chain = Chain::new(links, LONG_DELAYS, Watches::NONE)?;
        Ok(Rc::new(Flood { chain, message_size, work, handled: Cell::new(0) }))
    }

    fn handle(&self, message: &[u8]) {
        let end = Instant::now() + self.work;
        assert_eq!(message.len(), self.message_size, "a message changed size");
        self.handled.update(|handled| handled + 1);
        work_until(end);
    }

    /// The messages a second, under the name `rate`, and the share of the time that they took.
    fn throughput(&self, rate: &str) -> Result<Sample> {
        ensure!(self.handled.get() > 0, "the flood never arrived");
        let per_second = 1e9 / self.chain.stopwatch().nanos_each(self.handled.get());
        let working = 100.0 * per_second * self.work.as_secs_f64();
        Ok(sample([(rate, per_second), (IN_CALLBACKS, working)]))
    }

    fn sample(&self, rate: &str) -> Result<Sample> {
        let throughput = self.throughput(rate)?;
        Ok([self.chain.sample()?, throughput, self.chain.percentiles()].concat())
    }

    fn run_on_punctual(&self, event_loop: EventLoop) -> Result<()> {
        peers::punctual_on(event_loop, Rc::clone(&self.chain))
    }

    /// Runs the chain in one task, and `read` in another.
    fn run_on_tokio(&self, read: impl Future<Output = Result<()>> + 'static) -> Result<()> {
        tokio::task::LocalSet::new().block_on(&tokio_runtime()?, async {
            let (mut tasks, chain) = (tokio::task::JoinSet::new(), Rc::clone(&self.chain));
            tasks.spawn_local(async move {
                let first = chain.start().context("no timer")?;
                chain_of_sleeps(first, &*chain, |when| tokio::time::sleep_until(when.into())).await;
                Ok(())
            });
            tasks.spawn_local(read);
            tasks.join_next().await.context("no task")??
        })
    }

    /// Runs the chain on a timerfd as the main future, and `read` in a task.
    fn run_on_tokio_with_a_timerfd(
        &self,
        read: impl Future<Output = Result<()>> + 'static,
    ) -> Result<()> {
        tokio::task::LocalSet::new().block_on(&tokio_runtime()?, async {
            tokio::select! {
                result = chain_on_a_timerfd(&*self.chain) => result,
                ended = tokio::task::spawn_local(read) => ended?,
            }
        })
    }
}

/// One contender's lateness, and a check that it was busy: an idle loop is easily on time.
fn targets(row: &str, results: &Results, name: &str, p50: f64) -> Vec<Target> {
    let working = results.median(row, name, IN_CALLBACKS);
    vec![
        late_at_most(row, results, name, "p50 µs", p50),
        late_at_most(row, results, name, "p90 µs", 25.0),
        target(&format!("{name}: {IN_CALLBACKS}"), working, AtLeast(75.0)),
    ]
}
