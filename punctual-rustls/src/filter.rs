//! TLS as a connection's filter.

use std::io;
use std::sync::Arc;
use std::{fmt, mem};

use punctual::BlockingPool;
use punctual::net::{Decoded, Filter};
use rustls::client::UnbufferedClientConnection;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::UnbufferedServerConnection;
use rustls::{
    ClientConfig, CommonState, Error, HandshakeKind, ProtocolVersion, ServerConfig,
    SupportedCipherSuite,
};

use crate::chooser::{Chooser, Progress};
use crate::engine::{Engine, Side, Then, extend_sparingly, invalid};
use crate::handshakes::Handshakes;
use crate::threads::Permit;
use crate::{hello, record};

/// One connection's TLS, made by [`TlsServer::accept`](crate::TlsServer::accept) or
/// [`TlsClient::connect`](crate::TlsClient::connect).
///
/// From `on_open` on, or `on_handshake` after STARTTLS, a session can read what was negotiated:
///
/// ```
/// fn speaks_http2(conn: &punctual::net::Connection<'_>) -> bool {
///     conn.filter::<punctual_rustls::Tls>().is_some_and(|tls| tls.alpn_protocol() == Some(b"h2"))
/// }
/// ```
///
/// When TLS fails, the session's `on_close` gets an `io::Error` that says why. If the cause is a
/// [`rustls::Error`], `downcast` gives it. A stream that ends without `close_notify` is
/// [`Truncated`](punctual::net::CloseReason::Truncated), and never reaches `on_eof`.
///
/// That close comes after the session's work is done and its queued output is sent. A peer may send
/// `close_notify` and leave without waiting for ours. The reason is then `PeerClosed`, or `Closed` if the
/// session closed first, unless output that a send had accepted can no longer be written. This side sends
/// no `close_notify` if it ends by `abort`, a timeout, a limit or the drop of its loop, without having
/// closed first.
///
/// The send queue holds plaintext, which the loop encrypts 16 KiB at a time as the socket accepts it. An
/// idle connection owns no buffer, apart from session tickets that have yet to be sent. Keying material
/// cannot be exported.
///
/// If a damaged record arrives after this side has sent `close_notify`, rustls 0.23.49 fails one of its own
/// debug assertions, and panics. A build without debug assertions closes with `Error`.
pub struct Tls {
    stage: Stage,
    server_name: Option<Box<str>>,
    /// The records of a client's hello, until it has been answered. A server reads the hello a second time,
    /// since the engine does not give the name in it.
    hello: Option<Vec<u8>>,
    handshakes: Handshakes,
    admission: Admission,
}

/// The engine is made off the loop, since a client's makes its key shares then.
#[allow(clippy::large_enum_variant, reason = "a filter is boxed already")]
enum Stage {
    /// A server has yet to learn which configuration to use.
    Choosing(Chooser),
    /// It has one, and has yet to give the engine the records of the hello.
    Chosen(Arc<ServerConfig>, Vec<u8>),
    Accepting(Arc<ServerConfig>),
    Connecting(Arc<ClientConfig>, ServerName<'static>),
    Running(Engine),
}

/// Until a handshake has sent something to its peer, each of its jobs needs a permit.
enum Admission {
    Needed,
    Granted(#[allow(dead_code, reason = "it is given back when dropped")] Permit),
    Past,
}

impl Tls {
    pub(crate) fn server(config: Arc<ServerConfig>, handshakes: Handshakes) -> Tls {
        Tls::server_at(Stage::Accepting(config), handshakes)
    }

    pub(crate) fn choosing_server(chooser: Chooser, handshakes: Handshakes) -> Tls {
        Tls::server_at(Stage::Choosing(chooser), handshakes)
    }

    fn server_at(stage: Stage, handshakes: Handshakes) -> Tls {
        Tls {
            stage,
            server_name: None,
            hello: Some(Vec::new()),
            handshakes,
            admission: Admission::Needed,
        }
    }

    pub(crate) fn client(
        config: Arc<ClientConfig>,
        name: ServerName<'static>,
        handshakes: Handshakes,
    ) -> Tls {
        let server_name = Some(name.to_str().into());
        let stage = Stage::Connecting(config, name);
        Tls { stage, server_name, hello: None, handshakes, admission: Admission::Needed }
    }

    /// On a server, the name that the client asked for (SNI), if it gave one. On a client, the name
    /// that the server's certificate was checked against.
    pub fn server_name(&self) -> Option<&str> {
        self.server_name.as_deref()
    }

    /// The application protocol that was agreed (ALPN), if any.
    pub fn alpn_protocol(&self) -> Option<&[u8]> {
        self.state()?.alpn_protocol()
    }

    /// The peer's certificates, its own first. It is empty for a client that gave none.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        self.state().and_then(CommonState::peer_certificates).unwrap_or_default()
    }

    /// The version of TLS, once it has been agreed.
    pub fn protocol_version(&self) -> Option<ProtocolVersion> {
        self.state()?.protocol_version()
    }

    /// The cipher suite, once it has been agreed.
    pub fn cipher_suite(&self) -> Option<SupportedCipherSuite> {
        self.state()?.negotiated_cipher_suite()
    }

    /// Whether the handshake resumed an earlier session.
    pub fn is_resumed(&self) -> bool {
        self.state().and_then(CommonState::handshake_kind) == Some(HandshakeKind::Resumed)
    }

    #[inline]
    fn state(&self) -> Option<&CommonState> {
        match &self.stage {
            Stage::Running(engine) => Some(engine.state()),
            _ => None,
        }
    }

    #[inline]
    fn engine(&mut self) -> io::Result<&mut Engine> {
        match &mut self.stage {
            Stage::Running(engine) => Ok(engine),
            _ => Err(invalid(Error::HandshakeNotComplete)),
        }
    }

    /// How much of `input` the engine is to be given next. A client starts from nothing, and a server
    /// that has chosen from the hello that it holds.
    #[inline]
    fn next_record(&self, input: &[u8]) -> io::Result<Option<usize>> {
        match self.stage {
            Stage::Connecting(..) | Stage::Chosen(..) => Ok(Some(0)),
            _ => record::first(input),
        }
    }

    /// Does nothing once the configuration is known.
    #[cold]
    fn choose(&mut self, input: &[u8], out: &mut Decoded) -> io::Result<usize> {
        let Stage::Choosing(chooser) = &mut self.stage else { return Ok(0) };
        match chooser.decode(input, &mut out.reply)? {
            Progress::Used(used) => Ok(used),
            Progress::Chosen { used, config, hello } => {
                self.stage = Stage::Chosen(config, hello);
                Ok(used)
            }
        }
    }

    #[cold]
    fn shake_hands(&mut self, record: &mut [u8], out: &mut Decoded) -> io::Result<()> {
        if let Stage::Chosen(config, hello) = &mut self.stage {
            let mut hello = mem::take(hello);
            self.stage = Stage::Accepting(Arc::clone(config));
            return self.shake_hands(&mut hello, out);
        }
        self.start_engine()?;
        if let Some(hello) = &mut self.hello {
            extend_sparingly(hello, record);
        }
        let admission = mem::replace(&mut self.admission, Admission::Past);
        let reply_len = out.reply.len();
        self.engine()?.receive_handshake(record, out)?;
        let has_answered = out.reply.len() > reply_len;
        if !has_answered && !matches!(admission, Admission::Past) {
            self.admission = Admission::Needed;
        }
        if let Some(hello) = self.hello.take_if(|_| has_answered) {
            self.server_name = server_name_in(&hello);
        }
        Ok(())
    }

    /// Does nothing if the engine is running, or a look-up comes first.
    fn start_engine(&mut self) -> io::Result<()> {
        let side = match &self.stage {
            Stage::Accepting(config) => {
                UnbufferedServerConnection::new(Arc::clone(config)).map(Side::Server)
            }
            Stage::Connecting(config, name) => {
                UnbufferedClientConnection::new(Arc::clone(config), name.clone()).map(Side::Client)
            }
            Stage::Choosing(_) | Stage::Chosen(..) | Stage::Running(_) => return Ok(()),
        };
        self.stage = Stage::Running(Engine::new(side.map_err(invalid)?));
        Ok(())
    }

    /// Has the engine answer a bad header with an alert. Its error is ignored, since ours says more.
    #[cold]
    fn send_alert(&mut self, input: &mut [u8], out: &mut Decoded) {
        if self.start_engine().is_ok()
            && let Ok(engine) = self.engine()
            && !engine.has_sent_close_notify()
        {
            _ = engine.receive(record::header(input), out);
        }
    }
}

/// The name that a client asks for, in the records of a hello that the engine has accepted.
fn server_name_in(records: &[u8]) -> Option<Box<str>> {
    let accepted = hello::parse(records, &mut Vec::new()).ok()?;
    accepted.client_hello().server_name().map(Into::into)
}

impl Filter for Tls {
    #[inline]
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        if let Stage::Choosing(_) = self.stage {
            return self.choose(input, out);
        }
        let len = match self.next_record(input) {
            Ok(Some(len)) => len,
            Ok(None) => return Ok(0),
            Err(error) => {
                self.send_alert(input, out);
                return Err(error);
            }
        };
        if self.is_handshaking() {
            self.shake_hands(&mut input[..len], out)?;
        } else {
            self.engine()?.receive(&mut input[..len], out)?;
        }
        Ok(len)
    }

    #[inline]
    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        self.engine()?.send(Then::Encrypt(data), wire)
    }

    fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        self.engine()?.send(Then::SendCloseNotify, wire)
    }

    /// Only `close_notify` ends the stream.
    fn may_end(&self, _: &[u8]) -> bool {
        false
    }

    #[inline]
    fn is_handshaking(&self) -> bool {
        self.state().is_none_or(CommonState::is_handshaking)
    }

    /// Part of a record, or bytes that are not TLS, cost no job.
    #[inline]
    fn offload(&mut self, input: &[u8]) -> io::Result<Option<BlockingPool>> {
        if let Stage::Choosing(chooser) = &mut self.stage {
            return Ok(chooser.offload(input));
        }
        if !self.is_handshaking() || !matches!(self.next_record(input), Ok(Some(_))) {
            return Ok(None);
        }
        if let Admission::Needed = self.admission {
            self.admission = Admission::Granted(self.handshakes.0.admit()?);
        }
        Ok(Some(self.handshakes.0.pool()))
    }

    #[inline]
    fn held_input(&self) -> usize {
        match &self.stage {
            Stage::Running(engine) => engine.held() + self.hello.as_ref().map_or(0, Vec::capacity),
            Stage::Choosing(chooser) => chooser.held(),
            Stage::Chosen(_, hello) => hello.capacity(),
            Stage::Accepting(_) | Stage::Connecting(..) => 0,
        }
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("server_name", &self.server_name())
            .field("protocol_version", &self.protocol_version())
            .finish_non_exhaustive()
    }
}
