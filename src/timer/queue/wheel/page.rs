//! The pages in which a bucket stores its references.

use crate::timer::queue::entries::EntryRef;

/// A page is also the unit of upkeep, so this bounds how long one piece of that takes.
pub(in crate::timer::queue) const REFS_PER_PAGE: usize = 30;

#[derive(Clone, Copy, Default)]
pub(in crate::timer::queue) struct Page {
    refs: [EntryRef; REFS_PER_PAGE],
    len: u32,
    /// The index of the bucket's next page.
    pub(super) next: Option<u32>,
}

/// The pages of one bucket, as a linked list that is never empty. References are added at the tail,
/// and pages are taken from the head.
#[derive(Clone, Copy)]
pub(super) struct PageList {
    pub(super) head: u32,
    pub(super) tail: u32,
    /// The number of pages.
    pub(super) len: u32,
}

impl Page {
    #[inline]
    pub(in crate::timer::queue) fn refs(&self) -> &[EntryRef] {
        &self.refs[..self.len()]
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.len() < REFS_PER_PAGE
    }

    #[inline]
    pub(super) fn push(&mut self, entry: EntryRef) {
        self.refs[self.len as usize] = entry;
        self.len += 1;
    }
}
