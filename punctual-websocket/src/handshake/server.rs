//! The server's half: checking a request, and responding (RFC 6455, section 4.2).

use http::header::{self, HeaderMap};
use http::{StatusCode, Uri};
use tungstenite::handshake::derive_accept_key;

use super::answer::{Answer, Decision};
use super::head::{self, BadHead, MAX_HEADERS, Scanner};
use super::upgrade::Upgrade;
use crate::close_reason::WsCloseReason;

/// A server that is waiting for the request.
#[derive(Default)]
pub(crate) struct Handshake(Scanner);

/// A valid request.
pub(crate) struct Request {
    pub(crate) upgrade: Upgrade,
    /// How many bytes of the input it took.
    pub(crate) len: usize,
    accept_key: String,
}

/// A response that ends the connection.
pub(crate) struct Refusal {
    pub(crate) response: Vec<u8>,
    pub(crate) reason: WsCloseReason,
}

impl Handshake {
    /// Returns the request, once all of it is in `input`.
    pub(crate) fn read(&mut self, input: &[u8]) -> Result<Option<Request>, Refusal> {
        let Some(head) = self.0.find(input, b"GET ")? else { return Ok(None) };
        let mut slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut slots);
        head::check_parsed(parsed.parse(head))?;
        if parsed.version != Some(1) {
            return Err(bad_request("the request is not HTTP/1.1"));
        }
        let uri = parsed.path.and_then(|target| Uri::try_from(target).ok());
        let target = uri.and_then(|uri| uri.into_parts().path_and_query);
        let Some(target) = target.filter(|target| target.path().starts_with('/')) else {
            return Err(bad_request("the request's target is not a path"));
        };
        let headers = head::header_map(parsed.headers)?;
        let accept_key = derive_accept_key(check_headers(&headers)?);
        let upgrade = Upgrade { target, headers, protocol: None };
        Ok(Some(Request { upgrade, len: head.len(), accept_key }))
    }
}

impl Request {
    /// Returns the response that opens the WebSocket, unless the session has refused.
    pub(crate) fn respond(&mut self, answer: Answer) -> Result<Vec<u8>, Refusal> {
        if answer.headers.keys().any(head::is_reserved) {
            return Err(server_error("the session added a header that belongs to the handshake"));
        }
        let protocol = match answer.decision {
            Decision::Accept { protocol } => protocol,
            Decision::Refuse(status) if status.is_informational() => {
                return Err(server_error("the session refused with a status below 200"));
            }
            Decision::Refuse(status) => {
                let response = closing_response(status, &answer.headers);
                let reason = WsCloseReason::Refused { status, headers: Box::new(answer.headers) };
                return Err(Refusal { response, reason });
            }
        };
        let mut lines = format!(
            "HTTP/1.1 101 Switching Protocols\r\n\
             Upgrade: websocket\r\n\
             Connection: Upgrade\r\n\
             Sec-WebSocket-Accept: {}\r\n",
            self.accept_key
        );
        if let Some(protocol) = &protocol {
            // An offered name came out of a header, so it is safe to put in one.
            if !self.upgrade.offered_protocols().any(|offered| offered == protocol) {
                return Err(server_error("the session chose a subprotocol that was not offered"));
            }
            lines += &format!("Sec-WebSocket-Protocol: {protocol}\r\n");
        }
        self.upgrade.protocol = protocol;
        Ok(head::write(lines, &answer.headers))
    }
}

impl Refusal {
    pub(crate) fn timeout() -> Refusal {
        let response = closing_response(StatusCode::REQUEST_TIMEOUT, &HeaderMap::new());
        Refusal { response, reason: WsCloseReason::UpgradeTimeout }
    }

    fn bad_upgrade(status: StatusCode, cause: &'static str) -> Refusal {
        let response = closing_response(status, &HeaderMap::new());
        Refusal { response, reason: WsCloseReason::BadUpgrade(cause) }
    }
}

impl From<BadHead> for Refusal {
    fn from(bad: BadHead) -> Refusal {
        match bad {
            BadHead::Malformed => bad_request("the request is not a well-formed HTTP GET"),
            BadHead::TooLarge => Refusal::bad_upgrade(
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
                "the request has over 16 KiB or 100 headers",
            ),
        }
    }
}

/// Returns the client's key.
fn check_headers(headers: &HeaderMap) -> Result<&[u8], Refusal> {
    if head::only_value(headers, header::HOST).is_none() {
        return Err(bad_request("the request must have one Host header"));
    }
    if !head::has_item(headers, header::UPGRADE, "websocket") {
        return Err(bad_request("the request lacks \"Upgrade: websocket\""));
    }
    if !head::has_item(headers, header::CONNECTION, "upgrade") {
        return Err(bad_request("the request lacks \"Connection: Upgrade\""));
    }
    let Some(version) = head::only_value(headers, header::SEC_WEBSOCKET_VERSION) else {
        return Err(bad_request("the request must have one Sec-WebSocket-Version header"));
    };
    if version != "13" {
        let cause = "the request's Sec-WebSocket-Version is not 13";
        return Err(Refusal::bad_upgrade(StatusCode::UPGRADE_REQUIRED, cause));
    }
    match head::only_value(headers, header::SEC_WEBSOCKET_KEY) {
        Some(key) if is_key(key.as_bytes()) => Ok(key.as_bytes()),
        _ => Err(bad_request("the request must have one Sec-WebSocket-Key, of 16 bytes in base64")),
    }
}

/// A strict decoder would refuse the RFC's own example, whose last digit has spare bits set.
fn is_key(key: &[u8]) -> bool {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    key.strip_suffix(b"==").is_some_and(|digits| digits.len() == 22 && digits.iter().all(is_digit))
}

fn bad_request(cause: &'static str) -> Refusal {
    Refusal::bad_upgrade(StatusCode::BAD_REQUEST, cause)
}

fn server_error(cause: &'static str) -> Refusal {
    Refusal::bad_upgrade(StatusCode::INTERNAL_SERVER_ERROR, cause)
}

fn closing_response(status: StatusCode, headers: &HeaderMap) -> Vec<u8> {
    let phrase = status.canonical_reason().unwrap_or_default();
    let mut lines = format!("HTTP/1.1 {} {phrase}\r\n", status.as_str());
    // HTTP requires a 426 to name the protocol, and RFC 6455 requires the versions that we speak.
    lines += match status {
        StatusCode::UPGRADE_REQUIRED => "Upgrade: websocket\r\nConnection: Upgrade, close\r\n",
        _ => "Connection: close\r\n",
    };
    if let StatusCode::BAD_REQUEST | StatusCode::UPGRADE_REQUIRED = status {
        lines += "Sec-WebSocket-Version: 13\r\n";
    }
    lines += "Content-Length: 0\r\n";
    head::write(lines, headers)
}
