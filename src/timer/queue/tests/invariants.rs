//! A check of everything that must hold between two calls. It reads the whole queue, so it is too
//! slow to be a debug assertion.

use super::*;
use crate::timer::queue::entries::Location;

impl<T> TimerQueue<T> {
    pub(super) fn check_invariants(&mut self) {
        let keys = self.keys();
        let table_len = keys.last().map_or(0, |key| key.index() as usize + 1);
        let (in_heaps, in_overflow) = self.near.checked_refs();

        // For each entry, the first time at which the queue will look at a current reference to it.
        let mut reached_at = vec![Time::NEVER; table_len];
        let mut refs = self.wheel.checked_refs();
        let held_back = self.for_next_pass.iter_from(0).chain(self.for_next_turn.iter_from(0));
        refs.extend(
            in_heaps.iter().chain(held_back).map(|sorted| (sorted.entry, sorted.firing_time)),
        );
        for (entry, time) in refs {
            if self.entries.is_current(entry) {
                let first = &mut reached_at[entry.index as usize];
                *first = time.min(*first);
            }
        }

        for sorted in &in_overflow {
            let entry = self.entries.at(sorted.entry.index);
            assert_eq!(entry.location, Location::Overflow);
            assert_eq!(
                (entry.firing_time(), entry.sequence),
                (sorted.firing_time, sorted.sequence)
            );
        }

        let mut overflowed = 0;
        let mut unset = 0;
        for key in keys {
            assert!(self.entries.value(key.index()).is_some());
            let entry = self.entries.at(key.index());
            match entry.location {
                Location::Queued => {
                    assert!(reached_at[key.index() as usize] <= entry.firing_time())
                }
                Location::Overflow => overflowed += 1,
                Location::Unset => unset += 1,
                Location::FreeOrRunning => panic!("only waiting timers are listed"),
            }
        }
        assert_eq!(overflowed, in_overflow.len());
        assert_eq!(unset, self.entries.live() - self.entries.scheduled());
    }
}
