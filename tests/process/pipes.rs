//! A child's streams, for callbacks.

use std::io::{self, ErrorKind};
use std::process::Stdio;

use punctual::process::{OutputStream, Signal};

use crate::common::*;
use crate::rig::*;

#[test]
fn megabytes_go_through_a_pipeline_in_order_under_backpressure() {
    let mut event_loop = real_loop();
    let recorded = Recorded::spawn(&mut event_loop, sh("cat | cat; echo done >&2"));
    let sent = noise(8 * MIB);
    let mut sizes = [1, 188, 70_000, 3, 300_000].into_iter().cycle();
    let (mut rest, mut waits) = (&sent[..], 0);
    while !rest.is_empty() {
        let (first, later) = rest.split_at(rest.len().min(sizes.next().unwrap()));
        rest = later;
        recorded.child.write(first).unwrap();
        if recorded.child.is_backed_up() {
            waits += 1;
            run_until(&mut event_loop, || recorded.seen.borrow().drains == waits);
        }
    }
    recorded.child.close_stdin();
    let seen = recorded.finish(&mut event_loop);
    assert!(waits > 0 && seen.status().success() && seen.stdin_failures.is_empty());
    assert!(seen.stdout == sent);
    assert_eq!((&seen.stderr[..], seen.ends.len()), (&b"done\n"[..], 2));
}

#[test]
fn a_full_queue_refuses_a_write_and_delivers_all_that_it_took() {
    let mut event_loop = real_loop();
    let recorded = Recorded::spawn(&mut event_loop, sh("wc -c"));
    for _ in 0..16 {
        recorded.child.write(vec![0; MIB]).unwrap();
    }
    assert_eq!(recorded.child.write("x").unwrap_err().kind(), ErrorKind::WouldBlock);
    recorded.child.close_stdin();
    assert_eq!(recorded.child.write("x").unwrap_err().kind(), ErrorKind::BrokenPipe);
    let count = String::from_utf8(recorded.finish(&mut event_loop).stdout).unwrap();
    assert_eq!(count.trim().parse(), Ok(16 * MIB));
}

#[test]
fn a_paused_stream_holds_back_its_data_and_the_exit() {
    let mut event_loop = real_loop();
    let recorded = Recorded::spawn(&mut event_loop, sh("echo out; echo err >&2"));
    recorded.child.pause_reading(OutputStream::Stdout);
    let id = recorded.started(&mut event_loop);
    run_until(&mut event_loop, || !exists(id) && !recorded.seen.borrow().ends.is_empty());
    run_for(&mut event_loop, 20 * MS);
    {
        let seen = recorded.seen.borrow();
        assert!(seen.stdout.is_empty() && seen.exit.is_none());
        assert_eq!(
            (&seen.stderr[..], &seen.ends[..]),
            (&b"err\n"[..], &[OutputStream::Stderr][..])
        );
    }
    recorded.child.resume_reading(OutputStream::Stdout);
    assert_eq!(recorded.finish(&mut event_loop).stdout, b"out\n");
}

#[test]
fn the_exit_does_not_wait_for_a_grandchild_that_has_the_pipes() {
    let mut event_loop = real_loop();
    // The grandchild lives until `_release` is dropped.
    let (released, _release) = io::pipe().unwrap();
    let mut command = sh("exec 3<&0; cat <&3 & echo last");
    command.stdin(released);
    let seen = Recorded::spawn(&mut event_loop, command).finish(&mut event_loop);
    assert!(seen.status().success());
    assert_eq!((&seen.stdout[..], seen.ends.len()), (&b"last\n"[..], 2));
}

#[test]
fn a_write_that_nothing_reads_fails_and_raises_no_sigpipe() {
    if !is_alone() {
        return;
    }
    set_action(libc::SIGPIPE, libc::SIG_DFL);
    let mut event_loop = real_loop();
    let recorded = Recorded::spawn(&mut event_loop, sh("exec <&-; exec >&-; exec sleep 60"));
    run_until(&mut event_loop, || recorded.seen.borrow().ends == [OutputStream::Stdout]);
    recorded.child.write("unread").unwrap();
    run_until(&mut event_loop, || !recorded.seen.borrow().stdin_failures.is_empty());
    assert_eq!(recorded.child.write("more").unwrap_err().kind(), ErrorKind::BrokenPipe);
    recorded.child.signal(Signal::Kill).unwrap();
    assert_eq!(recorded.finish(&mut event_loop).stdin_failures, [ErrorKind::BrokenPipe]);
}

#[test]
fn input_that_cannot_be_delivered_is_reported_once() {
    let mut event_loop = real_loop();
    let mut not_piped = sh("exit 0");
    not_piped.stdin(Stdio::null());
    for command in [sh("exit 0"), not_piped] {
        let recorded = Recorded::spawn(&mut event_loop, command);
        recorded.child.write(vec![0; 4 * MIB]).unwrap();
        let seen = recorded.finish(&mut event_loop);
        assert!(seen.status().success());
        assert_eq!(seen.stdin_failures, [ErrorKind::BrokenPipe]);
    }
}
