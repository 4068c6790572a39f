//! An IP address and port, as a value.

use std::ffi::{c_char, c_int};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;

use punctual::net::Route;

use crate::arguments::{c_str, place, required, utf8};
use crate::error::{Error, Result, c_text, status};

/// Room for any address as text, with its zero.
pub const PN_ADDRESS_TEXT_SIZE: usize = 64;

/// An IP address and port. Copy it freely, and compare it with `memcmp`.
///
/// A datagram's source also has the local address that it reached, so that a reply leaves from there.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_address {
    /// In network order. IPv4 has the first four bytes.
    pub ip: [u8; 16],
    /// In the host's order.
    pub port: u16,
    /// 4 or 6.
    pub version: u8,
    /// 4, 6, or 0 to leave the local address to the system.
    pub local_version: u8,
    /// IPv6's scope.
    pub scope: u32,
    /// The address to send from.
    pub local_ip: [u8; 16],
    /// The index of the interface to send by, or 0.
    pub interface_index: u32,
}

fn split(ip: IpAddr) -> (u8, [u8; 16]) {
    match ip {
        IpAddr::V4(ip) => (4, (u128::from(ip.to_bits()) << 96).to_be_bytes()),
        IpAddr::V6(ip) => (6, ip.octets()),
    }
}

fn join(version: u8, bytes: [u8; 16]) -> Result<IpAddr> {
    match (version, bytes) {
        (4, [a, b, c, d, ..]) => Ok(Ipv4Addr::new(a, b, c, d).into()),
        (6, _) => Ok(bytes.into()),
        _ => Err(Error::invalid("an address has no IP version, so it has not been set")),
    }
}

impl From<Route> for pn_address {
    fn from(route: Route) -> pn_address {
        let (version, ip) = split(route.peer.ip());
        let (local_version, local_ip) = route.local.map(split).unwrap_or_default();
        let scope = match route.peer {
            SocketAddr::V4(_) => 0,
            SocketAddr::V6(peer) => peer.scope_id(),
        };
        let interface_index = route.interface.map_or(0, NonZeroU32::get);
        pn_address {
            ip,
            port: route.peer.port(),
            version,
            local_version,
            scope,
            local_ip,
            interface_index,
        }
    }
}

impl From<SocketAddr> for pn_address {
    fn from(address: SocketAddr) -> pn_address {
        Route::from(address).into()
    }
}

impl pn_address {
    pub(crate) fn route(&self) -> Result<Route> {
        let mut route = Route::from(match join(self.version, self.ip)? {
            IpAddr::V4(ip) => SocketAddr::new(ip.into(), self.port),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, self.port, 0, self.scope).into(),
        });
        if self.local_version != 0 {
            route.local = Some(join(self.local_version, self.local_ip)?);
        }
        route.interface = NonZeroU32::new(self.interface_index);
        Ok(route)
    }
}

/// Reads an address such as `192.0.2.1:5004` or `[::1]:5004`. It looks up no name. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_address_parse(text: *const c_char, out: *mut pn_address) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (text, out) = unsafe { (c_str(text), place(out)) };
    status(|| {
        let text = utf8(text, "text")?;
        let refuse =
            |_| Error::new(libc::EINVAL, format!("{text:?} is not an IP address and port"));
        out?.write(text.parse::<SocketAddr>().map_err(refuse)?.into());
        Ok(())
    })
}

/// Writes an address as text. `ENOSPC` if `size` is too small. Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_address_format(
    address: *const pn_address,
    out: *mut c_char,
    size: usize,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let address = unsafe { address.as_ref() };
    status(|| {
        let text = c_text(&required(address, "address")?.route()?.peer.to_string());
        let len = text.as_bytes_with_nul().len();
        required((!out.is_null()).then_some(()), "out")?;
        if len > size {
            return Err(Error::new(libc::ENOSPC, format!("the address takes {len} bytes")));
        }
        // SAFETY: `out` has `size` bytes, which are enough.
        unsafe { out.copy_from_nonoverlapping(text.as_ptr(), len) };
        Ok(())
    })
}
