//! Taking connections from a listener, and handing them to loops.

use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;

use super::lifecycle::Detached;
use super::link::{Owner, State};
use super::options::Options;
use super::roster::{Roster, Ticket};
use super::{ConnectionId, Session};
use crate::net::Address;
use crate::sys::stream;
use crate::{Context, Interest, LoopGroup, WatchId};

/// The most connections accepted in one callback, during which no timer can run.
const ACCEPT_BUDGET: usize = 8;
/// How long to stop for after a failure, such as running out of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);

/// A server's listening socket. The fields drop in order, so the roster is told last.
pub(super) struct Listener {
    pub(super) socket: Arc<Socket>,
    pub(super) _file: Option<SocketFile>,
    pub(super) options: Arc<Options>,
    pub(super) roster: Listening,
}

/// Removes a Unix socket's file when dropped.
#[derive(Debug)]
pub(super) struct SocketFile(pub(super) PathBuf);

/// Tells the roster when it is dropped.
pub(super) struct Listening(pub(super) Arc<Roster>);

/// A connection on its way to its first loop.
pub(super) struct Accepted {
    socket: Socket,
    peer: Address,
    options: Arc<Options>,
    ticket: Ticket,
}

type Place = dyn Fn(&mut Context, Accepted);

/// Accepts on one of `loops`, and on another if that one shuts down.
pub(super) fn start_on<S: Session>(
    loops: LoopGroup,
    listener: Arc<Listener>,
    make_session: Arc<impl Fn() -> S + Send + Sync + 'static>,
) -> io::Result<()> {
    let shared = (loops.clone(), listener, make_session);
    let started = loops.handles().iter().any(|handle| {
        let (loops, listener, make_session) = shared.clone();
        let start = move |cx: &mut Context| {
            let (others, heir, make) =
                (loops.clone(), Arc::downgrade(&listener), Arc::clone(&make_session));
            // An error means that no loop is left to accept for.
            cx.on_shutdown(move |_| {
                _ = heir.upgrade().map(|listener| start_on(others, listener, make))
            });
            start(
                cx,
                listener,
                Rc::new(move |cx, accepted| place(cx, &loops, &make_session, accepted)),
            );
        };
        handle.post(start).is_ok()
    });
    if started { Ok(()) } else { Err(crate::Closed.into()) }
}

fn place<S: Session>(
    cx: &mut Context,
    loops: &LoopGroup,
    make_session: &Arc<impl Fn() -> S + Send + Sync + 'static>,
    accepted: Accepted,
) {
    let make_session = Arc::clone(make_session);
    let open = move |cx: &mut Context| accepted.open(cx, &*make_session);
    if let Err(refused) = loops.pick().try_post(open) {
        cx.defer(refused.into_inner());
    }
}

/// Accepts on this loop, and gives each connection to `place`.
pub(super) fn start(cx: &mut Context, listener: Arc<Listener>, place: Rc<Place>) {
    let (watched, placing) = (Arc::clone(&listener), Rc::clone(&place));
    let watch = cx.watch(Arc::clone(&listener.socket), Interest::READ, move |cx, _, event| {
        if let Err(error) = watched.accept_some(cx, &*placing) {
            tracing::warn!(%error, "cannot accept; pausing for {BACK_OFF:?}");
            pause(cx, event.id());
        }
    });
    match watch {
        Ok(watch) if listener.roster.0.listen_at(cx.handle(), watch) => {}
        Ok(watch) => _ = cx.unwatch(watch),
        Err(_) if listener.roster.0.is_shutting_down() => {}
        Err(error) => {
            tracing::warn!(%error, "cannot watch a listener; trying again in {BACK_OFF:?}");
            cx.run_after(BACK_OFF, |cx| start(cx, listener, place));
        }
    }
}

fn pause(cx: &mut Context, watch: WatchId) {
    fn resume_later(cx: &mut Context, watch: WatchId) {
        cx.run_after(BACK_OFF, move |cx| {
            if cx
                .modify(watch, Interest::READ)
                .is_err_and(|error| error.kind() != ErrorKind::NotFound)
            {
                resume_later(cx, watch);
            }
        });
    }
    // If this fails, the next failed accept tries again.
    if cx.modify(watch, Interest::NONE).is_ok() {
        resume_later(cx, watch);
    }
}

impl Listener {
    fn accept_some(&self, cx: &mut Context, place: &Place) -> io::Result<()> {
        for _ in 0..ACCEPT_BUDGET {
            match stream::accept(&self.socket) {
                // Past the limit, the socket is closed at once.
                Ok((socket, peer)) => {
                    if let Some(ticket) = self.roster.0.admit() {
                        let (peer, options) = (Address::of(&peer), Arc::clone(&self.options));
                        place(cx, Accepted { socket, peer, options, ticket });
                    }
                }
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => break,
                    ErrorKind::Interrupted
                    | ErrorKind::ConnectionAborted
                    | ErrorKind::ConnectionReset => {}
                    _ => return Err(error),
                },
            }
        }
        Ok(())
    }
}

impl Accepted {
    pub(super) fn open<S: Session>(self, cx: &mut Context, make_session: impl FnOnce() -> S) {
        let Accepted { socket, peer, options, ticket } = self;
        // The listener took the same options, so this fails only if the peer has gone, which the
        // first read reports.
        _ = options.apply(&socket, &peer);
        let state = State::new(options, Owner::Server(ticket), cx.now());
        let detached = Detached { id: ConnectionId::next(), peer, socket, state };
        detached.attach(cx, Box::new(make_session()), |session, conn| session.on_open(conn));
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.0.close_listener();
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if let Err(error) = std::fs::remove_file(&self.0) {
            tracing::warn!(%error, path = ?self.0, "cannot remove a Unix socket's file");
        }
    }
}
