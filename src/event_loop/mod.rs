//! The loop, and everything that reaches it. Start with `turn`, which has the order of a turn.
//!
//! A loop is a [`Context`], which is a set of parts. Each part keeps its own rules behind its methods. A part
//! stores callbacks, but it is the turn that decides when they run.
//!
//! | part | what it holds |
//! | --- | --- |
//! | `watches` | the poller, and a callback for each descriptor |
//! | `timers` | the timers and timeouts, and their builders |
//! | `posts` | the closures taken from the `post_queue`, which the public API calls tasks; and replies |
//! | `local` | deferred closures, and sequences of steps |
//! | `fairness` | how much time each source of work has had |
//! | `timeouts` | how far the loop has caught up with its input, which a timeout waits for |
//! | `panics`, `recorder`, `storage` | the panic policy; the flight recorder; the user's values |
//! | `shutdown` | the hooks, and the order in which a loop ends |
//! | `shared` | all that a `handle` reaches from other threads: the `clock`, the `post_queue` and the `stats` |
//!
//! The wake-up policy is a part too, and is in `crate::timer`. `Context` has methods in four folders:
//!
//! | folder | its methods |
//! | --- | --- |
//! | `api` | the public ones |
//! | `layer` | those that the library's other layers may use as well |
//! | `turn` | what runs when |
//! | `invoke` | running one callback |

mod api;
mod builder;
mod callback;
mod clock;
mod context;
mod error;
mod fairness;
mod handle;
mod ids;
mod invoke;
pub(crate) mod layer;
mod local;
mod nested;
mod panics;
mod post_queue;
mod posts;
mod recorder;
mod shared;
mod shutdown;
mod stats;
mod storage;
mod thread;
mod timeouts;
mod timers;
mod turn;
mod watches;

use std::ops::{Deref, DerefMut};
use std::time::Duration;
use std::{fmt, io};

pub use self::builder::Builder;
pub use self::context::Context;
pub use self::error::{CallError, Closed, TryPostError, WatchError};
pub use self::handle::Handle;
use self::handle::Running;
pub use self::ids::{TimerId, WatchId};
pub use self::local::{Batch, LocalHandle};
pub use self::nested::NestedLoop;
pub use self::panics::{AfterPanic, CaughtPanic, PanicEnds, PanicPolicy};
pub use self::posts::reply::Reply;
pub use self::stats::{Histogram, Lateness, Stats, TimeSpent};
pub use self::storage::Storage;
pub use self::thread::pinning::unpinned;
pub use self::thread::priority::Priority;
use self::thread::priority::PriorityGuard;
pub use self::timers::{RemoteTimer, RemoteTimerBuilder, Tick, TimerBuilder};
pub use self::watches::Event;

/// What the queue of posts is built from. Its model test supplies loom's versions instead.
mod sync {
    pub(super) use std::sync::Mutex;
    pub(super) use std::sync::atomic::AtomicBool;

    pub(super) use crate::util::lock;
}

/// An event loop. It runs on the thread that made it, and derefs to its [`Context`].
///
/// Arm its first timers and watches, and then call [`run`](Self::run), which returns only when the
/// loop is told to [`stop`](Context::stop), even if it has nothing left to do. The loop sleeps while
/// it has no work. It looks for due timers after every callback, so when it is busy a timer usually
/// waits for one callback, not for a batch. A callback's panic is caught and logged, unless its
/// [`PanicPolicy`] says otherwise.
///
/// Dropping it closes its queue, runs the tasks already accepted, runs the
/// [`on_shutdown`](Context::on_shutdown) hooks, then drops its watches and timers. If its sockets or
/// pacers have accepted output that has yet to leave, the drop waits for that, within the
/// [`drain_timeout`](Builder::drain_timeout). Deferred work runs after each batch of those tasks and after
/// each hook. If it keeps deferring more, it gets 64 rounds.
///
/// # Forking
///
/// A loop belongs to the process that made it. This is what a child of `fork` sees:
///
/// | in the child | what happens |
/// | --- | --- |
/// | dropping an inherited loop, pool or server | The parent keeps its watches, timers, wake-ups, connections and socket file. No task or shutdown hook runs, and no thread is waited for. |
/// | `run`, `run_once`, `turn`, `watch` or `modify` on an inherited loop | It fails with `Unsupported`, and a message that names the fork. |
/// | posting through an inherited [`Handle`], or `wait` on an inherited server | It fails with `Closed`. |
/// | a fork inside a callback | The rest of that turn is skipped, and `run` fails with `Unsupported`. |
/// | a new loop or pool | It works, with its own threads for look-ups and blocking jobs. |
/// | a signal that the parent watches | The parent is not told. The signal acts on the child as it did before the watch, unless the child watches it too. |
///
/// A child that lives on has a copy of each of its parent's sockets:
///
/// | the parent closes | while a child has a copy |
/// | --- | --- |
/// | a connection, or a `task` stream | The peer sees the end. |
/// | a connection, with a reset | The peer sees the reset on Linux, and elsewhere once the child's copy closes. |
/// | a `TcpServer` that was bound and served before any fork | On Linux, new connections are refused. |
/// | any other listener, or a `task` stream that may have a duplicate | Only the parent's copy closes, so the child can go on using its own. |
///
/// The library learns of a fork through `pthread_atfork`, which a raw `clone` system call bypasses.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// event_loop.run_after(Duration::from_micros(250), |cx| cx.stop());
/// event_loop.run()?;
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// It cannot be sent to another thread; send its [`Handle`].
///
/// ```compile_fail,E0277
/// let event_loop = punctual::EventLoop::new().unwrap();
/// std::thread::spawn(move || drop(event_loop));
/// ```
pub struct EventLoop {
    cx: Box<Context>,
    /// `run_once` has taken a stop request that `run` has yet to honour.
    owes_stop: bool,
    _priority: PriorityGuard,
}

impl EventLoop {
    /// Makes a loop with the default options.
    ///
    /// # Errors
    ///
    /// The system's, for instance when the process is out of descriptors.
    pub fn new() -> io::Result<EventLoop> {
        Builder::default().build()
    }

    /// Starts on a loop with other options.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Runs until stopped. It may be run again afterwards.
    ///
    /// # Errors
    ///
    /// The system's, if waiting fails. Nothing is lost, and the loop may be run again.
    /// `Unsupported` in a forked child of the process that made the loop.
    pub fn run(&mut self) -> io::Result<()> {
        self.cx.shared.refuse_if_inherited()?;
        let _running = self.enter();
        self.cx.shared.queue.restart();
        if std::mem::take(&mut self.owes_stop) {
            self.cx.stop();
        }
        loop {
            self.cx.turn(None)?;
            if self.cx.shared.queue.take_stop() {
                return Ok(());
            }
        }
    }

    /// Runs one turn: waits up to `max_wait` for something to do, then does what is ready.
    ///
    /// If a timer is about to be due, the turn may spin for it past `max_wait`, as its [`Precision`](crate::Precision)
    /// allows. A stop request cuts the wait short, once, and still stops the next [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// As for [`run`](Self::run).
    pub fn run_once(&mut self, max_wait: Option<Duration>) -> io::Result<()> {
        self.cx.shared.refuse_if_inherited()?;
        let _running = self.enter();
        self.cx.shared.queue.restart();
        self.cx.turn(max_wait)?;
        self.owes_stop |= self.cx.shared.queue.take_stop();
        Ok(())
    }

    /// Marks the loop as running on this thread, until the result is dropped.
    fn enter(&self) -> Running {
        Running::begin(self.cx.handle())
    }
}

impl Deref for EventLoop {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.cx
    }
}

impl DerefMut for EventLoop {
    fn deref_mut(&mut self) -> &mut Context {
        &mut self.cx
    }
}

impl Drop for EventLoop {
    fn drop(&mut self) {
        let _running = self.enter();
        self.shut_down();
    }
}

impl fmt::Debug for EventLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("EventLoop").field(&self.cx).finish()
    }
}
