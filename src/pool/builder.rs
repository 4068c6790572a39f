//! A pool's options, and the start of its threads.

use std::sync::mpsc;
use std::{io, thread};

use super::{LoopGroup, Pool, Threads, pinning, unpinned};
use crate::Builder;
use crate::sys::affinity::{self, Cpu};

/// The options of a [`Pool`].
#[derive(Clone, Debug)]
#[must_use]
pub struct PoolBuilder {
    size: Option<usize>,
    name: String,
    pinned: bool,
    loop_options: Builder,
}

impl Default for PoolBuilder {
    fn default() -> PoolBuilder {
        let name = "punctual".to_owned();
        PoolBuilder { size: None, name, pinned: false, loop_options: Builder::default() }
    }
}

impl PoolBuilder {
    /// Sets the number of loops. The default is the parallelism available to the process.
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

    /// Sets the options of every loop, but for its name.
    pub fn loop_options(self, loop_options: Builder) -> PoolBuilder {
        PoolBuilder { loop_options, ..self }
    }

    /// Starts the threads, and returns once every loop accepts tasks.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for no threads or a name with a NUL in it, `Unsupported` where threads
    /// cannot be pinned, or the system's error. No thread is left running.
    pub fn build(self) -> io::Result<Pool> {
        unpinned(|| {
            let size =
                self.size.map_or_else(|| thread::available_parallelism().map(usize::from), Ok)?;
            if self.name.contains('\0') {
                return Err(io::Error::new(io::ErrorKind::InvalidInput, "a pool's name has a NUL"));
            }
            let cpus = if self.pinned { affinity::allowed()? } else { Vec::new() };
            let (mut threads, mut cpus) = (Threads::default(), cpus.into_iter().cycle());
            for index in 0..size {
                self.start(&mut threads, format!("{}-{index}", self.name), cpus.next())?;
            }
            let group = LoopGroup::new(threads.0.iter().map(|(handle, _)| handle.clone()))?;
            Ok(Pool { group, threads })
        })
    }

    fn start(&self, threads: &mut Threads, name: String, cpu: Option<Cpu>) -> io::Result<()> {
        let options = self.loop_options.clone().name(&name);
        let (ready, started) = mpsc::channel();
        let thread = thread::Builder::new().name(name).spawn(move || {
            cpu.map_or(Ok(()), pinning::pin_to)?;
            let mut event_loop = options.build()?;
            _ = ready.send(event_loop.handle());
            event_loop.run().inspect_err(|error| {
                tracing::error!(event_loop = event_loop.handle().name(), %error, "a loop failed");
            })
        })?;
        match started.recv() {
            Ok(handle) => {
                threads.0.push((handle, thread));
                Ok(())
            }
            Err(_) => thread.join().unwrap_or_else(|payload| std::panic::resume_unwind(payload)),
        }
    }
}
