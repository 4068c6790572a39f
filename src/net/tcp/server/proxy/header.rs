//! Taking a PROXY header from a stream, and not a byte more.
//!
//! The reader peeks, and then reads only what it has seen to be the header's. The `proxy-header` crate
//! decodes the fields. This file finds the header's end, because that crate has no size limit, lets any byte
//! follow `PROXY`, and waits for more input after some lines that are already invalid.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use proxy_header::{ParseConfig, ProxyHeader};

use crate::net::is_transient;
use crate::net::tcp::transport::Stream;

const V1_SIGNATURE: &[u8] = b"PROXY ";
/// The protocol's own limit, with the line ending.
const V1_MAX_LEN: usize = 107;

const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The signature, the command, the family, and two bytes for the length of the rest.
const V2_FIXED_LEN: usize = 16;
/// The protocol allows 64 KiB, which would be too much for every connection to hold.
const V2_MAX_LEN: usize = 4_096;

/// What a header says.
pub(super) struct Header {
    /// `None` if the proxy speaks for itself, as in a health check, or if its client has no IP address.
    pub(super) client: Option<SocketAddr>,
}

#[derive(Default)]
pub(super) struct HeaderReader {
    /// The start of a header that is arriving in pieces. If it were left in the socket, the socket would stay
    /// readable, and the loop would spin.
    taken: Vec<u8>,
}

impl HeaderReader {
    /// Takes what has arrived of the header. Returns `None` if more must come.
    pub(super) fn read(&mut self, stream: &Stream) -> io::Result<Option<Header>> {
        let mut buffer = [0; V2_MAX_LEN];
        let start = self.taken.len();
        buffer[..start].copy_from_slice(&self.taken);
        let seen = match stream.peek_into(&mut buffer[start..]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => start + len,
            Err(error) if is_transient(&error) => return Ok(None),
            Err(error) => return Err(error),
        };

        let header_len = len_of_header(&buffer[..seen])?;
        let wanted = header_len.map_or(seen, |len| len.min(seen));
        let end = match stream.read(&mut buffer[start..wanted]) {
            Ok(len) => start + len,
            Err(error) if is_transient(&error) => return Ok(None),
            Err(error) => return Err(error),
        };
        if header_len == Some(end) {
            return decode(&buffer[..end]).map(Some);
        }
        self.taken = buffer[..end].to_vec();
        Ok(None)
    }
}

/// The length of the header that `bytes` begin, or `None` if they are too few to tell.
fn len_of_header(bytes: &[u8]) -> io::Result<Option<usize>> {
    let may_start_with = |signature: &[u8]| bytes.iter().zip(signature).all(|(a, b)| a == b);
    if may_start_with(V1_SIGNATURE) {
        match bytes.iter().take(V1_MAX_LEN).position(|&byte| byte == b'\n') {
            Some(last) => Ok(Some(last + 1)),
            None if bytes.len() < V1_MAX_LEN => Ok(None),
            None => Err(invalid("the header's line is too long")),
        }
    } else if may_start_with(V2_SIGNATURE) {
        let Some(&[.., high, low]) = bytes.first_chunk::<V2_FIXED_LEN>() else { return Ok(None) };
        let len = V2_FIXED_LEN + usize::from(u16::from_be_bytes([high, low]));
        if len > V2_MAX_LEN {
            return Err(invalid("the header is too large"));
        }
        Ok(Some(len))
    } else {
        Err(invalid("the first bytes are not a header"))
    }
}

/// Decodes one whole header, and skips its TLVs.
fn decode(bytes: &[u8]) -> io::Result<Header> {
    let config = ParseConfig { include_tlvs: false, allow_v1: true, allow_v2: true };
    let (header, _) =
        ProxyHeader::parse(bytes, config).map_err(|_| invalid("the header is malformed"))?;
    Ok(Header { client: header.proxied_address().map(|addresses| addresses.source) })
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, message)
}
