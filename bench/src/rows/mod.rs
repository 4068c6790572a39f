//! The workloads, each with its contenders and targets.

mod crowded;
mod dispatch;
mod lateness;
mod post;
mod timer_cost;
mod wake;

use crate::row::Row;

pub fn all() -> Vec<Row> {
    vec![
        lateness::idle(),
        lateness::busy(),
        crowded::row(),
        timer_cost::row(),
        post::row(),
        wake::row(),
        dispatch::row(),
    ]
}
