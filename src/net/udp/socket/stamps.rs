//! Send timestamps: turning them on, taking them from the system, and reporting them to the user.

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::ControlFlow;
use std::rc::Rc;

use super::awaited_stamps::{AwaitedStamps, SystemCounter};
use super::callback_slot::CallbackSlot;
use super::stamp_clock::{ClockReading, StampClock};
use super::state::{SendStamps, UdpSocket};
use crate::Context;
use crate::net::udp::datagram::Sent;
use crate::net::{explain, is_transient};
use crate::sys::datagram::{self, MAX_REPORTS, Report};

impl UdpSocket {
    /// Turns on send timestamps, and calls `f` for each datagram that is sent from now on, with the
    /// time at which it left. It replaces any earlier callback. `cx` must be the socket's own loop.
    ///
    /// The socket keeps each payload until its timestamp comes, so that `f` can tell which datagram
    /// it was. `f` is never called from inside a send. If it panics, only that report is lost.
    ///
    /// A datagram gets no timestamp if the host drops it, if its network driver makes none, or if
    /// the socket's receive buffer is full, since that is where timestamps wait. After a second, it
    /// is counted in [`timestamps_missed`](crate::net::UdpStats::timestamps_missed). Before Linux 6.13, so are
    /// those sent between a failed send and the last timestamp from before it.
    ///
    /// Timestamps are collected after every send, which costs one more system call. At most 16 MiB of
    /// payloads wait for theirs. A datagram that the system refused is not reported. In a simulation, the
    /// time is when the datagram leaves its link's queue.
    ///
    /// # Errors
    ///
    /// `Unsupported`, except on Linux and in a simulation.
    ///
    /// # Examples
    ///
    /// ```
    /// use punctual::Context;
    /// use punctual::net::UdpSocket;
    ///
    /// fn log_rtp(cx: &mut Context, socket: &UdpSocket) -> std::io::Result<()> {
    ///     socket.on_sent(cx, |_cx, _socket, sent| {
    ///         if let [_, _, high, low, ..] = sent.data[..] {
    ///             println!("packet {} left at {:?}", u16::from_be_bytes([high, low]), sent.left);
    ///         }
    ///     })
    /// }
    /// ```
    pub fn on_sent(
        &self,
        cx: &mut Context,
        f: impl FnMut(&mut Context, &UdpSocket, Sent) + 'static,
    ) -> io::Result<()> {
        let stamps = match self.state.stamps.get() {
            Some(stamps) => stamps,
            None => {
                let stamps = self.start_stamps(cx)?;
                self.state.stamps.get_or_init(|| Box::new(stamps))
            }
        };
        stamps.on_sent.set(cx, Rc::new(RefCell::new(f)));
        Ok(())
    }

    fn start_stamps(&self, cx: &Context) -> io::Result<SendStamps> {
        let started = self.state.socket.start_send_stamps();
        let numbering = started.map_err(|error| explain(error, "turn on send timestamps"))?;
        Ok(SendStamps {
            awaited: RefCell::new(AwaitedStamps::new(numbering)),
            clock: RefCell::new(StampClock::new(ClockReading::take(|| cx.now()), cx.now())),
            on_sent: CallbackSlot::new(self.state.id),
            is_reading: Cell::new(false),
            has_expiry_timer: Cell::new(false),
        })
    }

    /// The socket's stamps, for a caller that runs only once they are on.
    #[inline]
    pub(super) fn started_stamps(&self) -> Option<&SendStamps> {
        let stamps = self.state.stamps.get();
        debug_assert!(stamps.is_some(), "send timestamps are never turned off");
        stamps.map(Box::as_ref)
    }

    /// Takes one batch of stamps and errors from the socket's error queue. Breaks when that is empty.
    pub(super) fn read_stamp_batch(
        &self,
        cx: &mut Context,
        stamps: &SendStamps,
    ) -> ControlFlow<()> {
        let counters = &self.state.counters;
        let mut awaited = stamps.awaited.borrow_mut();
        let mut clock = stamps.clock.borrow_mut();
        let mut has_read_clock = false;
        let mut stamped = 0;
        let taken = self.state.socket.take_reports(|report| match report {
            Report::Stamp { number, date } => {
                if !has_read_clock {
                    clock.begin_batch(ClockReading::take(|| cx.now()));
                    has_read_clock = true;
                }
                stamped += awaited.note_stamp(number, clock.instant_of(date));
            }
            Report::Error(error) => counters.note_error(&error),
        });
        let is_empty = match taken {
            Ok(count) => count < MAX_REPORTS,
            Err(error) => {
                if !is_transient(&error) {
                    counters.note_error(&error);
                }
                true
            }
        };
        if is_empty {
            clock.note_emptied();
            awaited.expire(cx.now());
        }
        if let Err(error) = self.resync_system_counter(&mut awaited, is_empty) {
            counters.note_error(&error);
        }
        counters.timestamps_missed.add(awaited.take_missed());
        if stamped > 0 {
            self.report_sent(cx, stamped);
        }
        if is_empty { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// After a failed send, has the system count from zero again, once no old stamp can be mistaken for
    /// a new one.
    fn resync_system_counter(
        &self,
        awaited: &mut AwaitedStamps,
        is_error_queue_empty: bool,
    ) -> io::Result<()> {
        if awaited.system_counter() == SystemCounter::Unknown {
            self.state.socket.tune(datagram::pause_send_stamps)?;
            awaited.note_paused();
        }
        if awaited.system_counter() == SystemCounter::Paused
            && is_error_queue_empty
            && awaited.deadline().is_none()
        {
            self.state.socket.tune(datagram::resume_send_stamps)?;
            awaited.note_resumed();
        }
        Ok(())
    }

    /// Calls `on_sent` for the next `count` stamped datagrams, one a step.
    ///
    /// Each batch gets its own `run_in_steps`, and so its own share of the loop. That lets the reports
    /// keep up with any rate of sending.
    fn report_sent(&self, cx: &mut Context, mut count: usize) {
        let socket = self.clone();
        cx.run_in_steps(move |cx| {
            let Some(stamps) = socket.started_stamps() else { return ControlFlow::Break(()) };
            let sent = stamps.awaited.borrow_mut().pop_stamped();
            debug_assert!(sent.is_some(), "each stamped datagram has exactly one step");
            if let Some(sent) = sent
                && let Some(f) = stamps.on_sent.get()
            {
                cx.contain(|cx| f.borrow_mut()(cx, &socket, sent));
            }
            count -= 1;
            if count == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
    }
}
