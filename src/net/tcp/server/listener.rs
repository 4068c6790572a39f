//! A server's listening socket, and what each connection from it is given.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use super::gate::Gate;
use crate::net::open::SocketFile;
use crate::net::stream_options::ListenerOptions;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::options::MakeFilters;
use crate::net::tcp::owner::Listening;
use crate::platform::Socket;
use crate::sys::{ForkMark, Process};
use crate::util::lock;

/// A server's listening socket.
///
/// The fields drop in order. The file goes first, while the socket keeps its inode from being reused.
/// `listening` goes last, so that the server is busy until the rest has gone.
pub(super) struct Listener {
    pub(super) ownership: Mutex<Ownership>,
    pub(super) socket: Arc<Socket>,
    pub(super) options: ListenerOptions,
    pub(super) limits: Arc<Limits>,
    pub(super) filters: MakeFilters,
    pub(super) gate: Arc<Gate>,
    /// Another process is accepting in this one's place, for now.
    pub(super) is_paused: AtomicBool,
    /// Called when no loop can accept from the socket any more.
    pub(super) on_drop: Mutex<Option<Box<dyn FnOnce() + Send>>>,
    pub(super) listening: Listening,
}

/// What is this process's to clear up, when it stops listening.
#[derive(Default)]
pub(super) struct Ownership {
    #[cfg_attr(not(unix), expect(dead_code))]
    pub(super) file: Option<SocketFile>,
    /// The only process that can be serving the socket. `None` if another may be, as a pre-forking server's
    /// workers or a service manager's next child are.
    ///
    /// Only such a process may take what is in the backlog. It also stops the socket listening for its forked
    /// children, whose copies would let peers connect and then wait for ever.
    pub(super) sole_process: Option<Process>,
}

impl Ownership {
    /// For a listener that is starting to serve. `bound` is `None` if the user made the socket.
    pub(super) fn new(file: Option<SocketFile>, bound: Option<ForkMark>) -> Ownership {
        let has_stayed_here = bound.is_some_and(|bound| !bound.has_forked_since());
        Ownership { file, sole_process: has_stayed_here.then(Process::current) }
    }

    pub(super) fn is_exclusive(&self) -> bool {
        self.sole_process.is_some_and(Process::is_current)
    }
}

impl Listener {
    pub(super) fn ownership(&self) -> MutexGuard<'_, Ownership> {
        lock(&self.ownership)
    }

    /// The socket is to go on listening for someone else, who will clear up after it.
    #[cfg(unix)]
    pub(super) fn disown(&self) {
        let Ownership { file, .. } = std::mem::take(&mut *self.ownership());
        if let Some(file) = file {
            file.leave_in_place();
        }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.is_paused.load(Relaxed)
    }

    #[cfg(all(feature = "handover", unix))]
    pub(super) fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if self.ownership().is_exclusive() {
            self.socket.end_despite_children();
        }
        if let Some(on_drop) = lock(&self.on_drop).take() {
            on_drop();
        }
    }
}
