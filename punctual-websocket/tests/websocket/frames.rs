//! Messages, fragments, pings, and the rules that a peer can break.

use punctual_websocket::{Message, WsServer};

use crate::probe::Probe;
use crate::rig::{MOMENT, Rig};
use crate::wire::*;

#[test]
fn messages_come_back_at_each_form_of_length() {
    let mut rig = Rig::open(Probe::echo());
    for len in [0, 1, 125, 126, 513, 65_535, 65_536, 300_001] {
        for sent in [frame(FINAL | BINARY, pattern(len)), text("x".repeat(len))] {
            rig.send([sent.clone()]);
            assert!(rig.take_bytes() == sent.unmasked(), "{len}");
        }
    }
}

#[test]
fn fragments_may_split_a_character_and_have_pings_between_them() {
    let frames = [
        frame(TEXT, b"caf\xc3"),
        frame(PING, "between"),
        frame(CONTINUATION, ""),
        frame(PONG, "unasked"),
        frame(FINAL | CONTINUATION, b"\xa9 au lait"),
    ];
    let mut rig = Rig::open(Probe::echo());
    for byte in frames.iter().flat_map(Frame::masked) {
        rig.send_raw([byte]);
    }
    rig.send(frames);
    let answers = [frame(PONG, "between"), text("café au lait")];
    assert_eq!(rig.take_frames(), [answers.clone(), answers].concat());
    assert_eq!(rig.probe.messages()[0].as_text(), Some("café au lait"));
}

#[test]
fn a_broken_rule_closes_with_its_code_after_the_earlier_replies() {
    let unfinished =
        |bytes: &[u8]| [&masked_header(TEXT, 100)[..], &text(bytes).masked()[6..]].concat();
    for (bytes, code, cause) in [
        (text("bare").unmasked(), 1002, "no mask"),
        (frame(FINAL | 0x40 | TEXT, "").masked(), 1002, "reserved bit"),
        (frame(FINAL | 3, "").masked(), 1002, "reserved opcode"),
        (frame(PING ^ FINAL, "").masked(), 1002, "fragmented control"),
        (masked_header(PING, 126), 1002, "over 125"),
        (masked_header(FINAL | BINARY, 1 << 63), 1002, "top bit"),
        (frame(FINAL | CONTINUATION, "").masked(), 1002, "outside a message"),
        ([frame(TEXT, "a").masked(), text("b").masked()].concat(), 1002, "inside a fragmented"),
        (frame(CLOSE, [3]).masked(), 1002, "one byte"),
        (close(1005, "").masked(), 1002, "close code"),
        (close(1000, [0xff]).masked(), 1007, "UTF-8"),
        (text([0xc3]).masked(), 1007, "UTF-8"),
        (unfinished(b"ok\xff"), 1007, "UTF-8"),
        (masked_header(FINAL | BINARY, (1 << 20) + 1), 1009, "too long"),
        (masked_header(FINAL | BINARY, u64::MAX >> 1), 1009, "too long"),
    ] {
        let mut rig = Rig::open(Probe::echo());
        rig.send_raw([text("before").masked(), bytes].concat());
        let [echo, last] = rig.take_frames().try_into().expect(cause);
        assert_eq!((echo, last.close_code()), (text("before"), code), "{cause}");
        assert!(rig.has_peer_ended());
        assert!(rig.probe.reason().unwrap().contains(cause), "{:?}", rig.probe.events());
    }
}

#[test]
fn the_limit_is_for_all_of_a_messages_fragments() {
    let mut rig = Rig::server(WsServer::new().message_limit(10), Probe::new()).upgraded();
    rig.send([frame(BINARY, "123456"), frame(FINAL | CONTINUATION, "7890")]);
    rig.send([frame(BINARY, "123456")]);
    rig.send_raw(masked_header(CONTINUATION, 5));
    assert_eq!(rig.probe.messages(), [Message::binary("1234567890")]);
    assert_eq!(rig.take_frames()[0].close_code(), 1009);
}

#[test]
fn empty_fragments_cannot_go_on_for_ever() {
    let mut rig = Rig::server(WsServer::new().message_limit(10), Probe::new()).upgraded();
    rig.send([frame(BINARY, "")]);
    rig.send(vec![frame(CONTINUATION, ""); 10]);
    assert_eq!(rig.take_frames(), []);
    rig.send([frame(CONTINUATION, "")]);
    assert_eq!(rig.take_frames()[0].close_code(), 1009);
}

#[test]
fn a_peer_that_pings_and_does_not_read_gets_an_answer_to_its_last_ping() {
    const PINGS: usize = 20_000;
    let payload = |number: usize| format!("{number:125}");
    let mut rig = Rig::server_with(|tcp| tcp.send_limit(1 << 20), WsServer::new(), Probe::new());
    rig.upgrade();
    rig.peer(|conn| conn.pause_reading());
    rig.send((0..PINGS).map(|number| frame(PING, payload(number))));
    rig.peer(|conn| conn.resume_reading());
    rig.run(MOMENT);
    let pongs = rig.take_frames();
    assert!(pongs.len() < PINGS / 2, "{}", pongs.len());
    assert_eq!(pongs.last(), Some(&frame(PONG, payload(PINGS - 1))));
    assert_eq!(rig.probe.events(), ["open", "drain"]);
}
