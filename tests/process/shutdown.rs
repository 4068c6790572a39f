//! Dropping the handle, and dropping the loop.

use std::io::{self, ErrorKind, Read};
use std::process::Command;

use punctual::process::Signal;

use crate::common::*;
use crate::rig::*;

#[test]
fn dropping_the_handle_changes_nothing() {
    let mut event_loop = real_loop();
    let Recorded { child, seen } = Recorded::spawn(&mut event_loop, sh("echo alive"));
    drop(child);
    run_until(&mut event_loop, || seen.borrow().exit.is_some());
    assert!(seen.borrow().status().success());
    assert_eq!(seen.borrow().stdout, b"alive\n");
}

#[test]
fn a_child_outlives_its_loop_and_is_still_reaped() {
    let mut event_loop = real_loop();
    let mut command = Command::new("sleep");
    command.arg("60");
    let recorded = Recorded::spawn(&mut event_loop, command);
    let id = recorded.started(&mut event_loop);
    drop(event_loop);
    assert_eq!(recorded.seen.borrow().error().kind(), ErrorKind::BrokenPipe);
    assert!(exists(id));
    recorded.child.signal(Signal::Kill).unwrap();
    wait_until(|| !exists(id));
}

#[test]
fn a_dropped_loop_starts_the_child_and_delivers_its_queued_input() {
    let mut event_loop = real_loop();
    let (mut reader, writer) = io::pipe().unwrap();
    // This stops reading unless the loop goes on reading its stdout.
    let mut command = sh("head -c 1000000 /dev/zero; wc -c >&2");
    command.stderr(writer);
    let recorded = Recorded::spawn(&mut event_loop, command);
    recorded.child.write(vec![0; 2 * MIB]).unwrap();
    drop(event_loop);
    assert_eq!(recorded.seen.borrow().error().kind(), ErrorKind::BrokenPipe);
    let mut count = String::new();
    reader.read_to_string(&mut count).unwrap();
    assert_eq!(count.trim().parse(), Ok(2 * MIB));
}

#[test]
fn a_dropped_loop_gives_up_on_a_child_that_does_not_read() {
    let mut event_loop = options().drain_timeout(10 * MS).build().unwrap();
    let recorded = Recorded::spawn(&mut event_loop, sh("exec sleep 60"));
    recorded.child.write(vec![0; 2 * MIB]).unwrap();
    recorded.started(&mut event_loop);
    drop(event_loop);
    recorded.child.signal(Signal::Kill).unwrap();
    assert_eq!(recorded.seen.borrow().error().kind(), ErrorKind::BrokenPipe);
}

#[test]
fn a_loop_that_is_shutting_down_starts_no_child() {
    let mut event_loop = real_loop();
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command = sh("echo started");
    command.stdout(writer);
    let (sender, receiver) = std::sync::mpsc::channel();
    event_loop.on_shutdown(move |cx| sender.send(Recorded::spawn(cx, command).seen).unwrap());
    drop(event_loop);
    assert_eq!(receiver.recv().unwrap().borrow().error().kind(), ErrorKind::BrokenPipe);
    assert_eq!(reader.read_to_end(&mut Vec::new()).unwrap(), 0);
}
