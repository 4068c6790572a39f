//! Sending a socket's last datagrams, while its loop is being dropped.

use std::rc::Rc;

use super::state::{SocketState, UdpSocket};
use crate::Context;
use crate::event_loop::layer::{Drainable, PendingOutput};

impl Drainable for SocketState {
    fn pending_output(&self) -> Option<PendingOutput> {
        let queue = self.queue.borrow();
        if queue.ready_len() > 0 {
            return Some(match self.retry.get() {
                Some(retry) => PendingOutput::Until(retry.when),
                None => PendingOutput::Blocked,
            });
        }
        queue.schedule().first_time().map(PendingOutput::Until)
    }

    fn begin_drain(self: Rc<Self>, cx: &mut Context) {
        self.drain_waiters.cancel_all();
        let socket = UdpSocket { state: self };
        socket.restart_schedule_timer(cx);
        // The loop has unset this timer. The flush below sets another if it is needed.
        socket.cancel_retry(cx);
        // The loop has paused the watch. This removes it, and makes a new one if the socket is blocked.
        socket.stop_receiving(cx);
    }
}
