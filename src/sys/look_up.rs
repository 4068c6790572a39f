//! Asking the system's resolver for a host's addresses, of both families or of one.

use std::ffi::{CString, c_int};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, ToSocketAddrs};
use std::{mem, ptr};

use socket2::{Domain, SockAddr, Type};

/// Which of a host's addresses a look-up asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Families {
    Both,
    Ipv4,
    Ipv6,
}

impl Families {
    pub(crate) fn includes(self, address: &SocketAddr) -> bool {
        match self {
            Families::Both => true,
            Families::Ipv4 => address.is_ipv4(),
            Families::Ipv6 => address.is_ipv6(),
        }
    }
}

/// Blocks until the resolver has answered, and returns the addresses in the system's order.
///
/// A look-up of both families fails if there is no address. A look-up of one returns an empty list
/// then, and fails only if it could not find out.
pub(crate) fn look_up(host: &str, port: u16, families: Families) -> io::Result<Vec<SocketAddr>> {
    let domain = match families {
        Families::Both => None,
        // Asked for a family that a name's entry lacks, glibc would go on to a name server, and so
        // get around the entry.
        _ if is_in_hosts_file(host) => None,
        Families::Ipv4 => Some(Domain::IPV4),
        Families::Ipv6 => Some(Domain::IPV6),
    };
    match domain {
        Some(domain) => look_up_in_domain(host, port, domain),
        None => Ok((host, port).to_socket_addrs()?.filter(|it| families.includes(it)).collect()),
    }
}

fn is_in_hosts_file(host: &str) -> bool {
    cfg!(unix) && File::open("/etc/hosts").is_ok_and(|file| lists(BufReader::new(file), host))
}

/// Whether a file in the format of hosts(5) has an entry for `host`.
fn lists(file: impl BufRead, host: &str) -> bool {
    file.split(b'\n').map_while(Result::ok).any(|line| {
        let entry = line.split(|&byte| byte == b'#').next().unwrap_or_default();
        let fields = entry.split(u8::is_ascii_whitespace).filter(|field| !field.is_empty());
        let mut names = fields.skip(1);
        names.any(|name| name.eq_ignore_ascii_case(host.as_bytes()))
    })
}

fn look_up_in_domain(host: &str, port: u16, domain: Domain) -> io::Result<Vec<SocketAddr>> {
    let host = CString::new(host)?;
    os::start_up();
    // SAFETY: the fields are integers and raw pointers, for which zero is valid.
    let mut hints: os::AddressInfo = unsafe { mem::zeroed() };
    hints.ai_family = c_int::from(domain);
    // Otherwise each address is listed once for each type of socket.
    hints.ai_socktype = c_int::from(Type::STREAM);

    let mut list = ptr::null_mut();
    // SAFETY: `host` ends in a null byte, the service may be null, and all outlive the call.
    let code = unsafe { os::getaddrinfo(host.as_ptr().cast(), ptr::null(), &hints, &mut list) };
    if code != 0 {
        return os::failure(code).map_or(Ok(Vec::new()), Err);
    }

    let mut addresses = Vec::new();
    let mut next = list;
    // SAFETY: each link is null, or points to an entry of the list, which has not been freed.
    while let Some(entry) = unsafe { next.as_ref() } {
        // SAFETY: the entry came from `getaddrinfo`.
        if let Some(mut address) = unsafe { address_of(entry) } {
            address.set_port(port);
            addresses.push(address);
        }
        next = entry.ai_next;
    }
    // SAFETY: the list came from `getaddrinfo`, and nothing refers to it any more.
    unsafe { os::freeaddrinfo(list) };
    Ok(addresses)
}

/// # Safety
///
/// The entry's `ai_addr` points to a socket address of `ai_addrlen` bytes.
unsafe fn address_of(entry: &os::AddressInfo) -> Option<SocketAddr> {
    // SAFETY: `try_init` lends storage of `*len` bytes, and no more than that are copied. They are a
    // whole socket address, as the caller promises, and `*len` is set to their number.
    let copied = unsafe {
        SockAddr::try_init(|storage, len| {
            if entry.ai_addrlen as u64 > *len as u64 {
                return Err(io::ErrorKind::InvalidData.into());
            }
            *len = entry.ai_addrlen as _;
            ptr::copy_nonoverlapping(entry.ai_addr.cast::<u8>(), storage.cast(), *len as usize);
            Ok(())
        })
    };
    let ((), address) = copied.ok()?;
    address.as_socket()
}

#[cfg(unix)]
mod os {
    use std::ffi::{CStr, c_int};
    use std::io;

    pub(super) use libc::{addrinfo as AddressInfo, freeaddrinfo, getaddrinfo};

    pub(super) fn start_up() {}

    /// The error for a code from `getaddrinfo`, or `None` if it says that there is no address.
    /// Systems have several codes for that, and disagree on them.
    pub(super) fn failure(code: c_int) -> Option<io::Error> {
        match code {
            libc::EAI_SYSTEM => Some(io::Error::last_os_error()),
            libc::EAI_AGAIN | libc::EAI_FAIL | libc::EAI_MEMORY => {
                // SAFETY: the result is a static string that ends in a null byte.
                let text = unsafe { CStr::from_ptr(libc::gai_strerror(code)) }.to_string_lossy();
                Some(io::Error::other(format!("{text} (getaddrinfo error {code})")))
            }
            _ => None,
        }
    }
}

#[cfg(windows)]
mod os {
    use std::ffi::c_int;
    use std::sync::Once;
    use std::{io, mem};

    use windows_sys::Win32::Networking::WinSock as winsock;
    pub(super) use winsock::{ADDRINFOA as AddressInfo, freeaddrinfo, getaddrinfo};

    /// Starts Winsock, which the standard library does only when it is first used itself.
    pub(super) fn start_up() {
        const VERSION_2_2: u16 = 0x0202;
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            // SAFETY: zero is valid for each field of the structure, which outlives the call. If
            // this fails, `getaddrinfo` says so.
            unsafe { winsock::WSAStartup(VERSION_2_2, &mut mem::zeroed()) };
        });
    }

    /// The error for a code from `getaddrinfo`, or `None` if it says that there is no address.
    pub(super) fn failure(code: c_int) -> Option<io::Error> {
        match code {
            winsock::WSAHOST_NOT_FOUND | winsock::WSANO_DATA => None,
            _ => Some(io::Error::from_raw_os_error(code)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_look_up_of_one_family_gives_only_that_family() {
        for (host, own, other) in
            [("127.0.0.1", Families::Ipv4, Families::Ipv6), ("::1", Families::Ipv6, Families::Ipv4)]
        {
            let address = SocketAddr::new(host.parse().unwrap(), 80);
            assert_eq!(look_up(host, 80, own).unwrap(), [address]);
            match look_up(host, 80, other) {
                Ok(addresses) => assert!(!addresses.contains(&address)),
                // Wine passes on a code of glibc's, which Windows does not have.
                Err(error) => assert!(cfg!(windows) && error.raw_os_error() == Some(-9), "{error}"),
            }
        }
    }

    #[test]
    fn a_hosts_file_lists_names_and_aliases_but_not_comments() {
        let file = b"# caf\xe9 old\n\n  10.0.0.1\tName  alias # remark\r\n::1 last\r\n";
        for host in ["name", "ALIAS", "last"] {
            assert!(lists(&file[..], host), "{host}");
        }
        for host in ["old", "remark", "10.0.0.1", "nam", ""] {
            assert!(!lists(&file[..], host), "{host}");
        }
    }
}
