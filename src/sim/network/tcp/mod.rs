//! One end of a connection: as much of TCP as a program can observe. Time is an argument.
//!
//! There is no congestion control and no Nagle's algorithm. The times and counts are Linux's defaults.
//!
//! A stream keeps no copy of what it has sent. The kernel knows when it loses data, and sends that
//! segment again by itself. So a stream's own timer only repeats its handshake, probes the peer, and
//! gives up on a silent one.

mod input;
mod output;
mod stream;
mod time_wait;
mod timer;

pub(super) use stream::{Phase, Stream, Verdict};
pub(super) use time_wait::TimeWait;
pub(super) use timer::retry_delay;
