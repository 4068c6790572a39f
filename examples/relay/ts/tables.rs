//! The programme association and programme map tables, which say where the video is.

use crc::{CRC_32_MPEG_2, Crc};

use super::packet::{Packet, Pid, SIZE};

pub(super) const CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_MPEG_2);
/// A section has at most 1,024 bytes.
const MAX_PACKETS: usize = 7;

/// Follows the stream's first programme.
#[derive(Default)]
pub(super) struct Tables {
    pat: Table,
    pmt: Table,
    pmt_pid: Option<Pid>,
    /// The stream in which a viewer must start at the right place.
    lead: Option<(Pid, Codec)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Codec {
    Mpeg2,
    H264,
    H265,
    /// Video whose keyframes are known only by their flag.
    OtherVideo,
    NotVideo,
}

#[derive(Default)]
struct Table {
    /// The packets of the last good section.
    packets: Vec<u8>,
    pending_packets: Vec<u8>,
    pending_section: Vec<u8>,
}

impl Tables {
    pub(super) fn has_programme(&self) -> bool {
        self.pmt_pid.is_some()
    }

    pub(super) fn packets(&self) -> Vec<u8> {
        [&self.pat.packets[..], &self.pmt.packets].concat()
    }

    pub(super) fn learn(&mut self, packet: &Packet<'_>) {
        if packet.pid == Pid::PAT {
            if let Some(body) = self.pat.gather(packet, 0x00) {
                // Programme zero is not a programme, but the network's table.
                let first = body.chunks_exact(4).find(|entry| entry[..2] != [0, 0]);
                self.pmt_pid = first.map(|entry| Pid::from_bytes(entry[2], entry[3]));
            }
        } else if Some(packet.pid) == self.pmt_pid
            && let Some(body) = self.pmt.gather(packet, 0x02)
        {
            let streams = streams(&body);
            self.lead =
                streams.iter().find(|it| it.1 != Codec::NotVideo).or(streams.first()).copied();
        }
    }

    pub(super) fn starts_keyframe(&self, packet: &Packet<'_>) -> bool {
        let Some((_, codec)) = self.lead.filter(|it| it.0 == packet.pid) else { return false };
        // Not every encoder sets the flag, so look also for what opens a keyframe in each codec.
        let opens = |window: &[u8]| match (codec, window) {
            (Codec::Mpeg2, [0, 0, 1, code]) => *code == 0xb3,
            (Codec::H264, [0, 0, 1, nal @ ..0x80]) => matches!(nal & 0x1f, 5 | 7),
            (Codec::H265, [0, 0, 1, nal @ ..0x80]) => matches!(nal >> 1, 16..=21 | 32),
            _ => false,
        };
        packet.starts_unit && (packet.random_access || packet.payload.windows(4).any(opens))
    }
}

impl Table {
    /// Returns the body of a section that this packet completes, if its id and checksum are right.
    fn gather(&mut self, packet: &Packet<'_>, table_id: u8) -> Option<Vec<u8>> {
        let mut payload = packet.payload;
        if packet.starts_unit {
            self.pending_packets.clear();
            self.pending_section.clear();
            payload = payload.get(1 + usize::from(*payload.first()?)..)?;
        } else if !(1..MAX_PACKETS * SIZE).contains(&self.pending_packets.len()) {
            return None;
        }
        self.pending_packets.extend_from_slice(packet.bytes);
        self.pending_section.extend_from_slice(payload);

        let section = self.pending_section.get(..3 + length(self.pending_section.get(1..)?)?)?;
        let packets = std::mem::take(&mut self.pending_packets);
        let body = section.get(8..section.len().checked_sub(4)?)?;
        (section[0] == table_id && CRC.checksum(section) == 0).then(|| {
            self.packets = packets;
            body.to_vec()
        })
    }
}

/// The twelve-bit length with which `bytes` starts.
fn length(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|&pair| usize::from(u16::from_be_bytes(pair) & 0xfff))
}

fn streams(pmt: &[u8]) -> Vec<(Pid, Codec)> {
    /// What follows the descriptors with which `bytes` starts.
    fn after_descriptors(bytes: &[u8]) -> Option<&[u8]> {
        bytes.get(2 + length(bytes)?..)
    }

    let (mut rest, mut streams) = (pmt.get(2..).and_then(after_descriptors), Vec::new());
    while let Some(&[kind, high, low, ref descriptors @ ..]) = rest {
        let codec = match kind {
            0x01 | 0x02 => Codec::Mpeg2,
            0x1b => Codec::H264,
            0x24 => Codec::H265,
            0x10 | 0x33 => Codec::OtherVideo,
            _ => Codec::NotVideo,
        };
        streams.push((Pid::from_bytes(high, low), codec));
        rest = after_descriptors(descriptors);
    }
    streams
}
