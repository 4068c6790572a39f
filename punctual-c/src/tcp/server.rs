//! TCP servers.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{ptr, slice};

use punctual::LoopGroup;
use punctual::net::TcpServer;

use super::options::{Options, pn_tcp_options};
use super::session::{Protocol, pn_session_callbacks};
use crate::access::{Owner, pn_loop};
use crate::address::pn_address;
use crate::arguments::{self, Growable, c_str, place, required, utf8};
use crate::error::{Error, Result, or_zero, status};
use crate::time::duration;
use crate::user::{User, pn_callback};

/// A TCP server. All its calls are for any thread.
pub struct pn_server {
    server: TcpServer,
    /// Its loops run by themselves, so waiting for them is safe.
    is_on_pool: bool,
    is_shutting_down: AtomicBool,
}

/// A TCP server's figures.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_server_stats {
    /// `sizeof(pn_server_stats)`.
    pub size: usize,
    /// The connections that it has now.
    pub connections: u64,
    /// Those that it has accepted.
    pub accepted: u64,
    /// Those that it has closed at once, at its limit.
    pub refused: u64,
    /// The bytes that it has read.
    pub bytes_received: u64,
    /// The bytes that it has written.
    pub bytes_sent: u64,
    /// The bytes that its connections have queued.
    pub queued_bytes: u64,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_server_stats {}

/// Listens at an address such as `0.0.0.0:7000`, and gives each connection to the least loaded of `loops`. With
/// port 0, the system chooses. Pass `&loop, 1` for one loop, or `pn_pool_loops` and `pn_pool_size`.
///
/// `release` is called once it has stopped listening and its last session has closed. On failure, `*out` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_server_new(
    loops: *const *mut pn_loop,
    count: usize,
    address: *const c_char,
    options: *const pn_tcp_options,
    callbacks: *const pn_session_callbacks,
    user: *mut c_void,
    release: pn_callback,
    out: *mut *mut pn_server,
) -> c_int {
    let user = User::new(user, release);
    // SAFETY: the header's rule for pointers.
    let (protocol, options) = unsafe { (Protocol::read(callbacks, user), Options::read(options)) };
    // SAFETY: likewise.
    let (loops, address, out) = unsafe { (read_loops(loops, count), c_str(address), place(out)) };
    let out = out.map(|out| out.write(ptr::null_mut()));
    status(|| {
        protocol?.lend(|protocol| {
            let (out, loops, options) = (out?, loops?, options?);
            let is_on_pool = loops.iter().all(|event_loop| event_loop.owner == Owner::Pool);
            let group = LoopGroup::new(loops.iter().map(|event_loop| event_loop.handle.clone()))?;
            let builder = options.for_server(TcpServer::bind(utf8(address, "address")?)?)?;
            let protocol = Arc::clone(protocol);
            let server = builder.serve(group, move || protocol.session())?;
            *out = Box::into_raw(Box::new(pn_server {
                server,
                is_on_pool,
                is_shutting_down: false.into(),
            }));
            Ok(())
        })
    })
}

/// Gives the address that the server listens on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_server_get_address(
    server: *mut pn_server,
    out: *mut pn_address,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (server, out) = unsafe { (server.as_ref(), place(out)) };
    status(|| {
        let address = required(server, "server")?.server.local_addr().as_ip();
        out?.write(
            address.ok_or(Error::new(libc::EAFNOSUPPORT, "the server has no IP address"))?.into(),
        );
        Ok(())
    })
}

/// Fills in the server's figures, without waiting for its loops.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_server_get_stats(
    server: *mut pn_server,
    out: *mut pn_server_stats,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let server = unsafe { server.as_ref() };
    status(|| {
        let stats = required(server, "server")?.server.stats();
        let stats = pn_server_stats {
            size: 0,
            connections: stats.connections as u64,
            accepted: stats.accepted,
            refused: stats.refused,
            bytes_received: stats.bytes_received,
            bytes_sent: stats.bytes_sent,
            queued_bytes: stats.queued_bytes as u64,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { arguments::write(out, stats) }
    })
}

/// Stops listening, and calls each session's `on_shutdown`. Connections that are still open after `grace` are cut
/// off. It returns at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_server_shutdown(server: *mut pn_server, grace: u64) -> c_int {
    // SAFETY: the header's rule for pointers.
    let server = unsafe { server.as_ref() };
    status(|| {
        let server = required(server, "server")?;
        server.is_shutting_down.store(true, Relaxed);
        server.server.shutdown(duration(grace));
        Ok(())
    })
}

/// Blocks until the server has stopped listening and its last connection has closed. `EDEADLK` in a callback, and
/// on the thread of one of its loops.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_server_wait(server: *mut pn_server) -> c_int {
    // SAFETY: the header's rule for pointers.
    let server = unsafe { server.as_ref() };
    status(|| {
        let waited = required(server, "server")?.server.wait();
        waited.map_err(|error| {
            Error::misuse(libc::EDEADLK, format!("cannot wait for a server: {error}"))
        })
    })
}

/// Frees the server, before or after its loops. Unless it is shutting down already, it does so now, with no grace.
///
/// For a server on a pool, this waits until the sessions have closed, unless it is called from a callback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_server_free(server: *mut pn_server) {
    // SAFETY: the header's rule for pointers.
    let shared = unsafe { server.as_ref() };
    or_zero(|| {
        let shared = required(shared, "server")?;
        if !shared.is_shutting_down.load(Relaxed) {
            shared.server.shutdown(Duration::ZERO);
        }
        if shared.is_on_pool {
            // This fails at once in a callback.
            _ = shared.server.wait();
        }
        // SAFETY: `pn_server_new` made this box, and the program gives it up here.
        drop(unsafe { Box::from_raw(server) });
        Ok(())
    });
}

/// # Safety
///
/// The header's rule for pointers holds for the array, and for each loop in it.
unsafe fn read_loops<'a>(loops: *const *mut pn_loop, count: usize) -> Result<Vec<&'a pn_loop>> {
    required((!loops.is_null()).then_some(()), "loops")?;
    // SAFETY: the caller's promise.
    unsafe {
        slice::from_raw_parts(loops, count).iter().map(|it| required(it.as_ref(), "loop")).collect()
    }
}
