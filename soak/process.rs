//! What is done to the process: it is stopped and continued, and it runs out of descriptors.

use std::fs::File;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};
use std::{env, panic, thread};

use fastrand::Rng;

use crate::ledger::{Deliberate, Fact};
use crate::round::{PATIENCE, Round, millis};

const DESCRIPTOR_LIMIT: u64 = 128;

/// Runs the soak in a child process, and stops and continues that at random.
pub(crate) fn run_stopping_and_continuing(time: Duration, random: &mut Rng) -> ExitCode {
    let mut command = Command::new(env::current_exe().unwrap());
    let mut child = command.args(env::args().skip(1)).arg("--in-place").spawn().unwrap();
    let deadline = Instant::now() + time + 2 * PATIENCE;
    let id = child.id() as libc::pid_t;
    // SAFETY: the call takes no pointers. The child has not been reaped, so the id is still its own.
    let send = |signal| assert_eq!(unsafe { libc::kill(id, signal) }, 0);
    while child.try_wait().unwrap().is_none() {
        if Instant::now() > deadline {
            eprintln!("the soak hung");
            send(libc::SIGKILL);
        }
        send(libc::SIGSTOP);
        thread::sleep(millis(random, 1..150));
        send(libc::SIGCONT);
        thread::sleep(millis(random, 100..1_500));
    }
    if child.wait().unwrap().success() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Limits the descriptors, and makes the process end with its parent or at any unplanned panic.
pub(crate) fn prepare() {
    let limit = libc::rlimit { rlim_cur: DESCRIPTOR_LIMIT, rlim_max: DESCRIPTOR_LIMIT };
    // SAFETY: `limit` outlives its call. `prctl` takes no pointers.
    unsafe {
        assert_eq!(libc::setrlimit(libc::RLIMIT_NOFILE, &limit), 0);
        assert_eq!(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL), 0);
    }
    // The loops catch panics, which would hide a failed assertion in a callback.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<Deliberate>() {
            report(panic);
            std::process::exit(1);
        }
    }));
}

/// Now and then takes every descriptor that is left.
pub(crate) fn hog_descriptors(round: &Round, mut random: Rng) {
    while round.is_on() {
        thread::sleep(millis(&mut random, 100..500));
        let mut held = Vec::new();
        while let Ok(file) = File::open("/dev/null") {
            held.push(file);
        }
        round.ledger.note(Fact::DescriptorsRanOut);
        // One is left for a client, so that the server has a connection that it cannot accept.
        if !held.is_empty() {
            drop(held.remove(0));
        }
        thread::sleep(millis(&mut random, 1..40));
    }
}
