//! What a session is told about the opening handshake.

use http::header::{self, HeaderMap};
use http::uri::PathAndQuery;

use super::head;

/// The opening handshake: the request's path, and the headers that the peer sent.
///
/// It is only lent to the session, so that an open connection keeps none of it.
#[derive(Clone, Debug)]
pub struct Upgrade {
    pub(super) target: PathAndQuery,
    pub(super) headers: HeaderMap,
    pub(super) protocol: Option<String>,
}

impl Upgrade {
    /// The request's path, such as `/rooms/7`. Escapes such as `%20` are not decoded.
    pub fn path(&self) -> &str {
        self.target.path()
    }

    /// What follows the `?` in the request, if it has one. It is not decoded either.
    pub fn query(&self) -> Option<&str> {
        self.target.query()
    }

    /// The request's headers on a server, and the response's on a client.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
    }

    /// The subprotocols that the peer named, with the one that it prefers first.
    pub fn offered_protocols(&self) -> impl Iterator<Item = &str> {
        head::items(&self.headers, header::SEC_WEBSOCKET_PROTOCOL)
    }

    /// The subprotocol that the server has chosen. In `on_request` there is none yet.
    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }
}
