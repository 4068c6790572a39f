//! Pollers, and which sockets are ready for them. The rules are epoll's.
//!
//! As in epoll, each poller has a list of sockets that may be ready. A change to a socket puts it
//! on the list, and its readiness is worked out afresh when the poller collects.

use std::io::{self, ErrorKind};

use super::Kernel;
use super::socket_state::{PollerId, Watch};
use crate::platform::simulated::SocketId;
use crate::sys::{Interest, Readiness, Token, Trigger};

impl Kernel {
    pub(in crate::sim) fn add_poller(&mut self) -> PollerId {
        let id = self.next_poller_id;
        self.next_poller_id = PollerId(id.0 + 1);
        self.ready_lists.insert(id, Vec::new());
        id
    }

    pub(in crate::sim) fn remove_poller(&mut self, poller: PollerId) {
        self.ready_lists.remove(&poller);
    }

    pub(in crate::sim) fn add_watch(
        &mut self,
        poller: PollerId,
        id: SocketId,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        let socket = self.socket(id)?;
        if socket.watch_index(poller).is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        socket.watches.push(Watch { poller, token, interest, is_listed: false });
        self.notify_watches(id);
        Ok(())
    }

    pub(in crate::sim) fn modify_watch(
        &mut self,
        poller: PollerId,
        id: SocketId,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        let socket = self.socket(id)?;
        let index = socket.watch_index(poller).ok_or(ErrorKind::NotFound)?;
        socket.watches[index].token = token;
        socket.watches[index].interest = interest;
        self.notify_watches(id);
        Ok(())
    }

    pub(in crate::sim) fn remove_watch(&mut self, poller: PollerId, id: SocketId) {
        if let Some(socket) = self.sockets.get_mut(&id) {
            socket.watches.retain(|watch| watch.poller != poller);
        }
        if let Some(ready_list) = self.ready_lists.get_mut(&poller) {
            ready_list.retain(|&listed| listed != id);
        }
    }

    /// Lists a socket with each poller for which it has become ready, and wakes that poller.
    pub(super) fn notify_watches(&mut self, id: SocketId) {
        let Some(socket) = self.sockets.get_mut(&id) else { return };
        for index in 0..socket.watches.len() {
            let Watch { poller, interest, is_listed, .. } = socket.watches[index];
            if is_listed || socket.readiness(interest, self.now).is_none() {
                continue;
            }
            socket.watches[index].is_listed = true;
            if let Some(ready_list) = self.ready_lists.get_mut(&poller) {
                ready_list.push(id);
            }
            self.woken_pollers.push(poller);
        }
    }

    /// Adds the poller's events to `events`, in an order that the seed picks.
    pub(in crate::sim) fn collect_events(
        &mut self,
        poller: PollerId,
        events: &mut Vec<(Token, Readiness)>,
    ) {
        self.visit_ready_list(poller, |watch, readiness| {
            events.push((watch.token, readiness));
            match watch.interest.trigger() {
                Trigger::Level => {}
                Trigger::Edge => watch.is_listed = false,
                Trigger::Oneshot => {
                    watch.is_listed = false;
                    watch.interest = Interest::NONE;
                }
            }
        });
        // The generator's own shuffle draws `usize`s, whose numbers depend on the machine.
        for last in 1..events.len() {
            events.swap(last, self.random.u32(..=last as u32) as usize);
        }
    }

    /// Whether the poller would collect any event.
    pub(in crate::sim) fn has_events(&mut self, poller: PollerId) -> bool {
        let mut has_events = false;
        self.visit_ready_list(poller, |_, _| has_events = true);
        has_events
    }

    /// Calls `visit` for each listed socket that is still ready, and takes the others off the list.
    /// `visit` can take a socket off too, by clearing `is_listed`.
    fn visit_ready_list(&mut self, poller: PollerId, mut visit: impl FnMut(&mut Watch, Readiness)) {
        let Some(ready_list) = self.ready_lists.get_mut(&poller) else { return };
        for id in std::mem::take(ready_list) {
            let Some(socket) = self.sockets.get_mut(&id) else { continue };
            let Some(index) = socket.watch_index(poller) else { continue };
            let readiness = socket.readiness(socket.watches[index].interest, self.now);
            let watch = &mut socket.watches[index];
            debug_assert!(watch.is_listed, "a socket is in a ready list once, and knows it");
            match readiness {
                Some(readiness) => visit(watch, readiness),
                None => watch.is_listed = false,
            }
            if watch.is_listed {
                ready_list.push(id);
            }
        }
    }
}
