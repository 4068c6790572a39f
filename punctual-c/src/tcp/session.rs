//! A session whose methods are C's callbacks.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;

use punctual::net::{CloseReason, Connection, Session};
use punctual::{Context, Handle};

use super::connection::pn_conn;
use crate::access::{LoopRef, pn_loop};
use crate::arguments::{self, Growable, required};
use crate::error::{Result, c_text, errno_of};
use crate::table::{Entry, Id};
use crate::user::User;

/// Why a connection has ended.
#[repr(C)]
pub struct pn_close {
    /// The connection, whose id is stale by now. It is 0 if there was no `on_open`.
    pub conn: pn_conn,
    /// 0 for an orderly end, in which all that was sent has been handed to the system. If not, a negative errno:
    /// the system's, or `ETIMEDOUT`, `ENOBUFS` for a limit, `EPROTO` for TLS, `ECONNABORTED`, or `ESHUTDOWN` if its
    /// server or loop shut down, whether or not all had been sent.
    pub code: c_int,
    /// The reason, in words.
    pub message: *const c_char,
}

/// A callback about a connection.
pub type pn_conn_callback =
    Option<unsafe extern "C" fn(session: *mut c_void, r#loop: *mut pn_loop, conn: pn_conn)>;

/// What is called for each connection. They run on the connection's loop, and never inside one another. Only
/// `on_data` is required.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_session_callbacks {
    /// `sizeof(pn_session_callbacks)`.
    pub size: usize,
    /// Returns the `session` for a new connection's other callbacks. Without it, that is `user`. On a pool,
    /// several loops call it at once.
    pub make: Option<unsafe extern "C" fn(user: *mut c_void, r#loop: *mut pn_loop) -> *mut c_void>,
    /// The connection is open, and has made any TLS handshake.
    pub on_open: pn_conn_callback,
    /// Returns how many of the bytes it has used. If that is some, it is called again with the rest. If it is none,
    /// they are offered again when more arrive. With a framing, it is given one message, and its result is ignored.
    pub on_data: Option<
        unsafe extern "C" fn(
            session: *mut c_void,
            r#loop: *mut pn_loop,
            conn: pn_conn,
            data: *const u8,
            len: usize,
        ) -> usize,
    >,
    /// The connection was backed up, and no longer is.
    pub on_drain: pn_conn_callback,
    /// The peer has finished sending. By default this calls `pn_conn_close`.
    pub on_eof: pn_conn_callback,
    /// The server is shutting down. By default this calls `pn_conn_close`.
    pub on_shutdown: pn_conn_callback,
    /// It is called exactly once and last, even if the connection never opened. Free the session here.
    pub on_close: Option<
        unsafe extern "C" fn(session: *mut c_void, r#loop: *mut pn_loop, why: *const pn_close),
    >,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_session_callbacks {}

/// What all the sessions of one server or client share.
pub(super) struct Protocol {
    callbacks: pn_session_callbacks,
    /// `None` only while this is being dropped.
    user: Option<User>,
}

/// The core makes this without lending its context, so C's session is made at the first call.
pub(super) struct CSession {
    protocol: Arc<Protocol>,
    state: State,
}

#[derive(Clone, Copy)]
enum State {
    New,
    /// C's `make` has failed, so there is nothing to close.
    Failed,
    Made(Made),
}

#[derive(Clone, Copy)]
struct Made {
    local: LoopRef,
    session: *mut c_void,
    /// Zero until the connection is open.
    conn: Id,
}

impl Protocol {
    /// # Safety
    ///
    /// The header's rule for pointers holds for `callbacks`.
    pub(super) unsafe fn read(
        callbacks: *const pn_session_callbacks,
        user: User,
    ) -> Result<Arc<Protocol>> {
        required((!callbacks.is_null()).then_some(()), "callbacks")?;
        // SAFETY: the caller's promise.
        let callbacks = unsafe { arguments::read(callbacks) }?;
        required(callbacks.on_data, "on_data")?;
        Ok(Arc::new(Protocol { callbacks, user: Some(user) }))
    }

    /// Calls `start`. Unless that has kept a reference, `user` is released before this returns.
    pub(super) fn lend<R>(self: Arc<Self>, start: impl FnOnce(&Arc<Protocol>) -> R) -> R {
        let result = start(&self);
        if let Some(mut protocol) = Arc::into_inner(self) {
            protocol.user.take();
        }
        result
    }

    pub(super) fn session(self: &Arc<Self>) -> CSession {
        CSession { protocol: Arc::clone(self), state: State::New }
    }
}

impl Drop for Protocol {
    /// The core drops the last reference in the middle of its work. So `user` is released from a post, where it can
    /// call the loop, unless that is ending.
    fn drop(&mut self) {
        if let (Some(user), Some(handle)) = (self.user.take(), Handle::current()) {
            _ = handle.post(move |cx| {
                if let Some(local) = LoopRef::of(cx) {
                    local.lend(cx, || drop(user));
                }
            });
        }
    }
}

impl CSession {
    fn make(&mut self, cx: &mut Context) -> Option<Made> {
        if let State::New = self.state {
            self.state = State::Failed;
            let local = LoopRef::of(cx)?;
            let user = self.protocol.user.as_ref().map_or(ptr::null_mut(), |user| user.pointer);
            let session = match self.protocol.callbacks.make {
                // SAFETY: the program gave `make` and `user` together.
                Some(make) => local.lend(cx, || unsafe { make(user, local.as_ptr()) }),
                None => user,
            };
            self.state = State::Made(Made { local, session, conn: Id(0) });
        }
        self.made()
    }

    #[inline]
    fn made(&self) -> Option<Made> {
        match self.state {
            State::Made(made) => Some(made),
            State::New | State::Failed => None,
        }
    }

    /// Returns whether there was a callback to call.
    fn notify(&self, conn: &mut Connection<'_>, callback: pn_conn_callback) -> bool {
        let (Some(f), Some(Made { local, session, conn: id })) = (callback, self.made()) else {
            return false;
        };
        // SAFETY: the program gave `f` together with the way to make `session`.
        local.lend_connection(conn, id, || unsafe { f(session, local.as_ptr(), id.0) });
        true
    }
}

impl Session for CSession {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        let Some(made) = self.make(conn.context()) else { return conn.abort() };
        let Ok(id) = made.local.table().reserve() else { return conn.abort() };
        made.local.table().fill(id, Entry::Connection(conn.id()));
        self.state = State::Made(Made { conn: id, ..made });
        self.notify(conn, self.protocol.callbacks.on_open);
    }

    #[inline]
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let (Some(f), Some(Made { local, session, conn: id })) =
            (self.protocol.callbacks.on_data, self.made())
        else {
            return data.len();
        };
        // SAFETY: as in `notify`, and `data` outlives the call.
        let call = || unsafe { f(session, local.as_ptr(), id.0, data.as_ptr(), data.len()) };
        local.lend_connection(conn, id, call)
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        self.notify(conn, self.protocol.callbacks.on_drain);
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        if !self.notify(conn, self.protocol.callbacks.on_eof) {
            conn.close();
        }
    }

    fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
        if !self.notify(conn, self.protocol.callbacks.on_shutdown) {
            conn.close();
        }
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        let Some(Made { local, session, conn }) = self.make(cx) else { return };
        local.table().remove(conn);
        if let Some(f) = self.protocol.callbacks.on_close {
            let message = c_text(&why.to_string());
            let why = pn_close { conn: conn.0, code: -errno_for(&why), message: message.as_ptr() };
            // SAFETY: as in `notify`, and `why` outlives the call.
            local.lend(cx, || unsafe { f(session, local.as_ptr(), &why) });
        }
    }
}

fn errno_for(why: &CloseReason) -> c_int {
    use CloseReason::*;
    match why {
        Closed | PeerClosed => 0,
        Shutdown => libc::ESHUTDOWN,
        IdleTimeout | ReceiveTimeout | SendTimeout | WorkTimeout => libc::ETIMEDOUT,
        SendLimit | InputLimit | MessageLimit | MemoryBudget => libc::ENOBUFS,
        Truncated => libc::EPROTO,
        ConnectFailed(error) | HandshakeFailed(error) | Error(error) => errno_of(error),
        _ => libc::ECONNABORTED,
    }
}
