//! Encoding control frames, unmasked.

use bytes::Bytes;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, OpCode};

use crate::close_code::CloseCode;

/// The longest payload of a control frame.
pub(super) const MAX_PAYLOAD: usize = 125;

pub(crate) fn ping() -> Bytes {
    encode(Control::Ping, &[])
}

pub(crate) fn pong(payload: &[u8]) -> Bytes {
    encode(Control::Pong, payload)
}

/// A reason that does not fit is cut between two characters.
pub(crate) fn close(code: CloseCode, reason: &str) -> Bytes {
    let code = u16::from(code).to_be_bytes();
    let mut len = reason.len().min(MAX_PAYLOAD - code.len());
    while !reason.is_char_boundary(len) {
        len -= 1;
    }
    encode(Control::Close, &[&code, &reason.as_bytes()[..len]].concat())
}

pub(crate) fn close_without_code() -> Bytes {
    encode(Control::Close, &[])
}

fn encode(control: Control, payload: &[u8]) -> Bytes {
    debug_assert!(payload.len() <= MAX_PAYLOAD, "the payload is too long for a control frame");
    let header = FrameHeader { opcode: OpCode::Control(control), ..FrameHeader::default() };
    let len = payload.len() as u64;
    let mut frame = Vec::with_capacity(header.len(len) + payload.len());
    header.format(len, &mut frame).expect("a vector takes every write");
    frame.extend_from_slice(payload);
    frame.into()
}
