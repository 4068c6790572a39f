//! TCP clients.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use punctual::Context;
use punctual::net::TcpClient;

use super::options::{Options, pn_tcp_options};
use super::session::{Protocol, pn_session_callbacks};
use crate::access::{local, pn_loop};
use crate::arguments::{c_str, utf8};
use crate::error::or_zero;
use crate::table::{Entry, Id};
use crate::user::{User, pn_callback};

/// The id of a TCP client.
pub type pn_client = u64;

/// Starts to connect to an address such as `example.com:443`. A name is looked up without blocking the loop.
///
/// Each attempt has a session. If it fails, that gets only `on_close`. `release` is called after the last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_client_open(
    r#loop: *mut pn_loop,
    address: *const c_char,
    options: *const pn_tcp_options,
    callbacks: *const pn_session_callbacks,
    user: *mut c_void,
    release: pn_callback,
) -> pn_client {
    let user = User::new(user, release);
    // SAFETY: the header's rule for pointers.
    let (protocol, options) = unsafe { (Protocol::read(callbacks, user), Options::read(options)) };
    // SAFETY: likewise.
    let (local, address) = unsafe { (local(r#loop), c_str(address)) };
    or_zero(|| {
        protocol?.lend(|protocol| {
            let (local, address) = (local?, utf8(address, "address")?);
            let builder = options?.for_client(TcpClient::to(address), address)?;
            let connect = |cx: &mut Context, id| {
                let protocol = Arc::clone(protocol);
                let client = builder.connect(cx, move || protocol.session());
                client.on_done(cx, move |_| {
                    let entry = local.table().remove(id);
                    drop(entry);
                });
                Ok(client)
            };
            local.add((), connect, |client, ()| Entry::Client(client))
        })
    })
}

/// Stops a client from connecting again, and closes its connection as `pn_conn_close` does. Returns false if it
/// had stopped.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_client_close(r#loop: *mut pn_loop, client: pn_client) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    let client_of = |entry: &Entry| match entry {
        Entry::Client(client) => Some(client.clone()),
        _ => None,
    };
    or_zero(|| {
        local?.remove(Id(client), client_of, |cx, client| client.close(cx))?;
        Ok(true)
    })
}
