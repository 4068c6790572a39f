//! How much of a loop's time each connection takes.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::net::tcp::id::ConnectionId;
use crate::platform;

/// Times the callbacks of a loop's connections, while any rebalancer asks it to.
#[derive(Default)]
pub(super) struct Profiler {
    profiles: RefCell<Vec<Weak<RefCell<Profile>>>>,
}

/// A profile that is being recorded. Dropping this stops the recording.
pub(in crate::net::tcp) struct Profiling(Rc<RefCell<Profile>>);

/// The time that each connection has taken since a rebalancer started to record it.
pub(in crate::net::tcp) struct Profile {
    pub(in crate::net::tcp) since: Instant,
    pub(in crate::net::tcp) work: BTreeMap<ConnectionId, Duration>,
    pub(in crate::net::tcp) total: Duration,
}

impl Profiler {
    pub(super) fn start(&self) -> Profiling {
        let profile =
            Profile { since: platform::now(), work: BTreeMap::new(), total: Duration::ZERO };
        let profile = Rc::new(RefCell::new(profile));
        self.profiles.borrow_mut().push(Rc::downgrade(&profile));
        Profiling(profile)
    }

    /// Runs `work`, and adds its time to connection `id` in each profile. With none, no clock is read.
    #[inline]
    pub(super) fn measure<R>(&self, id: ConnectionId, work: impl FnOnce() -> R) -> R {
        let started = if self.profiles.borrow().is_empty() { None } else { Some(platform::now()) };
        let result = work();
        if let Some(started) = started {
            self.add(id, platform::now() - started);
        }
        result
    }

    fn add(&self, id: ConnectionId, work: Duration) {
        let mut profiles = self.profiles.borrow_mut();
        profiles.retain(|profile| profile.strong_count() > 0);
        for profile in profiles.iter().filter_map(Weak::upgrade) {
            let mut profile = profile.borrow_mut();
            profile.total += work;
            *profile.work.entry(id).or_default() += work;
        }
    }
}

impl Profiling {
    pub(in crate::net::tcp) fn finish(self) -> Profile {
        let mut profile = self.0.borrow_mut();
        Profile { work: mem::take(&mut profile.work), ..*profile }
    }
}
