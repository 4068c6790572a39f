//! The session, which answers at once, from a timer or through its sender.

use std::{io, mem};

use fastrand::Rng;
use punctual::net::{CloseReason, Peer, SessionKey, UdpServer, UdpServerBuilder, UdpSession};
use punctual::{Context, Handle};

use super::message::Message;
use crate::ledger::Fact;
use crate::round::{PATIENCE, Round, millis};
use crate::stage::Stage;

/// A server that `refuses` restores no session.
pub(crate) fn serve(round: &Round, builder: UdpServerBuilder, refuses: bool) -> UdpServer {
    let shared = round.clone();
    let make = move || Counter {
        round: shared.clone(),
        refuses,
        stage: Stage::Made,
        latest: Message { key: 0, number: 0, total: 0 },
        answered: 0,
        timers: 0,
        posts: 0,
        destination: None,
    };
    let builder = builder.idle_timeout(2 * PATIENCE);
    let builder = builder
        .key_by(|datagram| SessionKey::new(&Message::parse(datagram.data)?.key.to_le_bytes()));
    builder.serve(round.loops.clone(), make).unwrap()
}

struct Counter {
    round: Round,
    refuses: bool,
    stage: Stage,
    latest: Message,
    answered: u64,
    /// How many answers wait for a timer.
    timers: usize,
    /// How many answers wait in the sender.
    posts: usize,
    /// The loop that the session has asked for, until `on_arrive`.
    destination: Option<Handle>,
}

impl Counter {
    fn answer(&mut self, peer: &mut Peer<'_>) {
        assert_eq!(self.stage, Stage::Open);
        self.answered += 1;
        assert!(self.answered <= self.latest.number, "a timer or a post ran twice");
        let is_sent = peer.send(&Message { number: self.answered, ..self.latest }.bytes());
        assert!(is_sent || self.round.is_ending());
        if self.answered == self.latest.total {
            peer.close();
        }
    }

    fn answer_from_timer(&mut self, peer: &mut Peer<'_>, random: &mut Rng) {
        self.timers += 1;
        peer.run_after(millis(random, 0..3), |this: &mut Counter, peer| {
            this.timers -= 1;
            this.answer(peer);
        });
    }

    fn answer_through_sender(&mut self, peer: &mut Peer<'_>) {
        self.posts += 1;
        let posted = peer.sender().post_session(|this: &mut Counter, peer| {
            this.posts -= 1;
            this.answer(peer);
        });
        assert!(posted.is_ok() || self.round.is_ending(), "{posted:?}");
    }
}

impl UdpSession for Counter {
    fn on_open(&mut self, _: &mut Peer<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Open), Stage::Made);
        self.round.ledger.note(Fact::PeerOpened);
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        assert_eq!(self.stage, Stage::Open);
        let message = Message::parse(data).unwrap();
        self.latest = Message { number: self.latest.number + 1, ..message };
        // A loop that closes calls off moves, and may leave its peers with second sessions.
        if !self.round.is_ending() {
            assert_eq!(message, self.latest, "a datagram was lost, doubled or overtaken");
            assert!(self.destination.is_none(), "{message:?} did not wait for a move");
        }
        let mut random = Rng::with_seed(message.key.wrapping_add(message.number));
        match random.u8(..16) {
            0..4 => self.answer_from_timer(peer, &mut random),
            4 => self.answer_through_sender(peer),
            _ => self.answer(peer),
        }
        if random.u8(..8) == 0 {
            let destination = self.round.any_loop(&mut random);
            peer.move_to::<Self>(destination);
            self.destination = Some(destination.clone());
        }
    }

    fn on_leave(&mut self, _: &mut Peer<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Away), Stage::Open);
    }

    fn on_arrive(&mut self, _: &mut Peer<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Open), Stage::Away);
        let Some(destination) = self.destination.take() else { return };
        if destination.is_current() {
            self.round.ledger.note(Fact::PeerMoved);
            self.round.ledger.note_if(Fact::PeerTimerMoved, self.timers > 0);
        } else {
            // That loop is at its task limit, or has closed.
            self.round.ledger.note(Fact::PeerMoveRefused);
        }
    }

    fn save(&self, _: &mut Peer<'_>) -> Option<Vec<u8>> {
        // The datagrams of a session that stays are relayed to it.
        if self.latest.key.is_multiple_of(5) || self.posts > 0 {
            self.round.ledger.note(Fact::PeerKeptBack);
            return None;
        }
        Some([self.latest.bytes(), self.answered.to_le_bytes().to_vec()].concat())
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        if self.refuses {
            return Err(io::Error::other("refused on purpose"));
        }
        let (latest, answered) = state.split_last_chunk().unwrap();
        self.latest = Message::parse(latest).unwrap();
        self.answered = u64::from_le_bytes(*answered);
        Ok(())
    }

    fn on_restored(&mut self, peer: &mut Peer<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Away), Stage::Made);
        self.round.ledger.note(Fact::PeerRestored);
        // Timers do not come along. If one of them still fired in the old process, its answer is doubled.
        let mut random = Rng::with_seed(self.latest.key);
        for _ in self.answered..self.latest.number {
            self.answer_from_timer(peer, &mut random);
        }
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        match (mem::replace(&mut self.stage, Stage::Closed), why) {
            (Stage::Closed, _) => panic!("a session closed twice"),
            // It was made only to try a state.
            (Stage::Made, _) => {}
            (Stage::Away, CloseReason::HandedOver) => self.round.ledger.note(Fact::PeerHandedOver),
            (_, why) => {
                let is_whole =
                    matches!(why, CloseReason::Closed) && self.answered == self.latest.total;
                assert!(is_whole || self.round.is_ending(), "{why:?} after {:?}", self.latest);
                self.round.ledger.note(Fact::PeerClosed);
            }
        }
    }
}
