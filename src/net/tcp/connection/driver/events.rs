//! Where a socket's readiness enters the driver.

use super::Driver;
use super::table::Connections;
use crate::Event;
use crate::net::tcp::machine::ConnectionEvent;
use crate::sys::prefetch;

impl Driver<'_> {
    /// The callback of the socket's watch.
    #[inline(always)]
    pub(super) fn on_event(&mut self, connections: &Connections, event: Event) {
        prefetch(self.conn);
        // A Unix socket has no error queue, and the call would swallow its peer's reset.
        if event.is_error() && self.conn.peer.as_ip().is_some() {
            self.conn.stream.discard_errors();
        }
        // Reading comes first, so that a failed write does not hide what the peer last said.
        if event.is_readable() {
            self.on_readable(&mut connections.read_buffer.borrow_mut());
        }
        if event.is_writable() {
            self.on_writable();
        }
    }

    #[inline(never)]
    fn on_writable(&mut self) {
        self.handle(ConnectionEvent::Writable);
    }
}
