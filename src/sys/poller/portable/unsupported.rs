//! What only the epoll backend has. These types have no values.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::poller::Poller;
use crate::sys::poller::RawSource;

pub(crate) enum ClockSteps {}

pub(crate) enum NestedFd {}

impl ClockSteps {
    pub(crate) fn new() -> io::Result<ClockSteps> {
        Err(io::Error::new(ErrorKind::Unsupported, "only Linux reports steps of the wall clock"))
    }

    pub(crate) fn source(&self) -> RawSource {
        match *self {}
    }

    pub(crate) fn acknowledge(&self) {
        match *self {}
    }
}

impl Poller {
    pub(crate) fn nest(&self) -> io::Result<NestedFd> {
        Err(io::Error::new(ErrorKind::Unsupported, "a loop can be nested only on Linux"))
    }
}

impl NestedFd {
    pub(crate) fn ring_at(&self, _: &mut Poller, _: Option<Duration>) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn is_readable(&self) -> bool {
        match *self {}
    }
}

#[cfg(unix)]
impl std::os::fd::AsFd for NestedFd {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        match *self {}
    }
}
