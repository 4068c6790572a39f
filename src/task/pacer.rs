//! Awaiting room in a pacer.

use futures_channel::oneshot;

use super::scope::with_context;
use crate::Payload;
use crate::pace::Pacer;

impl<P: Payload> Pacer<P> {
    /// Waits until no more than `packets` are queued. It is [`on_drain`](Self::on_drain) for a
    /// future on the pacer's loop, which can send with the context that [`with_context`] lends.
    ///
    /// # Panics
    ///
    /// If it has to wait, and is not being polled by a punctual loop.
    pub async fn drained(&self, packets: usize) {
        // Another task may have filled the room again, by the time that this one is polled.
        while self.stats().queued_packets > packets {
            let (sender, drained) = oneshot::channel();
            with_context(|cx| self.on_drain(cx, packets, |_| _ = sender.send(())));
            if drained.await.is_err() {
                // The loop is shutting down, and will drop this future.
                std::future::pending::<()>().await;
            }
        }
    }
}
