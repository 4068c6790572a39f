//! Spreading packets evenly over time.
//!
//! A [`Pacer`] is one flow, and costs one timer, so thousands can share a loop. Packets that are
//! due together are released in one timer pass, so those given to one `UdpSocket` can share a
//! system call.
//!
//! ```
//! use std::time::Duration;
//! use punctual::pace::{Pacer, Rate};
//!
//! let mut event_loop = punctual::EventLoop::builder().virtual_time().build()?;
//! let start = event_loop.now();
//!
//! let rate = Rate::bits_per_second(8_000_000);
//! let pacer = Pacer::new(&mut event_loop, rate, move |cx, packet: [u8; 1000]| {
//!     assert_eq!(cx.now() - start, Duration::from_millis(packet[0].into()));
//! });
//! for number in 0..10 {
//!     pacer.send(&mut event_loop, [number; 1000]);
//! }
//! while pacer.stats().sent < 10 {
//!     event_loop.run_once(None)?;
//! }
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! Pacing is done on the loop because the kernel's (`SO_TXTIME`, `SO_MAX_PACING_RATE`) works for UDP only
//! under particular queueing disciplines.

// The logic, which takes the time as an argument and runs none of the user's code.
mod flow;
mod frame;
mod lane;
mod limits;
mod report;

// A flow on a loop.
mod builder;
mod driver;
mod pacer;

pub use crate::util::Rate;
pub use builder::PacerBuilder;
pub use lane::Lane;
pub use limits::WhenFull;
pub use pacer::Pacer;
pub use report::{DropReason, Dropped, PacerStats};
