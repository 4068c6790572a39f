//! Adding, removing and taking over a session's keys.

use super::key::SessionKey;
use super::peer::Peer;
use super::shard::{Entry, Shard};
use crate::Context;

impl Peer<'_> {
    /// Routes datagrams with `key` to this session too. Use it for a new connection id.
    ///
    /// Returns `false` if another session has that key, or if this one already has 16 added keys.
    ///
    /// A key counts from the moment of the call. A datagram that has reached the server with that key
    /// before then may be refused, go to the key's old session, or come after later datagrams. So answer
    /// the peer after the call, and have it wait for the answer, as ICE and QUIC do.
    pub fn add_key(&mut self, key: SessionKey) -> bool {
        let keys = &self.state.keys;
        if !keys.has_room_for(key) || !self.endpoint.directory.add_key(key, &self.state.mailbox) {
            return false;
        }
        keys.insert(key);
        true
    }

    /// Like [`add_key`](Self::add_key), but takes the key from any other session that has it, on any loop.
    /// Datagrams that arrive from now on come here, and the other session gets
    /// [`on_key_taken`](crate::net::UdpSession::on_key_taken).
    ///
    /// Use it for an address that has been validated, since an earlier session from that address may not
    /// have timed out yet. Authenticate the datagram first, or a stranger could cut a peer off.
    ///
    /// Returns `false` if this session already has 16 added keys.
    ///
    /// # Examples
    ///
    /// In ICE, a connectivity check carries a username, and the media packets that follow carry none. So
    /// the address that passed the check becomes a key:
    ///
    /// ```
    /// use punctual::net::{Peer, SessionKey, UdpServer, UdpSession};
    /// # fn stun_username(_: &[u8]) -> Option<&[u8]> { None }
    /// # impl Call { fn is_authentic_check(&self, _: &[u8]) -> bool { true } }
    ///
    /// struct Call;
    ///
    /// impl UdpSession for Call {
    ///     fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
    ///         if self.is_authentic_check(data) {
    ///             peer.take_key(peer.peer_addr().into());
    ///             peer.set_route(peer.route());
    ///         }
    ///     }
    ///
    ///     fn on_key_taken(&mut self, peer: &mut Peer<'_>, key: SessionKey) {
    ///         // Otherwise this call's media would go on reaching an address that is now another call's.
    ///         if key == peer.peer_addr().into() {
    ///             peer.close();
    ///         }
    ///     }
    /// }
    ///
    /// let pool = punctual::Pool::new(2)?;
    /// let server = UdpServer::bind("127.0.0.1:0")?
    ///     .key_by(|datagram| match stun_username(datagram.data) {
    ///         Some(username) => SessionKey::new(username),
    ///         None => Some(datagram.route.peer.into()),
    ///     })
    ///     .admit(|_socket, first| stun_username(first.data).is_some())
    ///     .serve(&pool, || Call)?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn take_key(&mut self, key: SessionKey) -> bool {
        if !self.state.keys.has_room_for(key) {
            return false;
        }
        self.endpoint.directory.take_key(key, &self.state.mailbox);
        self.state.keys.insert(key);
        true
    }

    /// Undoes [`add_key`](Self::add_key) or [`take_key`](Self::take_key). Returns `false` if this session
    /// does not have `key`, or started with it.
    pub fn remove_key(&mut self, key: SessionKey) -> bool {
        if key == self.state.keys.first() || !self.state.keys.remove(key) {
            return false;
        }
        self.endpoint.directory.remove_key(key, &self.state.mailbox);
        if let Some(shard) = Shard::find(self.cx, self.state.id.server) {
            shard.key_cache.remove(key);
        }
        true
    }
}

impl Shard {
    /// Handles the news that another session has taken `key`.
    pub(super) fn give_up_key(&self, cx: &mut Context, entry: &Entry, key: SessionKey) {
        let peer = &entry.state;
        let directory = &self.endpoint.directory;
        let has_taken_it_back = directory.owner_of(key).is_some_and(|owner| owner.id == peer.id);
        if has_taken_it_back || !peer.keys.remove(key) {
            return;
        }
        self.key_cache.remove(key);
        if let Some(steering) = &directory.steering
            && key == peer.address().into()
        {
            steering.release(peer.id, &peer.claim);
        }
        self.call(cx, entry, None, |session, peer| session.on_key_taken(peer, key));
    }
}
