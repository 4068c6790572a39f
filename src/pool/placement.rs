//! Which loop gets the next piece of work. Time and load are arguments.

use std::time::{Duration, Instant};

/// The share of a loop's spare capacity that one pick is assumed to use, until the loop's load
/// shows the true cost.
const PICK_COST: f64 = 0.02;
/// The count of recent picks halves in this time, which is about as fast as their work shows in the
/// load.
const HALF_LIFE: Duration = Duration::from_millis(250);
/// A loop that has not waited for this long has nothing to spare, whatever its load says so far.
const STUCK_TIME: Duration = Duration::from_millis(50);
/// The spare capacity of a full loop. It is above zero, so that loops which are all full share the
/// work.
const LEAST_SPARE: f64 = 0.01;

/// Remembers recent picks, so that a burst of work is spread before it shows in any loop's load.
#[derive(Debug)]
pub(super) struct Placement {
    /// For each loop, a count of its picks that decays with time.
    recent_picks: Vec<f64>,
    last_pick: Instant,
}

/// A running loop, as it is at the time of a pick.
#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    /// The share of its time that the loop is busy, from 0 to 1.
    pub(super) load: f64,
    /// How long ago the loop last waited.
    pub(super) busy_for: Duration,
}

impl Placement {
    pub(super) fn new(loops: usize, now: Instant) -> Placement {
        Placement { recent_picks: vec![0.0; loops], last_pick: now }
    }

    /// Returns the index of the best of `loops`, or the first of several that are equal. A stopped
    /// loop is `None`, and is picked only if all are.
    pub(super) fn pick(
        &mut self,
        loops: impl Iterator<Item = Option<Candidate>>,
        now: Instant,
    ) -> usize {
        let decay = (-(now - self.last_pick).div_duration_f64(HALF_LIFE)).exp2();
        for picks in &mut self.recent_picks {
            *picks *= decay;
        }
        self.last_pick = now;

        let mut best = 0;
        let mut lowest_cost = f64::INFINITY;
        for (index, (candidate, picks)) in loops.zip(&self.recent_picks).enumerate() {
            let Some(candidate) = candidate else { continue };
            let cost = (1.0 + picks * PICK_COST) / candidate.spare_capacity();
            if cost < lowest_cost {
                best = index;
                lowest_cost = cost;
            }
        }
        self.recent_picks[best] += 1.0;
        best
    }
}

impl Candidate {
    fn spare_capacity(self) -> f64 {
        if self.busy_for >= STUCK_TIME { LEAST_SPARE } else { (1.0 - self.load).max(LEAST_SPARE) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(load: f64) -> Option<Candidate> {
        Some(Candidate { load, busy_for: Duration::ZERO })
    }

    /// How many of `picks` picks, made `gap_ms` apart, go to each loop.
    fn spread<const N: usize>(loops: [Option<Candidate>; N], picks: u32, gap_ms: u64) -> [u32; N] {
        let start = Instant::now();
        let mut placement = Placement::new(N, start);
        let mut counts = [0; N];
        for pick in 0..picks {
            let now = start + Duration::from_millis(gap_ms) * pick;
            counts[placement.pick(loops.into_iter(), now)] += 1;
        }
        counts
    }

    #[test]
    fn a_burst_over_idle_loops_lands_evenly() {
        assert_eq!(spread([loaded(0.0), loaded(0.001), loaded(0.0)], 300, 0), [100; 3]);
    }

    #[test]
    fn a_trickle_goes_to_the_least_loaded_loop() {
        assert_eq!(spread([loaded(0.6), loaded(0.2), loaded(0.5)], 100, 20), [0, 100, 0]);
    }

    #[test]
    fn a_large_burst_is_shared_by_spare_capacity() {
        let [busy, idle] = spread([loaded(0.5), loaded(0.0)], 3_000, 0);
        assert!((950..1_000).contains(&busy), "{busy} and {idle}");
    }

    #[test]
    fn a_stuck_loop_is_avoided_before_its_load_shows() {
        let stuck = Some(Candidate { load: 0.06, busy_for: Duration::from_millis(60) });
        assert_eq!(spread([stuck, loaded(0.5)], 1_000, 1), [0, 1_000]);
    }

    #[test]
    fn full_loops_share_the_work_and_closed_ones_get_none() {
        assert_eq!(spread([None, loaded(1.0), loaded(1.0)], 100, 0), [0, 50, 50]);
    }
}
