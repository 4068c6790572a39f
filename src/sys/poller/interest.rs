//! What a watch asks for, and what the system reports.

use std::ops::{BitOr, BitOrAssign};

/// What a watch waits for: [`READ`](Self::READ), [`WRITE`](Self::WRITE), both joined with `|`, or
/// [`NONE`](Self::NONE).
///
/// It is level-triggered, so the callback runs every turn for as long as the object is ready,
/// unless [`edge`](Self::edge) or [`oneshot`](Self::oneshot) is applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Interest {
    read: bool,
    write: bool,
    trigger: Trigger,
}

/// When a watch reports. The variants are ordered so that joining two interests keeps the one that
/// reports least often.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Trigger {
    Level,
    Edge,
    Oneshot,
}

impl Interest {
    /// Pauses a watch: no callbacks and no CPU, even after a hang-up.
    pub const NONE: Interest = Interest { read: false, write: false, trigger: Trigger::Level };
    /// A read or an accept would not block.
    pub const READ: Interest = Interest { read: true, ..Interest::NONE };
    /// A write would not block, or a connection attempt has ended.
    pub const WRITE: Interest = Interest { write: true, ..Interest::NONE };

    /// Reports only changes, so the callback must read or write until `WouldBlock`.
    ///
    /// Where the system has no edge triggering, the watch fails with `Unsupported`.
    #[must_use]
    pub const fn edge(self) -> Interest {
        Interest { trigger: Trigger::Edge, ..self }
    }

    /// Reports once, then pauses until [`modify`](crate::Context::modify) arms the watch again.
    #[must_use]
    pub const fn oneshot(self) -> Interest {
        Interest { trigger: Trigger::Oneshot, ..self }
    }

    /// Whether this includes [`READ`](Self::READ).
    pub const fn is_readable(self) -> bool {
        self.read
    }

    /// Whether this includes [`WRITE`](Self::WRITE).
    pub const fn is_writable(self) -> bool {
        self.write
    }

    pub(crate) const fn is_paused(self) -> bool {
        !self.read && !self.write
    }

    pub(crate) const fn trigger(self) -> Trigger {
        self.trigger
    }
}

/// Joins the directions. One-shot on either side wins over edge, and edge over level.
impl BitOr for Interest {
    type Output = Interest;

    fn bitor(self, other: Interest) -> Interest {
        Interest {
            read: self.read || other.read,
            write: self.write || other.write,
            trigger: self.trigger.max(other.trigger),
        }
    }
}

impl BitOrAssign for Interest {
    fn bitor_assign(&mut self, other: Interest) {
        *self = *self | other;
    }
}

/// What the system reports of a source.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    pub(crate) hangup: bool,
    pub(crate) error: bool,
}

impl Readiness {
    /// The part that `interest` asked for, if any. A hang-up or an error counts as both readable
    /// and writable, since neither call would block.
    #[inline]
    pub(crate) fn answering(self, interest: Interest) -> Option<Readiness> {
        let broken = self.hangup | self.error;
        let readable = interest.read & (self.readable | broken);
        let writable = interest.write & (self.writable | broken);
        (readable | writable).then_some(Readiness { readable, writable, ..self })
    }
}
