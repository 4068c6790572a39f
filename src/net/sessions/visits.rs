//! The calls that are to be made on each of a server's sessions.
//!
//! The calls form a list that only grows at its end, and each session has a cursor in it. A session takes
//! its cursor along when it moves, so it gets each call once and in order, wherever it is. A call is
//! dropped when the last cursor has passed it.

use std::sync::{Arc, OnceLock};

/// A place in the list. The server keeps one at the end, and gives each new session a clone.
pub(in crate::net) struct VisitCursor<F: ?Sized>(Arc<Link<F>>);

/// The next call, and the place after it. It is empty at the end of the list.
struct Link<F: ?Sized>(OnceLock<(Arc<F>, VisitCursor<F>)>);

impl<F: ?Sized> VisitCursor<F> {
    /// Adds a call at the end of the list, where this cursor must be, and moves past it.
    ///
    /// Returns the cursor as it was. Dropping that may drop `call`, so do not hold a lock then.
    #[must_use]
    pub(in crate::net) fn push(&mut self, call: Arc<F>) -> VisitCursor<F> {
        let end = VisitCursor::default();
        let was_at_end = self.0.0.set((call, end.clone())).is_ok();
        debug_assert!(was_at_end, "only the server's own cursor adds calls");
        std::mem::replace(self, end)
    }

    /// Moves past the next call, and returns it.
    pub(in crate::net) fn advance(&mut self) -> Option<Arc<F>> {
        let (call, next) = self.0.0.get()?.clone();
        *self = next;
        Some(call)
    }
}

impl<F: ?Sized> Default for VisitCursor<F> {
    fn default() -> Self {
        VisitCursor(Arc::new(Link(OnceLock::new())))
    }
}

impl<F: ?Sized> Clone for VisitCursor<F> {
    fn clone(&self) -> Self {
        VisitCursor(Arc::clone(&self.0))
    }
}

/// Frees the links behind this one in a loop, since recursion could overflow the stack.
impl<F: ?Sized> Drop for Link<F> {
    fn drop(&mut self) {
        let mut next = self.0.take();
        while let Some((_, cursor)) = next {
            next = Arc::into_inner(cursor.0).and_then(|mut link| link.0.take());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cursor_gets_the_calls_that_came_after_it_and_the_last_to_pass_one_frees_it() {
        let mut end = VisitCursor::default();
        let mut early = end.clone();
        let first = Arc::new(1);
        drop(end.push(Arc::clone(&first)));
        let mut late = end.clone();
        drop(end.push(Arc::new(2)));
        assert_eq!([late.advance(), late.advance()], [Some(Arc::new(2)), None]);
        assert_eq!(Arc::strong_count(&first), 2);
        assert_eq!([early.advance(), early.advance()], [1, 2].map(|it| Some(Arc::new(it))));
        assert_eq!(Arc::strong_count(&first), 1);
    }

    #[test]
    fn a_long_list_is_freed_whole() {
        let mut end = VisitCursor::default();
        let stuck = end.clone();
        let call = Arc::new(());
        for _ in 0..100_000 {
            drop(end.push(Arc::clone(&call)));
        }
        drop(stuck);
        assert_eq!(Arc::strong_count(&call), 1);
    }
}
