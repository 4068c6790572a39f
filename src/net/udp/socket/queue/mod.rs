//! The datagrams that a socket has yet to send.
//!
//! The queue has no socket and reads no clock. It is given the system call to make, and the time.

mod grouped;
mod packer;
mod schedule;

use std::io::{self, ErrorKind, IoSlice};
use std::iter;
use std::time::{Duration, Instant};

use bytes::Bytes;

use self::grouped::GroupedQueue;
pub(super) use self::grouped::QueueMark;
use self::packer::Packer;
use self::schedule::Schedule;
use super::awaited_stamps::AwaitedStamps;
use crate::net::udp::congestion::Congestion;
use crate::net::udp::datagram::{Route, TooLarge};
use crate::net::udp::stats::Counters;
use crate::sys::datagram::{self, Capabilities, MAX_DATAGRAMS, MAX_MESSAGES, Message};
use crate::util::ITEM_OVERHEAD;

/// About what the system takes to send a message, with a few segments.
const MESSAGE_NANOS: u128 = 6_000;
/// With fewer messages in a call, entering the kernel starts to show in their cost.
const MIN_MESSAGES: usize = 4;

/// Sends messages, whose datagrams are the slices. Returns how many messages the system took.
type SystemCall<'a> = &'a mut dyn FnMut(&[Message], &[IoSlice<'_>]) -> io::Result<usize>;

pub(super) struct SendQueue {
    ready: Ready,
    schedule: Schedule,
    /// The bytes in `ready` and `schedule`, with [`ITEM_OVERHEAD`] for each datagram.
    cost: usize,
    max_cost: usize,
    packer: Packer,
    /// How the datagram at the front has failed, if it has.
    failure: Option<Failure>,
    congestion: Congestion,
    /// The messages of the latest system call.
    messages: Vec<Message>,
    /// The datagram that the latest system call refused for its size.
    too_large: Option<TooLarge>,
}

/// The datagrams that may go now.
#[derive(Default)]
struct Ready {
    ordinary: GroupedQueue,
    /// Timed datagrams whose time has come. They go first.
    urgent: GroupedQueue,
}

/// Why a datagram that has failed gets another try.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Failure {
    /// It was part of a segmented message. Trying it alone shows whether segmenting was the cause.
    Segmented,
    /// The error may have been left by the ICMP reply to an earlier datagram.
    Once,
}

/// Where a system call has left the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Progress {
    /// More datagrams are ready, and the system may take them.
    More,
    /// More are ready, but the socket has no room. An event will say when it has.
    Blocked,
    /// More are ready, but a network interface has no room. Ask [`SendQueue::delay_or_drop`] what to do.
    Congested,
    /// None is ready. Some may still wait for their times.
    Done,
}

/// Where sent datagrams go on a socket that has send timestamps.
pub(super) struct Stamping<'a> {
    pub(super) awaited: &'a mut AwaitedStamps,
    pub(super) now: Instant,
}

impl Ready {
    /// The queue that the next system call sends from.
    #[inline]
    fn front(&self) -> &GroupedQueue {
        if self.urgent.is_empty() { &self.ordinary } else { &self.urgent }
    }

    #[inline]
    fn front_mut(&mut self) -> &mut GroupedQueue {
        if self.urgent.is_empty() { &mut self.ordinary } else { &mut self.urgent }
    }
}

impl SendQueue {
    pub(super) fn new(max_cost: usize, capabilities: Capabilities) -> SendQueue {
        SendQueue {
            ready: Ready::default(),
            schedule: Schedule::default(),
            cost: 0,
            max_cost,
            packer: Packer::new(capabilities),
            failure: None,
            congestion: Congestion::default(),
            messages: Vec::new(),
            too_large: None,
        }
    }

    /// How many datagrams are ready to go.
    #[inline]
    pub(super) fn ready_len(&self) -> usize {
        self.ready.ordinary.len() + self.ready.urgent.len()
    }

    /// Whether no datagram is ready, and none waits for its time.
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.ready_len() == 0 && self.schedule.len() == 0
    }

    /// The size of all the payloads, including those that wait for their times.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.cost - ITEM_OVERHEAD * (self.ready_len() + self.schedule.len())
    }

    #[inline]
    pub(super) fn has_room_for(&self, len: usize) -> bool {
        self.cost.saturating_add(len).saturating_add(ITEM_OVERHEAD) <= self.max_cost
    }

    /// Marks the end of the datagrams that are ready to go.
    pub(super) fn mark(&self) -> QueueMark {
        self.ready.ordinary.mark()
    }

    /// Whether all that was ready when `mark` was made has been sent or dropped.
    pub(super) fn has_passed(&self, mark: QueueMark) -> bool {
        self.ready.urgent.is_empty() && self.ready.ordinary.has_passed(mark)
    }

    /// Adds a datagram that is ready to go. The caller enforces the limit.
    #[inline]
    pub(super) fn push(&mut self, route: Route, payload: Bytes) {
        self.cost += payload.len() + ITEM_OVERHEAD;
        self.ready.ordinary.push(route, payload);
    }

    /// Adds a datagram that waits until [`release_due`](Self::release_due) is called at `when` or later.
    pub(super) fn push_at(&mut self, when: Instant, route: Route, payload: Bytes) {
        self.cost += payload.len() + ITEM_OVERHEAD;
        self.schedule.push(when, route, payload);
    }

    pub(super) fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Makes the datagrams that are due at `now` ready to go, up to one system call's worth.
    #[inline(never)]
    pub(super) fn release_due(&mut self, now: Instant) {
        for _ in 0..MAX_MESSAGES {
            if !self.schedule.has_due(now) {
                break;
            }
            let Some((route, payload)) = self.schedule.pop() else { break };
            if self.ready.ordinary.may_hold(route.peer) {
                // A datagram must not overtake others for the same peer.
                self.ready.ordinary.push(route, payload);
                continue;
            }
            if self.ready.urgent.is_empty() {
                // This goes in front of any datagram that has failed.
                self.failure = None;
            }
            self.ready.urgent.push(route, payload);
        }
    }

    /// Drops the datagrams that wait for their times, and returns how many that was.
    pub(super) fn clear_schedule(&mut self) -> usize {
        let count = self.schedule.len();
        while let Some((_, payload)) = self.schedule.pop() {
            self.cost -= payload.len() + ITEM_OVERHEAD;
        }
        count
    }

    /// Drops the datagrams that are ready to go, and returns how many that was.
    pub(super) fn clear_ready(&mut self) -> usize {
        let count = self.ready_len();
        self.drop_front(self.ready.urgent.len());
        self.drop_front(self.ready.ordinary.len());
        count
    }

    /// Takes the datagram that the latest system call refused for its size, if there is one.
    #[inline]
    pub(super) fn take_too_large(&mut self) -> Option<TooLarge> {
        self.too_large.take()
    }

    /// Takes a dummy datagram through the queue and gives it to `probe`, only to bring the queue's code
    /// and data into the cache. It does nothing if real datagrams are ready or due.
    pub(super) fn rehearse(
        &mut self,
        now: Instant,
        route: Route,
        payload: Bytes,
        probe: SystemCall<'_>,
    ) {
        if self.ready_len() > 0 || self.schedule.has_due(now) {
            return;
        }
        // The dummy takes the path that the real datagram is likely to.
        if self.schedule.len() > 0 {
            self.push_at(now, route, payload);
            self.release_due(now);
        } else {
            self.push(route, payload);
        }
        _ = self.pack_and_call(Duration::ZERO, None, probe);
        self.drop_front(1);
        debug_assert_eq!(self.ready_len(), 0, "a dummy datagram must never be sent");
    }

    /// Makes one call of `send`, with about as many datagrams as can go in `time_available`.
    pub(super) fn send_front(
        &mut self,
        time_available: Duration,
        counters: &Counters,
        mut stamping: Option<Stamping<'_>>,
        send: SystemCall<'_>,
    ) -> Progress {
        if self.ready_len() == 0 {
            return Progress::Done;
        }
        let awaited = stamping.as_ref().map(|stamping| &*stamping.awaited);
        let (result, first_size) = self.pack_and_call(time_available, awaited, send);
        // A call that stops short has failed on the next message.
        let has_failed = !result.as_ref().is_ok_and(|&sent| sent == self.messages.len());
        let mut progress = Progress::More;
        match result {
            Ok(sent) => self.handle_success(sent, first_size, counters, stamping.as_mut()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => progress = Progress::Blocked,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if datagram::is_interface_full(&error) => {
                counters.note_error(&error);
                progress = Progress::Congested;
            }
            Err(error) => self.handle_error(&error, first_size, counters),
        }
        if has_failed && let Some(stamping) = stamping {
            stamping.awaited.note_failure();
        }
        if self.ready_len() == 0 { Progress::Done } else { progress }
    }

    /// Call this straight after [`Progress::Congested`]. Returns how long to wait before the next try. If
    /// that is not worth waiting for, it drops the datagram that was refused, and returns `None`.
    pub(super) fn delay_or_drop(&mut self, now: Instant, counters: &Counters) -> Option<Duration> {
        let delay = self.congestion.note_refused(Some(self.messages[0].to), now);
        if delay.is_none() {
            self.failure = None;
            counters.send_failed.add(1);
            self.drop_front(1);
        }
        delay
    }

    /// Packs the front of the queue and calls `send`. Returns its result, and the first datagram's size.
    ///
    /// This is never inlined, so that a rehearsal warms the very code that the real send will run.
    #[inline(never)]
    fn pack_and_call(
        &mut self,
        time_available: Duration,
        awaited: Option<&AwaitedStamps>,
        send: SystemCall<'_>,
    ) -> (io::Result<usize>, usize) {
        let affordable = time_available.as_nanos() / MESSAGE_NANOS;
        let max_messages = (affordable.min(MAX_MESSAGES as u128) as usize).max(MIN_MESSAGES);
        let unsegment_first_peer = self.failure == Some(Failure::Segmented);
        let mut payloads = [IoSlice::new(&[]); MAX_DATAGRAMS];
        let count = self.packer.pack(
            self.ready.front(),
            max_messages,
            unsegment_first_peer,
            &mut self.messages,
            &mut payloads,
        );
        debug_assert!(count > 0, "a system call needs a datagram to send");
        if let Some(awaited) = awaited {
            awaited.assign_numbers(&mut self.messages);
        }
        let result = send(&self.messages, &payloads[..count]);
        (result, payloads[0].len())
    }

    /// The system has taken the first `sent` of `self.messages`.
    #[inline]
    fn handle_success(
        &mut self,
        sent: usize,
        first_size: usize,
        counters: &Counters,
        stamping: Option<&mut Stamping<'_>>,
    ) {
        if self.failure.take() == Some(Failure::Segmented) {
            // The datagram has gone alone, so segmenting was the cause of its failure.
            self.packer.note_refusal(self.messages[0].to, first_size);
            counters.segmenting_refused.add(1);
        }
        self.packer.note_sent(&self.messages[..sent]);
        for message in &self.messages[..sent] {
            self.congestion.note_sent(Some(message.to));
        }
        let datagrams = self.messages[..sent].iter().map(|message| message.datagrams).sum();
        let bytes_before = self.bytes();
        match stamping {
            Some(stamping) => self.move_to_awaited(sent, stamping),
            None => self.drop_front(datagrams),
        }
        counters.sent.add(datagrams);
        counters.bytes_sent.add(bytes_before - self.bytes());
    }

    /// The system has refused the first of `self.messages`, whose first datagram has `size`.
    fn handle_error(&mut self, error: &io::Error, size: usize, counters: &Counters) {
        counters.note_error(error);
        if self.messages[0].datagrams > 1 && datagram::refuses_segments(error) {
            self.failure = Some(Failure::Segmented);
        } else if self.failure.is_none() {
            self.failure = Some(Failure::Once);
        } else {
            self.failure = None;
            counters.send_failed.add(1);
            self.too_large = match self.ready.front().front_route() {
                Some(route) if datagram::is_too_large(error) => Some(TooLarge { route, size }),
                _ => None,
            };
            self.drop_front(1);
        }
    }

    /// Drops `count` datagrams from the queue that is in front.
    fn drop_front(&mut self, count: usize) {
        let front = self.ready.front_mut();
        debug_assert!(count <= front.len(), "one system call sends from only one queue");
        for _ in 0..count {
            let Some(payload) = front.pop() else { break };
            self.cost -= payload.len() + ITEM_OVERHEAD;
        }
    }

    /// Moves the datagrams of the first `sent` of `self.messages` to where they await their stamps.
    fn move_to_awaited(&mut self, sent: usize, stamping: &mut Stamping<'_>) {
        let front = self.ready.front_mut();
        for message in &self.messages[..sent] {
            debug_assert!(message.datagrams <= front.len(), "a sent datagram is not in the queue");
            let pop = || {
                let route = front.front_route()?;
                let payload = front.pop()?;
                self.cost -= payload.len() + ITEM_OVERHEAD;
                Some((route, payload))
            };
            stamping.awaited.note_sent(iter::from_fn(pop).take(message.datagrams), stamping.now);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::sys::datagram::Segmenting;

    /// A queue with a datagram for each port and size.
    fn queue_of(datagrams: impl IntoIterator<Item = (u16, usize)>) -> SendQueue {
        let mut queue = SendQueue::new(
            usize::MAX,
            Capabilities {
                segmenting: Segmenting::Available,
                is_ipv6: true,
                traffic_class: [None; 2],
            },
        );
        for (port, len) in datagrams {
            queue.push(SocketAddr::from(([127, 0, 0, 1], port)).into(), vec![0; len].into());
        }
        queue
    }

    /// Empties the queue through a system that takes at most `per_call` messages in a call. Returns
    /// the port of each message, and its number of datagrams.
    fn drain(mut queue: SendQueue, per_call: usize) -> Vec<(u16, usize)> {
        let mut sent = Vec::new();
        let mut send = |messages: &[Message], _: &[IoSlice<'_>]| {
            for message in messages.iter().take(per_call) {
                sent.push((message.to.port(), message.datagrams));
            }
            Ok(messages.len().min(per_call))
        };
        let counters = Counters::default();
        while queue.send_front(Duration::MAX, &counters, None, &mut send) == Progress::More {}
        assert_eq!(queue.cost, 0);
        sent
    }

    #[test]
    fn a_message_has_equal_segments_but_for_a_shorter_last() {
        let sizes = [100, 100, 50, 50, 100, 0, 0, 7];
        let sent = drain(queue_of(sizes.map(|len| (1, len))), 99);
        let counts: Vec<_> = sent.into_iter().map(|(_port, count)| count).collect();
        assert_eq!(counts, [3, 1, 1, 1, 1, 1]);
    }

    #[test]
    fn a_message_has_at_most_64_segments_and_65507_bytes() {
        assert_eq!(drain(queue_of([(1, 10); 100]), 99), [(1, 64), (1, 36)]);
        assert_eq!(drain(queue_of([(1, 1_400); 60]), 99), [(1, 46), (1, 14)]);
    }

    #[test]
    fn a_fan_out_is_grouped_by_peer() {
        let interleaved = (0..30).map(|i| (i % 3, 1_200));
        assert_eq!(drain(queue_of(interleaved), 99), [(0, 10), (1, 10), (2, 10)]);
    }

    #[test]
    fn only_what_a_call_took_leaves_the_queue() {
        let sent = drain(queue_of((0..2_000).map(|port| (port, 10))), 7);
        assert!(sent.into_iter().eq((0..2_000).map(|port| (port, 1))));
    }
}
