//! async/await on a loop, and a bridge to other runtimes.
//!
//! Futures are polled from the loop's callbacks, so they mix freely with callbacks. A loop that spawns
//! none pays nothing for this module.
//!
//! ```
//! use std::time::Duration;
//! use punctual::{Precision, task};
//!
//! let mut event_loop = punctual::EventLoop::new()?;
//! let answer = event_loop.block_on(async {
//!     let worker = task::spawn(async {
//!         task::sleep(Duration::from_micros(300)).precision(Precision::Exact).await;
//!         42
//!     });
//!     task::timeout(Duration::from_secs(60), worker).await
//! })???;
//! assert_eq!(answer, 42);
//! # Ok::<(), std::io::Error>(())
//! ```

// Running futures: `executor` polls them, inside a `scope` that lends the `Context`, within a `budget`.
// Starting and joining them: `spawn`, `block_on`, `join`, `join_error`, and `bridge` for other runtimes.
// Awaiting time: `sleep`, `interval` and `timeout`, all on the timer in `armed`.
// Awaiting descriptors: `io` and `net`, on `readiness` and its `sync`; `write_traits` for other crates.
// Awaiting the other layers: `blocking`, `pacer`, `process`, `receiver` and `signals`.

pub(crate) mod armed;
mod block_on;
mod blocking;
mod bridge;
mod budget;
mod executor;
mod interval;
mod io;
mod join;
mod join_error;
#[cfg(feature = "net")]
mod net;
#[cfg(feature = "pace")]
mod pacer;
#[cfg(all(feature = "process", unix))]
mod process;
mod readiness;
#[cfg(feature = "broadcast")]
mod receiver;
pub(crate) mod scope;
#[cfg(all(feature = "signal", unix))]
mod signals;
mod sleep;
mod spawn;
mod sync;
mod timeout;
#[cfg(any(feature = "hyper", feature = "tokio"))]
mod write_traits;

pub use bridge::{Call, RemoteSleep};
pub use budget::yield_now;
pub use interval::{Interval, IntervalTick, interval, interval_at};
pub use io::Async;
pub use join::JoinHandle;
pub use join_error::{JoinError, Panic};
#[cfg(feature = "net")]
pub use net::{ReadHalf, TcpListener, TcpStream, UdpSocket, WriteHalf};
#[cfg(all(feature = "net", unix))]
pub use net::{UnixListener, UnixStream};
#[cfg(all(feature = "process", unix))]
pub use process::{Child, ChildStdin};
#[cfg(feature = "broadcast")]
pub use receiver::{Receiver, RecvError};
pub use scope::{now, with_context};
#[cfg(all(feature = "signal", unix))]
pub use signals::Signals;
pub use sleep::{Sleep, sleep, sleep_until, sleep_until_system_time};
pub use spawn::spawn;
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};
