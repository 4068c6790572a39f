//! Moving connections off a loop that stays hot.
//!
//! Each loop compares its load with the coolest's, four times a second. On seeing a gap it times
//! its connections' callbacks until the next check. If the gap is still there, it moves half the
//! gap's worth of them.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::roster::Roster;
use super::table::Table;
use super::{ConnectionId, Session};
use crate::{Context, Handle, LoopGroup, Precision, lock};

const PERIOD: Duration = Duration::from_millis(250);
/// A smaller difference in load is left alone.
const MIN_GAP: f64 = 0.1;
/// After a move, both loops sit out until their load, a second's average, shows its effect.
const SETTLING: Duration = Duration::from_secs(1);
/// A connection is taken to cause at most this many times the work timed in its callbacks.
const MAX_OVERHEAD: f64 = 4.0;
/// A move may pass the even point by this share of the gap, and still leave a much smaller gap.
const OVERSHOOT: f64 = 0.1;

/// Times the callbacks of a loop's connections, while any rebalancer asks it to.
#[derive(Default)]
pub(super) struct Meter {
    users: Cell<usize>,
    work: RefCell<HashMap<ConnectionId, Duration>>,
}

impl Meter {
    #[inline]
    pub(super) fn charge(&self, id: ConnectionId, work: impl FnOnce()) {
        let started = (self.users.get() > 0).then(Instant::now);
        work();
        if let Some(started) = started {
            *self.work.borrow_mut().entry(id).or_default() += started.elapsed();
        }
    }

    fn start(&self) {
        if self.users.replace(self.users.get() + 1) == 0 {
            self.work.take();
        }
    }

    /// Returns each connection's work since the meter started.
    fn stop(&self) -> HashMap<ConnectionId, Duration> {
        self.users.set(self.users.get() - 1);
        if self.users.get() == 0 { self.work.take() } else { self.work.borrow().clone() }
    }
}

#[derive(Clone)]
struct Rebalancer {
    loops: LoopGroup,
    roster: Weak<Roster>,
    /// When each loop last gave or took connections.
    last_moves: Arc<Mutex<HashMap<Handle, Instant>>>,
    metering_since: Option<Instant>,
}

pub(super) fn start<S: Session + Send>(loops: &LoopGroup, roster: &Arc<Roster>) {
    let (roster, last_moves) = (Arc::downgrade(roster), Arc::default());
    let rebalancer = Rebalancer { loops: loops.clone(), roster, last_moves, metering_since: None };
    for handle in loops.handles() {
        let mut rebalancer = rebalancer.clone();
        // A loop that refuses has no connections.
        _ = handle.timer().precision(Precision::Within(PERIOD / 50)).every(
            PERIOD,
            move |cx, tick| {
                if rebalancer.check::<S>(cx).is_none() {
                    cx.cancel(tick.id);
                }
            },
        );
    }
}

impl Rebalancer {
    /// Returns `None` once the server is shutting down.
    fn check<S: Session + Send>(&mut self, cx: &mut Context) -> Option<()> {
        let (table, here) = (Table::of(cx), cx.handle());
        let metered = self.metering_since.take().map(|since| (table.meter.stop(), since.elapsed()));
        let roster = self.roster.upgrade().filter(|roster| !roster.is_shutting_down())?;

        let mut last_moves = lock(&self.last_moves);
        let is_settled =
            |handle: &Handle| last_moves.get(handle).is_none_or(|at| at.elapsed() >= SETTLING);
        let others = self
            .loops
            .handles()
            .iter()
            .filter(|&it| *it != here && !it.is_stopped() && is_settled(it));
        let coolest = others.map(|it| (it, it.load())).min_by(|a, b| a.1.total_cmp(&b.1));
        let load = here.load();
        let Some((coolest, its_load)) =
            coolest.filter(|it| load - it.1 > MIN_GAP && is_settled(&here))
        else {
            return Some(());
        };
        let Some((work, period)) = metered else {
            table.meter.start();
            self.metering_since = Some(Instant::now());
            return Some(());
        };

        let shares =
            work.into_iter().map(|(id, work)| (id, work.div_duration_f64(period))).collect();
        let is_ours = |id: &ConnectionId| {
            let links = table.links.borrow();
            links.get(id).is_some_and(|link| {
                link.state.borrow().owner.ticket().is_some_and(|it| it.is_on(&roster))
            })
        };
        let chosen = choose(shares, load, load - its_load, is_ours);
        if !chosen.is_empty() {
            last_moves.extend([(here, Instant::now()), (coolest.clone(), Instant::now())]);
        }
        drop(last_moves);
        for id in chosen {
            // Through a task each, so that timers run between the moves.
            let coolest = coolest.clone();
            _ = cx.handle().post(move |cx| _ = id.with(cx, |conn| conn.move_to::<S>(&coolest)));
        }
        Some(())
    }
}

/// Chooses connections, heaviest first, that together cause about half of `gap`.
///
/// `shares` has the share of time spent in each one's callbacks. Nothing is chosen that would only
/// turn the gap round, which is why loads do not oscillate.
fn choose<T>(
    mut shares: Vec<(T, f64)>,
    load: f64,
    gap: f64,
    can_move: impl Fn(&T) -> bool,
) -> Vec<T> {
    let scale = (load / shares.iter().map(|it| it.1).sum::<f64>()).min(MAX_OVERHEAD);
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut to_move = gap / 2.0;
    let fits = |(id, share): &(T, f64)| {
        let cost = share * scale;
        let fits = cost / 2.0 < to_move && cost <= to_move + gap * OVERSHOOT && can_move(id);
        to_move -= if fits { cost } else { 0.0 };
        fits
    };
    shares.into_iter().filter(fits).map(|(id, _)| id).collect()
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
            let shares = loops[0].iter().map(|cost| cost * 0.6).enumerate().collect();
            let mut chosen = choose(shares, hot, hot - cool, |_| hot - cool > MIN_GAP);
            if chosen.is_empty() {
                return (round, hot - cool);
            }
            chosen.sort_unstable();
            for index in chosen.into_iter().rev() {
                let cost = loops[0].remove(index);
                loops[1].push(cost);
            }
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
