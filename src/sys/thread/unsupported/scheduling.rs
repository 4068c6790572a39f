//! A thread cannot be given a priority here.

use std::io;

#[derive(Clone, Copy)]
pub(crate) enum Scheduling {}

impl Scheduling {
    pub(crate) fn current() -> io::Result<Scheduling> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "loops have priorities only on Linux"))
    }

    pub(crate) fn is_real_time(&self) -> bool {
        match *self {}
    }

    pub(crate) fn apply_real_time(self) -> io::Result<()> {
        match self {}
    }

    pub(crate) fn apply_short_slice(self) -> io::Result<()> {
        match self {}
    }

    pub(crate) fn apply_background(self) -> io::Result<()> {
        match self {}
    }

    pub(crate) fn restore(self) -> io::Result<()> {
        match self {}
    }
}
