//! Gives the relay's parsers whatever a peer could send. Run it with `bash .ci/stress fuzz`.
#![no_main]

#[path = "../examples/relay/http.rs"]
mod http;
#[path = "../examples/relay/ts/mod.rs"]
mod ts;

use crc::{CRC_32_MPEG_2, Crc};
use libfuzzer_sys::arbitrary::{self, Arbitrary};

const PACKET: usize = 188;
const SYNC: u8 = 0x47;

#[derive(Arbitrary, Debug)]
enum Input {
    Request(Vec<u8>),
    Stream { pieces: Vec<Piece>, cuts: Vec<u16> },
}

#[derive(Arbitrary, Debug)]
enum Piece {
    Garbage(Vec<u8>),
    /// What follows a packet's sync byte.
    Packet(Vec<u8>),
    /// A section with a good checksum, which a fuzzer would not find for itself.
    Table {
        pid: u8,
        id: u8,
        body: Vec<u8>,
    },
}

libfuzzer_sys::fuzz_target!(|input: Input| match input {
    Input::Request(bytes) => check_request(&bytes),
    Input::Stream { pieces, cuts } => {
        check_stream(&pieces.iter().flat_map(Piece::bytes).collect::<Vec<_>>(), &cuts)
    }
});

fn check_request(bytes: &[u8]) {
    match http::answer(&bytes[..bytes.len().min(http::LONGEST_REQUEST)]) {
        http::Answer::Wait => {}
        http::Answer::Stream(_) => assert!(bytes.windows(12).any(|it| it == b"GET /live.ts")),
        http::Answer::Only(head) => assert_eq!(head.matches("\r\n\r\n").count(), 1),
    }
}

/// Only whole packets may come out, no more than went in, and with tables of a bounded size.
fn check_stream(stream: &[u8], cuts: &[u16]) {
    let (mut parser, mut rest, mut given_out) = (ts::Parser::default(), stream, 0);
    for cut in cuts.iter().map(|&cut| usize::from(cut) % 1_500).chain([usize::MAX]) {
        let datagram;
        (datagram, rest) = rest.split_at(cut.min(rest.len()));
        ts::names_a_programme(datagram);
        parser.feed(datagram, |packet, tables| {
            assert!(packet.len() == PACKET && packet[0] == SYNC);
            given_out += PACKET;
            if let Some(tables) = tables {
                assert!((2 * PACKET..=14 * PACKET).contains(&tables.len()));
                assert!(tables.chunks(PACKET).all(|it| it.len() == PACKET && it[0] == SYNC));
            }
        });
    }
    assert!(given_out <= stream.len());
}

impl Piece {
    fn bytes(&self) -> Vec<u8> {
        match self {
            Piece::Garbage(bytes) => bytes.clone(),
            Piece::Packet(body) => packet(&[body]),
            Piece::Table { pid, id, body } => {
                let len = (body.len() as u16 + 4).to_be_bytes();
                let section = [&[*id], &len[..], body].concat();
                let checksum = Crc::<u32>::new(&CRC_32_MPEG_2).checksum(&section).to_be_bytes();
                let payload = [&[0], &section[..], &checksum].concat();
                let wrap = |(index, part)| {
                    packet(&[&[if index == 0 { 0x40 } else { 0 }, *pid, 0x10], part])
                };
                payload.chunks(PACKET - 4).enumerate().flat_map(wrap).collect()
            }
        }
    }
}

fn packet(parts: &[&[u8]]) -> Vec<u8> {
    let mut packet = [vec![SYNC], parts.concat()].concat();
    packet.resize(PACKET, 0xff);
    packet
}
