//! A copy of a datagram that has to wait, and the limit on how much may wait.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::id::LoopIndex;
use crate::net::sessions::Busy;
use crate::net::udp::datagram::Datagram;

/// The most that a [`Budget`] gives out.
const BUDGET: usize = 16 << 20;
/// About what an item takes in a queue, beyond its own bytes.
const OVERHEAD: usize = 192;

/// Bytes that any thread can reserve.
#[derive(Default)]
pub(super) struct Budget(Arc<AtomicUsize>);

/// Reserved bytes, which are given back when this is dropped.
pub(super) struct Room {
    used: Arc<AtomicUsize>,
    size: usize,
}

pub(super) struct Parcel {
    data: Box<[u8]>,
    /// The datagram, apart from its payload.
    template: Datagram<'static>,
    pub(super) received_by: LoopIndex,
    _room: Room,
    /// A shutdown delivers the datagram before it closes any session.
    _receiving: Option<Busy>,
}

impl Budget {
    /// Reserves room for an item of `len` bytes, if there is any.
    pub(super) fn reserve(&self, len: usize) -> Option<Room> {
        let size = len.saturating_add(OVERHEAD);
        let add = |used: usize| used.checked_add(size).filter(|&total| total <= BUDGET);
        self.0.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Room { used: Arc::clone(&self.0), size })
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.used.fetch_sub(self.size, Relaxed);
    }
}

impl Parcel {
    pub(super) fn new(
        datagram: Datagram<'_>,
        received_by: LoopIndex,
        room: Room,
        receiving: Option<Busy>,
    ) -> Parcel {
        Parcel {
            data: datagram.data.into(),
            template: Datagram { data: &[], ..datagram },
            received_by,
            _room: room,
            _receiving: receiving,
        }
    }

    pub(super) fn datagram(&self) -> Datagram<'_> {
        Datagram { data: &self.data, ..self.template }
    }
}
