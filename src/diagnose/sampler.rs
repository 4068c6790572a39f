//! Samples of how the system has treated a loop's thread: its CPU time, blocks, preemptions and page faults.

use std::collections::VecDeque;
use std::time::Duration;

use crate::sys::Usage;
use crate::sys::usage::UsageReader;
use crate::timer::Time;

const KEPT_SAMPLES: usize = 64;
/// A reading that takes this long may have had a pause of the thread in the middle, which would leave its
/// clocks and its counts on different sides of that pause.
const LONGEST_READING: Duration = Duration::from_micros(100);
/// How many times such a reading is taken again.
const MOST_RETRIES: usize = 3;
/// A sleep that is shorter than this has not left the processor.
const SHORTEST_BLOCK: Duration = Duration::from_micros(5);
/// A sleep that lasts until a deadline this far off has surely left the processor.
const SURE_BLOCK: Duration = Duration::from_micros(100);

/// The thread's usage so far, at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub(super) at: Time,
    pub(super) usage: Usage,
    /// How many of the thread's blocks so far were the loop's sleeps, and so no callback's.
    pub(super) sleeps: u64,
}

/// The latest samples of the thread that made it.
pub(super) struct Sampler {
    usage_reader: UsageReader,
    /// Oldest first.
    samples: VecDeque<Sample>,
    /// How many times the thread had blocked when that was last counted.
    blocks: u64,
    /// How many of those blocks were the loop's sleeps.
    sleeps: u64,
}

impl Sampler {
    pub(super) fn new() -> Sampler {
        Sampler {
            usage_reader: UsageReader::new(),
            samples: VecDeque::with_capacity(KEPT_SAMPLES),
            blocks: 0,
            sleeps: 0,
        }
    }

    /// Takes a sample, and returns the time afterwards.
    pub(super) fn sample(&mut self, clock: impl Fn() -> Time) -> Time {
        let last = self.samples.back().map(|sample| sample.usage);
        let mut retries = 0;
        let (usage, at) = loop {
            let before = clock();
            let usage = self.usage_reader.read(last);
            let after = clock();
            if after.since(before) < LONGEST_READING || retries == MOST_RETRIES {
                break (usage, after);
            }
            retries += 1;
        };
        if self.samples.len() == KEPT_SAMPLES {
            self.samples.pop_front();
        }
        if let Some(usage) = usage {
            self.blocks = usage.blocks;
            self.samples.push_back(Sample { at, usage, sleeps: self.sleeps });
        }
        at
    }

    /// Counts the blocks of one of the loop's sleeps, to keep them apart from those of callbacks.
    pub(super) fn note_sleep(&mut self, start: Time, end: Time, asked_until: Time) {
        if end.since(start) < SHORTEST_BLOCK {
            return;
        }
        // Where there can be no doubt, the timer that ended the sleep is spared a system call.
        let has_surely_blocked = asked_until <= end && asked_until.since(start) >= SURE_BLOCK;
        let counted = if has_surely_blocked { None } else { self.usage_reader.blocks() };
        let blocks = counted.unwrap_or(self.blocks + 1);
        self.sleeps += blocks.saturating_sub(self.blocks);
        self.blocks = blocks;
    }

    /// The samples from the last one at or before `from`, up to `until`.
    pub(super) fn covering(&self, from: Time, until: Time) -> Vec<Sample> {
        let first = self.samples.partition_point(|sample| sample.at <= from).saturating_sub(1);
        self.samples.range(first..).take_while(|sample| sample.at <= until).copied().collect()
    }

    /// How long this machine takes to supply a page that is touched for the first time.
    pub(super) fn fault_cost(&self) -> Duration {
        self.usage_reader.fault_cost()
    }
}
