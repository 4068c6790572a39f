//! Pinning a loop's thread, without confining the threads that it starts.

use std::cell::{Cell, OnceCell};
use std::io;

use crate::sys::affinity::{self, Cpu};

struct Pinned {
    cpu: Cpu,
    /// The CPUs that the thread could use before it was pinned.
    allowed: Vec<Cpu>,
}

thread_local! {
    static PINNED: OnceCell<Pinned> = const { OnceCell::new() };
    static INSIDE_UNPINNED: Cell<bool> = const { Cell::new(false) };
}

/// Confines this thread to `cpu`, and remembers what it was allowed before.
pub(in crate::event_loop) fn pin_to(cpu: Cpu) -> io::Result<()> {
    let allowed = affinity::allowed()?;
    affinity::confine_to(&[cpu])?;
    PINNED.with(|pinned| _ = pinned.set(Pinned { cpu, allowed }));
    Ok(())
}

/// Runs `f` with this thread free to use all of the process's CPUs.
///
/// A new thread inherits the CPU affinity of the thread that starts it. So on a
/// [pinned](crate::PoolBuilder::pinned) loop, start threads inside this, or they will compete for
/// the loop's core. The library does so for its own threads. On a thread that is not pinned, this
/// just calls `f`.
///
/// ```
/// let helper = punctual::unpinned(|| std::thread::spawn(|| 6 * 7));
/// assert_eq!(helper.join().unwrap(), 42);
/// ```
pub fn unpinned<R>(f: impl FnOnce() -> R) -> R {
    struct PinAgain;

    impl Drop for PinAgain {
        fn drop(&mut self) {
            INSIDE_UNPINNED.set(false);
            confine(|pinned| std::slice::from_ref(&pinned.cpu));
        }
    }

    if INSIDE_UNPINNED.replace(true) {
        return f();
    }
    confine(|pinned| &pinned.allowed);
    let _pin_again = PinAgain;
    f()
}

/// Confines this thread to the CPUs that `to` picks, if it is pinned.
fn confine(to: impl FnOnce(&Pinned) -> &[Cpu]) {
    let confined = PINNED.try_with(|pinned| match pinned.get() {
        Some(pinned) => affinity::confine_to(to(pinned)),
        None => Ok(()),
    });
    if let Ok(Err(error)) = confined {
        tracing::warn!(%error, "cannot change the CPUs of a pinned loop");
    }
}
