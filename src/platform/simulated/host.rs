//! What a simulated host supplies to the code that runs on it.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::time::{Duration, Instant};
#[cfg(feature = "net")]
use std::{io, net::SocketAddr};

#[cfg(feature = "sim")]
use super::socket::Socket;
#[cfg(feature = "sim")]
use crate::platform::BindKind;
#[cfg(feature = "net")]
use crate::sys::Families;

/// A simulated host's clocks, names and randomness, and the maker of its sockets.
///
/// A `Handle` holds one, so the bounds keep `Handle`'s auto traits the same with the `sim` feature as without.
pub(crate) trait Host: Send + Sync + UnwindSafe + RefUnwindSafe {
    /// When the simulation began.
    fn origin(&self) -> Instant;

    /// The simulated time since [`origin`](Self::origin).
    fn elapsed(&self) -> Duration;

    /// The host's wall clock, since 1970.
    fn date(&self) -> Duration;

    /// The next number for an id. It counts from zero, across all the simulation's hosts.
    fn next_id(&self) -> u64;

    /// A generator that the simulation's seed decides.
    #[cfg(feature = "net")]
    fn random(&self) -> fastrand::Rng;

    /// Resolves one of the simulation's host names. It does not block.
    #[cfg(feature = "net")]
    fn look_up(&self, name: &str, port: u16, families: Families) -> io::Result<Vec<SocketAddr>>;

    /// How long a thread would wait for that look-up's answer.
    #[cfg(feature = "net")]
    fn look_up_delay(&self, name: &str, families: Families) -> Duration;

    /// Adds a line to the simulation's trace.
    fn note(&self, text: &str);

    /// Reports a panic that the library has caught.
    fn note_panic(&self, message: &str);

    /// Whether the calling thread is the simulation's. If not, the seed no longer decides the run, and the
    /// simulation reports that, with `action` as what the thread did.
    fn admits_this_thread(&self, action: &dyn Fn() -> String) -> bool;

    /// Makes a bound socket. A listener is listening at once.
    #[cfg(feature = "sim")]
    fn bind(&self, address: SocketAddr, kind: BindKind) -> io::Result<Box<dyn Socket>>;

    /// Makes a stream socket for `to`. Give it its options, and then call
    /// [`Socket::start_connecting`].
    #[cfg(feature = "sim")]
    fn socket_for_connecting(&self, to: SocketAddr) -> io::Result<Box<dyn Socket>>;
}
