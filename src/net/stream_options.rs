//! The options of a stream's socket, for sessions and futures alike.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::{Address, explain, open};
use crate::platform::{Socket, SystemSocket};
use crate::sys::stream;

/// With these defaults, keep-alive finds a vanished peer in four minutes.
/// Linux's timers may add an eighth to that.
const DEFAULT_IDLE: Duration = Duration::from_secs(120);
const DEFAULT_PROBES: Probes = Probes { interval: Duration::from_secs(15), count: 8 };

/// The system reports room when half of this is left, which lasts a 10 Gbit/s path for 50 µs. Without a limit,
/// a stalled peer holds megabytes of stale bytes in the kernel. When its window opens, the kernel transmits
/// them all in one go, which takes up to a millisecond of the loop's time.
const DEFAULT_UNSENT_LIMIT: usize = 128 << 10;

/// The longest keep-alive time, and the most probes, that every system takes. Linux has the lowest limits.
const MAX_KEEPALIVE_SECONDS: u64 = 32_767;
const MAX_PROBES: u32 = 127;

/// The options of a stream's socket. `None` is one that the user has not set.
///
/// If the system refuses an option that the user has set, that is an error. If it refuses a default, the
/// socket does without.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct StreamOptions {
    pub(super) nodelay: Option<bool>,
    pub(super) keepalive: Option<Keepalive>,
    pub(super) probes: Option<Probes>,
    pub(super) send_buffer: Option<usize>,
    pub(super) recv_buffer: Option<usize>,
    /// `usize::MAX` is no limit.
    pub(super) unsent_limit: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keepalive {
    Off,
    /// The first probe goes when the connection has been idle for this long.
    After(Duration),
    /// The user set keep-alive on the socket before the library adopted it, and that is left alone.
    AsAdopted,
}

/// How often keep-alive probes are sent, and how many may go unanswered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Probes {
    interval: Duration,
    count: u32,
}

/// Sees that each socket which a listener accepts has the listener's options.
#[derive(Debug)]
pub(crate) struct ListenerOptions {
    options: StreamOptions,
    /// Whether an accepted socket has been seen to inherit the options. Those that are accepted after it
    /// were made after it, so they will have inherited them too.
    are_inherited: AtomicBool,
}

impl Keepalive {
    /// `Duration::MAX` turns keep-alive off.
    pub(super) fn after(idle: Duration) -> Keepalive {
        if idle == Duration::MAX { Keepalive::Off } else { Keepalive::After(whole_seconds(idle)) }
    }
}

impl Probes {
    pub(super) fn new(interval: Duration, count: u32) -> Probes {
        Probes { interval: whole_seconds(interval), count: count.clamp(1, MAX_PROBES) }
    }
}

impl StreamOptions {
    /// Refuses options that contradict each other.
    pub(super) fn check(&self) -> io::Result<()> {
        if self.keepalive == Some(Keepalive::Off) && self.probes.is_some() {
            let message = "`keepalive_probes` is set, but `keepalive` is off";
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(())
    }

    /// Refuses what a Unix socket cannot do: it never delays or keeps a write, and never sends probes.
    pub(super) fn check_for_unix(&self) -> io::Result<()> {
        let name = match self {
            StreamOptions { nodelay: Some(false), .. } => "nodelay(false)",
            StreamOptions { keepalive: Some(Keepalive::After(_)), .. } => "keepalive",
            StreamOptions { probes: Some(_), .. } => "keepalive_probes",
            StreamOptions { unsent_limit: Some(..usize::MAX), .. } => "unsent_limit",
            _ => return Ok(()),
        };
        let message = format!("`{name}` is for TCP, and this is a Unix socket");
        Err(io::Error::new(ErrorKind::Unsupported, message))
    }

    /// The options for a socket that the user may have made. If that socket has keep-alive or a limit
    /// on unsent bytes already, the default does not replace it.
    pub(crate) fn for_adopted(mut self, socket: &Socket) -> StreamOptions {
        if self.keepalive.is_none() && self.probes.is_none() && socket.has_keepalive() {
            self.keepalive = Some(Keepalive::AsAdopted);
        }
        self.unsent_limit = self.unsent_limit.or_else(|| socket.unsent_limit());
        self
    }

    /// Sets the options on `socket`. `address` is either end's, and only says whether it is TCP.
    pub(crate) fn apply(&self, socket: &Socket, address: &Address) -> io::Result<()> {
        open::set_buffer_sizes(socket, self.send_buffer, self.recv_buffer)?;
        if address.as_ip().is_none() {
            return Ok(());
        }
        let nodelay = socket.tune(|it| it.set_tcp_nodelay(self.nodelay.unwrap_or(true)));
        if self.nodelay.is_some() {
            nodelay.map_err(|error| explain(error, "set `nodelay`"))?;
        }
        self.apply_bounds(socket)
    }

    /// Sets only the options that bound what a vanished or stalled peer costs, on a TCP socket.
    pub(crate) fn apply_bounds(&self, socket: &Socket) -> io::Result<()> {
        let limited = socket.set_unsent_limit(self.unsent_limit.unwrap_or(DEFAULT_UNSENT_LIMIT));
        // A system that has no such option has no limit either.
        if matches!(self.unsent_limit, Some(..usize::MAX)) {
            limited.map_err(|error| explain(error, "set `unsent_limit`"))?;
        }
        self.apply_keepalive(socket)
    }

    fn apply_keepalive(&self, socket: &Socket) -> io::Result<()> {
        let explained = |error| explain(error, "set `keepalive`");
        let idle = match self.keepalive {
            Some(Keepalive::AsAdopted) => return Ok(()),
            Some(Keepalive::Off) => return socket.stop_keepalive().map_err(explained),
            Some(Keepalive::After(idle)) => idle,
            None => DEFAULT_IDLE,
        };
        let Probes { interval, count } = self.probes.unwrap_or(DEFAULT_PROBES);
        match socket.set_keepalive_probes(idle, interval, count) {
            Err(error) if self.probes.is_some() => Err(explain(error, "set `keepalive_probes`")),
            // The system may have refused only the default probes.
            Err(_) if self.keepalive.is_some() => socket.set_keepalive(idle).map_err(explained),
            _ => Ok(()),
        }
    }
}

impl ListenerOptions {
    /// Sets the options on the listener, which shows that the system takes them.
    pub(crate) fn set(listener: &Socket, options: StreamOptions) -> io::Result<ListenerOptions> {
        let address = Address::of(&listener.local_addr()?);
        if address.as_ip().is_none() {
            options.check_for_unix()?;
        }
        let options = options.for_adopted(listener);
        options.apply(listener, &address)?;
        Ok(ListenerOptions { options, are_inherited: AtomicBool::new(false) })
    }

    /// Makes sure that `accepted` has the options. This makes no system call once they are known to be
    /// inherited. They are not inherited under gVisor, or by a connection that was waiting before the
    /// listener had them.
    pub(crate) fn pass_on<S: SystemSocket>(
        &self,
        listener: &Socket<S>,
        accepted: &Socket,
        peer: &Address,
    ) {
        if self.are_inherited.load(Relaxed) {
            return;
        }
        if peer.as_ip().is_some() && self.has_inherited(listener, accepted) {
            self.are_inherited.store(true, Relaxed);
        } else {
            // The listener took the same options, so this fails only if the peer has gone, which
            // the first read reports.
            _ = self.options.apply(accepted, peer);
            if self.options.keepalive == Some(Keepalive::AsAdopted) {
                _ = listener.tune(|from| accepted.tune(|to| stream::copy_keepalive(from, to)));
            }
        }
    }

    fn has_inherited<S: SystemSocket>(&self, listener: &Socket<S>, accepted: &Socket) -> bool {
        let (Ok(listener), Ok(accepted)) = (listener.system(), accepted.system()) else {
            return false;
        };
        let listener = listener.view();
        let is_same = |size: fn(&socket2::Socket) -> io::Result<usize>| {
            size(&listener).ok() == size(accepted).ok()
        };
        stream::has_inherited_tcp_options(&listener, accepted)
            && (self.options.send_buffer.is_none() || is_same(socket2::Socket::send_buffer_size))
            && (self.options.recv_buffer.is_none() || is_same(socket2::Socket::recv_buffer_size))
    }
}

/// Rounds up to the whole seconds that the system takes for a keep-alive time.
fn whole_seconds(time: Duration) -> Duration {
    let rounded = time.as_secs().saturating_add((time.subsec_nanos() > 0).into());
    Duration::from_secs(rounded.clamp(1, MAX_KEEPALIVE_SECONDS))
}
