//! The upgrade timeout, pings, and the close timeout.

use punctual_websocket::{CloseCode, Message, WsServer};

use crate::probe::Probe;
use crate::rig::{MOMENT, Rig, SECOND};
use crate::wire::*;

#[test]
fn a_request_that_trickles_gets_408_after_ten_seconds() {
    let mut rig = Rig::server(WsServer::new(), Probe::new());
    for byte in REQUEST.bytes().take(9) {
        rig.send_raw([byte]);
        rig.run(SECOND - MOMENT);
    }
    assert!(rig.probe.events().is_empty());
    rig.run(SECOND);
    assert!(rig.take_head().starts_with("HTTP/1.1 408 "));
    assert_eq!(rig.probe.events(), ["close: the upgrade took too long"]);
}

#[test]
fn a_request_that_arrived_during_a_stall_is_in_time() {
    let mut rig = Rig::server(WsServer::new(), Probe::new());
    rig.sim.stall(&rig.sim.loops(rig.host)[0], 20 * SECOND).unwrap();
    rig.send_raw(REQUEST);
    rig.run(25 * SECOND);
    assert_eq!(rig.probe.events(), ["open"]);
}

#[test]
fn a_silent_peer_is_pinged_and_is_dropped_unless_it_answers() {
    let mut rig = Rig::open(Probe::new());
    rig.run(20 * SECOND);
    rig.send([text("this puts the ping off")]);
    for answers in [true, true, false] {
        rig.run(29 * SECOND);
        assert_eq!(rig.take_frames(), []);
        rig.run(SECOND);
        assert_eq!(rig.take_frames(), [frame(PING, "")]);
        if answers {
            rig.send([frame(PONG, "")]);
        }
    }
    rig.run(29 * SECOND);
    assert_eq!(rig.probe.events(), ["open"]);
    rig.run(SECOND);
    assert_eq!(rig.probe.reason().unwrap(), "the peer did not answer a ping");
}

#[test]
fn silence_counts_only_while_the_session_is_reading() {
    let mut rig = Rig::open(Probe::new().open(|ws, _| {
        ws.pause_reading();
        ws.run_after(200 * SECOND, |_: &mut Probe, ws| ws.resume_reading());
    }));
    rig.run(229 * SECOND);
    assert_eq!(rig.take_frames(), []);
    rig.run(2 * SECOND);
    assert_eq!(rig.take_frames(), [frame(PING, "")]);
}

#[test]
fn a_ping_that_is_still_queued_is_not_held_against_the_peer() {
    let probe = Probe::new().open(|ws, _| _ = ws.send(&Message::binary(pattern(2 << 20))));
    let mut rig = Rig::server(WsServer::new().ping_interval(SECOND), probe);
    rig.peer(|conn| conn.pause_reading());
    rig.send_raw(REQUEST);
    rig.run(20 * SECOND);
    assert_eq!(rig.probe.events(), ["open"]);
}

#[test]
fn with_pings_off_an_idle_websocket_has_no_timer() {
    let settings = WsServer::new().ping_interval(std::time::Duration::MAX);
    let mut rig = Rig::server(settings, Probe::new()).upgraded();
    rig.sim.run_until_idle(SECOND).unwrap();
    assert_eq!(rig.probe.events(), ["open"]);
}

#[test]
fn a_peer_that_talks_on_and_does_not_answer_a_close_is_dropped_after_five_seconds() {
    let mut rig = Rig::open(Probe::new().open(|ws, _| ws.close(CloseCode::NORMAL, "")));
    for _ in 0..4 {
        rig.send([text("still here")]);
        rig.run(SECOND - MOMENT);
    }
    assert_eq!(rig.probe.events(), ["open"]);
    rig.run(SECOND);
    assert_eq!(rig.probe.reason().unwrap(), "the peer did not answer the close frame");
}

#[test]
fn a_slow_reader_gets_everything_and_can_still_answer_the_close() {
    let probe = Probe::new().open(|ws, _| {
        ws.send(&Message::binary(pattern(2 << 20)));
        ws.close(CloseCode::NORMAL, "");
    });
    let mut rig = Rig::server(WsServer::new(), probe);
    rig.peer(|conn| conn.pause_reading());
    rig.send_raw(REQUEST);
    rig.run(22 * SECOND);
    rig.peer(|conn| conn.resume_reading());
    rig.run(MOMENT);
    rig.take_head();
    assert!(rig.take_frames() == [frame(FINAL | BINARY, pattern(2 << 20)), close(1000, "")]);
    rig.send([close(1000, "")]);
    assert_eq!(rig.probe.reason().unwrap(), "closed by this side, with code 1000");
}
