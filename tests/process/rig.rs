//! Commands, and a record of a child's events.

use std::cell::RefCell;
use std::io::{self, ErrorKind};
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;

use punctual::process::{self, Child, ChildEvent, OutputStream};
use punctual::{Context, EventLoop};

use crate::common::*;

pub(crate) const MIB: usize = 1024 * 1024;

/// A shell that runs `script`, with all three streams piped.
pub(crate) fn sh(script: &str) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Bytes in which a loss or a change of order shows.
pub(crate) fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// Whether there is such a process, even as a zombie.
pub(crate) fn exists(id: u32) -> bool {
    // SAFETY: the call takes no pointers, and signal 0 is not sent.
    unsafe { libc::kill(id.cast_signed(), 0) == 0 }
}

/// Whether this is a process that runs only the calling test. If not, the test has just passed in one.
pub(crate) fn is_alone() -> bool {
    run_in_a_new_process(std::thread::current().name().unwrap()).is_none()
}

pub(crate) fn set_action(signal: libc::c_int, action: libc::sighandler_t) {
    // SAFETY: the tests pass only `SIG_DFL` and `SIG_IGN`.
    assert_ne!(unsafe { libc::signal(signal, action) }, libc::SIG_ERR);
}

#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) id: Option<u32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: Vec<u8>,
    pub(crate) ends: Vec<OutputStream>,
    pub(crate) drains: usize,
    pub(crate) stdin_failures: Vec<ErrorKind>,
    pub(crate) exit: Option<io::Result<ExitStatus>>,
}

/// A child whose events are recorded, and checked for their order.
pub(crate) struct Recorded {
    pub(crate) child: Child,
    pub(crate) seen: Rc<RefCell<Seen>>,
}

impl Recorded {
    pub(crate) fn spawn(cx: &mut Context, command: Command) -> Recorded {
        let seen = Rc::new(RefCell::new(Seen::default()));
        let record = Rc::clone(&seen);
        let child = process::spawn(cx, command, move |_, _, event| record.borrow_mut().add(event));
        Recorded { child, seen }
    }

    /// Runs the loop until the child has started, and returns its id.
    pub(crate) fn started(&self, event_loop: &mut EventLoop) -> u32 {
        run_until(event_loop, || self.seen.borrow().id.is_some());
        self.seen.borrow().id.unwrap()
    }

    /// Runs the loop until the last event.
    pub(crate) fn finish(&self, event_loop: &mut EventLoop) -> Seen {
        run_until(event_loop, || self.seen.borrow().exit.is_some());
        self.seen.take()
    }
}

impl Seen {
    pub(crate) fn status(&self) -> ExitStatus {
        *self.exit.as_ref().unwrap().as_ref().unwrap()
    }

    pub(crate) fn error(&self) -> &io::Error {
        self.exit.as_ref().unwrap().as_ref().unwrap_err()
    }

    fn add(&mut self, event: ChildEvent<'_>) {
        assert!(self.exit.is_none(), "{event:?} came after the exit");
        match event {
            ChildEvent::Started { id, .. } => assert_eq!(self.id.replace(id), None),
            ChildEvent::Exited(status) => self.exit = Some(status),
            _ if self.id.is_none() => panic!("{event:?} came before the start"),
            ChildEvent::Data(stream, bytes) => {
                assert!(!bytes.is_empty() && !self.ends.contains(&stream));
                match stream {
                    OutputStream::Stdout => self.stdout.extend_from_slice(bytes),
                    OutputStream::Stderr => self.stderr.extend_from_slice(bytes),
                }
            }
            ChildEvent::Eof(stream) => self.ends.push(stream),
            ChildEvent::Drained => self.drains += 1,
            ChildEvent::StdinFailed(error) => self.stdin_failures.push(error.kind()),
            _ => panic!("{event:?} is unknown"),
        }
    }
}
