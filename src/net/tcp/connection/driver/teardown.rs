//! Closing a connection's socket, once its session has closed.

use std::io::ErrorKind;
use std::time::Instant;

use super::closer;
use crate::Context;
use crate::net::CloseReason;
use crate::net::linger::{self, Closing};
use crate::net::tcp::machine::Teardown;
use crate::net::tcp::owner::Owner;
use crate::net::tcp::transport::Stream;
use crate::platform::Socket;

/// The socket of a connection whose session has closed.
///
/// The fields drop in order, so the socket closes before its owner hears of it. Until then the connection
/// counts against its server's limit, and the owner is not done.
pub(super) struct ClosingSocket {
    pub(super) stream: Stream,
    pub(super) owner: Owner,
}

/// What else, apart from the machine's [`Teardown`], decides how a socket is closed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Circumstance {
    Ordinary,
    /// The connection has timed out, and thousands of others may have too.
    Timeout,
    /// The loop is being dropped, and cannot wait for the peer to finish.
    LoopEnd,
}

impl Circumstance {
    pub(super) fn of(cx: &Context, reason: &CloseReason) -> Circumstance {
        let has_timed_out = match reason {
            CloseReason::HandshakeFailed(error) => error.kind() == ErrorKind::TimedOut,
            CloseReason::IdleTimeout | CloseReason::ReceiveTimeout => true,
            _ => false,
        };
        if cx.handle().is_closed() {
            Circumstance::LoopEnd
        } else if has_timed_out {
            Circumstance::Timeout
        } else {
            Circumstance::Ordinary
        }
    }
}

impl ClosingSocket {
    pub(super) fn close(self, cx: &mut Context, teardown: Teardown, circumstance: Circumstance) {
        // The session may have forked, and then the connection is the parent's to end.
        if cx.is_inherited() {
            return;
        }
        let socket = &self.stream.socket;
        if teardown == Teardown::DiscardInput {
            linger::discard_input(socket);
        }
        match (teardown, circumstance) {
            (Teardown::Release, _) => {}
            (Teardown::Reset, _) => self.stream.reset_when_dropped(),
            (Teardown::AwaitAcknowledgement, _) | (_, Circumstance::LoopEnd) => {
                // This fails only if the connection is over already.
                _ = socket.end_writing();
                if linger::is_needed(socket) {
                    linger::until_acknowledged(cx, self);
                }
            }
            (Teardown::Linger, _) => linger::until_peer_finishes(cx, self),
            (Teardown::Close | Teardown::DiscardInput, Circumstance::Timeout) => {
                closer::close(cx, self.stream, self.owner)
            }
            (Teardown::Close | Teardown::DiscardInput, Circumstance::Ordinary) => {
                socket.end_despite_children()
            }
        }
    }
}

impl Closing for ClosingSocket {
    type System = socket2::Socket;

    fn socket(&self) -> &Socket {
        &self.stream.socket
    }

    fn deadline(&self) -> Option<Instant> {
        self.owner.shutdown_deadline()
    }
}
