//! What a loop changes about the thread that it is on.

pub(super) mod pinning;
pub(super) mod priority;
