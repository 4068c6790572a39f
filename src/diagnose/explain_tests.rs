//! Each cause, from the evidence that it leaves. Times are in microseconds.

use std::time::Duration;

use super::Cause;
use super::explain::Evidence;
use super::sampler::Sample;
use crate::event_loop::layer::{Activity, Span};
use crate::sys::Usage;
use crate::timer::Time;

const DUE: i64 = 1_000;

const ACTIVITIES: [Activity; 10] = {
    use Activity::*;
    [Io, Timer, Timeout, Post, TimerChange, LocalWork, Sleep, SleepOverBudget, Host, Spin]
};

fn at(micros: i64) -> Time {
    Time(micros * 1_000)
}

fn micros(count: u64) -> Duration {
    Duration::from_micros(count)
}

fn span(activity: Activity, name: &'static str, start: i64, end: i64) -> Span {
    Span { activity, name, number: None, start: at(start), end: at(end), due: at(DUE) }
}

const AT_FIRST: Usage = Usage {
    cpu: Duration::ZERO,
    queued: Some(Duration::ZERO),
    blocks: 0,
    preemptions: 0,
    minor_faults: 0,
    major_faults: 0,
    stop_mark: Some(Duration::ZERO),
};

fn ran_for(cpu: u64) -> Usage {
    Usage { cpu: micros(cpu), ..AT_FIRST }
}

/// The timer is `Exact`, and fires when the last span ends. `usage` is the thread's by then.
fn explain(spans: &[Span], usage: Option<Usage>) -> Vec<(Cause, u128)> {
    explain_with(spans, usage, spans.iter().filter(|it| it.activity.is_sleep()).count() as u64)
}

fn explain_with(spans: &[Span], usage: Option<Usage>, sleeps: u64) -> Vec<(Cause, u128)> {
    let fired = spans.last().unwrap().end;
    let first = Sample { at: at(0), usage: AT_FIRST, sleeps: 0 };
    let samples = usage.map(|usage| [first, Sample { at: fired, usage, sleeps }]);
    let samples = samples.as_ref().map_or(&[][..], |it| it);
    let evidence = Evidence {
        due: at(DUE),
        fired,
        spans,
        samples,
        fault_cost: micros(2),
        exact_lead: Some(micros(60)),
    };
    evidence.shares().into_iter().map(|share| (share.cause, share.time.as_micros())).collect()
}

fn in_a_callback(usage: Usage) -> Vec<(Cause, u128)> {
    explain(&[span(Activity::Io, "it", 0, 4_000)], Some(usage))
}

#[test]
fn a_callback_that_ran_is_blamed_for_what_came_after_the_deadline() {
    assert_eq!(in_a_callback(ran_for(4_000)), [(Cause::Callback("it"), 3_000)]);
}

#[test]
fn a_callback_is_blamed_only_for_what_it_would_have_cost_undisturbed() {
    let preempted =
        |time| Usage { queued: Some(micros(time)), preemptions: 1, ..ran_for(4_000 - time) };
    assert_eq!(in_a_callback(preempted(3_500)), [(Cause::Preempted, 3_000)]);
    assert_eq!(
        in_a_callback(preempted(1_000)),
        [(Cause::Callback("it"), 2_000), (Cause::Preempted, 1_000)]
    );
    assert_eq!(
        in_a_callback(Usage { queued: None, ..preempted(3_500) }),
        [(Cause::Preempted, 3_000)]
    );
}

#[test]
fn time_off_the_processor_is_a_block_only_if_nothing_else_could_be() {
    let blocked = Usage { blocks: 1, ..ran_for(10) };
    for (usage, cause) in [
        (blocked, Cause::Blocked("it")),
        (Usage { stop_mark: Some(micros(1)), ..blocked }, Cause::Stopped),
        (Usage { stop_mark: None, ..blocked }, Cause::Unknown),
        (Usage { major_faults: 1, ..blocked }, Cause::PageFaults("it")),
        (ran_for(10), Cause::Unknown),
    ] {
        assert_eq!(in_a_callback(usage), [(cause, 3_000)]);
    }
    let after_a_sleep = [span(Activity::Sleep, "", 0, 500), span(Activity::Io, "it", 500, 4_000)];
    assert_eq!(explain_with(&after_a_sleep, Some(blocked), 1), [(Cause::Unknown, 3_000)]);
    assert_eq!(explain_with(&after_a_sleep, Some(blocked), 0), [(Cause::Blocked("it"), 3_000)]);
}

#[test]
fn page_faults_explain_their_count_times_their_cost() {
    let shares = in_a_callback(Usage { minor_faults: 1_000, ..ran_for(4_000) });
    assert_eq!(shares, [(Cause::PageFaults("it"), 2_000), (Cause::Callback("it"), 1_000)]);
}

#[test]
fn timers_that_came_first_are_added_up_by_name_and_gaps_are_unknown() {
    let timer = |name, start| span(Activity::Timer, name, start, start + 90);
    let spans = [timer("a", 1_000), timer("b", 1_100), timer("a", 1_200)];
    let expected =
        [(Cause::OtherTimers("a"), 180), (Cause::OtherTimers("b"), 90), (Cause::Unknown, 20)];
    assert_eq!(explain(&spans, Some(ran_for(1_290))), expected);
}

#[test]
fn a_late_end_of_a_sleep_is_put_down_to_what_kept_it() {
    let sleep = span(Activity::Sleep, "", 0, 1_400);
    let woke = Usage { blocks: 1, ..ran_for(0) };
    let shares = |sleep, usage| explain(&[sleep], Some(usage));
    assert_eq!(
        shares(sleep, Usage { queued: Some(micros(30)), ..woke }),
        [(Cause::SlowWakeUp, 400)]
    );
    assert_eq!(
        shares(sleep, Usage { queued: Some(micros(350)), ..woke }),
        [(Cause::Preempted, 350), (Cause::SlowWakeUp, 50)]
    );
    assert_eq!(
        shares(sleep, Usage { stop_mark: Some(micros(1)), ..woke }),
        [(Cause::Stopped, 400)]
    );
    assert_eq!(
        shares(Span { due: at(1_090), ..sleep }, woke),
        [(Cause::SlowWakeUp, 310), (Cause::SharedWakeUp, 90)]
    );
    assert_eq!(
        shares(Span { activity: Activity::SleepOverBudget, ..sleep }, woke),
        [(Cause::SlowWakeUp, 340), (Cause::SpinBudget, 60)]
    );
    assert_eq!(shares(Span { activity: Activity::Host, ..sleep }, woke), [(Cause::Host, 400)]);
    assert_eq!(shares(Span { due: Time::NEVER, ..sleep }, woke), [(Cause::Unknown, 400)]);
}

#[test]
fn what_ran_before_a_timer_was_armed_is_not_blamed() {
    let unaware =
        |name, start, end| Span { due: Time::NEVER, ..span(Activity::Post, name, start, end) };
    let spans = [unaware("earlier", 0, 3_000), unaware("arms it", 3_000, 3_010)];
    assert_eq!(
        explain(&spans, Some(ran_for(3_010))),
        [(Cause::ArmedLate, 2_000), (Cause::Callback("arms it"), 10)]
    );
}

#[test]
fn where_the_system_says_nothing_no_callback_is_blamed() {
    let spans = [span(Activity::Sleep, "", 0, 1_100), span(Activity::Io, "it", 1_100, 4_000)];
    assert_eq!(explain(&spans, None), [(Cause::Unknown, 2_900), (Cause::SlowWakeUp, 100)]);
}

#[test]
fn the_shares_always_make_the_whole_lateness() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..3_000 {
        let mut spans = Vec::new();
        let mut end = random.i64(0..2_000);
        while end <= DUE || spans.len() < 4 {
            let start = end + random.i64(0..30);
            end = start + random.i64(0..700);
            let activity = ACTIVITIES[random.usize(..ACTIVITIES.len())];
            spans
                .push(Span { due: at(random.i64(900..1_200)), ..span(activity, "it", start, end) });
        }
        let usage = Usage {
            queued: random.bool().then(|| micros(random.u64(..2_000))),
            blocks: random.u64(..3),
            minor_faults: random.u64(..200),
            stop_mark: Some(micros(random.u64(..2))),
            ..ran_for(random.u64(..=end as u64))
        };
        assert_eq!(
            explain(&spans, Some(usage)).iter().map(|(_, time)| time).sum::<u128>(),
            (end - DUE) as u128
        );
    }
}

#[test]
fn parts_that_differ_only_in_their_number_have_a_share_each() {
    let room = |number, start, end| Span {
        number: Some(number),
        ..span(Activity::Io, "room", DUE + start, DUE + end)
    };
    let spans = [room(7, 0, 100), room(8, 100, 700), room(7, 700, 900)];
    let samples = [(DUE, AT_FIRST), (DUE + 900, ran_for(900))].map(|(time, usage)| Sample {
        at: at(time),
        usage,
        sleeps: 0,
    });
    let evidence = Evidence {
        due: at(DUE),
        fired: at(DUE + 900),
        spans: &spans,
        samples: &samples,
        fault_cost: Duration::ZERO,
        exact_lead: None,
    };
    let shares: Vec<_> = evidence.shares().iter().map(ToString::to_string).collect();
    assert_eq!(shares, ["room 8 was running (600.0µs)", "room 7 was running (300.0µs)"]);
}
