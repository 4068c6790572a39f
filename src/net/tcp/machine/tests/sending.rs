//! Output: gathering, the queue and its limits, files, and giving way to timers.

use std::io::ErrorKind;
use std::time::Duration;

use super::rig::{Rig, take_all};
use super::world::PLENTY;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::send::SMALL_SEND;
use crate::net::tcp::machine::{ConnectionEvent, SessionEvent, Teardown, WaitFor};
use crate::sys::stream::PIECE;
use crate::util::ITEM_OVERHEAD;

/// A rig whose socket takes nothing.
fn blocked(limits: Limits) -> Rig {
    let mut rig = Rig::new(limits);
    rig.world.room = 0;
    rig
}

#[test]
fn pipelined_replies_share_a_write_and_a_lone_or_large_one_does_not_wait() {
    let mut rig =
        Rig::new(Limits { high_water: 0, low_water: 0, send_limit: 0, ..Limits::default() });
    // How many requests come in one read, the size of each reply, and how many writes those take.
    let batches = [(1, 8, 1), (32, 8, 2), (32, 8, 1), (1, 8, 1), (32, 1_024, 3), (3, 5_000, 3)];
    for (requests, reply_len, writes) in batches {
        rig.world.writes = 0;
        rig.peer_sends(10 * requests);
        rig.on_readable(&mut |rig, _| {
            assert!(rig.send(reply_len));
            assert!(rig.machine.queued_bytes() == 0 && !rig.machine.is_backed_up());
            let may_wait = requests > 1 && reply_len <= SMALL_SEND;
            assert!(rig.world.wire == rig.accepted || may_wait);
            10
        });
        assert!(rig.world.wire == rig.accepted);
        assert_eq!(rig.world.writes, writes);
    }
}

#[test]
fn gathered_replies_wait_for_a_timer_but_not_for_a_pause() {
    let mut rig = Rig::default();
    rig.peer_sends(40);
    rig.on_readable(&mut |rig, data| {
        rig.send(1);
        rig.world.is_timer_due = data.len() == 30;
        10
    });
    rig.settle();
    assert_eq!(rig.world.wire.len(), 1);
    rig.pause();
    assert_eq!(rig.world.wire.len(), 2);
}

#[test]
fn gathered_replies_are_written_once_they_come_to_16_kib() {
    let mut rig = Rig::default();
    rig.peer_sends(10);
    let mut written = Vec::new();
    rig.on_readable(&mut |rig, _| {
        rig.send(SMALL_SEND);
        written.push(rig.world.wire.len() / SMALL_SEND);
        1
    });
    assert_eq!(written, [1, 1, 1, 1, 5, 5, 5, 5, 9, 9]);
}

#[test]
fn a_connection_is_backed_up_above_the_high_mark_until_it_falls_to_the_low_one() {
    let mut rig = blocked(Limits { low_water: 10, high_water: 100, ..Limits::default() });
    rig.send(100);
    assert!(!rig.machine.is_backed_up());
    assert_eq!(rig.world.watched_for, WaitFor::InputAndRoom);
    rig.send(1);
    rig.world.room = 90;
    rig.on_writable();
    assert!(rig.machine.is_backed_up() && rig.events.is_empty());
    rig.world.room = 1;
    rig.on_writable();
    rig.on_writable();
    assert!(!rig.machine.is_backed_up());
    assert_eq!(rig.events, [SessionEvent::Drain]);
}

#[test]
fn a_drain_during_a_move_is_reported_on_the_new_loop() {
    let mut rig = blocked(Limits { low_water: 0, high_water: 0, ..Limits::default() });
    rig.send_bytes(1);
    rig.handle(ConnectionEvent::MoveRequested);
    rig.world.room = PLENTY;
    rig.on_writable();
    assert_eq!(rig.events, []);
    assert_eq!(rig.world.watched_for, WaitFor::InputAndRoom);
    rig.handle(ConnectionEvent::Attached);
    rig.on_writable();
    assert_eq!(rig.events, [SessionEvent::Drain]);
    assert_eq!(rig.world.watched_for, WaitFor::Input);
}

#[test]
fn the_queue_may_reach_the_send_limit_but_not_pass_it() {
    type Send = fn(&mut Rig, usize) -> bool;
    let sends: [(Send, usize); 3] = [
        (Rig::send, 0),
        (Rig::send_bytes, ITEM_OVERHEAD),
        (|rig, len| rig.send_all(&[len / 2, 0, len - len / 2]), 2 * ITEM_OVERHEAD),
    ];
    for (send, overhead) in sends {
        let limits = Limits { send_limit: 1_000, ..Limits::default() };
        assert!(send(&mut blocked(limits), 1_000 - overhead));
        let mut rig = blocked(limits);
        assert!(!send(&mut rig, 1_001 - overhead));
        assert!(!send(&mut rig, 1));
        rig.assert_ended("SendLimit", Teardown::Reset);
    }
}

#[test]
fn send_all_makes_one_write_and_meets_the_limit_only_with_what_the_socket_refuses() {
    let mut rig = Rig::new(Limits { send_limit: 1_000, ..Limits::default() });
    assert!(rig.send_all(&[10, 20, 30]));
    assert_eq!(rig.world.writes, 1);
    assert!(rig.send_all(&[900, 3 * PIECE, 900]));
    rig.on_writable();
    assert!(rig.world.wire == rig.accepted);
}

#[test]
fn a_large_shared_send_writes_only_what_can_go_before_the_next_timer() {
    let piece_time = Duration::from_micros(30);
    // The time to the next timer, the send limit, and how many pieces of eight are written at once.
    let cases = [
        (Duration::ZERO, PLENTY, 1),
        (2 * piece_time, PLENTY, 2),
        (Duration::MAX, PLENTY, 4),
        (Duration::ZERO, 3 * PIECE, 6),
    ];
    for (time_to_next_timer, send_limit, pieces) in cases {
        let mut rig = Rig::new(Limits { send_limit, ..Limits::default() });
        rig.world.time_to_next_timer = time_to_next_timer;
        assert!(rig.send_bytes(8 * PIECE));
        assert_eq!(rig.world.wire.len(), pieces * PIECE);
    }
}

#[test]
fn one_event_writes_four_pieces_or_stops_for_a_timer_or_a_full_socket() {
    for (is_timer_due, room, writes) in
        [(false, PLENTY, 4), (true, PLENTY, 1), (false, PIECE + 1, 2)]
    {
        let mut rig = blocked(Limits::default());
        rig.send(6 * PIECE);
        rig.world.writes = 0;
        rig.world.room = room;
        rig.world.is_timer_due = is_timer_due;
        rig.on_writable();
        assert_eq!(rig.world.writes, writes);
        assert_eq!(rig.world.wire.len(), room.min(writes * PIECE));
    }
}

#[test]
fn a_shared_buffer_that_is_large_or_refused_is_released_with_care() {
    let mut rig = Rig::default();
    rig.send_bytes(SMALL_SEND);
    assert_eq!(rig.world.released, 0);
    rig.send_bytes(SMALL_SEND + 1);
    assert_eq!(rig.world.released, 1);
    rig.finish_sending();
    assert!(!rig.send_bytes(1) && !rig.send_bytes(0) && !rig.send(0));
    assert_eq!(rig.world.released, 3);
}

#[test]
fn a_file_is_read_a_little_ahead_and_its_bytes_are_over_no_limit() {
    const CHUNK: usize = 256 << 10;
    let mut rig = blocked(Limits { send_limit: 5_000, ..Limits::default() });
    assert!(rig.send_file(0) && rig.file_read.is_none());
    assert!(rig.send_file(2 * CHUNK + 5));
    assert_eq!(rig.world.watched_for, WaitFor::Input);
    // The read that is under way counts, and so does the spare room in the lists.
    let one_chunk = (4 << 10) + CHUNK..(5 << 10) + CHUNK;
    assert!(one_chunk.contains(&rig.machine.held_memory()));
    rig.disk_answers();
    assert!(rig.file_read.is_none() && rig.send(3));
    assert!(one_chunk.contains(&rig.machine.held_memory()));

    rig.world.room = PLENTY;
    for _ in 0..3 {
        rig.on_writable();
        rig.disk_answers();
    }
    assert!(rig.world.wire == rig.accepted);
    assert_eq!(rig.machine.held_memory(), 0);
}

#[test]
fn a_file_that_cannot_be_read_resets_the_peer() {
    let mut rig = Rig::default();
    rig.send_file(10);
    rig.handle(ConnectionEvent::FileRead(Err(ErrorKind::UnexpectedEof.into())));
    rig.assert_ended("Error UnexpectedEof", Teardown::Reset);
}

#[test]
fn gathered_replies_that_a_failure_loses_end_in_a_reset() {
    let mut rig = Rig::default();
    rig.peer_sends(2);
    rig.on_readable(&mut |rig, data| {
        assert!(rig.send(1));
        if data.len() == 1 {
            rig.peer_resets();
        }
        1
    });
    assert!(!rig.machine.can_send());
    rig.on_readable(&mut take_all);
    rig.assert_ended("Error ConnectionReset", Teardown::Reset);
}

#[test]
fn an_empty_send_makes_no_write() {
    let mut rig = Rig::default();
    assert!(rig.send(0) && rig.send_bytes(0) && rig.send_all(&[0]));
    assert_eq!(rig.world.writes, 0);
}

#[test]
fn small_copies_share_a_buffer_and_each_buffer_counts_until_it_has_gone() {
    let mut rig = blocked(Limits::default());
    for _ in 0..16 {
        rig.send(1 << 10);
    }
    assert_eq!(rig.machine.held_memory(), 16 << 10);
    rig.send(1);
    let held = rig.machine.held_memory();
    assert!(held > (16 << 10) + ITEM_OVERHEAD);
    rig.world.room = (16 << 10) - 1;
    rig.on_writable();
    assert_eq!(rig.machine.held_memory(), held);
    rig.world.room = 1;
    rig.on_writable();
    assert!(rig.machine.held_memory() < 200);
}

#[test]
fn unused_input_keeps_no_emptied_send_buffer() {
    let mut rig = blocked(Limits::default());
    rig.peer_sends(3);
    rig.on_readable(&mut |rig, data| usize::from(data.len() > 1 && rig.send(4_000)));
    rig.world.room = PLENTY;
    rig.on_writable();
    assert_eq!(rig.machine.held_memory(), 1);
}
