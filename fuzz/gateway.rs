//! Gives the gateway example's session whatever a player could send, without TLS. Run it with
//! `bash .ci/stress fuzz`.
#![no_main]

#[path = "../punctual-rustls/examples/gateway/player.rs"]
mod player;
mod visit;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use punctual::net::TcpServer;
use punctual_websocket::WsServer;

use player::Player;
use visit::{PORT, Visit};

const UPGRADE: &[u8] = b"GET /room HTTP/1.1\r\nHost: server\r\n\
    Connection: Upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
/// How the response to a bad request begins.
const REFUSAL: &[u8] = b"HTTP/1.1 4";
const MOST_PIECES: usize = 16;

// A frame's first byte (RFC 6455, section 5.2).
const FINAL: u8 = 0x80;
const TEXT: u8 = FINAL | 1;
const CLOSE: u8 = FINAL | 8;
const PING: u8 = FINAL | 9;
const PONG: u8 = FINAL | 10;

/// Its first byte, and its payload.
type Frame = (u8, Vec<u8>);

#[derive(Arbitrary, Debug)]
struct Input {
    seed: u8,
    /// Where to damage the request, how many bytes to take out, and what to put in.
    damage: Option<(u8, u8, Vec<u8>)>,
    cuts: Vec<u8>,
    pieces: Vec<Piece>,
}

#[derive(Arbitrary, Debug)]
enum Piece {
    /// A sound message, in two frames if it is cut, which may be inside a character.
    Text {
        text: String,
        padding: u8,
        cut: Option<u8>,
    },
    Ping(Vec<u8>),
    Goodbye,
    /// A whole frame that may break any rule.
    Frame(Frame),
    Garbage(Vec<u8>),
}

libfuzzer_sys::fuzz_target!(|input: Input| check(&input));

fn check(Input { seed, damage, cuts, pieces }: &Input) {
    let pieces = &pieces[..pieces.len().min(MOST_PIECES)];
    let mut stream = UPGRADE.to_vec();
    if let Some((at, len, bytes)) = damage {
        let at = usize::from(*at) % UPGRADE.len();
        stream.splice(at..UPGRADE.len().min(at + usize::from(*len)), bytes.iter().copied());
    }
    stream.extend(pieces.iter().flat_map(Piece::bytes));

    let reply = play(*seed, &stream, &cuts[..cuts.len().min(MOST_PIECES)]);
    if damage.is_some() && (reply.is_empty() || reply.starts_with(REFUSAL)) {
        return;
    }
    let frames = frames_of(&reply);
    assert_eq!(frames, frames_of(&play(*seed, &stream, &[])), "the cuts changed the answer");
    if damage.is_none() {
        let mut expected: Vec<_> = pieces.iter().map_while(Piece::answer).collect();
        let is_all_sound = expected.len() == pieces.len();
        expected.truncate(expected.iter().position(|it| it.0 == CLOSE).map_or(!0, |at| at + 1));
        expected.retain(|frame| !is_tick(frame));
        assert!(frames.starts_with(&expected), "{frames:?} against {expected:?}");
        assert!(!is_all_sound || frames.len() == expected.len(), "{frames:?} is too much");
    }
}

/// Returns what the gateway says to `stream`.
fn play(seed: u8, mut stream: &[u8], cuts: &[u8]) -> Vec<u8> {
    let mut visit = Visit::to(seed, |cx| {
        let player = Player::new(cx.now(), 30);
        let make = move || WsServer::new().accept(player.clone());
        TcpServer::bind(("0.0.0.0", PORT))?.serve_local(cx, make)
    });
    for len in cuts.iter().map(|&len| len.into()).chain([usize::MAX]) {
        let part = stream.split_off(..len.min(stream.len())).unwrap();
        visit.act(|conn| _ = conn.send(part));
    }
    visit.end()
}

/// The frames after the upgrade, except the ticks. Each must be one that a server may send.
fn frames_of(reply: &[u8]) -> Vec<Frame> {
    assert!(reply.starts_with(b"HTTP/1.1 101 "), "{}", reply.escape_ascii());
    let head = reply.windows(4).position(|it| it == b"\r\n\r\n").unwrap();
    let (mut rest, mut frames) = (&reply[head + 4..], Vec::new());
    while !rest.is_empty() {
        let mut take = |len| rest.split_off(..len).expect("a frame was cut short");
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &it| sum << 8 | usize::from(it));
        let first = take(1)[0];
        let len = match take(1)[0] {
            len @ ..126 => len.into(),
            126 => number(take(2)),
            127 => number(take(8)),
            _ => panic!("a server's frame was masked"),
        };
        let payload = take(len);
        match first {
            TEXT => assert!(str::from_utf8(payload).is_ok()),
            PONG => assert!(len < 126),
            CLOSE => assert!(len < 126 && len != 1 && rest.is_empty(), "a bad close, or not last"),
            _ => panic!("a frame began with {first:#x}"),
        }
        frames.push((first, payload.to_vec()));
    }
    frames.retain(|frame| !is_tick(frame));
    frames
}

fn is_tick((first, payload): &Frame) -> bool {
    *first == TEXT && payload.starts_with(b"tick ")
}

impl Piece {
    /// What the gateway must answer, if all before it was sound and so is this.
    fn answer(&self) -> Option<Frame> {
        match self {
            // The padding takes a message past the shortest form of length.
            Piece::Text { text, padding, .. } => {
                Some((TEXT, [text.as_bytes(), &b"-".repeat(usize::from(*padding) * 16)].concat()))
            }
            Piece::Ping(payload) if payload.len() < 126 => Some((PONG, payload.clone())),
            Piece::Goodbye => Some((CLOSE, 1_000u16.to_be_bytes().into())),
            _ => None,
        }
    }

    fn bytes(&self) -> Vec<u8> {
        let payload = self.answer().unwrap_or_default().1;
        match self {
            Piece::Text { cut: None, .. } => masked(TEXT, &payload),
            Piece::Text { cut: Some(at), .. } => {
                let (start, end) = payload.split_at(payload.len().min((*at).into()));
                [masked(TEXT ^ FINAL, start), masked(FINAL, end)].concat()
            }
            Piece::Ping(payload) => masked(PING, payload),
            Piece::Goodbye => masked(CLOSE, &payload),
            Piece::Frame((first, payload)) => masked(*first, payload),
            Piece::Garbage(bytes) => bytes.clone(),
        }
    }
}

fn masked(first: u8, payload: &[u8]) -> Vec<u8> {
    const MASK: [u8; 4] = [1, 2, 3, 4];
    let mut frame = match payload.len() {
        len @ ..126 => vec![first, 0x80 | len as u8],
        len => [[first, 0x80 | 126], u16::try_from(len).unwrap().to_be_bytes()].concat(),
    };
    frame.extend(MASK);
    frame.extend(payload.iter().zip(MASK.iter().cycle()).map(|(byte, mask)| byte ^ mask));
    frame
}
