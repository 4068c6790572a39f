//! The ways to end: closes, failures, a server's shutdown and a loop's end.

use std::io::ErrorKind;
use std::time::Duration;

use super::rig::{MS, Rig, SECOND, take_all, take_nothing};
use super::world::PLENTY;
use crate::net::CloseReason;
use crate::net::tcp::machine::{ConnectionEvent, Role, SessionEvent, Teardown, WaitFor, Work};
use crate::sys::stream::PIECE;

#[test]
fn a_close_sends_the_queue_and_then_the_mail_and_discards_input() {
    let mut rig = Rig::default();
    rig.world.room = 0;
    rig.write(b"queue, ");
    rig.world.mail.push("mail".into());
    rig.pause();
    rig.close();
    rig.peer_sends(5);
    rig.on_readable(&mut take_all);
    assert!(rig.world.incoming.is_empty() && rig.messages.is_empty());
    assert!(!rig.world.has_ended_writing);

    rig.world.room = PLENTY;
    rig.on_writable();
    assert_eq!(rig.world.wire, b"queue, mail");
    assert!(rig.world.has_ended_writing);
    rig.assert_ended("Closed", Teardown::Linger);
}

#[test]
fn a_close_after_the_peers_end_writes_the_mail_at_once_and_need_not_linger() {
    let mut rig = Rig::default();
    rig.peer_finishes();
    rig.world.mail.push("mail".into());
    rig.close();
    assert_eq!(rig.world.wire, b"mail");
    assert!(!rig.world.has_ended_writing);
    rig.assert_ended("PeerClosed", Teardown::Close);
}

#[test]
fn the_first_reason_stands_unless_a_panic_follows() {
    for (second, expected) in
        [(CloseReason::Aborted, "InputLimit"), (CloseReason::Panicked, "Panicked")]
    {
        let mut rig = Rig::default();
        rig.handle(ConnectionEvent::End(CloseReason::InputLimit));
        rig.handle(ConnectionEvent::End(second));
        assert_eq!(rig.outcome().0, expected);
    }
}

#[test]
fn an_end_that_drops_output_or_mail_resets_the_peer() {
    type Prepare = fn(&mut Rig);
    let cases: [(Prepare, Teardown); 3] = [
        (|_| (), Teardown::Close),
        (|rig| _ = rig.send(1), Teardown::Reset),
        (|rig| rig.world.mail.push("mail".into()), Teardown::Reset),
    ];
    for (prepare, teardown) in cases {
        let mut rig = Rig::default();
        rig.world.room = 0;
        prepare(&mut rig);
        rig.handle(ConnectionEvent::End(CloseReason::InputLimit));
        rig.assert_ended("InputLimit", teardown);
    }
}

#[test]
fn a_failed_write_waits_for_input_only_if_the_peer_has_gone() {
    let mut rig = Rig::default();
    rig.world.error = Some(ErrorKind::OutOfMemory);
    assert!(!rig.send(1));
    rig.assert_ended("Error OutOfMemory", Teardown::Close);

    let mut rig = Rig::default();
    rig.world.error = Some(ErrorKind::HostUnreachable);
    assert!(!rig.send(1));
    assert!(rig.machine.is_open());
    rig.world.error = None;
    rig.peer_finishes();
    assert_eq!(rig.events, []);
    rig.assert_ended("Error HostUnreachable", Teardown::Close);
}

#[test]
fn a_paused_connection_that_is_reset_closes_at_once_or_after_a_second_if_input_is_left() {
    for left in [0, 1] {
        let mut rig = Rig::default();
        rig.pause();
        rig.peer_sends(left);
        rig.peer_resets();
        rig.on_readable(&mut take_all);
        rig.pass(999 * MS);
        assert_eq!(rig.finishes, 1 - left);
        rig.pass(MS);
        assert_eq!(rig.finishes, 1);
    }
}

#[test]
fn a_paused_connection_that_is_reset_waits_for_input_that_it_holds_or_has_on_loan() {
    for is_in_on_data in [false, true] {
        let pause_and_fail = |rig: &mut Rig| {
            rig.pause();
            rig.peer_resets();
            rig.send(1);
        };
        let mut rig = Rig::default();
        rig.peer_sends(2);
        rig.on_readable(&mut |rig, _| {
            if is_in_on_data {
                pause_and_fail(rig);
            }
            0
        });
        rig.pass(100 * MS * u32::from(!is_in_on_data));
        pause_and_fail(&mut rig);
        assert_eq!(rig.world.watched_for, WaitFor::Nothing);
        rig.assert_ends_after(SECOND);
    }
}

#[test]
fn close_when_done_waits_for_work_only_while_that_can_reply() {
    let mut rig = Rig::default();
    rig.world.work = Work::Pending;
    rig.close_when_done();
    assert!(rig.machine.closes_when_done());
    rig.world.work = Work::Done;
    rig.handle(ConnectionEvent::WorkChanged);
    assert!(!rig.machine.closes_when_done());
    rig.assert_ended("Closed", Teardown::Linger);

    let mut rig = Rig::default();
    rig.world.work = Work::Guarded;
    rig.finish_sending();
    rig.close_when_done();
    rig.assert_ended("Closed", Teardown::Linger);
}

#[test]
fn a_shutdown_delivers_what_had_arrived_before_it_tells_the_session_once() {
    let mut rig = Rig::default();
    rig.peer_sends(5);
    rig.world.peer_has_finished = true;
    rig.begin_shutdown(SECOND);
    rig.handle(ConnectionEvent::MoveRequested);
    rig.final_reads(&mut take_all);
    assert_eq!(rig.events, []);
    rig.handle(ConnectionEvent::Attached);
    rig.final_reads(&mut take_all);
    assert_eq!(rig.delivered(), rig.peer_sent);
    rig.begin_shutdown(SECOND);
    assert!(!rig.machine.has_final_reads());
    assert_eq!(rig.events, [SessionEvent::Eof, SessionEvent::Shutdown]);
    rig.close();
    rig.assert_ended("Shutdown", Teardown::Close);
}

#[test]
fn a_peer_that_goes_on_sending_cannot_put_off_the_news_of_a_shutdown() {
    let mut rig = Rig::default();
    rig.world.most_per_read = 1;
    rig.peer_sends(50);
    rig.begin_shutdown(SECOND);
    rig.final_reads(&mut take_all);
    // Two short reads would empty the socket's buffer, and one more would find the end of the stream.
    assert_eq!(rig.messages.len(), 3);
    assert_eq!(rig.events, [SessionEvent::Shutdown]);
}

#[test]
fn in_a_shutdown_a_paused_session_is_waited_for_only_if_it_has_input_to_come() {
    for (held, unread) in [(0, 0), (1, 0), (0, 1)] {
        let mut rig = Rig::default();
        rig.peer_sends(held);
        rig.on_readable(&mut take_nothing);
        rig.pause();
        rig.peer_sends(unread);
        rig.begin_shutdown(SECOND);
        rig.final_reads(&mut take_all);
        rig.close_when_done();
        assert_eq!(rig.machine.is_open(), held + unread > 0);
        rig.resume();
        rig.final_reads(&mut take_all);
        assert_eq!(rig.delivered(), rig.peer_sent);
        assert_eq!(rig.events, [SessionEvent::Shutdown]);
        rig.assert_ended("Shutdown", Teardown::Linger);
    }
}

#[test]
fn the_end_of_the_grace_period_resets_a_peer_whose_reply_is_still_being_worked_on() {
    for (awaits_work, teardown) in [(false, Teardown::Close), (true, Teardown::Reset)] {
        let mut rig = Rig::default();
        rig.world.work = Work::Pending;
        rig.begin_shutdown(Duration::from_secs(60));
        rig.final_reads(&mut take_all);
        if awaits_work {
            rig.close_when_done();
        }
        rig.assert_ends_after(Duration::from_secs(60));
        rig.assert_ended("Shutdown", teardown);
    }
}

#[test]
fn a_loops_end_writes_all_that_fits_and_an_orphan_sends_the_rest() {
    let mut rig = Rig::default();
    rig.world.room = 0;
    assert!(!rig.machine.has_unwritten_output());
    rig.send(7 * PIECE);
    rig.world.room = 6 * PIECE;
    rig.world.is_timer_due = true;
    rig.handle(ConnectionEvent::LoopEnding);
    assert_eq!(rig.world.room, 0);
    assert!(rig.machine.has_unwritten_output());
    rig.handle(ConnectionEvent::Orphaned);
    rig.world.room = PLENTY;
    rig.on_writable();
    assert!(rig.world.wire == rig.accepted);
    rig.assert_ended("Shutdown", Teardown::Linger);
}

#[test]
fn reading_goes_on_after_finish_sending_until_the_peer_finishes_too() {
    let mut rig = Rig::default();
    rig.finish_sending();
    assert!(rig.world.has_ended_writing);
    rig.peer_sends(5);
    rig.on_readable(&mut take_all);
    assert_eq!(rig.delivered(), rig.peer_sent);
    rig.peer_finishes();
    rig.assert_ended("PeerClosed", Teardown::Close);
}

#[test]
fn every_unsent_shared_buffer_is_handed_over_for_dropping() {
    let mut rig = Rig::default();
    rig.world.room = 0;
    rig.send_bytes(1);
    rig.send_file(2);
    rig.send_bytes(3);
    rig.handle(ConnectionEvent::End(CloseReason::Aborted));
    let unsent = rig.machine.finish(Role::Server).unsent.unwrap();
    assert_eq!(unsent.into_buffers().map(|bytes| bytes.len()).collect::<Vec<_>>(), [1, 3]);
}
