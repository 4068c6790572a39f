//! Setting the sizes of a socket's buffers in the system.

use std::io;

use crate::net::explain;
use crate::platform::Socket;
use crate::sys::datagram;

/// The system takes a size as a C `int`.
const MAX_SIZE: usize = i32::MAX as usize;

/// Sets each size that is given, or as much of it as the system allows.
pub(crate) fn set_buffer_sizes(
    socket: &Socket,
    send: Option<usize>,
    recv: Option<usize>,
) -> io::Result<()> {
    if let Some(size) = send {
        set_largest_allowed(size.min(MAX_SIZE), |size| socket.set_send_buffer_size(size))
            .map_err(|error| explain(error, "set `send_buffer_size`"))?;
    }
    if let Some(size) = recv {
        set_largest_allowed(size.min(MAX_SIZE), |size| socket.set_recv_buffer_size(size))
            .map_err(|error| explain(error, "set `recv_buffer_size`"))?;
    }
    Ok(())
}

/// Has `set` give a buffer the size `wanted`, or else the largest that the system allows.
///
/// Linux lowers a size to its limit, but the BSDs refuse it. There the limit is found by bisection.
pub(in crate::net) fn set_largest_allowed(
    wanted: usize,
    set: impl Fn(usize) -> io::Result<()>,
) -> io::Result<()> {
    let try_size = |size| match set(size) {
        Ok(()) => Ok(true),
        Err(error) if datagram::is_over_buffer_limit(&error) => Ok(false),
        Err(error) => Err(error),
    };
    if try_size(wanted)? {
        return Ok(());
    }
    // A refusal changes nothing, so the buffer is left with the last size that was accepted.
    let mut accepted = 0;
    let mut refused = wanted;
    while refused - accepted > 1 {
        let size = accepted.midpoint(refused);
        if try_size(size)? {
            accepted = size;
        } else {
            refused = size;
        }
    }
    Ok(())
}

#[cfg(all(test, unix))]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_buffer_size_that_the_system_refuses_becomes_the_largest_allowed() {
        let size = Cell::new(0);
        let set = |wanted| match wanted {
            ..=1_864_135 => {
                size.set(wanted);
                Ok(())
            }
            _ => Err(io::Error::from_raw_os_error(libc::ENOBUFS)),
        };
        for (wanted, given) in [(8 << 20, 1_864_135), (999, 999)] {
            set_largest_allowed(wanted, set).unwrap();
            assert_eq!(size.get(), given);
        }
    }
}
