//! The record of a run: its latest events, and a digest of all of them.

use std::collections::VecDeque;
use std::fmt::{self, Write};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::time::Duration;

use super::hosts::{HostId, Hosts};
use super::wire::{Body, Packet, Segment};

const MAX_RECORDS: usize = 65_536;

#[derive(Default)]
pub(in crate::sim) struct Trace {
    /// The latest records with their times, oldest first.
    latest: VecDeque<(Duration, Record)>,
    /// How many older records have been dropped.
    dropped: u64,
    /// A default `DefaultHasher` has fixed keys, unlike the one in a `HashMap`.
    digest: DefaultHasher,
}

/// One line of the trace.
#[derive(Hash)]
enum Record {
    Packet {
        from_host: HostId,
        from: SocketAddr,
        to: SocketAddr,
        summary: PacketSummary,
        event: PacketEvent,
    },
    Text(String),
}

/// A packet's kind and size. Its bytes are left out, since those of TLS differ in every run.
#[derive(Clone, Copy, Hash)]
enum PacketSummary {
    Udp(usize),
    Tcp(usize),
    /// A packet with no data, by its usual name.
    Control(&'static str),
}

/// What has happened to a packet.
#[derive(Clone, Copy, Hash)]
pub(super) enum PacketEvent {
    Sent,
    Arrived,
    Duplicated,
    Held,
    /// With the reason.
    Lost(&'static str),
}

impl Trace {
    pub(super) fn note_packet(&mut self, now: Duration, packet: &Packet, event: PacketEvent) {
        let is_ack = matches!(packet.body, Body::Segment(Segment::Ack(_)));
        if is_ack && !matches!(event, PacketEvent::Lost(_)) {
            // Acknowledgements would be half of the lines.
            return;
        }
        let &Packet { from_host, from, to, .. } = packet;
        let summary = PacketSummary::of(&packet.body);
        self.push(now, Record::Packet { from_host, from, to, summary, event });
    }

    pub(super) fn note(&mut self, now: Duration, text: String) {
        self.push(now, Record::Text(text));
    }

    /// Records something in the digest alone, because it is too frequent to be worth a line.
    pub(in crate::sim) fn add_to_digest(&mut self, value: impl Hash) {
        value.hash(&mut self.digest);
    }

    pub(in crate::sim) fn digest(&self) -> u64 {
        self.digest.finish()
    }

    /// The `most` latest records, a line each.
    pub(super) fn lines(&self, hosts: &Hosts, most: usize) -> Result<String, fmt::Error> {
        let mut text = String::new();
        let skipped = self.latest.len().saturating_sub(most);
        let earlier = self.dropped + skipped as u64;
        if earlier > 0 {
            writeln!(text, "({earlier} earlier events)")?;
        }
        for (time, record) in self.latest.iter().skip(skipped) {
            write!(text, "{:>5}.{:09}  ", time.as_secs(), time.subsec_nanos())?;
            match record {
                Record::Text(note) => writeln!(text, "{note}")?,
                Record::Packet { from_host, from, to, summary, event } => {
                    let from = with_host_name(hosts, *from_host, *from);
                    let to = with_host_name(hosts, *from_host, *to);
                    writeln!(text, "{from} > {to}  {summary} {event}")?;
                }
            }
        }
        Ok(text)
    }

    fn push(&mut self, now: Duration, record: Record) {
        self.add_to_digest((now, &record));
        if self.latest.len() == MAX_RECORDS {
            self.latest.pop_front();
            self.dropped += 1;
        }
        self.latest.push_back((now, record));
    }
}

/// Shows an address in a packet from `sender` as `name:port`, if a host has that address.
fn with_host_name(hosts: &Hosts, sender: HostId, address: SocketAddr) -> String {
    match hosts.find(sender, address.ip()) {
        Some(owner) => format!("{}:{}", hosts[owner].name, address.port()),
        None => address.to_string(),
    }
}

impl PacketSummary {
    fn of(body: &Body) -> PacketSummary {
        match body {
            Body::Datagram { bytes, .. } => PacketSummary::Udp(bytes.len()),
            Body::PortUnreachable => PacketSummary::Control("port unreachable"),
            Body::Segment(segment) => match segment {
                Segment::Syn { .. } => PacketSummary::Control("SYN"),
                Segment::SynAck { .. } => PacketSummary::Control("SYN-ACK"),
                Segment::Data { bytes, .. } if bytes.is_empty() => PacketSummary::Control("FIN"),
                Segment::Data { bytes, .. } => PacketSummary::Tcp(bytes.len()),
                Segment::Ack(_) => PacketSummary::Control("ACK"),
                Segment::Probe(_) => PacketSummary::Control("probe"),
                Segment::Reset => PacketSummary::Control("RST"),
            },
        }
    }
}

impl fmt::Display for PacketSummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PacketSummary::Udp(len) => write!(f, "UDP {len} B"),
            PacketSummary::Tcp(len) => write!(f, "TCP {len} B"),
            PacketSummary::Control(name) => f.write_str(name),
        }
    }
}

impl fmt::Display for PacketEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            PacketEvent::Sent => f.write_str("sent"),
            PacketEvent::Arrived => f.write_str("arrived"),
            PacketEvent::Duplicated => f.write_str("doubled"),
            PacketEvent::Held => f.write_str("held"),
            PacketEvent::Lost(why) => write!(f, "lost: {why}"),
        }
    }
}
