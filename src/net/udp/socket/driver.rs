//! Driving a socket from its loop: flushing the queue, and watching for what cannot be done yet.
//!
//! Four things start work here: a flush that a send has deferred, an event from the socket's watch, the
//! timer that tries a full interface again, and the timer that gives up on send timestamps. Each ends in
//! `wait_for_remaining_output`, which arranges the next.

use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::queue::{Progress, Stamping};
use super::state::{Retry, UdpSocket};
use crate::net::udp::congestion::RETRY_PRECISION;
use crate::{Context, Interest, Precision};

/// Giving up on a stamp is never urgent.
const EXPIRY_PRECISION: Precision = Precision::Within(Duration::from_millis(10));

// Flushing.
impl UdpSocket {
    /// Makes sure that the queue is flushed when this batch of callbacks ends. Returns `false` if the
    /// loop is gone.
    #[inline]
    pub(super) fn defer_flush(&self) -> bool {
        let batch = Some(self.state.local.batch());
        if self.state.flush_due.get() != batch {
            let socket = self.clone();
            if self.state.local.defer(move |cx| socket.flush(cx)).is_err() {
                return false;
            }
            self.state.flush_due.set(batch);
        }
        true
    }

    /// Sends all that is ready: one system call now, and any more in steps.
    pub(super) fn flush(&self, cx: &mut Context) {
        self.state.flush_due.set(None);
        if self.flush_once(cx).is_continue() {
            self.flush_in_steps(cx);
        }
    }

    /// Sends all that is ready, one system call a step.
    pub(super) fn flush_in_steps(&self, cx: &mut Context) {
        if self.state.is_flushing.replace(true) {
            return;
        }
        let socket = self.clone();
        cx.run_in_steps(move |cx| {
            // The flag is clear during the step, because a panic in a payload's destructor ends the steps.
            socket.state.is_flushing.set(false);
            socket.flush_once(cx)?;
            socket.state.is_flushing.set(true);
            ControlFlow::Continue(())
        });
    }

    /// Makes at most one system call to send, and reports what came of it. Breaks when no more can be
    /// sent for now.
    pub(super) fn flush_once(&self, cx: &mut Context) -> ControlFlow<()> {
        let progress = self.send_once(cx);
        self.state.announce_queue_level();
        self.report_too_large(cx);
        self.run_output_waiters(cx);
        if progress == Progress::More {
            return ControlFlow::Continue(());
        }
        if progress != Progress::Congested {
            self.cancel_retry(cx);
        }
        self.state.is_blocked.set(progress == Progress::Blocked);
        self.wait_for_remaining_output(cx);
        ControlFlow::Break(())
    }

    /// Makes one system call to send, if anything is ready to go.
    fn send_once(&self, cx: &mut Context) -> Progress {
        if self.state.queue.borrow().ready_len() == 0 {
            return Progress::Done;
        }
        let time_available = cx.time_to_next_timer();
        let not_before = self.state.not_before.take();
        let wait_until_due = || {
            if let Some(when) = not_before {
                spin_until(cx, when);
            }
        };
        let progress = match self.state.stamps.get() {
            None => self.state.send_front(time_available, None, wait_until_due),
            Some(stamps) => {
                let mut awaited = stamps.awaited.borrow_mut();
                let stamping = Stamping { awaited: &mut awaited, now: cx.now() };
                let progress =
                    self.state.send_front(time_available, Some(stamping), wait_until_due);
                drop(awaited);
                // Most stamps are there already, and until they are read they take room in the receive
                // buffer from datagrams.
                self.read_stamps(cx);
                progress
            }
        };
        self.state.warmer.note_send(cx.now());
        if progress == Progress::Congested { self.handle_congestion(cx) } else { progress }
    }

    /// Runs the callbacks whose datagrams have gone, one a step.
    #[inline]
    fn run_output_waiters(&self, cx: &mut Context) {
        if self.state.output_waiters.borrow().is_empty() {
            return;
        }
        let state = Rc::clone(&self.state);
        cx.run_in_steps(move |cx| {
            let mut waiters = state.output_waiters.borrow_mut();
            let is_ready = waiters
                .front_mut()
                .is_some_and(|first| state.queue.borrow().has_passed(first.mark));
            if is_ready && let Some(waiter) = waiters.pop_front() {
                drop(waiters);
                cx.contain(waiter.callback);
                return ControlFlow::Continue(());
            }
            ControlFlow::Break(())
        });
    }

    fn report_too_large(&self, cx: &mut Context) {
        let Some(refused) = self.state.queue.borrow_mut().take_too_large() else { return };
        if let Some(f) = self.state.on_too_large.get() {
            // The callback is deferred, since a flush can happen inside a call of the user's.
            let socket = self.clone();
            cx.defer(move |cx| f.borrow_mut()(cx, &socket, refused));
        }
    }

    /// Arranges to hear of whatever the output still needs: room to send, or timestamps. If it needs
    /// nothing, a server that was waiting for it is released.
    fn wait_for_remaining_output(&self, cx: &mut Context) {
        if let Err(error) = self.update_watch(cx) {
            // Without a watch, nothing would report room or a timestamp. So give up on both.
            self.state.counters.note_error(&error);
            self.state.counters.send_failed.add(self.state.queue.borrow_mut().clear_ready());
            self.state.is_blocked.set(false);
            self.state.give_up_on_stamps();
            self.state.announce_queue_level();
            self.run_output_waiters(cx);
        }
        self.set_expiry_timer(cx);
        let has_finished = self.state.queue.borrow().is_empty() && !self.state.awaits_stamps();
        if has_finished && let Some(busy) = self.state.server_busy.take() {
            // Deferring twice waits for the next turn, when no earlier flush still holds the socket open.
            cx.defer(move |cx| cx.defer(move |_| drop(busy)));
        }
    }
}

// Waiting for a network interface that has no room.
impl UdpSocket {
    /// Sees that the datagram which was refused is tried again, or else drops it.
    #[cold]
    fn handle_congestion(&self, cx: &mut Context) -> Progress {
        let now = cx.now();
        let delay = self.state.queue.borrow_mut().delay_or_drop(now, &self.state.counters);
        let Some(delay) = delay else { return Progress::More };
        if self.state.retry.get().is_none() {
            let socket = self.clone();
            let when = now + delay;
            let timer = cx.timer().precision(RETRY_PRECISION).at(when, move |cx| {
                socket.state.retry.set(None);
                socket.flush(cx);
            });
            self.state.retry.set(Some(Retry { timer, when }));
        }
        Progress::Congested
    }

    #[inline]
    pub(super) fn cancel_retry(&self, cx: &mut Context) {
        if let Some(retry) = self.state.retry.take() {
            cx.cancel(retry.timer);
        }
    }
}

// The watch.
impl UdpSocket {
    /// Replaces the socket's watch with one that calls `on_readable`. If that fails, the socket is no
    /// longer receiving.
    pub(super) fn watch(
        &self,
        cx: &mut Context,
        mut on_readable: impl FnMut(&mut Context, &UdpSocket) + 'static,
    ) -> io::Result<()> {
        self.unwatch(cx);
        let socket = self.clone();
        let interest = self.wanted_interest();
        let watched = cx.watch_target(
            self.state.socket.target(),
            Arc::clone(&self.state.socket),
            interest,
            move |cx, _, event| {
                if event.is_readable() {
                    on_readable(cx, &socket);
                }
                if event.is_error() {
                    socket.clear_errors(cx);
                }
                if event.is_writable() {
                    socket.flush(cx);
                }
            },
        );
        match watched {
            Ok(watch) => {
                self.state.watch.set(Some((watch, interest)));
                Ok(())
            }
            Err(error) => {
                self.state.is_receiving.set(false);
                Err(error.into())
            }
        }
    }

    pub(super) fn unwatch(&self, cx: &mut Context) {
        self.state.receiver.stop();
        if let Some((watch, _)) = self.state.watch.take() {
            cx.unwatch(watch);
        }
    }

    fn wanted_interest(&self) -> Interest {
        match (self.state.is_receiving.get(), self.state.is_blocked.get()) {
            (true, true) => Interest::READ | Interest::WRITE,
            (true, false) => Interest::READ,
            (false, true) => Interest::WRITE,
            // Stamps come as error events, which any watch reports. An edge-triggered one does not keep
            // reporting the datagrams that nobody reads.
            (false, false) if self.state.awaits_stamps() => Interest::READ.edge(),
            (false, false) => Interest::NONE,
        }
    }

    /// Makes, changes or removes the watch, to match what the socket is waiting for.
    fn update_watch(&self, cx: &mut Context) -> io::Result<()> {
        match (self.state.watch.get(), self.wanted_interest()) {
            (_, Interest::NONE) => self.unwatch(cx),
            (Some((_, current)), wanted) if current == wanted => {}
            (Some((watch, _)), wanted) => {
                cx.modify(watch, wanted)?;
                self.state.watch.set(Some((watch, wanted)));
            }
            (None, _) => self.watch(cx, |_, _| ())?,
        }
        Ok(())
    }

    /// Reads the socket's error queue and its pending error. Until they are read, the system reports
    /// them again and again.
    fn clear_errors(&self, cx: &mut Context) {
        if self.state.stamps.get().is_some() {
            self.read_stamps(cx);
            self.wait_for_remaining_output(cx);
        } else {
            self.state.socket.discard_errors();
        }
        if let Ok(Some(error)) = self.state.socket.take_error() {
            self.state.counters.note_error(&error);
        }
    }
}

// Waiting for send timestamps.
impl UdpSocket {
    /// Empties the error queue: one batch now, and any more in steps.
    fn read_stamps(&self, cx: &mut Context) {
        let Some(stamps) = self.started_stamps() else { return };
        if self.read_stamp_batch(cx, stamps).is_break() {
            return;
        }
        if stamps.is_reading.replace(true) {
            return;
        }
        let socket = self.clone();
        cx.run_in_steps(move |cx| {
            let Some(stamps) = socket.started_stamps() else { return ControlFlow::Break(()) };
            // The flag is clear during the step, because a panic in a payload's destructor ends the steps.
            stamps.is_reading.set(false);
            if socket.read_stamp_batch(cx, stamps).is_break() {
                socket.wait_for_remaining_output(cx);
                return ControlFlow::Break(());
            }
            stamps.is_reading.set(true);
            ControlFlow::Continue(())
        });
    }

    /// Makes sure that a stamp which never comes does not keep its payload, or the socket, for ever.
    fn set_expiry_timer(&self, cx: &mut Context) {
        let Some(stamps) = self.state.stamps.get() else { return };
        let Some(deadline) = stamps.awaited.borrow().deadline() else { return };
        if stamps.has_expiry_timer.replace(true) {
            return;
        }
        let state = Rc::downgrade(&self.state);
        cx.timer().precision(EXPIRY_PRECISION).at(deadline, move |cx| {
            let Some(state) = state.upgrade() else { return };
            let socket = UdpSocket { state };
            if let Some(stamps) = socket.started_stamps() {
                stamps.has_expiry_timer.set(false);
            }
            // Reading also gives up on the stamps that are overdue.
            socket.read_stamps(cx);
            socket.wait_for_remaining_output(cx);
        });
    }
}

/// Spins out the last microseconds before a timed datagram is due.
pub(super) fn spin_until(cx: &Context, when: Instant) {
    while cx.now() < when {}
}
