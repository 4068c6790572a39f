//! What a program can do with a connection, from any callback on its loop.

use std::ffi::{c_int, c_void};

use punctual::net::Connection;

use crate::access::{local, pn_loop};
use crate::address::pn_address;
use crate::arguments::{bytes, place};
use crate::error::{Error, or_zero, status};
use crate::table::Id;

/// The id of a TCP connection. Another thread reaches it by posting to its loop.
pub type pn_conn = u64;

/// Sends bytes, and queues a copy of what the socket does not take. `EPIPE` if the connection can send no more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_send(
    r#loop: *mut pn_loop,
    conn: pn_conn,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (local, data) = unsafe { (local(r#loop), bytes(data, len)) };
    status(|| {
        let data = data?;
        let is_sent = local?.enter_connection(Id(conn), |conn| conn.send(data))?;
        if is_sent {
            Ok(())
        } else {
            Err(Error::new(libc::EPIPE, "the connection can send no more"))
        }
    })
}

/// Whether the queue has passed its high water mark. If so, stop sending until `on_drain`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_is_backed_up(r#loop: *mut pn_loop, conn: pn_conn) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| local?.enter_connection(Id(conn), |conn| conn.is_backed_up()))
}

/// How many bytes are queued.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_queued_bytes(r#loop: *mut pn_loop, conn: pn_conn) -> usize {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| local?.enter_connection(Id(conn), |conn| conn.queued_bytes()))
}

/// Gives the peer's address.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_get_peer(
    r#loop: *mut pn_loop,
    conn: pn_conn,
    out: *mut pn_address,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (local, out) = unsafe { (local(r#loop), place(out)) };
    status(|| {
        let peer = local?.enter_connection(Id(conn), |conn| conn.peer_addr().as_ip())?;
        out?.write(
            peer.ok_or(Error::new(libc::EAFNOSUPPORT, "the peer has no IP address"))?.into(),
        );
        Ok(())
    })
}

/// Stops `on_data` being called, so that TCP slows the peer down.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_pause_reading(r#loop: *mut pn_loop, conn: pn_conn) -> c_int {
    // SAFETY: the header's rule for pointers.
    unsafe { command(r#loop, conn, |conn| conn.pause_reading()) }
}

/// Undoes `pn_conn_pause_reading`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_resume_reading(r#loop: *mut pn_loop, conn: pn_conn) -> c_int {
    // SAFETY: the header's rule for pointers.
    unsafe { command(r#loop, conn, |conn| conn.resume_reading()) }
}

/// Ends this side's stream after what is queued, and goes on receiving.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_finish_sending(r#loop: *mut pn_loop, conn: pn_conn) -> c_int {
    // SAFETY: the header's rule for pointers.
    unsafe { command(r#loop, conn, |conn| conn.finish_sending()) }
}

/// Sends what is queued, and then closes. No more input is delivered, and `on_close` follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_close(r#loop: *mut pn_loop, conn: pn_conn) -> c_int {
    // SAFETY: the header's rule for pointers.
    unsafe { command(r#loop, conn, |conn| conn.close()) }
}

/// Drops what is queued, and resets the connection. `on_close` follows.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_conn_abort(r#loop: *mut pn_loop, conn: pn_conn) -> c_int {
    // SAFETY: the header's rule for pointers.
    unsafe { command(r#loop, conn, |conn| conn.abort()) }
}

/// # Safety
///
/// As for [`local`].
unsafe fn command(
    r#loop: *mut pn_loop,
    conn: pn_conn,
    f: impl FnOnce(&mut Connection<'_>),
) -> c_int {
    // SAFETY: the caller's promise.
    let local = unsafe { local(r#loop) };
    status(|| local?.enter_connection(Id(conn), f))
}
