//! The loop's side of posting: the closures that it has taken from its queue, and replies.

pub(super) mod reply;
mod taken;

pub(super) use self::taken::{PostCounts, Posts};
