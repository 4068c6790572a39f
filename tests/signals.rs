//! Signals, in a process of their own.
#![cfg(all(unix, feature = "signal"))]

mod common;

use common::*;
use punctual::signal::{self, Signal};

fn raise(signal: libc::c_int) {
    // SAFETY: the call takes no pointers, and each signal raised here has been given a handler.
    assert_eq!(unsafe { libc::raise(signal) }, 0);
}

#[test]
fn a_signal_reaches_each_of_its_watches_until_unwatched() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let watches = [(Signal::User1, "first"), (Signal::User1, "second"), (Signal::Hangup, "hangup")];
    let ids = watches.map(|(signal, name)| {
        signal::watch(&mut event_loop, signal, with!(log => move |_| log.push(name))).unwrap()
    });

    raise(libc::SIGUSR1);
    turns(&mut event_loop, 2);
    assert!(log.len() == 2 && !log.entries().contains(&"hangup"));

    event_loop.unwatch(ids[0]);
    raise(libc::SIGUSR1);
    turn(&mut event_loop);
    raise(libc::SIGHUP);
    turn(&mut event_loop);
    assert_eq!(log.entries()[2..], ["second", "hangup"]);
}

#[test]
#[cfg(feature = "task")]
fn a_signal_is_awaited_even_if_it_came_first() {
    let signals = punctual::task::Signals::new(Signal::User2).unwrap();
    raise(libc::SIGUSR2);
    let wait = async {
        signals.recv().await.unwrap();
        assert!(futures_lite::future::poll_once(signals.recv()).await.is_none());
        punctual::task::spawn(async { raise(libc::SIGUSR2) });
        signals.recv().await.unwrap();
    };
    real_loop().block_on(punctual::task::timeout(PATIENCE, wait)).unwrap().unwrap();
}

/// Runs `f` in a process of its own, and returns the signal that ended it, if one did.
fn ending_signal(f: impl FnOnce()) -> Option<libc::c_int> {
    use std::os::unix::process::ExitStatusExt;

    const MARK: &str = "PUNCTUAL_TEST_MAY_BE_ENDED";
    if std::env::var_os(MARK).is_some() {
        f();
        std::process::exit(0);
    }
    let mut again = this_program();
    again.args([std::thread::current().name().unwrap(), "--exact"]).env(MARK, "");
    let status = again.output().unwrap().status;
    assert!(status.success() || status.signal().is_some(), "{status}");
    status.signal()
}

fn watching(signal: Signal, log: &Log<()>) -> punctual::EventLoop {
    let mut event_loop = real_loop();
    signal::watch(&mut event_loop, signal, with!(log => move |_| log.push(()))).unwrap();
    event_loop
}

#[test]
fn a_signal_ends_the_process_again_once_its_last_watch_has_ended() {
    let ended_by = ending_signal(|| {
        drop(watching(Signal::Terminate, &Log::new()));
        raise(libc::SIGTERM);
    });
    assert_eq!(ended_by, Some(libc::SIGTERM));
}

#[test]
fn a_signal_is_caught_while_any_watch_is_left_and_when_it_is_watched_again() {
    let ended_by = ending_signal(|| {
        let log = Log::new();
        for count in 1..=2 {
            let [first, mut second] = [(); 2].map(|()| watching(Signal::Terminate, &log));
            drop(first);
            raise(libc::SIGTERM);
            run_until(&mut second, || log.len() == count);
        }
    });
    assert_eq!(ended_by, None);
}

#[test]
fn a_signal_that_was_ignored_is_ignored_again() {
    let ended_by = ending_signal(|| {
        // SAFETY: the call takes no pointers.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
        drop(watching(Signal::Hangup, &Log::new()));
        raise(libc::SIGHUP);
    });
    assert_eq!(ended_by, None);
}

#[test]
fn another_librarys_handler_works_during_a_watch_and_after_whichever_came_first() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    let ended_by = ending_signal(|| {
        let cases =
            [(Signal::Terminate, libc::SIGTERM, true), (Signal::Quit, libc::SIGQUIT, false)];
        for (signal, number, is_theirs_first) in cases {
            let log = Log::new();
            let theirs = Arc::new(AtomicBool::new(false));
            let register = || signal_hook::flag::register(number, Arc::clone(&theirs)).unwrap();
            if is_theirs_first {
                register();
            }
            let mut event_loop = watching(signal, &log);
            register();
            raise(number);
            run_until(&mut event_loop, || log.len() == 1);
            assert!(theirs.swap(false, SeqCst));

            drop(event_loop);
            raise(number);
            assert!(theirs.swap(false, SeqCst));

            let mut again = watching(signal, &log);
            raise(number);
            run_until(&mut again, || log.len() == 2);
        }
    });
    assert_eq!(ended_by, None);
}

#[test]
fn a_signal_that_only_its_parent_watches_ends_a_forked_child() {
    let ended_by = ending_signal(|| {
        let _event_loop = watching(Signal::Terminate, &Log::new());
        let mut status = 0;
        // SAFETY: the child makes only async-signal-safe calls, and `status` outlives the wait.
        unsafe {
            match libc::fork() {
                0 => libc::_exit(libc::raise(libc::SIGTERM)),
                child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
            }
        }
        assert!(libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGTERM);
    });
    assert_eq!(ended_by, None);
}
