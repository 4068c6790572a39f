//! What became of a socket's datagrams.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::net::{CloseReason, Closes};
use crate::util::lock;

/// Counts of datagrams, for a [`UdpSocket`](super::UdpSocket) or a whole
/// [`UdpServer`](super::UdpServer).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct UdpStats {
    /// Handed to the system.
    pub sent: u64,
    /// Not sent, because the send queue was full or the socket or its loop closed first.
    pub send_dropped: u64,
    /// Not sent, because the system refused them.
    pub send_failed: u64,
    /// Taken from the system whole.
    pub received: u64,
    /// Not delivered, because they were over the size limit.
    pub truncated: u64,
    /// Received by a server and not delivered: it had no key or was not admitted, the server was
    /// at its session limit, or the session's loop was too far behind.
    pub refused: u64,
    /// Dropped by the system before they could be received. Only Linux says. It counts
    /// datagrams that it had merged as one.
    pub overflowed: Option<u64>,
    /// The kind of the latest error from sending or receiving.
    pub last_error: Option<io::ErrorKind>,
    /// How often the system refused segmentation offload (GSO) for a peer. That peer's datagrams
    /// are then sent one by one for a while.
    pub segmenting_refused: u64,
    /// Messages that came with more than 512 bytes of control data, which only options set on the
    /// socket itself can cause. Their marks, times or local addresses may be missing.
    pub control_truncated: u64,
    /// The total size of the datagrams handed to the system.
    pub bytes_sent: u64,
    /// The total size of the datagrams taken from the system.
    pub bytes_received: u64,
    /// Sent, but not reported to [`on_sent`](super::UdpSocket::on_sent), because no timestamp came.
    pub timestamps_missed: u64,
    /// The bytes left in the send queue after the latest flush, and those that
    /// [wait for their times](super::UdpSocket::send_at).
    pub queued_bytes: usize,
    /// Why a server's sessions have closed.
    pub closes: Closes,
    /// Received by one of a server's loops, and delivered to a session on another.
    pub forwarded: u64,
    /// How many peers' addresses the system now steers to the loops of their sessions, so that their
    /// datagrams need no forwarding.
    pub steered: usize,
}

/// The live counts behind [`UdpStats`]. All of a server's sockets share one, and any thread may read it.
#[derive(Debug, Default)]
pub(super) struct Counters {
    pub(super) sent: Counter,
    pub(super) send_dropped: Counter,
    pub(super) send_failed: Counter,
    pub(super) received: Counter,
    pub(super) truncated: Counter,
    pub(super) refused: Counter,
    pub(super) segmenting_refused: Counter,
    pub(super) control_truncated: Counter,
    pub(super) bytes_sent: Counter,
    pub(super) bytes_received: Counter,
    pub(super) timestamps_missed: Counter,
    pub(super) queued_bytes: Counter,
    pub(super) forwarded: Counter,
    pub(super) steered: Counter,
    closes: Mutex<Closes>,
    last_error: Mutex<Option<io::ErrorKind>>,
}

#[derive(Debug, Default)]
pub(super) struct Counter(AtomicU64);

impl Counter {
    #[inline]
    pub(super) fn add(&self, count: usize) {
        if count > 0 {
            self.0.fetch_add(count as u64, Relaxed);
        }
    }

    /// For a gauge that several sockets add up to: changes one socket's part from `old` to `new`.
    #[inline]
    pub(super) fn replace_part(&self, old: usize, new: usize) {
        // The addition wraps, so it can lower the gauge too.
        self.add(new.wrapping_sub(old));
    }

    /// For a gauge that only one loop writes.
    pub(super) fn set(&self, value: usize) {
        self.0.store(value as u64, Relaxed);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl Counters {
    pub(super) fn note_error(&self, error: &io::Error) {
        tracing::debug!(%error, "a UDP call failed");
        *lock(&self.last_error) = Some(error.kind());
    }

    pub(super) fn note_close(&self, reason: &CloseReason) {
        lock(&self.closes).add(reason);
    }

    /// `overflowed` is passed in because the system keeps that count.
    pub(super) fn snapshot(&self, overflowed: Option<u64>) -> UdpStats {
        UdpStats {
            sent: self.sent.get(),
            send_dropped: self.send_dropped.get(),
            send_failed: self.send_failed.get(),
            received: self.received.get(),
            truncated: self.truncated.get(),
            refused: self.refused.get(),
            segmenting_refused: self.segmenting_refused.get(),
            control_truncated: self.control_truncated.get(),
            overflowed,
            bytes_sent: self.bytes_sent.get(),
            bytes_received: self.bytes_received.get(),
            timestamps_missed: self.timestamps_missed.get(),
            queued_bytes: self.queued_bytes.get() as usize,
            forwarded: self.forwarded.get(),
            steered: self.steered.get() as usize,
            closes: *lock(&self.closes),
            last_error: *lock(&self.last_error),
        }
    }
}
