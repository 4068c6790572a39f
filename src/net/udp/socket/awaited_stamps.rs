//! Matching send timestamps to their datagrams. This does no I/O, and reads no clock.
//!
//! A stamp identifies its message only by a number. So all the datagrams of a segmented message share
//! one stamp, and each datagram is kept here until its stamp comes or is given up on.

use std::time::{Duration, Instant};

use bytes::Bytes;

use crate::collections::{Deque, SortedMap};
use crate::net::udp::datagram::{Route, Sent};
use crate::sys::datagram::{MAX_DATAGRAMS, Message, Numbering};
use crate::util::ITEM_OVERHEAD;

/// A stamp that takes longer than this is given up on.
const STAMP_TIMEOUT: Duration = Duration::from_secs(1);
/// The oldest stamps are given up on while the waiting datagrams cost more than this many bytes.
const MAX_COST: usize = 16 << 20;

/// The datagrams that a socket has sent, from the system call until the user is told of them.
pub(super) struct AwaitedStamps {
    /// Whether we choose each message's number, or the system counts the messages.
    numbering: Numbering,
    counter: SystemCounter,
    /// The number of the next message. The system has only its low 32 bits.
    next_number: u64,
    /// The datagrams that have no stamp yet, by their message's number and their index in it.
    unstamped: SortedMap<(u64, usize), Unstamped>,
    /// The bytes in `unstamped`, with [`ITEM_OVERHEAD`] for each datagram.
    unstamped_cost: usize,
    /// The datagrams that have their stamps, and have yet to be reported.
    stamped: Deque<Sent>,
    /// How many datagrams have been given up on since the last `take_missed`.
    missed: usize,
}

struct Unstamped {
    route: Route,
    payload: Bytes,
    /// A time just before the system call that sent it.
    sent_at: Instant,
}

/// What we know of the system's count of messages. If we choose the numbers, it is always `InSync`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SystemCounter {
    /// The system will give the next message `next_number`.
    InSync,
    /// A send has failed, and the system may or may not have counted it.
    Unknown,
    /// The system makes no new stamps. It can count from zero again once no old number is in use.
    Paused,
}

impl AwaitedStamps {
    pub(super) fn new(numbering: Numbering) -> AwaitedStamps {
        AwaitedStamps {
            numbering,
            counter: SystemCounter::InSync,
            next_number: 0,
            unstamped: SortedMap::default(),
            unstamped_cost: 0,
            stamped: Deque::default(),
            missed: 0,
        }
    }

    /// Numbers the messages of the next system call, if the system lets us choose.
    pub(super) fn assign_numbers(&self, messages: &mut [Message]) {
        if self.numbering == Numbering::Chosen {
            for (message, number) in messages.iter_mut().zip(self.next_number..) {
                message.stamp_number = Some(number as u32);
            }
        }
    }

    /// Takes the datagrams of one message that the system has accepted.
    pub(super) fn note_sent(
        &mut self,
        datagrams: impl Iterator<Item = (Route, Bytes)>,
        sent_at: Instant,
    ) {
        if self.counter != SystemCounter::InSync {
            self.missed += datagrams.count();
            return;
        }
        for (index, (route, payload)) in datagrams.enumerate() {
            self.unstamped_cost += payload.len() + ITEM_OVERHEAD;
            self.unstamped.insert((self.next_number, index), Unstamped { route, payload, sent_at });
        }
        self.next_number += 1;
        while self.unstamped_cost > MAX_COST {
            self.give_up_on_oldest();
        }
    }

    /// The system has refused a message.
    pub(super) fn note_failure(&mut self) {
        if self.numbering == Numbering::Counted && self.counter == SystemCounter::InSync {
            self.counter = SystemCounter::Unknown;
        }
    }

    pub(super) fn system_counter(&self) -> SystemCounter {
        self.counter
    }

    /// The system has been told to make no more stamps.
    pub(super) fn note_paused(&mut self) {
        debug_assert_eq!(self.counter, SystemCounter::Unknown, "only a failure pauses stamps");
        self.counter = SystemCounter::Paused;
    }

    /// The system has been told to make stamps again, which it numbers from zero.
    pub(super) fn note_resumed(&mut self) {
        debug_assert!(self.unstamped.first().is_none(), "an old number would match a new stamp");
        self.counter = SystemCounter::InSync;
        self.next_number = 0;
    }

    /// Gives a stamp to its message's datagrams, and returns how many they are. That is none if the
    /// stamp is a duplicate, or has been given up on.
    pub(super) fn note_stamp(&mut self, low_bits: u32, left: Instant) -> usize {
        let messages_ago = (self.next_number as u32).wrapping_sub(low_bits);
        let number = self.next_number.wrapping_sub(messages_ago.into());
        let mut count = 0;
        while let Some(Unstamped { route, payload, sent_at }) = self.remove(number, count) {
            self.stamped.push_back(Sent { data: payload, route, left: left.max(sent_at) });
            count += 1;
        }
        count
    }

    /// The next datagram to report to the user.
    pub(super) fn pop_stamped(&mut self) -> Option<Sent> {
        self.stamped.pop_front()
    }

    /// When the oldest awaited stamp will be given up on. `None` if no stamp is awaited.
    pub(super) fn deadline(&self) -> Option<Instant> {
        let (_, oldest) = self.unstamped.first()?;
        Some(oldest.sent_at + STAMP_TIMEOUT)
    }

    /// Gives up on overdue stamps. To stay short, it stops after as many datagrams as one system call
    /// can send, which is enough to keep up.
    pub(super) fn expire(&mut self, now: Instant) {
        let enough = self.missed + MAX_DATAGRAMS;
        while self.missed < enough && self.deadline().is_some_and(|deadline| deadline <= now) {
            self.give_up_on_oldest();
        }
    }

    pub(super) fn give_up_on_all(&mut self) {
        while self.unstamped.first().is_some() {
            self.give_up_on_oldest();
        }
    }

    /// How many datagrams have been given up on since the last call.
    pub(super) fn take_missed(&mut self) -> usize {
        std::mem::take(&mut self.missed)
    }

    /// Drops all the datagrams of the oldest message.
    fn give_up_on_oldest(&mut self) {
        let Some(&((number, mut index), _)) = self.unstamped.first() else {
            debug_assert!(false, "there is no awaited stamp to give up on");
            return;
        };
        while self.remove(number, index).is_some() {
            self.missed += 1;
            index += 1;
        }
    }

    fn remove(&mut self, number: u64, index: usize) -> Option<Unstamped> {
        let datagram = self.unstamped.remove((number, index))?;
        self.unstamped_cost -= datagram.payload.len() + ITEM_OVERHEAD;
        Some(datagram)
    }
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::net::SocketAddr;

    use super::*;

    fn send(awaited: &mut AwaitedStamps, payloads: &[&'static [u8]], now: Instant) {
        let route = Route::from(SocketAddr::from(([127, 0, 0, 1], 1)));
        awaited.note_sent(payloads.iter().map(|&data| (route, Bytes::from_static(data))), now);
    }

    fn stamped(awaited: &mut AwaitedStamps) -> Vec<Bytes> {
        iter::from_fn(|| awaited.pop_stamped()).map(|sent| sent.data).collect()
    }

    #[test]
    fn stamps_may_come_out_of_order_twice_or_never_while_their_numbers_wrap() {
        let now = Instant::now();
        let mut awaited = AwaitedStamps::new(Numbering::Chosen);
        awaited.next_number = u64::from(u32::MAX) - 1;
        send(&mut awaited, &[b"lost"], now);
        send(&mut awaited, &[b"a", b"b"], now);
        send(&mut awaited, &[b"c"], now);

        let counts = [0, u32::MAX, 0, 7].map(|number| awaited.note_stamp(number, now));
        assert_eq!(counts, [1, 2, 0, 0]);
        assert_eq!(stamped(&mut awaited), ["c", "a", "b"]);
        awaited.expire(now + STAMP_TIMEOUT / 2);
        assert_eq!(awaited.take_missed(), 0);
        awaited.expire(now + STAMP_TIMEOUT);
        assert_eq!(awaited.take_missed(), 1);
        assert_eq!(awaited.unstamped_cost, 0);
    }

    #[test]
    fn nothing_is_matched_to_a_count_that_is_in_doubt() {
        let now = Instant::now();
        let mut awaited = AwaitedStamps::new(Numbering::Counted);
        send(&mut awaited, &[b"before"], now);
        awaited.note_failure();
        send(&mut awaited, &[b"during"], now);
        for number in 0..3 {
            awaited.note_stamp(number, now);
        }
        awaited.note_resumed();
        send(&mut awaited, &[b"after"], now);
        awaited.note_stamp(0, now);
        assert_eq!(stamped(&mut awaited), ["before", "after"]);
        assert_eq!(awaited.take_missed(), 1);
    }

    #[test]
    fn the_oldest_are_given_up_on_at_the_limit() {
        static PAYLOAD: [u8; 1_024 - ITEM_OVERHEAD] = [0; 1_024 - ITEM_OVERHEAD];
        let now = Instant::now();
        let mut awaited = AwaitedStamps::new(Numbering::Chosen);
        for _ in 0..MAX_COST / 1_024 + 3 {
            send(&mut awaited, &[&PAYLOAD], now);
        }
        assert_eq!(awaited.take_missed(), 3);
        assert_eq!([2, 3].map(|number| awaited.note_stamp(number, now)), [0, 1]);
    }
}
