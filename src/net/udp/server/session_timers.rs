//! The timers that a session takes with it from loop to loop.

use std::cell::{Cell, RefCell};

use super::peer::Peer;
use super::session::UdpSession;
use crate::net::sessions::{NextTimer, TimerSet};
use crate::{Context, Tick, TimerId};

/// Identifies one of a UDP session's timers, for [`Peer::cancel`] and [`Peer::reschedule`].
///
/// It stays valid when the session moves, and is never reused. Dropping it does not cancel the timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PeerTimer(pub(super) u64);

pub(super) type TimerCall =
    Box<dyn FnMut(&mut dyn UdpSession, &mut Peer<'_>, Tick<PeerTimer>) + Send>;

#[derive(Default)]
pub(super) struct SessionTimers {
    pub(super) set: RefCell<TimerSet<PeerTimer, TimerCall>>,
    /// The loop has one timer, for the most urgent of the set.
    pub(super) armed: Cell<Option<(TimerId, NextTimer)>>,
}

impl SessionTimers {
    pub(super) fn disarm(&self, cx: &mut Context) {
        if let Some((timer, _)) = self.armed.take() {
            cx.cancel(timer);
        }
    }

    /// Drops the callbacks, one a step.
    pub(super) fn clear(&self, cx: &mut Context) {
        let set = self.set.take();
        if !set.is_empty() {
            cx.drop_in_steps(set.into_callbacks());
        }
    }
}
