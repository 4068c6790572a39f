use super::packet::SIZE;
use super::tables::CRC;
use super::{Parser, names_a_programme};

const VIDEO: u8 = 0x41;
const AUDIO: u8 = 0x42;

fn packet(pid: u8, body: &[u8]) -> Vec<u8> {
    let mut packet = [&[0x47, 0x40, pid], body].concat();
    packet.resize(SIZE, 0xff);
    packet
}

fn table(pid: u8, id: u8, body: &[u8]) -> Vec<u8> {
    let section = [&[id, 0xb0, body.len() as u8 + 9, 0, 1, 0xc1, 0, 0], body].concat();
    packet(pid, &[&[0x10, 0], &section[..], &CRC.checksum(&section).to_be_bytes()].concat())
}

/// Tables, then frames of which the second and the fifth are keyframes.
fn stream() -> Vec<u8> {
    let flagged = [0x30, 1, 0x40];
    [
        table(0, 0, &[0, 1, 0xe0, 0x20]),
        table(
            0x20,
            2,
            &[0xe0, VIDEO, 0xf0, 0, 0x0f, 0xe0, AUDIO, 0xf0, 0, 0x1b, 0xe0, VIDEO, 0xf0, 0],
        ),
        packet(VIDEO, &[0x10, 0, 0, 1, 0x41]),
        packet(VIDEO, &flagged),
        packet(AUDIO, &flagged),
        packet(VIDEO, &[0x10, 0, 0, 1, 0x41]),
        packet(VIDEO, &[0x10, 0, 0, 1, 0x67]),
        packet(VIDEO, &[0x10]),
    ]
    .concat()
}

/// The bytes that come out, and which packets start keyframes.
fn parse<'a>(datagrams: impl IntoIterator<Item = &'a [u8]>) -> (Vec<u8>, Vec<usize>) {
    let (mut parser, mut bytes, mut keyframes) = (Parser::default(), Vec::new(), Vec::new());
    for datagram in datagrams {
        parser.feed(datagram, |packet, tables| {
            if let Some(tables) = tables {
                assert_eq!(tables, stream()[..2 * SIZE]);
                keyframes.push(bytes.len() / SIZE);
            }
            bytes.extend_from_slice(packet);
        });
    }
    (bytes, keyframes)
}

#[test]
fn video_keyframes_are_found_however_the_stream_is_cut() {
    for size in [1, 100, SIZE, 7 * SIZE, 1_472] {
        assert_eq!(parse(stream().chunks(size)), (stream(), vec![3, 6]), "{size}");
    }
}

#[test]
fn garbage_between_datagrams_is_left_out() {
    let stream = stream();
    for garbage in [&b""[..], b"GET / HTTP/1.1\r\n", &[0; 1_316], &[0xff; 9]] {
        assert!(!names_a_programme(garbage));
        assert_eq!(parse(stream.chunks(2 * SIZE).flat_map(|good| [garbage, good])).0, stream);
    }
}

#[test]
fn framing_is_regained_after_a_lost_datagram() {
    let stream = stream();
    let bytes = parse([&stream[..400], &stream[700..]]).0;
    assert_eq!(bytes, [&stream[..2 * SIZE], &stream[4 * SIZE..]].concat());
}

#[test]
fn no_damage_makes_it_panic_or_give_out_a_broken_packet() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let (mut stream, mut parser) = (stream(), Parser::default());
        for _ in 0..random.usize(..6) {
            stream[random.usize(..8) * SIZE + random.usize(..24)] = random.u8(..);
        }
        for datagram in stream.chunks(random.usize(1..1_500)) {
            parser.feed(datagram, |packet, _| assert!(packet.len() == SIZE && packet[0] == 0x47));
        }
    }
}
