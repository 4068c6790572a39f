//! What dropping a loop does.
//!
//! 1. The loop closes its queue, and runs the posts that it had accepted.
//! 2. It drains whatever feeds sessions, such as pacers, while those sessions are still open.
//! 3. It runs the shutdown hooks, which close the sessions, and then drains everything else.
//! 4. It drops its deferred work, steps, watches, timers and storage, in that order.
//!
//! A loop in a forked child, or on a simulated host that crashes, is *abandoned*: it does only the last.

mod drain;
mod sequence;
mod state;

pub(super) use self::state::Shutdown;
