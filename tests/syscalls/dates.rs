//! Timers for a time of day on a real loop, whose thread sees a wall clock of the test's own.

use std::time::Duration;

use punctual::EventLoop;

use crate::common::*;
use crate::intercept::{Call, count, fail, latest_timer, step_wall_clock};

const HOUR: Duration = Duration::from_secs(3_600);

fn arm(event_loop: &mut EventLoop, delay: Duration) -> Log<()> {
    let log = Log::new();
    let date = event_loop.system_time() + delay;
    event_loop.run_at_system_time(date, log.record(()));
    log
}

/// Makes the loop's listener readable, as the kernel does at a step or after a suspend.
fn report_step() {
    let zero = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    let past =
        libc::itimerspec { it_interval: zero, it_value: libc::timespec { tv_sec: 1, ..zero } };
    let flags = libc::TFD_TIMER_ABSTIME;
    // SAFETY: `past` outlives the call, and the old value may be null.
    let result =
        unsafe { libc::timerfd_settime(latest_timer(), flags, &past, std::ptr::null_mut()) };
    assert_eq!(result, 0);
}

#[test]
fn the_first_dated_timer_asks_the_kernel_to_report_steps() {
    let mut event_loop = real_loop();
    assert_eq!(count(Call::MakeTimer, || run_for(&mut event_loop, MS)), 0);
    assert_eq!(
        count(Call::MakeTimer, || {
            for _ in 0..3 {
                arm(&mut event_loop, HOUR);
            }
        }),
        1
    );

    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", latest_timer())).unwrap();
    let flags = libc::TFD_TIMER_ABSTIME | libc::TFD_TIMER_CANCEL_ON_SET;
    assert!(info.contains(&format!("clockid: {}\n", libc::CLOCK_REALTIME)), "{info}");
    assert!(info.contains(&format!("settime flags: 0{flags:o}\n")), "{info}");
}

#[test]
fn a_step_forwards_fires_the_timers_that_it_passes_and_no_others() {
    let mut event_loop = real_loop();
    event_loop.run_after(HOUR, |_| panic!("this one is not dated"));
    let [passed, ahead] = [HOUR, 3 * HOUR].map(|delay| arm(&mut event_loop, delay));
    turn(&mut event_loop);
    step_wall_clock(2 * 3_600);
    report_step();
    run_until(&mut event_loop, || passed.len() == 1);
    assert!(count(Call::EpollWait, || run_for(&mut event_loop, 5 * MS)) <= 2, "it is heard once");
    assert_eq!(ahead.len(), 0);
}

#[test]
fn a_step_back_holds_a_timer_even_before_the_kernel_has_reported_it() {
    let mut event_loop = real_loop();
    let log = arm(&mut event_loop, 2 * MS);
    step_wall_clock(-3_600);
    run_for(&mut event_loop, 10 * MS);
    assert_eq!(log.len(), 0);

    step_wall_clock(3_600);
    report_step();
    run_until(&mut event_loop, || log.len() == 1);
}

#[test]
fn without_a_descriptor_to_spare_a_step_is_still_followed() {
    let mut event_loop = real_loop();
    fail(Call::MakeTimer, libc::EMFILE, 1);
    let log = arm(&mut event_loop, HOUR);
    step_wall_clock(3_600);
    run_until(&mut event_loop, || log.len() == 1);
}
