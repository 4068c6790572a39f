//! What a request and a response have in common: finding the end of the head, and reading and writing headers.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

/// The most bytes in a request's or a response's head.
const MAX_HEAD: usize = 16 << 10;
/// The most headers in it.
pub(super) const MAX_HEADERS: usize = 100;

/// Why the peer's bytes are not a head.
#[derive(Clone, Copy)]
pub(super) enum BadHead {
    Malformed,
    TooLarge,
}

/// Looks for the empty line that ends a head. It scans each byte once, however many reads the head takes.
#[derive(Default)]
pub(super) struct Scanner {
    scanned: usize,
}

impl Scanner {
    /// Returns the head, once it is whole. `input` is all that has arrived, and must begin with `prefix`.
    pub(super) fn find<'i>(
        &mut self,
        input: &'i [u8],
        prefix: &[u8],
    ) -> Result<Option<&'i [u8]>, BadHead> {
        if !prefix.starts_with(&input[..input.len().min(prefix.len())]) {
            return Err(BadHead::Malformed);
        }
        let end = input.len().min(MAX_HEAD);
        for last in self.scanned..end {
            // httparse lets a line end without its carriage return.
            let head = &input[..=last];
            if input[last] == b'\n' && (head.ends_with(b"\n\r\n") || head.ends_with(b"\n\n")) {
                return Ok(Some(head));
            }
        }
        self.scanned = end;
        if end == MAX_HEAD { Err(BadHead::TooLarge) } else { Ok(None) }
    }
}

/// Checks the result of parsing a whole head.
pub(super) fn check_parsed(result: httparse::Result<usize>) -> Result<(), BadHead> {
    match result {
        Ok(httparse::Status::Complete(_)) => Ok(()),
        Err(httparse::Error::TooManyHeaders) => Err(BadHead::TooLarge),
        _ => Err(BadHead::Malformed),
    }
}

pub(super) fn header_map(parsed: &[httparse::Header<'_>]) -> Result<HeaderMap, BadHead> {
    let mut headers = HeaderMap::with_capacity(parsed.len());
    for header in parsed {
        let name = HeaderName::try_from(header.name).map_err(|_| BadHead::Malformed)?;
        let value = HeaderValue::try_from(header.value).map_err(|_| BadHead::Malformed)?;
        headers.append(name, value);
    }
    Ok(headers)
}

/// The value of a header that appears exactly once.
pub(super) fn only_value(headers: &HeaderMap, name: HeaderName) -> Option<&HeaderValue> {
    let mut values = headers.get_all(name).into_iter();
    values.next().filter(|_| values.next().is_none())
}

/// The items of a header that is a list, over all its lines.
pub(super) fn items(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &str> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn has_item(headers: &HeaderMap, name: HeaderName, wanted: &str) -> bool {
    items(headers, name).any(|item| item.eq_ignore_ascii_case(wanted))
}

/// Whether a header belongs to the handshake itself, so that a user's would corrupt it.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    let framing = [header::CONTENT_LENGTH, header::TRANSFER_ENCODING];
    let upgrade = [header::CONNECTION, header::HOST, header::UPGRADE];
    framing.contains(name) || upgrade.contains(name) || name.as_str().starts_with("sec-websocket-")
}

/// Joins a head's own `lines`, the user's headers and the empty line. The types of a header's name and value
/// admit no line break.
pub(super) fn write(lines: String, headers: &HeaderMap) -> Vec<u8> {
    let mut head = lines.into_bytes();
    for (name, value) in headers {
        head.extend_from_slice(name.as_str().as_bytes());
        head.extend_from_slice(b": ");
        head.extend_from_slice(value.as_bytes());
        head.extend_from_slice(b"\r\n");
    }
    head.extend_from_slice(b"\r\n");
    head
}
