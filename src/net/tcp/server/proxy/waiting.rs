//! A loop's connections that wait for their PROXY headers. They have no machine, filter or session yet.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use super::header::{Header, HeaderReader};
use crate::event_loop::layer::{LayerState, TimeoutId};
use crate::net::Address;
use crate::net::sessions::{Pass, Table};
use crate::net::tcp::owner::{Reservation, ServerRegistry};
use crate::net::tcp::transport::Stream;
use crate::platform::next_serial;
use crate::{Context, Interest, Precision, WatchId};

/// Lets the timeouts of connections that arrived together share a wake-up.
const SLACK: Precision = Precision::Within(Duration::from_millis(2));

/// A connection from a proxy. The fields drop in order, so the server is busy until the socket has closed.
pub(in crate::net::tcp::server) struct Proxied {
    pub(in crate::net::tcp::server) stream: Stream,
    /// The proxy's address, until a header names a client.
    pub(in crate::net::tcp::server) peer: Address,
    pub(in crate::net::tcp::server) reservation: Reservation,
}

type Then = dyn FnOnce(&mut Context, Proxied);

/// One connection's wait.
struct Waiter {
    key: u64,
    proxied: Proxied,
    reader: RefCell<HeaderReader>,
    then: Box<Then>,
    watch: Cell<Option<WatchId>>,
    timeout: Cell<Option<TimeoutId>>,
}

/// A loop's waiters, of all its servers.
#[derive(Default)]
struct Waiters(Table<u64, Waiter>);

/// How a wait has ended.
enum Outcome {
    Read(Header),
    /// The proxy sent something else, or closed, or took too long.
    BadHeader(io::Error),
    /// The server or the loop cannot wait, which is no fault of the proxy's.
    Abandoned,
}

/// Reads the connection's header, and then calls `then`. If there is no valid header within `timeout`, or
/// by the time that the server shuts down, this resets the connection instead.
pub(in crate::net::tcp::server) fn read_header(
    cx: &mut Context,
    proxied: Proxied,
    timeout: Duration,
    then: impl FnOnce(&mut Context, Proxied) + 'static,
) {
    // This comes before the read, so that a shutdown is either seen here or posted to this loop.
    let is_shutting_down = proxied.reservation.join_loop(cx.handle()).is_some();
    let waiter = Waiter {
        key: next_serial(),
        proxied,
        reader: RefCell::default(),
        then: Box::new(then),
        watch: Cell::new(None),
        timeout: Cell::new(None),
    };
    match waiter.read() {
        Some(outcome) => waiter.finish(cx, outcome),
        None if is_shutting_down => waiter.finish(cx, Outcome::Abandoned),
        None => Rc::new(waiter).wait(cx, timeout),
    }
}

/// Ends the waits of the server's connections on this loop, one in each step.
pub(in crate::net::tcp::server) fn shut_down_server(
    cx: &mut Context,
    registry: &Arc<ServerRegistry>,
) {
    if let Some(waiters) = cx.existing_layer() {
        ServerShutdown { waiters, registry: Arc::clone(registry) }.start(cx);
    }
}

impl Proxied {
    /// Closes with a reset. That leaves no timer in the kernel, so thousands can time out together.
    pub(in crate::net::tcp::server) fn reset(self) {
        self.stream.reset_when_dropped();
    }
}

impl Waiter {
    /// Returns `None` if more of the header must come.
    fn read(&self) -> Option<Outcome> {
        match self.reader.borrow_mut().read(&self.proxied.stream) {
            Ok(header) => header.map(Outcome::Read),
            Err(error) => Some(Outcome::BadHeader(error)),
        }
    }

    fn wait(self: Rc<Self>, cx: &mut Context, timeout: Duration) {
        let key = self.key;
        cx.layer::<Waiters>().0.insert(key, Rc::clone(&self));
        if let Some(deadline) = cx.now().checked_add(timeout) {
            self.timeout.set(Some(cx.set_timeout(deadline, SLACK, move |cx| time_out(cx, key))));
        }
        let target = self.proxied.stream.socket.target();
        let watch = cx.watch_target(target, Rc::clone(&self), Interest::READ, |cx, waiter, _| {
            if let Some(outcome) = waiter.read() {
                waiter.end_wait(cx, outcome);
            }
        });
        match watch {
            Ok(watch) => self.watch.set(Some(watch)),
            Err(error) => {
                let error = io::Error::from(error);
                tracing::warn!(%error, "cannot watch a proxy's connection; resetting it");
                self.end_wait(cx, Outcome::Abandoned);
            }
        }
    }

    /// Takes the waiter off the loop. It finishes in deferred work, because a watch that is running still
    /// refers to it.
    fn end_wait(&self, cx: &mut Context, outcome: Outcome) {
        let Some(this) = cx.layer::<Waiters>().0.remove(self.key) else { return };
        if let Some(timeout) = self.timeout.take() {
            cx.cancel_timeout(timeout);
        }
        if let Some(watch) = self.watch.take() {
            cx.unwatch(watch);
        }
        cx.defer(move |cx| match Rc::into_inner(this) {
            Some(waiter) => waiter.finish(cx, outcome),
            None => debug_assert!(false, "nothing refers to a waiter that is off its loop"),
        });
    }

    fn finish(self, cx: &mut Context, outcome: Outcome) {
        let Waiter { mut proxied, then, .. } = self;
        match outcome {
            Outcome::Read(Header { client }) => {
                if let Some(client) = client {
                    proxied.peer = Address::Ip(client);
                }
                then(cx, proxied);
            }
            Outcome::BadHeader(error) => {
                tracing::debug!(%error, proxy = %proxied.peer, "no valid PROXY header");
                proxied.reservation.registry().count_bad_proxy_header();
                proxied.reset();
            }
            Outcome::Abandoned => proxied.reset(),
        }
    }
}

fn time_out(cx: &mut Context, key: u64) {
    if let Some(waiter) = cx.layer::<Waiters>().0.get(key) {
        let outcome = waiter.read().unwrap_or(Outcome::BadHeader(ErrorKind::TimedOut.into()));
        waiter.end_wait(cx, outcome);
    }
}

impl LayerState for Waiters {
    fn new(_: &mut Context, _: &Weak<Waiters>) -> Waiters {
        Waiters::default()
    }

    /// The loop's drain may take seconds, and the proxies need not wait for it.
    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        while let Some((_, waiter)) = self.0.next(None) {
            waiter.end_wait(cx, Outcome::Abandoned);
        }
    }
}

/// Serves those of a server's waiters whose headers have arrived, and resets the others.
struct ServerShutdown {
    waiters: Rc<Waiters>,
    registry: Arc<ServerRegistry>,
}

impl Pass for ServerShutdown {
    type Key = u64;
    type Entry = Waiter;

    fn table(&self) -> &Table<u64, Waiter> {
        &self.waiters.0
    }

    fn visit(&self, cx: &mut Context, waiter: Rc<Waiter>) {
        if Arc::ptr_eq(waiter.proxied.reservation.registry(), &self.registry) {
            waiter.end_wait(cx, waiter.read().unwrap_or(Outcome::Abandoned));
        }
    }
}
