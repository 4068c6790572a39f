//! Offering input to a session, pauses, and the input limit.

use std::io::Write;
use std::net::Shutdown;

use crate::common::*;
use crate::probe::*;
use crate::with;

fn lines() -> Probe {
    Probe::new()
        .data(|_, data| data.iter().position(|&byte| byte == b'\n').map_or(0, |end| end + 1))
}

fn messages(probe: &Probe) -> Vec<String> {
    let used = probe.used.entries().into_iter().filter(|bytes| !bytes.is_empty());
    used.map(|bytes| String::from_utf8(bytes).unwrap()).collect()
}

#[test]
fn unused_input_is_offered_again_and_what_is_left_can_be_taken() {
    let left = Log::new();
    let mut rig =
        Rig::new(listen(), lines().eof(with!(left => move |conn| left.push(conn.take_input()))));
    rig.peer.write_all(b"one\ntwo\nthr").unwrap();
    rig.until(|probe| messages(probe).len() == 2);
    rig.peer.write_all(b"ee\nfo").unwrap();
    rig.peer.shutdown(Shutdown::Write).unwrap();
    rig.until(|probe| probe.count("eof") == 1);
    assert_eq!(messages(&rig.probe), ["one\n", "two\n", "three\n"]);
    assert_eq!(left.entries(), [b"fo"]);
}

#[test]
fn data_that_arrives_with_the_hang_up_is_all_delivered_before_one_eof() {
    let mut rig = Rig::new(listen(), Probe::new());
    let data = pattern(50_000);
    rig.peer.write_all(&data).unwrap();
    rig.peer.shutdown(Shutdown::Both).unwrap();
    assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
    assert!(rig.probe.received() == data);
}

#[test]
fn a_paused_connection_delivers_nothing_and_uses_no_cpu_until_resumed() {
    let probe = Probe::new().data(|conn, _| {
        conn.pause_reading();
        1
    });
    let mut rig = Rig::new(listen(), probe);
    rig.peer.write_all(b"abc").unwrap();
    rig.peer.shutdown(Shutdown::Write).unwrap();
    for expected in ["a", "ab", "abc"] {
        rig.until(|probe| probe.received().len() >= expected.len());
        assert!(rig.turns_at_rest() <= 3);
        assert_eq!((rig.probe.received(), rig.probe.count("eof")), (expected.into(), 0));
        rig.conn(|conn| conn.resume_reading());
    }
    assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
}

#[test]
fn one_fast_sender_gets_a_bounded_read_each_turn() {
    let mut rig = Rig::new(listen().recv_buffer_size(1 << 20), Probe::new());
    rig.peer.set_nonblocking(true).unwrap();
    let written = rig.peer.write(&pattern(1 << 20)).unwrap();
    assert!(written > 64 << 10);
    turn(&mut rig.event_loop);
    assert!(rig.probe.received().len() <= 64 << 10);
    rig.until(|probe| probe.received().len() == written);
}

#[test]
fn too_much_unused_input_closes_the_connection() {
    let mut rig = Rig::new(listen().input_limit(100), lines());
    rig.peer.write_all(&b"short\n".repeat(50)).unwrap();
    rig.until(|probe| messages(probe).len() == 50);
    rig.peer.write_all(&[b'x'; 101]).unwrap();
    assert_eq!(rig.until_closed(), ["open", "close InputLimit"]);
}

#[test]
fn claiming_more_than_was_offered_is_the_sessions_panic() {
    let mut rig = Rig::on(forgiving_loop(), listen(), Probe::new().data(|_, data| data.len() + 1));
    rig.peer.write_all(b"x").unwrap();
    assert_eq!(rig.until_closed(), ["open", "close Panicked"]);
}

#[test]
fn urgent_data_is_passed_over_and_does_not_make_the_loop_spin() {
    let mut rig = Rig::new(listen(), Probe::new());
    socket2::SockRef::from(&rig.peer).send_out_of_band(b"!").unwrap();
    assert!(rig.turns_at_rest() < 10);
    rig.peer.write_all(b"after").unwrap();
    rig.until(|probe| probe.received() == b"after");
}
