//! The hook that runs before an `Exact` timer. A paused thread skips it, so these wait for it to have run.

use std::cell::Cell;
use std::rc::Rc;

use punctual::{Context, EventLoop, Precision};

use crate::common::*;
use crate::with;

fn tick_with_a_hook(event_loop: &mut EventLoop, precision: Precision) -> Log {
    let log = Log::new();
    let timer = event_loop.timer().precision(precision);
    timer
        .warm_up(with!(log => move |_| log.push("hook")))
        .every(2 * MS, with!(log => move |_, _| log.push("tick")));
    log
}

#[test]
fn the_hook_runs_at_most_once_before_each_tick() {
    let mut event_loop = real_loop();
    let log = tick_with_a_hook(&mut event_loop, Precision::Exact);
    run_until(&mut event_loop, || log.entries().iter().filter(|&&it| it == "hook").count() >= 10);
    assert!(!log.entries().windows(2).any(|pair| pair == ["hook", "hook"]));
}

#[test]
fn it_is_skipped_at_other_precisions_with_no_budget_and_on_virtual_time() {
    for (options, precision) in [
        (options(), Precision::Standard),
        (options(), Precision::Within(100 * US)),
        (options().spin_budget(0.0), Precision::Exact),
        (options().virtual_time(), Precision::Exact),
    ] {
        let mut event_loop = options.build().unwrap();
        let log = tick_with_a_hook(&mut event_loop, precision);
        run_until(&mut event_loop, || log.len() >= 10);
        assert!(!log.entries().contains(&"hook"), "{precision:?}");
    }
}

#[test]
fn a_hook_may_cancel_its_own_timer() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let id = Rc::new(Cell::new(None));
    let held = log.on_drop("dropped");
    let hook = with!(id, log => move |cx: &mut Context| {
        held.keep();
        assert!(cx.cancel(id.get().unwrap()));
        log.push("cancelled");
    });
    let timer = event_loop.timer().precision(Precision::Exact).warm_up(hook);
    id.set(Some(timer.every(2 * MS, with!(log => move |_, _| log.push("tick")))));
    run_until(&mut event_loop, || log.entries().contains(&"cancelled"));
    run_for(&mut event_loop, 5 * MS);
    assert!(log.entries().ends_with(&["cancelled", "dropped"]), "{:?}", log.entries());
}

#[test]
fn a_hook_that_panics_is_not_called_again_and_its_timer_goes_on() {
    let mut event_loop = EventLoop::new().unwrap();
    let ticks = Log::new();
    let handle = event_loop.handle();
    let timer = event_loop.timer().precision(Precision::Exact).warm_up(|_| panic!("on purpose"));
    timer.every(2 * MS, with!(ticks => move |_, _| ticks.push(())));
    run_until(&mut event_loop, || handle.stats().panics > 0);
    let before = ticks.len();
    run_until(&mut event_loop, || ticks.len() > before + 10);
    assert_eq!(handle.stats().panics, 1);
}
