//! Timers for a time of day, on a host whose wall clock is set.

use std::time::{Duration, SystemTime};

use punctual::sim::{Host, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// A host with a dated timer and an ordinary one, both due in two hours.
fn two_timers(sim: &mut Simulation, name: &str) -> Endpoint {
    Endpoint::start(sim, name, |cx, saw| {
        let date = cx.system_time() + 2 * HOUR;
        cx.run_at_system_time(date, with!(saw => move |cx| saw.log(cx, "dated".to_owned())));
        Ok(cx.run_after(2 * HOUR + SECOND, move |cx| saw.log(cx, "ordinary".to_owned())))
    })
}

fn set_clock(sim: &mut Simulation, host: Host, change: impl FnOnce(SystemTime) -> SystemTime) {
    let now = sim.call(host, |cx| cx.system_time()).unwrap();
    sim.set_system_time(host, change(now)).unwrap();
}

#[test]
fn only_the_dated_timers_of_that_host_follow_its_clock_either_way() {
    let mut sim = Simulation::new(1);
    let ends = ["ahead", "past", "behind", "even"].map(|name| two_timers(&mut sim, name));
    sim.run_for(HOUR / 2).unwrap();
    set_clock(&mut sim, ends[0].host, |now| now + HOUR);
    set_clock(&mut sim, ends[1].host, |now| now + 1_000 * HOUR);
    set_clock(&mut sim, ends[2].host, |now| now - HOUR);
    sim.run_until_idle(10 * HOUR).unwrap();

    let ordinary = (2 * HOUR + SECOND, "ordinary");
    ends[0].saw.assert_events(&[(HOUR, "dated"), ordinary]);
    ends[1].saw.assert_events(&[(HOUR / 2, "dated"), ordinary]);
    ends[2].saw.assert_events(&[ordinary, (3 * HOUR, "dated")]);
    ends[3].saw.assert_events(&[(2 * HOUR, "dated"), ordinary]);
}

#[test]
fn timers_that_a_step_passes_fire_in_the_order_of_their_dates() {
    let mut sim = Simulation::new(1);
    let log = Log::new();
    let host = sim.host("cron").start(|_| Ok(())).unwrap();
    let mut hours: Vec<u32> = (1..=3_000).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut hours);
    let arm = |cx: &mut punctual::Context| {
        for hour in hours {
            cx.run_at_system_time(cx.system_time() + HOUR * hour, log.record(hour));
        }
    };
    sim.call(host, arm).unwrap();
    set_clock(&mut sim, host, |now| now + 2_000 * HOUR);
    sim.run_for(SECOND).unwrap();
    assert_eq!(log.entries(), Vec::from_iter(1..=2_000));
}

#[test]
fn a_date_too_far_for_the_monotonic_clock_is_reached_by_a_step() {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let mut sim = Simulation::new(1);
    let log = Log::new();
    let host = sim.host("vault").start(|_| Ok(())).unwrap();
    sim.call(host, |cx| cx.run_at_system_time(cx.system_time() + 900 * YEAR, log.record(())))
        .unwrap();
    set_clock(&mut sim, host, |now| now + 900 * YEAR - HOUR);
    sim.run_until(2 * HOUR, |_| log.len() == 1).unwrap();
    assert_eq!(sim.elapsed(), HOUR);
}

#[test]
#[cfg(feature = "task")]
fn a_sleeping_future_follows_the_clock() {
    let mut sim = Simulation::new(1);
    let host = sim.host("sleeper").start(|_| Ok(())).unwrap();
    let log = Log::new();
    let start = |cx: &mut punctual::Context| {
        let sleep = punctual::task::sleep_until_system_time(cx.system_time() + HOUR);
        cx.spawn(with!(log => async move {
            sleep.await;
            log.push(());
        }));
    };
    sim.call(host, start).unwrap();
    sim.run_for(SECOND).unwrap();
    set_clock(&mut sim, host, |now| now - HOUR);
    sim.run_until(10 * HOUR, |_| log.len() == 1).unwrap();
    assert_eq!(sim.elapsed(), 2 * HOUR);
}

#[test]
fn a_clock_cannot_be_set_to_before_1970() {
    let mut sim = Simulation::new(1);
    let host = sim.host("old").start(|_| Ok(())).unwrap();
    let error = sim.set_system_time(host, SystemTime::UNIX_EPOCH - SECOND).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
}

#[test]
fn aligned_timers_tick_together_whenever_they_start_and_follow_a_clock_that_is_set() {
    const PERIOD: Duration = Duration::from_millis(20);
    let mut sim = Simulation::new(1);
    let ticks = [Log::new(), Log::new()];
    let mut hosts = Vec::new();
    for (name, ticks) in ["early", "late"].into_iter().zip(ticks.clone()) {
        let host = sim.host(name).start(|_| Ok(())).unwrap();
        let tick = move |cx: &mut punctual::Context, tick: punctual::Tick| {
            let date = cx.system_time().duration_since(SystemTime::UNIX_EPOCH).unwrap();
            assert_eq!((date.as_nanos() % PERIOD.as_nanos(), tick.missed), (0, 0));
            ticks.push(cx.now());
        };
        sim.call(host, |cx| cx.timer().aligned_to_system_time().every(PERIOD, tick)).unwrap();
        sim.run_for(7 * MS).unwrap();
        hosts.push(host);
    }
    sim.run_for(SECOND).unwrap();
    assert!(ticks[0].entries().ends_with(&ticks[1].entries()));

    let changes: [fn(SystemTime) -> SystemTime; 2] =
        [|now| now - HOUR - 3 * MS, |now| now + 5 * HOUR + 11 * MS];
    for change in changes {
        let before = ticks[1].len();
        set_clock(&mut sim, hosts[1], change);
        sim.run_for(SECOND).unwrap();
        assert_eq!(ticks[1].len() - before, 50);
    }
}
