//! Unix signals to await.

use std::{fmt, io};

use super::io::Async;
use super::readiness::Registration;
use crate::platform::Target;
use crate::signal::{Pipe, Signal};

/// Receives one kind of Unix signal, from when it is made until it is dropped.
///
/// As with [`signal::watch`](crate::signal::watch), the signal's default action, such as ending the
/// process, is suspended meanwhile.
///
/// # Examples
///
/// ```
/// use punctual::{signal::Signal, task::Signals};
///
/// let reloads = Signals::new(Signal::Hangup)?;
/// # signal_hook::low_level::raise(signal_hook::consts::SIGHUP)?;
/// punctual::EventLoop::new()?.block_on(async {
///     reloads.recv().await?;
///     println!("reading the configuration again");
///     std::io::Result::Ok(())
/// })??;
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Signals(Async<Pipe>);

impl Signals {
    /// Starts listening for `signal`.
    ///
    /// # Errors
    ///
    /// The system's, for instance when the process is out of descriptors.
    pub fn new(signal: Signal) -> io::Result<Signals> {
        let pipe = Pipe::open(signal)?;
        Ok(Signals(Async::from_registration(Registration::sendable(Target::of(&pipe), pipe))))
    }

    /// Waits for the signal, unless it has come since the last call. Several may count as one.
    ///
    /// # Errors
    ///
    /// Those of [`Async::readable`].
    pub async fn recv(&self) -> io::Result<()> {
        self.0.read_with(Pipe::take).await
    }
}

impl fmt::Debug for Signals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Signals").finish_non_exhaustive()
    }
}
