//! The one way in which a user's session is called.

use std::cell::RefCell;

use crate::{Context, PanicEnds};

/// Holds a session, and lends it to one call at a time.
///
/// Nothing else of the session's connection is borrowed during a call. So the session can reach that
/// and any other connection, and any session that is not running.
pub(in crate::net) struct SessionCell<S: ?Sized>(RefCell<Box<S>>);

/// How a call of a session went.
pub(in crate::net) enum Called<R> {
    Returned(R),
    Panicked,
    /// The session was not called, because it is running already.
    Running,
}

impl<S: ?Sized> SessionCell<S> {
    pub(in crate::net) fn new(session: Box<S>) -> Self {
        SessionCell(RefCell::new(session))
    }

    /// Lends the session to `f`, and catches a panic. `name` gives the session's name for diagnostics.
    #[inline(always)]
    pub(in crate::net) fn call<R>(
        &self,
        cx: &mut Context,
        name: impl Fn() -> &'static str,
        f: impl FnOnce(&mut S, &mut Context) -> R,
    ) -> Called<R> {
        let Ok(mut session) = self.0.try_borrow_mut() else { return Called::Running };
        let result = cx.run_named(
            &name,
            #[inline(always)]
            |cx| cx.contain_as(PanicEnds::Session, &name, |cx| f(&mut session, cx)),
        );
        result.map_or(Called::Panicked, Called::Returned)
    }

    /// Puts in another session, and returns the old one, which must not be running.
    pub(in crate::net) fn replace(&self, session: Box<S>) -> Box<S> {
        self.0.replace(session)
    }

    pub(in crate::net) fn into_inner(self) -> Box<S> {
        self.0.into_inner()
    }
}
