//! The options that servers and clients give their connections.

use std::io;
use std::time::Duration;

use socket2::{Socket, TcpKeepalive};

use crate::net::Address;

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) idle_timeout: Duration,
    pub(super) receive_timeout: Duration,
    pub(super) send_timeout: Duration,
    pub(super) low_water: usize,
    pub(super) high_water: usize,
    pub(super) send_limit: usize,
    pub(super) input_limit: usize,
    pub(super) nodelay: bool,
    pub(super) keepalive: Option<Duration>,
    pub(super) send_buffer: Option<usize>,
    pub(super) recv_buffer: Option<usize>,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            idle_timeout: Duration::MAX,
            receive_timeout: Duration::MAX,
            send_timeout: Duration::from_secs(60),
            low_water: 64 << 10,
            high_water: 256 << 10,
            send_limit: 32 << 20,
            input_limit: 4 << 20,
            nodelay: true,
            keepalive: None,
            send_buffer: None,
            recv_buffer: None,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> io::Result<()> {
        if self.low_water > self.high_water {
            let message = "the low water mark is above the high one";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    /// `address` is either end's, and says what kind of socket this is.
    pub(super) fn apply(&self, socket: &Socket, address: &Address) -> io::Result<()> {
        self.send_buffer.map_or(Ok(()), |size| socket.set_send_buffer_size(size))?;
        self.recv_buffer.map_or(Ok(()), |size| socket.set_recv_buffer_size(size))?;
        if address.as_ip().is_some() {
            socket.set_tcp_nodelay(self.nodelay)?;
            if let Some(idle) = self.keepalive {
                socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(idle))?;
            }
        }
        Ok(())
    }
}

/// The same setters, for each builder with an `options` field.
macro_rules! option_setters {
    () => {
        /// Closes a connection on which no byte goes either way for this long. The default is
        /// never, which `Duration::MAX` means.
        pub fn idle_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.idle_timeout = timeout;
            self
        }

        /// Closes a connection whose peer sends nothing for this long, whatever this side sends:
        /// the check for a missed heartbeat. It counts only while the session is reading. The
        /// default is never.
        pub fn receive_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.receive_timeout = timeout;
            self
        }

        /// Closes a connection whose peer takes no queued byte for this long. The default is 60 s.
        pub fn send_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.send_timeout = timeout;
            self
        }

        /// A connection is [backed up](super::Connection::is_backed_up) from when more than `high`
        /// bytes are queued until `low` or fewer are. The defaults are 64 KiB and 256 KiB.
        pub fn water_marks(mut self, low: usize, high: usize) -> Self {
            (self.options.low_water, self.options.high_water) = (low, high);
            self
        }

        /// Closes a connection that has more than this queued, counting 64 bytes extra for each
        /// buffer. The default is 32 MiB.
        pub fn send_limit(mut self, bytes: usize) -> Self {
            self.options.send_limit = bytes;
            self
        }

        /// Closes a connection whose session leaves more than this unused. The default is 4 MiB.
        pub fn input_limit(mut self, bytes: usize) -> Self {
            self.options.input_limit = bytes;
            self
        }

        /// Sets `TCP_NODELAY`, which is on by default.
        pub fn nodelay(mut self, nodelay: bool) -> Self {
            self.options.nodelay = nodelay;
            self
        }

        /// Has the system probe a connection that is idle for this many whole seconds.
        pub fn keepalive(mut self, idle: std::time::Duration) -> Self {
            self.options.keepalive = Some(idle);
            self
        }

        /// Sets `SO_SNDBUF`, in place of the system's own tuning.
        pub fn send_buffer_size(mut self, bytes: usize) -> Self {
            self.options.send_buffer = Some(bytes);
            self
        }

        /// Sets `SO_RCVBUF`, in place of the system's own tuning.
        pub fn recv_buffer_size(mut self, bytes: usize) -> Self {
            self.options.recv_buffer = Some(bytes);
            self
        }
    };
}

pub(super) use option_setters;
