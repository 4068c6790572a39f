//! A server's listening socket, and what each connection from it is given.

use std::sync::Arc;

use super::gate::Gate;
use crate::net::open::SocketFile;
use crate::net::stream_options::ListenerOptions;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::options::MakeFilters;
use crate::net::tcp::owner::Listening;
use crate::platform::Socket;
use crate::sys::{ForkMark, Process};

/// A server's listening socket.
///
/// The fields drop in order. The file goes first, while the socket keeps its inode from being reused.
/// `listening` goes last, so that the server is busy until the rest has gone.
pub(super) struct Listener {
    pub(super) _file: Option<SocketFile>,
    pub(super) socket: Arc<Socket>,
    pub(super) options: ListenerOptions,
    pub(super) limits: Arc<Limits>,
    pub(super) filters: MakeFilters,
    pub(super) gate: Arc<Gate>,
    pub(super) on_drop: OnDrop,
    pub(super) listening: Listening,
}

/// Whether dropping a listener must stop it for forked children too.
///
/// A child's copy keeps the socket listening, so peers would connect and then wait for ever. But a child
/// may also be serving that copy, as a pre-forking server's workers do.
#[derive(Clone, Copy)]
pub(super) enum OnDrop {
    /// Another process may be serving the socket.
    CloseOurCopy,
    /// Only this process can serve the socket, since the builder never reached another.
    StopListening(Process),
}

impl OnDrop {
    /// For a listener that is starting to serve. `bound` is `None` if the user made the socket.
    pub(super) fn of(bound: Option<ForkMark>) -> OnDrop {
        match bound {
            Some(bound) if !bound.has_forked_since() => OnDrop::StopListening(Process::current()),
            _ => OnDrop::CloseOurCopy,
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let OnDrop::StopListening(process) = self.on_drop
            && process.is_current()
        {
            self.socket.end_despite_children();
        }
    }
}
