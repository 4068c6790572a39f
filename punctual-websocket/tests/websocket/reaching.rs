//! Timers, ids, senders, feeds and moves.

use std::sync::{Arc, OnceLock};

use punctual::broadcast::{Publisher, WhenSlow};
use punctual::net::{SendError, TcpServer};
use punctual::{Context, Handle, Precision};
use punctual_websocket::{CloseCode, Message, WebSocket, WsServer, WsSession};

use crate::probe::Probe;
use crate::rig::{MOMENT, Rig, SECOND};
use crate::wire::*;

struct Other;

impl WsSession for Other {
    fn on_message(&mut self, _: &mut WebSocket<'_, '_>, _: &Message) {}
}

/// The loops of the rig's host, for sessions that were made before it.
#[derive(Clone, Default)]
struct Loops(Arc<OnceLock<Vec<Handle>>>);

impl Loops {
    fn start(&self, probe: Probe) -> Rig {
        let rig = Rig::server(WsServer::new(), probe);
        self.0.set(rig.sim.loops(rig.host)).unwrap();
        rig
    }

    fn get(&self, index: usize) -> &Handle {
        &self.0.get().unwrap()[index]
    }

    /// Sends `what`, and the index of the loop that is sending it.
    fn report(&self, ws: &mut WebSocket<'_, '_>, what: &str) {
        let here = ws.context().handle();
        let index = self.0.get().unwrap().iter().position(|it| *it == here).unwrap();
        ws.send(&Message::text(format!("{what} on {index}")));
    }
}

#[test]
fn timers_get_the_session_and_can_be_cancelled() {
    let mut rig = Rig::open(Probe::new().open(|ws, _| {
        let every = ws.run_every(2 * SECOND, |probe: &mut Probe, _| probe.note("every"));
        ws.run_after(5 * SECOND, move |probe: &mut Probe, ws| {
            probe.note(format!("cancelled {}", ws.cancel(every)));
        });
        let when = ws.context().now() + 3 * SECOND;
        ws.run_at(when, |probe: &mut Probe, _| probe.note("at"));
    }));
    rig.run(10 * SECOND);
    assert_eq!(rig.probe.events(), ["open", "every", "at", "every", "cancelled true"]);
}

#[test]
fn a_timer_can_have_options_and_be_rescheduled() {
    let mut rig = Rig::open(Probe::new().open(|ws, _| {
        let start = ws.context().now();
        let builder = ws.timer().precision(Precision::Exact).starting_at(start + SECOND);
        builder.every(10 * SECOND, move |probe: &mut Probe, ws, tick| {
            probe.note(format!("{:?}", ws.context().now() - start));
            let next = ws.context().now() + 4 * SECOND;
            ws.reschedule(tick.id, next);
        });
    }));
    rig.run(10 * SECOND);
    assert_eq!(rig.probe.events(), ["open", "1s", "5s", "9s"]);
}

#[test]
fn a_visit_reaches_only_the_sessions_that_have_opened() {
    let mut rig = Rig::open(Probe::new());
    rig.connect_another();
    let visit = |cx: &mut Context| {
        let server = cx.storage().get::<TcpServer>().unwrap();
        WsServer::for_each_session(&server, |probe: &mut Probe, _| probe.note("visited"));
    };
    rig.sim.call(rig.host, visit).unwrap();
    rig.run(MOMENT);
    assert_eq!(rig.probe.events(), ["open", "visited"]);
}

#[test]
fn an_id_and_a_sender_lend_only_the_right_type_of_session() {
    let (probe, sender) = Probe::new().with_sender();
    let mut rig = Rig::open(probe);
    let sender = sender();
    let send = |_: &mut Probe, ws: &mut WebSocket<'_, '_>| ws.send(&Message::text("by id"));
    let reach = |cx: &mut Context| {
        assert_eq!(sender.id().with_session(cx, send), Some(true));
        assert_eq!(sender.id().with_session(cx, |_: &mut Other, _| ()), None);
        sender.post_session(|probe: &mut Probe, _| probe.note("posted")).unwrap();
        assert_eq!(sender.post_session(|_: &mut Other, _| ()), Err(SendError::WrongSession));
    };
    rig.sim.call(rig.host, reach).unwrap();
    rig.send([close(1000, "")]);
    assert_eq!(rig.take_frames(), [text("by id"), close(1000, "")]);
    assert_eq!(rig.probe.events()[..2], ["open", "posted"]);
    assert_eq!(rig.sim.call(rig.host, |cx| sender.id().with_session(cx, send)).unwrap(), None);
}

#[test]
fn a_session_can_choose_its_loop_from_the_path() {
    let loops = Loops::default();
    let (opening, replying) = (loops.clone(), loops.clone());
    let probe = Probe::new().open(move |ws, upgrade| {
        ws.move_to::<Probe>(opening.get(upgrade.path()[1..].parse().unwrap()));
        let loops = opening.clone();
        ws.run_after(SECOND, move |_: &mut Probe, ws| loops.report(ws, "timer"));
    });
    let mut rig = loops.start(probe.message(move |ws, _| replying.report(ws, "message")));
    rig.send_raw([REQUEST.replace("chat", "2").as_bytes(), &text("").masked()].concat());
    rig.run(SECOND);
    rig.take_head();
    assert_eq!(rig.take_frames(), [text("message on 2"), text("timer on 2")]);
    assert_eq!(rig.probe.events(), ["open", "leave", "arrive"]);
}

#[test]
fn half_a_message_a_sender_a_feed_and_the_pings_all_survive_a_move() {
    let loops = Loops::default();
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let (probe, sender) = Probe::echo().with_sender();
    let mut rig = loops.start(probe).upgraded();
    let whole = frame(FINAL | BINARY, pattern(300_000));
    let bytes = whole.masked();
    rig.send_raw(&bytes[..200_001]);
    let to = loops.get(1).clone();
    let feed_and_move = move |ws: &mut WebSocket<'_, '_>| {
        ws.feed(&channel, WhenSlow::Drop);
        ws.move_to::<Probe>(&to);
    };
    rig.sim.call(rig.host, |_| sender().post(feed_and_move).unwrap()).unwrap();
    rig.run(MOMENT);

    rig.send_raw(&bytes[200_001..]);
    rig.sim.call(rig.host, |_| sender().post(move |ws| loops.report(ws, "post")).unwrap()).unwrap();
    rig.run(MOMENT);
    rig.sim.call(rig.host, |_| publisher.send(Message::text("news"))).unwrap();
    rig.run(31 * SECOND);
    assert!(rig.take_frames() == [whole, text("post on 1"), text("news"), frame(PING, "")]);
}

#[test]
fn a_feed_ends_with_a_close_frame_and_sends_nothing_after_one() {
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let probe = Probe::new().open(move |ws, _| _ = ws.feed(&channel, WhenSlow::Drop));
    let mut rig = Rig::open(probe.message(|ws, _| ws.close(CloseCode::GOING_AWAY, "")));
    rig.sim.call(rig.host, |_| publisher.send(Message::text("one"))).unwrap();
    rig.send([text("close")]);
    rig.sim.call(rig.host, |_| publisher.send(Message::text("two"))).unwrap();
    rig.run(MOMENT);
    assert_eq!(rig.take_frames(), [text("one"), close(1001, "")]);

    rig.connect_another();
    rig.upgrade();
    rig.sim.call(rig.host, |_| drop(publisher)).unwrap();
    rig.run(MOMENT);
    assert_eq!(rig.take_frames(), [text("one"), text("two"), close(1000, "")]);
}

#[test]
fn a_feed_that_falls_behind_after_the_close_does_not_cut_off_what_was_accepted() {
    let mut publisher = Publisher::with_limits(1 << 20, 1 << 20);
    let channel = publisher.channel();
    let message = Message::binary(pattern(1 << 20));
    let accepted = message.clone();
    let probe = Probe::new().message(move |ws, _| {
        assert!(ws.send(&accepted));
        ws.feed(&channel, WhenSlow::Drop);
        ws.close(CloseCode::NORMAL, "");
    });
    let mut rig = Rig::open(probe);
    rig.peer(|conn| conn.pause_reading());
    rig.send([text("")]);
    for _ in 0..4 {
        rig.sim.call(rig.host, |_| publisher.send(message.clone())).unwrap();
        rig.run(MOMENT);
    }
    rig.peer(|conn| conn.resume_reading());
    rig.run(MOMENT);
    assert!(rig.take_frames() == [frame(FINAL | BINARY, message.as_bytes()), close(1000, "")]);
}

#[test]
fn a_feed_waits_for_a_peer_that_is_slow_and_drops_one_that_is_too_slow() {
    for (count, is_dropped) in [(30, false), (100, true)] {
        let mut publisher = Publisher::with_limits(4 << 20, 4 << 20);
        let channel = publisher.channel();
        let probe = Probe::new().open(move |ws, _| _ = ws.feed(&channel, WhenSlow::Drop));
        let mut rig = Rig::server_with(|tcp| tcp.send_limit(1 << 20), WsServer::new(), probe);
        rig.upgrade();
        rig.peer(|conn| conn.pause_reading());
        let message = Message::binary(pattern(100_000));
        for _ in 0..count {
            rig.sim.call(rig.host, |_| publisher.send(message.clone())).unwrap();
            rig.run(MOMENT / 10);
        }
        if is_dropped {
            assert_eq!(rig.probe.reason().unwrap(), "the connection ended: aborted by this side");
        } else {
            rig.peer(|conn| conn.resume_reading());
            rig.run(MOMENT);
            assert!(rig.take_frames() == vec![frame(FINAL | BINARY, message.as_bytes()); count]);
        }
    }
}
