//! Packing queued datagrams into the messages of one system call.
//!
//! With segmentation offload (GSO), one message carries several datagrams to one peer. They must all
//! have the same size, except that the last may be shorter.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::net::SocketAddr;

use super::grouped::GroupedQueue;
use crate::net::udp::datagram::{Ecn, Route};
use crate::sys::datagram::{
    Capabilities, MAX_DATAGRAMS, MAX_MESSAGES, MAX_SEGMENTED_BYTES, MAX_SEGMENTS, Message,
    Segmenting,
};

/// Segmenting is tried again for a peer once this many of its datagrams have gone one to a message.
const DATAGRAMS_BEFORE_RETRY: usize = 1_024;
/// The most refusals that are remembered. Forgetting one costs a failed system call.
const MAX_REFUSALS: usize = 4_096;

pub(super) struct Packer {
    capabilities: Capabilities,
    /// The peers for which the system would not segment, as when a path's MTU is small.
    refusals: BTreeMap<SocketAddr, Refusal>,
}

struct Refusal {
    /// The size of segment that was refused. Smaller datagrams are still segmented.
    size: usize,
    datagrams_until_retry: usize,
}

impl Packer {
    pub(super) fn new(capabilities: Capabilities) -> Packer {
        Packer { capabilities, refusals: BTreeMap::new() }
    }

    /// Fills `messages` with up to `max_messages` from the front of `queue`, and `payloads` with their
    /// datagrams. Returns the number of datagrams.
    ///
    /// With `unsegment_first_peer`, each datagram for the peer at the front gets a message of its own.
    #[inline]
    pub(super) fn pack<'a>(
        &self,
        queue: &'a GroupedQueue,
        max_messages: usize,
        unsegment_first_peer: bool,
        messages: &mut Vec<Message>,
        payloads: &mut [IoSlice<'a>],
    ) -> usize {
        let max_datagrams = (max_messages * MAX_DATAGRAMS / MAX_MESSAGES).max(MAX_SEGMENTS);
        let mut count = 0;
        messages.clear();
        for group in queue.groups() {
            let message = self.message_for(group.route);
            let is_unsegmented =
                unsegment_first_peer && messages.first().is_none_or(|first| first.to == message.to);
            let segment_limit = if is_unsegmented { 0 } else { self.segment_limit(&message.to) };

            // The size of the last message's segments, or zero if that message can take no more.
            let mut segment_size = 0;
            let mut message_bytes = 0;
            for payload in group.payloads() {
                if count == max_datagrams {
                    return count;
                }
                let len = payload.len();
                if (1..=segment_size).contains(&len)
                    && message_bytes + len <= MAX_SEGMENTED_BYTES
                    && let Some(last) = messages.last_mut()
                {
                    last.datagrams += 1;
                    message_bytes += len;
                    if len != segment_size {
                        // Only the last segment may be shorter.
                        segment_size = 0;
                    }
                } else if messages.len() == max_messages {
                    return count;
                } else {
                    messages.push(message);
                    message_bytes = len;
                    segment_size = if len < segment_limit { len } else { 0 };
                }
                payloads[count] = IoSlice::new(payload);
                count += 1;
            }
        }
        count
    }

    /// The system has sent a datagram of `size` to `peer` alone, after refusing it as a segment.
    pub(super) fn note_refusal(&mut self, peer: SocketAddr, size: usize) {
        if self.refusals.len() == MAX_REFUSALS {
            self.refusals.pop_first();
        }
        self.refusals.insert(peer, Refusal { size, datagrams_until_retry: DATAGRAMS_BEFORE_RETRY });
    }

    /// Counts the messages that have gone unsegmented, and forgets each refusal that is due a retry.
    #[inline]
    pub(super) fn note_sent(&mut self, messages: &[Message]) {
        if self.refusals.is_empty() {
            return;
        }
        for message in messages {
            if message.datagrams == 1
                && let Some(refusal) = self.refusals.get_mut(&message.to)
            {
                refusal.datagrams_until_retry -= 1;
                if refusal.datagrams_until_retry == 0 {
                    self.refusals.remove(&message.to);
                }
            }
        }
    }

    /// Datagrams for `peer` are segmented only if they are smaller than this.
    #[inline]
    fn segment_limit(&self, peer: &SocketAddr) -> usize {
        if self.capabilities.segmenting == Segmenting::Unavailable {
            return 0;
        }
        self.refusals.get(peer).map_or(usize::MAX, |refusal| refusal.size)
    }

    /// A message for one datagram that goes by `route`.
    #[inline]
    fn message_for(&self, route: Route) -> Message {
        let to = match route.peer {
            SocketAddr::V4(peer) if self.capabilities.is_ipv6 => {
                (peer.ip().to_ipv6_mapped(), peer.port()).into()
            }
            peer => peer,
        };
        Message {
            to,
            from: route.local,
            interface: route.interface,
            traffic_class: self.traffic_class_for(route),
            datagrams: 1,
            stamp_number: None,
        }
    }

    /// The traffic class that carries `route`'s ECN mark. `None` leaves the socket's own in force.
    #[inline]
    fn traffic_class_for(&self, route: Route) -> Option<u8> {
        if route.mark == Ecn::NotEct {
            return None;
        }
        // A datagram's own traffic class replaces the socket's, so it must repeat the DSCP.
        let is_ipv6 = route.peer.ip().to_canonical().is_ipv6();
        let of_socket = self.capabilities.traffic_class[usize::from(is_ipv6)]?;
        Some(of_socket & !0b11 | route.mark as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ipv6_socket_is_given_an_ipv4_peer_as_a_mapped_address() {
        let segmenting = Segmenting::Available;
        let packer =
            Packer::new(Capabilities { segmenting, is_ipv6: true, traffic_class: [None; 2] });
        let message = packer.message_for(SocketAddr::from(([10, 0, 0, 1], 7)).into());
        assert_eq!(message.to.to_string(), "[::ffff:10.0.0.1]:7");
    }
}
