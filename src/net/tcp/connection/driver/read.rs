//! Taking input from the socket to the session, through the filters if there are any.

use std::io;
use std::ops::ControlFlow;

use super::Driver;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::{
    Arrival, ConnectionEvent, DecodeAction, Decoding, Encoded, FollowUp, Io, Message, Offer,
    OfferAction, OffloadedFilter, Plain, SessionEvent, SessionState,
};
use crate::net::{CloseReason, explain};
use crate::sys::stream::PIECE;
use crate::{BlockingPool, CallError, Context};

impl Driver<'_> {
    /// Reads once into the loop's `buffer`, and delivers what came. The machine may take the buffer away.
    #[inline(always)]
    pub(super) fn on_readable(&mut self, buffer: &mut Vec<u8>) {
        if buffer.is_empty() {
            *buffer = vec![0; PIECE];
        }
        let arrival = self.machine_mut().handle_readable(buffer, self);
        match arrival {
            Arrival::Plain(new) => self.offer(buffer, new),
            Arrival::Encoded(new) => self.decode(buffer, new),
            Arrival::Held(follow_up) => {
                self.follow_up(follow_up);
                self.deliver_held_input();
            }
            Arrival::Empty(follow_up) => self.follow_up(follow_up),
        }
    }

    /// Goes on with input that was read earlier, and has waited for a timer, a pause, a move or a filter.
    pub(super) fn deliver_held_input(&mut self) {
        self.make_owed_offer();
        let owed = self.machine().owed_decoding();
        if let Some(owed) = owed {
            self.decode(&mut Vec::new(), owed);
        }
    }

    /// Has `deliver_held_input` called once the timers that are due have run.
    pub(super) fn deliver_after_timers(&mut self) {
        self.note_input_backlog();
        let id = self.conn.id;
        self.cx.run_in_steps(move |cx| {
            Driver::with_profiled(cx, id, |mut driver| driver.deliver_held_input());
            ControlFlow::Break(())
        });
    }

    /// Has the machine copy its large input to a new buffer, a piece in each step.
    #[cold]
    pub(super) fn relocate_input_in_steps(&mut self) {
        let id = self.conn.id;
        let step = |mut driver: Driver<'_>| {
            if driver.machine_mut().poll_relocation() {
                return ControlFlow::Continue(());
            }
            driver.settle();
            ControlFlow::Break(())
        };
        self.cx.run_in_steps(move |cx| {
            Driver::with_profiled(cx, id, step).unwrap_or(ControlFlow::Break(()))
        });
    }

    /// Calls `on_data` for as long as the machine has messages for it.
    #[inline(always)]
    fn offer(&mut self, buffer: &mut Vec<u8>, new: Plain) {
        let mut offer = Offer::new(buffer);
        let action = self.machine_mut().handle_offer(&mut offer, new, self);
        let follow_up = match (action, self.partner()) {
            (OfferAction::Done(follow_up), _) => follow_up,
            (OfferAction::Deliver(first), None) => self.deliver_to_session(&mut offer, first),
            (OfferAction::Deliver(first), Some(partner)) => {
                self.deliver_to_partner(&mut offer, first, partner)
            }
        };
        self.follow_up(follow_up);
    }

    #[inline(always)]
    fn deliver_to_session(&mut self, offer: &mut Offer<'_>, first: Message) -> FollowUp {
        let data = offer.data(&first);
        let used = self.call_session(|session, conn| first.used(session.on_data(conn, data)));
        let Some(used) = used else { return self.machine_mut().abandon_offer(offer, self) };
        let action = self.machine_mut().handle_used(offer, used, self);
        match action {
            OfferAction::Deliver(next) => self.deliver_pipelined(offer, next),
            OfferAction::Done(follow_up) => follow_up,
        }
    }

    /// Delivers the messages behind the first. The session is lent once for them all, which costs less.
    #[inline(never)]
    fn deliver_pipelined(&mut self, offer: &mut Offer<'_>, first: Message) -> FollowUp {
        let finished = self.call_session(
            #[inline(always)]
            |session, conn| {
                let mut message = first;
                loop {
                    let returned = session.on_data(conn, offer.data(&message));
                    let used = message.used(returned);
                    match conn.0.machine_mut().handle_used(offer, used, &conn.0) {
                        OfferAction::Deliver(next) => message = next,
                        OfferAction::Done(follow_up) => return follow_up,
                    }
                }
            },
        );
        finished.unwrap_or_else(|| self.machine_mut().abandon_offer(offer, self))
    }

    #[inline(never)]
    fn deliver_to_partner(
        &mut self,
        offer: &mut Offer<'_>,
        mut message: Message,
        partner: ConnectionId,
    ) -> FollowUp {
        loop {
            let data = offer.data(&message);
            self.forward(partner, data);
            let used = message.used(data.len());
            match self.machine_mut().handle_used(offer, used, self) {
                OfferAction::Deliver(next) => message = next,
                OfferAction::Done(follow_up) => return follow_up,
            }
        }
    }

    fn make_owed_offer(&mut self) {
        let owed = self.machine().owed_offer();
        if let Some(owed) = owed {
            self.offer(&mut Vec::new(), owed);
        }
    }

    /// Acts on what comes out of the filters, until the machine says to stop.
    #[inline(never)]
    fn decode(&mut self, buffer: &mut Vec<u8>, new: Encoded) {
        let mut decoding = Decoding::new(buffer, new);
        let follow_up = loop {
            let action = self.machine_mut().poll_decoding(&mut decoding, self);
            match action {
                DecodeAction::Offer(decoded, new) => self.offer(decoded, new),
                DecodeAction::HandshakeDone(event) => self.on_handshake_done(event),
                DecodeAction::Offload(pool, filter) => self.offload(&pool, filter),
                DecodeAction::Continue(follow_up) => self.follow_up(follow_up),
                DecodeAction::Done(follow_up) => break follow_up,
            }
        };
        self.follow_up(follow_up);
    }

    fn on_handshake_done(&mut self, event: Option<SessionEvent>) {
        self.conn.owner.note_handshake_done(self.cx);
        if let Some(mailbox) = self.conn.existing_mailbox() {
            mailbox.set_session_state(SessionState::Open);
        }
        if let Some(event) = event {
            self.notify(event);
        }
        self.make_owed_offer();
        self.settle();
    }

    fn offload(&mut self, pool: &BlockingPool, filter: Box<OffloadedFilter>) {
        let id = self.conn.id;
        let on_done = move |cx: &mut Context, result: io::Result<Box<OffloadedFilter>>| {
            Driver::with(cx, id, |mut driver| driver.on_filter_returned(result));
        };
        pool.run(self.cx, || filter.run(), on_done);
    }

    fn on_filter_returned(&mut self, result: io::Result<Box<OffloadedFilter>>) {
        match result {
            Ok(filter) => self.handle(ConnectionEvent::FilterReturned(filter)),
            Err(_) if self.cx.handle().is_closed() => self.end(CloseReason::Shutdown),
            Err(error) if is_panic(&error) => self.end(CloseReason::Panicked),
            Err(error) => self.end(CloseReason::Error(explain(error, "run a filter off the loop"))),
        }
        // A move, the input and a shutdown may all have waited for the filter.
        self.renew_pending_move();
        self.deliver_held_input();
        self.final_reads_in_steps();
        self.settle();
    }
}

/// Whether a blocking job failed by panicking.
fn is_panic(error: &io::Error) -> bool {
    matches!(error.get_ref().and_then(|inner| inner.downcast_ref()), Some(CallError::Panicked))
}
