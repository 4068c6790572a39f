//! The threads on which handshakes run, and the limit on how many may wait for them.

use std::io::{self, ErrorKind};
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use punctual::{BlockingPool, HostLocal};

/// With RSA keys, that is about a second's work.
const WAITING_FOR_EACH_THREAD: usize = 1_024;

static DEFAULT: HostLocal<Shared> = HostLocal::new(|| {
    let threads = punctual::available_parallelism().map_or(1, NonZero::get);
    Shared::new(threads, threads * WAITING_FOR_EACH_THREAD).expect("it has a thread")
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
/// [background](BlockingPool::background) pool's, so they give way to loops where the system allows.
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
pub struct Handshakes(Choice);

#[derive(Clone, Debug)]
enum Choice {
    /// This is looked up for each use, since one `TlsServer` may serve on several simulated hosts.
    Default,
    Own(Arc<Shared>),
}

#[derive(Debug)]
struct Shared {
    /// It has no limit of its own. Refusing the later steps of a handshake would waste its signature,
    /// and a connection has only one job at a time.
    pool: BlockingPool,
    limit: usize,
    admitted: AtomicUsize,
}

/// Counts a new handshake against the limit, until it is dropped.
#[derive(Debug)]
pub(crate) struct Permit(Arc<Shared>);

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
        Ok(Handshakes(Choice::Own(Arc::new(Shared::new(threads, waiting)?))))
    }

    pub(crate) fn shared() -> Handshakes {
        // Counting the processors reads files, which should not wait for a loop's first handshake.
        DEFAULT.get();
        Handshakes(Choice::Default)
    }

    pub(crate) fn pool(&self) -> BlockingPool {
        self.threads().pool.clone()
    }

    pub(crate) fn admit(&self) -> io::Result<Permit> {
        let shared = self.threads();
        let limit = shared.limit;
        let before = shared.admitted.fetch_add(1, Relaxed);
        // On a refusal, dropping it undoes the count.
        let permit = Permit(shared);
        if before >= limit {
            let message = format!("{limit} TLS handshakes are waiting or running already");
            return Err(io::Error::new(ErrorKind::WouldBlock, message));
        }
        Ok(permit)
    }

    fn threads(&self) -> Arc<Shared> {
        match &self.0 {
            Choice::Default => DEFAULT.get(),
            Choice::Own(shared) => Arc::clone(shared),
        }
    }
}

impl Shared {
    fn new(threads: usize, waiting: usize) -> io::Result<Shared> {
        let pool = BlockingPool::background(threads, usize::MAX)?;
        Ok(Shared { pool, limit: threads.saturating_add(waiting), admitted: 0.into() })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.admitted.fetch_sub(1, Relaxed);
    }
}
