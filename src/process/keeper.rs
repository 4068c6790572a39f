//! A child's *keeper*: the thread that spawns it, waits for it and reaps it.
//!
//! A thread that waits for one id works on every Unix and in every sandbox, needs no signal handler, and
//! outlives the loop. The same thread spawns the child because Linux sends a `PR_SET_PDEATHSIG` signal when
//! the spawning thread ends, as a pool's idle thread does.
//!
//! Spawning off the loop helps timers only if the keeper and the child do not take the loop's core. This is the
//! 99th percentile of the lateness of an `Exact` timer that fires every 500 µs, while its loop starts `true` every
//! 10 ms. It is the median of three runs of 3 s, in a debug build, on a two-core AMD EPYC virtual machine with Linux 7.3.
//!
//! | the other core | the loop's priority | `Command::spawn` on the loop | with a keeper |
//! | --- | --- | --- | --- |
//! | idle | `Normal` | 184 µs | 22 µs |
//! | busy | `Normal` | 173 µs | 265 µs |
//! | busy | `ShortSlice` | 181 µs | 37 µs |
//! | busy | `RealTime` | 127 µs | 15 µs |
//!
//! With no children and an idle core it is 12 µs. With the other core busy, the worst firing beside a keeper was
//! 5 to 10 ms late, except at `RealTime`, where it was 0.4 ms.

use std::io::{self, ErrorKind, PipeReader};
use std::process::{Child, Command, ExitStatus};
use std::sync::{Arc, LazyLock, mpsc};
use std::thread;

use super::pid::Pid;
use crate::sys::process::{self as sys, QuietWriter};
use crate::util::explain;
use crate::{BlockingPool, CallError, Context, platform};

/// How many children are spawned at once. A larger burst would take every core from the loops.
const MAX_STARTING: usize = 4;
/// How many more may wait for their turn.
const MAX_WAITING: usize = 65_536;
const STACK_SIZE: usize = 256 * 1024;

/// Starts the keepers, so that a loop does not start a thread for each child. It is not the shared pool,
/// where a child would wait behind slow jobs.
static LAUNCHERS: LazyLock<BlockingPool> =
    LazyLock::new(|| BlockingPool::with_limits(MAX_STARTING, MAX_WAITING));

/// A child that has started, with a non-blocking end of each pipe that its command asked for.
pub(crate) struct Started {
    pub(crate) id: u32,
    pub(crate) stdin: Option<QuietWriter>,
    pub(crate) stdout: Option<PipeReader>,
    pub(crate) stderr: Option<PipeReader>,
}

/// Starts a child off the loop.
///
/// `on_start` runs once, on the loop, and inline in a simulation. `on_exit` runs on the keeper, which may be
/// before `on_start`. It is dropped instead if the child does not start.
pub(crate) fn launch(
    cx: &mut Context,
    command: Command,
    pid: Arc<Pid>,
    on_start: impl FnOnce(&mut Context, io::Result<Started>) + 'static,
    on_exit: impl FnOnce(io::Result<ExitStatus>) + Send + 'static,
) {
    if let Err(error) = platform::refuse_in_simulation("a child process") {
        on_start(cx, Err(error));
        return;
    }
    let start_keeper = move || {
        if let Err(error) = sys::stop_preempting() {
            tracing::warn!(%error, "cannot lower the priority of the thread that starts children");
        }
        let (report, started) = mpsc::channel();
        thread::Builder::new()
            .name("punctual-child".into())
            .stack_size(STACK_SIZE)
            .spawn(move || keep(command, &pid, &report, on_exit))
            .map_err(|error| explain(error, "start a thread for a child process"))?;
        started.recv().map_err(|_| CallError::Panicked)?
    };
    LAUNCHERS.run(cx, start_keeper, |cx, result| on_start(cx, result.and_then(|started| started)));
}

/// The whole life of a keeper.
fn keep(
    command: Command,
    pid: &Pid,
    report: &mpsc::Sender<io::Result<Started>>,
    on_exit: impl FnOnce(io::Result<ExitStatus>),
) {
    match start(command) {
        Ok((child, started)) => {
            pid.publish(child.id());
            _ = report.send(Ok(started));
            on_exit(reap(child, pid));
        }
        Err(error) => _ = report.send(Err(error)),
    }
}

/// Takes the command by value, so that any descriptors that it holds for the child are closed here.
fn start(mut command: Command) -> io::Result<(Child, Started)> {
    let result = spawn(&mut command).and_then(|mut child| match take_pipes(&mut child) {
        Ok(started) => Ok((child, started)),
        Err(error) => {
            _ = child.kill();
            _ = child.wait();
            Err(error)
        }
    });
    let program = command.get_program();
    // The system's error does not say whether it is the program or the folder that is missing.
    result.map_err(|error| match command.get_current_dir() {
        Some(folder) => explain(error, format_args!("start {program:?} in {folder:?}")),
        None => explain(error, format_args!("start {program:?}")),
    })
}

fn spawn(command: &mut Command) -> io::Result<Child> {
    if sys::are_statuses_discarded()? {
        let message = "SIGCHLD is ignored or has SA_NOCLDWAIT, so the exit status would be lost";
        return Err(io::Error::new(ErrorKind::Unsupported, message));
    }
    sys::make_thread_ordinary().map_err(|error| explain(error, "reset the child's scheduling"))?;
    sys::unblock_signals_in_child(command)?;
    command.spawn()
}

fn take_pipes(child: &mut Child) -> io::Result<Started> {
    Ok(Started {
        id: child.id(),
        stdin: child.stdin.take().map(QuietWriter::new).transpose()?,
        stdout: child.stdout.take().map(sys::nonblocking_reader).transpose()?,
        stderr: child.stderr.take().map(sys::nonblocking_reader).transpose()?,
    })
}

fn reap(mut child: Child, pid: &Pid) -> io::Result<ExitStatus> {
    let id = child.id();
    let exited = sys::wait_without_reaping(id);
    pid.retire();
    exited.and_then(|()| child.wait()).map_err(|error| {
        let hint = "which something else may have reaped";
        explain(error, format_args!("get the status of child process {id}, {hint}"))
    })
}
