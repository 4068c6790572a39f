//! One dial on a loop: its look-ups, and a socket and a watch for each attempt to connect.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::rc::Rc;
use std::time::Instant;

use super::failure::Failure;
use super::look_ups::{Question, Waiter};
use super::options::DialOptions;
use super::race::{Action, AttemptId, Race};
use crate::event_loop::layer::TimeoutId;
use crate::net::stream_options::StreamOptions;
use crate::net::target::Target;
use crate::net::{Address, explain, open};
use crate::platform::Socket;
use crate::sys::Families;
use crate::{Context, Interest, Precision, WatchId, sys};

/// The connected socket, and its peer's address.
type Outcome = Result<(Socket, Address), Failure>;
type Then = Box<dyn FnOnce(&mut Context, Outcome)>;

/// A connection that is being made. Its loop keeps it going, so dropping the `Rc` does not end it, but
/// [`cancel`](Self::cancel) does.
pub(crate) struct Dial {
    settings: DialOptions,
    /// `None` until the dial's first turn, and once it has ended.
    race: RefCell<Option<Race>>,
    /// The look-ups whose answers the race has not had yet.
    look_ups: RefCell<BTreeMap<Families, Waiter>>,
    /// The watch of each attempt that is connecting. The watch owns the attempt's socket.
    watches: RefCell<BTreeMap<AttemptId, WatchId>>,
    /// The next time that the race has something to do.
    timeout: Cell<Option<TimeoutId>>,
    /// The callback for the outcome. `None` once the dial has ended.
    then: RefCell<Option<Then>>,
}

impl Dial {
    /// Starts to connect to `target`. `then` gets the outcome, and never runs inline.
    pub(crate) fn start(
        cx: &mut Context,
        target: Target,
        settings: DialOptions,
        then: impl FnOnce(&mut Context, Outcome) + 'static,
    ) -> Rc<Dial> {
        if let Err(error) = target.check_connectable() {
            return Dial::refuse(cx, error, then);
        }
        let dial = Dial::new(settings, then);
        let this = Rc::clone(&dial);
        cx.defer(move |cx| this.start_race(cx, target));
        dial
    }

    /// Like `start`, for a socket that is connected already.
    pub(in crate::net) fn adopt(
        cx: &mut Context,
        socket: Socket,
        options: StreamOptions,
        then: impl FnOnce(&mut Context, Outcome) + 'static,
    ) -> Rc<Dial> {
        let dial = Dial::new(DialOptions::default(), then);
        let this = Rc::clone(&dial);
        cx.defer(move |cx| {
            let outcome = prepare_adopted(cx, socket, options);
            this.end(cx, outcome);
        });
        dial
    }

    /// Like `start`, for a dial that could never succeed.
    pub(in crate::net) fn refuse(
        cx: &mut Context,
        error: io::Error,
        then: impl FnOnce(&mut Context, Outcome) + 'static,
    ) -> Rc<Dial> {
        let dial = Dial::new(DialOptions::default(), then);
        let this = Rc::clone(&dial);
        cx.defer(move |cx| this.end(cx, Err(Failure::Permanent(error))));
        dial
    }

    fn new(settings: DialOptions, then: impl FnOnce(&mut Context, Outcome) + 'static) -> Rc<Dial> {
        Rc::new(Dial {
            settings,
            race: RefCell::new(None),
            look_ups: RefCell::default(),
            watches: RefCell::default(),
            timeout: Cell::new(None),
            then: RefCell::new(Some(Box::new(then))),
        })
    }

    /// Ends the dial without calling `then`, and closes the sockets of its attempts.
    pub(crate) fn cancel(&self, cx: &mut Context) {
        self.race.take();
        self.look_ups.take();
        if let Some(timeout) = self.timeout.take() {
            cx.cancel_timeout(timeout);
        }
        for watch in self.watches.take().into_values() {
            cx.unwatch(watch);
        }
        self.then.take();
    }

    fn start_race(self: &Rc<Self>, cx: &mut Context, target: Target) {
        let has_ended = self.then.borrow().is_none();
        if has_ended {
            return;
        }
        let failures = self.settings.recent_failures.clone();
        let timeout = self.settings.timeout();
        let race = match target {
            Target::Addresses(addresses) => Race::of_addresses(addresses, failures, timeout),
            Target::Name(host, port) => Race::of_name((host, port), failures, timeout, cx.now()),
            Target::Malformed(_) => unreachable!("a malformed target is not connectable"),
        };
        let earlier = self.race.replace(Some(race));
        debug_assert!(earlier.is_none(), "a dial has only one race");
        self.advance(cx);
    }

    /// Carries out the race's next action. The one after is deferred, so that timers fire in between.
    fn advance(self: &Rc<Self>, cx: &mut Context) {
        self.collect_answers(cx.now());
        let Some(action) = self.with_race(|race| race.poll(cx.now(), cx.caught_up())) else {
            return;
        };
        match action {
            Action::Wait(until) => {
                self.advance_at(cx, until);
                return;
            }
            Action::GiveUp(error) => {
                self.end(cx, Err(error.into()));
                return;
            }
            Action::LookUp(question) => self.look_up(cx, question),
            Action::Abandon(id) => {
                let watch = self.watches.borrow_mut().remove(&id);
                if let Some(watch) = watch {
                    cx.unwatch(watch);
                }
            }
            Action::Connect(id, address) => match self.start_attempt(cx, id, &address) {
                Ok(watch) => {
                    let earlier = self.watches.borrow_mut().insert(id, watch);
                    debug_assert!(earlier.is_none(), "an attempt has one socket at a time");
                }
                // This is how a Unix socket says that its listener's backlog is full.
                Err(Failure::Temporary(error))
                    if error.kind() == ErrorKind::WouldBlock && address.as_ip().is_none() =>
                {
                    self.with_race(|race| race.note_listener_full(id, cx.now()));
                }
                Err(Failure::Temporary(error)) => {
                    self.with_race(|race| race.note_failure_to_start(id, error));
                }
                Err(permanent) => {
                    self.end(cx, Err(permanent));
                    return;
                }
            },
        }
        let this = Rc::clone(self);
        cx.defer(move |cx| this.advance(cx));
    }

    fn look_up(self: &Rc<Self>, cx: &mut Context, question: Question) {
        let this = Rc::clone(self);
        let families = question.families;
        let waiter = Waiter::new(cx, question, move |cx| this.advance(cx));
        let earlier = self.look_ups.borrow_mut().insert(families, waiter);
        debug_assert!(earlier.is_none(), "a dial asks each question once");
    }

    /// Gives the race every answer that has arrived. Other dials may be woken for one before this dial is,
    /// and it must not time out meanwhile.
    fn collect_answers(&self, now: Instant) {
        self.look_ups.borrow_mut().retain(|&families, waiter| {
            let Some(answer) = waiter.answer() else { return true };
            self.with_race(|race| race.note_answer(families, answer, now));
            false
        });
    }

    /// Starts connecting a new socket to `address`, and watches for the outcome.
    fn start_attempt(
        self: &Rc<Self>,
        cx: &mut Context,
        id: AttemptId,
        address: &Address,
    ) -> Result<WatchId, Failure> {
        let socket = open::connecting(address, |socket| self.prepare(cx, socket, address))?;
        let mut attempt = Some((Rc::clone(self), address.clone()));
        let watch = cx.watch_target(
            socket.target(),
            socket,
            Interest::WRITE.oneshot(),
            move |cx, _, event| {
                if let Some((this, address)) = attempt.take() {
                    // The socket cannot be taken from the loop while this callback borrows it.
                    cx.defer(move |cx| this.finish_attempt(cx, id, event.id(), address));
                }
            },
        );
        Ok(watch.map_err(io::Error::from)?)
    }

    /// Handles an attempt whose socket has become writable, which means that it has connected or failed.
    fn finish_attempt(
        self: &Rc<Self>,
        cx: &mut Context,
        id: AttemptId,
        watch: WatchId,
        address: Address,
    ) {
        // The socket is gone if the attempt or the whole dial has ended since, as when another has won.
        let Some(socket) = cx.take_watched::<Socket>(watch) else { return };
        match open::check_connected(&socket) {
            Ok(()) => self.end(cx, Ok((socket, address))),
            Err(error) => {
                self.watches.borrow_mut().remove(&id);
                self.with_race(|race| race.note_failure(id, error));
                self.advance(cx);
            }
        }
    }

    /// Sets the options on a new socket, and runs the user's hook.
    fn prepare(&self, cx: &mut Context, socket: &Socket, address: &Address) -> Result<(), Failure> {
        self.settings.options.apply(socket, address).map_err(Failure::Permanent)?;
        let Some(hook) = &self.settings.before_connect else { return Ok(()) };
        let socket = socket.system().map_err(Failure::Permanent)?;
        match cx.contain(|_| hook(sys::borrow(socket), address)) {
            Some(result) => Ok(result?),
            None => Err(io::Error::other("the `before_connect` hook panicked").into()),
        }
    }

    /// Lends the race to `f`, unless the dial has ended.
    fn with_race<R>(&self, f: impl FnOnce(&mut Race) -> R) -> Option<R> {
        self.race.borrow_mut().as_mut().map(f)
    }

    /// Has `advance` run at `when`, or never for `None`, in place of any time that was set before.
    fn advance_at(self: &Rc<Self>, cx: &mut Context, when: Option<Instant>) {
        let mut timeout = None;
        if let Some(when) = when {
            let this = Rc::clone(self);
            timeout = Some(cx.set_timeout(when, Precision::Standard, move |cx| this.advance(cx)));
        }
        if let Some(earlier) = self.timeout.replace(timeout) {
            cx.cancel_timeout(earlier);
        }
    }

    /// Gives `outcome` to `then`, unless the dial has ended already.
    fn end(&self, cx: &mut Context, outcome: Outcome) {
        let then = self.then.take();
        self.cancel(cx);
        if let Some(then) = then {
            then(cx, outcome);
        }
    }
}

/// Makes a stream of the user's ready for this loop.
fn prepare_adopted(cx: &Context, socket: Socket, options: StreamOptions) -> Outcome {
    let explained = |error| explain(error, "adopt a stream");
    cx.handle().check_suits(socket.target()).map_err(explained)?;
    let peer = open::peer_of(&socket).map_err(explained)?;
    socket.set_nonblocking().map_err(explained)?;
    match options.for_adopted(&socket).apply(&socket, &peer) {
        // Some systems refuse every option once the peer has gone, which the first read reports.
        Err(error) if socket.peer_addr().is_ok() => Err(Failure::Permanent(explained(error))),
        _ => Ok((socket, peer)),
    }
}
