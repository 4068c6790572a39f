//! The least of a WebSocket client, so that the load costs every server the same.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
    Sec-WebSocket-Version: 13\r\n\r\n";

pub fn upgrade(stream: &mut (impl Read + Write)) -> Result<()> {
    stream.write_all(REQUEST)?;
    let mut buffer = [0; 512];
    let len = stream.read(&mut buffer)?;
    let response = &buffer[..len];
    ensure!(response.starts_with(b"HTTP/1.1 101 "), "the upgrade was refused");
    ensure!(response.ends_with(b"\r\n\r\n"), "the response did not come whole");
    Ok(())
}

/// Sends each stream a binary message of `len` bytes.
pub fn send(streams: &mut [impl Write], len: usize) -> Result<()> {
    let frame = encode(len, Some([1, 2, 3, 4]))?;
    for stream in streams {
        stream.write_all(&frame)?;
    }
    Ok(())
}

/// Reads from each stream the message that `send` would send.
pub fn receive(streams: &mut [impl Read], len: usize) -> Result<()> {
    let expected = encode(len, None)?;
    let mut frame = vec![0; expected.len()];
    for stream in streams {
        stream.read_exact(&mut frame)?;
        ensure!(frame == expected, "the server sent another message");
    }
    Ok(())
}

fn encode(len: usize, mask: Option<[u8; 4]>) -> Result<Vec<u8>> {
    let mut frame = Frame::message(vec![7; len], OpCode::Data(Data::Binary), true);
    frame.header_mut().mask = mask;
    let mut bytes = Vec::new();
    frame.format(&mut bytes)?;
    Ok(bytes)
}
