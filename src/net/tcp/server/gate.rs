//! Deciding whether a new connection is served, before anything is made for it.
//!
//! An ordinary peer is judged as it is accepted. A proxy's connection only gets a place then, and its client
//! is judged once the header has named it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use super::proxy::{self, Proxied, ProxyList};
use crate::Context;
use crate::net::Address;
use crate::net::tcp::owner::{Admission, ConnectionLimits, Reservation, ServerRegistry};
use crate::net::tcp::transport::Stream;
use crate::util::Hook;

type Admit = dyn Fn(&Address) -> bool + Send + Sync;

/// The builder's options that say who is served. Each is described at its setter.
#[derive(Debug, Default)]
pub(super) struct GateOptions {
    pub(super) proxies: Vec<String>,
    pub(super) admit: Option<Hook<Admit>>,
    pub(super) limits: ConnectionLimits,
}

/// A server's rules for new connections, apart from the limits, which its registry applies.
pub(super) struct Gate {
    proxies: ProxyList,
    admit: Option<Hook<Admit>>,
}

/// How far a new connection has been let in.
pub(super) enum Entry {
    Admitted(Admission),
    AwaitsHeader(Reservation, Arc<Gate>),
}

impl Gate {
    /// Fails if an option is invalid, or could have no effect on a listener at `local`.
    pub(super) fn new(options: GateOptions, local: &Address) -> io::Result<Gate> {
        let proxies = ProxyList::parse(&options.proxies, local)?;
        let knows_addresses = local.as_ip().is_some() || !options.proxies.is_empty();
        if options.limits.per_address.is_some() && !knows_addresses {
            let message = "cannot limit the connections for each address: \
                           a Unix socket's peers have none, without the PROXY protocol";
            return Err(io::Error::new(ErrorKind::Unsupported, message));
        }
        Ok(Gate { proxies, admit: options.admit })
    }

    /// Counts a connection that has just been accepted. Returns `None` if it is refused.
    pub(super) fn enter(
        self: &Arc<Self>,
        cx: &mut Context,
        registry: &Arc<ServerRegistry>,
        peer: &Address,
    ) -> Option<Entry> {
        if self.proxies.contains(peer) {
            return Some(Entry::AwaitsHeader(registry.reserve()?, Arc::clone(self)));
        }
        if !self.user_admits(cx, registry, peer) {
            return None;
        }
        registry.admit(peer).map(Entry::Admitted)
    }

    /// Asks the user's `admit`, and counts a refusal. A panic is a refusal too.
    fn user_admits(&self, cx: &mut Context, registry: &ServerRegistry, peer: &Address) -> bool {
        let Some(admit) = &self.admit else { return true };
        // An IPv4 client must not get past a ban by coming as an IPv4-mapped IPv6 address.
        let peer = match peer {
            Address::Ip(mapped) if mapped.ip().to_canonical() != mapped.ip() => {
                &Address::Ip((mapped.ip().to_canonical(), mapped.port()).into())
            }
            peer => peer,
        };
        let answer = cx.contain(|cx| cx.run_as("TcpServerBuilder::admit", |_| admit(peer)));
        let is_admitted = answer.unwrap_or(false);
        if !is_admitted {
            registry.count_refusal();
        }
        is_admitted
    }
}

impl Entry {
    /// Calls `open` with the client's address: at once, or after a proxy's header. If the header fails or
    /// its client is refused, this resets the connection instead.
    pub(super) fn complete(
        self,
        cx: &mut Context,
        stream: Stream,
        peer: Address,
        header_timeout: Duration,
        open: impl FnOnce(&mut Context, Stream, Address, Admission) + 'static,
    ) {
        let (reservation, gate) = match self {
            Entry::Admitted(admission) => return open(cx, stream, peer, admission),
            Entry::AwaitsHeader(reservation, gate) => (reservation, gate),
        };
        let proxied = Proxied { stream, peer, reservation };
        proxy::read_header(cx, proxied, header_timeout, move |cx, proxied| {
            if !gate.user_admits(cx, proxied.reservation.registry(), &proxied.peer) {
                return proxied.reset();
            }
            let Proxied { stream, peer, reservation } = proxied;
            match reservation.admit(&peer) {
                Ok(admission) => open(cx, stream, peer, admission),
                Err(reservation) => Proxied { stream, peer, reservation }.reset(),
            }
        });
    }
}
