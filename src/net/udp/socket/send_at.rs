//! Sending at a given time.
//!
//! A socket has one timer for this, which follows the first datagram in its schedule. The timer fires a
//! little early, so that the datagram is packed by the time that it is due.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::driver::spin_until;
use super::state::{ScheduleTimer, SocketHolder, UdpSocket};
use super::warmer::FILLER;
use crate::net::udp::datagram::Route;
use crate::{Context, Precision, sys};

/// The timer fires this long before a datagram is due, so that only the system call is left by then.
const PACKING_TIME: Duration = Duration::from_micros(2);

impl UdpSocket {
    /// Sends `bytes` at `when`, and never before. `cx` must be the socket's own loop.
    ///
    /// The datagram waits on an [`Exact`](Precision::Exact) timer, whatever the loop's default, and
    /// the loop [warms up](Self::warm_up) the system's send path just before. It then goes straight
    /// to the system, though not ahead of datagrams that are queued for the same peer. Datagrams
    /// with the same time keep their order. A time that has passed means now.
    ///
    /// Returns `false` if it was dropped, because the queue is full. Waiting datagrams count
    /// towards the [send limit](crate::net::UdpSocketBuilder::send_limit) and
    /// [`queued_bytes`](Self::queued_bytes). They still go if the last clone of the socket is
    /// dropped. If the loop is dropped, those that are due within its
    /// [`drain_timeout`](crate::Builder::drain_timeout) go too, and the rest are counted as dropped.
    ///
    /// Many datagrams with the same time go up to 64 in a system call, and timers fire between the calls. A
    /// server that is shut down keeps its socket open until the last has gone.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::time::Duration;
    /// use punctual::net::{Bytes, UdpSocket};
    ///
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let socket = UdpSocket::bind(&mut event_loop, "127.0.0.1:0")?;
    /// let peer = std::net::UdpSocket::bind("127.0.0.1:0")?;
    ///
    /// let start = event_loop.now();
    /// for beat in 1..=3 {
    ///     let when = start + beat * Duration::from_millis(2);
    ///     socket.send_at(&mut event_loop, when, Bytes::from("beat"), peer.local_addr()?);
    /// }
    /// socket.on_drain(&mut event_loop, 0, |cx| cx.stop());
    /// event_loop.run()?;
    ///
    /// assert_eq!(socket.stats().sent, 3);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn send_at(
        &self,
        cx: &mut Context,
        when: Instant,
        bytes: Bytes,
        to: impl Into<Route>,
    ) -> bool {
        let route = to.into();
        let now = cx.now();
        let mut queue = self.state.queue.borrow_mut();
        if !queue.has_room_for(bytes.len()) {
            drop(queue);
            self.state.counters.send_dropped.add(1);
            return false;
        }
        // If other datagrams are overdue, they must go first, so this one waits for the timer too.
        let goes_now = when <= now && !queue.schedule().has_due(now);
        queue.push_at(when, route, bytes);
        if goes_now {
            queue.release_due(now);
        }
        self.state.set_queued_bytes_stat(queue.bytes());
        drop(queue);

        if goes_now {
            self.flush_in_steps(cx);
        } else {
            if self.state.socket.is_system() {
                self.state.warmer.prepare(route.peer, now);
            }
            self.update_schedule_timer(cx);
        }
        true
    }

    /// Sets the timer again, after a loop that is about to drain has unset it.
    pub(super) fn restart_schedule_timer(&self, cx: &mut Context) {
        if let Some(timer) = self.state.schedule_timer.get() {
            timer.set_for.set(None);
            self.update_schedule_timer(cx);
        }
    }

    /// Sets the timer for the first datagram that waits, and keeps the socket open while there is one.
    fn update_schedule_timer(&self, cx: &mut Context) {
        let timer = self.state.schedule_timer.get_or_init(|| new_schedule_timer(cx));
        let first_time = self.state.queue.borrow().schedule().first_time();
        if let Some(holder) = timer.holder.upgrade() {
            let socket = if first_time.is_some() { Some(self.clone()) } else { None };
            holder.socket.replace(socket);
        }
        if let Some(when) = first_time
            && !timer.is_sending.get()
            && timer.set_for.get() != first_time
        {
            timer.set_for.set(first_time);
            cx.reschedule(timer.id, when.checked_sub(timer.fires_early_by.get()).unwrap_or(when));
        }
    }

    /// The socket's timer, for a caller that the timer itself has started.
    fn running_schedule_timer(&self) -> Option<&ScheduleTimer> {
        let timer = self.state.schedule_timer.get();
        debug_assert!(timer.is_some(), "a socket keeps its timer for as long as it lives");
        timer
    }

    /// The timer's warm-up hook: warms the path of the first datagram that waits.
    fn warm_up_for_first(&self, cx: &Context) {
        if let Some(timer) = self.running_schedule_timer() {
            timer.fires_early_by.set(PACKING_TIME);
        }
        let queue = self.state.queue.borrow();
        let Some((route, payload)) = queue.schedule().first() else { return };
        sys::prefetch_all(&payload[..]);
        let route = *route;
        drop(queue);
        self.warm_up_route(cx, route, || Bytes::from_static(&FILLER));
    }

    /// The timer's callback: sends one batch here and now, and any more in steps.
    fn send_due(&self, cx: &mut Context) {
        if let Some(timer) = self.running_schedule_timer() {
            timer.set_for.set(None);
        }
        if self.send_due_batch(cx).is_continue() {
            let socket = self.clone();
            cx.run_in_steps(move |cx| socket.send_due_batch(cx));
        }
    }

    /// Sends up to one system call's worth of the datagrams that are due. Breaks when no more are due.
    fn send_due_batch(&self, cx: &mut Context) -> ControlFlow<()> {
        let Some(timer) = self.running_schedule_timer() else { return ControlFlow::Break(()) };
        let now = cx.now();
        let first_time = self.state.queue.borrow().schedule().first_time();
        let send_time = match first_time {
            Some(first) if first <= now + timer.fires_early_by.get() => first.max(now),
            _ => now,
        };
        self.state.queue.borrow_mut().release_due(send_time);
        if self.state.is_blocked.get() {
            // The watch will send them, perhaps at once, so their time must have come first.
            spin_until(cx, send_time);
        } else {
            self.state.not_before.set(Some(send_time));
            // A panic in a payload's destructor would otherwise end the timer.
            cx.contain(|cx| self.flush(cx));
        }
        let has_more = self.state.queue.borrow().schedule().has_due(cx.now());
        timer.is_sending.set(has_more);
        self.update_schedule_timer(cx);
        if has_more { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

/// Makes a timer that is not yet set.
fn new_schedule_timer(cx: &mut Context) -> ScheduleTimer {
    let holder = Rc::new(SocketHolder::default());
    let for_warm_up = Rc::clone(&holder);
    let for_firing = Rc::clone(&holder);
    let id = cx
        .timer()
        .precision(Precision::Exact)
        .warm_up(move |cx| {
            let socket = for_warm_up.socket.borrow().clone();
            if let Some(socket) = socket {
                socket.warm_up_for_first(cx);
            }
        })
        .reusable(move |cx, _| {
            let socket = for_firing.socket.borrow().clone();
            if let Some(socket) = socket {
                socket.send_due(cx);
            }
        });
    ScheduleTimer {
        id,
        set_for: Cell::new(None),
        is_sending: Cell::new(false),
        fires_early_by: Cell::new(Duration::ZERO),
        holder: Rc::downgrade(&holder),
    }
}
