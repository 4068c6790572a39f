//! Watching descriptors.

use std::io;

use crate::event_loop::{Context, Event, WatchError, WatchId};
use crate::platform::Target;
use crate::sys::{Interest, Source};

impl Context {
    /// Calls `f` whenever `io` is ready for `interest`. Make `io` non-blocking first.
    ///
    /// The loop owns `io` until the watch is removed; to share it, watch an `Rc`.
    ///
    /// ```
    /// use std::net::UdpSocket;
    /// use punctual::{EventLoop, Interest};
    ///
    /// let socket = UdpSocket::bind("127.0.0.1:0")?;
    /// socket.set_nonblocking(true)?;
    /// socket.send_to(b"ping", socket.local_addr()?)?;
    ///
    /// let mut event_loop = EventLoop::new()?;
    /// event_loop.watch(socket, Interest::READ, |cx, socket, _event| {
    ///     if socket.recv(&mut [0; 16]).is_ok() {
    ///         cx.stop();
    ///     }
    /// })?;
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    ///
    /// The callback cannot replace the object, which would close a descriptor still registered:
    ///
    /// ```compile_fail,E0594
    /// # use std::net::UdpSocket;
    /// # let mut event_loop = punctual::EventLoop::new().unwrap();
    /// let open = || UdpSocket::bind("127.0.0.1:0").unwrap();
    /// event_loop.watch(open(), punctual::Interest::READ, move |_, socket, _| *socket = open());
    /// ```
    ///
    /// # Errors
    ///
    /// The system's: `AlreadyExists` if this loop watches the descriptor already, and on Linux
    /// `PermissionDenied` for a regular file. `io` is dropped; [`try_watch`](Self::try_watch)
    /// hands it back.
    pub fn watch<T: Source + 'static>(
        &mut self,
        io: T,
        interest: Interest,
        f: impl FnMut(&mut Context, &T, Event) + 'static,
    ) -> io::Result<WatchId> {
        Ok(self.try_watch(io, interest, f)?)
    }

    /// Like [`watch`](Self::watch), but a failure hands `io` back.
    ///
    /// # Errors
    ///
    /// As for `watch`.
    pub fn try_watch<T: Source + 'static>(
        &mut self,
        io: T,
        interest: Interest,
        f: impl FnMut(&mut Context, &T, Event) + 'static,
    ) -> Result<WatchId, WatchError<T>> {
        self.watches.add(&self.shared, Target::of(&io), io, interest, f)
    }

    /// Changes what a watch waits for. It holds at once, for events already collected too.
    ///
    /// Asking for the same again is free, unless it re-arms a one-shot or edge watch.
    ///
    /// # Errors
    ///
    /// `NotFound` if the watch is gone or is another loop's, or the system's error. The watch is
    /// then as it was.
    pub fn modify(&mut self, id: WatchId, interest: Interest) -> io::Result<()> {
        self.watches.modify(&self.shared, id, interest)
    }

    /// Removes a watch, and drops its object and callback. From inside that callback, the drop
    /// comes when it returns. The callback never runs again.
    ///
    /// Returns `false` if the watch is gone or is another loop's.
    pub fn unwatch(&mut self, id: WatchId) -> bool {
        self.watches.remove(&self.shared, id).is_some()
    }

    /// Removes a watch, and hands back its object.
    ///
    /// Returns `None` and changes nothing if the watch is gone, or its object is not a `T`, or its
    /// callback is running and so has the object on loan. From there, [`defer`](Self::defer) this.
    pub fn take_watched<T: 'static>(&mut self, id: WatchId) -> Option<T> {
        self.watches.take_object(&self.shared, id)
    }
}
