//! Starting, signalling and reaping.

use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;

use punctual::process::{self, ChildEvent, Signal};

use crate::common::*;
use crate::rig::*;

#[test]
fn each_of_many_children_reports_its_own_status_and_is_reaped() {
    let mut event_loop = real_loop();
    let children: Vec<_> = (0..40)
        .map(|code| Recorded::spawn(&mut event_loop, sh(&format!("read _; exit {code}"))))
        .collect();
    let ids: Vec<_> = children.iter().map(|it| it.started(&mut event_loop)).collect();
    for recorded in &children {
        recorded.child.close_stdin();
    }
    for (code, (recorded, id)) in (0..).zip(children.iter().zip(ids)) {
        assert_eq!(recorded.finish(&mut event_loop).status().code(), Some(code));
        assert!(!exists(id));
    }
}

#[test]
fn a_child_that_exits_before_the_loop_hears_of_its_start_is_reported_in_order() {
    let mut event_loop = real_loop();
    let (mut reader, writer) = io::pipe().unwrap();
    let mut command = sh("echo early; echo $$ >&2; exit 3");
    command.stderr(writer);
    let recorded = Recorded::spawn(&mut event_loop, command);
    event_loop.defer(move |_| {
        let mut id = String::new();
        reader.read_to_string(&mut id).unwrap();
        wait_until(|| !exists(id.trim().parse().unwrap()));
    });
    let seen = recorded.finish(&mut event_loop);
    assert_eq!((seen.status().code(), &seen.stdout[..]), (Some(3), &b"early\n"[..]));
}

#[test]
fn a_missing_program_is_named_and_keeps_the_systems_code() {
    let mut event_loop = real_loop();
    let recorded = Recorded::spawn(&mut event_loop, Command::new("/no/such/program"));
    assert!(recorded.seen.borrow().exit.is_none(), "the callback was called inline");
    let seen = recorded.finish(&mut event_loop);
    assert_eq!((seen.id, seen.error().kind()), (None, ErrorKind::NotFound));
    assert!(seen.error().to_string().contains("/no/such/program"));
    let cause = seen.error().source().unwrap().downcast_ref::<io::Error>().unwrap();
    assert_eq!(cause.raw_os_error(), Some(libc::ENOENT));
}

#[test]
fn timers_fire_while_a_spawn_is_stuck() {
    let mut event_loop = real_loop();
    let (mut entered, mut enter) = io::pipe().unwrap();
    let (mut released, mut release) = io::pipe().unwrap();
    let mut command = sh("exit 0");
    let stall = move || enter.write_all(b"!").and_then(|()| released.read_exact(&mut [0]));
    // SAFETY: the hook only writes and reads a pipe.
    unsafe { command.pre_exec(stall) };
    let recorded = Recorded::spawn(&mut event_loop, command);
    turn(&mut event_loop);
    entered.read_exact(&mut [0]).unwrap();
    event_loop.run_after(MS, move |_| release.write_all(b"!").unwrap());
    assert!(recorded.finish(&mut event_loop).status().success());
}

#[test]
fn a_signal_reaches_a_child_before_or_after_its_start_and_is_harmless_after_its_exit() {
    let mut event_loop = real_loop();
    let early = Recorded::spawn(&mut event_loop, sh("read _"));
    early.child.signal(Signal::Kill).unwrap();
    assert_eq!(early.finish(&mut event_loop).status().signal(), Some(libc::SIGKILL));

    let late = Recorded::spawn(&mut event_loop, sh("read _"));
    late.started(&mut event_loop);
    late.child.signal(Signal::Terminate).unwrap();
    assert_eq!(late.finish(&mut event_loop).status().signal(), Some(libc::SIGTERM));
    late.child.signal(Signal::Kill).unwrap();
}

#[test]
fn a_signal_spares_the_rest_of_the_childs_process_group() {
    let mut event_loop = real_loop();
    let in_group = |group| {
        let mut command = sh("read _; exit 4");
        command.process_group(group);
        command
    };
    let leader = Recorded::spawn(&mut event_loop, in_group(0));
    let group = leader.started(&mut event_loop).cast_signed();
    let member = Recorded::spawn(&mut event_loop, in_group(group));
    member.started(&mut event_loop);

    leader.child.signal(Signal::Kill).unwrap();
    assert_eq!(leader.finish(&mut event_loop).status().signal(), Some(libc::SIGKILL));
    member.child.close_stdin();
    assert_eq!(member.finish(&mut event_loop).status().code(), Some(4));
}

#[test]
fn a_stop_is_not_an_exit() {
    let mut event_loop = real_loop();
    let recorded = Recorded::spawn(&mut event_loop, sh("read _; exit 4"));
    recorded.started(&mut event_loop);
    recorded.child.signal(Signal::Stop).unwrap();
    recorded.child.close_stdin();
    run_for(&mut event_loop, 20 * MS);
    assert!(recorded.seen.borrow().exit.is_none());
    recorded.child.signal(Signal::Continue).unwrap();
    assert_eq!(recorded.finish(&mut event_loop).status().code(), Some(4));
}

#[test]
fn a_child_that_the_program_started_by_itself_keeps_its_status() {
    let mut event_loop = real_loop();
    let mut own = sh("exit 7").spawn().unwrap();
    own.stdout.take().unwrap().read_to_end(&mut Vec::new()).unwrap();
    assert!(
        Recorded::spawn(&mut event_loop, sh("exit 0")).finish(&mut event_loop).status().success()
    );
    assert_eq!(own.wait().unwrap().code(), Some(7));
}

#[test]
fn ignoring_sigchld_gives_an_error_for_running_children_and_for_new_ones() {
    if !is_alone() {
        return;
    }
    let mut event_loop = real_loop();
    let running = Recorded::spawn(&mut event_loop, sh("read _"));
    running.started(&mut event_loop);
    set_action(libc::SIGCHLD, libc::SIG_IGN);
    running.child.close_stdin();
    assert!(running.finish(&mut event_loop).error().to_string().contains("reaped"));

    let seen = Recorded::spawn(&mut event_loop, sh("exit 0")).finish(&mut event_loop);
    assert_eq!((seen.id, seen.error().kind()), (None, ErrorKind::Unsupported));
    assert!(seen.error().to_string().contains("SIGCHLD"));
}

#[test]
fn a_panic_in_the_callback_kills_the_child_and_ends_its_events() {
    let mut event_loop = punctual::EventLoop::new().unwrap();
    let ids = Log::new();
    let mut command = Command::new("sleep");
    command.arg("60");
    let record = ids.clone();
    process::spawn(&mut event_loop, command, move |_, _, event| {
        record.push(if let ChildEvent::Started { id, .. } = event { id } else { 0 });
        panic!("on purpose");
    });
    run_until(&mut event_loop, || ids.entries().first().is_some_and(|&id| !exists(id)));
    drop(event_loop);
    assert_eq!(ids.len(), 1);
}

#[test]
#[cfg(feature = "sim")]
fn a_simulated_host_cannot_start_a_child() {
    let mut sim = punctual::sim::Simulation::new(1);
    let errors = Log::new();
    let record = errors.clone();
    let program = move |cx: &mut punctual::Context| {
        let record = record.clone();
        process::spawn(cx, sh("exit 0"), move |_, _, event| match event {
            ChildEvent::Exited(Err(error)) => record.push(error.kind()),
            event => panic!("{event:?}"),
        });
        Ok(())
    };
    sim.host("host").start(program).unwrap();
    sim.run_for(SECOND).unwrap();
    assert_eq!(errors.entries(), [ErrorKind::Unsupported]);
}
