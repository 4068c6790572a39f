//! Tests of the whole policy, and what they share.

mod decisions;
mod replay;

use std::time::Duration;

use super::*;
use crate::timer::{ClockMode, Precision, Time, TimerQueue};

const US: Duration = Duration::from_micros(1);
const MS: Duration = Duration::from_millis(1);

/// The deadlines of a loop that has one timer.
fn deadlines(precision: Precision, first: Time) -> Deadlines {
    let exact = if precision == Precision::Exact { first } else { Time::NEVER };
    Deadlines { first, exact, warm_up: Duration::ZERO }
}
