//! A filter that changes nothing.

use std::io;

use punctual::net::{Decoded, Filter};

pub(crate) struct Same;

impl Filter for Same {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        out.data.extend_from_slice(input);
        Ok(input.len())
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        wire.extend_from_slice(data);
        Ok(())
    }
}
