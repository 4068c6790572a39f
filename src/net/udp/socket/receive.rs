//! Starting and stopping a socket's receiving.

use std::any::type_name_of_val;
use std::cell::RefCell;
use std::io;
use std::rc::Rc;

use super::state::UdpSocket;
use crate::Context;
use crate::net::udp::datagram::Datagram;

impl UdpSocket {
    /// Calls `f` with each datagram that arrives, replacing any earlier callback. `cx` must be the
    /// socket's own loop. If `f` panics, only that datagram is lost.
    ///
    /// # Errors
    ///
    /// The system's, if the socket cannot be watched.
    pub fn receive(
        &self,
        cx: &mut Context,
        mut f: impl FnMut(&mut Context, &UdpSocket, Datagram<'_>) + 'static,
    ) -> io::Result<()> {
        self.state.is_receiving.set(true);
        self.state.receiver.resume();
        let socket = self.clone();
        let deliver = move |cx: &mut Context, datagram: Datagram<'_>| {
            cx.run_as(type_name_of_val(&f), |cx| f(cx, &socket, datagram))
        };
        let deliver = Rc::new(RefCell::new(deliver));
        self.watch(cx, move |cx, socket| socket.state.receiver.handle_readable(cx, &deliver))
    }

    /// Drops the receiving callback. The rest of a batch already taken is still delivered.
    pub fn stop_receiving(&self, cx: &mut Context) {
        self.state.is_receiving.set(false);
        self.unwatch(cx);
        // If output was relying on that watch, the flush makes another.
        self.flush(cx);
    }

    /// Stops receiving for now. The callbacks that wait for input run once the batch in hand is delivered.
    pub(in crate::net::udp) fn pause_receiving(&self, cx: &mut Context) {
        self.stop_receiving(cx);
        self.state.receiver.pause(cx);
    }

    /// Stops receiving for good, and drops the callbacks that wait for input.
    pub(in crate::net::udp) fn finish_receiving(&self, cx: &mut Context) {
        self.stop_receiving(cx);
        self.state.receiver.drop_waiters(cx);
    }

    pub(in crate::net::udp) fn is_receiving(&self) -> bool {
        self.state.is_receiving.get()
    }

    /// Runs `f` once the datagrams that the loop has heard of have been delivered, which may be inline.
    /// If receiving stops first, `f` may never run.
    pub(in crate::net::udp) fn after_known_input(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        self.state.receiver.after_known_input(cx, f);
    }

    /// Like `after_known_input`, and includes the datagrams that the loop has yet to hear of.
    pub(in crate::net::udp) fn after_all_input(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Context) + 'static,
    ) {
        self.state.receiver.after_all_input(cx, f);
    }
}
