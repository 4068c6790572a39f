//! What the kernel keeps for each socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use crate::platform::simulated::SocketId;
use crate::sim::network::hosts::{HostId, Protocol};
use crate::sim::network::options::Options;
use crate::sim::network::tcp::Stream;
use crate::sim::network::udp::DatagramSocket;
use crate::sim::time_queue::QueueKey;
use crate::sys::{Interest, Readiness, Token};

/// Identifies a poller, and so the loop that owns it. Ids rise in the order that pollers are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::sim) struct PollerId(pub(in crate::sim) u32);

pub(in crate::sim) struct SocketState {
    pub(in crate::sim) host: HostId,
    /// The socket's address as its program sees it, which may be a wildcard or a mapped address.
    pub(in crate::sim) local: SocketAddr,
    pub(in crate::sim) options: Options,
    /// The pending error, as in `SO_ERROR`. The call that reports it clears it.
    pub(in crate::sim) error: Option<ErrorKind>,
    pub(in crate::sim) kind: SocketKind,
    pub(super) watches: Vec<Watch>,
    /// The socket's `Event::SendRoom`, if one is queued.
    pub(super) send_room_event: Option<QueueKey>,
    /// The stream is in the line of those that wait for room on its link.
    pub(super) is_waiting_for_link: bool,
    /// The socket's `Event::StreamTimer`, if one is queued.
    pub(super) timer_event: Option<QueueKey>,
}

pub(in crate::sim) enum SocketKind {
    Listener {
        /// The connections whose handshakes have ended, and which the program has not accepted.
        accept_queue: VecDeque<SocketId>,
    },
    Stream(Box<Stream>),
    Datagram(DatagramSocket),
}

/// One poller's interest in a socket.
pub(super) struct Watch {
    pub(super) poller: PollerId,
    pub(super) token: Token,
    pub(super) interest: Interest,
    /// Whether the socket is in the poller's ready list.
    pub(super) is_listed: bool,
}

/// A stream, with the parts of its socket that its methods take.
pub(in crate::sim) struct StreamParts<'a> {
    pub(in crate::sim) stream: &'a mut Stream,
    pub(in crate::sim) options: &'a Options,
    pub(in crate::sim) error: &'a mut Option<ErrorKind>,
}

impl SocketState {
    pub(super) fn new(
        host: HostId,
        local: SocketAddr,
        options: Options,
        kind: SocketKind,
    ) -> SocketState {
        SocketState {
            host,
            local,
            options,
            error: None,
            kind,
            watches: Vec::new(),
            send_room_event: None,
            is_waiting_for_link: false,
            timer_event: None,
        }
    }

    pub(in crate::sim) fn as_stream(&self) -> Option<&Stream> {
        match &self.kind {
            SocketKind::Stream(stream) => Some(stream),
            _ => None,
        }
    }

    /// Fails with the pending error, if there is one, and clears it.
    pub(in crate::sim) fn report_error(&mut self) -> io::Result<()> {
        match self.error.take() {
            Some(error) => Err(error.into()),
            None => Ok(()),
        }
    }

    pub(super) fn watch_index(&self, poller: PollerId) -> Option<usize> {
        self.watches.iter().position(|watch| watch.poller == poller)
    }

    /// What a watch with that interest would be told now, if anything.
    pub(super) fn readiness(&mut self, interest: Interest, now: Duration) -> Option<Readiness> {
        let mut readiness = match &mut self.kind {
            SocketKind::Listener { accept_queue } => {
                Readiness { readable: !accept_queue.is_empty(), ..Readiness::default() }
            }
            SocketKind::Stream(stream) => stream.readiness(&self.options, interest.is_readable()),
            SocketKind::Datagram(socket) => socket.readiness(&self.options, now),
        };
        readiness.error |= self.error.is_some();
        readiness.answering(interest)
    }
}

impl SocketKind {
    pub(super) fn protocol(&self) -> Protocol {
        match self {
            SocketKind::Listener { .. } | SocketKind::Stream(_) => Protocol::Tcp,
            SocketKind::Datagram(_) => Protocol::Udp,
        }
    }
}
