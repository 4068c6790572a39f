//! One kernel for all the hosts. It owns every socket and every packet on its way.
//!
//! This file has the state. Each of the others adds the methods for one job:
//!
//! | file | its job |
//! | --- | --- |
//! | `socket_state` | what is kept for each socket |
//! | `sockets` | making, finding and removing sockets |
//! | `readiness` | pollers, and which sockets are ready for them |
//! | `transmit` | a packet's way over a link: queueing, delay and loss |
//! | `tcp`, `tcp_data`, `tcp_timers`, `udp` | joining each protocol's sockets to the wire |
//! | `events` | carrying out what has come due, such as a packet's arrival |
//! | `faults` | the changes that a test makes to links and hosts |

mod events;
mod faults;
mod readiness;
mod socket_state;
mod sockets;
mod tcp;
mod tcp_data;
mod tcp_timers;
mod transmit;
mod udp;

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub(in crate::sim) use socket_state::PollerId;
use socket_state::SocketState;
pub(super) use socket_state::{SocketKind, StreamParts};

use super::hosts::{HostId, Hosts};
use super::tcp::TimeWait;
use super::trace::Trace;
use super::wire::{Packet, Paths};
use crate::platform::simulated::SocketId;
use crate::sim::time_queue::TimeQueue;
use crate::sys::Families;

pub(in crate::sim) struct Kernel {
    /// The simulated time since the start.
    pub(super) now: Duration,
    /// The source of all chance in the simulation, the scheduler's included.
    pub(in crate::sim) random: fastrand::Rng,
    pub(in crate::sim) hosts: Hosts,
    pub(in crate::sim) trace: Trace,
    /// The pollers that have had an event or a wake-up since the scheduler last emptied this list.
    pub(in crate::sim) woken_pollers: Vec<PollerId>,
    /// What a real thread first did with the simulation. After that, the seed no longer fixes the
    /// run.
    pub(in crate::sim) real_thread_use: Option<String>,
    /// The message of the first caught panic that the scheduler has not dealt with.
    pub(in crate::sim) pending_panic: Option<String>,
    events: TimeQueue<Event>,
    paths: Paths,
    sockets: BTreeMap<SocketId, SocketState>,
    /// For each stream whose SYN has been answered, the stream that waits for its last step.
    handshakes: BTreeMap<SocketId, SocketId>,
    time_wait: TimeWait,
    /// For each poller, the sockets that may be ready.
    ready_lists: BTreeMap<PollerId, Vec<SocketId>>,
    next_socket_id: SocketId,
    next_poller_id: PollerId,
}

/// Something that the kernel is to do at a later time.
enum Event {
    /// A packet reaches this host.
    Arrival(HostId, Packet),
    /// A segment that was lost is sent again.
    Retransmission(Packet),
    /// A datagram socket that had no room to send may have some now.
    SendRoom(SocketId),
    /// The queue between these hosts may have room for the streams that wait.
    LinkRoom { from: HostId, to: HostId },
    /// A stream is to probe its peer, or give up.
    StreamTimer(SocketId),
    /// The socket's datagram with this number leaves its link's queue.
    SendStamp { socket: SocketId, number: u32 },
}

impl Kernel {
    pub(super) fn new(seed: u64) -> Kernel {
        Kernel {
            now: Duration::ZERO,
            // Forked, because similar seeds give a generator similar first numbers.
            random: fastrand::Rng::with_seed(seed).fork(),
            hosts: Hosts::default(),
            trace: Trace::default(),
            woken_pollers: Vec::new(),
            real_thread_use: None,
            pending_panic: None,
            events: TimeQueue::default(),
            paths: Paths::default(),
            sockets: BTreeMap::new(),
            handshakes: BTreeMap::new(),
            time_wait: TimeWait::default(),
            ready_lists: BTreeMap::new(),
            next_socket_id: SocketId(0),
            next_poller_id: PollerId(0),
        }
    }

    /// A host's wall clock, since 1970.
    pub(super) fn date(&self, host: HostId) -> Duration {
        self.hosts[host].date(self.now)
    }

    /// Resolves a name for `host`, and notes the result in the trace.
    pub(super) fn look_up(
        &mut self,
        host: HostId,
        name: &str,
        port: u16,
        families: Families,
    ) -> io::Result<Vec<SocketAddr>> {
        let found = self.hosts.look_up(name, port, families);
        let outcome = match &found {
            Ok(addresses) => format!("{addresses:?}"),
            Err(error) => error.to_string(),
        };
        let only = match families {
            Families::Both => "",
            Families::Ipv4 => " for IPv4",
            Families::Ipv6 => " for IPv6",
        };
        self.note_on(host, format_args!("looks up {name}:{port}{only}: {outcome}"));
        found
    }

    /// Adds a line to the trace.
    pub(in crate::sim) fn note(&mut self, text: impl Display) {
        self.trace.note(self.now, text.to_string());
    }

    /// Adds a line to the trace, under a host's name.
    pub(in crate::sim) fn note_on(&mut self, host: HostId, text: impl Display) {
        self.trace.note(self.now, format!("{}: {text}", self.hosts[host].name));
    }

    pub(super) fn note_panic(&mut self, host: HostId, message: &str) {
        self.note_on(host, "panics");
        if self.pending_panic.is_none() {
            self.pending_panic = Some(format!("{} panicked: {message}", self.hosts[host].name));
        }
    }

    /// The `most` latest lines of the trace.
    pub(in crate::sim) fn trace_lines(&self, most: usize) -> String {
        self.trace.lines(&self.hosts, most).unwrap_or_default()
    }

    /// A random time from zero to `longest`.
    pub(in crate::sim) fn random_time(&mut self, longest: Duration) -> Duration {
        Duration::from_nanos(self.random.u64(..=longest.as_nanos() as u64))
    }

    /// Returns `true` with that probability. A probability of zero draws no random number.
    fn draw_chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }
}
