//! A pool's options, and the start of its threads.

use std::sync::{Arc, mpsc};
use std::{io, panic, thread};

use super::Pool;
use super::host::available_parallelism;
use super::simulated::{self, SimulatedThreads};
use super::threads::{LoopThread, Threads};
use crate::event_loop::layer::pin_to;
use crate::sys::affinity::{self, Cpu};
use crate::util::Hook;
use crate::{Builder, Handle, unpinned};

/// The options of a [`Pool`], from [`Pool::builder`].
///
/// # Examples
///
/// ```
/// use punctual::{EventLoop, Pool, Precision};
///
/// let each_loop = EventLoop::builder().precision(Precision::Exact);
/// let pool = Pool::builder().size(2).name("media").loop_options(each_loop).build()?;
/// assert_eq!(pool.handles()[1].name(), "media-1");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder {
    size: Option<usize>,
    name: String,
    pinned: bool,
    loop_options: Builder,
    /// A panic in this hook ends its thread, and is resumed where the pool is built or dropped.
    around: Option<Hook<AroundThread>>,
}

/// The hook of [`PoolBuilder::around_each_thread`]. Its argument runs the thread's loop.
type AroundThread = dyn Fn(Box<dyn FnOnce() + '_>) + Send + Sync;

impl Default for PoolBuilder {
    fn default() -> PoolBuilder {
        PoolBuilder {
            size: None,
            name: "punctual".to_owned(),
            pinned: false,
            loop_options: Builder::default(),
            around: None,
        }
    }
}

impl PoolBuilder {
    /// Sets the number of loops. The default is [`available_parallelism`].
    pub fn size(self, threads: usize) -> PoolBuilder {
        PoolBuilder { size: Some(threads), ..self }
    }

    /// Names the loops and their threads `name-0`, `name-1` and so on.
    pub fn name(self, name: impl Into<String>) -> PoolBuilder {
        PoolBuilder { name: name.into(), ..self }
    }

    /// Pins each loop to one of the CPUs that the process is allowed, in rotation.
    ///
    /// A thread inherits the pinning of the one that starts it: see [`unpinned`].
    pub fn pinned(self) -> PoolBuilder {
        PoolBuilder { pinned: true, ..self }
    }

    /// Sets the options of every loop, except its name.
    pub fn loop_options(self, loop_options: Builder) -> PoolBuilder {
        PoolBuilder { loop_options, ..self }
    }

    /// Calls `hook` on each of the pool's threads as it starts, in place of any earlier hook.
    ///
    /// The hook must call `run`, which makes the loop, runs it, and returns when it has been dropped.
    /// So whatever the hook holds lasts for the loop's whole life. With a tokio runtime's guard,
    /// futures on the pool can use crates that need that runtime. It must be multi-threaded, so that
    /// it has a thread to drive it:
    ///
    /// ```
    /// let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    /// let tokio = runtime.handle().clone();
    /// let pool = punctual::Pool::builder()
    ///     .around_each_thread(move |run| {
    ///         let _entered = tokio.enter();
    ///         run();
    ///     })
    ///     .build()?;
    /// assert!(pool.pick().call(|_| tokio::runtime::Handle::try_current().is_ok())?);
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn around_each_thread(
        self,
        hook: impl Fn(Box<dyn FnOnce() + '_>) + Send + Sync + 'static,
    ) -> PoolBuilder {
        PoolBuilder { around: Some(Hook(Arc::new(hook))), ..self }
    }

    /// Starts the threads, and returns once every loop accepts tasks.
    ///
    /// # Errors
    ///
    /// - `InvalidInput` for a size of zero, a name that contains a NUL, or a
    ///   [hook](Self::around_each_thread) that did not call `run`.
    /// - `Unsupported` for a pinned pool, where threads cannot be pinned.
    /// - Any error from starting a thread, or from [building a loop](Builder::build).
    ///
    /// No thread is left running after an error.
    ///
    /// # Panics
    ///
    /// If the hook panics before it calls `run`.
    pub fn build(self) -> io::Result<Pool> {
        if self.name.contains('\0') {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a pool's name has a NUL"));
        }
        match simulated::current() {
            Some(simulated) => self.build_simulated(&*simulated),
            None => unpinned(|| self.build_on_threads()),
        }
    }

    fn build_on_threads(&self) -> io::Result<Pool> {
        let size = self.loop_count()?;
        let cpus = if self.pinned { affinity::allowed()? } else { Vec::new() };
        let mut cpus = cpus.into_iter().cycle();
        let mut threads = Threads::new();
        for index in 0..size {
            self.start_thread(&mut threads, self.loop_name(index), cpus.next())?;
        }
        Pool::from_threads(threads)
    }

    fn build_simulated(&self, simulated: &dyn SimulatedThreads) -> io::Result<Pool> {
        if self.around.is_some() {
            crate::platform::refuse_in_simulation("`around_each_thread`")?;
        }
        let mut threads = Threads::new();
        for index in 0..self.loop_count()? {
            let options = self.loop_options.clone().name(self.loop_name(index));
            threads.push(LoopThread { handle: simulated.start_loop(options)?, thread: None });
        }
        Pool::from_threads(threads)
    }

    fn loop_count(&self) -> io::Result<usize> {
        match self.size {
            Some(size) => Ok(size),
            None => Ok(available_parallelism()?.get()),
        }
    }

    fn loop_name(&self, index: usize) -> String {
        format!("{}-{index}", self.name)
    }

    /// Starts one thread, waits until it has made its loop, and adds it to `threads`.
    fn start_thread(
        &self,
        threads: &mut Threads,
        name: String,
        cpu: Option<Cpu>,
    ) -> io::Result<()> {
        let options = self.loop_options.clone().name(&name);
        let around = self.around.clone();
        let (handle_sender, handle_receiver) = mpsc::channel();
        let run = move || run_loop(options, &handle_sender);
        let thread = thread::Builder::new().name(name).spawn(move || {
            if let Some(cpu) = cpu {
                pin_to(cpu)?;
            }
            let Some(around) = around else { return run() };
            let not_run = "the hook of `around_each_thread` did not call `run`";
            let mut result = Err(io::Error::new(io::ErrorKind::InvalidInput, not_run));
            around(Box::new(|| result = run()));
            result
        })?;
        match handle_receiver.recv() {
            Ok(handle) => {
                threads.push(LoopThread { handle, thread: Some(thread) });
                Ok(())
            }
            // The thread has dropped the sender without making a loop. Its result says why.
            Err(_) => thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload)),
        }
    }
}

/// Makes a loop on this thread, sends its handle to the pool's builder, and runs it until it is
/// stopped.
fn run_loop(options: Builder, handle_sender: &mpsc::Sender<Handle>) -> io::Result<()> {
    let mut event_loop = options.build()?;
    _ = handle_sender.send(event_loop.handle());
    let result = event_loop.run();
    if let Err(error) = &result {
        tracing::error!(event_loop = event_loop.handle().name(), %error, "a loop failed");
    }
    result
}
