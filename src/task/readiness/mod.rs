//! Connects a descriptor to the futures that wait for it, and to the loops that watch it for them.
//!
//! Reading and writing are tracked apart. Each direction has a *home*: the loop that watches for it,
//! which is normally the loop whose future last waited for it. A loop has one watch for all the
//! directions that it is home to. So there is nearly always one watch, and two if a reader and a
//! writer are on different loops.
//!
//! # The states of a direction
//!
//! | state | `is_blocked` | `home` | `is_armed` | meaning |
//! | --- | --- | --- | --- | --- |
//! | Ready | no | any | no | An attempt is worth making. No watch asks for this direction. |
//! | Ready, armed | no | a loop | yes | An attempt is worth making, and the watch asks for events anyway. |
//! | Blocked | yes | any | no | An attempt would block, and no future has waited since. |
//! | Blocked, armed | yes | a loop | yes | An attempt would block. The next event wakes the waiters. |
//!
//! A direction starts as Ready, with no home.
//!
//! | from | what happens | to | in |
//! | --- | --- | --- | --- |
//! | Ready | An attempt would block, or a short read empties a stream. | Blocked | `mark_blocked` |
//! | Ready, armed | The same. | Blocked, armed | `mark_blocked` |
//! | any | The same, but an event has come since the attempt began. | no change | `mark_blocked` |
//! | Blocked | A future waits. The home makes or changes its watch. | Blocked, armed | `poll_ready` |
//! | Ready | A future waits for the next event, as `readable` does. | Ready, armed | `poll_ready` |
//! | armed | A future waits on another loop, which becomes the home. | no change | `move_home` |
//! | armed | The other direction moves, and this one has no waiters. It moves too. | not armed | `move_home` |
//! | armed | A read event, with a waiter or an attempt since the last one. | Ready, armed | `on_event` |
//! | armed | Any other event. The home changes its watch. | Ready | `on_event` |
//! | any | The home shuts down, or cannot watch. | Ready, with no home | `abandon` |
//! | any | The descriptor's owner is dropped. Every watch is removed. | not armed, with no home | `unwatch` |
//!
//! `on_event` and `abandon` wake every waiter.
//!
//! A watch is level-triggered, because every system has that mode. Reading stays armed while it is in
//! use, so a steady reader changes nothing in the kernel. Writing is disarmed by each event, because
//! a socket is nearly always writable.
//!
//! # Why no wake-up is lost
//!
//! - Each direction counts its events. An attempt notes the count before it begins, and can mark the
//!   direction as blocked only if the count is still the same.
//! - A future checks the state and stores its waker under one lock.
//! - Whoever arms a direction then tells its home, and abandons that home if it refuses.
//! - A watch that is dropped with its loop abandons that loop too.
//!
//! `tests/loom_readiness.rs` checks these rules under every interleaving.

mod direction;
mod error_events;
mod fast_path;
mod registration;
mod shared;
mod state;
mod waiters;

pub(super) use direction::{Direction, PerDirection};
pub(super) use registration::Registration;
pub(super) use shared::Readiness;
pub(super) use state::Until;
pub(super) use waiters::WakerSlot;
