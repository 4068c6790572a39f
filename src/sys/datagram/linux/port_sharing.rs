//! Several UDP sockets on one port, with `SO_REUSEPORT`.

use std::io::{self, ErrorKind};

use socket2::{Socket, Type};

use crate::sys::datagram::report_destinations;

/// Returns `count` sockets on the port of `first`, or only `first` if the system cannot share it.
///
/// `first` was bound without `SO_REUSEPORT`, so its port is not also another program's.
pub(crate) fn share_port(first: Socket, count: usize) -> io::Result<Vec<Socket>> {
    // Each socket gets a copy of a broadcast, and only its destination tells it from other datagrams.
    if count == 1 || report_destinations(&first).is_err() || first.set_reuse_port(true).is_err() {
        return Ok(vec![first]);
    }
    let address = first.local_addr()?;
    let only_v6 = if address.is_ipv6() { first.only_v6().ok() } else { None };
    let bind_another = || -> io::Result<Socket> {
        let socket = Socket::new(address.domain(), Type::DGRAM, None)?;
        if let Some(only_v6) = only_v6 {
            socket.set_only_v6(only_v6)?;
        }
        report_destinations(&socket)?;
        socket.set_reuse_port(true)?;
        socket.bind(&address)?;
        Ok(socket)
    };
    let mut sockets = match bind_another() {
        // The port was ours throughout, and what has arrived already is still in `first`.
        Ok(second) => vec![first, second],
        // gVisor heeds the option only if it was set before the bind, so `first` has to be replaced.
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            drop(first);
            Vec::new()
        }
        Err(error) => return Err(error),
    };
    while sockets.len() < count {
        sockets.push(bind_another()?);
    }
    Ok(sockets)
}
