//! Arming and running a session's own timers.

use std::any::Any;
use std::fmt;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use super::id::PeerId;
use super::peer::Peer;
use super::session::UdpSession;
use super::session_timers::{PeerTimer, TimerCall};
use super::shard::{Entry, Shard};
use crate::net::sessions::{NextTimer, TimerOptions, TimerPlan};
use crate::{Context, MissedTicks, Period, Precision, Tick};

/// One of a UDP session's timers with options, from [`Peer::timer`]. End it with `at`, `after` or `every`.
///
/// ```
/// use punctual::net::{Peer, UdpSession};
/// use punctual::{Period, Precision};
/// use std::time::Duration;
///
/// struct Player {
///     frame: u64,
/// }
///
/// impl UdpSession for Player {
///     fn on_open(&mut self, peer: &mut Peer<'_>) {
///         let period = Period::ticks_per(60, Duration::from_secs(1));
///         peer.timer().precision(Precision::Exact).every(period, |player: &mut Self, peer, tick| {
///             player.frame += 1 + tick.missed;
///             peer.send(&player.frame.to_be_bytes());
///         });
///     }
///
///     fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {}
/// }
/// ```
#[must_use = "no timer is armed until `at`, `after` or `every` is called"]
pub struct PeerTimerBuilder<'a> {
    cx: &'a mut Context,
    entry: Rc<Entry>,
    options: TimerOptions,
}

impl Peer<'_> {
    /// Runs `f` at `when`, with the session and its peer.
    ///
    /// The timer belongs to the session: it follows the session to another loop, and is cancelled when the
    /// session closes. `S` must be the session's type. If it is not, that counts as the session's panic,
    /// when the timer fires.
    pub fn run_at<S: UdpSession>(
        &mut self,
        when: Instant,
        f: impl FnOnce(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> PeerTimer {
        self.timer().at(when, f)
    }

    /// Like [`run_at`](Self::run_at), after `delay`.
    pub fn run_after<S: UdpSession>(
        &mut self,
        delay: Duration,
        f: impl FnOnce(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> PeerTimer {
        self.timer().after(delay, f)
    }

    /// Like [`run_at`](Self::run_at), every `period` until it is cancelled. It does not drift, and skips the
    /// ticks that a stall has missed.
    pub fn run_every<S: UdpSession>(
        &mut self,
        period: impl Into<Period>,
        mut f: impl FnMut(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> PeerTimer {
        self.timer().every(period, move |session, peer, _| f(session, peer))
    }

    /// Returns a builder for one of the session's timers, with a precision or other options.
    pub fn timer(&mut self) -> PeerTimerBuilder<'_> {
        let options = TimerOptions::new(self.cx.default_precision());
        PeerTimerBuilder { entry: self.entry(), cx: self.cx, options }
    }

    /// Cancels one of the session's timers. Returns `false` if it has fired or been cancelled already.
    pub fn cancel(&mut self, timer: PeerTimer) -> bool {
        let entry = self.entry();
        let cancelled = entry.timers.set.borrow_mut().cancel(timer);
        arm_next_timer(self.cx, &entry);
        cancelled.is_some()
    }

    /// Moves one of the session's timers to `when`. A periodic timer goes on from there. Returns `false` if
    /// it has fired or been cancelled already.
    pub fn reschedule(&mut self, timer: PeerTimer, when: Instant) -> bool {
        let entry = self.entry();
        let exists = entry.timers.set.borrow_mut().reschedule(timer, when);
        arm_next_timer(self.cx, &entry);
        exists
    }

    fn entry(&self) -> Rc<Entry> {
        let found = Shard::find_session(self.cx, self.state.id);
        let (_, entry) = found.expect("a peer is lent only while its session is on the loop");
        entry
    }
}

impl PeerTimerBuilder<'_> {
    /// Sets the precision, in place of the default of the loop that the session is on now.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.options.precision = precision;
        self
    }

    /// Chooses what [`every`](Self::every) does after a stall.
    pub fn on_missed(mut self, rule: MissedTicks) -> Self {
        self.options.on_missed = rule;
        self
    }

    /// Puts the first tick of [`every`](Self::every) at `start`, and makes [`after`](Self::after) count
    /// from it.
    pub fn starting_at(mut self, start: Instant) -> Self {
        self.options.start = Some(start);
        self
    }

    /// Arms it as [`Peer::run_at`] does.
    pub fn at<S: UdpSession>(
        self,
        when: Instant,
        f: impl FnOnce(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> PeerTimer {
        let plan = self.options.at(when);
        self.arm_once(plan, f)
    }

    /// Arms it as [`Peer::run_after`] does.
    pub fn after<S: UdpSession>(
        self,
        delay: Duration,
        f: impl FnOnce(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> PeerTimer {
        let plan = self.options.after(delay, self.cx.now());
        self.arm_once(plan, f)
    }

    /// Arms it as [`Peer::run_every`] does, and gives `f` each [`Tick`].
    ///
    /// With a period of `Duration::MAX`, it fires only when it is [rescheduled](Peer::reschedule).
    pub fn every<S: UdpSession>(
        self,
        period: impl Into<Period>,
        f: impl FnMut(&mut S, &mut Peer<'_>, Tick<PeerTimer>) + Send + 'static,
    ) -> PeerTimer {
        let plan = self.options.every(period.into(), self.cx.now());
        self.arm(plan, f)
    }

    fn arm_once<S: UdpSession>(
        self,
        plan: TimerPlan,
        f: impl FnOnce(&mut S, &mut Peer<'_>) + Send + 'static,
    ) -> PeerTimer {
        let mut f = Some(f);
        self.arm(plan, move |session, peer, _| {
            if let Some(f) = f.take() {
                f(session, peer);
            }
        })
    }

    fn arm<S: UdpSession>(
        self,
        plan: TimerPlan,
        mut f: impl FnMut(&mut S, &mut Peer<'_>, Tick<PeerTimer>) + Send + 'static,
    ) -> PeerTimer {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let timer = PeerTimer(crate::platform::next_id(&NEXT));
        let call: TimerCall = Box::new(move |session, peer, tick| {
            let session = (session as &mut dyn Any).downcast_mut();
            f(session.expect("a timer was given another session's type"), peer, tick);
        });
        self.entry.timers.set.borrow_mut().add(timer, plan, call);
        arm_next_timer(self.cx, &self.entry);
        timer
    }
}

/// Sets the loop's timer for the next of the session's, or cancels it if there is none.
pub(super) fn arm_next_timer(cx: &mut Context, entry: &Entry) {
    let timers = &entry.timers;
    let next = timers.set.borrow().next();
    if next == timers.armed.get().map(|(_, armed)| armed) {
        return;
    }
    timers.disarm(cx);
    if let Some(next @ NextTimer { at, precision }) = next {
        let id = entry.state.id;
        let timer = cx.timer().precision(precision).at(at, move |cx| fire_next_timer(cx, id));
        timers.armed.set(Some((timer, next)));
    }
}

fn fire_next_timer(cx: &mut Context, id: PeerId) {
    let Some((shard, entry)) = Shard::find_session(cx, id) else { return };
    let timers = &entry.timers;
    timers.armed.set(None);
    // A session that is moving arms its timer again when it arrives.
    if entry.state.is_closing() || entry.state.is_moving() {
        return;
    }
    let fired = timers.set.borrow_mut().pop_due(cx.now());
    if let Some(mut fired) = fired {
        shard.call(cx, &entry, None, |session, peer| (fired.callback)(session, peer, fired.tick));
        let finished = timers.set.borrow_mut().put_back(fired);
        cx.contain(|_| drop(finished));
    }
    arm_next_timer(cx, &entry);
}

impl fmt::Debug for PeerTimerBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PeerTimerBuilder").field("options", &self.options).finish()
    }
}
