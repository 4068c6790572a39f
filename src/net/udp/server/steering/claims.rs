//! Which peers should be steered where, and how that differs from what the system has been told.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::ControlFlow;
use std::sync::Arc;

use crate::net::udp::server::id::{LoopIndex, PeerId};
use crate::sys::datagram::{Fingerprint, SteeringTable};

/// This many peers fit in a program for Linux, if the server has up to 14 loops.
const MAX_PEERS: usize = 3_000;
/// Each shard goes through all of a round's changes in one step.
const MAX_CHANGES_IN_ROUND: usize = 128;

#[derive(Clone, Copy)]
pub(in crate::net::udp::server) enum Request {
    Claim { owner: PeerId, peer: Fingerprint, home: LoopIndex },
    Release { owner: PeerId, peer: Fingerprint },
}

/// A peer whose datagrams change sockets. `None` is whichever socket the system chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::net::udp::server) struct Change {
    pub(super) peer: Fingerprint,
    pub(super) from: Option<LoopIndex>,
    pub(super) to: Option<LoopIndex>,
}

pub(in crate::net::udp::server) struct Claims {
    /// Of several sessions that have the same peer, the first to claim it keeps it.
    wanted: BTreeMap<Fingerprint, Claim>,
    /// What the system has, or is being given.
    table: Arc<SteeringTable>,
    /// The peers for which those two differ.
    changed: BTreeSet<Fingerprint>,
    /// Rounds sweep through those in order, so that none waits for ever. This is the last that was taken.
    last_taken: Option<Fingerprint>,
    max_peers: usize,
    pub(in crate::net::udp::server) is_in_round: bool,
    /// The server is being handed over, so the table is to become empty. Sessions claim again later.
    pub(in crate::net::udp::server) refuses_claims: bool,
}

struct Claim {
    owner: PeerId,
    home: LoopIndex,
}

impl Claims {
    pub(in crate::net::udp::server) fn handle(&mut self, request: Request) {
        let (Request::Claim { owner, peer, .. } | Request::Release { owner, peer }) = request;
        let is_allowed = match self.wanted.get(&peer) {
            Some(claim) => claim.owner == owner,
            None => self.wanted.len() < self.max_peers && !self.refuses_claims,
        };
        if !is_allowed {
            return;
        }
        match request {
            Request::Claim { home, .. } => self.wanted.insert(peer, Claim { owner, home }),
            Request::Release { .. } => self.wanted.remove(&peer),
        };
        self.compare(peer);
    }

    /// Releases one claim. Returns `false` if there was none.
    #[cfg(all(feature = "handover", unix))]
    pub(in crate::net::udp::server) fn release_any(&mut self) -> bool {
        let Some((peer, _)) = self.wanted.pop_first() else { return false };
        self.compare(peer);
        true
    }

    /// Brings the table up to date for the next peer, and adds that change to `round`, which stays in the
    /// order of its peers. Breaks when the round is complete.
    pub(in crate::net::udp::server) fn take_change(
        &mut self,
        round: &mut Vec<Change>,
    ) -> ControlFlow<()> {
        let rest = (self.last_taken.map_or(Unbounded, Excluded), Unbounded);
        self.last_taken = self.changed.range(rest).next().copied();
        let Some(peer) = self.last_taken else { return ControlFlow::Break(()) };
        self.changed.remove(&peer);
        let change = self.change_for(peer);
        if change.from.is_none() && self.table.len() >= self.max_peers {
            // Its session will claim it again.
            self.wanted.remove(&peer);
        } else {
            self.set(peer, change.to);
            round.push(change);
        }
        if round.len() < MAX_CHANGES_IN_ROUND {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }

    pub(in crate::net::udp::server) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(in crate::net::udp::server) fn table(&self) -> &Arc<SteeringTable> {
        &self.table
    }

    /// The system has refused the table for its size. Undoes `changes`, and lowers the limit for the next
    /// try. Returns `false` if that would not help.
    pub(in crate::net::udp::server) fn shrink(&mut self, changes: &[Change]) -> bool {
        let refused_len = self.table.len();
        for change in changes {
            self.set(change.peer, change.from);
            self.compare(change.peer);
        }
        self.max_peers = self.table.len().max(refused_len * 3 / 4);
        self.max_peers < refused_len
    }

    fn change_for(&self, peer: Fingerprint) -> Change {
        let from = self.table.get(&peer).copied().map(LoopIndex);
        Change { peer, from, to: self.wanted.get(&peer).map(|claim| claim.home) }
    }

    fn compare(&mut self, peer: Fingerprint) {
        let change = self.change_for(peer);
        if change.from == change.to {
            self.changed.remove(&peer);
        } else {
            self.changed.insert(peer);
        }
    }

    fn set(&mut self, peer: Fingerprint, socket: Option<LoopIndex>) {
        // This copies nothing, since the table is lent out only while the system is being given it.
        let table = Arc::make_mut(&mut self.table);
        match socket {
            Some(LoopIndex(index)) => table.insert(peer, index),
            None => table.remove(&peer),
        };
    }
}

impl Default for Claims {
    fn default() -> Claims {
        Claims {
            wanted: BTreeMap::new(),
            table: Arc::default(),
            changed: BTreeSet::new(),
            last_taken: None,
            max_peers: MAX_PEERS,
            is_in_round: false,
            refuses_claims: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use super::*;
    use crate::net::udp::server::id::ServerId;

    fn claim(serial: u64, port: u16, home: usize) -> Request {
        let peer = Fingerprint::of(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let owner = PeerId { server: ServerId(0), serial };
        Request::Claim { owner, peer, home: LoopIndex(home) }
    }

    fn take_round(claims: &mut Claims) -> Vec<Change> {
        let mut round = Vec::new();
        while claims.take_change(&mut round).is_continue() {}
        round
    }

    #[test]
    fn only_the_first_session_to_claim_a_peer_decides_where_it_goes() {
        let mut claims = Claims::default();
        claims.handle(claim(1, 7, 1));
        claims.handle(claim(2, 7, 2));
        assert_eq!(take_round(&mut claims)[0].to, Some(LoopIndex(1)));
        claims.handle(claim(2, 7, 2));
        assert!(!claims.has_changes());
        claims.handle(claim(1, 7, 3));
        assert_eq!(take_round(&mut claims)[0].to, Some(LoopIndex(3)));
    }

    #[test]
    fn the_table_settles_at_what_the_system_takes() {
        const FITS: usize = 300;
        let mut claims = Claims::default();
        for port in 0..1_000 {
            claims.handle(claim(port.into(), port, 1));
        }
        while claims.has_changes() {
            let changes = take_round(&mut claims);
            if claims.table().len() > FITS {
                assert!(claims.shrink(&changes));
            }
        }
        assert!((FITS * 3 / 4..=FITS).contains(&claims.table().len()));
    }
}
