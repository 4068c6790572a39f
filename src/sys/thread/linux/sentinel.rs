//! Telling that the whole process was stopped, as by `SIGSTOP` or a debugger.

use std::sync::{LazyLock, OnceLock, mpsc};
use std::time::Duration;
use std::{mem, ptr, thread};

use super::counters::read_clock;
use super::fault_cost::measure_fault_cost;
use crate::sys::PerProcess;

/// A thread that sleeps for ever, with every signal blocked.
///
/// The thread runs only when the whole process is stopped or continued. So its CPU clock tells a
/// stop from a callback that blocks.
#[derive(Clone, Copy)]
pub(super) struct Sentinel {
    clock: libc::clockid_t,
    /// The cost of a page fault, which the thread measures before it goes to sleep.
    pub(super) fault_cost: Duration,
}

impl Sentinel {
    /// This process's sentinel, which the first call starts. `None` if it could not be started.
    pub(super) fn get() -> Option<Sentinel> {
        static SENTINEL: LazyLock<PerProcess<OnceLock<Option<Sentinel>>>> =
            LazyLock::new(PerProcess::default);
        *SENTINEL.get().get_or_init(Sentinel::start)
    }

    #[inline]
    pub(super) fn cpu_time(self) -> Option<Duration> {
        read_clock(self.clock)
    }

    fn start() -> Option<Sentinel> {
        let (sender, receiver) = mpsc::channel();
        let run = move || {
            block_all_signals();
            let clock = own_cpu_clock();
            let fault_cost = measure_fault_cost().unwrap_or_default();
            _ = sender.send(clock.map(|clock| Sentinel { clock, fault_cost }));
            loop {
                thread::park();
            }
        };
        thread::Builder::new().name("punctual-stops".into()).spawn(run).ok()?;
        let sentinel = receiver.recv().ok()??;
        sentinel.wait_until_asleep();
        Some(sentinel)
    }

    /// Until the thread is asleep, its clock would say that the process had been stopped.
    fn wait_until_asleep(self) {
        for _ in 0..100 {
            let before = self.cpu_time();
            thread::sleep(Duration::from_micros(200));
            if self.cpu_time() == before {
                break;
            }
        }
    }
}

fn block_all_signals() {
    // SAFETY: a signal set is integers, so zero is valid. The set outlives both calls.
    unsafe {
        let mut all: libc::sigset_t = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, ptr::null_mut());
    }
}

/// The id by which other threads can read the calling thread's CPU clock.
fn own_cpu_clock() -> Option<libc::clockid_t> {
    let mut clock = 0;
    // SAFETY: `clock` outlives the call.
    let code = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
    (code == 0).then_some(clock)
}
