//! The client's half: making a request, and checking the response (RFC 6455, section 4.1).

use std::io;
use std::sync::Arc;

use http::StatusCode;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::uri::{Authority, PathAndQuery};
use tungstenite::handshake::client::generate_key;
use tungstenite::handshake::derive_accept_key;

use super::head::{self, BadHead, MAX_HEADERS, Scanner};
use super::upgrade::Upgrade;
use crate::close_reason::WsCloseReason;

/// What a client asks for on each of its connections. Every part has been checked, so none can break a line.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    host: Authority,
    target: PathAndQuery,
    protocols: Vec<String>,
    headers: HeaderMap,
}

/// A client that is waiting for the response.
pub(crate) struct Handshake {
    request: Arc<Request>,
    key: String,
    scanner: Scanner,
}

impl Request {
    pub(crate) fn new(host: &str, path: &str) -> io::Result<Request> {
        let authority = Authority::try_from(host).ok().filter(|_| !host.contains('@'));
        let authority = authority.ok_or_else(|| invalid(host, "a host with an optional port"))?;
        let is_path = path.starts_with('/') && path.is_ascii() && !path.contains('#');
        let target = PathAndQuery::try_from(path).ok().filter(|_| is_path);
        let target = target.ok_or_else(|| invalid(path, "a URL's path with an optional query"))?;
        Ok(Request { host: authority, target, protocols: Vec::new(), headers: HeaderMap::new() })
    }

    pub(crate) fn add_protocol(&mut self, name: &str) -> io::Result<()> {
        // A subprotocol's name is an HTTP token, as a header's is.
        HeaderName::try_from(name).map_err(|_| invalid(name, "a subprotocol's name"))?;
        if !self.protocols.iter().any(|offered| offered == name) {
            self.protocols.push(name.to_owned());
        }
        Ok(())
    }

    pub(crate) fn add_header(&mut self, name: &str, value: &str) -> io::Result<()> {
        let checked = HeaderName::try_from(name).ok().filter(|name| !head::is_reserved(name));
        let checked = checked.ok_or_else(|| invalid(name, "a header that you may set"))?;
        // The value may be a secret, so neither the error nor `Debug` shows it.
        let mut value = HeaderValue::try_from(value).map_err(|_| {
            let text = format!("the value of the header {name:?} has a control character");
            io::Error::new(io::ErrorKind::InvalidInput, text)
        })?;
        value.set_sensitive(true);
        self.headers.append(checked, value);
        Ok(())
    }
}

impl Handshake {
    pub(crate) fn new(request: Arc<Request>) -> Handshake {
        Handshake { request, key: generate_key(), scanner: Scanner::default() }
    }

    pub(crate) fn request(&self) -> Vec<u8> {
        let Request { host, target, protocols, headers } = &*self.request;
        let mut lines = format!(
            "GET {target} HTTP/1.1\r\n\
             Host: {host}\r\n\
             Upgrade: websocket\r\n\
             Connection: Upgrade\r\n\
             Sec-WebSocket-Version: 13\r\n\
             Sec-WebSocket-Key: {}\r\n",
            self.key
        );
        if !protocols.is_empty() {
            lines += &format!("Sec-WebSocket-Protocol: {}\r\n", protocols.join(", "));
        }
        head::write(lines, headers)
    }

    /// Returns the response and its length, once all of it is in `input`.
    pub(crate) fn read(&mut self, input: &[u8]) -> Result<Option<(Upgrade, usize)>, WsCloseReason> {
        let Some(head) = self.scanner.find(input, b"HTTP/1.")? else { return Ok(None) };
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Response::new(&mut slots);
        head::check_parsed(parsed.parse(head))?;
        let status = parsed.code.and_then(|code| StatusCode::from_u16(code).ok());
        let status = status.ok_or(BadHead::Malformed)?;
        let headers = head::header_map(parsed.headers)?;
        if status != StatusCode::SWITCHING_PROTOCOLS {
            return Err(WsCloseReason::Refused { status, headers: Box::new(headers) });
        }
        self.check_headers(&headers).map_err(WsCloseReason::BadUpgrade)?;
        let protocol = self.chosen_protocol(&headers).map_err(WsCloseReason::BadUpgrade)?;
        let upgrade = Upgrade { target: self.request.target.clone(), headers, protocol };
        Ok(Some((upgrade, head.len())))
    }

    fn check_headers(&self, headers: &HeaderMap) -> Result<(), &'static str> {
        let upgrade = head::only_value(headers, header::UPGRADE);
        if !upgrade.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            return Err("the response lacks \"Upgrade: websocket\"");
        }
        if !head::has_item(headers, header::CONNECTION, "upgrade") {
            return Err("the response lacks \"Connection: Upgrade\"");
        }
        let accept_key = head::only_value(headers, header::SEC_WEBSOCKET_ACCEPT);
        if accept_key.is_none_or(|key| *key != derive_accept_key(self.key.as_bytes())) {
            return Err("the response's Sec-WebSocket-Accept does not match the key");
        }
        if headers.get_all(header::SEC_WEBSOCKET_EXTENSIONS).iter().any(|it| !it.is_empty()) {
            return Err("the server chose an extension that was not offered");
        }
        Ok(())
    }

    fn chosen_protocol(&self, headers: &HeaderMap) -> Result<Option<String>, &'static str> {
        if !headers.contains_key(header::SEC_WEBSOCKET_PROTOCOL) {
            return Ok(None);
        }
        let chosen = head::only_value(headers, header::SEC_WEBSOCKET_PROTOCOL);
        let mut offered = self.request.protocols.iter();
        match offered.find(|&name| chosen.is_some_and(|chosen| chosen == name)) {
            Some(name) => Ok(Some(name.clone())),
            None => Err("the server chose a subprotocol that was not offered"),
        }
    }
}

impl From<BadHead> for WsCloseReason {
    fn from(bad: BadHead) -> WsCloseReason {
        WsCloseReason::BadUpgrade(match bad {
            BadHead::Malformed => "the response is not well-formed HTTP",
            BadHead::TooLarge => "the response has over 16 KiB or 100 headers",
        })
    }
}

fn invalid(text: &str, expected: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, format!("{text:?} is not {expected}"))
}
