//! The filter that masks a client's frames.
//!
//! As a filter it runs only when the socket has room, on up to 16 KiB at a time. So a client queues and
//! shares messages as a server does, and masking a large one makes no timer late.

use std::io::{self, Cursor};

use punctual::net::{Decoded, Filter};
use tungstenite::protocol::frame::FrameHeader;

use super::mask::Mask;

/// Gives each frame that passes through a masking key of its own. It leaves the peer's bytes as they are.
#[derive(Default)]
pub(crate) struct Masking {
    /// The start of a header whose end is in the next piece of output.
    header: Vec<u8>,
    payload: Option<Payload>,
}

struct Payload {
    left: u64,
    mask: Mask,
}

impl Filter for Masking {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        out.data.extend_from_slice(input);
        Ok(input.len())
    }

    fn encode(&mut self, mut data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        while let Some(&first) = data.first() {
            let used = match &mut self.payload {
                Some(payload) => payload.encode(data, wire),
                None => {
                    self.header.push(first);
                    self.encode_header(wire).map_err(io::Error::other)?;
                    1
                }
            };
            self.payload.take_if(|payload| payload.left == 0);
            data = &data[used..];
        }
        Ok(())
    }
}

impl Masking {
    /// Does nothing until the header is whole.
    fn encode_header(&mut self, wire: &mut Vec<u8>) -> tungstenite::Result<()> {
        let Some((header, len)) = FrameHeader::parse(&mut Cursor::new(&self.header))? else {
            return Ok(());
        };
        self.header.clear();
        // RFC 6455 requires keys that cannot be predicted. They change no size and no time, so a
        // simulation still repeats itself.
        let key = rand::random();
        self.payload = Some(Payload { left: len, mask: Mask(key) });
        FrameHeader { mask: Some(key), ..header }.format(len, wire)
    }
}

impl Payload {
    /// Returns how much of `data` belongs to this payload.
    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> usize {
        let len = self.left.min(data.len() as u64) as usize;
        let start = wire.len();
        wire.extend_from_slice(&data[..len]);
        self.mask.apply(&mut wire[start..]);
        self.left -= len as u64;
        len
    }
}
