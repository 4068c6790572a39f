//! Getting each datagram to its session: here, through its mailbox, or a new one.

use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::Arc;

use super::current_datagram::CurrentDatagram;
use super::directory::{Directory, Owner};
use super::id::LoopIndex;
use super::idle::set_idle_timeout;
use super::key::SessionKey;
use super::key_set::KeySet;
use super::mailbox::{Mail, Mailbox, Request};
use super::peer_state::PeerState;
#[cfg(all(feature = "handover", unix))]
use super::relay::Stray;
use super::shard::{Entry, Shard, SocketRole, begin_close};
use crate::Context;
use crate::net::CloseReason;
use crate::net::udp::datagram::Datagram;

/// A datagram, and what the server has found out about it.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    pub(super) datagram: Datagram<'a>,
    pub(super) key: SessionKey,
    /// The loop whose socket received it.
    pub(super) received_by: LoopIndex,
}

// Finding the session.
impl Shard {
    #[inline]
    pub(super) fn dispatch(&self, cx: &mut Context, incoming: Incoming<'_>) {
        if let Some(entry) = self.key_cache.get(incoming.key)
            && entry.state.mailbox.is_clear()
            && !entry.state.is_closing()
        {
            self.deliver(cx, &entry, incoming);
            return;
        }
        // The owner may close before it has the datagram, which is then for a new session.
        while self.dispatch_by_directory(cx, incoming).is_continue() {}
    }

    /// Breaks once the datagram has been delivered, forwarded or refused.
    fn dispatch_by_directory(&self, cx: &mut Context, incoming: Incoming<'_>) -> ControlFlow<()> {
        let mailbox = match self.owner_for(incoming) {
            Some(Owner::Existing(mailbox)) => mailbox,
            Some(Owner::New(mailbox, home)) => {
                self.start_session(cx, mailbox, home, incoming);
                return ControlFlow::Break(());
            }
            #[cfg(all(feature = "handover", unix))]
            Some(Owner::OldProcess) => return ControlFlow::Break(()),
            None => {
                self.count_refused();
                return ControlFlow::Break(());
            }
        };
        let Some(entry) = self.entries.get(mailbox.id).filter(|_| mailbox.is_clear()) else {
            return self.forward(&mailbox, incoming);
        };
        if entry.state.is_closing() {
            // A new session cannot have the key until the old one has gone.
            self.finish_close(cx, &entry);
            return ControlFlow::Continue(());
        }
        self.key_cache.insert(incoming.key, Rc::clone(&entry));
        self.deliver(cx, &entry, incoming);
        ControlFlow::Break(())
    }

    /// The session that has the datagram's key, or is to have it. `None` if there is to be no session,
    /// because the user does not admit the datagram or the server is full.
    fn owner_for(&self, Incoming { datagram, key, .. }: Incoming<'_>) -> Option<Owner> {
        let directory = &self.endpoint.directory;
        if let Some(mailbox) = directory.owner_of(key) {
            return Some(Owner::Existing(mailbox));
        }
        #[cfg(all(feature = "handover", unix))]
        match directory.relay.handle_stray(key, datagram) {
            Stray::Relayed => return Some(Owner::OldProcess),
            Stray::Refused => return None,
            Stray::Free => {}
        }
        if let Some(admit) = &directory.rules.admit
            && !admit(&self.endpoint.socket, datagram)
        {
            return None;
        }
        if directory.is_full() {
            return None;
        }
        directory.add_session(key, self.choose_home(datagram))
    }

    fn choose_home(&self, first: Datagram<'_>) -> LoopIndex {
        let directory = &self.endpoint.directory;
        if let Some(place) = &directory.rules.place_by
            && let Some(handle) = place(first)
            && let Some(home) = directory.index_of(&handle)
        {
            return home;
        }
        match self.role {
            SocketRole::ReceivesAll => {
                directory.index_of(directory.loops.pick()).unwrap_or(self.index)
            }
            SocketRole::ReceivesShare | SocketRole::SendsOnly => self.index,
        }
    }

    /// Puts a copy of the datagram in a mailbox, or refuses it if too many are waiting. Continues if the
    /// mailbox has closed.
    fn forward(&self, mailbox: &Arc<Mailbox>, incoming: Incoming<'_>) -> ControlFlow<()> {
        let Some(parcel) = self.parcel(incoming.datagram, incoming.received_by) else {
            self.count_refused();
            return ControlFlow::Break(());
        };
        match mailbox.push(Mail::Datagram(incoming.key, parcel)) {
            Ok(()) => ControlFlow::Break(()),
            Err(_) => ControlFlow::Continue(()),
        }
    }
}

// Opening a session.
impl Shard {
    /// Has a new session opened on `home`, and its first datagram delivered.
    fn start_session(
        &self,
        cx: &mut Context,
        mailbox: Arc<Mailbox>,
        home: LoopIndex,
        first: Incoming<'_>,
    ) {
        let directory = &self.endpoint.directory;
        if home == self.index {
            match self.open(cx, &mailbox, first) {
                // It has asked in `on_open` to move, so even this datagram is delivered on its new loop.
                Some(entry) if entry.state.is_moving() => _ = self.forward(&mailbox, first),
                Some(entry) => self.deliver(cx, &entry, first),
                None => refuse_session(cx, directory, &mailbox, first.key),
            }
            return;
        }

        let Some(parcel) = self.parcel(first.datagram, first.received_by) else {
            refuse_session(cx, directory, &mailbox, first.key);
            return;
        };
        let Incoming { key, received_by, .. } = first;
        let open = {
            let directory = Arc::clone(directory);
            let mailbox = Arc::clone(&mailbox);
            move |cx: &mut Context| {
                let first = Incoming { datagram: parcel.datagram(), key, received_by };
                let opened = Shard::find(cx, directory.server)
                    .and_then(|shard| Some((shard.open(cx, &mailbox, first)?, shard)));
                match opened {
                    Some((entry, _)) if entry.state.is_moving() => mailbox.put_first(key, parcel),
                    Some((entry, shard)) => shard.deliver(cx, &entry, first),
                    None => refuse_session(cx, &directory, &mailbox, key),
                }
            }
        };
        if directory.handle_of(home).post(open).is_err() {
            refuse_session(cx, directory, &mailbox, key);
        }
    }

    /// Makes the session for a new mailbox, and calls its `on_open`. It does not deliver `first`.
    pub(super) fn open(
        &self,
        cx: &mut Context,
        mailbox: &Arc<Mailbox>,
        first: Incoming<'_>,
    ) -> Option<Rc<Entry>> {
        let session = self.make_session(cx, mailbox.id)?;
        let Incoming { datagram, key, received_by } = first;
        let visits = self.endpoint.directory.later_visits();
        let keys = KeySet::new(key);
        let state =
            PeerState::new(Arc::clone(mailbox), keys, datagram, received_by, visits, cx.now());
        let entry = self.insert(Entry::new(state, session));
        mailbox.settle(cx, self.index);
        set_idle_timeout(cx, &self.endpoint, &entry.state);
        self.call(cx, &entry, None, |session, peer| session.on_open(peer));
        Some(entry)
    }
}

/// Gives up on a session that could not be opened, and on its first datagram.
fn refuse_session(
    cx: &mut Context,
    directory: &Directory,
    mailbox: &Arc<Mailbox>,
    key: SessionKey,
) {
    directory.remove_session(cx, mailbox, [key]);
    directory.counters.refused.add(1);
}

// Delivering.
impl Shard {
    /// Calls `on_datagram`.
    ///
    /// Anyone who knows a session's key can get this far. So a datagram from an unknown address leaves no
    /// trace, unless the session answers it or takes up that address.
    #[inline(always)]
    fn deliver(&self, cx: &mut Context, entry: &Entry, incoming: Incoming<'_>) {
        let Incoming { datagram, received_by, .. } = incoming;
        let state = &entry.state;
        let source = datagram.route.marked(state.standing_route.get().mark);
        let was_known = state.knows_address(source.peer);
        if was_known {
            state.follow_local_address(source);
            state.note_heard(cx.now(), datagram, received_by);
        }
        let is_forwarded = received_by != self.index;
        if is_forwarded {
            self.endpoint.directory.counters.forwarded.add(1);
        }
        let current = CurrentDatagram::new(source, datagram.ecn, datagram.arrived);
        // A new session may have closed itself in `on_open`.
        if !state.is_closing() {
            self.call(cx, entry, Some(&current), |session, peer| {
                session.on_datagram(peer, datagram.data);
            });
        }
        if !was_known && (current.is_answered() || state.knows_address(source.peer)) {
            state.note_heard(cx.now(), datagram, received_by);
        }
        if is_forwarded && source.peer == state.address() {
            self.ask_for_steering(state);
        }
    }

    fn ask_for_steering(&self, peer: &PeerState) {
        if let Some(steering) = &self.endpoint.directory.steering
            && !peer.is_closing()
            && !peer.is_moving()
        {
            steering.note_forwarded(peer.id, &peer.claim, peer.address(), self.index);
        }
    }

    /// Handles the next mail of a session on this loop. Breaks if there is none to handle now.
    pub(super) fn handle_next_mail(&self, cx: &mut Context, entry: &Entry) -> ControlFlow<()> {
        let peer = &entry.state;
        if peer.is_closing() {
            return ControlFlow::Break(());
        }
        let Some(mail) = peer.mailbox.take(self.index) else { return ControlFlow::Break(()) };
        cx.contain(|cx| match mail {
            Mail::Datagram(key, parcel) => {
                let incoming =
                    Incoming { datagram: parcel.datagram(), key, received_by: parcel.received_by };
                if peer.keys.contains(key) {
                    self.deliver(cx, entry, incoming);
                } else {
                    self.dispatch(cx, incoming);
                }
            }
            Mail::Request(Request::Send(data, _room)) => {
                self.endpoint.socket.send_bytes(data, peer.standing_route.get());
            }
            Mail::Request(Request::Post(call, _room)) => call(cx),
            Mail::Request(Request::Close) => begin_close(cx, peer, CloseReason::Closed),
            Mail::KeyTaken(key) => self.give_up_key(cx, entry, key),
            Mail::Internal(call) => call(cx),
        });
        ControlFlow::Continue(())
    }
}

/// Empties a mailbox, one item a step, for as long as its session is on this loop or has closed.
pub(super) fn collect_mail(cx: &mut Context, mailbox: Arc<Mailbox>) {
    cx.run_in_steps(move |cx| {
        if let Some((shard, entry)) = Shard::find_session(cx, mailbox.id) {
            return shard.handle_next_mail(cx, &entry);
        }
        let Some(leftover) = mailbox.take_leftover() else { return ControlFlow::Break(()) };
        cx.contain(|cx| handle_leftover(cx, &mailbox, leftover));
        ControlFlow::Continue(())
    });
}

/// A datagram that came too late for one session is for the next.
fn handle_leftover(cx: &mut Context, mailbox: &Mailbox, mail: Mail) {
    let counters = &mailbox.office.counters;
    match mail {
        Mail::Datagram(key, parcel) => match Shard::find(cx, mailbox.id.server) {
            Some(shard) => {
                let received_by = parcel.received_by;
                shard.dispatch(cx, Incoming { datagram: parcel.datagram(), key, received_by });
            }
            None => counters.refused.add(1),
        },
        Mail::Request(Request::Send(..)) => counters.send_dropped.add(1),
        Mail::Request(_) | Mail::KeyTaken(_) | Mail::Internal(_) => {}
    }
}
