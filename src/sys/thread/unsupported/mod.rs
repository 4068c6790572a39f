//! The same names as in `linux`, for the systems on which the library leaves threads alone.

pub(crate) mod affinity;
mod scheduling;
pub(crate) mod usage;

pub(crate) use scheduling::Scheduling;
