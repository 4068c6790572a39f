//! The user's handle to a flow.

use std::cell::RefCell;
use std::fmt;
use std::rc::{Rc, Weak};
use std::time::Instant;

use super::driver::{Driver, OnDroppedSlot};
use super::flow::Flow;
use super::frame::{Frame, SizedPacket};
use super::lane::Lane;
use super::report::{Dropped, PacerStats};
use crate::util::Rate;
use crate::{Context, LocalHandle, Payload, Precision};

/// Queues packets, and releases them evenly at a set rate.
///
/// A pacer does no I/O. When a packet's time comes, the loop passes it to the *sink*, a closure
/// that usually sends it on a socket. A packet is any [`Payload`]. After an idle spell the first
/// goes without delay, and each later one waits for as long as the one before takes at the rate.
/// Time lost in a stall is not made up, beyond the [burst](super::PacerBuilder::burst).
///
/// A pacer sends every packet that it accepts, and refuses new ones while 4 MiB is queued. For live
/// media, [`Pacer::builder`] can have it drop old packets instead, which it reports to
/// [`on_dropped`](Self::on_dropped).
///
/// A pacer belongs to one loop and is not `Send`. Every `cx` passed to it must be that loop's.
/// Clones share the queue.
///
/// When the last clone is dropped, the packets already accepted still go out at their times;
/// [`clear`](Self::clear) it first to prevent that. They also go out when the loop is dropped, for as
/// long as its [`drain_timeout`](crate::Builder::drain_timeout) allows.
///
/// # Examples
///
/// ```
/// use punctual::pace::{Pacer, Rate};
///
/// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
/// let start = event_loop.now();
/// let (sink, sent) = std::sync::mpsc::channel();
///
/// // 1,000 bytes take 10 ms at this rate.
/// let rate = Rate::bits_per_second(800_000);
/// let pacer = Pacer::new(&mut event_loop, rate, move |cx, _packet: Vec<u8>| {
///     _ = sink.send((cx.now() - start).as_millis());
/// });
/// for _ in 0..3 {
///     pacer.send(&mut event_loop, vec![0; 1_000]);
/// }
/// pacer.on_drain(&mut event_loop, 0, |cx| cx.stop());
/// event_loop.run()?;
///
/// assert!(sent.try_iter().eq([0, 10, 20]));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Pacer<P: 'static> {
    shared: Rc<Shared<P>>,
    lane: Lane,
}

/// What the clones share. The timer holds only the driver, so this is dropped with the last clone, and
/// can tell the driver so.
struct Shared<P: 'static> {
    driver: Rc<Driver<P>>,
    /// The timer's callback, which owns the sink. `warm_up` moves it to a new timer.
    on_timer: Weak<dyn Fn(&mut Context)>,
    local: LocalHandle,
}

impl<P: Payload> Pacer<P> {
    /// Queues a packet. Returns `false` if it was refused, because the queue is full.
    pub fn send(&self, cx: &mut Context, packet: P) -> bool {
        self.send_at(cx, cx.now(), packet)
    }

    /// Queues a packet that must not go before `when`. The rate applies to it too.
    ///
    /// A lane's packets go in the order of their times, and those with the same time in the order given.
    pub fn send_at(&self, cx: &mut Context, when: Instant, packet: P) -> bool {
        self.send_frame_at(cx, when, [packet])
    }

    /// Queues packets that are of use only together, such as those of one video frame.
    ///
    /// They are paced one by one, and higher lanes pass between them. But they are dropped all or
    /// none: once the first has gone, the rest follow, however full the queue is and however long
    /// they wait. Returns `false` if they were refused, because the queue is full.
    pub fn send_frame(&self, cx: &mut Context, packets: impl IntoIterator<Item = P>) -> bool {
        self.send_frame_at(cx, cx.now(), packets)
    }

    /// Like [`send_frame`](Self::send_frame), for a frame that must not start before `when`.
    pub fn send_frame_at(
        &self,
        cx: &mut Context,
        when: Instant,
        packets: impl IntoIterator<Item = P>,
    ) -> bool {
        let sized = packets.into_iter().map(|packet| {
            let size = packet.size();
            SizedPacket { packet, size }
        });
        let Some(frame) = Frame::of(sized) else { return true };
        let driver = self.driver();
        let pushed = driver.flow.borrow_mut().push(self.lane, frame, when);
        driver.update_timer(cx);
        let is_accepted = pushed.is_ok();
        let dropped = pushed.unwrap_or_else(|refused| vec![refused]);
        if !dropped.is_empty() {
            driver.notify_drain_waiters();
            driver.report_dropped_soon(cx, dropped);
        }
        is_accepted
    }

    /// Returns a clone that sends in `lane`. All lanes share the rate and the sink.
    ///
    /// The next packet always comes from the highest lane that has one ready, so it waits at most
    /// for the gap after the previous packet. Priority is strict: a lane that uses the whole rate
    /// starves those below it. Frames that wait in lower lanes never cause a frame to be
    /// [refused](super::WhenFull).
    ///
    /// ```
    /// use punctual::pace::{Lane, Pacer, Rate};
    ///
    /// let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
    /// let (sink, sent) = std::sync::mpsc::channel();
    /// let video = Pacer::new(&mut event_loop, Rate::bits_per_second(8_000), move |_, it| _ = sink.send(it));
    /// let audio = video.lane(Lane(1));
    ///
    /// video.send_frame(&mut event_loop, ["key", "frame"]);
    /// audio.send(&mut event_loop, "voice");
    /// while video.stats().sent < 3 {
    ///     event_loop.run_once(None)?;
    /// }
    /// assert!(sent.try_iter().eq(["voice", "key", "frame"]));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[must_use]
    pub fn lane(&self, lane: Lane) -> Pacer<P> {
        Pacer { shared: Rc::clone(&self.shared), lane }
    }

    /// Calls `f` with each frame or lone packet that is refused or dropped, in any lane, so that you
    /// can ask the encoder for a keyframe. It replaces any earlier callback, and is never called from
    /// inside a send.
    ///
    /// If it holds a clone of the pacer, the pacer lasts as long as its loop.
    pub fn on_dropped(&self, f: impl FnMut(&mut Context, Dropped<P>) + 'static) {
        self.driver().set_on_dropped(Rc::new(RefCell::new(f)));
    }

    /// Runs `hook` shortly before each time that the pacer wakes to release packets, as
    /// [`TimerBuilder::warm_up`](crate::TimerBuilder::warm_up) does. It replaces any earlier hook, and
    /// makes the pacer's timer [`Exact`](Precision::Exact).
    ///
    /// If the sink sends on a `UdpSocket`, call that socket's `warm_up` from the hook. If the hook
    /// holds a clone of the pacer, the pacer lasts as long as its loop.
    pub fn warm_up(&self, cx: &mut Context, hook: impl FnMut(&mut Context) + 'static) {
        // Without its callback, the pacer's loop has gone.
        let Some(on_timer) = self.shared.on_timer.upgrade() else { return };
        let builder = cx.timer().precision(Precision::Exact).warm_up(hook);
        let timer = builder.reusable(move |cx, _| on_timer(cx));
        self.driver().replace_timer(cx, timer);
        self.driver().update_timer(cx);
    }

    /// The rate now.
    pub fn rate(&self) -> Rate {
        self.driver().flow.borrow().bucket.rate()
    }

    /// Changes the rate at once, for the gap in progress too.
    ///
    /// A rate of zero holds the queue. If the last clone is dropped meanwhile, so are its packets.
    pub fn set_rate(&self, cx: &mut Context, rate: Rate) {
        self.driver().flow.borrow_mut().bucket.set_rate(rate, cx.now());
        self.driver().update_timer(cx);
    }

    /// Empties every lane, and returns the packets that were in them, the highest lane's first.
    pub fn clear(&self) -> Vec<P> {
        let packets = self.driver().flow.borrow_mut().clear();
        self.driver().notify_drain_waiters();
        packets
    }

    /// Runs `f` once, soon after the queue holds `packets` or fewer. If it already does, `f` runs
    /// soon after this call, so call this after sending. If the loop shuts down first, `f` is not
    /// run.
    ///
    /// Use it to feed a long source a little at a time, or with zero, to learn that the last packet
    /// has gone.
    pub fn on_drain(
        &self,
        cx: &mut Context,
        packets: usize,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        self.driver().drain_waiters.add(cx, packets, f);
        self.driver().notify_drain_waiters();
    }

    /// Takes a snapshot of the pacer's counters, over all its lanes.
    pub fn stats(&self) -> PacerStats {
        self.driver().flow.borrow().stats
    }

    /// Puts `flow` on this loop. Without a `precision`, its timer has the loop's default.
    pub(super) fn start(
        cx: &mut Context,
        flow: Flow<P>,
        precision: Option<Precision>,
        sink: impl FnMut(&mut Context, P) + 'static,
    ) -> Pacer<P> {
        let on_dropped = Rc::new(OnDroppedSlot::default());
        let driver = Driver::new(cx, flow, &on_dropped);
        let timer_driver = Rc::clone(&driver);
        let sink = Rc::new(RefCell::new(sink));
        let on_timer = Rc::new(move |cx: &mut Context| {
            // Naming the slot moves it into this closure, which is its only owner.
            let _owned = &on_dropped;
            timer_driver.release_due(cx, &sink);
        });
        let weak_on_timer = Rc::downgrade(&on_timer);

        let mut builder = cx.timer();
        if let Some(precision) = precision {
            builder = builder.precision(precision);
        }
        let timer = builder.reusable(move |cx, _| on_timer(cx));
        driver.replace_timer(cx, timer);

        let shared = Shared { driver, on_timer: weak_on_timer, local: cx.local_handle() };
        Pacer { shared: Rc::new(shared), lane: Lane::default() }
    }

    #[inline]
    fn driver(&self) -> &Driver<P> {
        &self.shared.driver
    }
}

impl<P> Drop for Shared<P> {
    fn drop(&mut self) {
        let driver = Rc::clone(&self.driver);
        driver.is_orphaned.set(true);
        // An error means that the loop is gone, and the timer with it.
        _ = self.local.defer(move |cx| driver.update_timer(cx));
    }
}

impl<P> Clone for Pacer<P> {
    fn clone(&self) -> Pacer<P> {
        Pacer { shared: Rc::clone(&self.shared), lane: self.lane }
    }
}

impl<P: Payload> fmt::Debug for Pacer<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pacer").field("rate", &self.rate()).field("stats", &self.stats()).finish()
    }
}
