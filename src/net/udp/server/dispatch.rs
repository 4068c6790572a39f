//! Getting each datagram to its session: here, on another loop, or a new one.
//!
//! The system sends a peer's datagrams to one loop's socket, but may switch to another: when a loop
//! closes, or the peer reaches another local address. So a loop that does not know a peer asks the
//! directory, and forwards the datagram if the session is elsewhere.

use std::rc::Rc;
use std::sync::Arc;

use super::current_datagram::CurrentDatagram;
use super::directory::Home;
use super::idle::set_idle_timeout;
use super::key::SessionKey;
use super::shard::{Entry, Shard, SocketRole};
use crate::net::udp::datagram::Datagram;
use crate::{Context, Handle};

impl Shard {
    /// Handles a datagram from this shard's own socket.
    #[inline]
    pub(super) fn handle_datagram(&self, cx: &mut Context, datagram: Datagram<'_>) {
        let key = match &self.endpoint.directory.rules.key_by {
            Some(key_of) => key_of(datagram),
            None => Some(datagram.route.peer.into()),
        };
        match key {
            Some(key) => self.dispatch(cx, key, datagram, None),
            None => self.count_refused(),
        }
    }

    /// `forwarded_by` is the loop that received the datagram, if that was another.
    fn dispatch(
        &self,
        cx: &mut Context,
        key: SessionKey,
        datagram: Datagram<'_>,
        forwarded_by: Option<Handle>,
    ) {
        if let Some(entry) = self.entry_for_any_key(key) {
            if !entry.state.is_closing() {
                self.deliver(cx, &entry, datagram, forwarded_by);
                return;
            }
            // The datagram is for a new session, which cannot have the key until the old one has gone.
            self.finish_close(cx, &entry);
        }
        if let Some(entry) = self.open_or_forward(cx, key, datagram) {
            self.deliver(cx, &entry, datagram, forwarded_by);
        }
    }

    /// The session on this loop that started with `key`, or has added it.
    #[inline]
    fn entry_for_any_key(&self, key: SessionKey) -> Option<Rc<Entry>> {
        self.entry(key).or_else(|| self.entry(self.endpoint.first_key_for(key)?))
    }

    /// Calls `on_datagram`.
    ///
    /// Anyone who knows a session's key can get this far. So a datagram from an unknown address leaves no
    /// trace, unless the session answers it or takes up that address.
    #[inline(always)]
    fn deliver(
        &self,
        cx: &mut Context,
        entry: &Entry,
        datagram: Datagram<'_>,
        mut forwarded_by: Option<Handle>,
    ) {
        let state = &entry.state;
        let source = datagram.route.marked(state.standing_route.get().mark);
        let was_known = state.knows_address(source.peer);
        if was_known {
            state.follow_local_address(source);
            state.note_heard(cx.now(), datagram, forwarded_by.take());
        }
        let current = CurrentDatagram::new(source, datagram.ecn, datagram.arrived);
        // A new session may have closed itself in `on_open`.
        if !state.is_closing() {
            self.call(cx, entry, Some(&current), |session, peer| {
                session.on_datagram(peer, datagram.data);
            });
        }
        if !was_known && (current.is_answered() || state.knows_address(source.peer)) {
            state.note_heard(cx.now(), datagram, forwarded_by);
        }
    }

    /// Handles a datagram that has no session on this loop. Returns a new session if its home is here.
    /// Otherwise the datagram has been forwarded or refused.
    fn open_or_forward(
        &self,
        cx: &mut Context,
        key: SessionKey,
        datagram: Datagram<'_>,
    ) -> Option<Rc<Entry>> {
        let directory = &self.endpoint.directory;
        let here = cx.handle();
        let Some(home) = self.home_for(key, datagram, &here) else {
            self.count_refused();
            return None;
        };
        if home.handle != here {
            if !self.forward(here, &home.handle, key, datagram) {
                if home.is_new {
                    directory.remove_session(key, &home.handle);
                }
                self.count_refused();
            }
            return None;
        }
        let Some(entry) = self.open(cx, key, datagram) else {
            directory.remove_session(key, &here);
            self.count_refused();
            return None;
        };
        set_idle_timeout(cx, &self.endpoint, &entry.state);
        Some(entry)
    }

    /// The loop that has the key's session, or is to open it. `None` if there is to be no session,
    /// because the user does not admit the datagram or the server is full.
    fn home_for(&self, key: SessionKey, datagram: Datagram<'_>, here: &Handle) -> Option<Home> {
        let directory = &self.endpoint.directory;
        if let Some(admit) = &directory.rules.admit {
            // `admit` sees only datagrams that would start a session, and must not run under the lock.
            if let Some(home) = directory.find_home(key) {
                return Some(home);
            }
            if !admit(&self.endpoint.socket, datagram) {
                return None;
            }
        }
        directory.find_or_assign_home(key, || match self.role {
            SocketRole::ReceivesAll => directory.loops.pick().clone(),
            SocketRole::ReceivesShare | SocketRole::SendsOnly => here.clone(),
        })
    }

    /// Posts a copy of the datagram to the shard on `home`. Returns `false` if that loop has closed, or
    /// if too much is on its way between loops already.
    fn forward(
        &self,
        here: Handle,
        home: &Handle,
        key: SessionKey,
        datagram: Datagram<'_>,
    ) -> bool {
        let Datagram { data, route, ecn, arrived } = datagram;
        let len = data.len();
        if !self.endpoint.directory.begin_forward(len) {
            return false;
        }
        let server = self.server;
        let directory = Arc::clone(&self.endpoint.directory);
        let data = data.to_vec();
        let posted = home.post(move |cx| {
            directory.end_forward(len);
            match Shard::find(cx, server) {
                Some(shard) => {
                    let datagram = Datagram { data: &data, route, ecn, arrived };
                    shard.dispatch(cx, key, datagram, Some(here));
                }
                None => {
                    directory.counters.refused.add(1);
                    directory.remove_session(key, &cx.handle());
                }
            }
        });
        if posted.is_err() {
            self.endpoint.directory.end_forward(len);
        }
        posted.is_ok()
    }

    fn count_refused(&self) {
        self.endpoint.directory.counters.refused.add(1);
    }
}
