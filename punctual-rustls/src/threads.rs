//! Threads for work that must stay off the loop, and the limit on how much may wait for them.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use punctual::{BlockingPool, HostLocal};

#[derive(Clone, Debug)]
pub(crate) enum Threads {
    /// This is looked up for each use, since one `TlsServer` may serve on several simulated hosts.
    Default(&'static HostLocal<LimitedPool>),
    Own(Arc<LimitedPool>),
}

#[derive(Debug)]
pub(crate) struct LimitedPool {
    /// What the threads do, as a refusal names it.
    work: &'static str,
    /// It has no limit of its own. Refusing the later steps of a handshake would waste its signature,
    /// and a connection has only one job at a time.
    pool: BlockingPool,
    limit: usize,
    admitted: AtomicUsize,
}

/// Counts a job against the limit, until it is dropped.
#[derive(Debug)]
pub(crate) struct Permit(Arc<LimitedPool>);

impl Threads {
    pub(crate) fn pool(&self) -> BlockingPool {
        self.get().pool.clone()
    }

    pub(crate) fn admit(&self) -> io::Result<Permit> {
        let shared = self.get();
        let LimitedPool { work, limit, .. } = *shared;
        let before = shared.admitted.fetch_add(1, Relaxed);
        // On a refusal, dropping it undoes the count.
        let permit = Permit(shared);
        if before >= limit {
            let message = format!("{limit} {work} are waiting or running already");
            return Err(io::Error::new(ErrorKind::WouldBlock, message));
        }
        Ok(permit)
    }

    fn get(&self) -> Arc<LimitedPool> {
        match self {
            Threads::Default(default) => default.get(),
            Threads::Own(own) => Arc::clone(own),
        }
    }
}

impl LimitedPool {
    pub(crate) fn new(work: &'static str, threads: usize, waiting: usize) -> io::Result<Self> {
        let pool = BlockingPool::background(threads, usize::MAX)?;
        Ok(LimitedPool { work, pool, limit: threads.saturating_add(waiting), admitted: 0.into() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.admitted.fetch_sub(1, Relaxed);
    }
}
