//! The closures that make sessions, with or without the new session's id.

/// A closure that makes each session of a server, on any of its loops: `|| MySession::new()`, or
/// `|id| MySession::new(id)` for a session that wants to know its id from the start.
///
/// It is implemented for those two kinds of closure, and you need not name it. `Args` only tells them apart.
#[diagnostic::on_unimplemented(
    note = "pass a `Fn` closure that takes nothing, or the new session's id, and returns the session"
)]
pub trait SessionFactory<Id, Args> {
    /// The type of the sessions.
    type Session;

    /// Makes the session that will have this id.
    fn make(&self, id: Id) -> Self::Session;
}

/// Like [`SessionFactory`], for sessions that are all made on one loop. The closure may be a `FnMut`.
#[diagnostic::on_unimplemented(
    note = "pass a closure that takes nothing, or the new session's id, and returns the session"
)]
pub trait LocalSessionFactory<Id, Args> {
    /// The type of the sessions.
    type Session;

    /// Makes the session that will have this id.
    fn make(&mut self, id: Id) -> Self::Session;
}

impl<Id, S, F: Fn() -> S> SessionFactory<Id, ()> for F {
    type Session = S;

    fn make(&self, _: Id) -> S {
        self()
    }
}

impl<Id, S, F: Fn(Id) -> S> SessionFactory<Id, (Id,)> for F {
    type Session = S;

    fn make(&self, id: Id) -> S {
        self(id)
    }
}

impl<Id, S, F: FnMut() -> S> LocalSessionFactory<Id, ()> for F {
    type Session = S;

    fn make(&mut self, _: Id) -> S {
        self()
    }
}

impl<Id, S, F: FnMut(Id) -> S> LocalSessionFactory<Id, (Id,)> for F {
    type Session = S;

    fn make(&mut self, id: Id) -> S {
        self(id)
    }
}
