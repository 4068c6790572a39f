//! Starting a shard on its loop.

use std::io;
use std::rc::Rc;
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
use crate::net::udp::datagram::Datagram;
use crate::net::udp::socket::{PreparedSocket, UdpSocket};

/// The parts of a [`Shard`] that are made before it reaches its loop. Unlike a shard, this is `Send`.
pub(super) struct PendingShard {
    pub(super) index: LoopIndex,
    pub(super) socket: PreparedSocket,
    pub(super) role: SocketRole,
    pub(super) extra_sockets: Vec<PreparedSocket>,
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
        let PendingShard { index, socket, role, extra_sockets, directory, receiving, busy } = self;
        let server = directory.server;
        let mut attach = |socket| {
            let socket = UdpSocket::attach(cx, socket, Arc::clone(&directory.counters));
            socket.pause_receiving(cx);
            socket
        };
        let socket = attach(socket);
        let extra_sockets = extra_sockets.into_iter().map(attach).collect();
        let endpoint = Endpoint::new(socket.clone(), directory, requester_for(server));
        Shard::new(index, endpoint, role, extra_sockets, make_session, receiving, busy)
            .register(cx);
        stop_shards_with_loop(cx);
        socket.on_too_large(cx, move |cx, _, refused| report_too_large(cx, server, refused));
    }
}

/// Fails if the loop cannot watch its shard's socket. The shard then stops.
pub(super) fn start_receiving(cx: &mut Context, server: ServerId) -> io::Result<()> {
    let Some(shard) = Shard::find(cx, server) else { return Ok(()) };
    for socket in shard.receiving_sockets() {
        let receiver = Rc::clone(&shard);
        let deliver = move |cx: &mut Context, _: &UdpSocket, datagram: Datagram<'_>| {
            receiver.handle_datagram(cx, datagram)
        };
        if let Err(error) = socket.receive(cx, deliver) {
            shard.endpoint.directory.counters.note_error(&error);
            stop_shard(cx, server);
            return Err(error);
        }
    }
    Ok(())
}
