//! Bringing the system's send path back into the processor's caches, just before it is needed.
//!
//! After a millisecond's sleep, a send takes several times as long to reach the device. Most of that
//! is won back by sending to a private loopback socket, which runs the code that all sends share. A
//! probe then touches what belongs to the real socket and its route.
//!
//! Each loop opens one pair of private sockets for each IP version, when it first needs it. They carry
//! zeros, are bound to the loopback device, and take nothing from anyone else. The probe is `MSG_PROBE`,
//! which sends nothing.

use std::cell::{Cell, RefCell};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::rc::Weak;
use std::time::{Duration, Instant};

use crate::Context;
use crate::event_loop::layer::LayerState;
use crate::sys::datagram::Loopback;

/// The path is still warm for this long after a send.
const STAYS_WARM: Duration = Duration::from_micros(100);
/// How long to do without a loopback socket that has failed.
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The payload of a warm-up. The system allocates differently for a tiny datagram, so this has a usual
/// size.
pub(super) static FILLER: [u8; 1_200] = [0; 1_200];

/// Warms the send path for all of a loop's sockets.
pub(super) struct Warmer {
    /// When any of the loop's sockets last sent or warmed up.
    last_send: Cell<Option<Instant>>,
    ipv4: RefCell<LazyLoopback>,
    ipv6: RefCell<LazyLoopback>,
}

/// A private loopback socket, which is opened when it is first needed.
enum LazyLoopback {
    Unopened,
    Open(Loopback),
    Failed { retry_at: Instant },
}

impl LayerState for Warmer {
    fn new(_: &mut Context, _: &Weak<Self>) -> Self {
        Warmer {
            last_send: Cell::new(None),
            ipv4: RefCell::new(LazyLoopback::Unopened),
            ipv6: RefCell::new(LazyLoopback::Unopened),
        }
    }
}

impl Warmer {
    #[inline]
    pub(super) fn note_send(&self, now: Instant) {
        self.last_send.set(Some(now));
    }

    pub(super) fn is_warm(&self, now: Instant) -> bool {
        self.last_send.get().is_some_and(|last| now.duration_since(last) < STAYS_WARM)
    }

    /// Opens the loopback socket for `peer`'s family ahead of time, since that takes longer than
    /// warming does.
    pub(super) fn prepare(&self, peer: SocketAddr, now: Instant) {
        let (lazy, ip) = self.loopback_for(peer);
        lazy.borrow_mut().get_or_open(ip, now);
    }

    /// Sends to the loopback socket for `peer`'s family. If that works, lends the socket to `probe`.
    pub(super) fn warm(&self, peer: SocketAddr, now: Instant, probe: impl FnOnce(&Loopback)) {
        let (lazy, ip) = self.loopback_for(peer);
        let mut lazy = lazy.borrow_mut();
        let Some(loopback) = lazy.get_or_open(ip, now) else { return };
        // A second echo takes a third as long, and makes the real send about a tenth quicker still.
        match loopback.echo(&FILLER).and_then(|()| loopback.echo(&FILLER)) {
            Ok(()) => probe(loopback),
            Err(_) => *lazy = LazyLoopback::Failed { retry_at: now + RETRY_DELAY },
        }
    }

    /// The loopback socket for `peer`'s family, and the address to bind it to.
    fn loopback_for(&self, peer: SocketAddr) -> (&RefCell<LazyLoopback>, IpAddr) {
        match peer.ip().to_canonical() {
            IpAddr::V4(_) => (&self.ipv4, Ipv4Addr::LOCALHOST.into()),
            IpAddr::V6(_) => (&self.ipv6, Ipv6Addr::LOCALHOST.into()),
        }
    }
}

impl LazyLoopback {
    fn get_or_open(&mut self, ip: IpAddr, now: Instant) -> Option<&Loopback> {
        let should_open = match self {
            LazyLoopback::Unopened => true,
            LazyLoopback::Open(_) => false,
            LazyLoopback::Failed { retry_at } => *retry_at <= now,
        };
        if should_open {
            *self = match Loopback::open(ip) {
                Ok(loopback) => LazyLoopback::Open(loopback),
                Err(_) => LazyLoopback::Failed { retry_at: now + RETRY_DELAY },
            };
        }
        match self {
            LazyLoopback::Open(loopback) => Some(loopback),
            LazyLoopback::Unopened | LazyLoopback::Failed { .. } => None,
        }
    }
}
