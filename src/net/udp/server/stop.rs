//! Stopping one shard: at the end of a server's shutdown, or when its loop is dropped.

use std::rc::{Rc, Weak};

use super::endpoint::Endpoint;
use super::id::{PeerId, ServerId};
use super::shard::{Entry, Shard};
use crate::Context;
use crate::event_loop::layer::LayerState;
use crate::net::sessions::{Pass, Table};

/// Has every shard on this loop stopped when the loop is dropped.
pub(super) fn stop_shards_with_loop(cx: &mut Context) {
    cx.layer::<StopWithLoop>();
}

/// Stops the server's shard on this loop: it receives no more, and closes its sessions in steps.
pub(super) fn stop_shard(cx: &mut Context, server: ServerId) {
    if let Some(shard) = Shard::find(cx, server)
        && !shard.is_stopping.get()
    {
        begin_stop(cx, shard).start(cx);
    }
}

pub(super) fn stop_receiving(cx: &mut Context, shard: &Shard) {
    shard.endpoint.directory.end_steering();
    shard.endpoint.socket.finish_receiving(cx);
    for socket in &shard.extra_sockets {
        socket.finish_receiving(cx);
    }
    shard.receiving.take();
}

/// Stops receiving, and returns the rest of the work of stopping.
fn begin_stop(cx: &mut Context, shard: Rc<Shard>) -> CloseAll {
    shard.is_stopping.set(true);
    stop_receiving(cx, &shard);
    CloseAll { shard }
}

struct StopWithLoop;

impl LayerState for StopWithLoop {
    fn new(_: &mut Context, _: &Weak<Self>) -> Self {
        StopWithLoop
    }

    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        for shard in Shard::all(cx) {
            begin_stop(cx, shard).run_to_end(cx);
        }
    }
}

/// Closes every session of a shard that is stopping, and then takes the shard off its loop.
struct CloseAll {
    shard: Rc<Shard>,
}

impl Pass for CloseAll {
    type Key = PeerId;
    type Entry = Entry;

    fn table(&self) -> &Table<PeerId, Entry> {
        &self.shard.entries
    }

    /// Closes the sessions that a handover has left in doubt, which may say no last words. Then it flushes,
    /// or what many sessions send from `on_shutdown` could overflow the send queue.
    fn make_room(&self, cx: &mut Context) -> bool {
        #[cfg(all(feature = "handover", unix))]
        if let Some((_, entry)) = { self.shard.frozen.borrow_mut().pop_first() } {
            self.shard.end_frozen(cx, entry);
            return true;
        }
        self.shard.endpoint.socket.flush_full_batch(cx)
    }

    /// Hands the session the mail that was accepted for it.
    fn prepare(&self, cx: &mut Context, entry: &Entry) -> bool {
        entry.state.mailbox.refuse_requests();
        entry.state.mailbox.refuse_datagrams();
        self.shard.call_off_move(cx, entry);
        self.shard.handle_next_mail(cx, entry).is_continue()
    }

    fn visit(&self, cx: &mut Context, entry: Rc<Entry>) {
        if !entry.state.is_closing() {
            self.shard.call(cx, &entry, None, |session, peer| session.on_shutdown(peer));
        }
        self.shard.finish_close(cx, &entry);
    }

    fn end(&self, cx: &mut Context) {
        debug_assert!(
            self.shard.entries.is_empty(),
            "a session would be dropped without `on_close`"
        );
        self.shard.unregister(cx);
        let Endpoint { socket, directory, .. } = &self.shard.endpoint;
        directory.counters.refused.add(self.shard.gate.clear());
        for socket in self.shard.receiving_sockets() {
            directory.save_overflow_count(socket.platform_socket());
        }
        socket.hold_until_flushed(cx, self.shard.busy.clone());
    }
}
