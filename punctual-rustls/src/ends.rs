//! What makes each connection's filter, on a server and on a client.

use std::io::{self, ErrorKind};
use std::net::Ipv6Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustls::pki_types::ServerName;
use rustls::server::ClientHello;
use rustls::{ClientConfig, ServerConfig};

use crate::chooser::{Chooser, LookUp};
use crate::filter::Tls;
use crate::handshakes::Handshakes;
use crate::look_ups::LookUps;

/// Makes the [`Tls`] filter for each of a server's connections.
///
/// Call [`accept`](Self::accept) from the builder's
/// [`filter`](punctual::net::TcpServerBuilder::filter). A session's `on_open` then comes after the
/// handshake, and it sees only plaintext. If the handshake fails, the session gets only `on_close`,
/// with [`HandshakeFailed`](punctual::net::CloseReason::HandshakeFailed).
///
/// It can be cloned and sent to any thread. Clones share one configuration, so keep one to [replace
/// the certificate](Self::set_config) while serving. Dropping it does not affect the connections
/// that it has accepted.
///
/// If the configuration allows early data (0-RTT), the session receives it only after the handshake, so it
/// cannot be a replay.
///
/// Under TLS 1.3, session tickets go with the server's first data or its `close_notify`. Sent earlier, they
/// would lie unread at a client that only writes, whose kernel would then drop the rest of its upload when
/// it closed. So a client can resume only after it has read something.
///
/// # Examples
///
/// ```
/// use std::sync::Arc;
/// use punctual::net::{Connection, Session, TcpServer};
/// use punctual_rustls::TlsServer;
///
/// struct Greet;
///
/// impl Session for Greet {
///     fn on_open(&mut self, conn: &mut Connection<'_>) {
///         conn.send(b"hello");
///         conn.close();
///     }
///
///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
///         data.len()
///     }
/// }
///
/// let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
/// let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
/// let config = rustls::ServerConfig::builder_with_provider(provider.clone())
///     .with_safe_default_protocol_versions()?
///     .with_no_client_auth()
///     .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())?;
///
/// let tls = TlsServer::new(config);
/// let pool = punctual::Pool::new(1)?;
/// let server = TcpServer::bind("127.0.0.1:0")?.filter(move || tls.accept()).serve(&pool, || Greet)?;
///
/// // A blocking rustls client that trusts the certificate.
/// # let mut roots = rustls::RootCertStore::empty();
/// # roots.add(identity.cert.der().clone())?;
/// # let client_config = rustls::ClientConfig::builder_with_provider(provider)
/// #     .with_safe_default_protocol_versions()?
/// #     .with_root_certificates(roots)
/// #     .with_no_client_auth();
/// let client = rustls::ClientConnection::new(client_config.into(), "localhost".try_into()?)?;
/// let socket = std::net::TcpStream::connect(server.local_addr())?;
/// # socket.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// assert_eq!(std::io::read_to_string(rustls::StreamOwned::new(client, socket))?, "hello");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct TlsServer {
    source: Arc<Mutex<Source>>,
    handshakes: Handshakes,
    look_ups: LookUps,
}

/// Where a server gets the configuration for a new connection.
#[derive(Clone, Debug)]
enum Source {
    Fixed(Arc<ServerConfig>),
    LookUp(LookUp),
}

/// Makes the [`Tls`] filter for each connection to one server.
///
/// Call [`connect`](Self::connect) from the builder's
/// [`filter`](punctual::net::TcpClientBuilder::filter). The session's `on_open` then comes after
/// the handshake. If the handshake fails, as it does for an untrusted certificate, the session gets
/// only `on_close`, with [`ConnectFailed`](punctual::net::CloseReason::ConnectFailed).
///
/// Under TLS 1.3 the client's handshake ends before the server has checked the client's
/// certificate. So a refusal of that comes after `on_open`, as an
/// [`Error`](punctual::net::CloseReason::Error).
///
/// It can be cloned and sent to any thread. Dropping it does not affect its connections.
///
/// # Examples
///
/// ```
/// use std::sync::{Arc, mpsc};
/// use punctual::net::{Connection, Session, TcpClient};
/// use punctual_rustls::{Tls, TlsClient};
///
/// /// Reports the name that the server's certificate was checked against.
/// struct Probe(mpsc::Sender<Option<String>>);
///
/// impl Session for Probe {
///     fn on_open(&mut self, conn: &mut Connection<'_>) {
///         _ = self.0.send(conn.filter::<Tls>().and_then(|tls| tls.server_name().map(Into::into)));
///         conn.close();
///     }
///
///     fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
///         data.len()
///     }
/// }
///
/// let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
/// # let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
/// # let certificate = identity.cert.der().clone();
/// # let config = rustls::ServerConfig::builder_with_provider(provider.clone())
/// #     .with_safe_default_protocol_versions()?
/// #     .with_no_client_auth()
/// #     .with_single_cert(vec![certificate.clone()], identity.signing_key.into())?;
/// # let (tls, pool) = (punctual_rustls::TlsServer::new(config), punctual::Pool::new(1)?);
/// # let server = punctual::net::TcpServer::bind("127.0.0.1:0")?
/// #     .filter(move || tls.accept())
/// #     .serve(&pool, || Probe(mpsc::channel().0))?;
/// # let address = server.local_addr();
/// let mut roots = rustls::RootCertStore::empty();
/// roots.add(certificate)?;
/// let config = rustls::ClientConfig::builder_with_provider(provider)
///     .with_safe_default_protocol_versions()?
///     .with_root_certificates(roots)
///     .with_no_client_auth();
/// let tls = TlsClient::new(config, "localhost")?;
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// let (names, checked) = mpsc::channel();
/// let client = TcpClient::to(address)
///     .filter(move || tls.connect())
///     .connect(&mut event_loop, move || Probe(names.clone()));
/// client.on_done(&mut event_loop, |cx| cx.stop());
/// # event_loop.run_after(std::time::Duration::from_secs(30), |cx| cx.stop());
/// event_loop.run()?;
///
/// assert_eq!(checked.try_recv()?.as_deref(), Some("localhost"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct TlsClient {
    config: Arc<ClientConfig>,
    name: ServerName<'static>,
    handshakes: Handshakes,
}

impl TlsServer {
    /// Serves with `config`, which says which certificates, protocols and clients to accept.
    pub fn new(config: impl Into<Arc<ServerConfig>>) -> TlsServer {
        TlsServer::from_source(Source::Fixed(config.into()))
    }

    /// Serves each client with the configuration that `look_up` chooses, once its hello has arrived.
    ///
    /// `look_up` may block on a file, a database or another service. It runs on [threads of its
    /// own](LookUps), once for each connection, even one that would resume a session.
    ///
    /// | what it does | the client's alert | the session's close reason |
    /// | --- | --- | --- |
    /// | returns `Ok(None)` | `unrecognized_name` | `HandshakeFailed`, with `NotFound` and the name |
    /// | returns an error | `internal_error` | `HandshakeFailed`, with that error |
    /// | panics | none | `Panicked` |
    /// | never returns | none | `HandshakeFailed`, with `TimedOut`, a minute after `handshake_timeout` |
    ///
    /// Nothing can interrupt `look_up`, and it keeps its thread until it returns. So give whatever
    /// it waits for a time limit.
    ///
    /// The server name is the peer's text. rustls has checked that it is a DNS name and made it
    /// lower case, so it has only letters, digits, `-`, `_` and single dots, and starts with no dot.
    ///
    /// The library caches nothing. A client can resume only if its second configuration has the
    /// first one's `session_storage` or `ticketer`, so keep each name's configuration, or share those.
    ///
    /// A session resumes only under the name that it began with. Do not share either between two
    /// configurations for one name that check clients differently. The memory budget counts the hello, but
    /// not what `look_up` returns.
    ///
    /// A client that connects to an IP address gives no name. If a hello is not valid, or its records take
    /// 64 KiB or more, `look_up` is not called: the client gets an alert, and the handshake fails with
    /// `InvalidData`.
    ///
    /// Once all the threads are taken, quick look-ups wait behind slow ones. A move waits for the look-up,
    /// and so does the `on_close` of a client that has left. A shutdown waits until its grace period ends.
    ///
    /// # Examples
    ///
    /// ```
    /// use std::io::ErrorKind;
    /// use std::path::Path;
    /// use std::sync::Arc;
    /// use punctual_rustls::{TlsServer, with_pem_files};
    ///
    /// let provider = rustls::crypto::aws_lc_rs::default_provider();
    /// let builder = rustls::ServerConfig::builder_with_provider(provider.into())
    ///     .with_safe_default_protocol_versions()?
    ///     .with_no_client_auth();
    /// let tls = TlsServer::with_look_up(move |hello| {
    ///     let Some(name) = hello.server_name() else { return Ok(None) };
    ///     // A DNS name has no slash and is never "..", so the path stays in the folder.
    ///     let site = Path::new("sites").join(name);
    ///     match with_pem_files(builder.clone(), site.join("chain.pem"), site.join("key.pem")) {
    ///         Ok(config) => Ok(Some(Arc::new(config))),
    ///         Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
    ///         Err(error) => Err(error),
    ///     }
    /// });
    /// # Ok::<(), rustls::Error>(())
    /// ```
    pub fn with_look_up<F>(look_up: F) -> TlsServer
    where
        F: Fn(&ClientHello<'_>) -> io::Result<Option<Arc<ServerConfig>>> + Send + Sync + 'static,
    {
        TlsServer::from_source(Source::LookUp(LookUp(Arc::new(look_up))))
    }

    /// Runs its [look-ups](Self::with_look_up) on these threads, in place of those that the process
    /// shares.
    #[must_use]
    pub fn look_ups(self, look_ups: LookUps) -> TlsServer {
        TlsServer { look_ups, ..self }
    }

    /// Runs its handshakes on these threads, in place of those that the process shares.
    #[must_use]
    pub fn handshakes(self, handshakes: Handshakes) -> TlsServer {
        TlsServer { handshakes, ..self }
    }

    /// Makes the filter for one connection. This is quick: the work comes later, off the loop.
    pub fn accept(&self) -> Tls {
        let source = self.source().clone();
        let handshakes = self.handshakes.clone();
        match source {
            Source::Fixed(config) => Tls::server(config, handshakes),
            Source::LookUp(look_up) => {
                Tls::choosing_server(Chooser::new(look_up, self.look_ups.0.clone()), handshakes)
            }
        }
    }

    /// Uses `config` for new connections, as when a certificate has been renewed. Those that have
    /// been accepted keep theirs. If the server had a [look-up](Self::with_look_up), this replaces it.
    ///
    /// For clients to resume their earlier sessions, give it the old one's `session_storage` and `ticketer`.
    pub fn set_config(&self, config: impl Into<Arc<ServerConfig>>) {
        let mut source = Source::Fixed(config.into());
        std::mem::swap(&mut *self.source(), &mut source);
    }

    fn from_source(source: Source) -> TlsServer {
        TlsServer {
            source: Arc::new(Mutex::new(source)),
            handshakes: Handshakes::shared(),
            look_ups: LookUps::shared(),
        }
    }

    fn source(&self) -> MutexGuard<'_, Source> {
        self.source.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl TlsClient {
    /// Connects with `config`, to a server whose certificate must be valid for `server_name`.
    ///
    /// That is the host as you would give it to a `TcpClient`. A name may end in a dot, and an IPv6
    /// address may have brackets and a zone, as in `[fe80::1%eth0]`.
    ///
    /// # Errors
    ///
    /// Returns `InvalidInput` if `server_name` is neither a host name nor an IP address. It must
    /// not include a port.
    pub fn new(config: impl Into<Arc<ClientConfig>>, server_name: &str) -> io::Result<TlsClient> {
        let name = parse_host(server_name).ok_or_else(|| {
            let message = format!("{server_name:?} is neither a host name nor an IP address");
            io::Error::new(ErrorKind::InvalidInput, message)
        })?;
        Ok(TlsClient { config: config.into(), name, handshakes: Handshakes::shared() })
    }

    /// Runs its handshakes on these threads, in place of those that the process shares.
    #[must_use]
    pub fn handshakes(self, handshakes: Handshakes) -> TlsClient {
        TlsClient { handshakes, ..self }
    }

    /// Makes the filter for one connection. This is quick: the work comes later, off the loop.
    pub fn connect(&self) -> Tls {
        Tls::client(Arc::clone(&self.config), self.name.clone(), self.handshakes.clone())
    }
}

fn parse_host(host: &str) -> Option<ServerName<'static>> {
    let unbracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(host);
    let address = match unbracketed.split_once('%') {
        // A zone chooses one of this machine's interfaces, so no certificate has one.
        Some((address, zone)) if !zone.is_empty() && !zone.contains(':') => address,
        _ => unbracketed,
    };
    if let Ok(address) = address.parse::<Ipv6Addr>() {
        return Some(address.into());
    }
    // A final dot is for the resolver, and is in no certificate either.
    let undotted = host.strip_suffix('.').filter(|it| !it.ends_with('.')).unwrap_or(host);
    ServerName::try_from(undotted.to_owned()).ok()
}
