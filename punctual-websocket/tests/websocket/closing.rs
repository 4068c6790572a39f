//! The closing handshake, and the other ways to end.

use punctual::PanicPolicy;
use punctual::net::{SendError, TcpServer};
use punctual::sim::Simulation;
use punctual_websocket::{CloseCode, Message, WsServer};

use crate::probe::Probe;
use crate::rig::{MOMENT, Rig, SECOND};
use crate::wire::*;

#[test]
fn a_peers_close_is_echoed_and_nothing_after_it_is_delivered() {
    for (sent, echo, reason) in [
        (close(4000, "bye"), close(4000, ""), ", with code 4000 and the reason \"bye\""),
        (frame(CLOSE, ""), frame(CLOSE, ""), ""),
    ] {
        let mut rig = Rig::open(Probe::echo());
        rig.send([text("before"), sent, text("after")]);
        assert_eq!(rig.take_frames(), [text("before"), echo]);
        assert!(rig.has_peer_ended());
        assert_eq!(rig.probe.reason().unwrap(), format!("closed by the peer{reason}"));
    }
}

#[test]
fn a_session_that_closes_waits_for_the_answer_even_if_it_had_paused() {
    let mut rig = Rig::open(Probe::new().message(|ws, message| {
        ws.pause_reading();
        ws.close(CloseCode::POLICY_VIOLATION, &"é".repeat(100));
        ws.close(CloseCode::NORMAL, "again");
        ws.pause_reading();
        assert!(!ws.send(message));
        assert_eq!(ws.sender().send(message), Err(SendError::Closed));
    }));
    rig.send([text("first"), text("second"), frame(PING, "")]);
    assert_eq!(rig.take_frames(), [close(1008, "é".repeat(61))]);
    assert_eq!(rig.probe.events(), ["open"]);

    rig.send([close(1000, "")]);
    assert_eq!(rig.take_frames(), []);
    assert!(rig.has_peer_ended());
    assert_eq!(rig.probe.messages(), [Message::text("first")]);
    assert_eq!(rig.probe.reason().unwrap(), "closed by this side, with code 1008");
}

#[test]
fn what_a_sender_has_accepted_goes_before_the_close_frame_whoever_closes() {
    for (peers_frame, last) in
        [(text("close"), close(1000, "")), (close(4001, ""), close(4001, ""))]
    {
        let mut rig = Rig::open(Probe::new().message(|ws, message| {
            if message.as_text() == Some("close") {
                ws.close(CloseCode::NORMAL, "");
            } else {
                ws.sender().send(message).unwrap();
            }
        }));
        rig.send(vec![text("mail"); 50].into_iter().chain([peers_frame]));
        assert_eq!(rig.take_frames(), [vec![text("mail"); 50], vec![last]].concat());
    }
}

#[test]
fn a_senders_close_waits_for_its_earlier_requests_and_refuses_later_ones() {
    let (probe, sender) = Probe::new().with_sender();
    let mut rig = Rig::open(probe);
    let sender = sender();
    let request = |_: &mut _| {
        sender.send(&Message::text("sent")).unwrap();
        sender.post(|ws| assert!(ws.send(&Message::text("posted")))).unwrap();
        sender.close(CloseCode::NORMAL, "done");
        assert!(sender.is_closed());
        assert_eq!(sender.send(&Message::text("late")), Err(SendError::Closed));
        assert_eq!(sender.post(|_| ()), Err(SendError::Closed));
    };
    rig.sim.call(rig.host, request).unwrap();
    rig.run(MOMENT);
    assert_eq!(rig.take_frames(), [text("sent"), text("posted"), close(1000, "done")]);
}

#[test]
fn a_shutdown_closes_with_going_away_and_drops_those_that_have_not_upgraded() {
    let mut rig = Rig::open(Probe::new());
    let shut_down = |cx: &mut punctual::Context| {
        cx.storage().get::<TcpServer>().unwrap().shutdown(60 * SECOND);
    };
    rig.sim.call(rig.host, shut_down).unwrap();
    rig.run(MOMENT);
    assert_eq!(rig.take_frames(), [close(1001, "")]);
    rig.send([close(1001, "")]);
    assert_eq!(rig.probe.reason().unwrap(), "closed by this side, with code 1001");

    let mut rig = Rig::server(WsServer::new(), Probe::new());
    rig.sim.call(rig.host, shut_down).unwrap();
    rig.run(MOMENT);
    assert_eq!(rig.probe.events(), ["close: the connection ended: shut down"]);
}

#[test]
fn an_end_with_no_close_frame_is_not_orderly() {
    let mut rig = Rig::open(Probe::new());
    rig.send([frame(TEXT, "half")]);
    rig.peer(|conn| conn.close());
    rig.run(MOMENT);
    assert_eq!(rig.probe.messages(), []);
    assert_eq!(rig.probe.reason().unwrap(), "the connection ended: closed by the peer");
}

#[test]
fn an_end_that_drops_output_is_not_orderly() {
    let mut rig = Rig::open(Probe::echo());
    rig.peer(|conn| conn.pause_reading());
    rig.send([frame(FINAL | BINARY, pattern(1 << 20)), close(1000, "")]);
    rig.run(120 * SECOND);
    assert_eq!(rig.probe.reason().unwrap(), "the connection ended: the peer stopped reading");
}

#[test]
fn a_panic_closes_the_connection_and_is_the_reason() {
    let mut sim = Simulation::new(1);
    sim.set_panic_policy(PanicPolicy::Catch);
    let probe = Probe::new().message(|_, _| panic!("on purpose"));
    let mut rig = Rig::server_in(sim, |tcp| tcp, WsServer::new(), probe).upgraded();
    rig.send([text("")]);
    assert!(rig.has_peer_ended());
    assert_eq!(rig.probe.reason().unwrap(), "the connection ended: the session panicked");
}

#[test]
fn only_codes_that_may_be_sent_can_be_made() {
    let allowed = (0..=u16::MAX).filter(|&code| CloseCode::new(code).is_some());
    assert!(allowed.eq((1000..=1003).chain(1007..=1014).chain(3000..=4999)));
}
