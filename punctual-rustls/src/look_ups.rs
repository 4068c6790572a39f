//! The threads on which certificates are looked up, and the limit on how many look-ups may wait.

use std::io;
use std::sync::Arc;

use punctual::HostLocal;

use crate::threads::{LimitedPool, Threads};

const WORK: &str = "certificate look-ups";
const THREADS: usize = 64;
/// At 50 ms for a look-up, that is about three seconds' work.
const WAITING: usize = 4_096;

static DEFAULT: HostLocal<LimitedPool> =
    HostLocal::new(|| LimitedPool::new(WORK, THREADS, WAITING).expect("it has a thread"));

/// The threads on which [certificates are looked up](crate::TlsServer::with_look_up), and the limit
/// on how many look-ups may wait for them.
///
/// They are apart from the threads that [sign](crate::Handshakes), so a slow look-up delays no
/// signature. By default, all servers in the process share 64 threads, and up to 4,096 more look-ups
/// may wait. For other limits, or to keep one server's slow look-ups from delaying another's, give
/// one of these to [`TlsServer::look_ups`](crate::TlsServer::look_ups).
///
/// Clones share the threads, which start on demand and end when idle. Parsing a key keeps a
/// processor busy, so they are a [background](punctual::BlockingPool::background) pool's.
///
/// # Examples
///
/// ```
/// use punctual_rustls::{LookUps, TlsServer};
///
/// # fn ask_database(_: &rustls::server::ClientHello<'_>)
/// #     -> std::io::Result<Option<std::sync::Arc<rustls::ServerConfig>>> { Ok(None) }
/// // The database allows eight connections.
/// let tls = TlsServer::with_look_up(ask_database).look_ups(LookUps::new(8, 100)?);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct LookUps(pub(crate) Threads);

impl LookUps {
    /// Allows up to `threads` look-ups at once, and up to `waiting` more in the queue.
    ///
    /// Past that, a client gets an `internal_error` alert at once, and its handshake fails with
    /// `WouldBlock`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` for no threads.
    pub fn new(threads: usize, waiting: usize) -> io::Result<LookUps> {
        Ok(LookUps(Threads::Own(Arc::new(LimitedPool::new(WORK, threads, waiting)?))))
    }

    pub(crate) fn shared() -> LookUps {
        LookUps(Threads::Default(&DEFAULT))
    }
}
