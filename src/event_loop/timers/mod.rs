//! A loop's timers and timeouts: where they are kept, and the ways to arm one.
//!
//! | file | its job |
//! | --- | --- |
//! | `warm_up` | the hook that runs shortly before an `Exact` timer |
//! | `callback` | a timer's callback, one-shot or periodic |
//! | `queues` | [`Timers`], which holds them all |
//! | `dated` | timers that follow the wall clock |
//! | `options` | turning a timer's options into a way to arm it, for both builders |
//! | `builder`, `remote` | the public builders, for the loop's own thread and for others |
//!
//! The turn fires them.

mod builder;
mod callback;
pub(super) mod dated;
mod options;
mod queues;
mod remote;
mod warm_up;

pub use self::builder::TimerBuilder;
pub use self::callback::Tick;
pub(super) use self::callback::{Firing, TimerCallback};
pub(super) use self::queues::{Class, Timers};
pub use self::remote::{RemoteTimer, RemoteTimerBuilder};
