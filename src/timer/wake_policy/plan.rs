//! What the loop passes to the policy, and the answers that it gets.

use std::time::Duration;

use crate::timer::time::Time;

/// The first deadlines of the timers that get a lead. Each is `Time::NEVER` if there is no such timer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadlines {
    /// The first deadline of a `Standard` or `Exact` timer.
    pub(crate) first: Time,
    /// The first deadline of an `Exact` timer.
    pub(crate) exact: Time,
    /// The time to allow for that `Exact` timer's warm-up hook, or zero if it has none to run.
    pub(crate) warm_up: Duration,
}

/// The kind of deadline that the loop should spin for, instead of starting a callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpinFor {
    Standard,
    Exact,
}

/// When a loop that has run out of work must next have control.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WaitPlan {
    pub(crate) wake_at: Time,
    /// The wake-up after `wake_at`, if it is known already.
    pub(crate) next_wake_at: Option<Time>,
    /// Whether `wake_at` is later than an `Exact` timer needs, for want of budget.
    pub(crate) is_over_budget: bool,
    /// Until this time the loop busy-polls instead of sleeping.
    pub(super) poll_until: Time,
}

/// How to pass the time until a [`WaitPlan`] ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WaitMode {
    Sleep { until: Time },
    BusyPoll,
}
