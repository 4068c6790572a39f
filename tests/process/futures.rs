//! Children as futures.

use std::io::{self, ErrorKind, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use futures_lite::{AsyncReadExt, AsyncWriteExt, future};
use punctual::process::Signal;
use punctual::task::{self, Child};

use crate::common::*;
use crate::rig::*;

fn run<R>(test: impl Future<Output = R>) -> R {
    real_loop().block_on(task::timeout(PATIENCE, test)).unwrap().unwrap()
}

#[test]
fn megabytes_go_through_a_pipeline_and_closing_stdin_ends_it() {
    run(async {
        let mut child = Child::spawn(sh("cat | cat; exit 5")).await.unwrap();
        let (mut stdin, mut stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        let (sent, mut received) = (noise(8 * MIB), Vec::new());
        let write = async {
            stdin.write_all(&sent).await?;
            stdin.close().await
        };
        future::try_zip(write, stdout.read_to_end(&mut received)).await.unwrap();
        assert!(received == sent);
        assert_eq!(child.wait().await.unwrap().code(), Some(5));
    });
}

#[test]
fn a_wait_closes_stdin_and_leaves_the_output_to_be_read() {
    run(async {
        let mut child = Child::spawn(sh("cat; echo late >&2")).await.unwrap();
        assert!(child.wait().await.unwrap().success());
        let mut text = String::new();
        child.stderr.unwrap().read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "late\n");
    });
}

#[test]
fn a_wait_can_be_cancelled_and_repeated() {
    run(async {
        let mut child = Child::spawn(sh("exec sleep 60")).await.unwrap();
        assert!(task::timeout(MS, child.wait()).await.is_err());
        child.signal(Signal::Kill).unwrap();
        for _ in 0..2 {
            assert_eq!(child.wait().await.unwrap().signal(), Some(libc::SIGKILL));
        }
    });
}

#[test]
fn a_missing_program_is_an_error() {
    let error = run(Child::spawn(Command::new("/no/such/program"))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}

#[test]
fn a_dropped_child_has_its_pipes_closed_and_is_reaped() {
    let id = run(async { Child::spawn(sh("read _")).await.unwrap().id() });
    wait_until(|| !exists(id));
}

#[test]
fn a_cancelled_start_kills_the_child() {
    let (mut reader, writer) = io::pipe().unwrap();
    // The child's input stays open until the end, so it cannot finish sooner by itself.
    let (released, _release) = io::pipe().unwrap();
    let mut command = sh("read _");
    command.stdin(released).stdout(writer);
    assert!(run(future::poll_once(Child::spawn(command))).is_none());
    let reading = std::thread::spawn(move || reader.read_to_end(&mut Vec::new()));
    wait_until(|| reading.is_finished());
}

#[test]
fn a_write_to_a_dead_child_fails_and_raises_no_sigpipe() {
    if !is_alone() {
        return;
    }
    set_action(libc::SIGPIPE, libc::SIG_DFL);
    run(async {
        let mut child = Child::spawn(sh("exit 0")).await.unwrap();
        let mut stdin = child.stdin.take().unwrap();
        child.wait().await.unwrap();
        assert_eq!(stdin.write(b"unread").await.unwrap_err().kind(), ErrorKind::BrokenPipe);
    });
}
