//! The forms in which an address can be given, and the one form that they all become.

use std::borrow::Cow;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::rc::Rc;
use std::sync::Arc;

use super::{Address, explain};
use crate::platform;
use crate::sys::Families;

/// An address to bind or to connect to, or a name that stands for several.
///
/// Every `bind` and `connect` for TCP or UDP takes the same forms, as do
/// [`TcpClient::to`](super::TcpClient::to) and [`resolve`](fn@super::resolve):
///
/// | form | examples |
/// | --- | --- |
/// | a string with a host and a port | `"example.com:80"`, `"127.0.0.1:80"`, `"[::1]:80"` |
/// | a host and a port | `("example.com", 80)`, `("::1", 80)`, `("[::1]", 80)` |
/// | an IP address and a port | `(Ipv4Addr::LOCALHOST, 80)`, a `SocketAddr` |
/// | several addresses | an array, a slice or a `Vec` of `SocketAddr` |
/// | an [`Address`] | a server's `local_addr()`. Only `TcpClient::to` takes a Unix address |
///
/// So the host of a URL can be passed as it is. A name may end in a dot, which keeps the resolver
/// from trying its search domains. A string of any other shape fails with `InvalidInput`.
///
/// Unlike `std::net::ToSocketAddrs`, it lets a name be resolved off the loop, or by a simulation. It
/// cannot be implemented outside this crate.
///
/// # Examples
///
/// ```
/// use punctual::net::{TcpClient, TcpServer};
///
/// let server = TcpServer::bind(("127.0.0.1", 0))?;
/// let client = TcpClient::to(("localhost", 8080));
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// A port alone is not an address:
///
/// ```compile_fail,E0277
/// let client = punctual::net::TcpClient::to(8080);
/// ```
///
/// Nor is an IP address alone:
///
/// ```compile_fail,E0277
/// let client = punctual::net::TcpClient::to(std::net::Ipv4Addr::LOCALHOST);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an address",
    note = "give a host and a port, as in `\"localhost:80\"` or `(\"localhost\", 80)`, or a `SocketAddr`"
)]
pub trait ToAddresses: ToTarget {}

/// Seals `ToAddresses`, since no other crate can name it.
pub trait ToTarget {
    fn to_target(&self) -> Target;
}

/// What any form of address becomes. It is `pub` only because [`ToTarget`] must name it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// A host that must be looked up, and a port.
    Name(String, u16),
    Addresses(Vec<Address>),
    /// Text that is not an address. This holds the message for the error, which is reported when the
    /// target is used.
    Malformed(String),
}

impl Target {
    /// The target's IP addresses. For a name, this blocks.
    pub(crate) fn look_up(&self) -> io::Result<Vec<SocketAddr>> {
        match self {
            Target::Name(host, port) => platform::look_up(host, *port, Families::Both)
                .map_err(|error| explain(error, format_args!("resolve \"{host}:{port}\""))),
            Target::Addresses(addresses) => addresses.iter().map(require_ip).collect(),
            Target::Malformed(message) => Err(invalid(message)),
        }
    }

    /// Fails if no attempt to connect to the target could ever succeed.
    pub(super) fn check_connectable(&self) -> io::Result<()> {
        match self {
            Target::Name(..) => Ok(()),
            Target::Addresses(addresses) => {
                let mut last_error = None;
                for address in addresses {
                    match address.to_system() {
                        Ok(_) => return Ok(()),
                        Err(error) => last_error = Some(error),
                    }
                }
                Err(last_error.unwrap_or_else(|| invalid("there is no address to connect to")))
            }
            Target::Malformed(message) => Err(invalid(message)),
        }
    }

    /// Whether the target has only Unix sockets.
    pub(crate) fn is_unix(&self) -> bool {
        let Target::Addresses(addresses) = self else { return false };
        !addresses.is_empty() && addresses.iter().all(|address| address.as_ip().is_none())
    }

    fn of_ip(address: impl Into<SocketAddr>) -> Target {
        Target::Addresses(vec![Address::Ip(address.into())])
    }

    /// Parses "host:port".
    fn of_text(text: &str) -> Target {
        if let Ok(address) = text.parse::<SocketAddr>() {
            return Target::of_ip(address);
        }
        match text.rsplit_once(':').map(|(host, port)| (host, port.parse())) {
            Some((host, Ok(port))) => Target::of_host(host, port),
            _ => Target::Malformed(format!("{text:?} does not end in a port from 0 to 65535")),
        }
    }

    /// `host` is a name or an IP address. An IPv6 address may be in brackets, and may have a zone.
    fn of_host(host: &str, port: u16) -> Target {
        let bracketed = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        let unbracketed = bracketed.unwrap_or(host);
        let undotted = host.strip_suffix('.').unwrap_or(host);
        let is_ipv6 = |text: &str| text.parse::<Ipv6Addr>().is_ok();

        if let Ok(ip) = unbracketed.parse::<Ipv6Addr>() {
            Target::of_ip((ip, port))
        } else if let Ok(ip) = undotted.parse::<Ipv4Addr>() {
            Target::of_ip((ip, port))
        } else if unbracketed.split_once('%').is_some_and(|(ip, _zone)| is_ipv6(ip)) {
            // The zone may be an interface's name, which only the resolver can turn into an index.
            Target::Name(unbracketed.to_owned(), port)
        } else if undotted.is_empty() || host.contains([':', '/', '[', ']', ' ']) {
            Target::Malformed(format!("{host:?} is neither a host name nor an IP address"))
        } else if undotted.eq_ignore_ascii_case("localhost") {
            // With the dot, glibc would miss it in the hosts file, and ask a name server.
            Target::Name(undotted.to_owned(), port)
        } else {
            Target::Name(host.to_owned(), port)
        }
    }
}

fn require_ip(address: &Address) -> io::Result<SocketAddr> {
    address.as_ip().ok_or_else(|| invalid(&format!("{address} is not an IP address")))
}

fn invalid(message: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidInput, message)
}

impl<T: ToAddresses + ?Sized> ToAddresses for &T {}

impl<T: ToAddresses + ?Sized> ToTarget for &T {
    fn to_target(&self) -> Target {
        T::to_target(self)
    }
}

impl<const N: usize> ToAddresses for [SocketAddr; N] {}

impl<const N: usize> ToTarget for [SocketAddr; N] {
    fn to_target(&self) -> Target {
        self.as_slice().to_target()
    }
}

/// Implements `ToAddresses` for each list of types, with the conversion that follows it.
macro_rules! forms {
    ($($($form:ty),+ => |$value:pat_param| $target:expr;)+) => {$($(
        impl ToAddresses for $form {}

        impl ToTarget for $form {
            fn to_target(&self) -> Target {
                let $value = self;
                $target
            }
        }
    )+)+};
}

forms! {
    str, String, Box<str>, Rc<str>, Arc<str>, Cow<'_, str> => |text| Target::of_text(text);
    (&str, u16), (String, u16), (&String, u16) => |(host, port)| Target::of_host(host, *port);
    SocketAddr, SocketAddrV4, SocketAddrV6 => |address| Target::of_ip(*address);
    (IpAddr, u16), (Ipv4Addr, u16), (Ipv6Addr, u16) => |pair| Target::of_ip(*pair);
    [SocketAddr], Vec<SocketAddr> => |all| Target::Addresses(all.iter().copied().map(Address::Ip).collect());
    Address => |address| Target::Addresses(vec![address.clone()]);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_means_the_same_in_a_pair_and_in_a_string() {
        let ip = |text: &str| Target::of_ip((text.parse::<IpAddr>().unwrap(), 80));
        let name = |text: &str| Target::Name(text.to_owned(), 80);
        for (host, meaning) in [
            ("10.0.0.1", ip("10.0.0.1")),
            ("10.0.0.1.", ip("10.0.0.1")),
            ("fd00::1", ip("fd00::1")),
            ("[fd00::1]", ip("fd00::1")),
            ("fe80::1%eth0", name("fe80::1%eth0")),
            ("[fe80::1%eth0]", name("fe80::1%eth0")),
            ("my_host", name("my_host")),
            ("example.com.", name("example.com.")),
            ("localhost.", name("localhost")),
        ] {
            assert_eq!((host, 80).to_target(), meaning);
            assert_eq!(format!("{host}:80").to_target(), meaning);
        }
    }

    #[test]
    fn text_of_another_shape_is_malformed() {
        for text in
            ["", "80", "host", ":80", ".:80", "[::1]", "a:65536", "a:1:2", "[a]:80", "http://a:80"]
        {
            assert!(matches!(text.to_target(), Target::Malformed(_)), "{text}");
        }
    }
}
