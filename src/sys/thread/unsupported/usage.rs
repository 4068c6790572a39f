//! A thread's use of the processor cannot be read here.

use std::time::Duration;

use crate::sys::thread::Usage;

pub(crate) struct UsageReader;

impl UsageReader {
    pub(crate) fn new() -> UsageReader {
        UsageReader
    }

    pub(crate) fn fault_cost(&self) -> Duration {
        Duration::ZERO
    }

    pub(crate) fn blocks(&self) -> Option<u64> {
        None
    }

    pub(crate) fn read(&self, _: Option<Usage>) -> Option<Usage> {
        None
    }
}
