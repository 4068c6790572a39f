//! A whole message, kept as the frame in which a server sends it.

use std::fmt;

use bytes::{Buf, Bytes};
use punctual::Payload;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Data, OpCode};

/// The size of the longest frame header that has no masking key.
pub(crate) const HEADROOM: usize = 10;

/// A text or binary message.
///
/// It is encoded when it is made or received, and its clones share their memory. So one message can go to
/// any number of peers, from any thread, with no copy for each. Publish it on a
/// [broadcast channel](punctual::broadcast) to [feed](crate::WebSocket::feed) many connections.
///
/// An arriving message is unmasked, checked and stored 32 KiB at a time, and timers fire in between. Its
/// buffer grows in steps too, counts against the server's memory budget, and becomes the `Message`. So an
/// idle connection keeps no buffer.
///
/// These take one step, whatever the size: [`text`](Self::text) and [`binary`](Self::binary), which copy;
/// [`as_text`](Self::as_text), which checks the text again; and dropping the last clone yourself.
#[derive(Clone, PartialEq, Eq)]
pub struct Message {
    /// One final, unmasked frame.
    frame: Bytes,
    header_len: u8,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Text,
    Binary,
}

impl Message {
    /// Makes a text message from a copy of `text`.
    pub fn text(text: impl AsRef<str>) -> Message {
        Message::copied(Kind::Text, text.as_ref().as_bytes())
    }

    /// Makes a binary message from a copy of `bytes`.
    pub fn binary(bytes: impl AsRef<[u8]>) -> Message {
        Message::copied(Kind::Binary, bytes.as_ref())
    }

    /// Whether this is a text message, and so valid UTF-8.
    pub fn is_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// The text, or `None` for a binary message. Unlike the other methods, it reads the whole message.
    pub fn as_text(&self) -> Option<&str> {
        match self.kind {
            Kind::Text => str::from_utf8(self.as_bytes()).ok(),
            Kind::Binary => None,
        }
    }

    /// The contents of either kind of message.
    pub fn as_bytes(&self) -> &[u8] {
        &self.frame[self.header_len.into()..]
    }

    /// Takes a buffer that has [`HEADROOM`] spare bytes, and then the payload.
    #[inline]
    pub(crate) fn from_buffer(kind: Kind, mut buffer: Vec<u8>) -> Message {
        let opcode = OpCode::Data(match kind {
            Kind::Text => Data::Text,
            Kind::Binary => Data::Binary,
        });
        let header = FrameHeader { opcode, ..FrameHeader::default() };
        let payload_len = (buffer.len() - HEADROOM) as u64;
        let header_len = header.len(payload_len);
        let start = HEADROOM - header_len;
        header
            .format(payload_len, &mut &mut buffer[start..HEADROOM])
            .expect("a header fits in its own length");
        let mut frame = Bytes::from(buffer);
        frame.advance(start);
        Message { frame, header_len: header_len as u8, kind }
    }

    pub(crate) fn frame(&self) -> &Bytes {
        &self.frame
    }

    pub(crate) fn into_frame(self) -> Bytes {
        self.frame
    }

    fn copied(kind: Kind, payload: &[u8]) -> Message {
        let mut buffer = Vec::with_capacity(HEADROOM + payload.len());
        buffer.extend_from_slice(&[0; HEADROOM]);
        buffer.extend_from_slice(payload);
        Message::from_buffer(kind, buffer)
    }
}

impl Payload for Message {
    fn size(&self) -> usize {
        self.frame.len()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.as_text() {
            Some(text) => f.debug_tuple("Text").field(&text).finish(),
            None => f.debug_tuple("Binary").field(&self.frame.slice_ref(self.as_bytes())).finish(),
        }
    }
}
