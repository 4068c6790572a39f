//! What dropping a stream does, so that its peer gets all that was written, and then the end.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::net::linger::{self, Closing};
use crate::platform::{Socket, SystemSocket};
use crate::sys::Process;
use crate::task::io::Async;
use crate::task::scope;
use crate::{EventLoop, Handle};

/// What has been done with a stream, as far as that decides how it is closed.
pub(super) struct History {
    /// The process that made the stream.
    process: Process,
    has_written: AtomicBool,
    has_read_to_end: AtomicBool,
    /// The user has had the descriptor, and may have handed a duplicate to other code.
    was_exposed: AtomicBool,
}

/// The socket of a dropped stream, while its peer has yet to acknowledge what was written.
struct Lingering<T> {
    socket: Arc<Socket<T>>,
    was_exposed: bool,
}

impl History {
    pub(super) fn new() -> History {
        History {
            process: Process::current(),
            has_written: AtomicBool::new(false),
            has_read_to_end: AtomicBool::new(false),
            was_exposed: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn note_write(&self) {
        self.has_written.store(true, Relaxed);
    }

    /// The read must have had room for a byte, so that a `len` of zero means the end of the stream.
    #[inline]
    pub(super) fn note_read(&self, len: usize) {
        if len == 0 {
            self.has_read_to_end.store(true, Relaxed);
        }
    }

    pub(super) fn note_exposed(&self) {
        self.was_exposed.store(true, Relaxed);
    }
}

pub(super) fn close<T: SystemSocket + Send + Sync + 'static>(
    io: &Async<Socket<T>>,
    history: &History,
) {
    let socket = io.get_ref();
    // A forked child shares the connection with its parent.
    if !history.process.is_current() {
        return;
    }
    // Input that is unread at the close, or comes after it, resets the connection and destroys unsent output.
    let may_be_reset = history.has_written.load(Relaxed) && !history.has_read_to_end.load(Relaxed);
    let was_exposed = history.was_exposed.load(Relaxed);
    let must_linger = if was_exposed {
        // A half-close would end the connection for a duplicate too.
        may_be_reset && would_reset_by_accident(socket)
    } else if may_be_reset {
        let is_ended = socket.end_writing().is_ok();
        is_ended && linger::is_needed(socket)
    } else {
        socket.end_despite_children();
        false
    };
    if must_linger {
        let (socket, home) = io.release();
        keep_until_acknowledged(Lingering { socket, was_exposed }, home);
    }
}

fn keep_until_acknowledged<T>(lingering: Lingering<T>, home: Option<Handle>)
where
    T: SystemSocket + Send + Sync + 'static,
{
    if let Some(home) = home {
        scope::on_loop(&home, |cx| linger::until_acknowledged(cx, lingering));
        return;
    }
    // The stream has outlived its loop. Dropping a temporary loop waits as dropping that one would have.
    if lingering.socket.system().is_ok()
        && let Ok(mut event_loop) = EventLoop::new()
    {
        linger::until_acknowledged(&mut event_loop, lingering);
    }
}

/// Whether unread input would make a close reset the connection, and the user has not asked for that.
fn would_reset_by_accident(socket: &Socket<impl SystemSocket>) -> bool {
    let has_own_linger =
        || socket.system().is_ok_and(|system| matches!(system.view().linger(), Ok(Some(_))));
    socket.peek_byte().is_ok_and(|len| len > 0) && !has_own_linger()
}

impl<T: SystemSocket + 'static> Closing for Lingering<T> {
    type System = T;

    fn socket(&self) -> &Socket<T> {
        &self.socket
    }

    fn may_be_duplicated(&self) -> bool {
        self.was_exposed
    }
}
