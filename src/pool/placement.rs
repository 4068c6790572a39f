//! Which loop gets the next piece of work. Time and load are arguments.

use std::time::{Duration, Instant};

/// A pick is taken to use this much of a loop's spare capacity, until its load shows the truth.
const PICK_COST: f64 = 0.02;
/// Picks fade by half in this time, about as fast as load takes them in.
const HALF_LIFE: Duration = Duration::from_millis(250);
/// A loop that has not waited for this long has nothing to spare, whatever its load says so far.
const STUCK: Duration = Duration::from_millis(50);
/// Above zero, so that loops which are all full still share the work.
const LEAST_SPARE: f64 = 0.01;

#[derive(Debug)]
pub(super) struct Placement {
    recent_picks: Vec<f64>,
    last_pick: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Candidate {
    pub(super) load: f64,
    pub(super) busy_for: Duration,
}

impl Placement {
    pub(super) fn new(loops: usize, now: Instant) -> Placement {
        Placement { recent_picks: vec![0.0; loops], last_pick: now }
    }

    /// Returns an index into `loops`, in which a closed loop is `None`.
    pub(super) fn pick(
        &mut self,
        loops: impl Iterator<Item = Option<Candidate>>,
        now: Instant,
    ) -> usize {
        let fade = (-(now - self.last_pick).div_duration_f64(HALF_LIFE)).exp2();
        self.recent_picks.iter_mut().for_each(|picks| *picks *= fade);
        self.last_pick = now;

        let costs = loops.zip(&self.recent_picks).map(|(candidate, picks)| {
            candidate.map_or(f64::INFINITY, |it| (1.0 + picks * PICK_COST) / it.spare())
        });
        let best = costs.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |best| best.0);
        self.recent_picks[best] += 1.0;
        best
    }
}

impl Candidate {
    fn spare(self) -> f64 {
        if self.busy_for >= STUCK { LEAST_SPARE } else { (1.0 - self.load).max(LEAST_SPARE) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn loaded(load: f64) -> Option<Candidate> {
        Some(Candidate { load, busy_for: Duration::ZERO })
    }

    fn spread<const N: usize>(loops: [Option<Candidate>; N], picks: u32, gap_ms: u64) -> [u32; N] {
        let start = Instant::now();
        let (mut placement, mut counts) = (Placement::new(N, start), [0; N]);
        for i in 0..picks {
            counts[placement.pick(loops.into_iter(), start + Duration::from_millis(gap_ms) * i)] +=
                1;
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
