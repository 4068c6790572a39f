//! Starting a shard on its loop.

use std::io;
use std::sync::Arc;

use super::directory::Directory;
use super::endpoint::Endpoint;
use super::id::{LoopIndex, PeerId, ServerId};
use super::session::UdpSession;
use super::shard::{Shard, SocketRole};
use super::shutdown::requester_for;
use super::stop::{stop_shard, stop_shards_with_loop};
use super::too_large::report_too_large;
use crate::Context;
use crate::net::sessions::Busy;
use crate::net::udp::socket::{PreparedSocket, UdpSocket};

/// The parts of a [`Shard`] that are made before it reaches its loop. Unlike a shard, this is `Send`.
pub(super) struct PendingShard {
    pub(super) index: LoopIndex,
    pub(super) socket: PreparedSocket,
    pub(super) role: SocketRole,
    pub(super) directory: Arc<Directory>,
    pub(super) receiving: Busy,
    pub(super) busy: Busy,
}

impl PendingShard {
    /// Puts the shard on this loop, where it can then be given sessions.
    pub(super) fn register<S: UdpSession>(
        self,
        cx: &mut Context,
        make_session: impl FnMut(PeerId) -> S + 'static,
    ) {
        let PendingShard { index, socket, role, directory, receiving, busy } = self;
        let server = directory.server;
        let socket = UdpSocket::attach(cx, socket, Arc::clone(&directory.counters));
        let endpoint = Endpoint::new(socket.clone(), directory, requester_for(server));
        Shard::new(index, endpoint, role, make_session, receiving, busy).register(cx);
        stop_shards_with_loop(cx);
        socket.on_too_large(cx, move |cx, _, refused| report_too_large(cx, server, refused));
    }
}

/// Fails if the loop cannot watch its shard's socket. The shard then stops.
pub(super) fn start_receiving(cx: &mut Context, server: ServerId) -> io::Result<()> {
    let Some(shard) = Shard::find(cx, server) else { return Ok(()) };
    if shard.role == SocketRole::SendsOnly {
        return Ok(());
    }
    let socket = shard.endpoint.socket.clone();
    let counters = Arc::clone(&shard.endpoint.directory.counters);
    let started = socket.receive(cx, move |cx, _, datagram| shard.handle_datagram(cx, datagram));
    if let Err(error) = &started {
        counters.note_error(error);
        stop_shard(cx, server);
    }
    started
}
