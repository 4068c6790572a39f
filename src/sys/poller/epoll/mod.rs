//! The Linux backend: epoll, two timerfds for deadlines, and an eventfd for wake-ups.

mod alarm;
mod clock_steps;
mod descriptors;
mod poller;

pub(crate) use clock_steps::ClockSteps;
pub(crate) use poller::{NestedFd, Poller, Waker};
