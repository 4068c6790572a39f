//! What a server's listener, its connections and its handles share, on whatever threads.

use std::any::{Any, TypeId, type_name};
use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use super::budget::Budget;
use super::sources::{Source, SourceCounts};
use super::stats::{TcpStats, Traffic};
use crate::net::sessions::{Busy, VisitCursor};
use crate::net::tcp::limits::Deadline;
use crate::net::{Address, CloseReason};
use crate::util::lock;
use crate::{Handle, Reply};

/// Counts a server's connections, knows their loops, and knows whether the server is shutting down.
pub(in crate::net::tcp) struct ServerRegistry {
    limits: ConnectionLimits,
    pub(in crate::net::tcp) session_type: SessionType,
    pub(super) budget: Arc<Budget>,
    state: Mutex<State>,
}

/// How many connections a server may have.
#[derive(Clone, Copy, Debug)]
pub(in crate::net::tcp) struct ConnectionLimits {
    pub(in crate::net::tcp) total: usize,
    pub(in crate::net::tcp) per_address: Option<usize>,
}

struct State {
    /// The server's figures, except those that each loop keeps in its `Traffic`.
    stats: TcpStats,
    /// Empty unless there is a limit for each address.
    sources: SourceCounts,
    /// The ticket that the connections with no source share. It is weak because it refers to the registry.
    shared_ticket: Weak<Ticket>,
    /// Held while there is a listener or a connection.
    busy: Option<Busy>,
    is_listening: bool,
    /// The server has not been told to stop accepting.
    is_accepting: bool,
    /// Another process is taking the connections.
    #[cfg(any(feature = "broadcast", all(feature = "handover", unix)))]
    is_departing: bool,
    /// Tells the loop that accepts to stop.
    stop_accepting: Option<Reply<()>>,
    /// Every loop that has had one of the connections.
    loops: Vec<LoopEntry>,
    /// `Some` once the server is shutting down.
    shutdown: Option<Deadline>,
    /// The end of the list of calls for every session.
    visits: VisitCursor<AnyVisit>,
}

/// A call for every session, whose type only `connection` knows.
pub(in crate::net::tcp) type AnyVisit = dyn Any + Send + Sync;

struct LoopEntry {
    handle: Handle,
    traffic: Arc<Traffic>,
}

/// The concrete type of a server's or a client's sessions.
#[derive(Clone, Copy)]
pub(in crate::net::tcp) struct SessionType {
    pub(in crate::net::tcp) id: TypeId,
    /// The name under which the loop reports the sessions' callbacks.
    pub(in crate::net::tcp) name: &'static str,
}

/// Counts one connection in the registry, until this is dropped.
pub(in crate::net::tcp) struct Admission {
    ticket: Arc<Ticket>,
    /// The figures of the connection's loop, once it is on one.
    pub(super) traffic: Option<Arc<Traffic>>,
    /// The calls that the session is owed. `None` before it is on a loop, and after it has closed.
    pub(super) visits: Cell<Option<VisitCursor<AnyVisit>>>,
}

/// Where a connection is counted. This is behind a pointer so that a connection has room for a source only
/// if its server limits them.
struct Ticket {
    registry: Arc<ServerRegistry>,
    source: Option<Source>,
}

/// Holds a place under the server's limit, for a connection whose client is not known yet.
pub(in crate::net::tcp) struct Reservation(Admission);

/// Counts the listener in the registry, until this is dropped.
pub(in crate::net::tcp) struct Listening {
    pub(in crate::net::tcp) registry: Arc<ServerRegistry>,
}

impl Default for ConnectionLimits {
    fn default() -> ConnectionLimits {
        ConnectionLimits { total: 100_000, per_address: None }
    }
}

impl SessionType {
    pub(in crate::net::tcp) fn of<S: 'static>() -> SessionType {
        SessionType { id: TypeId::of::<S>(), name: type_name::<S>() }
    }
}

impl ServerRegistry {
    /// Makes the registry of a server that has a listener. `busy` is dropped when the listener and the last
    /// connection have gone.
    pub(in crate::net::tcp) fn open(
        limits: ConnectionLimits,
        memory_budget: usize,
        session_type: SessionType,
        busy: Busy,
    ) -> Listening {
        let state = Mutex::new(State {
            stats: TcpStats::default(),
            sources: SourceCounts::default(),
            shared_ticket: Weak::new(),
            busy: Some(busy),
            is_listening: true,
            is_accepting: true,
            #[cfg(any(feature = "broadcast", all(feature = "handover", unix)))]
            is_departing: false,
            stop_accepting: None,
            loops: Vec::new(),
            shutdown: None,
            visits: VisitCursor::default(),
        });
        let budget = Arc::new(Budget::new(memory_budget));
        Listening { registry: Arc::new(ServerRegistry { limits, session_type, budget, state }) }
    }

    pub(in crate::net::tcp) fn connections(&self) -> usize {
        lock(&self.state).stats.connections
    }

    pub(in crate::net::tcp) fn stats(&self) -> TcpStats {
        let state = lock(&self.state);
        let mut stats = state.stats;
        for LoopEntry { traffic, .. } in &state.loops {
            stats.bytes_received = stats.bytes_received.wrapping_add(traffic.received.get());
            stats.bytes_sent = stats.bytes_sent.wrapping_add(traffic.sent.get());
            stats.queued_bytes = stats.queued_bytes.wrapping_add(traffic.queued.get() as usize);
        }
        stats
    }

    /// Counts a new connection from `peer`. Returns `None`, and counts a refusal, if the server or that
    /// address is at its limit.
    pub(in crate::net::tcp) fn admit(self: &Arc<Self>, peer: &Address) -> Option<Admission> {
        self.reserve()?.admit(peer).ok()
    }

    /// Counts a new connection against the server's limit alone. Returns `None`, and counts a refusal, if
    /// the server is at that limit.
    pub(in crate::net::tcp) fn reserve(self: &Arc<Self>) -> Option<Reservation> {
        let mut state = lock(&self.state);
        if state.stats.connections >= self.limits.total {
            state.stats.refused += 1;
            return None;
        }
        state.stats.connections += 1;
        let ticket = state.shared_ticket.upgrade().unwrap_or_else(|| {
            let ticket = Arc::new(Ticket { registry: Arc::clone(self), source: None });
            state.shared_ticket = Arc::downgrade(&ticket);
            ticket
        });
        Some(Reservation(Admission { ticket, traffic: None, visits: Cell::new(None) }))
    }

    /// Counts a peer that the user has not admitted.
    pub(in crate::net::tcp) fn count_refusal(&self) {
        lock(&self.state).stats.refused += 1;
    }

    pub(in crate::net::tcp) fn count_bad_proxy_header(&self) {
        lock(&self.state).stats.bad_proxy_headers += 1;
    }

    /// Sends `stop_accepting` when the server is to stop accepting, which may be now.
    pub(in crate::net::tcp) fn when_to_stop_accepting(&self, stop_accepting: Reply<()>) {
        let mut state = lock(&self.state);
        if state.is_accepting {
            state.stop_accepting = Some(stop_accepting);
        } else {
            stop_accepting.send(());
        }
    }

    pub(in crate::net::tcp) fn is_accepting(&self) -> bool {
        lock(&self.state).is_accepting
    }

    #[cfg(unix)]
    pub(in crate::net::tcp) fn stop_accepting(&self) {
        lock(&self.state).stop_accepting();
    }

    #[cfg(feature = "broadcast")]
    pub(in crate::net::tcp) fn is_departing(&self) -> bool {
        lock(&self.state).is_departing
    }

    #[cfg(all(feature = "handover", unix))]
    pub(in crate::net::tcp) fn set_departing(&self, is_departing: bool) {
        lock(&self.state).is_departing = is_departing;
    }

    /// Every loop that has had one of the connections.
    #[cfg(all(feature = "handover", unix))]
    pub(in crate::net::tcp) fn loops(&self) -> Vec<Handle> {
        lock(&self.state).loops.iter().map(|entry| entry.handle.clone()).collect()
    }

    /// The end of the grace period, or `None` if the server is not shutting down.
    pub(in crate::net::tcp) fn shutdown(&self) -> Option<Deadline> {
        lock(&self.state).shutdown
    }

    /// Stops the accepting, and returns the loops that may have connections to tell. A second call can
    /// bring the deadline closer, but not put it off.
    pub(in crate::net::tcp) fn begin_shutdown(&self, deadline: Deadline) -> Vec<Handle> {
        let mut state = lock(&self.state);
        let earliest = [deadline, state.shutdown.flatten()].into_iter().flatten().min();
        state.shutdown = Some(earliest);
        state.stop_accepting();
        state.loops.iter().map(|entry| entry.handle.clone()).collect()
    }

    /// Owes `visit` to each session that there is now. Returns the loops that may have them.
    pub(in crate::net::tcp) fn add_visit(&self, visit: Arc<AnyVisit>) -> Vec<Handle> {
        let mut state = lock(&self.state);
        let passed = state.visits.push(visit);
        let loops = state.loops.iter().map(|entry| entry.handle.clone()).collect();
        drop(state);
        drop(passed);
        loops
    }

    pub(super) fn count_close(&self, reason: &CloseReason) {
        lock(&self.state).stats.closes.add(reason);
    }
}

impl State {
    fn stop_accepting(&mut self) {
        self.is_accepting = false;
        if let Some(stop_accepting) = self.stop_accepting.take() {
            stop_accepting.send(());
        }
    }

    /// That loop's figures. From the first call on, the loop is told of a shutdown.
    fn traffic_of(&mut self, handle: Handle) -> Arc<Traffic> {
        if let Some(entry) = self.loops.iter().find(|entry| entry.handle == handle) {
            return Arc::clone(&entry.traffic);
        }
        let traffic = Arc::default();
        self.loops.push(LoopEntry { handle, traffic: Arc::clone(&traffic) });
        traffic
    }
}

impl Reservation {
    pub(in crate::net::tcp) fn registry(&self) -> &Arc<ServerRegistry> {
        self.0.registry()
    }

    /// Has a shutdown posted to that loop. Returns the deadline of one that has begun already.
    pub(in crate::net::tcp) fn join_loop(&self, handle: Handle) -> Option<Deadline> {
        let mut state = lock(&self.registry().state);
        state.traffic_of(handle);
        state.shutdown
    }

    /// Gives the place to `peer`. If that address is at its limit, this counts a refusal and hands the
    /// reservation back, to be kept until the socket has closed.
    pub(in crate::net::tcp) fn admit(mut self, peer: &Address) -> Result<Admission, Reservation> {
        let registry = Arc::clone(self.registry());
        let mut state = lock(&registry.state);
        if let Some(limit) = registry.limits.per_address
            && let Some(source) = Source::of(peer)
        {
            if state.sources.get(source) >= limit {
                state.stats.refused += 1;
                state.stats.refused_at_address_limit += 1;
                return Err(self);
            }
            state.sources.add(source);
            self.0.ticket =
                Arc::new(Ticket { registry: Arc::clone(&registry), source: Some(source) });
        }
        state.stats.accepted += 1;
        Ok(self.0)
    }
}

impl Admission {
    pub(super) fn registry(&self) -> &Arc<ServerRegistry> {
        &self.ticket.registry
    }

    /// See [`Owner::join_loop`](super::Owner::join_loop).
    pub(super) fn join_loop(&mut self, handle: Handle) -> Option<Deadline> {
        let mut state = lock(&self.ticket.registry.state);
        self.traffic = Some(state.traffic_of(handle));
        self.visits.get_mut().get_or_insert_with(|| state.visits.clone());
        state.shutdown
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut state = lock(&self.ticket.registry.state);
        state.stats.connections -= 1;
        if let Some(source) = self.ticket.source {
            state.sources.remove(source);
        }
        finish_if_unused(state);
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let mut state = lock(&self.registry.state);
        state.is_listening = false;
        finish_if_unused(state);
    }
}

/// Marks the server as done if it has neither a listener nor a connection.
fn finish_if_unused(mut state: MutexGuard<'_, State>) {
    if state.stats.connections == 0 && !state.is_listening {
        let busy = state.busy.take();
        // Dropping `busy` wakes those who wait for the server, so the lock goes first.
        drop(state);
        drop(busy);
    }
}
