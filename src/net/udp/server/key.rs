//! What tells a UDP server's sessions apart.

use std::fmt;
use std::net::SocketAddr;

/// Selects a session of a [`UdpServer`](crate::net::UdpServer).
///
/// It is either a peer's address, converted from a `SocketAddr`, or up to 32 bytes taken from a
/// datagram, such as a connection id or an ICE username. See
/// [`key_by`](crate::net::UdpServerBuilder::key_by).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionKey(Key);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Address(SocketAddr),
    /// The bytes, padded with zeros, and how many of them count.
    Bytes([u8; SessionKey::LONGEST], u8),
}

impl SessionKey {
    /// The most bytes in a key.
    pub const LONGEST: usize = 32;

    /// Makes a key from `bytes`, or returns `None` if there are more than
    /// [`LONGEST`](Self::LONGEST).
    pub fn new(bytes: &[u8]) -> Option<SessionKey> {
        let mut padded = [0; SessionKey::LONGEST];
        padded.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(SessionKey(Key::Bytes(padded, bytes.len() as u8)))
    }

    #[cfg(all(feature = "handover", unix))]
    pub(super) fn as_address(&self) -> Option<SocketAddr> {
        match self.0 {
            Key::Address(address) => Some(address),
            Key::Bytes(..) => None,
        }
    }

    /// Its bytes, unless it is an address.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match &self.0 {
            Key::Address(_) => None,
            Key::Bytes(padded, len) => Some(&padded[..usize::from(*len)]),
        }
    }
}

impl From<SocketAddr> for SessionKey {
    #[inline]
    fn from(address: SocketAddr) -> SessionKey {
        SessionKey(Key::Address(address))
    }
}

impl fmt::Debug for SessionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Key::Address(address) => address.fmt(f),
            Key::Bytes(..) => {
                write!(f, "\"{}\"", self.as_bytes().unwrap_or_default().escape_ascii())
            }
        }
    }
}
