//! One end of a stream socket.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::{fmt, io, option};

use socket2::SockAddr;

#[cfg(all(feature = "handover", unix))]
use crate::net::transit::format::Peer;

/// The address of one end of a stream socket: IP or Unix.
///
/// It implements `ToSocketAddrs`, so a server's [`local_addr`](super::TcpServer::local_addr) can be
/// passed to `std::net::TcpStream::connect`. A Unix address yields no socket addresses.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Address {
    /// IPv4 or IPv6, with a port.
    Ip(SocketAddr),
    /// A Unix socket, with its path if it has one.
    Unix(Option<PathBuf>),
}

impl Address {
    /// The IP address and port, unless this is a Unix socket.
    pub fn as_ip(&self) -> Option<SocketAddr> {
        match self {
            Address::Ip(address) => Some(*address),
            Address::Unix(_) => None,
        }
    }

    /// Converts from the system's form. Any address that is not IP counts as a Unix socket's.
    pub(super) fn of(address: &SockAddr) -> Address {
        #[cfg(unix)]
        let path = address.as_pathname().map(PathBuf::from);
        #[cfg(not(unix))]
        let path = None;
        address.as_socket().map_or(Address::Unix(path), Address::Ip)
    }

    /// Converts to the system's form, to connect to.
    pub(super) fn to_system(&self) -> io::Result<SockAddr> {
        match self {
            Address::Ip(address) => Ok((*address).into()),
            Address::Unix(_) if cfg!(not(unix)) => {
                Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no Unix sockets"))
            }
            Address::Unix(Some(path)) => SockAddr::unix(path),
            Address::Unix(None) => {
                let message = "a Unix socket that has no path cannot be connected to";
                Err(io::Error::new(io::ErrorKind::InvalidInput, message))
            }
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Address {
        Address::Ip(address)
    }
}

impl ToSocketAddrs for Address {
    type Iter = option::IntoIter<SocketAddr>;

    fn to_socket_addrs(&self) -> io::Result<Self::Iter> {
        Ok(self.as_ip().into_iter())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Address::Ip(address) => address.fmt(f),
            Address::Unix(Some(path)) => path.display().fmt(f),
            Address::Unix(None) => f.write_str("an unnamed Unix socket"),
        }
    }
}

// For a handover.
#[cfg(all(feature = "handover", unix))]
impl Address {
    pub(in crate::net) fn save(&self) -> Peer {
        use std::os::unix::ffi::OsStrExt;

        match self {
            Address::Ip(address) => Peer::Ip((*address).into()),
            Address::Unix(path) => {
                Peer::Unix(path.as_ref().map(|path| path.as_os_str().as_bytes().to_vec().into()))
            }
        }
    }

    pub(in crate::net) fn restore(saved: Peer) -> Address {
        use std::ffi::OsStr;
        use std::os::unix::ffi::OsStrExt;

        match saved {
            Peer::Ip(address) => Address::Ip(address.into()),
            Peer::Unix(path) => Address::Unix(path.map(|path| OsStr::from_bytes(&path).into())),
        }
    }
}
