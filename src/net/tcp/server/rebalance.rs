//! Moving connections off a loop that stays hot.
//!
//! Each loop compares its load with the coolest loop's, four times a second. On seeing a gap it times
//! its connections' callbacks until the next check. If the gap is still there, it moves connections that
//! cause about half of the gap.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use crate::net::tcp::connection::{self, Profile, Profiling, Session};
use crate::net::tcp::owner::ServerRegistry;
use crate::util::lock;
use crate::{Context, Handle, LoopGroup, Precision};

/// The time between two checks on one loop.
const PERIOD: Duration = Duration::from_millis(250);
/// A smaller difference in load is left alone.
const MIN_GAP: f64 = 0.1;
/// After a move, both loops sit out until their load, a second's average, shows its effect.
const SETTLING: Duration = Duration::from_secs(1);
/// A connection is taken to cause at most this many times the work timed in its callbacks.
const MAX_OVERHEAD: f64 = 4.0;
/// A move may pass the even point by this share of the gap, and still leave a much smaller gap.
const OVERSHOOT: f64 = 0.1;

/// One server's rebalancer. Each of the server's loops has a clone.
#[derive(Clone)]
struct Rebalancer {
    loops: LoopGroup,
    registry: Weak<ServerRegistry>,
    /// When each loop last gave or took connections.
    last_moves: Arc<Mutex<HashMap<Handle, Instant>>>,
}

/// Starts the checks on each loop. `S` is the type of the server's sessions.
pub(super) fn start<S: Session + Send>(loops: &LoopGroup, registry: &Arc<ServerRegistry>) {
    let rebalancer = Rebalancer {
        loops: loops.clone(),
        registry: Arc::downgrade(registry),
        last_moves: Arc::default(),
    };
    for handle in loops.handles() {
        let rebalancer = rebalancer.clone();
        // A loop that refuses has no connections.
        _ = handle.post(move |cx| {
            let mut profiling = None;
            cx.timer().precision(Precision::Within(PERIOD / 50)).every(PERIOD, move |cx, tick| {
                if rebalancer.check::<S>(cx, &mut profiling).is_break() {
                    cx.cancel(tick.id);
                }
            });
        });
    }
}

impl Rebalancer {
    /// Makes one check. `profiling` is `Some` if the last one saw a gap. Breaks once the server is
    /// shutting down.
    fn check<S: Session + Send>(
        &self,
        cx: &mut Context,
        profiling: &mut Option<Profiling>,
    ) -> ControlFlow<()> {
        let profile = profiling.take().map(Profiling::finish);
        let registry = self.registry.upgrade().filter(|registry| registry.shutdown().is_none());
        let Some(registry) = registry else {
            if let Some(profile) = profile {
                cx.drop_in_steps(profile.work.into_iter());
            }
            return ControlFlow::Break(());
        };
        match (profile, self.cooler_loop(&cx.handle())) {
            (None, None) => {}
            (None, Some(_)) => *profiling = Some(connection::start_profiling(cx)),
            (Some(profile), Some(to)) => self.shed::<S>(cx, profile, registry, to),
            // The gap has closed by itself.
            (Some(profile), None) => cx.drop_in_steps(profile.work.into_iter()),
        }
        ControlFlow::Continue(())
    }

    /// The loop with the least load, if that is enough below the load `here`, and neither has just moved
    /// connections.
    fn cooler_loop(&self, here: &Handle) -> Option<Handle> {
        let last_moves = lock(&self.last_moves);
        let is_settled =
            |handle: &Handle| last_moves.get(handle).is_none_or(|at| here.now() - *at >= SETTLING);
        let (coolest, its_load) = self
            .loops
            .handles()
            .iter()
            .filter(|&other| other != here && !other.is_stopped() && is_settled(other))
            .map(|other| (other, other.load()))
            .min_by(|(_, a), (_, b)| a.total_cmp(b))?;
        (here.load() - its_load > MIN_GAP && is_settled(here)).then(|| coolest.clone())
    }

    /// Sorts this loop's connections by their work, and then moves some to `to`, heaviest first. Each step
    /// sorts or considers one connection.
    fn shed<S: Session + Send>(
        &self,
        cx: &mut Context,
        profile: Profile,
        registry: Arc<ServerRegistry>,
        to: Handle,
    ) {
        let Profile { since, work: mut unsorted, total } = profile;
        let here = cx.handle();
        let load = here.load();
        let period = cx.now() - since;
        let last_moves = Arc::clone(&self.last_moves);
        let mut chooser = Chooser::new(total.div_duration_f64(period), load, load - to.load());
        let mut sorted = BTreeSet::new();
        cx.run_in_steps(move |cx| {
            if let Some((id, work)) = unsorted.pop_first() {
                sorted.insert((work, id));
                return ControlFlow::Continue(());
            }
            let Some((work, id)) = sorted.pop_last() else { return ControlFlow::Break(()) };
            id.with(cx, |conn| {
                if conn.may_be_rebalanced_by(&registry)
                    && chooser.takes(work.div_duration_f64(period))
                {
                    let now = here.now();
                    lock(&last_moves).extend([(here.clone(), now), (to.clone(), now)]);
                    conn.move_to::<S>(&to);
                }
            });
            ControlFlow::Continue(())
        });
    }
}

/// Is offered connections, heaviest first, and takes some that together cause about half the gap.
///
/// It takes none that would only turn the gap round, which is why loads do not oscillate.
struct Chooser {
    /// The factor from a share of time spent in callbacks to the load that it causes.
    scale: f64,
    gap: f64,
    /// How much more load should move.
    to_move: f64,
}

impl Chooser {
    /// `all_shares` is the share of the loop's time that all its connections' callbacks took.
    fn new(all_shares: f64, load: f64, gap: f64) -> Chooser {
        Chooser { scale: (load / all_shares).min(MAX_OVERHEAD), gap, to_move: gap / 2.0 }
    }

    /// Whether to move a connection whose callbacks took this share of the loop's time.
    fn takes(&mut self, share: f64) -> bool {
        let cost = share * self.scale;
        let fits =
            cost > 0.0 && cost / 2.0 < self.to_move && cost <= self.to_move + self.gap * OVERSHOOT;
        if fits {
            self.to_move -= cost;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rebalances two loops of connections with these costs, until nothing moves. Returns the
    /// number of rounds that moved any, and the gap left.
    fn settle(costs: &[f64]) -> (usize, f64) {
        let mut loops = [costs.to_vec(), Vec::new()];
        for round in 0..20 {
            loops.sort_by(|a, b| b.iter().sum::<f64>().total_cmp(&a.iter().sum()));
            let [hot, cool] = loops.each_ref().map(|costs| costs.iter().sum::<f64>());
            // Callbacks are only part of what a connection costs.
            let mut chooser = Chooser::new(hot * 0.6, hot, hot - cool);
            loops[0].sort_by(|a, b| b.total_cmp(a));
            let moves = |cost: &mut f64| hot - cool > MIN_GAP && chooser.takes(*cost * 0.6);
            let chosen: Vec<_> = loops[0].extract_if(.., moves).collect();
            if chosen.is_empty() {
                return (round, hot - cool);
            }
            loops[1].extend(chosen);
        }
        panic!("{costs:?} oscillate");
    }

    #[test]
    fn equal_connections_are_halved_in_one_round() {
        let (rounds, gap) = settle(&[0.02; 40]);
        assert!(rounds == 1 && gap < 0.01, "{rounds} rounds left {gap}");
    }

    #[test]
    fn a_lone_heavy_connection_stays() {
        assert_eq!(settle(&[0.9]), (0, 0.9));
    }

    #[test]
    fn light_connections_leave_a_heavy_one() {
        let (rounds, gap) = settle(&[0.7, 0.05, 0.05, 0.05]);
        assert!(rounds == 1 && (gap - 0.55).abs() < 0.01, "{rounds} rounds left {gap}");
    }

    #[test]
    fn no_mix_of_connections_oscillates() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let count = random.usize(1..12);
            let costs: Vec<_> = (0..count).map(|_| random.f64().powi(3) / 2.0).collect();
            assert!(settle(&costs).0 <= 3, "{costs:?}");
        }
    }
}
