//! A simulation's blocking jobs. Each occupies one of its pool's threads for a while, and runs at
//! the end of that time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::pool::simulated::{BlockingLimits, SimulatedJob};
use crate::sim::network::HostId;
use crate::sim::time_queue::{QueueKey, TimeQueue};

#[derive(Default)]
pub(super) struct JobQueue {
    /// Every job, at the time that it ends.
    by_end_time: TimeQueue<(PoolKey, SimulatedJob)>,
    /// The keys of each pool's jobs, in the order that they end. A pool with no jobs has no entry.
    by_pool: BTreeMap<PoolKey, VecDeque<QueueKey>>,
}

/// One blocking pool's threads on one host.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct PoolKey {
    host: HostId,
    identity: usize,
}

impl JobQueue {
    pub(super) fn has_room(&self, host: HostId, limits: BlockingLimits) -> bool {
        let pool = PoolKey { host, identity: limits.identity };
        let accepted = self.by_pool.get(&pool).map_or(0, VecDeque::len);
        accepted < limits.max_threads.saturating_add(limits.max_waiting)
    }

    /// Adds a job that takes `duration`, from when one of its pool's threads is free.
    pub(super) fn add(
        &mut self,
        host: HostId,
        limits: BlockingLimits,
        now: Duration,
        duration: Duration,
        job: SimulatedJob,
    ) {
        let pool = PoolKey { host, identity: limits.identity };
        let keys = self.by_pool.entry(pool).or_default();
        let starts_at = if keys.len() < limits.max_threads {
            now
        } else {
            // After this job has ended, fewer are left than there are threads.
            keys[keys.len() - limits.max_threads].time
        };
        let key = self.by_end_time.add(starts_at + duration, (pool, job));
        keys.insert(keys.partition_point(|&other| other < key), key);
    }

    pub(super) fn next_time(&self) -> Option<Duration> {
        self.by_end_time.first_time()
    }

    pub(super) fn pop_due(&mut self, now: Duration) -> Option<(HostId, SimulatedJob)> {
        let (pool, job) = self.by_end_time.pop_due(now)?;
        debug_assert!(self.by_pool.contains_key(&pool), "each job is listed under its pool");
        if let Some(keys) = self.by_pool.get_mut(&pool) {
            keys.pop_front();
            if keys.is_empty() {
                self.by_pool.remove(&pool);
            }
        }
        Some((pool.host, job))
    }

    /// Removes a host's jobs, and returns them in the order that they would have run.
    pub(super) fn take_all_of(&mut self, host: HostId) -> Vec<SimulatedJob> {
        let mut keys: Vec<QueueKey> = Vec::new();
        for (pool, pool_keys) in &self.by_pool {
            if pool.host == host {
                keys.extend(pool_keys);
            }
        }
        self.by_pool.retain(|pool, _| pool.host != host);
        // The pools are in order of their addresses, which differ from run to run.
        keys.sort();

        let mut jobs = Vec::new();
        for key in keys {
            if let Some((_, job)) = self.by_end_time.remove(key) {
                jobs.push(job);
            }
        }
        jobs
    }
}
