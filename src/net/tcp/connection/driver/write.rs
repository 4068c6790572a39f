//! Passing a session's output to the machine, and bounding how much of it waits inside the socket.

use std::time::Duration;

use bytes::Bytes;

use super::{Attached, Driver};
use crate::net::tcp::machine::{FilePart, Sent};

/// A queue of more bytes than this could put enough in the socket to make a timer late.
const LONG_QUEUE: usize = 1 << 20;

/// Whether the socket has a bound of ours on the unsent bytes that it holds.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum UnsentBound {
    #[default]
    Off,
    On,
    /// The user has set a bound, or the socket has no such option.
    NotOurs,
}

// Each of these sends returns whether its bytes are on their way.
impl Driver<'_> {
    #[inline(always)]
    pub(in crate::net::tcp::connection) fn send(&mut self, bytes: &[u8]) -> bool {
        let sent = self.machine_mut().send(bytes, self);
        self.after_send(sent)
    }

    pub(in crate::net::tcp::connection) fn send_bytes(&mut self, bytes: Bytes) -> bool {
        let sent = self.machine_mut().send_bytes(bytes, self);
        self.after_send(sent)
    }

    pub(in crate::net::tcp::connection) fn send_all(
        &mut self,
        buffers: impl IntoIterator<Item = Bytes>,
    ) -> bool {
        let mut buffers = buffers.into_iter();
        let sent = self.machine_mut().send_all(&mut buffers, self);
        self.after_send(sent)
    }

    pub(in crate::net::tcp::connection) fn send_file(&mut self, part: FilePart) -> bool {
        let sent = self.machine_mut().send_file(part, self);
        self.after_send(sent)
    }

    #[inline(always)]
    fn after_send(&mut self, sent: Sent) -> bool {
        match sent {
            Sent::Taken => true,
            Sent::Refused => false,
            Sent::Poll => {
                self.settle();
                self.machine().can_send()
            }
        }
    }

    /// Keeps a long queue outside the socket while the loop has timers. When the peer's window opens, the
    /// system transmits all that the socket holds in one go, on this thread.
    #[inline]
    pub(super) fn update_unsent_bound(&self, queued: usize) {
        if queued == 0 {
            self.conn.unbound_unsent();
        } else if queued > LONG_QUEUE && self.cx.time_to_next_timer() != Duration::MAX {
            self.conn.bound_unsent();
        }
    }
}

impl Attached {
    #[inline]
    pub(super) fn unbound_unsent(&self) {
        if let Some(extras) = self.extras.get()
            && extras.unsent_bound.get() == UnsentBound::On
        {
            self.stream.unbound_unsent();
            extras.unsent_bound.set(UnsentBound::Off);
        }
    }

    fn bound_unsent(&self) {
        let bound = &self.extras().unsent_bound;
        if bound.get() == UnsentBound::Off {
            let is_ours = self.stream.bound_unsent();
            bound.set(if is_ours { UnsentBound::On } else { UnsentBound::NotOurs });
        }
    }
}
