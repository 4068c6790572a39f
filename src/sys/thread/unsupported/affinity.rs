//! Threads cannot be pinned to CPUs here.

use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cpu {}

pub(crate) fn allowed() -> io::Result<Vec<Cpu>> {
    Err(unsupported())
}

pub(crate) fn confine_to(_: &[Cpu]) -> io::Result<()> {
    Err(unsupported())
}

fn unsupported() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "loops can be pinned to CPUs only on Linux")
}
