//! The portable backend: one datagram to a system call.

#[cfg(unix)]
mod receive_unix;
#[cfg(windows)]
mod receive_windows;
mod send;
mod unsupported;

use std::io;

#[cfg(unix)]
use receive_unix::receive_one;
#[cfg(windows)]
use receive_windows::receive_one;
pub(crate) use send::send;
use socket2::Socket;
pub(super) use unsupported::start_merging;
pub(crate) use unsupported::{
    Loopback, drops, pause_send_stamps, refuses_segments, resume_send_stamps, share_port,
    start_send_stamps, steer, take_reports,
};

use super::arrival::MAX_ARRIVALS;
use super::control::IncomingControl;
use super::{Arrival, MESSAGE_BUFFER_SIZE};

pub(super) fn receive(
    socket: &Socket,
    buffers: &mut [u8],
    controls: &mut [IncomingControl; MAX_ARRIVALS],
    arrivals: &mut Vec<Arrival>,
) -> io::Result<()> {
    // Each datagram's control messages are read before the next call, so one buffer serves them
    // all.
    let control = &mut controls[0].bytes;
    for buffer in buffers.chunks_exact_mut(MESSAGE_BUFFER_SIZE) {
        arrivals.push(receive_one(socket, buffer, control)?);
    }
    Ok(())
}
