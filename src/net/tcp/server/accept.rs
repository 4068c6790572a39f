//! Taking connections from a listener.

use std::cell::Cell;
use std::io::{self, ErrorKind};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::gate::Entry;
use super::listener::Listener;
use crate::event_loop::layer::{DrainRegistration, Drainable, PendingOutput};
use crate::net::Address;
use crate::net::open::{self, AcceptFailures};
use crate::net::tcp::connection::{Detached, Session};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::options::MakeFilters;
use crate::net::tcp::owner::Owner;
use crate::net::tcp::transport::Stream;
use crate::{Context, Interest, WatchId};

/// The most connections accepted at one event. The rest come at the next.
const MAX_BATCH: usize = 8;
/// Learning that nobody else is waiting costs nearly as much as an accept. So while connections
/// come singly, only one event in this many tries for a second.
const PROBE_EVERY: u8 = 8;
/// How long to stop for after a failure, such as running out of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);

/// A connection on its way to its first loop.
pub(super) struct Accepted {
    stream: Stream,
    peer: Address,
    limits: Arc<Limits>,
    filters: MakeFilters,
    entry: Entry,
}

/// Chooses a loop for a new connection, and has the connection opened there.
type Place = dyn Fn(&mut Context, Accepted);

/// A listener, on the loop that accepts from it.
struct Acceptor {
    place: Box<Place>,
    listener: Arc<Listener>,
    watch: Cell<Option<WatchId>>,
    failures: AcceptFailures,
    /// How many more events get a single accept.
    singles_left: Cell<u8>,
    _drain_registration: DrainRegistration,
}

/// Accepts on this loop, and gives each connection to `place`.
pub(super) fn start(cx: &mut Context, listener: Arc<Listener>, place: Box<Place>) {
    let acceptor = Rc::new_cyclic(|this| Acceptor {
        place,
        listener,
        watch: Cell::new(None),
        failures: AcceptFailures::default(),
        singles_left: Cell::new(0),
        _drain_registration: cx.register_drainable(this),
    });
    let weak = Rc::downgrade(&acceptor);
    let stop_accepting = cx.on_notice(move |cx, notice| {
        if notice.is_ok()
            && let Some(acceptor) = weak.upgrade()
        {
            acceptor.stop(cx);
        }
    });
    acceptor.listener.listening.registry.when_to_stop_accepting(stop_accepting);
    acceptor.watch(cx);
}

impl Acceptor {
    /// Watches the listener. The watch keeps the acceptor alive.
    fn watch(self: Rc<Self>, cx: &mut Context) {
        let this = Rc::clone(&self);
        let watch = cx.watch_target(
            self.listener.socket.target(),
            Arc::clone(&self.listener.socket),
            Interest::READ,
            move |cx, _, event| {
                if this.listener.is_paused() {
                    pause(cx, event.id());
                } else if let Err(error) = this.accept_batch(cx) {
                    tracing::warn!(%error, "cannot accept; pausing for {BACK_OFF:?}");
                    pause(cx, event.id());
                }
            },
        );
        match watch {
            Ok(watch) => self.watch.set(Some(watch)),
            Err(error) => {
                tracing::warn!(%error, "cannot watch a listener; trying again in {BACK_OFF:?}");
                cx.run_after(BACK_OFF, |cx| {
                    if self.listener.listening.registry.is_accepting() {
                        self.watch(cx);
                    }
                });
            }
        }
    }

    fn unwatch(&self, cx: &mut Context) {
        if let Some(watch) = self.watch.take() {
            cx.unwatch(watch);
        }
    }

    /// Lets go of the listener. Closing it would reset the peers that are waiting, so they are accepted first,
    /// unless another process may be there for them.
    fn stop(self: Rc<Self>, cx: &mut Context) {
        self.unwatch(cx);
        if !self.listener.ownership().is_exclusive() {
            return;
        }
        let mut accepts_left = open::BACKLOG;
        cx.run_in_steps(move |cx| {
            if accepts_left == 0 {
                return ControlFlow::Break(());
            }
            accepts_left -= 1;
            self.accept_one(cx).unwrap_or(ControlFlow::Break(()))
        });
    }

    fn accept_batch(&self, cx: &mut Context) -> io::Result<()> {
        let singles_left = self.singles_left.get();
        self.singles_left.set(singles_left.saturating_sub(1));
        let most = if singles_left > 0 { 1 } else { MAX_BATCH };
        for accepted in 0..most {
            if self.accept_one(cx)?.is_break() {
                // If exactly one peer was waiting, the next few events skip the accept that would fail.
                self.singles_left.set(if accepted == 1 { PROBE_EVERY - 1 } else { 0 });
                break;
            }
            if cx.is_timer_due() {
                break;
            }
        }
        Ok(())
    }

    /// Breaks if nobody is waiting.
    fn accept_one(&self, cx: &mut Context) -> io::Result<ControlFlow<()>> {
        let listener = &*self.listener;
        let (socket, peer) = match self.failures.retry_connection_errors(listener.socket.accept()) {
            Ok((socket, peer)) => (socket, Address::of(&peer)),
            Err(error) if error.kind() == ErrorKind::Interrupted => {
                return Ok(ControlFlow::Continue(()));
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Ok(ControlFlow::Break(()));
            }
            Err(error) => return Err(error),
        };
        // A socket that is refused is closed at once.
        if let Some(entry) = listener.gate.enter(cx, &listener.listening.registry, &peer) {
            listener.options.pass_on(&listener.socket, &socket, &peer);
            let accepted = Accepted {
                stream: Stream::new(socket),
                peer,
                limits: Arc::clone(&listener.limits),
                filters: listener.filters.clone(),
                entry,
            };
            (self.place)(cx, accepted);
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// A loop that is draining lets go of the listener, so that it closes or another loop takes it over.
impl Drainable for Acceptor {
    fn pending_output(&self) -> Option<PendingOutput> {
        None
    }

    fn begin_drain(self: Rc<Self>, cx: &mut Context) {
        self.unwatch(cx);
    }
}

/// Silences a listener's watch for [`BACK_OFF`].
fn pause(cx: &mut Context, watch: WatchId) {
    // If this fails, the next failed accept tries again.
    if cx.modify(watch, Interest::NONE).is_ok() {
        resume_later(cx, watch);
    }
}

fn resume_later(cx: &mut Context, watch: WatchId) {
    cx.run_after(BACK_OFF, move |cx| {
        // `NotFound` means that the server has stopped accepting.
        if let Err(error) = cx.modify(watch, Interest::READ)
            && error.kind() != ErrorKind::NotFound
        {
            resume_later(cx, watch);
        }
    });
}

impl Accepted {
    /// Makes the connection's filters and its session, and puts it on this loop. The session is made last,
    /// since it is owed `on_close` from then on. A proxy's connection first waits here for its header.
    pub(super) fn open(
        self,
        cx: &mut Context,
        make_session: impl FnOnce(ConnectionId) -> Box<dyn Session> + 'static,
    ) {
        let Accepted { stream, peer, limits, filters, entry } = self;
        let timeout = limits.handshake_timeout;
        entry.complete(cx, stream, peer, timeout, move |cx, stream, peer, admission| {
            let owner = Owner::Server(admission);
            let name = owner.session_type().name;
            let id = ConnectionId::next();
            let detached = Detached::new(id, stream, peer, limits, filters.make(), owner, cx.now());
            let session = cx.run_as(name, |_| make_session(id));
            detached.open(cx, session, |_| ());
        });
    }
}
