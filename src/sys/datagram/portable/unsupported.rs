//! What only the Linux backend has.

use std::io::{self, ErrorKind, IoSlice};
use std::net::IpAddr;

use socket2::Socket;

use crate::sys::datagram::{Message, Numbering, Report, Segmenting, SteeringTable};

pub(in crate::sys) fn start_merging(_: &Socket) -> Segmenting {
    Segmenting::Unavailable
}

pub(crate) fn refuses_segments(_: &io::Error) -> bool {
    false
}

pub(crate) fn drops(_: &Socket) -> Option<u64> {
    None
}

/// Elsewhere than on Linux, `SO_REUSEPORT` gives one socket all the traffic.
pub(crate) fn share_port(first: Socket, _: usize) -> io::Result<Vec<Socket>> {
    Ok(vec![first])
}

pub(crate) fn steer(_: &Socket, _: &SteeringTable) -> io::Result<()> {
    Err(ErrorKind::Unsupported.into())
}

pub(crate) fn start_send_stamps(_: &Socket) -> io::Result<Numbering> {
    Err(no_send_stamps())
}

pub(crate) fn pause_send_stamps(_: &Socket) -> io::Result<()> {
    Err(no_send_stamps())
}

pub(crate) fn resume_send_stamps(_: &Socket) -> io::Result<()> {
    Err(no_send_stamps())
}

pub(crate) fn take_reports(_: &Socket, _: impl FnMut(Report)) -> io::Result<usize> {
    Err(no_send_stamps())
}

fn no_send_stamps() -> io::Error {
    io::Error::new(ErrorKind::Unsupported, "only Linux has send timestamps")
}

/// Only the Linux backend warms the send path, so this type has no values.
pub(crate) enum Loopback {}

impl Loopback {
    pub(crate) fn open(_: IpAddr) -> io::Result<Loopback> {
        Err(ErrorKind::Unsupported.into())
    }

    pub(crate) fn echo(&self, _: &[u8]) -> io::Result<()> {
        match *self {}
    }

    pub(crate) fn probe(&self, _: &Socket, _: &[Message], _: &[IoSlice<'_>]) -> io::Result<usize> {
        match *self {}
    }
}
