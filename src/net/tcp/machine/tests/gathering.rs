//! Sends that wait for the end of a batch.

use std::io::ErrorKind;

use bytes::Bytes;

use super::rig::Rig;
use super::world::PLENTY;
use crate::event_loop::layer::BatchId;
use crate::net::CloseReason;
use crate::net::tcp::limits::Limits;
use crate::net::tcp::machine::{ConnectionEvent, Sent, Teardown};

fn in_a_run(limits: Limits) -> Rig {
    let mut rig = Rig::new(limits);
    rig.world.batch = BatchId::of_run(1);
    rig
}

#[test]
fn a_large_buffer_is_gathered_without_a_copy_and_released_when_it_has_gone() {
    let mut rig = in_a_run(Limits::default());
    let item = Bytes::from(vec![1; 30_000]);
    assert_ne!(rig.machine.send_bytes(item.clone(), &mut rig.world), Sent::Refused);
    rig.settle();
    assert!(!item.is_unique() && rig.world.writes == 0 && rig.machine.queued_bytes() == 0);
    assert!(rig.machine.held_memory() >= item.len());
    rig.end_batch();
    assert!(item.is_unique() && rig.world.wire == item);
    assert_eq!((rig.world.released, rig.machine.held_memory()), (1, 0));
}

#[test]
fn what_the_socket_does_not_take_is_queued_in_order_wherever_it_stops() {
    for room in (0..=12_600).step_by(150) {
        let mut rig = in_a_run(Limits::default());
        rig.world.room = room;
        for _ in 0..2 {
            rig.send(300);
            rig.send_bytes(600);
            rig.send_bytes(900);
        }
        // This one is too large to copy, so it takes the others along.
        rig.send(9_000);
        assert_eq!((rig.world.writes, rig.machine.queued_bytes()), (1, 12_600 - room));
        rig.world.room = PLENTY;
        rig.on_writable();
        assert!(rig.world.wire == rig.accepted);
    }
}

#[test]
fn gathering_does_not_take_a_careful_session_past_its_send_limit() {
    let limits = Limits { low_water: 0, high_water: 2_000, send_limit: 8_000, ..Limits::default() };
    let mut rig = in_a_run(limits);
    rig.world.room = 0;
    while !rig.machine.is_backed_up() {
        assert!(rig.send_bytes(1_000));
    }
}

#[test]
fn nothing_more_is_held_while_the_budget_is_short() {
    let mut rig = in_a_run(Limits::default());
    rig.world.has_memory_to_spare = false;
    for _ in 0..5 {
        rig.send_bytes(2_000);
        assert!(rig.world.wire == rig.accepted);
    }
}

#[test]
fn gathered_bytes_leave_before_a_close_a_move_an_abort_or_the_end_of_the_loop() {
    let events: [fn(&mut Rig); 4] = [
        Rig::close,
        |rig| rig.handle(ConnectionEvent::MoveRequested),
        |rig| rig.handle(ConnectionEvent::End(CloseReason::Aborted)),
        |rig| rig.handle(ConnectionEvent::LoopEnding),
    ];
    for event in events {
        let mut rig = in_a_run(Limits::default());
        rig.send_bytes(1_000);
        assert!(rig.world.wire.is_empty());
        event(&mut rig);
        assert!(rig.world.wire == rig.accepted);
    }
}

#[test]
fn gathered_bytes_that_cannot_be_written_end_the_connection_in_a_reset() {
    let mut rig = in_a_run(Limits::default());
    rig.send_bytes(1_000);
    rig.world.error = Some(ErrorKind::PermissionDenied);
    rig.end_batch();
    assert_eq!(rig.world.released, 1);
    rig.assert_ended("Error PermissionDenied", Teardown::Reset);
}
