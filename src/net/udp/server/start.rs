//! Starting a shard on its loop.

use std::io;
use std::sync::Arc;

use super::directory::Directory;
use super::endpoint::Endpoint;
use super::id::ServerId;
use super::session::UdpSession;
use super::shard::{Shard, SocketRole};
use super::shutdown::requester_for;
use super::too_large::report_too_large;
use crate::Context;
use crate::net::sessions::Busy;
use crate::net::udp::socket::{PreparedSocket, UdpSocket};

/// The parts of a [`Shard`] that are made before it reaches its loop. Unlike a shard, this is `Send`.
pub(super) struct PendingShard {
    pub(super) server: ServerId,
    pub(super) socket: PreparedSocket,
    pub(super) role: SocketRole,
    pub(super) directory: Arc<Directory>,
    pub(super) receiving: Busy,
    pub(super) busy: Busy,
}

impl PendingShard {
    /// Fails if the loop cannot watch the socket. The shard then stops.
    pub(super) fn start<S: UdpSession>(
        self,
        cx: &mut Context,
        make_session: impl FnMut() -> S + 'static,
    ) -> io::Result<()> {
        let PendingShard { server, socket, role, directory, receiving, busy } = self;
        let counters = Arc::clone(&directory.counters);
        let socket = UdpSocket::attach(cx, socket, Arc::clone(&counters));
        let endpoint = Endpoint::new(socket.clone(), directory, requester_for(server));
        let shard = Shard::new(server, endpoint, role, make_session, receiving, busy);
        shard.register(cx);
        socket.on_too_large(cx, move |cx, _, refused| report_too_large(cx, server, refused));
        if role == SocketRole::SendsOnly {
            return Ok(());
        }
        let started =
            socket.receive(cx, move |cx, _, datagram| shard.handle_datagram(cx, datagram));
        if let Err(error) = &started {
            counters.note_error(error);
            Shard::stop(cx, server);
        }
        started
    }
}
