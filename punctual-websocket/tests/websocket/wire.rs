//! Frames and requests as bytes, written without the library.

pub(crate) const REQUEST: &str = "GET /chat?name=ada HTTP/1.1\r\n\
    Host: server\r\n\
    Upgrade: websocket\r\n\
    Connection: Upgrade\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\n\r\n";

// A frame's first byte (RFC 6455, section 5.2).
pub(crate) const FINAL: u8 = 0x80;
pub(crate) const CONTINUATION: u8 = 0;
pub(crate) const TEXT: u8 = 1;
pub(crate) const BINARY: u8 = 2;
pub(crate) const CLOSE: u8 = FINAL | 8;
pub(crate) const PING: u8 = FINAL | 9;
pub(crate) const PONG: u8 = FINAL | 10;

const KEY: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub(crate) first: u8,
    pub(crate) payload: Vec<u8>,
}

pub(crate) fn frame(first: u8, payload: impl AsRef<[u8]>) -> Frame {
    Frame { first, payload: payload.as_ref().to_vec() }
}

pub(crate) fn text(text: impl AsRef<[u8]>) -> Frame {
    frame(FINAL | TEXT, text)
}

pub(crate) fn close(code: u16, reason: impl AsRef<[u8]>) -> Frame {
    frame(CLOSE, [&code.to_be_bytes(), reason.as_ref()].concat())
}

/// The header of a client's frame.
pub(crate) fn masked_header(first: u8, len: u64) -> Vec<u8> {
    let mut bytes = header(first, len);
    bytes[1] |= 0x80;
    bytes.extend(KEY);
    bytes
}

fn header(first: u8, len: u64) -> Vec<u8> {
    match len {
        ..126 => vec![first, len as u8],
        126..65_536 => [&[first, 126][..], &(len as u16).to_be_bytes()].concat(),
        _ => [&[first, 127][..], &len.to_be_bytes()].concat(),
    }
}

fn xor(payload: &[u8], key: &[u8]) -> Vec<u8> {
    payload.iter().zip(key.iter().cycle()).map(|(byte, key)| byte ^ key).collect()
}

impl Frame {
    pub(crate) fn masked(&self) -> Vec<u8> {
        [masked_header(self.first, self.payload.len() as u64), xor(&self.payload, &KEY)].concat()
    }

    pub(crate) fn unmasked(&self) -> Vec<u8> {
        [&header(self.first, self.payload.len() as u64)[..], &self.payload].concat()
    }

    pub(crate) fn close_code(&self) -> u16 {
        assert_eq!(self.first, CLOSE);
        u16::from_be_bytes([self.payload[0], self.payload[1]])
    }
}

/// Splits whole frames, and returns each with its masking key, which is empty if it has none.
pub(crate) fn parse(mut bytes: &[u8]) -> Vec<(Frame, Vec<u8>)> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let mut take = |len| bytes.split_off(..len).expect("a frame was cut short");
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &it| sum << 8 | usize::from(it));
        let (first, second) = (take(1)[0], take(1)[0]);
        let len = match second & 0x7f {
            126 => number(take(2)),
            127 => number(take(8)),
            len => len.into(),
        };
        let key = take(if second & 0x80 == 0 { 0 } else { 4 });
        let payload = if key.is_empty() { take(len).to_vec() } else { xor(take(len), key) };
        frames.push((Frame { first, payload }, key.to_vec()));
    }
    frames
}

/// Bytes in which a piece that is lost, doubled or wrongly masked would show.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}
