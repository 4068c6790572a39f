//! Closes the sockets of connections that have timed out, a few at a time.
//!
//! Each close leaves a kernel timer behind: the peer's delayed acknowledgement, if the peer is on
//! this host. The timers of one tick of the kernel's clock run together, in an interrupt on this core,
//! so thousands of closes in a row come back 40 ms later as pauses of milliseconds.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::collections::Deque;
use crate::event_loop::layer::LayerState;
use crate::net::tcp::owner::Owner;
use crate::net::tcp::transport::Stream;
use crate::{Context, Precision};

/// At most this many sockets are closed in each `PERIOD`, until their server's grace period is over.
const BURST: usize = 12;
const PERIOD: Duration = Duration::from_millis(1);

/// A loop's sockets that wait for their turn to close.
#[derive(Default)]
struct Closer {
    /// A tuple's fields drop in order, so each owner is busy until its socket has closed.
    waiting: RefCell<Deque<(Stream, Owner)>>,
    period: Cell<Option<Period>>,
}

#[derive(Clone, Copy)]
struct Period {
    end: Instant,
    /// How many sockets have been closed in this period.
    closed: usize,
}

/// Closes the socket now, or later if many others have just been closed.
pub(super) fn close(cx: &mut Context, stream: Stream, owner: Owner) {
    let closer = cx.layer::<Closer>();
    closer.waiting.borrow_mut().push_back((stream, owner));
    // If others were waiting, a timeout is set already.
    if closer.waiting.borrow().len() == 1 {
        closer.close_next(cx);
    }
}

impl LayerState for Closer {
    fn new(_: &mut Context, _: &Weak<Closer>) -> Closer {
        Closer::default()
    }

    fn on_shutdown(self: Rc<Self>, _: &mut Context) {
        for closing in self.waiting.take() {
            let (stream, _) = &closing;
            stream.socket.end_despite_children();
        }
    }
}

impl Closer {
    /// Closes one socket if this period allows that, and sets a timeout for the next.
    fn close_next(self: Rc<Self>, cx: &mut Context) {
        let now = cx.now();
        let mut waiting = self.waiting.borrow_mut();
        let mut period = match self.period.get() {
            Some(period) if now < period.end => period,
            _ => Period { end: now + PERIOD, closed: 0 },
        };
        let mut is_next_overdue = || {
            let deadline = waiting.front_mut().and_then(|(_, owner)| owner.shutdown_deadline());
            deadline.is_some_and(|deadline| deadline <= now)
        };
        let is_due = period.closed < BURST || is_next_overdue();
        if is_due {
            if let Some((stream, _)) = &waiting.pop_front() {
                stream.socket.end_despite_children();
            }
            period.closed += 1;
        }
        self.period.set(Some(period));
        if !waiting.is_empty() {
            let this = Rc::clone(&self);
            let when = if is_due { now } else { period.end };
            cx.set_timeout(when, Precision::Standard, |cx| this.close_next(cx));
        }
    }
}
