//! Small tools that several layers need. They import nothing from the rest of the library.

#[cfg(any(feature = "net", feature = "pace"))]
mod bucket;
mod counter;
mod explain;
mod hook;
mod mutex;
mod panics;
#[cfg(any(feature = "broadcast", feature = "pace"))]
mod payload;

#[cfg(any(feature = "net", feature = "pace"))]
pub(crate) use bucket::Bucket;
#[cfg(any(feature = "net", feature = "pace"))]
pub use bucket::Rate;
pub(crate) use counter::Counter;
pub(crate) use explain::explain;
pub(crate) use hook::Hook;
pub(crate) use mutex::lock;
pub(crate) use panics::panic_message;
#[cfg(any(feature = "broadcast", feature = "pace"))]
pub use payload::Payload;

/// What each item of a bounded queue counts for beyond its bytes, so that tiny ones are bounded too.
#[cfg(any(feature = "broadcast", feature = "net", feature = "pace"))]
pub(crate) const ITEM_OVERHEAD: usize = 64;
