//! The last moments of a stream socket that this side closed first.
//!
//! Closing a socket with unread input resets it, and so does input that comes later. The reset destroys
//! output that the peer has yet to receive. So after its user has gone, the socket stays open and
//! discards its input.

use std::cell::Cell;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use crate::event_loop::layer::{
    DrainRegistration, Drainable, LayerState, PendingOutput, TimeoutId,
};
use crate::net::is_transient;
use crate::net::sessions::{Pass, Table};
use crate::platform::{self, Socket, SystemSocket};
use crate::{Context, Event, Interest, Precision, WatchId};

/// A peer that has sent nothing for this long, and has been sent everything, is taken to have finished.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// The longest that a socket lingers while its peer acknowledges nothing more.
const MAX_LINGER: Duration = Duration::from_secs(30);

/// No event says that the peer has acknowledged everything, so the socket is asked: at first after this
/// long, and then at intervals that double.
const FIRST_INTERVAL: Duration = Duration::from_millis(1);
const MAX_INTERVAL: Duration = Duration::from_millis(128);
/// How long a peer that is still talking has to read what it has acknowledged.
const TIME_TO_READ: Duration = Duration::from_secs(1);

/// The size of a read, and the most reads in one go.
const READ_SIZE: usize = 16 << 10;
const MAX_READS: usize = 4;

/// A socket whose user has gone. Dropping it closes the socket.
pub(crate) trait Closing: 'static {
    type System: SystemSocket;

    fn socket(&self) -> &Socket<Self::System>;

    /// When to close the socket, even if the peer does not have all the output by then. If that comes
    /// closer, call [`review_deadlines`].
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// Whether the user may have a duplicate of the descriptor, and go on with the connection there.
    /// If so, the socket's input is left for that duplicate to read.
    fn may_be_duplicated(&self) -> bool {
        false
    }
}

/// What a lingering socket is waiting for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Until {
    /// The peer closes too, or has everything and is quiet. An acknowledgement is not enough: the peer's
    /// program may read slowly, and some systems discard what it has yet to read when a reset comes.
    PeerFinishes,
    /// The peer's system has acknowledged everything. This holds the current interval between checks.
    Acknowledged(Duration),
    /// [`TIME_TO_READ`] passes. The peer has acknowledged everything, but is still talking, so closing
    /// would reset it while it may still be reading.
    TimeToReadEnds,
    /// Nothing: the socket closes as soon as this is dropped.
    Stopped,
}

/// A lingering socket. Only its watch and its timeout own it, so removing those closes the socket.
struct Linger<C> {
    closing: C,
    until: Cell<Until>,
    started: Instant,
    progress: Cell<Option<Progress>>,
    /// When input was last discarded.
    last_heard: Cell<Option<Instant>>,
    watch: Cell<Option<WatchId>>,
    /// The next check, and its time.
    timeout: Cell<Option<(TimeoutId, Instant)>>,
    /// The socket is listed there, under `serial`.
    all: Rc<Lingering>,
    serial: u64,
    _drain_registration: DrainRegistration,
}

/// How many bytes the peer has yet to acknowledge, and since when that has been so.
#[derive(Clone, Copy)]
struct Progress {
    unacknowledged: usize,
    since: Instant,
}

/// A loop's lingering sockets.
struct Lingering(Table<u64, Weak<dyn HasDeadline>>);

trait HasDeadline {
    /// Brings the next check forward, if the deadline now comes before it.
    fn review_deadline(self: Rc<Self>, cx: &mut Context);
}

impl LayerState for Lingering {
    fn new(_: &mut Context, _: &Weak<Lingering>) -> Lingering {
        Lingering(Table::default())
    }
}

impl Pass for Rc<Lingering> {
    type Key = u64;
    type Entry = Weak<dyn HasDeadline>;

    fn table(&self) -> &Table<u64, Self::Entry> {
        &self.0
    }

    fn visit(&self, cx: &mut Context, entry: Rc<Self::Entry>) {
        if let Some(linger) = entry.upgrade() {
            linger.review_deadline(cx);
        }
    }
}

/// Has this loop's lingering sockets ask for their [deadlines](Closing::deadline) again, one in each step.
pub(crate) fn review_deadlines(cx: &mut Context) {
    if let Some(all) = cx.existing_layer::<Lingering>() {
        all.start(cx);
    }
}

/// Keeps a socket until its peer has finished. The caller has shut down its writing side.
pub(crate) fn until_peer_finishes(cx: &mut Context, closing: impl Closing) {
    Linger::start(cx, closing, Until::PeerFinishes);
}

/// Keeps a socket until its peer has acknowledged everything. Ask [`is_needed`] first.
pub(crate) fn until_acknowledged(cx: &mut Context, closing: impl Closing) {
    Linger::start(cx, closing, Until::Acknowledged(FIRST_INTERVAL));
}

/// Discards the input that is waiting in a socket whose writing side has been shut down. Returns whether
/// closing it now could still destroy output.
pub(crate) fn is_needed(socket: &Socket<impl SystemSocket>) -> bool {
    discard_input(socket) != Input::Ended && has_output_at_risk(socket)
}

/// Whether the peer has yet to acknowledge some output. That is never so for a Unix socket, which has no
/// IP address, and whose output is with its peer as soon as it is written.
fn has_output_at_risk(socket: &Socket<impl SystemSocket>) -> bool {
    socket.is_still_sending() == Some(true) && socket.local_ip().is_ok()
}

/// What reading a lingering socket found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Input {
    Nothing,
    Discarded,
    /// The peer has finished, or has gone.
    Ended,
}

/// Reads up to 64 KiB, and throws it away.
pub(crate) fn discard_input(socket: &Socket<impl SystemSocket>) -> Input {
    let mut buffer = [0; READ_SIZE];
    let mut input = Input::Nothing;
    for _ in 0..MAX_READS {
        match socket.receive(&mut buffer) {
            Ok(1..) => input = Input::Discarded,
            Err(error) if is_transient(&error) => break,
            Ok(0) | Err(_) => return Input::Ended,
        }
    }
    input
}

impl<C: Closing> Linger<C> {
    fn start(cx: &mut Context, closing: C, until: Until) {
        let linger = Rc::new_cyclic(|this| Linger {
            closing,
            until: Cell::new(until),
            started: cx.now(),
            progress: Cell::new(None),
            last_heard: Cell::new(None),
            watch: Cell::new(None),
            timeout: Cell::new(None),
            all: cx.layer(),
            serial: platform::next_serial(),
            _drain_registration: cx.register_drainable(this),
        });
        let entry = Rc::downgrade(&linger) as Weak<dyn HasDeadline>;
        linger.all.0.insert(linger.serial, Rc::new(entry));
        linger.wait(cx);
    }

    /// Watches for input, and sets the first check. If the socket cannot be watched, it closes now.
    fn wait(self: Rc<Self>, cx: &mut Context) {
        if !self.closing.may_be_duplicated() {
            let target = self.closing.socket().target();
            let read = |cx: &mut Context, this: &Rc<Self>, event: Event| {
                if event.is_error() {
                    this.closing.socket().discard_errors();
                }
                this.read(cx);
            };
            let Ok(watch) = cx.watch_target(target, Rc::clone(&self), Interest::READ, read) else {
                return;
            };
            self.watch.set(Some(watch));
        }
        let delay =
            if self.until.get() == Until::PeerFinishes { QUIET_TIME } else { FIRST_INTERVAL };
        self.check_at(cx, cx.now() + delay);
    }

    fn read(&self, cx: &mut Context) {
        match discard_input(self.closing.socket()) {
            Input::Nothing => {}
            Input::Discarded => self.last_heard.set(Some(cx.now())),
            Input::Ended => self.stop(cx),
        }
    }

    fn check_at(self: Rc<Self>, cx: &mut Context, when: Instant) {
        let when = when.min(self.deadline());
        let this = Rc::clone(&self);
        let timeout = cx.set_timeout(when, Precision::Standard, |cx| this.check(cx));
        if let Some((replaced, _)) = self.timeout.replace(Some((timeout, when))) {
            cx.cancel_timeout(replaced);
        }
    }

    fn check(self: Rc<Self>, cx: &mut Context) {
        self.timeout.set(None);
        self.note_progress(cx.now());
        match self.next_check(cx) {
            Some(when) => self.check_at(cx, when),
            None => self.stop(cx),
        }
    }

    /// Moves on to the next thing to wait for, and returns when to check again. Returns `None` if the
    /// socket has waited long enough.
    fn next_check(&self, cx: &Context) -> Option<Instant> {
        if self.deadline() <= cx.caught_up() {
            return None;
        }
        let socket = self.closing.socket();
        match self.until.get() {
            Until::PeerFinishes => {
                let quiet_at = self.last_heard.get().unwrap_or(self.started) + QUIET_TIME;
                if cx.caught_up() < quiet_at {
                    return Some(quiet_at);
                }
                let peer_has_everything = socket.is_still_sending() == Some(false);
                if peer_has_everything { None } else { Some(cx.now() + QUIET_TIME) }
            }
            Until::Acknowledged(interval) if has_output_at_risk(socket) => {
                let interval = (2 * interval).min(MAX_INTERVAL);
                self.until.set(Until::Acknowledged(interval));
                Some(cx.now() + interval)
            }
            Until::Acknowledged(_) if self.last_heard.get().is_some() => {
                self.until.set(Until::TimeToReadEnds);
                Some(cx.now() + TIME_TO_READ)
            }
            Until::Acknowledged(_) | Until::TimeToReadEnds | Until::Stopped => None,
        }
    }

    fn note_progress(&self, now: Instant) {
        let Some(unacknowledged) = self.closing.socket().unacknowledged() else { return };
        let since = match self.progress.get() {
            Some(before) if unacknowledged < before.unacknowledged => now,
            Some(before) => before.since,
            None => self.started,
        };
        self.progress.set(Some(Progress { unacknowledged, since }));
    }

    fn deadline(&self) -> Instant {
        let latest = self.progress.get().map_or(self.started, |it| it.since) + MAX_LINGER;
        self.closing.deadline().map_or(latest, |deadline| deadline.min(latest))
    }

    fn stop(&self, cx: &mut Context) {
        self.until.set(Until::Stopped);
        if let Some((timeout, _)) = self.timeout.take() {
            cx.cancel_timeout(timeout);
        }
        if let Some(watch) = self.watch.take() {
            cx.unwatch(watch);
        }
    }
}

impl<C: Closing> HasDeadline for Linger<C> {
    fn review_deadline(self: Rc<Self>, cx: &mut Context) {
        if let Some((_, next_check)) = self.timeout.get()
            && self.deadline() < next_check
        {
            self.check_at(cx, next_check);
        }
    }
}

impl<C> Drop for Linger<C> {
    fn drop(&mut self) {
        self.all.0.remove(self.serial);
    }
}

/// A loop that is being dropped waits only for output, and not for a peer to finish.
impl<C: Closing> Drainable for Linger<C> {
    fn pending_output(&self) -> Option<PendingOutput> {
        let must_wait = match self.until.get() {
            Until::PeerFinishes => has_output_at_risk(self.closing.socket()),
            Until::Acknowledged(_) | Until::TimeToReadEnds => true,
            Until::Stopped => false,
        };
        must_wait.then_some(PendingOutput::Blocked)
    }

    fn begin_drain(self: Rc<Self>, cx: &mut Context) {
        let must_wait = self.pending_output().is_some();
        // The loop has paused the watch and unset the timeout, so start again without them.
        Rc::clone(&self).end_drain(cx);
        if must_wait {
            self.until.set(Until::Acknowledged(FIRST_INTERVAL));
            self.wait(cx);
        }
    }

    fn end_drain(self: Rc<Self>, cx: &mut Context) {
        if !self.closing.may_be_duplicated() {
            self.read(cx);
        }
        self.stop(cx);
    }
}
