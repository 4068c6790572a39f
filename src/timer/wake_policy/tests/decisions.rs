//! Single decisions of a new policy, whose leads are 40 µs for `Standard` and 100 µs for `Exact`.

use super::*;

fn at(micros: u32) -> Time {
    Time::ZERO + micros * US
}

fn new_policy() -> WakePolicy {
    WakePolicy::new(1.0, Duration::ZERO, SchedulingClass::Ordinary)
}

fn plan(policy: &mut WakePolicy, deadlines: Deadlines, other: Time, now: Time) -> WaitPlan {
    policy.plan_wait(&mut TimerQueue::<()>::new(ClockMode::Continuous), deadlines, other, now)
}

#[test]
fn a_wait_ends_at_the_first_lead_or_when_something_else_needs_the_loop() {
    let wake_at = |first, exact, other| {
        let deadlines = Deadlines { first, exact, warm_up: Duration::ZERO };
        plan(&mut new_policy(), deadlines, other, at(0)).wake_at
    };
    assert_eq!(wake_at(Time::NEVER, Time::NEVER, Time::NEVER), Time::NEVER);
    assert_eq!(wake_at(Time::NEVER, Time::NEVER, at(500)), at(500));
    assert_eq!(wake_at(at(1_000), Time::NEVER, at(500)), at(500));
    assert_eq!(wake_at(at(1_000), Time::NEVER, Time::NEVER), at(960));
    assert_eq!(wake_at(at(1_000), at(1_010), Time::NEVER), at(910));
}

#[test]
fn the_loop_spins_from_the_start_of_a_lead_until_its_deadline() {
    let deadlines = Deadlines { first: at(1_000), exact: at(1_090), warm_up: Duration::ZERO };
    let spins =
        [959, 960, 990, 1_089, 1_090].map(|now| new_policy().should_spin(deadlines, at(now)));
    assert_eq!(
        spins,
        [None, Some(SpinFor::Standard), Some(SpinFor::Exact), Some(SpinFor::Exact), None]
    );
}

#[test]
fn a_plan_says_whether_the_budget_cut_an_exact_lead_short() {
    for (budget, precision, is_over_budget) in [
        (1.0, Precision::Exact, false),
        (0.001, Precision::Exact, true),
        (0.001, Precision::Standard, false),
    ] {
        let mut policy = WakePolicy::new(budget, Duration::ZERO, SchedulingClass::Ordinary);
        let plan = plan(&mut policy, deadlines(precision, at(1_000)), Time::NEVER, at(0));
        assert_eq!(plan.is_over_budget, is_over_budget, "{precision:?} with {budget}");
    }
}

#[test]
fn a_wait_busy_polls_for_its_time_and_then_sleeps() {
    let mut policy = WakePolicy::new(1.0, 50 * US, SchedulingClass::Ordinary);
    let plan = plan(&mut policy, deadlines(Precision::Exact, at(1_000)), Time::NEVER, at(10));
    assert_eq!(policy.wait_mode(plan, at(59)), WaitMode::BusyPoll);
    assert_eq!(policy.wait_mode(plan, at(60)), WaitMode::Sleep { until: at(900) });
}

#[test]
fn a_real_time_loop_breaks_off_a_long_busy_poll_to_sleep() {
    let mut policy = WakePolicy::new(1.0, 100 * MS, SchedulingClass::RealTime);
    let plan = plan(&mut policy, deadlines(Precision::Exact, Time::NEVER), at(2_300), at(0));
    assert_eq!(policy.wait_mode(plan, at(500)), WaitMode::BusyPoll);
    assert_eq!(policy.wait_mode(plan, at(1_000)), WaitMode::Sleep { until: at(1_250) });

    policy.note_sleep(at(1_000), at(1_250));
    assert_eq!(policy.wait_mode(plan, at(1_250)), WaitMode::BusyPoll);
    assert_eq!(policy.wait_mode(plan, at(2_250)), WaitMode::Sleep { until: at(2_300) });
}

#[test]
fn timers_share_a_wake_up_only_if_the_loop_would_neither_spin_nor_poll_for_the_first() {
    for (budget, busy_poll, wake_at) in
        [(0.0, Duration::ZERO, 2_120), (1.0, Duration::ZERO, 2_020), (0.0, 60 * US, 2_060)]
    {
        let mut policy = WakePolicy::new(budget, busy_poll, SchedulingClass::Ordinary);
        let mut timers = TimerQueue::new(ClockMode::Continuous);
        timers.insert(at(2_060), Precision::Standard, ());
        timers.insert(at(2_120), Precision::Standard, ());
        let deadlines = deadlines(Precision::Standard, at(2_060));
        // An earlier wait shows that the timers are old enough to share.
        policy.plan_wait(&mut timers, deadlines, Time::NEVER, at(1_000));
        policy.note_pass(at(2_000));

        let plan = policy.plan_wait(&mut timers, deadlines, Time::NEVER, at(2_000));
        assert_eq!(plan.wake_at, at(wake_at), "with {budget} and {busy_poll:?}");
    }
}

/// The `Exact` lead after a loop that planned to wake at 900 µs slept for `sleep`, and got control at `now`.
fn lead_after(sleep: (u32, u32), now: u32) -> Duration {
    let mut policy = new_policy();
    let deadlines = deadlines(Precision::Exact, at(1_000));
    plan(&mut policy, deadlines, Time::NEVER, at(0));
    let (from, until) = sleep;
    policy.note_sleep(at(from), at(until));
    policy.note_control(deadlines, at(now));
    policy.wanted_exact_lead()
}

#[test]
fn a_lead_covers_the_delay_and_the_way_to_the_callback() {
    assert_eq!(lead_after((0, 1_030), 1_030), 131 * US);
}

#[test]
fn a_long_delay_lengthens_the_lead_unless_the_loop_was_asleep_or_no_lead_could_cover_it() {
    // Eight times the `Standard` lead is 320 µs.
    assert_eq!(lead_after((0, 1_220), 1_220), 150 * US);
    assert_eq!(lead_after((0, 1_221), 1_221), 100 * US);

    assert_eq!(lead_after((0, 899), 1_221), 150 * US);
    assert_eq!(lead_after((901, 1_221), 1_221), 150 * US);

    assert_eq!(lead_after((0, 899), 1_900), 150 * US);
    assert_eq!(lead_after((0, 899), 1_901), 100 * US);
}

#[test]
fn a_wait_that_is_over_before_it_begins_teaches_nothing() {
    let mut policy = new_policy();
    let deadlines = deadlines(Precision::Exact, at(1_000));
    plan(&mut policy, deadlines, Time::NEVER, at(900));
    policy.note_control(deadlines, at(1_030));
    assert_eq!(policy.wanted_exact_lead(), 100 * US);
}

#[test]
fn on_a_shared_core_the_exact_lead_is_a_quarter_longer_than_the_standard_one() {
    let mut policy = new_policy();
    for round in 0..4 {
        assert_eq!(policy.wanted_exact_lead(), 100 * US);
        let start = at(round * 5_000);
        let deadlines = deadlines(Precision::Exact, start + MS);
        plan(&mut policy, deadlines, Time::NEVER, start);
        policy.note_sleep(start, start + 5 * MS);
        policy.note_control(deadlines, start + 5 * MS);
    }
    assert_eq!(policy.wanted_exact_lead(), 50 * US);
}

#[test]
fn a_hook_runs_only_in_a_spin_for_an_exact_timer_that_has_one() {
    let plain = deadlines(Precision::Exact, at(1_000));
    let with_hook = Deadlines { warm_up: 20 * US, ..plain };
    assert_eq!(new_policy().warm_up_at(SpinFor::Exact, with_hook, at(900)), Some(at(970)));
    assert_eq!(new_policy().warm_up_at(SpinFor::Standard, with_hook, at(900)), None);
    assert_eq!(new_policy().warm_up_at(SpinFor::Exact, plain, at(900)), None);
}

#[test]
fn a_hook_needs_budget_for_itself_and_the_usual_delay() {
    // This budget allows a lead of a little over 63 µs.
    let policy = WakePolicy::new(0.005, Duration::ZERO, SchedulingClass::Ordinary);
    let runs = |warm_up| {
        let deadlines = Deadlines { warm_up, ..deadlines(Precision::Exact, at(1_000)) };
        policy.warm_up_at(SpinFor::Exact, deadlines, at(940)).is_some()
    };
    assert!(runs(23 * US));
    assert!(!runs(24 * US));
}

#[test]
fn getting_control_exactly_when_planned_shortens_the_lead() {
    assert!(lead_after((0, 900), 900) < 100 * US);
}

#[test]
fn a_standard_timer_gets_half_the_lead_that_a_short_budget_allows_an_exact_one() {
    let policy = WakePolicy::new(0.002, Duration::ZERO, SchedulingClass::Ordinary);
    let lead = |precision| at(0).since(policy.needed_at(deadlines(precision, at(0))));
    assert_eq!(lead(Precision::Exact), 25 * US);
    assert_eq!(lead(Precision::Standard), 25 * US / 2);
}
