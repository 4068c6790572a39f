//! The echo server.

use std::mem;
use std::time::Duration;

use fastrand::Rng;
use punctual::Context;
use punctual::net::{CloseReason, Connection, Session, TcpServer};
use punctual_rustls::Tls;

use super::mask::Mask;
use super::streams::Streams;
use super::tls::{SERVER_NAME, accept_tls};
use super::upgrade::{Upgrade, upgrade_of};
use crate::ledger::Fact;
use crate::payload::assert_follow;
use crate::round::Round;

pub(crate) fn serve(round: &Round, streams: &Streams, is_tls: bool) -> TcpServer {
    let shared = round.clone();
    let streams = streams.clone();
    let make = move || {
        shared.ledger.note(Fact::SessionMade);
        Echo {
            round: shared.clone(),
            streams: streams.clone(),
            stage: Stage::Made,
            is_tls,
            seed: None,
            upgrade: None,
            is_upgraded: false,
            random: Rng::with_seed(0),
            accepted: 0,
        }
    };
    let server = TcpServer::bind("127.0.0.1:0").unwrap().send_buffer_size(32 << 10);
    let server = server.send_timeout(Duration::from_millis(100)).max_connections(8);
    let server = if is_tls { server.filter(accept_tls) } else { server };
    server.serve_balanced(round.loops.clone(), make).unwrap()
}

#[derive(Debug, PartialEq)]
enum Stage {
    Made,
    Open,
    Handshaking,
    Closed,
}

struct Echo {
    round: Round,
    streams: Streams,
    stage: Stage,
    is_tls: bool,
    seed: Option<u64>,
    /// The filter that is still to be added, and after how many bytes.
    upgrade: Option<(Upgrade, usize)>,
    is_upgraded: bool,
    random: Rng,
    accepted: usize,
}

impl Echo {
    /// Returns how many bytes it has used, which is none until the whole seed has come.
    fn read_seed(&mut self, data: &[u8]) -> usize {
        let Some(&bytes) = data.first_chunk() else { return 0 };
        let seed = u64::from_le_bytes(bytes);
        self.seed = Some(seed);
        self.random.seed(seed);
        self.upgrade = upgrade_of(seed);
        bytes.len()
    }

    fn add_filter(&mut self, conn: &mut Connection<'_>, upgrade: Upgrade) {
        match upgrade {
            Upgrade::Mask => {
                conn.add_filter(Mask::new(self.round.ledger.clone(), self.random.fork()))
            }
            Upgrade::Tls => {
                conn.add_filter(accept_tls());
                self.stage = Stage::Handshaking;
                self.is_tls = true;
            }
        }
        self.is_upgraded = true;
        self.round.ledger.note(Fact::FilterAdded);
    }
}

impl Session for Echo {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        assert_eq!(self.stage, Stage::Made);
        self.stage = Stage::Open;
        self.round.ledger.note(Fact::ConnectionOpened);
        assert_eq!(conn.filter::<Tls>().is_some(), self.is_tls);
        if let Some(tls) = conn.filter::<Tls>() {
            assert_eq!(tls.server_name(), Some(SERVER_NAME));
            self.round.ledger.note_if(Fact::HandshakeResumed, tls.is_resumed());
        }
    }

    fn on_handshake(&mut self, _: &mut Connection<'_>) {
        assert!(self.is_upgraded && self.stage != Stage::Closed);
        self.stage = Stage::Open;
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        assert_eq!(self.stage, Stage::Open);
        let Some(seed) = self.seed else {
            return self.read_seed(data);
        };
        let most = self.upgrade.map_or(usize::MAX, |(_, at)| at - self.accepted);
        let data = &data[..data.len().min(self.random.usize(1..100_000)).min(most)];
        assert_follow(seed, self.accepted, data);
        // Some streams go out through a sender, which has a queue of its own. What waited there
        // would go through a filter that was added later.
        let is_sent = if seed % 3 == 0 && self.upgrade.is_none() {
            conn.sender().send(data).is_ok()
        } else {
            conn.send(data)
        };
        if !is_sent {
            // The connection is over, but a part of `data` may have been sent.
            self.accepted += data.len();
            conn.abort();
            return 0;
        }
        self.accepted += data.len();
        if conn.is_backed_up() {
            conn.pause_reading();
        }
        if let Some((upgrade, _)) = self.upgrade.take_if(|(_, at)| *at == self.accepted) {
            self.add_filter(conn, upgrade);
        }
        match self.random.u16(..1_000) {
            0 => self.round.ledger.panic(),
            1..100 => conn.move_to::<Self>(self.round.any_loop(&mut self.random)),
            _ => {}
        }
        data.len()
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        conn.resume_reading();
    }

    fn on_arrive(&mut self, _: &mut Connection<'_>) {
        self.round.ledger.note(Fact::ConnectionMoved);
        self.round.ledger.note_if(Fact::FilterMoved, self.is_tls || self.is_upgraded);
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        let ledger = &self.round.ledger;
        match mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Closed => panic!("a session closed twice"),
            Stage::Made => ledger.note(Fact::ClosedUnopened),
            Stage::Open | Stage::Handshaking => ledger.note(Fact::ConnectionClosed),
        }
        match why {
            CloseReason::Error(_) => ledger.note(Fact::ConnectionReset),
            CloseReason::SendTimeout => ledger.note(Fact::ConnectionTimedOut),
            CloseReason::Shutdown => ledger.note(Fact::ConnectionShutDown),
            CloseReason::Truncated => ledger.note(Fact::ConnectionTruncated),
            CloseReason::HandshakeFailed(_) => ledger.note(Fact::HandshakeFailed),
            _ => {}
        }
        if let Some(seed) = self.seed {
            self.streams.update(seed, |stream| {
                stream.accepted = self.accepted;
                stream.reason = Some(why);
                stream.is_tls = self.is_tls;
                stream.is_upgraded = self.is_upgraded;
            });
        }
    }
}
