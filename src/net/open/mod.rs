//! Opening sockets, for sessions and futures alike. Nothing here uses a loop.

mod accept;
mod bind;
mod buffers;
mod connect;
mod socket_file;

pub(crate) use accept::AcceptFailures;
pub(crate) use bind::try_each;
pub(super) use bind::{BACKLOG, set_backlog};
pub(crate) use bind::{bind_any, listener};
pub(crate) use buffers::set_buffer_sizes;
pub(super) use buffers::set_largest_allowed;
pub(super) use connect::peer_of;
pub(crate) use connect::{check_connected, connecting};
pub(crate) use socket_file::SocketFile;
#[cfg(unix)]
pub(crate) use socket_file::unix_listener;
