//! A set of loops to spread work over.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::placement::{Candidate, Placement};
use crate::Handle;
use crate::util::lock;

/// A set of loops to spread work over.
///
/// Make one with `into()` from a `&Pool` or a [`Handle`], or from any handles with
/// [`new`](Self::new). Servers take one to say where their sessions run.
///
/// Unlike a [`Pool`](crate::Pool), it does not own its loops: it does not keep them running, and
/// dropping it does not stop them. So it can be cloned into callbacks and sent to any thread.
/// Clones share the record of recent [picks](Self::pick).
///
/// # Examples
///
/// Keeping one loop of a pool free of general work:
///
/// ```
/// use punctual::{LoopGroup, Pool};
///
/// let pool = Pool::new(3)?;
/// let (reserved, others) = pool.handles().split_first().unwrap();
/// let workers = LoopGroup::new(others.iter().cloned())?;
///
/// let ran_on = workers.pick().call(|cx| cx.handle())?;
/// assert_ne!(&ran_on, reserved);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LoopGroup {
    handles: Arc<[Handle]>,
    placement: Arc<Mutex<Placement>>,
}

impl LoopGroup {
    /// Groups any loops.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if there are none.
    pub fn new(handles: impl IntoIterator<Item = Handle>) -> io::Result<LoopGroup> {
        let handles: Arc<[Handle]> = handles.into_iter().collect();
        if handles.is_empty() {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "at least one loop is needed"));
        }
        Ok(LoopGroup::from_handles(handles))
    }

    /// Every loop of the group.
    pub fn handles(&self) -> &[Handle] {
        &self.handles
    }

    /// Chooses the least loaded loop.
    ///
    /// Recent picks count as load, so a burst is spread before it shows. A loop that is stuck is
    /// avoided, and one that is stopped is picked only if all are.
    pub fn pick(&self) -> &Handle {
        let candidates = self.handles.iter().map(|handle| {
            if handle.is_stopped() {
                return None;
            }
            Some(Candidate { load: handle.load(), busy_for: handle.busy_for() })
        });
        let index = lock(&self.placement).pick(candidates, load_time(&self.handles));
        &self.handles[index]
    }

    fn from_handles(handles: Arc<[Handle]>) -> LoopGroup {
        debug_assert!(!handles.is_empty(), "a group always has a loop to pick");
        let placement = Placement::new(handles.len(), load_time(&handles));
        LoopGroup { handles, placement: Arc::new(Mutex::new(placement)) }
    }
}

/// Reads the clock by which these loops' loads are measured. That is a simulation's if they are
/// simulated, whoever asks.
fn load_time(handles: &[Handle]) -> Instant {
    let first = &handles[0];
    first.instant_of(first.real_time())
}

impl From<Handle> for LoopGroup {
    fn from(handle: Handle) -> LoopGroup {
        LoopGroup::from_handles(Arc::new([handle]))
    }
}

impl From<&Handle> for LoopGroup {
    fn from(handle: &Handle) -> LoopGroup {
        handle.clone().into()
    }
}

impl From<&LoopGroup> for LoopGroup {
    fn from(group: &LoopGroup) -> LoopGroup {
        group.clone()
    }
}
