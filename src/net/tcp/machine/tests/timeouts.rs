//! When each timeout passes, and what starts it again.

use super::rig::{MS, Rig, SECOND, take_all};
use super::world::PLENTY;
use crate::net::tcp::limits::{AfterTimeout, Limits, TimeoutKind};
use crate::net::tcp::machine::{ConnectionEvent, Teardown, Work};

#[test]
fn the_receive_timeout_stops_in_a_pause_and_starts_afresh_at_the_resume() {
    let mut rig = Rig::new(Limits { receive_timeout: SECOND, ..Limits::default() });
    rig.pass(900 * MS);
    rig.pause();
    rig.pass(10 * SECOND);
    rig.resume();
    // The owed offer starts the timeout again too. Until then, a deadline in the past would wake the loop.
    assert_eq!(rig.deadline, Some(rig.world.now + SECOND));
    rig.deliver_held(&mut take_all);
    rig.assert_ends_after(SECOND);
    rig.assert_ended("ReceiveTimeout", Teardown::Close);
}

#[test]
fn input_starts_the_receive_timeout_again_and_output_does_not() {
    let mut rig = Rig::new(Limits { receive_timeout: SECOND, ..Limits::default() });
    rig.pass(900 * MS);
    rig.peer_sends(1);
    rig.on_readable(&mut take_all);
    rig.pass(900 * MS);
    rig.send(1);
    rig.assert_ends_after(100 * MS);
}

#[test]
fn the_receive_timeout_waits_for_a_session_that_is_behind_with_its_input() {
    let mut rig = Rig::new(Limits { receive_timeout: SECOND, ..Limits::default() });
    rig.world.is_timer_due = true;
    rig.peer_sends(2);
    rig.on_readable(&mut |_, _| 1);
    rig.pass(5 * SECOND);
    assert!(rig.machine.is_open());
}

#[test]
fn a_timeout_waits_until_the_loop_has_caught_up_with_its_deadline() {
    let mut rig = Rig::new(Limits { idle_timeout: SECOND, ..Limits::default() });
    rig.begin_shutdown(SECOND);
    let caught_up = rig.world.now + 999 * MS;
    rig.world.now += 5 * SECOND;
    assert!(rig.machine.handle_timeout(caught_up, &mut rig.world).is_none());
    assert!(rig.machine.is_open());
}

#[test]
fn traffic_either_way_starts_the_idle_timeout_again() {
    let mut rig = Rig::new(Limits { idle_timeout: SECOND, ..Limits::default() });
    rig.pass(900 * MS);
    rig.send(1);
    rig.pass(900 * MS);
    rig.peer_sends(1);
    rig.on_readable(&mut take_all);
    rig.pass(900 * MS);
    // A write that the socket refuses is not traffic.
    rig.world.room = 0;
    rig.send(1);
    rig.assert_ends_after(100 * MS);
    assert_eq!(rig.timeouts, [TimeoutKind::Idle]);
}

#[test]
fn a_connections_own_idle_timeout_counts_from_when_it_is_set() {
    let mut rig = Rig::default();
    rig.pass(5 * SECOND);
    rig.machine.set_idle_timeout(SECOND, rig.world.now);
    rig.settle();
    rig.assert_ends_after(SECOND);
    rig.assert_ended("IdleTimeout", Teardown::Close);
}

#[test]
fn a_peer_that_takes_bytes_from_the_systems_queue_is_not_idle_until_it_stops() {
    let mut rig = Rig::new(Limits { idle_timeout: 80 * MS, ..Limits::default() });
    rig.send(100);
    for left in (50..100).rev() {
        rig.world.unacknowledged = left;
        rig.pass(40 * MS);
    }
    assert_eq!(rig.finishes, 0);
    rig.pass(50 * MS);
    rig.assert_ended("IdleTimeout", Teardown::Close);
}

#[test]
fn the_systems_queue_is_sampled_only_from_a_write_until_it_is_empty() {
    let mut rig = Rig::new(Limits { idle_timeout: 80 * MS, ..Limits::default() });
    let start = rig.world.now;
    assert_eq!(rig.deadline, Some(start + 80 * MS));
    rig.send(100);
    assert_eq!(rig.deadline, Some(start + 10 * MS));
    rig.world.unacknowledged = 1;
    rig.pass(10 * MS);
    assert_eq!(rig.deadline, Some(start + 20 * MS));
    rig.world.unacknowledged = 0;
    rig.pass(10 * MS);
    assert_eq!(rig.deadline, Some(start + 100 * MS));
}

#[test]
fn the_send_timeout_counts_from_the_peers_last_progress_while_output_waits() {
    let mut rig = Rig::new(Limits { send_timeout: 800 * MS, ..Limits::default() });
    rig.world.room = 0;
    rig.send(10);
    rig.world.room = PLENTY;
    rig.on_writable();
    assert_eq!(rig.deadline, None);

    rig.world.room = 0;
    rig.send(10);
    rig.pass(700 * MS);
    rig.world.room = 1;
    rig.world.unacknowledged = 2;
    rig.on_writable();
    rig.pass(700 * MS);
    rig.world.unacknowledged = 1;
    rig.assert_ends_after(900 * MS);
    rig.assert_ended("SendTimeout", Teardown::Reset);
}

#[test]
fn a_session_that_answers_wait_gets_the_same_timeout_again() {
    let cases = [
        (Limits { idle_timeout: SECOND, ..Limits::default() }, TimeoutKind::Idle),
        (Limits { receive_timeout: SECOND, ..Limits::default() }, TimeoutKind::Receive),
        (Limits { send_timeout: SECOND, ..Limits::default() }, TimeoutKind::Send),
    ];
    for (limits, kind) in cases {
        let mut rig = Rig::new(limits);
        rig.world.room = 0;
        rig.send(1);
        rig.after_timeout = AfterTimeout::Wait;
        rig.pass(2 * SECOND);
        rig.after_timeout = AfterTimeout::Close;
        rig.assert_ends_after(SECOND);
        assert_eq!(rig.timeouts, [kind; 3]);
    }
}

#[test]
fn a_session_that_has_closed_is_not_asked_about_a_timeout() {
    let mut rig = Rig::default();
    rig.world.room = 0;
    rig.send(1);
    rig.close();
    rig.assert_ends_after(60 * SECOND);
    assert_eq!(rig.timeouts, []);
}

#[test]
fn work_times_out_30_s_after_it_last_sent_anything_unless_it_has_a_guard() {
    let mut rig = Rig::default();
    rig.world.work = Work::Pending;
    rig.close_when_done();
    rig.world.work = Work::Guarded;
    rig.handle(ConnectionEvent::WorkChanged);
    rig.pass(100 * SECOND);
    rig.world.work = Work::Pending;
    rig.handle(ConnectionEvent::WorkChanged);
    rig.pass(20 * SECOND);
    rig.send(1);
    rig.assert_ends_after(30 * SECOND);
    rig.assert_ended("WorkTimeout", Teardown::Reset);
}

#[test]
fn work_whose_output_waits_for_the_peer_has_the_send_timeout_instead() {
    let mut rig = Rig::default();
    rig.world.work = Work::Pending;
    rig.world.room = 0;
    rig.close_when_done();
    rig.send(1);
    rig.assert_ends_after(60 * SECOND);
    assert_eq!(rig.timeouts, [TimeoutKind::Send]);
}

#[test]
fn traffic_counts_when_the_idle_timeout_runs_together_with_another() {
    let mut rig =
        Rig::new(Limits { idle_timeout: SECOND, receive_timeout: 2 * SECOND, ..Limits::default() });
    rig.world.work = Work::Pending;
    rig.close_when_done();
    rig.pass(900 * MS);
    rig.peer_sends(1);
    rig.on_readable(&mut take_all);
    rig.pass(900 * MS);
    rig.send(1);
    rig.assert_ends_after(SECOND);
    assert_eq!(rig.timeouts, [TimeoutKind::Idle]);
}

#[test]
fn pausing_and_resuming_is_not_traffic() {
    let mut rig = Rig::new(Limits { idle_timeout: SECOND, ..Limits::default() });
    rig.peer_sends(1);
    rig.on_readable(&mut |_, _| 0);
    rig.pass(600 * MS);
    rig.pause();
    rig.resume();
    rig.deliver_held(&mut |_, _| 0);
    rig.assert_ends_after(400 * MS);
}

#[test]
fn using_input_that_has_waited_is_traffic() {
    let mut rig = Rig::new(Limits { idle_timeout: SECOND, ..Limits::default() });
    rig.peer_sends(1);
    rig.on_readable(&mut |_, _| 0);
    rig.pause();
    rig.pass(600 * MS);
    rig.resume();
    rig.deliver_held(&mut take_all);
    rig.assert_ends_after(SECOND);
}

#[test]
fn the_end_of_either_stream_is_traffic() {
    for end in [Rig::peer_finishes, Rig::finish_sending] {
        let mut rig = Rig::new(Limits { idle_timeout: SECOND, ..Limits::default() });
        rig.pass(600 * MS);
        end(&mut rig);
        rig.assert_ends_after(SECOND);
    }
}

#[test]
fn the_idle_and_the_work_timeout_do_not_restart_each_other() {
    let mut rig = Rig::new(Limits { idle_timeout: SECOND, ..Limits::default() });
    rig.pass(600 * MS);
    rig.world.work = Work::Pending;
    rig.close_when_done();
    rig.assert_ends_after(400 * MS);

    let mut rig = Rig::new(Limits { idle_timeout: 100 * SECOND, ..Limits::default() });
    rig.world.work = Work::Pending;
    rig.close_when_done();
    rig.pass(20 * SECOND);
    rig.peer_sends(1);
    rig.on_readable(&mut take_all);
    rig.assert_ends_after(10 * SECOND);
}
