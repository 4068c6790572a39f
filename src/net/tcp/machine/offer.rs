//! Offering input to the session, one message at a time.
//!
//! The session calls back into the machine from `on_data`, so the input cannot stay inside the machine
//! meanwhile. It is on loan to an [`Offer`], and the machine takes back what is left when the offer ends.

use std::mem;
use std::ops::Range;

use super::input_buffer::{InputBuffer, QUICK_COPY};
use super::{FollowUp, Io, Machine, Reading};
use crate::net::CloseReason;
use crate::net::tcp::framing::Found;

/// Permission to make an offer, with the number of new bytes at the front of the offer's buffer.
#[must_use]
pub(in crate::net::tcp) struct Plain {
    len: usize,
}

/// Input that is on loan to the session.
pub(in crate::net::tcp) struct Offer<'b> {
    /// The new bytes. The machine may take this whole buffer, to avoid copying from it.
    buffer: &'b mut Vec<u8>,
    /// The input that was waiting. If there is any, the new bytes have been added to it.
    held: Option<InputBuffer>,
    /// The part of [`Offer::bytes`] that the session has yet to use.
    start: usize,
    end: usize,
    /// How many messages the session has taken.
    messages: usize,
}

/// The part of an offer that is for one call of `on_data`.
pub(in crate::net::tcp) struct Message {
    range: Range<usize>,
    /// With a framing, the size of the message with its prefix or its line ending.
    frame_len: Option<usize>,
}

/// How many bytes of an offer one call of `on_data` has used.
pub(in crate::net::tcp) struct Used(usize);

/// What the driver must do next about an offer.
#[must_use]
pub(in crate::net::tcp) enum OfferAction {
    /// Call `on_data`, and answer with [`Machine::handle_used`].
    Deliver(Message),
    /// The offer has ended, and the machine has kept what was left.
    Done(FollowUp),
}

impl Machine {
    /// Returns permission for an offer with no new bytes, if the session is owed the held input.
    #[inline]
    pub(in crate::net::tcp) fn owed_offer(&self) -> Option<Plain> {
        self.owes_offer().then_some(Plain::new(0))
    }

    /// Begins an offer of the held input and the `new` bytes.
    #[inline(always)]
    pub(in crate::net::tcp) fn handle_offer(
        &mut self,
        offer: &mut Offer<'_>,
        new: Plain,
        io: &impl Io,
    ) -> OfferAction {
        debug_assert!(!self.is_offering, "an offer began inside another");
        if !self.is_open() {
            return self.end_offer(offer, io);
        }
        if new.len > 0 {
            self.deadlines.note_input(|| io.now());
        }
        self.reading = Reading::Open;
        self.is_offering = true;
        self.has_replied = false;
        offer.end = new.len;
        if let Some(buffers) = &mut self.buffers
            && let Some(mut held) = buffers.input.take()
        {
            held.append(&offer.buffer[..new.len]);
            offer.end = held.unused().len();
            offer.held = Some(held);
        }
        // Whether more will follow the first message is known only once that has been answered. A
        // peer that pipelined last time is taken to have done so again.
        self.has_more_input = self.pipelined_len > 0 && offer.len() > self.pipelined_len.into();
        if self.can_deliver(offer) {
            self.next_message(offer, io)
        } else {
            self.end_offer(offer, io)
        }
    }

    /// Goes on with an offer after `on_data`.
    #[inline(always)]
    pub(in crate::net::tcp) fn handle_used(
        &mut self,
        offer: &mut Offer<'_>,
        used: Used,
        io: &impl Io,
    ) -> OfferAction {
        match used {
            // The session has just set a framing, which may find a message in the same bytes.
            Used(0) if self.is_framed => {}
            Used(0) => return self.end_offer(offer, io),
            Used(len) => self.consume(offer, len),
        }
        if !self.can_deliver(offer) {
            self.end_offer(offer, io)
        } else if io.is_timer_due() {
            self.interrupt_offer(offer, io);
            OfferAction::Done(FollowUp::DeliverLater)
        } else {
            self.next_message(offer, io)
        }
    }

    /// Ends an offer whose session did not return from `on_data`, or could not be called.
    #[cold]
    pub(in crate::net::tcp) fn abandon_offer(
        &mut self,
        offer: &mut Offer<'_>,
        io: &impl Io,
    ) -> FollowUp {
        self.finish_offer(offer, io)
    }

    /// Whether the session must be offered the held input before the next read.
    #[inline]
    pub(super) fn owes_offer(&self) -> bool {
        self.reading == Reading::Owed && self.takes_input()
    }

    /// Whether `on_data` may be called.
    #[inline]
    pub(super) fn takes_input(&self) -> bool {
        let is_reading = matches!(self.reading, Reading::Open | Reading::Owed);
        self.is_open() && !self.is_moving && is_reading && !self.is_handshaking()
    }

    #[inline]
    fn can_deliver(&self, offer: &Offer<'_>) -> bool {
        !offer.is_empty() && self.takes_input()
    }

    #[inline(always)]
    fn next_message(&mut self, offer: &mut Offer<'_>, io: &impl Io) -> OfferAction {
        if !self.is_framed {
            return OfferAction::Deliver(Message {
                range: offer.start..offer.end,
                frame_len: None,
            });
        }
        match self.find_frame(offer) {
            Some(message) => OfferAction::Deliver(message),
            None => self.end_offer(offer, io),
        }
    }

    #[inline(always)]
    fn find_frame(&mut self, offer: &Offer<'_>) -> Option<Message> {
        let searched = self.buffers.as_mut().map_or(0, |buffers| mem::take(&mut buffers.searched));
        let rest = &offer.bytes()[offer.start..offer.end];
        match self.limits.framing?.find(rest, searched) {
            Found::Message(body, frame_len) => {
                let range = offer.start + body.start..offer.start + body.end;
                return Some(Message { range, frame_len: Some(frame_len) });
            }
            Found::Part => self.buffers_mut().searched = rest.len(),
            Found::TooLong => self.refuse_input(CloseReason::MessageLimit),
        }
        None
    }

    /// The session has used `len` bytes, which is not zero. Learns from that whether the peer pipelines.
    #[inline]
    fn consume(&mut self, offer: &mut Offer<'_>, len: usize) {
        debug_assert!(len <= offer.len(), "more was used than was offered");
        offer.start += len;
        offer.messages += 1;
        if !offer.is_empty() {
            self.has_more_input = true;
            self.pipelined_len = len.try_into().unwrap_or(0);
        } else if offer.messages == 1 && self.gathered().is_none() {
            self.pipelined_len = 0;
        }
    }

    /// Ends the offer early, because a timer is due. The rest is owed.
    fn interrupt_offer(&mut self, offer: &mut Offer<'_>, io: &impl Io) {
        self.reading = Reading::Owed;
        self.is_offering = false;
        self.has_more_input = false;
        if offer.held.is_none() && offer.len() > QUICK_COPY {
            // Copying so much would make the timer late.
            let mut buffer = mem::take(offer.buffer);
            buffer.truncate(offer.end);
            self.buffers_mut().input = Some(InputBuffer::new(buffer, offer.start));
        } else {
            self.take_back_rest(offer, io);
        }
    }

    #[inline(always)]
    fn end_offer(&mut self, offer: &mut Offer<'_>, io: &impl Io) -> OfferAction {
        OfferAction::Done(self.finish_offer(offer, io))
    }

    #[inline(always)]
    fn finish_offer(&mut self, offer: &mut Offer<'_>, io: &impl Io) -> FollowUp {
        self.is_offering = false;
        self.has_more_input = false;
        if offer.held.is_some() || !offer.is_empty() {
            self.take_back_rest(offer, io);
        }
        if self.buffers.is_some() { FollowUp::Poll } else { FollowUp::Nothing }
    }

    #[inline(never)]
    fn take_back_rest(&mut self, offer: &mut Offer<'_>, io: &impl Io) {
        // Input that waited here counts when it is used, as it would if it had waited in the socket.
        if offer.held.is_some() && offer.start > 0 {
            self.deadlines.note_input(|| io.now());
        }
        let rest = match offer.held.take() {
            Some(held) if offer.is_empty() && !held.is_large() => return,
            Some(mut held) => {
                held.consume(offer.start);
                held
            }
            None => InputBuffer::new(offer.buffer[offer.start..offer.end].to_vec(), 0),
        };
        self.hold_input(rest);
    }
}

impl Plain {
    #[inline]
    pub(super) fn new(len: usize) -> Plain {
        Plain { len }
    }
}

impl<'b> Offer<'b> {
    /// An offer that is empty until [`Machine::handle_offer`] begins it.
    #[inline]
    pub(in crate::net::tcp) fn new(buffer: &'b mut Vec<u8>) -> Offer<'b> {
        Offer { buffer, held: None, start: 0, end: 0, messages: 0 }
    }

    /// The argument for `on_data`.
    #[inline]
    pub(in crate::net::tcp) fn data(&self, message: &Message) -> &[u8] {
        &self.bytes()[message.range.clone()]
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        match &self.held {
            Some(held) => held.unused(),
            None => self.buffer,
        }
    }

    #[inline]
    fn len(&self) -> usize {
        self.end - self.start
    }

    #[inline]
    fn is_empty(&self) -> bool {
        self.start == self.end
    }
}

impl Message {
    /// Turns what `on_data` has returned into the answer for [`Machine::handle_used`].
    ///
    /// # Panics
    ///
    /// If the session claims more bytes than it was given. Call this where a panic counts as the session's.
    #[inline]
    pub(in crate::net::tcp) fn used(self, returned: usize) -> Used {
        if let Some(frame_len) = self.frame_len {
            return Used(frame_len);
        }
        let given = self.range.end - self.range.start;
        assert!(returned <= given, "`on_data` used more bytes than it was given");
        Used(returned)
    }
}
