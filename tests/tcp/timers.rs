//! A connection's timers with options.

use std::time::Duration;

use punctual::net::Connection;
use punctual::{Period, Precision};

use crate::common::*;
use crate::probe::*;
use crate::with;

fn open() -> Rig {
    Rig::on(virtual_loop(), listen(), Probe::new())
}

#[test]
fn ticks_keep_to_an_exact_ratio_and_count_those_that_were_missed() {
    let mut rig = open();
    let start = rig.event_loop.now() - 2 * SECOND - 10 * MS;
    let log = Log::new();
    let timer = rig.conn(|conn| {
        let on_tick =
            with!(log => move |_: &mut Probe, _: &mut Connection<'_>, tick| log.push(tick));
        conn.timer().starting_at(start).every(Period::ticks_per(3, SECOND), on_tick)
    });
    run_for(&mut rig.event_loop, SECOND);
    let ticks = log.entries();
    assert!(ticks.iter().all(|tick| tick.id == timer));
    assert_eq!((ticks[0].due, ticks[0].missed, ticks[0].late), (start + 2 * SECOND, 6, 2_010 * MS));
    assert_eq!((ticks.len(), ticks[3].due, ticks[3].missed), (4, start + 3 * SECOND, 0));
}

#[test]
fn a_timer_with_slack_does_not_hold_up_a_later_one_without() {
    let mut rig = open();
    let start = rig.event_loop.now();
    let log = Log::new();
    rig.conn(|conn| {
        for (name, precision, delay) in
            [("slack", Precision::Within(10 * SECOND), MS), ("exact", Precision::Exact, 2 * MS)]
        {
            let record = with!(log => move |_: &mut Probe, conn: &mut Connection<'_>| {
                log.push((name, conn.context().now() - start));
            });
            conn.timer().precision(precision).after(delay, record);
        }
    });
    run_for(&mut rig.event_loop, 20 * SECOND);
    let [exact, (_, slack)] = log.entries()[..] else { panic!("{:?}", log.entries()) };
    assert_eq!(exact, ("exact", 2 * MS));
    assert!(slack > 2 * MS && slack <= 10 * SECOND + MS, "{slack:?}");
}

#[test]
fn rescheduling_moves_a_timer_either_way_until_it_is_spent() {
    for moved_to in [SECOND, 3 * SECOND] {
        let mut rig = open();
        let when = rig.event_loop.now() + moved_to;
        let log = Log::new();
        let timer = rig.conn(|conn| {
            conn.run_after(
                2 * SECOND,
                with!(log => move |_: &mut Probe, conn| log.push(conn.context().now())),
            )
        });
        assert!(rig.conn(|conn| conn.reschedule(timer, when)));
        run_for(&mut rig.event_loop, 5 * SECOND);
        assert_eq!(log.entries(), [when]);
        assert!(!rig.conn(|conn| conn.reschedule(timer, when)));
    }
}

#[test]
fn a_timer_that_is_never_due_fires_each_time_that_it_is_set() {
    let mut rig = open();
    let start = rig.event_loop.now();
    let log = Log::new();
    rig.conn(|conn| {
        let timer = conn.timer().every(
            Duration::MAX,
            with!(log => move |_: &mut Probe, conn, tick| {
                log.push(tick.due - start);
                if log.len() < 3 {
                    assert!(conn.reschedule(tick.id, tick.due + SECOND * log.len() as u32));
                }
            }),
        );
        conn.reschedule(timer, start + SECOND);
    });
    run_for(&mut rig.event_loop, 60 * SECOND);
    assert_eq!(log.entries(), [SECOND, 2 * SECOND, 4 * SECOND]);
}
