//! Where a TLS record ends, and what is in it (RFC 8446, section 5.1).

use std::io::{self, ErrorKind};

use rustls::AlertDescription;

const HEADER: usize = 5;
/// TLS 1.2 lets encryption add this much to 16 KiB, which is more than TLS 1.3 does.
const LONGEST_BODY: usize = (16 << 10) + 2_048;
const ALERT: u8 = 21;
const HANDSHAKE: u8 = 22;
const APPLICATION_DATA: u8 = 23;
/// The level of an alert that ends the connection.
const FATAL: u8 = 2;
/// The length of the authentication tag in each of TLS 1.3's usual cipher suites.
const TAG: usize = 16;

/// As much of `input` as is the first record's header.
pub(crate) fn header(input: &mut [u8]) -> &mut [u8] {
    let len = input.len().min(HEADER);
    &mut input[..len]
}

/// What follows the header of a whole record.
pub(crate) fn body(record: &[u8]) -> &[u8] {
    &record[HEADER..]
}

pub(crate) fn is_handshake(record: &[u8]) -> bool {
    record.first() == Some(&HANDSHAKE)
}

/// Appends a fatal alert in the clear, which every version accepts in answer to a hello.
pub(crate) fn append_alert(wire: &mut Vec<u8>, alert: AlertDescription) {
    wire.extend([ALERT, 3, 3, 0, 2, FATAL, alert.into()]);
}

/// Whether an encrypted record was wiped, as ring and aws-lc do when they cannot decrypt one. A record that
/// has been decrypted in place never looks so, since it holds its own type.
pub(crate) fn is_wiped(record: &[u8]) -> bool {
    let Some(([APPLICATION_DATA, ..], body)) = record.split_first_chunk::<HEADER>() else {
        return false;
    };
    body[..body.len().saturating_sub(TAG)].iter().all(|&byte| byte == 0)
}

/// The length of the first record, if it is all there. An error if that is not a record.
#[inline]
pub(crate) fn first(input: &[u8]) -> io::Result<Option<usize>> {
    match *input {
        [20..=23, 3, _, high, low, ref body @ ..] => {
            match usize::from(u16::from_be_bytes([high, low])) {
                len if len > LONGEST_BODY => Err(io::Error::new(
                    ErrorKind::InvalidData,
                    rustls::Error::PeerSentOversizedRecord,
                )),
                len => Ok((len <= body.len()).then_some(HEADER + len)),
            }
        }
        [] | [20..=23] | [20..=23, 3, ..] => Ok(None),
        _ => {
            // No more than a command's name, since what follows could be a password.
            let start = input[..input.len().min(4)].escape_ascii();
            let message = format!("the peer sent \"{start}\", which is not TLS");
            Err(io::Error::new(ErrorKind::InvalidData, message))
        }
    }
}
