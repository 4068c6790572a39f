//! An echo session that can be saved. Its client sends an eight-byte seed, and then the bytes that follow from it.

use std::{io, mem};

use fastrand::Rng;
use punctual::Context;
use punctual::net::{CloseReason, Connection, Session, TcpServer, TcpServerBuilder};

use crate::ledger::Fact;
use crate::payload::assert_follow;
use crate::round::{PATIENCE, Round};
use crate::stage::Stage;

/// Only whole records of this size are echoed, so most connections have unused input when they are handed over.
pub(super) const RECORD: usize = 100;

/// Small, so that it soon fills. With less, each segment would wait for a delayed acknowledgement.
pub(super) const SEND_BUFFER: usize = 128 << 10;

/// A server that `refuses` restores no session.
pub(super) fn serve(round: &Round, builder: TcpServerBuilder, refuses: bool) -> TcpServer {
    let shared = round.clone();
    let make = move || {
        shared.ledger.note(Fact::SessionMade);
        Echo { round: shared.clone(), refuses, stage: Stage::Made, seed: None, echoed: 0 }
    };
    let builder = builder.send_buffer_size(SEND_BUFFER).send_timeout(PATIENCE);
    builder.serve(round.loops.clone(), make).unwrap()
}

struct Echo {
    round: Round,
    refuses: bool,
    stage: Stage,
    seed: Option<u64>,
    echoed: usize,
}

impl Session for Echo {
    fn on_open(&mut self, _: &mut Connection<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Open), Stage::Made);
        self.round.ledger.note(Fact::ConnectionOpened);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        assert_eq!(self.stage, Stage::Open);
        let Some(seed) = self.seed else {
            self.seed = data.first_chunk().copied().map(u64::from_le_bytes);
            return if self.seed.is_some() { size_of::<u64>() } else { 0 };
        };
        let mut random = Rng::with_seed(seed.wrapping_add(self.echoed as u64));
        let records = random.usize(1..1_000).min(data.len() / RECORD);
        if records == 0 {
            return 0;
        }
        let data = &data[..records * RECORD];
        assert_follow(seed, self.echoed, data);
        self.echoed += data.len();
        if seed % 3 == 0 {
            conn.sender().send(data).unwrap();
        } else {
            assert!(conn.send(data));
        }
        if conn.is_backed_up() {
            conn.pause_reading();
        }
        if random.u8(..10) == 0 {
            conn.move_to::<Self>(self.round.any_loop(&mut random));
        }
        data.len()
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        conn.resume_reading();
    }

    fn on_leave(&mut self, _: &mut Connection<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Away), Stage::Open);
    }

    fn on_arrive(&mut self, _: &mut Connection<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Open), Stage::Away);
    }

    fn save(&self, _: &mut Connection<'_>) -> Option<Vec<u8>> {
        match self.seed {
            None => Some(Vec::new()),
            Some(seed) if seed % 5 == 0 => {
                self.round.ledger.note(Fact::ConnectionKeptBack);
                None
            }
            Some(seed) => Some([seed, self.echoed as u64].map(u64::to_le_bytes).concat()),
        }
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        if self.refuses {
            return Err(io::Error::other("refused on purpose"));
        }
        if let (&[seed, echoed], []) = state.as_chunks() {
            self.seed = Some(u64::from_le_bytes(seed));
            self.echoed = u64::from_le_bytes(echoed) as usize;
        }
        Ok(())
    }

    fn on_restored(&mut self, conn: &mut Connection<'_>) {
        assert_eq!(mem::replace(&mut self.stage, Stage::Away), Stage::Made);
        self.round.ledger.note(Fact::ConnectionRestored);
        self.round.ledger.note_if(Fact::ConnectionRestoredBackedUp, conn.is_backed_up());
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        let fact = match (mem::replace(&mut self.stage, Stage::Closed), why) {
            (Stage::Made, _) => Fact::ClosedUnopened,
            (Stage::Away, CloseReason::HandedOver) => Fact::ConnectionHandedOver,
            (Stage::Open, CloseReason::PeerClosed) => Fact::ConnectionClosed,
            (stage, why) => panic!("a session that was {stage:?} closed with {why:?}"),
        };
        self.round.ledger.note(fact);
    }
}
