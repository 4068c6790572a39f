//! What a server's listener, its connections and its handles share, on whatever threads.

use std::any::{Any, TypeId, type_name};
use std::cell::Cell;
use std::sync::{Arc, Mutex, MutexGuard};

use super::budget::Budget;
use super::stats::{TcpStats, Traffic};
use crate::net::CloseReason;
use crate::net::sessions::{Busy, VisitCursor};
use crate::net::tcp::limits::Deadline;
use crate::util::lock;
use crate::{Handle, Reply};

/// Counts a server's connections, knows their loops, and knows whether the server is shutting down.
pub(in crate::net::tcp) struct ServerRegistry {
    max_connections: usize,
    pub(super) session_type: SessionType,
    pub(super) budget: Arc<Budget>,
    state: Mutex<State>,
}

struct State {
    /// The server's figures, except those that each loop keeps in its `Traffic`.
    stats: TcpStats,
    /// Held while there is a listener or a connection.
    busy: Option<Busy>,
    is_listening: bool,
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
    pub(super) registry: Arc<ServerRegistry>,
    /// The figures of the connection's loop, once it is on one.
    pub(super) traffic: Option<Arc<Traffic>>,
    /// The calls that the session is owed. `None` before it is on a loop, and after it has closed.
    pub(super) visits: Cell<Option<VisitCursor<AnyVisit>>>,
}

/// Counts the listener in the registry, until this is dropped.
pub(in crate::net::tcp) struct Listening {
    pub(in crate::net::tcp) registry: Arc<ServerRegistry>,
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
        max_connections: usize,
        memory_budget: usize,
        session_type: SessionType,
        busy: Busy,
    ) -> Listening {
        let state = Mutex::new(State {
            stats: TcpStats::default(),
            busy: Some(busy),
            is_listening: true,
            stop_accepting: None,
            loops: Vec::new(),
            shutdown: None,
            visits: VisitCursor::default(),
        });
        let budget = Arc::new(Budget::new(memory_budget));
        Listening {
            registry: Arc::new(ServerRegistry { max_connections, session_type, budget, state }),
        }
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

    /// Counts a new connection. Returns `None` if the server is at its limit.
    pub(in crate::net::tcp) fn admit(self: &Arc<Self>) -> Option<Admission> {
        let stats = &mut lock(&self.state).stats;
        if stats.connections >= self.max_connections {
            stats.refused += 1;
            return None;
        }
        stats.connections += 1;
        stats.accepted += 1;
        Some(Admission { registry: Arc::clone(self), traffic: None, visits: Cell::new(None) })
    }

    /// Sends `stop_accepting` when the server shuts down, which it may have already.
    pub(in crate::net::tcp) fn on_shutdown(&self, stop_accepting: Reply<()>) {
        let mut state = lock(&self.state);
        match state.shutdown {
            Some(_) => stop_accepting.send(()),
            None => state.stop_accepting = Some(stop_accepting),
        }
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
        if let Some(stop_accepting) = state.stop_accepting.take() {
            stop_accepting.send(());
        }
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

impl Admission {
    /// See [`Owner::join_loop`](super::Owner::join_loop).
    pub(super) fn join_loop(&mut self, handle: Handle) -> Option<Deadline> {
        let mut state = lock(&self.registry.state);
        let traffic = match state.loops.iter().find(|entry| entry.handle == handle) {
            Some(entry) => Arc::clone(&entry.traffic),
            None => {
                let traffic = Arc::default();
                state.loops.push(LoopEntry { handle, traffic: Arc::clone(&traffic) });
                traffic
            }
        };
        self.traffic = Some(traffic);
        self.visits.get_mut().get_or_insert_with(|| state.visits.clone());
        state.shutdown
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        let mut state = lock(&self.registry.state);
        state.stats.connections -= 1;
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
