//! Counts of what was promised and what was done.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

macro_rules! facts {
    ($($name:ident),* $(,)?) => {
        #[derive(Clone, Copy, Debug)]
        pub(crate) enum Fact { $($name),* }
        const FACTS: &[Fact] = &[$(Fact::$name),*];
    };
}

facts![
    TaskAccepted,
    TaskRefused,
    TaskRan,
    FutureSpawned,
    FutureFinished,
    FutureDropped,
    TimerArmed,
    TimerFired,
    TimerCancelled,
    TimerDropped,
    SessionMade,
    ConnectionOpened,
    ConnectionClosed,
    ClosedUnopened,
    ConnectionMoved,
    ConnectionReset,
    ConnectionTimedOut,
    ConnectionShutDown,
    ConnectionTruncated,
    HandshakeFailed,
    HandshakeResumed,
    FilterAdded,
    FilterOffloaded,
    FilterMoved,
    StreamWhole,
    TlsStreamWhole,
    UpgradedStreamWhole,
    ByteEchoed,
    ItemDelivered,
    PacketAccepted,
    PacketPaced,
    PacketDropped,
    PeerOpened,
    PeerClosed,
    PeerRoamed,
    PeerRekeyed,
    PeerMoved,
    PeerMoveRefused,
    PeerTimerMoved,
    DatagramReceived,
    DatagramForwarded,
    CountBegun,
    CountWhole,
    WebSocketMade,
    WebSocketClosed,
    WebSocketMoved,
    WebSocketClosedByClient,
    WebSocketClosedByServer,
    WebSocketFailed,
    WebSocketReset,
    WebSocketShutDown,
    MessageEchoed,
    PingAnswered,
    HandoverDone,
    HandoverRefused,
    HandoverAbandoned,
    LongStreamBegun,
    LongStreamWhole,
    ConnectionHandedOver,
    ConnectionRestored,
    ConnectionRestoredBackedUp,
    ConnectionKeptBack,
    PeerHandedOver,
    PeerRestored,
    PeerKeptBack,
    LatenessExplained,
    TraceTaken,
    TraceTriggered,
    CallbackStuck,
    StuckCallbackNamed,
    Panicked,
    DescriptorsRanOut,
];

/// One round's counts. Clones share them.
#[derive(Clone)]
pub(crate) struct Ledger(Arc<[AtomicU64; FACTS.len()]>);

impl Default for Ledger {
    fn default() -> Ledger {
        Ledger(Arc::new([const { AtomicU64::new(0) }; FACTS.len()]))
    }
}

/// The payload of a panic that is part of the plan.
pub(crate) struct Deliberate;

impl Ledger {
    pub(crate) fn note(&self, fact: Fact) {
        self.note_many(fact, 1);
    }

    pub(crate) fn note_many(&self, fact: Fact, count: usize) {
        self.0[fact as usize].fetch_add(count as u64, SeqCst);
    }

    pub(crate) fn note_if(&self, fact: Fact, has_happened: bool) {
        if has_happened {
            self.note(fact);
        }
    }

    pub(crate) fn count(&self, fact: Fact) -> u64 {
        self.0[fact as usize].load(SeqCst)
    }

    /// Panics on purpose.
    pub(crate) fn panic(&self) -> ! {
        self.note(Fact::Panicked);
        std::panic::panic_any(Deliberate)
    }

    /// Notes `promise` now, and `otherwise` if the result is dropped unsettled.
    pub(crate) fn owe(&self, promise: Fact, otherwise: Fact) -> Debt {
        self.note(promise);
        Debt { ledger: self.clone(), outcome: otherwise }
    }

    /// Asserts that each `promised` has had exactly one of `outcomes`.
    #[track_caller]
    pub(crate) fn assert_balanced(&self, promised: Fact, outcomes: &[Fact]) {
        let done: u64 = outcomes.iter().map(|&fact| self.count(fact)).sum();
        assert_eq!(self.count(promised), done, "{promised:?} against {outcomes:?}");
    }
}

/// A promise that is still open. Dropping it notes its outcome.
pub(crate) struct Debt {
    ledger: Ledger,
    outcome: Fact,
}

impl Debt {
    pub(crate) fn settle(mut self, outcome: Fact) {
        self.outcome = outcome;
    }
}

impl Drop for Debt {
    fn drop(&mut self) {
        self.ledger.note(self.outcome);
    }
}

/// Every round's counts.
pub(crate) struct Tally([u64; FACTS.len()]);

impl Default for Tally {
    fn default() -> Tally {
        Tally([0; FACTS.len()])
    }
}

impl Tally {
    /// Moves the ledger's counts here.
    pub(crate) fn take(&mut self, ledger: &Ledger) {
        for (sum, count) in self.0.iter_mut().zip(&*ledger.0) {
            *sum += count.swap(0, SeqCst);
        }
    }

    /// Something that has not happened yet.
    pub(crate) fn missing(&self) -> Option<Fact> {
        FACTS.iter().copied().find(|&fact| self.0[fact as usize] == 0)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &fact in FACTS {
            writeln!(f, "{:>14} {fact:?}", self.0[fact as usize])?;
        }
        Ok(())
    }
}
