//! The threads on which handshakes run, and the limit on how many may wait for them.

use std::io;
use std::num::NonZero;
use std::sync::Arc;

use punctual::HostLocal;

use crate::threads::{LimitedPool, Threads};

const WORK: &str = "TLS handshakes";
/// With RSA keys, that is about a second's work.
const WAITING_FOR_EACH_THREAD: usize = 1_024;

static DEFAULT: HostLocal<LimitedPool> = HostLocal::new(|| {
    let threads = punctual::available_parallelism().map_or(1, NonZero::get);
    LimitedPool::new(WORK, threads, threads * WAITING_FOR_EACH_THREAD).expect("it has a thread")
});

/// The threads on which TLS handshakes run, and the limit on how many may wait for them.
///
/// A signature can take a millisecond, which would make a loop's timers late. By default, all
/// servers and clients in the process share one thread for each processor, and up to 1,024 new
/// handshakes for each thread may wait. For other limits, give one of these to
/// [`TlsServer::handshakes`](crate::TlsServer::handshakes) or
/// [`TlsClient::handshakes`](crate::TlsClient::handshakes).
///
/// Clones share the threads, which start on demand and end when idle. They are a
/// [background](punctual::BlockingPool::background) pool's, so they give way to loops where the
/// system allows.
///
/// # Examples
///
/// ```
/// use punctual_rustls::{Handshakes, TlsServer};
///
/// # let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
/// # let provider = rustls::crypto::aws_lc_rs::default_provider();
/// # let config = rustls::ServerConfig::builder_with_provider(provider.into())
/// #     .with_safe_default_protocol_versions()?
/// #     .with_no_client_auth()
/// #     .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())?;
/// // A flood of handshakes can take only one core.
/// let tls = TlsServer::new(config).handshakes(Handshakes::new(1, 100)?);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Handshakes(pub(crate) Threads);

impl Handshakes {
    /// Allows up to `threads` threads, and up to `waiting` more new handshakes in the queue for
    /// them.
    ///
    /// Past that, a new handshake fails at once with `WouldBlock`. A handshake that has already
    /// sent something to its peer is never refused.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for no threads.
    pub fn new(threads: usize, waiting: usize) -> io::Result<Handshakes> {
        Ok(Handshakes(Threads::Own(Arc::new(LimitedPool::new(WORK, threads, waiting)?))))
    }

    pub(crate) fn shared() -> Handshakes {
        // Counting the processors reads files, which should not wait for a loop's first handshake.
        DEFAULT.get();
        Handshakes(Threads::Default(&DEFAULT))
    }
}
