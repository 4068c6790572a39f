//! The last moments of a socket that this side closed first.
//!
//! Closing a socket with unread input resets it, and the reset can destroy output that the peer
//! has yet to read. So after its session has gone, the socket reads on until the peer closes too.

use std::cell::OnceCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::link::Owner;
use super::roster::Ticket;
use super::table::Table;
use crate::net::is_transient;
use crate::sys::stream;
use crate::{Context, Interest, TimerId, WatchId};

/// A peer that has sent nothing for this long, and has been sent everything, is taken to have finished.
const QUIET: Duration = Duration::from_secs(2);
const LONGEST: Duration = Duration::from_secs(30);

struct Linger {
    socket: Socket,
    /// Until this is dropped the socket counts against its server's limit, and the owner is not done.
    owner: Owner,
    latest: Instant,
    watch: OnceCell<WatchId>,
}

crate::sys::source_is_field!(Linger, socket);

pub(super) fn start(cx: &mut Context, socket: Socket, owner: Owner) {
    let linger =
        Rc::new(Linger { socket, owner, latest: cx.now() + LONGEST, watch: OnceCell::new() });
    let (table, timed) = (Table::of(cx), Rc::clone(&linger));
    let first = linger.next_check(cx);
    let timer = cx.timer().starting_at(first).every(QUIET, move |cx, tick| {
        let next = timed.next_check(cx);
        if next > cx.now() && stream::is_still_sending(&timed.socket) {
            cx.reschedule(tick.id, next);
        } else {
            timed.stop(cx, tick.id);
        }
    });
    let watch = cx.watch(Rc::clone(&linger), Interest::READ, move |cx, linger, _| {
        let read = stream::receive(&linger.socket, &mut table.buffer.borrow_mut());
        match read {
            Ok(1..) => _ = cx.reschedule(timer, linger.next_check(cx)),
            Err(error) if is_transient(&error) => {}
            _ => linger.stop(cx, timer),
        }
    });
    match watch {
        Ok(watch) => _ = linger.watch.set(watch),
        Err(_) => linger.stop(cx, timer),
    }
}

impl Linger {
    fn next_check(&self, cx: &Context) -> Instant {
        let shutdown = self.owner.ticket().and_then(Ticket::deadline);
        shutdown.into_iter().fold(self.latest.min(cx.now() + QUIET), Instant::min)
    }

    fn stop(&self, cx: &mut Context, timer: TimerId) {
        cx.cancel(timer);
        self.watch.get().map(|&watch| cx.unwatch(watch));
    }
}
