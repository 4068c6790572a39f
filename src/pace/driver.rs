//! Driving a flow with a timer, and passing what leaves it to the user's callbacks.

use std::any::type_name_of_val;
use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::rc::{Rc, Weak};
use std::time::Instant;

use super::flow::{Flow, Popped};
use super::report::Dropped;
use crate::event_loop::layer::drain_waiters::DrainWaiters;
use crate::event_loop::layer::{DrainRegistration, Drainable, PendingOutput};
use crate::{Context, TimerId};

pub(super) type OnDropped<P> = Rc<RefCell<dyn FnMut(&mut Context, Dropped<P>)>>;
pub(super) type OnDroppedSlot<P> = RefCell<Option<OnDropped<P>>>;

/// The state that a pacer's clones share with its timer.
///
/// It owns none of the user's callbacks. The timer's callback owns them, so that one which holds a clone
/// of the pacer is still dropped with the loop.
pub(super) struct Driver<P: 'static> {
    on_dropped: Weak<OnDroppedSlot<P>>,
    /// This is never borrowed while the user's code runs.
    pub(super) flow: RefCell<Flow<P>>,
    /// `None` only while the pacer is being made.
    timer: Cell<Option<TimerId>>,
    timer_set_for: Cell<Option<Instant>>,
    /// Whether `run_in_steps` is releasing a burst. Its last step sets the timer.
    is_bursting: Cell<bool>,
    /// Whether the user has dropped every clone. The timer is then cancelled once it has nothing to
    /// wait for.
    pub(super) is_orphaned: Cell<bool>,
    /// Their levels are in packets.
    pub(super) drain_waiters: DrainWaiters,
    _drain_registration: DrainRegistration,
}

impl<P: 'static> Driver<P> {
    /// The driver can do nothing until it is given a timer, by [`replace_timer`](Self::replace_timer).
    pub(super) fn new(
        cx: &mut Context,
        flow: Flow<P>,
        on_dropped: &Rc<OnDroppedSlot<P>>,
    ) -> Rc<Driver<P>> {
        Rc::new_cyclic(|this| Driver {
            on_dropped: Rc::downgrade(on_dropped),
            flow: RefCell::new(flow),
            timer: Cell::new(None),
            timer_set_for: Cell::new(None),
            is_bursting: Cell::new(false),
            is_orphaned: Cell::new(false),
            drain_waiters: DrainWaiters::default(),
            _drain_registration: cx.register_drainable(this),
        })
    }

    /// Takes a timer that is not yet set, whose callback calls [`release_due`](Self::release_due).
    /// Any earlier timer is cancelled.
    pub(super) fn replace_timer(&self, cx: &mut Context, timer: TimerId) {
        if let Some(earlier) = self.timer.replace(Some(timer)) {
            cx.cancel(earlier);
        }
        self.timer_set_for.set(None);
    }

    /// Sets the timer for the flow's next wake. Call this whenever that may have become earlier.
    pub(super) fn update_timer(&self, cx: &mut Context) {
        let Some(timer) = self.timer.get() else {
            debug_assert!(false, "a pacer has its timer before it can be used");
            return;
        };
        if self.is_bursting.get() {
            return;
        }
        let wake = self.flow.borrow().next_wake();
        if let Some(when) = wake {
            if self.timer_set_for.get() != wake {
                self.timer_set_for.set(wake);
                cx.reschedule(timer, when);
            }
        } else if self.is_orphaned.get() {
            cx.cancel(timer);
        }
    }

    /// The timer's callback. It releases what is due: one packet here and now, or a burst in steps.
    pub(super) fn release_due(
        self: &Rc<Self>,
        cx: &mut Context,
        sink: &Rc<RefCell<impl FnMut(&mut Context, P) + 'static>>,
    ) {
        self.timer_set_for.set(None);
        let now = cx.now();
        let mut flow = self.flow.borrow_mut();
        let first = flow.pop(now);
        let is_more_due = flow.next_wake().is_some_and(|wake| wake <= now);
        drop(flow);
        if is_more_due {
            self.release_burst(cx, sink, first);
            return;
        }
        if let Some(popped) = first {
            self.deliver(cx, sink, popped);
        }
        self.update_timer(cx);
    }

    /// Delivers `first`, and then whatever else is due, one a step.
    fn release_burst(
        self: &Rc<Self>,
        cx: &mut Context,
        sink: &Rc<RefCell<impl FnMut(&mut Context, P) + 'static>>,
        mut first: Option<Popped<P>>,
    ) {
        self.is_bursting.set(true);
        // Without this bound, a sink that keeps queueing more could make a burst that never ends.
        let mut pops_left = self.flow.borrow().stats.queued_packets;
        let this = Rc::clone(self);
        let sink = Rc::clone(sink);
        cx.run_in_steps(move |cx| {
            let mut next = first.take();
            if next.is_none() && pops_left > 0 {
                pops_left -= 1;
                next = this.flow.borrow_mut().pop(cx.now());
            }
            let Some(popped) = next else {
                this.is_bursting.set(false);
                this.update_timer(cx);
                return ControlFlow::Break(());
            };
            this.deliver(cx, &sink, popped);
            ControlFlow::Continue(())
        });
    }

    /// Gives a packet to the sink, or an expired frame to `on_dropped`. A panic loses only that one.
    fn deliver(
        &self,
        cx: &mut Context,
        sink: &RefCell<impl FnMut(&mut Context, P)>,
        popped: Popped<P>,
    ) {
        cx.contain(|cx| match popped {
            Popped::Due(packet) => {
                let sink = &mut *sink.borrow_mut();
                cx.run_as(type_name_of_val(sink), |cx| sink(cx, packet));
            }
            Popped::Expired(frame) => {
                if let Some(f) = self.on_dropped() {
                    f.borrow_mut()(cx, frame);
                }
            }
        });
        self.notify_drain_waiters();
    }

    pub(super) fn set_on_dropped(&self, f: OnDropped<P>) {
        if let Some(slot) = self.on_dropped.upgrade() {
            slot.replace(Some(f));
        }
    }

    fn on_dropped(&self) -> Option<OnDropped<P>> {
        self.on_dropped.upgrade()?.borrow().clone()
    }

    /// Gives each frame to `on_dropped`, one a step, and so never from inside the user's send.
    pub(super) fn report_dropped_soon(&self, cx: &mut Context, dropped: Vec<Dropped<P>>) {
        let Some(f) = self.on_dropped() else { return };
        let mut dropped = dropped.into_iter();
        cx.run_in_steps(move |cx| match dropped.next() {
            Some(frame) => {
                cx.contain(|cx| f.borrow_mut()(cx, frame));
                ControlFlow::Continue(())
            }
            None => ControlFlow::Break(()),
        });
    }

    pub(super) fn notify_drain_waiters(&self) {
        let queued = self.flow.borrow().stats.queued_packets;
        self.drain_waiters.notify(queued);
    }
}

impl<P: 'static> Drainable for Driver<P> {
    fn pending_output(&self) -> Option<PendingOutput> {
        // The last packet of a burst may have left the queue, and not yet reached the sink.
        if self.is_bursting.get() {
            return Some(PendingOutput::Blocked);
        }
        self.flow.borrow().next_wake().map(PendingOutput::Until)
    }

    fn begin_drain(self: Rc<Self>, cx: &mut Context) {
        self.drain_waiters.cancel_all();
        // The loop has unset the timer.
        self.timer_set_for.set(None);
        self.update_timer(cx);
    }

    fn feeds_sessions(&self) -> bool {
        true
    }
}
