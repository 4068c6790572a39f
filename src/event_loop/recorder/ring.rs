//! A loop's latest spans. The loop writes them with no lock, and any thread reads them.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU64, fence};
use std::time::Duration;

use super::span::{Span, SpanKind};
use crate::timer::Time;
use crate::util::lock;

const CACHED_NAMES: usize = 64;

// The fields of a slot's label.
const NUMBER_SHIFT: u32 = 32;
const HAS_NUMBER: u64 = 1 << 31;
const KIND_SHIFT: u32 = 24;
const NAME_MASK: u64 = (1 << KIND_SHIFT) - 1;

/// A ring buffer of spans, with one writer. As with a seqlock, a reader copies first, and afterwards throws
/// away whatever may have been overwritten meanwhile.
pub(in crate::event_loop) struct Ring {
    /// The number of slots is a power of two. One may always be half written.
    slots: Box<[Slot]>,
    /// How many spans have ever been pushed.
    written: AtomicU64,
    /// The span that has not ended. Its `start` is `NEVER` if there is none. It may be a later part of
    /// its callback, so its `end` holds when the callback began.
    open: Slot,
    /// The nanoseconds in all spans so far, by [`SpanKind`].
    totals: [AtomicU64; SpanKind::ALL.len()],
    /// Every name so far. A slot holds an index into this, since half-written text could not be read safely.
    names: Mutex<Vec<&'static str>>,
}

/// A [`Span`], in atomics.
#[derive(Default)]
struct Slot {
    start: AtomicI64,
    end: AtomicI64,
    due: AtomicI64,
    /// From the top: 32 bits of number, a bit that says whether there is one, 7 of kind and 24 of name.
    label: AtomicU64,
}

/// An index into a ring's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::event_loop) struct NameId(u32);

/// The writer's way to find the [`NameId`] of a name, without the ring's lock.
pub(super) struct Names {
    /// A cache, hashed by the address of the text.
    recent: [(&'static str, NameId); CACHED_NAMES],
    all: BTreeMap<&'static str, NameId>,
}

impl NameId {
    /// The empty name.
    pub(super) const NONE: NameId = NameId(0);
}

// For the loop's thread.
impl Ring {
    pub(in crate::event_loop) fn new(spans: usize) -> Ring {
        Ring {
            slots: (0..spans.max(2).next_power_of_two()).map(|_| Slot::default()).collect(),
            written: AtomicU64::new(0),
            open: Slot { start: Time::NEVER.0.into(), ..Slot::default() },
            totals: Default::default(),
            names: Mutex::new(vec![""]),
        }
    }

    #[inline]
    pub(super) fn push(&self, span: &Span<NameId>) {
        let index = self.written.load(Relaxed);
        // A reader that sees any of this write then knows that the slot's last span is gone.
        fence(Release);
        self.slot(index).write(span);
        self.written.store(index + 1, Release);
        let total = &self.totals[span.kind as usize];
        total.store(total.load(Relaxed) + (span.end.0 - span.start.0).max(0) as u64, Relaxed);
    }

    #[inline]
    pub(super) fn set_open(&self, span: &Span<NameId>) {
        self.open.write(span);
    }

    #[inline]
    pub(super) fn clear_open(&self) {
        self.open.start.store(Time::NEVER.0, Release);
    }
}

// For any thread.
impl Ring {
    /// The spans that ended after `time`, oldest first.
    pub(in crate::event_loop) fn spans_after(&self, time: Time) -> Vec<Span> {
        let oldest_whole = |written: u64| (written + 1).saturating_sub(self.slots.len() as u64);
        let written = self.written.load(Acquire);
        let newest_first =
            (oldest_whole(written)..written).rev().map(|index| self.slot(index).read());
        let mut spans: Vec<_> = newest_first.take_while(|span| span.end > time).collect();
        fence(Acquire);
        let still_whole = written.saturating_sub(oldest_whole(self.written.load(Relaxed)));
        spans.truncate(still_whole as usize);
        let names = lock(&self.names).clone();
        spans.iter().rev().map(|span| span.named(names[span.name.0 as usize])).collect()
    }

    /// The latest part of the callback that is running, up to `now`, and when that callback began. Returns
    /// `None` if no callback is running, or if the loop moved on during the read.
    pub(in crate::event_loop) fn open_span(&self, now: Time) -> Option<(Span, Time)> {
        let span = self.open.read();
        fence(Acquire);
        if span.start == Time::NEVER || span.start.0 != self.open.start.load(Relaxed) {
            return None;
        }
        let began = span.end;
        Some((Span { end: now, ..span.named(self.name(span.name)) }, began))
    }

    /// The time in all spans of these kinds so far, including those that have left the ring.
    pub(in crate::event_loop) fn total(&self, kinds: &[SpanKind]) -> Duration {
        kinds
            .iter()
            .map(|&kind| Duration::from_nanos(self.totals[kind as usize].load(Relaxed)))
            .sum()
    }

    pub(super) fn name(&self, id: NameId) -> &'static str {
        lock(&self.names)[id.0 as usize]
    }

    #[inline]
    fn slot(&self, index: u64) -> &Slot {
        &self.slots[index as usize & (self.slots.len() - 1)]
    }
}

impl Slot {
    #[inline]
    fn write(&self, span: &Span<NameId>) {
        let number = span.number.map_or(0, |number| u64::from(number) << NUMBER_SHIFT | HAS_NUMBER);
        let label = number | (span.kind as u64) << KIND_SHIFT | u64::from(span.name.0);
        self.label.store(label, Release);
        self.end.store(span.end.0, Relaxed);
        self.due.store(span.due.0, Relaxed);
        self.start.store(span.start.0, Release);
    }

    fn read(&self) -> Span<NameId> {
        let start = Time(self.start.load(Acquire));
        let end = Time(self.end.load(Acquire));
        let due = Time(self.due.load(Acquire));
        let label = self.label.load(Acquire);
        Span {
            kind: SpanKind::ALL[((label & (HAS_NUMBER - 1)) >> KIND_SHIFT) as usize],
            name: NameId((label & NAME_MASK) as u32),
            number: (label & HAS_NUMBER != 0).then_some((label >> NUMBER_SHIFT) as u32),
            start,
            end,
            due,
        }
    }
}

impl Names {
    pub(super) fn new() -> Names {
        Names { recent: [("", NameId::NONE); CACHED_NAMES], all: BTreeMap::new() }
    }

    /// Finds the id of `name`, and adds it to `ring` if it is new. Only a new name allocates.
    #[inline]
    pub(super) fn id_of(&mut self, name: &'static str, ring: &Ring) -> NameId {
        let hash = (name.as_ptr().addr() as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let (cached_name, cached_id) =
            &mut self.recent[(hash >> (u64::BITS - CACHED_NAMES.ilog2())) as usize];
        if !std::ptr::eq(*cached_name, name) {
            *cached_id = *self.all.entry(name).or_insert_with(|| {
                let mut names = lock(&ring.names);
                // Only a program that leaks names could have so many.
                if names.len() as u64 > NAME_MASK {
                    return NameId::NONE;
                }
                names.push(name);
                NameId(names.len() as u32 - 1)
            });
            *cached_name = name;
        }
        *cached_id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reader_on_another_thread_gets_whole_spans_in_order() {
        let ring = Ring::new(64);
        let mut names = Names::new();
        let ids = ["even", "odd"].map(|name| names.id_of(name, &ring));
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for index in 0..200_000 {
                    let name = ids[index as usize % 2];
                    let start = Time(index);
                    ring.push(&Span {
                        kind: SpanKind::Task,
                        name,
                        number: (index % 3 > 0).then_some(u32::MAX - index as u32),
                        start,
                        end: Time(index + 1),
                        due: start,
                    });
                }
            });
            while !writer.is_finished() {
                let spans = ring.spans_after(Time::ZERO);
                assert!(spans.windows(2).all(|pair| pair[0].end == pair[1].start));
                for span in spans {
                    assert_eq!(span.end.0, span.start.0 + 1);
                    assert_eq!(span.name == "odd", span.start.0 % 2 == 1);
                    let number = u32::MAX - span.start.0 as u32;
                    assert_eq!(span.number, (span.start.0 % 3 > 0).then_some(number));
                }
            }
        });
        assert_eq!(ring.spans_after(Time::ZERO).len(), 63);
        assert_eq!(ring.total(&[SpanKind::Task]), Duration::from_nanos(200_000));
    }
}
