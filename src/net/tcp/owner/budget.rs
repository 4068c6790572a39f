//! One limit on the memory that all of a server's connections hold, on whatever loops.
//!
//! A connection that ends leaves the budget at once, and its memory is freed later, in steps. So that a
//! long callback cannot pile such memory up, it is counted apart. When it passes the limit too, the budget
//! is *overrun*, and whoever adds to it frees what they can without waiting.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, Weak};

use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Limits;
use crate::platform::Socket;
use crate::util::lock;
use crate::{Handle, sys};

/// Connections are ranked by this many of their sizes' top bits, so most changes leave the rank alone.
const RANK_BITS: u32 = 6;
/// The memory of a simulated host, and of a system that does not say how much it has.
const ASSUMED_MEMORY: u64 = 16 << 30;
/// The default budget is the memory divided by this. The rest is for the program, for memory that has
/// yet to be freed, and for the kernel's socket buffers, which a container's limit counts too.
const MEMORY_PER_BUDGET: u64 = 4;

/// The most that one connection reserves for gathered sends.
const MOST_GATHERED: usize = 2 * sys::stream::PIECE;

/// The memory that the process may use. It is read once, since that opens several files, and a server may be
/// started on a running loop.
static MEMORY: LazyLock<u64> = LazyLock::new(|| sys::memory::limit().unwrap_or(ASSUMED_MEMORY));

/// A connection, as the budget knows it.
pub(in crate::net::tcp) trait Evictable: Send + Sync {
    /// Asks the connection to close, and takes it off the budget at once.
    fn evict(&self);

    /// Frees the data that other threads have left for the connection, once that has left the budget.
    fn free_data(&self);
}

/// What a server's connections hold in all, and which of them hold the most.
pub(in crate::net::tcp) struct Budget {
    limit: usize,
    total: AtomicUsize,
    /// The connections that are counted, by rank and then by id.
    holders: Mutex<BTreeMap<(usize, ConnectionId), Weak<dyn Evictable>>>,
    /// Held while evicting, so that two threads do not each close a connection for the same excess.
    evicting: Mutex<()>,
    /// The sum of every [`Unfreed`].
    unfreed: AtomicUsize,
    /// The connections that have an `Unfreed`, by their loops.
    ended: Mutex<HashMap<Handle, BTreeSet<ConnectionId>>>,
}

/// Counts the memory of a connection that has been evicted or has ended, until this is dropped.
pub(in crate::net::tcp) struct Unfreed {
    budget: Arc<Budget>,
    home: Handle,
    id: ConnectionId,
    bytes: usize,
}

impl Budget {
    /// A connection that holds less is not counted, so that keeping the rest of a small message costs no lock.
    pub(in crate::net::tcp) const LEAST_COUNTED: usize = 1 << 10;

    pub(super) fn new(limit: usize) -> Budget {
        Budget {
            limit,
            total: AtomicUsize::new(0),
            holders: Mutex::default(),
            evicting: Mutex::default(),
            unfreed: AtomicUsize::new(0),
            ended: Mutex::default(),
        }
    }

    /// The limit for a server that has not been given one. It lets one connection reach its own limits.
    pub(in crate::net::tcp) fn default_limit(listener: &Socket, limits: &Limits) -> usize {
        let memory = if listener.is_system() { *MEMORY } else { ASSUMED_MEMORY };
        let addressable = memory.min(usize::MAX as u64);
        let share = (addressable / MEMORY_PER_BUDGET) as usize;
        // Input that is being relocated has its own buffer, and a new one of twice the size.
        let for_input = limits.most_input().saturating_mul(4);
        share.max(limits.send_limit.saturating_add(for_input))
    }

    /// Notes that a connection which held `from` bytes now holds `to`.
    pub(in crate::net::tcp) fn change(
        &self,
        id: ConnectionId,
        holder: &Weak<dyn Evictable>,
        from: usize,
        to: usize,
    ) {
        let counted = |held| if held < Budget::LEAST_COUNTED { 0 } else { held };
        let from = counted(from);
        let to = counted(to);
        // A new rank and the new total appear together, or `enforce` could blame another holder.
        let mut holders = if rank(from) == rank(to) { None } else { Some(lock(&self.holders)) };
        if from != to {
            self.total.fetch_add(to.wrapping_sub(from), Relaxed);
        }
        if let Some(holders) = &mut holders {
            holders.remove(&(rank(from), id));
            if to > 0 {
                holders.insert((rank(to), id), holder.clone());
            }
        }
    }

    /// Whether there is room for output that could be written instead of being held.
    pub(in crate::net::tcp) fn has_memory_to_spare(&self) -> bool {
        self.total.load(Relaxed).saturating_add(MOST_GATHERED) <= self.limit / 2
    }

    pub(in crate::net::tcp) fn is_exceeded(&self) -> bool {
        self.total.load(Relaxed) > self.limit
    }

    pub(in crate::net::tcp) fn is_overrun(&self) -> bool {
        self.unfreed.load(Relaxed) > self.limit
    }

    /// Evicts the connections that hold the most, until the rest fit. No holder's lock may be held.
    pub(in crate::net::tcp) fn enforce(&self) {
        let mut evicted = Vec::new();
        let evicting = lock(&self.evicting);
        while let Some(largest) = self.take_largest_if_exceeded() {
            if let Some(holder) = largest.upgrade() {
                holder.evict();
                evicted.push(holder);
            }
        }
        // Freeing can take long, and other threads should not wait for it.
        drop(evicting);
        for holder in evicted {
            if self.is_overrun() {
                holder.free_data();
            }
        }
    }

    /// Takes the list of a loop's connections that have left the budget, and still hold memory.
    pub(in crate::net::tcp) fn take_ended(&self, home: &Handle) -> BTreeSet<ConnectionId> {
        lock(&self.ended).remove(home).unwrap_or_default()
    }

    fn take_largest_if_exceeded(&self) -> Option<Weak<dyn Evictable>> {
        let mut holders = lock(&self.holders);
        if !self.is_exceeded() {
            return None;
        }
        let (_, largest) = holders.pop_last()?;
        Some(largest)
    }
}

impl Unfreed {
    pub(in crate::net::tcp) fn new(budget: Arc<Budget>, home: Handle, id: ConnectionId) -> Unfreed {
        lock(&budget.ended).entry(home.clone()).or_default().insert(id);
        Unfreed { budget, home, id, bytes: 0 }
    }

    /// One connection cannot overrun the budget by itself, however large, so it is freed in steps.
    pub(in crate::net::tcp) fn set(&mut self, bytes: usize) {
        let bytes = bytes.min(self.budget.limit);
        self.budget.unfreed.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Unfreed {
    fn drop(&mut self) {
        self.set(0);
        let mut ended = lock(&self.budget.ended);
        if let Some(ids) = ended.get_mut(&self.home) {
            ids.remove(&self.id);
            if ids.is_empty() {
                ended.remove(&self.home);
            }
        }
    }
}

/// `held`, rounded down to its top [`RANK_BITS`] bits.
fn rank(held: usize) -> usize {
    let dropped = (usize::BITS - held.leading_zeros()).saturating_sub(RANK_BITS);
    held >> dropped << dropped
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    struct Account {
        id: ConnectionId,
        budget: Arc<Budget>,
        held: Mutex<usize>,
        this: Weak<dyn Evictable>,
    }

    impl Account {
        fn open(budget: &Arc<Budget>) -> Arc<Account> {
            Arc::new_cyclic(|this: &Weak<Account>| Account {
                id: ConnectionId::next(),
                budget: Arc::clone(budget),
                held: Mutex::new(0),
                this: this.clone(),
            })
        }

        fn hold(&self, bytes: usize) {
            let mut held = lock(&self.held);
            self.budget.change(self.id, &self.this, std::mem::replace(&mut held, bytes), bytes);
        }
    }

    impl Evictable for Account {
        fn evict(&self) {
            self.hold(0);
        }

        fn free_data(&self) {}
    }

    #[test]
    fn a_holder_that_is_growing_or_leaving_on_another_thread_gets_no_smaller_one_closed() {
        let budget = Arc::new(Budget::new(10_000));
        let modest = Account::open(&budget);
        let greedy = Account::open(&budget);
        modest.hold(5_000);
        thread::scope(|scope| {
            let changing = scope.spawn(|| {
                for round in 0..50_000 {
                    greedy.hold(round % 2 * 9_000);
                }
            });
            while !changing.is_finished() {
                budget.enforce();
            }
        });
        assert_eq!(*lock(&modest.held), 5_000);
    }
}
