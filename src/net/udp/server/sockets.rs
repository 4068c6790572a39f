//! A server's sockets, and which loop has which.

use std::io::{self, ErrorKind};

use super::shard::SocketRole;
use crate::net::explain;
use crate::net::udp::socket::{
    PreparedSocket, SharedPort, UdpSocketBuilder, too_late_to_reuse_address,
};
use crate::platform::Socket;

/// What a builder starts with.
#[derive(Debug)]
pub(super) enum Sockets {
    /// A socket that the server has bound itself, to which it can add others.
    Bound(Socket),
    /// These are all that it will have. Another process may be reading them, and would miss the datagrams that
    /// went to any more.
    Given(Vec<Socket>, Group),
}

/// What is known of the sockets that share a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Group {
    /// The server has them all, in the system's order, so it can steer peers to them.
    Whole,
    Unknown,
}

pub(super) struct ShardSockets {
    pub(super) own: PreparedSocket,
    pub(super) role: SocketRole,
    pub(super) extra: Vec<PreparedSocket>,
}

/// The sockets of each loop, in order.
pub(super) struct Layout {
    pub(super) shards: Vec<ShardSockets>,
    /// Those that receive, in the order in which they were bound or given.
    pub(super) receivers: Vec<std::sync::Arc<Socket>>,
    pub(super) can_steer: bool,
}

impl Sockets {
    pub(super) fn all(&self) -> &[Socket] {
        match self {
            Sockets::Bound(socket) => std::slice::from_ref(socket),
            Sockets::Given(sockets, _) => sockets,
        }
    }

    /// Sets the sockets up, and shares them out among `loop_count` loops.
    pub(super) fn lay_out(
        self,
        loop_count: usize,
        options: &UdpSocketBuilder,
    ) -> io::Result<Layout> {
        if options.reuse_address {
            return Err(too_late_to_reuse_address(
                "a UDP server has bound its port for itself alone",
            ));
        }
        let (sockets, group) = match self {
            Sockets::Bound(first) => {
                let shared = first.share_port(loop_count);
                (
                    shared.map_err(|error| explain(error, "share a UDP port between loops"))?,
                    Group::Whole,
                )
            }
            Sockets::Given(sockets, group) => (sockets, group),
        };
        let sockets = prepare(sockets, options)?;
        let receivers: Vec<_> = sockets.iter().map(|prepared| prepared.socket.clone()).collect();
        let can_steer = group == Group::Whole && loop_count > 1 && receivers.len() == loop_count;
        let role = if receivers.len() >= loop_count {
            SocketRole::ReceivesShare
        } else {
            SocketRole::ReceivesAll
        };

        let mut shards: Vec<ShardSockets> = Vec::with_capacity(loop_count);
        for (index, socket) in sockets.into_iter().enumerate() {
            match shards.get_mut(index % loop_count) {
                Some(shard) => shard.extra.push(socket),
                None => shards.push(ShardSockets { own: socket, role, extra: Vec::new() }),
            }
        }
        // Loops that have no socket of their own send through duplicates of the first.
        while shards.len() < loop_count {
            let duplicate = receivers[0].system()?.try_clone();
            let duplicate =
                duplicate.map_err(|error| explain(error, "share a UDP socket between loops"))?;
            let own = options.prepare(Socket::adopt(duplicate))?;
            shards.push(ShardSockets { own, role: SocketRole::SendsOnly, extra: Vec::new() });
        }
        Ok(Layout { shards, receivers, can_steer })
    }
}

/// Sets the options of sockets that must all have one address.
fn prepare(sockets: Vec<Socket>, options: &UdpSocketBuilder) -> io::Result<Vec<PreparedSocket>> {
    let prepared = sockets.into_iter().map(|socket| options.prepare(socket));
    let mut prepared = prepared.collect::<io::Result<Vec<_>>>()?;
    let refuse = |why: String| Err(io::Error::new(ErrorKind::InvalidInput, why));
    let Some(address) = prepared.first().map(|first| first.address) else {
        return refuse("a UDP server has been given no socket".into());
    };
    if let Some(other) = prepared.iter().find(|socket| socket.address != address) {
        return refuse(format!("a UDP server has sockets on both {address} and {}", other.address));
    }
    if prepared.len() > 1 {
        let shared_port = SharedPort::of(prepared.iter().map(|prepared| &prepared.socket));
        for socket in &mut prepared {
            socket.shared_port = shared_port.clone();
        }
    }
    Ok(prepared)
}
