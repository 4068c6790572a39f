//! The options that servers and clients give their connections.

use std::io;
use std::sync::Arc;

use super::filter::Filter;
use super::limits::Limits;
use crate::net::stream_options::StreamOptions;
use crate::util::Hook;

/// What a builder gives each of its connections.
#[derive(Clone, Debug, Default)]
pub(super) struct Options {
    pub(super) limits: Limits,
    pub(super) socket: StreamOptions,
    pub(super) filters: MakeFilters,
}

type MakeFilter = dyn Fn() -> Box<dyn Filter> + Send + Sync;

/// Makes each connection's filters. A panic in making one is contained, as a panic in making a session is.
#[derive(Clone, Debug, Default)]
pub(super) struct MakeFilters(Option<Arc<[Hook<MakeFilter>]>>);

impl MakeFilters {
    pub(super) fn push<F: Filter>(&mut self, make: impl Fn() -> F + Send + Sync + 'static) {
        let make: Hook<MakeFilter> = Hook(Arc::new(move || Box::new(make())));
        self.0 = Some(self.makers().iter().cloned().chain([make]).collect());
    }

    pub(super) fn make(&self) -> impl Iterator<Item = Box<dyn Filter>> {
        self.makers().iter().map(|make| make())
    }

    fn makers(&self) -> &[Hook<MakeFilter>] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl Options {
    /// Refuses options that contradict each other.
    pub(super) fn check(&self) -> io::Result<()> {
        if self.limits.low_water > self.limits.high_water {
            let message = "the low water mark is above the high one";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        self.socket.check()
    }
}

/// Defines the setters that the server's and the client's builders share, for a type with an `options` field.
macro_rules! option_setters {
    () => {
        /// Closes a connection on which no byte goes either way for this long. The default is
        /// never, which `Duration::MAX` means.
        ///
        /// It keeps running while reading is paused. Input that waited during a pause counts when it is
        /// read or used, and resuming does not count by itself. The end of either stream counts as a byte,
        /// and so does the peer's acknowledgement of bytes from the kernel's send buffer.
        pub fn idle_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.limits.idle_timeout = timeout;
            self
        }

        /// Closes a connection whose peer sends nothing for this long, whatever this side sends:
        /// the check for a missed heartbeat. It counts only while the session is reading. The
        /// default is never.
        ///
        /// It restarts from zero when reading resumes. The end of the peer's stream counts as input.
        pub fn receive_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.limits.receive_timeout = timeout;
            self
        }

        /// Closes a connection whose peer takes no queued byte for this long. The default is 60 s.
        ///
        /// It keeps running while reading is paused. It restarts when the peer acknowledges bytes from the
        /// kernel's send buffer.
        pub fn send_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.limits.send_timeout = timeout;
            self
        }

        /// Sets the thresholds for backpressure. A connection becomes [backed
        /// up](super::Connection::is_backed_up) when more than `high` bytes are queued, and stays
        /// so until `low` or fewer are. The defaults are 64 KiB and 256 KiB.
        ///
        /// `low` must not be above `high`, or serving or connecting fails with `InvalidInput`.
        pub fn water_marks(mut self, low: usize, high: usize) -> Self {
            self.options.limits.low_water = low;
            self.options.limits.high_water = high;
            self
        }

        /// Closes a connection that has more than this queued, counting 64 bytes extra for each
        /// buffer. The default is 32 MiB.
        pub fn send_limit(mut self, bytes: usize) -> Self {
            self.options.limits.send_limit = bytes;
            self
        }

        /// Gives each connection this [merge delay](super::Connection::set_merge_delay) to start
        /// with. The default is zero.
        pub fn merge_delay(mut self, delay: std::time::Duration) -> Self {
            self.options.limits.merge_delay = delay;
            self
        }

        /// Gives each connection this [rate limit](super::Connection::set_rate_limit) to start
        /// with. By default there is none.
        pub fn rate_limit(mut self, rate: crate::net::Rate) -> Self {
            self.options.limits.rate_limit = rate;
            self
        }

        /// Sets how many bytes may wait in the kernel to be transmitted (`TCP_NOTSENT_LOWAT`). The
        /// rest wait in the connection's queue. Bytes that are in flight do not count, so a long
        /// path is still kept full.
        ///
        /// The default is 128 KiB, and `usize::MAX` means no limit. Unless you set this, an adopted
        /// socket keeps a limit that it has. Only Linux has the option: other systems and Unix
        /// sockets refuse a limit that you set, and do without the default.
        ///
        /// The limit keeps a stalled peer's output in the queue, where the water marks and the memory
        /// budget see it. Futures' streams have the same default.
        pub fn unsent_limit(mut self, bytes: usize) -> Self {
            self.options.socket.unsent_limit = Some(bytes);
            self
        }

        /// Closes a connection whose session leaves more than this many bytes of input unused. The
        /// default is 4 MiB.
        ///
        /// Past this limit or a framing's, the session gets no more input. The connection waits for the
        /// callbacks of the session's work, but not for a [`KeepOpen`](super::KeepOpen), and sends its
        /// queue. So the replies to earlier requests still go out. The socket then lingers only until the
        /// peer has acknowledged them. The close reason is the limit, even if the peer does not take them.
        pub fn input_limit(mut self, bytes: usize) -> Self {
            self.options.limits.input_limit = bytes;
            self
        }

        /// Cuts the input into messages, so that `on_data` is given one whole message at a time.
        /// The framing's size limit then replaces the input limit.
        pub fn framing(mut self, framing: super::Framing) -> Self {
            self.options.limits.framing = Some(framing);
            self
        }

        /// Gives each connection a [filter](super::Filter), such as TLS, made by `make`. The session's
        /// `on_open` comes after the filter's handshake. If that fails, it gets only `on_close`.
        ///
        /// With several, the first is nearest the peer.
        pub fn filter<F: super::Filter>(
            mut self,
            make: impl Fn() -> F + Send + Sync + 'static,
        ) -> Self {
            self.options.filters.push(make);
            self
        }

        /// Closes a connection whose filters have not finished their handshakes in this long. The
        /// default is 10 s. A stall of this loop, or a wait for a thread, does not use it up.
        ///
        /// The clock stops while a step waits more than 10 ms for a thread, and starts afresh if the loop
        /// has stalled past it, up to eight times in all. Input that has arrived is used before the
        /// handshake times out, unless it waits a further minute for a thread.
        ///
        /// If a shutdown or another timeout ends a connection in mid-handshake, that is the close reason. A
        /// shutdown first lets the handshake use the input that has arrived.
        pub fn handshake_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.options.limits.handshake_timeout = timeout;
            self
        }

        /// Sets `TCP_NODELAY`, which is on by default. A Unix socket refuses `false`.
        pub fn nodelay(mut self, nodelay: bool) -> Self {
            self.options.socket.nodelay = Some(nodelay);
            self
        }

        /// Sets how long a connection is idle before TCP keep-alive probes the peer. The default is
        /// 2 minutes, so with the default [probes](Self::keepalive_probes), the connection to a
        /// peer that has vanished closes within five. An adopted socket that already has keep-alive
        /// on keeps its own settings, unless you set either option.
        ///
        /// `Duration::MAX` turns keep-alive off. Any other time is rounded up to whole seconds,
        /// from 1 to 32,767, and a Unix socket refuses it.
        pub fn keepalive(mut self, idle: std::time::Duration) -> Self {
            self.options.socket.keepalive =
                Some(crate::net::stream_options::Keepalive::after(idle));
            self
        }

        /// Makes TCP keep-alive give up after `count` unanswered probes, sent `interval` apart. The
        /// default is 8 probes, 15 s apart. The interval is rounded as for
        /// [`keepalive`](Self::keepalive), and the count is clamped to between 1 and 127.
        ///
        /// It is refused if keep-alive is off, and by a Unix socket.
        pub fn keepalive_probes(mut self, interval: std::time::Duration, count: u32) -> Self {
            self.options.socket.probes =
                Some(crate::net::stream_options::Probes::new(interval, count));
            self
        }

        /// Sets `SO_SNDBUF`, in place of the system's own tuning. The system may allow less: on
        /// Linux, up to `net.core.wmem_max`.
        pub fn send_buffer_size(mut self, bytes: usize) -> Self {
            self.options.socket.send_buffer = Some(bytes);
            self
        }

        /// Sets `SO_RCVBUF`, in place of the system's own tuning. The system may allow less: on
        /// Linux, up to `net.core.rmem_max`.
        pub fn recv_buffer_size(mut self, bytes: usize) -> Self {
            self.options.socket.recv_buffer = Some(bytes);
            self
        }
    };
}

pub(super) use option_setters;
