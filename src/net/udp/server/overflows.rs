//! The system's count of the datagrams that a server's socket had no room for.

use std::sync::{Arc, Mutex, Weak};

use crate::platform::Socket;
use crate::util::lock;

/// The count for one socket. The system's count is lost when the socket closes, so this remembers the
/// latest reading.
pub(super) struct OverflowCount {
    socket: Weak<Socket>,
    latest: Mutex<Option<u64>>,
}

impl OverflowCount {
    pub(super) fn of(socket: &Arc<Socket>) -> OverflowCount {
        OverflowCount { socket: Arc::downgrade(socket), latest: Mutex::new(None) }
    }

    #[cfg(all(feature = "handover", unix))]
    pub(super) fn socket(&self) -> Option<Arc<Socket>> {
        self.socket.upgrade()
    }

    pub(super) fn is_of(&self, socket: &Socket) -> bool {
        std::ptr::eq(self.socket.as_ptr(), socket)
    }

    /// Reads the system's count, unless the socket has closed.
    pub(super) fn refresh(&self) {
        let reading = self.socket.upgrade().and_then(|socket| socket.drops());
        let mut latest = lock(&self.latest);
        // Another thread may have stored a later reading meanwhile.
        *latest = reading.max(*latest);
    }

    /// The count now. `None` if the system does not keep one.
    pub(super) fn get(&self) -> Option<u64> {
        self.refresh();
        *lock(&self.latest)
    }
}
