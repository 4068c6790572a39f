//! Local work: what a loop's own callbacks leave for it to do later.

mod deferred;
mod steps;

pub use self::deferred::{Batch, LocalHandle};
pub(super) use self::deferred::{Deferred, DeferredCounts, Scope};
pub(super) use self::steps::{Origin, Sequence, Steps};
