//! What the actors of one round share.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fastrand::Rng;
use punctual::{Handle, LoopGroup};

use crate::ledger::Ledger;

/// How long to wait for something that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Round {
    pub(crate) loops: LoopGroup,
    pub(crate) ledger: Ledger,
    /// What the pool's diagnostics have reported.
    pub(crate) reports: Ledger,
    is_ending: Arc<AtomicBool>,
    is_over: Arc<AtomicBool>,
}

impl Round {
    pub(crate) fn new(loops: LoopGroup, reports: Ledger) -> Round {
        let ledger = Ledger::default();
        Round { loops, ledger, reports, is_ending: Arc::default(), is_over: Arc::default() }
    }

    /// Calls `stop`, which stops servers or loops while the actors are at work, and then ends the actors.
    pub(crate) fn end(&self, stop: impl FnOnce()) {
        self.is_ending.store(true, SeqCst);
        stop();
        self.is_over.store(true, SeqCst);
    }

    /// Has the actors finish what they have begun, and stops nothing under them.
    pub(crate) fn wind_down(&self) {
        self.is_over.store(true, SeqCst);
    }

    /// The same round, for servers that are on other loops.
    pub(crate) fn on(&self, loops: LoopGroup) -> Round {
        Round { loops, ..self.clone() }
    }

    /// Whether the actors should go on.
    pub(crate) fn is_on(&self) -> bool {
        !self.is_over.load(SeqCst)
    }

    /// Whether a server or a loop may have stopped.
    pub(crate) fn is_ending(&self) -> bool {
        self.is_ending.load(SeqCst)
    }

    pub(crate) fn any_loop(&self, random: &mut Rng) -> &Handle {
        random.choice(self.loops.handles()).unwrap()
    }
}

/// A random time in a range of milliseconds.
pub(crate) fn millis(random: &mut Rng, range: Range<u64>) -> Duration {
    Duration::from_micros(random.u64(range.start * 1_000..range.end * 1_000))
}
