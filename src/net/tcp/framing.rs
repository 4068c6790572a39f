//! Cutting a stream into messages.

use std::io::{self, ErrorKind};
use std::ops::Range;

use bytes::Bytes;

#[cfg(all(feature = "handover", unix))]
use crate::net::transit::format;

/// How a stream is cut into messages, so that `on_data` is given one whole message at a time.
///
/// Give it to a builder's [`framing`](super::TcpServerBuilder::framing), or change it in mid-stream
/// with [`set_framing`](super::Connection::set_framing). The line ending or length prefix is not
/// delivered.
///
/// It applies to input only. To frame what you send, use [`encode`](Self::encode).
///
/// A message over the size limit closes the connection with
/// [`MessageLimit`](crate::net::CloseReason::MessageLimit) as soon as that is known, without
/// waiting for the rest. If the stream ends in mid-message, that part is not delivered; `on_eof`
/// can get it from [`take_input`](super::Connection::take_input).
///
/// Each byte is scanned only once, however many reads a line takes.
///
/// # Examples
///
/// ```
/// use std::io::{Read, Write};
/// use punctual::net::{Connection, Framing, Session, TcpServer};
///
/// const LINES: Framing = Framing::lines(1024);
///
/// struct Shout;
///
/// impl Session for Shout {
///     fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
///         if let Ok(reply) = LINES.encode(&line.to_ascii_uppercase()) {
///             conn.send_bytes(reply);
///         }
///         line.len()
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let server = TcpServer::bind("127.0.0.1:0")?.framing(LINES).serve(&pool, || Shout)?;
///
/// let mut client = std::net::TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// client.write_all(b"one\r\ntw")?;
/// client.write_all(b"o\n")?;
/// let mut replies = [0; 8];
/// client.read_exact(&mut replies)?;
/// assert_eq!(&replies, b"ONE\nTWO\n");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Framing {
    /// `None` for lines.
    prefix: Option<Prefix>,
    limit: usize,
}

/// How a message's length is written before it. The length does not count the prefix itself.
///
/// ```
/// use punctual::net::{Framing, Prefix};
///
/// let framing = Framing::length_prefixed(Prefix::U16Be, 1500);
/// assert_eq!(framing.encode(b"hi")?, &b"\x00\x02hi"[..]);
/// assert!(framing.encode(&[0; 1501]).is_err());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Prefix {
    /// One byte.
    U8,
    /// Two bytes, big-endian, as in DNS and RTP over TCP.
    U16Be,
    /// Two bytes, little-endian.
    U16Le,
    /// Four bytes, big-endian.
    U32Be,
    /// Four bytes, little-endian.
    U32Le,
}

/// What is at the front of the input.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Found {
    /// A whole message: where its body is, and where the next message begins.
    Message(Range<usize>, usize),
    /// The beginning of a message, or nothing.
    Part,
    /// A message that is over the limit, whole or not.
    TooLong,
}

impl Framing {
    /// Lines of up to `limit` bytes. Each ends in `\n` or `\r\n`, which is not delivered or counted.
    pub const fn lines(limit: usize) -> Framing {
        Framing { prefix: None, limit }
    }

    /// Messages of up to `limit` bytes, each after its length, which is not delivered or counted.
    pub const fn length_prefixed(prefix: Prefix, limit: usize) -> Framing {
        Framing { prefix: Some(prefix), limit }
    }

    /// Returns a copy of `message` that is ready to send: with its length prefix, or with a `\n`
    /// appended.
    ///
    /// For a protocol that wants `\r\n`, end `message` with the `\r`.
    ///
    /// # Errors
    ///
    /// Returns `InvalidInput` if `message` is over the limit, is too long for the prefix, or is a
    /// line that contains a `\n`.
    pub fn encode(&self, message: &[u8]) -> io::Result<Bytes> {
        let refuse = |why| Err(io::Error::new(ErrorKind::InvalidInput, why));
        let len = if self.prefix.is_some() { message.len() } else { line_len(message) };
        let limit = self.prefix.map_or(self.limit, |prefix| self.limit.min(prefix.longest()));
        if len > limit {
            return refuse(format!("a message of {len} bytes is over the limit of {limit}"));
        }
        let Some(prefix) = self.prefix else {
            return match memchr::memchr(b'\n', message) {
                Some(at) => refuse(format!("a line has a line feed in it, at byte {at}")),
                None => Ok([message, b"\n"].concat().into()),
            };
        };
        let length = &mut (len as u32).to_le_bytes()[..prefix.width()];
        if prefix.is_big_endian() {
            length.reverse();
        }
        Ok([length, message].concat().into())
    }

    /// The most input that can be waiting for the rest of its message.
    pub(super) fn longest_part(&self) -> usize {
        self.limit.saturating_add(self.prefix.map_or(1, Prefix::width))
    }

    /// Looks for a message at the front of `input`. An earlier call found the first `searched` bytes to be
    /// only a `Part`.
    #[inline]
    pub(super) fn find(&self, input: &[u8], searched: usize) -> Found {
        match self.prefix {
            Some(prefix) => self.find_prefixed(prefix, input),
            None => self.find_line(input, searched),
        }
    }

    #[inline]
    fn find_line(&self, input: &[u8], searched: usize) -> Found {
        // A line within the limit ends here at the latest, even with `\r\n`.
        let window = &input[..input.len().min(self.limit.saturating_add(2))];
        let unseen = window.get(searched..).unwrap_or_default();
        let line_feed = memchr::memchr(b'\n', unseen).map(|at| searched + at);
        let len = line_len(&window[..line_feed.unwrap_or(window.len())]);
        match line_feed {
            _ if len > self.limit => Found::TooLong,
            Some(line_feed) => Found::Message(0..len, line_feed + 1),
            None => Found::Part,
        }
    }

    #[inline]
    fn find_prefixed(&self, prefix: Prefix, input: &[u8]) -> Found {
        let Some((header, rest)) = input.split_at_checked(prefix.width()) else {
            return Found::Part;
        };
        let append = |len: usize, &byte: &u8| len << 8 | usize::from(byte);
        let len = if prefix.is_big_endian() {
            header.iter().fold(0, append)
        } else {
            header.iter().rfold(0, append)
        };
        if len > self.limit {
            Found::TooLong
        } else if len > rest.len() {
            Found::Part
        } else {
            let end = header.len() + len;
            Found::Message(header.len()..end, end)
        }
    }
}

/// The length of `line`, which has lost its `\n`, without any `\r` at its end.
fn line_len(line: &[u8]) -> usize {
    line.strip_suffix(b"\r").unwrap_or(line).len()
}

impl Prefix {
    fn width(self) -> usize {
        match self {
            Prefix::U8 => 1,
            Prefix::U16Be | Prefix::U16Le => 2,
            Prefix::U32Be | Prefix::U32Le => 4,
        }
    }

    fn longest(self) -> usize {
        (u32::MAX >> (32 - 8 * self.width())) as usize
    }

    fn is_big_endian(self) -> bool {
        matches!(self, Prefix::U16Be | Prefix::U32Be)
    }
}

// For a handover.
#[cfg(all(feature = "handover", unix))]
impl Framing {
    pub(in crate::net::tcp) fn save(framing: Option<Framing>) -> format::Framing {
        let Some(Framing { prefix, limit }) = framing else { return format::Framing::None };
        let limit = limit as u64;
        let prefix = match prefix {
            None => return format::Framing::Lines { limit },
            Some(Prefix::U8) => format::Prefix::U8,
            Some(Prefix::U16Be) => format::Prefix::U16Be,
            Some(Prefix::U16Le) => format::Prefix::U16Le,
            Some(Prefix::U32Be) => format::Prefix::U32Be,
            Some(Prefix::U32Le) => format::Prefix::U32Le,
        };
        format::Framing::Prefixed { prefix, limit }
    }

    pub(in crate::net::tcp) fn restore(saved: format::Framing) -> Option<Framing> {
        let (prefix, limit) = match saved {
            format::Framing::None => return None,
            format::Framing::Lines { limit } => (None, limit),
            format::Framing::Prefixed { prefix, limit } => (Some(prefix), limit),
        };
        let prefix = prefix.map(|prefix| match prefix {
            format::Prefix::U8 => Prefix::U8,
            format::Prefix::U16Be => Prefix::U16Be,
            format::Prefix::U16Le => Prefix::U16Le,
            format::Prefix::U32Be => Prefix::U32Be,
            format::Prefix::U32Le => Prefix::U32Le,
        });
        Some(Framing { prefix, limit: limit.try_into().unwrap_or(usize::MAX) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_has_been_searched_is_not_searched_again() {
        assert_eq!(Framing::lines(9).find(b"a\nb\n", 2), Found::Message(0..3, 4));
    }

    #[test]
    fn the_limit_leaves_out_the_line_ending() {
        let find = |input: &[u8]| Framing::lines(2).find(input, 0);
        assert_eq!([find(b"ab"), find(b"ab\r")], [Found::Part, Found::Part]);
        assert_eq!(find(b"ab\r\n"), Found::Message(0..2, 4));
        for input in [&b"abc"[..], b"abc\n", b"ab\r\r", b"abc\r\n"] {
            assert_eq!(find(input), Found::TooLong);
        }
    }

    #[test]
    fn each_prefix_is_written_and_read_in_its_own_order() {
        let prefixes: [(Prefix, &[u8]); 4] = [
            (Prefix::U16Be, &[1, 2]),
            (Prefix::U16Le, &[2, 1]),
            (Prefix::U32Be, &[0, 0, 1, 2]),
            (Prefix::U32Le, &[2, 1, 0, 0]),
        ];
        for (prefix, written) in prefixes {
            let wire = Framing::length_prefixed(prefix, 258).encode(&[7; 258]).unwrap();
            assert_eq!(&wire[..written.len()], written);
            let find = |limit, input| Framing::length_prefixed(prefix, limit).find(input, 0);
            assert_eq!(find(258, &wire), Found::Message(written.len()..wire.len(), wire.len()));
            assert_eq!(find(258, &wire[..wire.len() - 1]), Found::Part);
            assert_eq!(find(257, written), Found::TooLong);
        }
    }

    #[test]
    fn what_cannot_be_framed_is_refused() {
        let short = Framing::length_prefixed(Prefix::U8, usize::MAX);
        assert!(short.encode(&[0; 255]).is_ok() && short.encode(&[0; 256]).is_err());
        assert_eq!(Framing::lines(2).encode(b"ab\r").unwrap(), &b"ab\r\n"[..]);
        assert!([&b"abc"[..], b"\n"].iter().all(|it| Framing::lines(2).encode(it).is_err()));
    }
}
