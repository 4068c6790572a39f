//! The options that every kind of socket has.

use std::time::Duration;

use super::hosts::Protocol;
use crate::platform::simulated::{Keepalive, SocketOption};

/// Linux's defaults.
const DEFAULT_KEEPALIVE: Keepalive =
    Keepalive { idle: Duration::from_secs(7_200), interval: Duration::from_secs(75), count: 9 };

/// Linux's default for `somaxconn`.
const MAX_BACKLOG: usize = 4_096;

/// A socket's options. An accepted socket starts with a copy of its listener's.
#[derive(Clone, Copy)]
pub(in crate::sim) struct Options {
    pub(super) send_buffer: usize,
    pub(super) recv_buffer: usize,
    pub(super) unsent_limit: usize,
    pub(super) keepalive: Option<Keepalive>,
    pub(super) resets_when_closed: bool,
    /// A listener ignores SYNs while this many connections wait to be accepted.
    pub(super) accept_queue_limit: usize,
}

impl Options {
    pub(super) fn default_for(protocol: Protocol) -> Options {
        let buffer = match protocol {
            Protocol::Tcp => 256 << 10,
            Protocol::Udp => 4 << 20,
        };
        Options {
            send_buffer: buffer,
            recv_buffer: buffer,
            unsent_limit: usize::MAX,
            keepalive: None,
            resets_when_closed: false,
            accept_queue_limit: MAX_BACKLOG,
        }
    }

    pub(super) fn set(&mut self, option: SocketOption) {
        match option {
            SocketOption::SendBuffer(size) => self.send_buffer = size.max(1),
            SocketOption::RecvBuffer(size) => self.recv_buffer = size.max(1),
            SocketOption::UnsentLimit(bytes) => self.unsent_limit = bytes.max(1),
            SocketOption::Keepalive(keepalive) => self.keepalive = keepalive,
            SocketOption::KeepaliveIdle(idle) => {
                self.keepalive.get_or_insert(DEFAULT_KEEPALIVE).idle = idle;
            }
            SocketOption::ResetWhenClosed => self.resets_when_closed = true,
            SocketOption::Backlog(backlog) => {
                // Linux holds one more than it is asked to.
                self.accept_queue_limit = (backlog + 1).min(MAX_BACKLOG);
            }
        }
    }
}
