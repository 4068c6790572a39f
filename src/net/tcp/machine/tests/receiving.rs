//! Input: offers, framing, pauses, limits and large buffers.

use std::time::Duration;

use super::rig::{MS, Rig, take_all, take_nothing};
use crate::net::tcp::framing::Framing;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::{ConnectionEvent, FollowUp, Role, SessionEvent, Teardown, WaitFor};
use crate::sys::stream::PIECE;

const LINES: Option<Framing> = Some(Framing::lines(9));

/// A rig whose session has left more input unused than can be copied in passing.
fn with_large_input() -> Rig {
    let mut rig = Rig::default();
    rig.peer_sends(3 * PIECE);
    for _ in 0..3 {
        rig.on_readable(&mut take_nothing);
    }
    rig
}

#[test]
fn a_reply_that_arrived_before_a_reset_is_delivered_whichever_call_finds_out() {
    let calls: [fn(&mut Rig); 3] = [|rig| _ = rig.send(1), Rig::finish_sending, Rig::pause];
    for find_out in calls {
        let mut rig = Rig::default();
        rig.world.most_per_read = 1;
        rig.peer_sends(3);
        rig.peer_resets();
        find_out(&mut rig);
        rig.on_readable(&mut take_all);
        rig.resume();
        rig.deliver_held(&mut take_all);
        for _ in 0..5 {
            rig.on_readable(&mut take_all);
        }
        assert_eq!(rig.delivered(), rig.peer_sent);
        assert_eq!(rig.outcome().0, "Error ConnectionReset");
    }
}

#[test]
fn an_idle_connection_holds_nothing() {
    let mut rig = Rig::default();
    rig.world.room = 0;
    rig.send(100_000);
    rig.peer_sends(100);
    rig.on_readable(&mut take_nothing);
    assert!(rig.machine.held_memory() > 100_100);

    rig.world.room = 100_000;
    rig.peer_sends(1);
    rig.on_readable(&mut take_all);
    rig.on_writable();
    assert!(rig.machine.buffers.is_none() && rig.deadline.is_none());
}

#[test]
fn unused_input_may_reach_the_limit_but_not_pass_it() {
    let mut rig = Rig::new(Limits { input_limit: 100, ..Limits::default() });
    rig.peer_sends(100);
    rig.on_readable(&mut take_nothing);
    assert_eq!(rig.machine.held_memory(), 100);
    assert!(rig.machine.is_open());
    rig.peer_sends(1);
    rig.on_readable(&mut take_nothing);
    rig.assert_ended("InputLimit", Teardown::AwaitAcknowledgement);
}

#[test]
fn input_behind_a_pause_a_move_or_a_timer_is_over_no_limit_and_comes_before_the_next_read() {
    let breaks: [fn(&mut Rig); 3] = [
        Rig::pause,
        |rig| rig.handle(ConnectionEvent::MoveRequested),
        |rig| rig.world.is_timer_due = true,
    ];
    for take_a_break in breaks {
        let mut rig = Rig::new(Limits { input_limit: 5, ..Limits::default() });
        rig.peer_sends(100);
        rig.on_readable(&mut |rig, _| {
            take_a_break(rig);
            1
        });
        rig.handle(ConnectionEvent::Attached);
        rig.resume();
        rig.peer_sends(1);
        rig.on_readable(&mut take_all);
        assert_eq!(rig.delivered().len(), 1);
        rig.deliver_held(&mut take_all);
        assert_eq!(rig.delivered().len(), 100);
        assert!(rig.machine.is_open());
    }
}

#[test]
fn an_offer_that_a_timer_interrupts_takes_the_loops_buffer_only_if_much_is_left() {
    for (left, takes_buffer) in [(2_048, false), (2_049, true)] {
        let mut rig = Rig::default();
        rig.world.is_timer_due = true;
        rig.peer_sends(10 + left);
        rig.on_readable(&mut |_, _| 10);
        assert_eq!(rig.later_deliveries, 1);
        assert_eq!(rig.buffer.is_empty(), takes_buffer);
        rig.deliver_held(&mut take_all);
        assert_eq!(rig.delivered(), rig.peer_sent);
    }
}

#[test]
fn the_socket_is_watched_for_input_only_while_the_session_takes_it() {
    let mut rig = Rig::default();
    assert!(!rig.resume());
    rig.pause();
    assert_eq!(rig.world.watched_for, WaitFor::Reset);
    assert!(rig.resume());
    assert_eq!(rig.world.watched_for, WaitFor::Input);
    rig.deliver_held(&mut take_all);

    rig.peer_finishes();
    rig.pause();
    assert!(!rig.resume());
    rig.on_readable(&mut take_all);
    assert_eq!(rig.world.watched_for, WaitFor::Reset);
    assert_eq!(rig.events, [SessionEvent::Eof]);
}

#[test]
fn a_framing_delivers_whole_messages_and_refuses_a_long_one() {
    let mut rig = Rig::new(Limits { framing: LINES, ..Limits::default() });
    for piece in ["one\ntwo\r\nth", "r", "ee\nfour\n", "far too long"] {
        rig.peer_writes(piece.as_bytes());
        rig.on_readable(&mut take_all);
    }
    assert_eq!(rig.messages, ["one", "two", "three", "four"].map(str::as_bytes));
    rig.assert_ended("MessageLimit", Teardown::AwaitAcknowledgement);
}

#[test]
fn a_new_framing_applies_to_the_input_that_the_session_has_left() {
    let mut rig = Rig::default();
    rig.peer_writes(b"a\nb");
    rig.on_readable(&mut take_nothing);
    assert_eq!(rig.machine.set_framing(None), FollowUp::Nothing);
    assert_eq!(rig.machine.set_framing(LINES), FollowUp::DeliverLater);
    rig.deliver_held(&mut take_all);
    assert_eq!(rig.messages, [b"a"]);

    rig.pause();
    assert_eq!(rig.machine.set_framing(None), FollowUp::Nothing);
    rig.resume();
    rig.peer_writes(b"\n");
    rig.deliver_held(&mut take_nothing);
    rig.on_readable(&mut |rig, data| {
        if data.ends_with(b"\n") {
            assert_eq!(rig.machine.set_framing(LINES), FollowUp::Nothing);
            return 0;
        }
        data.len()
    });
    assert_eq!(rig.messages, [b"a", b"b"]);
}

#[test]
fn a_read_into_large_input_is_short_when_a_timer_is_near() {
    let near = Duration::from_micros(99);
    let cases = [
        (with_large_input(), near, PIECE / 4),
        (with_large_input(), MS / 10, PIECE),
        (Rig::default(), near, PIECE),
    ];
    for (mut rig, time_to_next_timer, expected) in cases {
        rig.world.time_to_next_timer = time_to_next_timer;
        rig.peer_sends(PIECE);
        rig.on_readable(&mut take_nothing);
        assert_eq!(PIECE - rig.world.incoming.len(), expected);
    }
}

#[test]
fn the_driver_is_asked_to_relocate_and_to_free_large_input() {
    let mut rig = with_large_input();
    assert_eq!(rig.relocations + rig.frees, 0);
    rig.peer_sends(4 * PIECE);
    for _ in 0..4 {
        rig.on_readable(&mut take_nothing);
    }
    let mut to_use = 4 * PIECE;
    rig.peer_sends(1);
    rig.on_readable(&mut |_, _| std::mem::take(&mut to_use));
    assert_eq!([rig.relocations, rig.frees], [2, 2]);
    // The new buffer has room for as much again, and for what may arrive during the next relocation.
    assert!((8 * PIECE..9 * PIECE).contains(&rig.machine.held_memory()));

    rig.peer_sends(1);
    rig.on_readable(&mut take_all);
    assert_eq!(rig.frees, 3);
    assert!(rig.delivered() == rig.peer_sent);
}

#[test]
fn large_input_is_handed_over_for_freeing_when_the_connection_ends() {
    let mut rig = with_large_input();
    rig.close();
    assert_eq!(rig.machine.finish(Role::Server).spent.len(), 1);
}

#[test]
fn small_input_gives_up_its_used_part_once_that_is_the_larger() {
    for (used, held) in [(49, 200), (51, 50)] {
        let mut rig = Rig::default();
        rig.peer_sends(100);
        rig.on_readable(&mut take_nothing);
        rig.peer_sends(1);
        rig.on_readable(&mut |_, data| if data.len() == 101 { used } else { 0 });
        assert_eq!(rig.machine.held_memory(), held);
        assert_eq!(rig.frees, 0);
    }
}

#[test]
#[should_panic = "`on_data` used more bytes than it was given"]
fn a_session_cannot_claim_more_than_the_rest_of_an_offer() {
    let mut rig = Rig::default();
    rig.peer_sends(3);
    rig.on_readable(&mut |_, _| 2);
}

#[test]
fn queued_replies_are_sent_though_a_later_message_is_too_long() {
    let mut rig = Rig::new(Limits { framing: LINES, ..Limits::default() });
    rig.world.room = 0;
    rig.peer_writes(b"one\nfar too long");
    rig.on_readable(&mut |rig, _| usize::from(rig.send(10)));
    assert!(!rig.machine.can_send() && rig.finishes == 0);

    rig.world.room = 10;
    rig.on_writable();
    assert!(rig.world.wire == rig.accepted);
    rig.assert_ended("MessageLimit", Teardown::AwaitAcknowledgement);
}

#[test]
fn a_limit_stays_the_reason_if_the_peer_never_takes_its_replies() {
    let mut rig = Rig::new(Limits { input_limit: 1, ..Limits::default() });
    rig.world.room = 0;
    rig.send(10);
    rig.peer_sends(2);
    let held = rig.machine.held_memory();
    rig.on_readable(&mut take_nothing);
    assert_eq!(rig.machine.held_memory(), held, "the refused input is kept");
    rig.assert_ends_after(Limits::default().send_timeout);
    rig.assert_ended("InputLimit", Teardown::Reset);
}
