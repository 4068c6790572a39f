//! One subscriber, as its hub and its `Subscription` share it.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use super::cache::Entry;
use super::delivery::{Delivery, Demand};
use super::lag::Progress;
use super::reader::Reader;
use crate::{Context, PanicEnds};

/// The user's callback, wrapped so that a panic comes back as `Demand::Stop`. Its last argument is the
/// other items of its portion.
pub(super) type Callback<T> =
    Box<dyn FnMut(&mut Context, Delivery<'_, T>, &[Entry<Arc<T>>]) -> Demand>;

/// How many items a subscriber takes in one call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Portion {
    One,
    /// As many as make one write. This is for a callback of the library's own, whose time is known.
    OneWrite,
}

pub(super) struct Subscriber<T> {
    /// `Stop` once the subscriber has been unsubscribed, for whatever reason.
    pub(super) demand: Cell<Demand>,
    /// Never borrowed while the callback runs.
    pub(super) reader: RefCell<Reader>,
    pub(super) portion: Portion,
    /// Where its hub's census has it.
    pub(super) counted_at: Cell<Option<Progress>>,
    /// The subscriber is in its hub's queue.
    pub(super) is_queued: Cell<bool>,
    /// The subscriber is in its hub's list for the next sweep, or for this one.
    pub(super) awaits_sweep: Cell<bool>,
    pub(super) callback: RefCell<Callback<T>>,
}

impl<T> Subscriber<T> {
    /// `name` is that of the user's closure, which `f` calls.
    pub(super) fn new(
        reader: Reader,
        portion: Portion,
        name: &'static str,
        mut f: impl FnMut(&mut Context, Delivery<'_, T>, &[Entry<Arc<T>>]) -> Demand + 'static,
    ) -> Subscriber<T> {
        let callback: Callback<T> = Box::new(move |cx, delivery, more| {
            let deliver = |cx: &mut Context| cx.run_as(name, |cx| f(cx, delivery, more));
            cx.contain_as(PanicEnds::Subscription, || name, deliver).unwrap_or(Demand::Stop)
        });
        Subscriber {
            demand: Cell::new(Demand::More),
            reader: RefCell::new(reader),
            portion,
            counted_at: Cell::new(None),
            is_queued: Cell::new(false),
            awaits_sweep: Cell::new(false),
            callback: RefCell::new(callback),
        }
    }

    /// Takes the callback of a subscriber that has stopped, unless it is running.
    pub(super) fn take_callback(&self) -> Option<Callback<T>> {
        let mut callback = self.callback.try_borrow_mut().ok()?;
        Some(std::mem::replace(&mut *callback, Box::new(|_, _, _| Demand::Stop)))
    }
}
