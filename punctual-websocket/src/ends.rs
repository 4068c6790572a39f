//! The settings of a server and of a client, which make a TCP session out of a WebSocket session.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use punctual::net::TcpServer;

use crate::handshake::client::Request;
use crate::limits::Limits;
use crate::socket::{WebSocket, WsAdapter, WsSession};

/// The server's end of WebSockets. Call [`accept`](Self::accept) in a TCP server's session factory.
///
/// Everything about the connection, such as TLS, the send limit and the memory budget, is set on the
/// [TCP builder](punctual::net::TcpServerBuilder). Do not give that a framing.
///
/// There is no compression: a client that offers it goes on without. A request that is not a valid upgrade
/// never reaches `on_request`. The session gets only `on_close`, with the cause.
///
/// | the request | status |
/// | --- | --- |
/// | is not an HTTP/1.1 `GET`, or lacks a valid `Host`, `Upgrade`, `Connection`, key or version | 400 |
/// | has a version other than 13 | 426, with `Sec-WebSocket-Version: 13` |
/// | has over 16 KiB or 100 headers | 431 |
/// | is not whole within the upgrade timeout | 408 |
#[derive(Clone, Copy, Debug, Default)]
pub struct WsServer {
    limits: Limits,
}

/// The client's end of WebSockets. Call [`connect`](Self::connect) in a TCP client's session factory.
///
/// The [TCP builder](punctual::net::TcpClientBuilder) says where to connect, whether to use TLS, and whether
/// to reconnect. Do not give it a framing.
///
/// Output is masked 16 KiB at a time, as the socket accepts it. The keys come from a secure generator. They
/// change no size or time, so a simulation's seed still gives the same run.
#[derive(Clone, Debug)]
pub struct WsClient {
    limits: Limits,
    request: Arc<Request>,
}

/// The setters that both ends have.
macro_rules! limit_setters {
    () => {
        /// The most bytes in a message from the peer, over all its fragments. The default is 1 MiB.
        ///
        /// A frame that would pass it is refused as soon as its header arrives.
        #[must_use]
        pub fn message_limit(mut self, bytes: usize) -> Self {
            self.limits.message_limit = bytes;
            self
        }

        /// How long the peer has for its half of the upgrade, after any TLS handshake. The default is 10 s.
        #[must_use]
        pub fn upgrade_timeout(mut self, timeout: Duration) -> Self {
            self.limits.upgrade_timeout = timeout;
            self
        }

        /// A peer that has been silent for this long gets a ping, and is dropped if it stays silent for as
        /// long again. The default is 30 s, and `Duration::MAX` turns pings off.
        ///
        /// The clock stops while reading is paused. A peer is not dropped while output is queued for it,
        /// since the send timeout covers that. One that is dropped gets a reset.
        ///
        /// The timer for pings keeps a simulation's `run_until_idle` from ending, unless they are off.
        #[must_use]
        pub fn ping_interval(mut self, interval: Duration) -> Self {
            self.limits.ping_interval = interval;
            self
        }

        /// How long the peer has to finish the closing handshake. The default is 5 s.
        ///
        /// It starts again if output is still queued, since the peer cannot have seen the close frame.
        #[must_use]
        pub fn close_timeout(mut self, timeout: Duration) -> Self {
            self.limits.close_timeout = timeout;
            self
        }
    };
}

impl WsServer {
    /// A server with the default limits.
    pub fn new() -> WsServer {
        WsServer::default()
    }

    limit_setters!();

    /// Returns a TCP session that waits for an upgrade request, and then runs `session`.
    pub fn accept<S: WsSession>(&self, session: S) -> WsAdapter<S> {
        WsAdapter::server(session, self.limits)
    }

    /// Calls `f` with each of `server`'s sessions that has had `on_open`, on its own loop, as
    /// [`TcpServer::for_each_session`] does.
    pub fn for_each_session<S: WsSession>(
        server: &TcpServer,
        f: impl Fn(&mut S, &mut WebSocket<'_, '_>) + Send + Sync + 'static,
    ) {
        server.for_each_session(move |adapter: &mut WsAdapter<S>, conn| {
            adapter.with_session(conn, &f);
        });
    }
}

impl WsClient {
    /// A client that asks for `path`, such as `/rooms/7?name=ada`. `host` is for the `Host` header: the
    /// server's name, and its port unless that is the scheme's default.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if either could not be that part of a URL. Nothing is escaped for you.
    pub fn new(host: &str, path: &str) -> io::Result<WsClient> {
        Ok(WsClient { limits: Limits::default(), request: Arc::new(Request::new(host, path)?) })
    }

    /// Offers a subprotocol. Offer the one that you prefer first. The server may choose none.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if `name` is not an HTTP token.
    pub fn offer_protocol(mut self, name: &str) -> io::Result<WsClient> {
        Arc::make_mut(&mut self.request).add_protocol(name)?;
        Ok(self)
    }

    /// Adds a header to the request, such as `Origin` or `Authorization`.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if the name or the value is not valid in HTTP, as a line break is not, or if the header
    /// [belongs to the handshake](crate::Answer::header).
    pub fn header(mut self, name: &str, value: &str) -> io::Result<WsClient> {
        Arc::make_mut(&mut self.request).add_header(name, value)?;
        Ok(self)
    }

    limit_setters!();

    /// Returns a TCP session that asks for an upgrade, and then runs `session`.
    pub fn connect<S: WsSession>(&self, session: S) -> WsAdapter<S> {
        WsAdapter::client(session, self.limits, Arc::clone(&self.request))
    }
}
