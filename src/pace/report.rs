//! What a pacer tells its user: its counts, and the frames that it drops.

use super::lane::Lane;

/// What has become of a pacer's packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PacerStats {
    /// Packets given to the sink.
    pub sent: u64,
    /// Packets refused or dropped because the queue was full.
    pub dropped_full: u64,
    /// Packets dropped because they waited too long.
    pub dropped_old: u64,
    /// Packets waiting now.
    pub queued_packets: usize,
    /// The total size of the waiting packets.
    pub queued_bytes: usize,
}

/// A frame that a pacer has dropped whole, or a lone packet. See [`on_dropped`](super::Pacer::on_dropped).
#[derive(Debug)]
#[non_exhaustive]
pub struct Dropped<P> {
    /// All its packets, in order.
    pub packets: Vec<P>,
    /// The lane that it was sent in.
    pub lane: Lane,
    /// Why it was dropped.
    pub reason: DropReason,
}

/// Why a pacer dropped a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DropReason {
    /// The queue was at its [limit](super::PacerBuilder::queue_limit).
    Full,
    /// It had waited for [`max_age`](super::PacerBuilder::max_age), and had not begun to go.
    TooOld,
}
