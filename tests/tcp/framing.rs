//! Sessions that are given whole messages.

use std::io::Write;
use std::net::Shutdown;

use punctual::net::{Framing, Prefix};

use crate::common::*;
use crate::probe::*;
use crate::with;

const FRAMINGS: [Framing; 3] = [
    Framing::lines(300),
    Framing::length_prefixed(Prefix::U16Be, 300),
    Framing::length_prefixed(Prefix::U32Le, 300),
];

#[test]
fn messages_come_whole_and_one_at_a_time_however_the_stream_is_cut() {
    for (seed, framing) in FRAMINGS.into_iter().enumerate() {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let lens = [0, 300, 0, 1].into_iter().chain((0..40).map(|it| it * 7));
        let messages: Vec<Vec<u8>> =
            lens.map(|len| (0..len).map(|_| random.alphanumeric() as u8).collect()).collect();
        let wire: Vec<u8> = messages.iter().flat_map(|it| framing.encode(it).unwrap()).collect();
        let mut rig = Rig::new(listen().framing(framing).input_limit(1), Probe::new());
        let mut rest = &wire[..];
        while !rest.is_empty() {
            let most = [2, 20, 900][random.usize(..3)];
            let piece = rest.split_off(..random.usize(1..most).min(rest.len())).unwrap();
            rig.peer.write_all(piece).unwrap();
            turns(&mut rig.event_loop, 2);
        }
        rig.until(|probe| probe.used.len() >= messages.len());
        assert_eq!(rig.probe.used.entries(), messages);
    }
}

#[test]
fn a_message_over_the_limit_closes_the_connection_before_it_has_all_come() {
    let [lines, short, _] = FRAMINGS;
    for (framing, start) in [(lines, &[b'x'; 301][..]), (short, &[1, 45])] {
        let mut rig = Rig::new(listen().framing(framing), Probe::new());
        rig.peer.write_all(&[&framing.encode(b"fine").unwrap(), start].concat()).unwrap();
        assert_eq!(rig.until_closed(), ["open", "close MessageLimit"]);
        assert_eq!(rig.probe.used.entries(), [b"fine"]);
    }
}

#[test]
fn the_framing_can_change_from_one_message_to_the_next() {
    let probe = Probe::new().data(|conn, data| {
        match data {
            b"prefixed" => conn.set_framing(Some(Framing::length_prefixed(Prefix::U8, 9))),
            b"raw" => conn.set_framing(None),
            b"a\nb\n" => {
                conn.set_framing(Some(Framing::lines(9)));
                return 0;
            }
            _ => {}
        }
        data.len()
    });
    let mut rig = Rig::new(listen().framing(Framing::lines(9)), probe);
    rig.peer.write_all(b"one\r\nprefixed\n\x02\n\n\x03rawa\nb\n").unwrap();
    rig.until(|probe| probe.used.len() == 7);
    let expected: [&[u8]; 7] = [b"one", b"prefixed", b"\n\n", b"raw", b"", b"a", b"b"];
    assert_eq!(rig.probe.used.entries(), expected);
}

#[test]
fn input_that_was_waiting_is_cut_again_when_the_framing_changes() {
    let mut rig = Rig::new(listen().framing(Framing::lines(9)), Probe::new());
    rig.peer.write_all(b"first\n\x02ab").unwrap();
    rig.until(|probe| probe.used.len() == 1);
    rig.conn(|conn| conn.set_framing(Some(Framing::length_prefixed(Prefix::U8, 9))));
    rig.until(|probe| probe.received() == b"firstab");
}

#[test]
fn an_unfinished_message_is_left_for_on_eof() {
    let left = Log::new();
    let probe = Probe::new().eof(with!(left => move |conn| {
        left.push(conn.take_input());
        conn.close();
    }));
    let mut rig = Rig::new(listen().framing(Framing::lines(9)), probe);
    rig.peer.write_all(b"whole\npart").unwrap();
    rig.peer.shutdown(Shutdown::Write).unwrap();
    rig.until_closed();
    assert_eq!((rig.probe.received(), left.entries()), (b"whole".into(), vec![b"part".into()]));
}
