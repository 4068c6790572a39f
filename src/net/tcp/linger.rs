//! The last moments of a socket that this side closed first.
//!
//! Closing a socket with unread input resets it, and the reset can destroy output that the peer
//! has yet to read. So after its session has gone, the socket reads on until the peer closes too.

use std::cell::OnceCell;
use std::io::Read;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::roster::Ticket;
use super::table::Table;
use crate::net::is_transient;
use crate::{Context, Interest};

/// A peer that has sent nothing for this long is taken to have finished.
const QUIET: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(30);

/// The socket counts against its server's limit until `ticket` is dropped.
pub(super) fn start(cx: &mut Context, socket: Arc<Socket>, ticket: Option<Ticket>) {
    let latest = cx.now() + LONGEST;
    let when_quiet = move |cx: &Context| {
        let shutdown = ticket.as_ref().and_then(Ticket::deadline);
        shutdown.into_iter().fold(latest.min(cx.now() + QUIET), Instant::min)
    };
    let (table, watch) = (Table::of(cx), Rc::new(OnceCell::new()));

    let watched = Rc::clone(&watch);
    let timer = cx.run_at(when_quiet(cx), move |cx| _ = watched.get().map(|&id| cx.unwatch(id)));
    let watching = cx.watch(socket, Interest::READ, move |cx, socket, event| {
        match (&**socket).read(&mut table.buffer.borrow_mut()) {
            Ok(1..) => _ = cx.reschedule(timer, when_quiet(cx)),
            Err(error) if is_transient(&error) => {}
            _ => _ = (cx.cancel(timer), cx.unwatch(event.id())),
        }
    });
    match watching {
        Ok(id) => _ = watch.set(id),
        // The socket has been closed, which is all that can be done with it.
        Err(_) => _ = cx.cancel(timer),
    }
}
