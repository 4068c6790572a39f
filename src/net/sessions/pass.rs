//! Going through a loop's sessions in steps, to visit them or shut them down.

use std::ops::ControlFlow;
use std::rc::Rc;

use super::table::Table;
use crate::Context;

/// A pass over a table of sessions, in the order of their keys. Sessions may come and go meanwhile.
pub(in crate::net) trait Pass: Sized + 'static {
    type Key: Ord + Copy;
    type Entry;

    fn table(&self) -> &Table<Self::Key, Self::Entry>;

    /// Does the pass's work for one session.
    fn visit(&self, cx: &mut Context, entry: Rc<Self::Entry>);

    /// Does a piece of the work that must come before the next visit. Returns whether there is more.
    fn make_room(&self, _: &mut Context) -> bool {
        false
    }

    /// Like `make_room`, for the work that must come before the visit to this session.
    fn prepare(&self, _: &mut Context, _: &Self::Entry) -> bool {
        false
    }

    /// Runs once every session has been visited.
    fn end(&self, _: &mut Context) {}

    /// Starts the pass, which visits one session a step, and so gives way to timers.
    fn start(self, cx: &mut Context) {
        let mut last_visited = None;
        cx.run_in_steps(move |cx| advance(&self, cx, &mut last_visited));
    }

    /// Makes the whole pass now. This is for a loop that is being dropped, and so has no timers to give
    /// way to.
    fn run_to_end(self, cx: &mut Context) {
        let mut last_visited = None;
        while advance(&self, cx, &mut last_visited).is_continue() {}
    }
}

/// Makes room, or else visits the next session. Breaks when the pass has ended.
fn advance<P: Pass>(
    pass: &P,
    cx: &mut Context,
    last_visited: &mut Option<P::Key>,
) -> ControlFlow<()> {
    if pass.make_room(cx) {
        return ControlFlow::Continue(());
    }
    let Some((key, entry)) = pass.table().next(*last_visited) else {
        pass.end(cx);
        return ControlFlow::Break(());
    };
    if pass.prepare(cx, &entry) {
        return ControlFlow::Continue(());
    }
    *last_visited = Some(key);
    // Dropping the entry may drop its session, whose destructor may panic.
    cx.contain(|cx| pass.visit(cx, entry));
    ControlFlow::Continue(())
}
