//! A server's decision about a request.

use http::StatusCode;
use http::header::{HeaderMap, HeaderName, HeaderValue};

/// What [`WsSession::on_request`](crate::WsSession::on_request) decides.
#[derive(Clone, Debug)]
#[must_use]
pub struct Answer {
    pub(super) decision: Decision,
    pub(super) headers: HeaderMap,
}

#[derive(Clone, Debug)]
pub(super) enum Decision {
    Accept { protocol: Option<String> },
    Refuse(StatusCode),
}

impl Answer {
    /// Opens the WebSocket, with no subprotocol.
    pub fn accept() -> Answer {
        Answer::new(Decision::Accept { protocol: None })
    }

    /// Opens the WebSocket with one of the [offered subprotocols](crate::Upgrade::offered_protocols).
    ///
    /// If the client did not offer it, the client gets status 500, and the session closes with `BadUpgrade`.
    pub fn accept_protocol(protocol: impl Into<String>) -> Answer {
        Answer::new(Decision::Accept { protocol: Some(protocol.into()) })
    }

    /// Responds with `status` and no body, and closes the connection.
    ///
    /// A status below 200 cannot end a request, and is treated like a subprotocol that was not offered.
    pub fn refuse(status: StatusCode) -> Answer {
        Answer::new(Decision::Refuse(status))
    }

    /// Adds a header to the response, such as `Set-Cookie` or `WWW-Authenticate`.
    ///
    /// These belong to the handshake: `Connection`, `Upgrade`, `Host`, `Content-Length`,
    /// `Transfer-Encoding`, and any that begins with `Sec-WebSocket-`.
    /// Adding one is treated like a subprotocol that was not offered.
    pub fn header(mut self, name: HeaderName, value: HeaderValue) -> Answer {
        self.headers.append(name, value);
        self
    }

    fn new(decision: Decision) -> Answer {
        Answer { decision, headers: HeaderMap::new() }
    }
}
