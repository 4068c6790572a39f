//! The `Simulation` type: making one, its settings, its errors and its end.
//!
//! Its other methods are in `host_builder`, `running`, `faults` and `inspecting`.

use std::any::Any;
use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::sync::MutexGuard;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{fmt, thread};

use super::host::Host;
use super::network::{HostId, Kernel, Link};
use super::scheduler::Scheduler;
use crate::util::panic_message;
use crate::{Builder, Context, PanicPolicy};

/// The clock stops here, after 200 years, since a loop's clock cannot count to 300.
const END_OF_TIME: Duration = Duration::from_secs(200 * 365 * 86_400);

/// Simulated hosts, the network between them, and one clock, for testing.
///
/// Add hosts with [`host`](Self::host), and then call one of the `run` methods. Everything runs on
/// the calling thread, and the simulation is not `Send`. Between runs, the test can cause faults,
/// such as a [`partition`](Self::partition), and look into a host with [`call`](Self::call).
///
/// Code takes no simulated time: the clock stands still while any loop has work, and then jumps to
/// the next timer or packet. So timers fire exactly on time, and an idle hour costs nothing.
///
/// The same seed gives the same run, provided that the hosts' code uses nothing from outside the
/// simulation, such as `Instant::now()`, its own threads or a `HashMap`'s order. To check that, run
/// a seed twice and compare the [digests](Self::digest).
///
/// An error from a run, or a panic in a host's code, names the seed and the time. Dropping the
/// simulation shuts each host's loops down, as dropping an [`EventLoop`](crate::EventLoop) does.
///
/// # Panics
///
/// Each method that takes a [`Host`] panics if the host belongs to another simulation.
///
/// # Examples
///
/// ```
/// use std::time::Duration;
/// use punctual::net::UdpSocket;
/// use punctual::sim::{self, Link, Simulation};
///
/// let mut sim = Simulation::new(1);
/// sim.set_default_link(Link::default().latency(Duration::from_millis(20)));
/// let server = sim.host("server").start(|cx| {
///     UdpSocket::bind(cx, "0.0.0.0:7000")?.receive(cx, |cx, _socket, _datagram| {
///         sim::note("heard");
///         cx.stop();
///     })
/// })?;
/// let to = std::net::SocketAddr::new(sim.address(server), 7000);
/// sim.host("client").start(move |cx| Ok(UdpSocket::bind(cx, "0.0.0.0:0")?.send(b"hi", to)))?;
///
/// sim.run_until(Duration::from_secs(1), |sim| !sim.is_running(server))?;
/// assert_eq!(sim.elapsed(), Duration::from_millis(20));
/// assert!(sim.trace().contains("server: heard"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Simulation {
    pub(super) seed: u64,
    /// Tells this simulation from the others of the process, so that their hosts cannot be mixed
    /// up.
    pub(super) serial: u64,
    pub(super) scheduler: Rc<Scheduler>,
    /// Each host's program, indexed by `HostId`.
    pub(super) programs: Vec<Program>,
}

/// What a host runs when it starts or restarts.
pub(super) struct Program {
    /// The options of the host's first loop.
    pub(super) options: Builder,
    pub(super) main: Box<Main>,
}

/// A host's `main`. What it returns is kept until the program ends.
type Main = dyn FnMut(&mut Context) -> io::Result<Box<dyn Any>>;

impl Simulation {
    /// Makes a simulation with no hosts. The same seed and the same program give the same run, in
    /// any process.
    pub fn new(seed: u64) -> Simulation {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);
        Simulation {
            seed,
            serial: NEXT_SERIAL.fetch_add(1, Relaxed),
            scheduler: Scheduler::new(seed),
            programs: Vec::new(),
        }
    }

    /// Sets the link between any two hosts that have not been [given](Self::set_link) their own.
    pub fn set_default_link(&mut self, link: Link) {
        self.kernel().set_default_link(link);
    }

    /// Sets the link from one host to another, in that direction only. Packets already in flight
    /// keep their arrival times.
    pub fn set_link(&mut self, from: Host, to: Host, link: Link) {
        let from = self.id(from);
        let to = self.id(to);
        self.kernel().set_link(from, to, link);
    }

    /// Chooses what a panic does in a callback, a future or a blocking job, whatever a loop's own options
    /// say. Call it before adding hosts. The default is `Propagate`, so that an assertion there fails the test.
    pub fn set_panic_policy(&mut self, policy: PanicPolicy) {
        self.scheduler.set_panic_policy(policy);
    }

    /// Locks the kernel. Drop the guard before calling anything else that takes `self`.
    pub(super) fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.scheduler.network.kernel()
    }

    pub(super) fn name(&self, host: Host) -> String {
        let host = self.id(host);
        self.kernel().hosts[host].name.clone()
    }

    /// The network's id for a host. Panics if the host belongs to another simulation.
    pub(super) fn id(&self, host: Host) -> HostId {
        assert!(host.simulation == self.serial, "{host:?} is of another simulation");
        host.id
    }

    /// Shuts every host's loops down.
    pub(super) fn shut_down_hosts(&self) {
        for host in self.host_ids() {
            self.with_seed_in_panics(|| self.scheduler.shut_down_at_once(host));
        }
    }

    /// What the clock will show after `time` more has passed.
    pub(super) fn after(&self, time: Duration) -> Duration {
        self.elapsed().saturating_add(time).min(END_OF_TIME)
    }

    /// An error that names the seed, the time and the line of the test that called.
    #[track_caller]
    pub(super) fn error(&self, kind: ErrorKind, why: impl fmt::Display) -> io::Error {
        io::Error::new(kind, format!("{self}: {why} ({})", panic::Location::caller()))
    }

    /// Runs `f`, which runs hosts' code. If that panics, even where the library catches the panic,
    /// this panics with the seed and the time in the message.
    pub(super) fn with_seed_in_panics<R>(&self, f: impl FnOnce() -> R) -> R {
        let result = panic::catch_unwind(AssertUnwindSafe(|| {
            let result = f();
            self.scheduler.propagate_caught_panic();
            result
        }));
        result.unwrap_or_else(|payload| {
            panic!("{self}: {}", panic_message(&*payload).unwrap_or("a host panicked"))
        })
    }

    fn host_ids(&self) -> impl Iterator<Item = HostId> {
        (0..self.programs.len()).map(HostId)
    }
}

/// Its seed and its time, as in `seed 7, at 1.5s`.
impl fmt::Display for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}, at {:?}", self.seed, self.elapsed())
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("seed", &self.seed)
            .field("elapsed", &self.elapsed())
            .finish_non_exhaustive()
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        if thread::panicking() {
            // A crash runs no callback. One that found the test half done might panic again, which
            // would only hide the first panic.
            for host in self.host_ids() {
                self.scheduler.crash(host);
            }
        } else {
            self.shut_down_hosts();
        }
    }
}
