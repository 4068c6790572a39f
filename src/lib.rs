//! An event loop for each thread: socket readiness, tasks posted between threads, and timers that
//! fire on time, to the microsecond, even when the loop is busy.
//!
//! ```
//! use std::time::Duration;
//! use punctual::{EventLoop, Precision};
//!
//! let mut event_loop = EventLoop::new()?;
//! event_loop.timer().precision(Precision::Exact).after(Duration::from_micros(500), |cx| cx.stop());
//! event_loop.run()?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! An [`EventLoop`] lends each callback its [`Context`], which arms timers and watches descriptors.
//! Other threads reach it through a [`Handle`]. A [`Pool`] is several loops on their own threads.
//!
//! [`diagnose`] says why a timer was late. Each other module needs the cargo feature of its name:
//! `broadcast`, `hyper`, `net`, `pace`, `process`, `signal`, `sim` or `task`. The `tokio` feature gives
//! `task`'s streams tokio's I/O traits, `handover` lets a new process take over `net`'s servers, and `trace`
//! writes the flight recorder out. None is on by default.
//!
//! The manual is in the source's `docs` folder. Start with `guide.md`, which builds a server step by step.

#![deny(unsafe_code)]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

// The modules are in layers, and each imports only from the groups above it. `.ci/imports` checks that.
mod util;

#[allow(unsafe_code)]
mod sys;

mod collections;
mod platform;

mod timer;

mod event_loop;

pub mod diagnose;

mod pool;

#[cfg(feature = "net")]
pub mod net;
#[cfg(feature = "pace")]
pub mod pace;
#[cfg(all(feature = "process", unix))]
pub mod process;
#[cfg(all(feature = "signal", unix))]
pub mod signal;

#[cfg(feature = "broadcast")]
pub mod broadcast;

#[cfg(feature = "task")]
pub mod task;

#[cfg(feature = "hyper")]
pub mod hyper;

#[cfg(feature = "sim")]
pub mod sim;

pub use event_loop::{
    AfterPanic, Batch, Builder, CallError, CaughtPanic, Closed, Context, Event, EventLoop, Handle,
    Histogram, Lateness, LocalHandle, NestedLoop, PanicEnds, PanicPolicy, Priority, RemoteTimer,
    RemoteTimerBuilder, Reply, Stats, Storage, Tick, TimeSpent, TimerBuilder, TimerId,
    TryPostError, WatchError, WatchId, unpinned,
};
pub use pool::{BlockingPool, HostLocal, LoopGroup, Pool, PoolBuilder, available_parallelism};
pub use sys::{Interest, Source};
pub use timer::{MissedTicks, Period, Precision};
#[cfg(any(feature = "broadcast", feature = "pace"))]
pub use util::Payload;

/// Compiles and runs the manual's examples.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[cfg(all(feature = "broadcast", feature = "signal", feature = "sim", unix))]
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[cfg(all(feature = "net", unix))]
    #[doc = include_str!("../docs/production.md")]
    struct Production;
    #[doc = include_str!("../docs/loop.md")]
    struct Loop;
    #[doc = include_str!("../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/timers.md")]
    struct Timers;
    #[doc = include_str!("../docs/lateness.md")]
    struct Lateness;
    #[cfg(feature = "net")]
    #[doc = include_str!("../docs/networking.md")]
    struct Networking;
    #[cfg(feature = "net")]
    #[doc = include_str!("../docs/load-balancers.md")]
    struct LoadBalancers;
    #[cfg(all(feature = "net", feature = "pace"))]
    #[doc = include_str!("../docs/media.md")]
    struct Media;
    #[cfg(feature = "net")]
    #[doc = include_str!("../docs/udp-sessions.md")]
    struct UdpSessions;
    #[cfg(all(feature = "broadcast", feature = "handover", unix))]
    #[doc = include_str!("../docs/upgrading.md")]
    struct Upgrading;
    #[cfg(all(feature = "broadcast", feature = "net"))]
    #[doc = include_str!("../docs/fan-out.md")]
    struct FanOut;
    #[cfg(all(feature = "net", feature = "task"))]
    #[doc = include_str!("../docs/async.md")]
    struct Async;
    #[cfg(all(feature = "process", feature = "task", unix))]
    #[doc = include_str!("../docs/processes.md")]
    struct Processes;
    #[cfg(feature = "sim")]
    #[doc = include_str!("../docs/simulation.md")]
    struct Simulation;
    #[cfg(feature = "trace")]
    #[doc = include_str!("../docs/diagnosing.md")]
    struct Diagnosing;
}
