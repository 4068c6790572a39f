//! A session's side of steering: claiming its peer's address, and releasing it.

use std::cell::Cell;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::claims::Request;
use crate::net::udp::server::id::{LoopIndex, PeerId, ServerId};
use crate::sys::datagram::Fingerprint;
use crate::{Context, Handle, LoopGroup};

/// A claim gets no answer. A session whose datagrams are still forwarded claims again after this many.
const CLAIM_AGAIN_AFTER: u8 = 64;

type HandleRequest = fn(&mut Context, ServerId, Request);

/// The way to the loop that keeps a server's claims.
pub(in crate::net::udp::server) struct Requests {
    server: ServerId,
    first_loop: Handle,
    handle_request: HandleRequest,
    has_ended: AtomicBool,
}

/// What a session remembers of its claim.
#[derive(Default)]
pub(in crate::net::udp::server) struct SessionClaim {
    peer: Cell<Option<Fingerprint>>,
    forwarded_since: Cell<u8>,
}

impl SessionClaim {
    pub(in crate::net::udp::server) fn is_made(&self) -> bool {
        self.peer.get().is_some()
    }
}

impl Requests {
    pub(in crate::net::udp::server) fn new(
        server: ServerId,
        loops: &LoopGroup,
        handle_request: HandleRequest,
    ) -> Requests {
        let first_loop = loops.handles()[0].clone();
        Requests { server, first_loop, handle_request, has_ended: AtomicBool::new(false) }
    }

    /// A datagram from `address` has been forwarded to a session on `home`.
    pub(in crate::net::udp::server) fn note_forwarded(
        &self,
        owner: PeerId,
        claim: &SessionClaim,
        address: SocketAddr,
        home: LoopIndex,
    ) {
        let forwarded = claim.forwarded_since.get().saturating_add(1);
        claim.forwarded_since.set(forwarded);
        if claim.peer.get() != Some(Fingerprint::of(address)) || forwarded >= CLAIM_AGAIN_AFTER {
            self.claim(owner, claim, address, home);
        }
    }

    /// Asks for the datagrams from `address` to go to `home`, in place of the session's earlier claim.
    pub(in crate::net::udp::server) fn claim(
        &self,
        owner: PeerId,
        claim: &SessionClaim,
        address: SocketAddr,
        home: LoopIndex,
    ) {
        if self.has_ended() {
            return;
        }
        let peer = Fingerprint::of(address);
        if claim.peer.get() != Some(peer) {
            self.release(owner, claim);
        }
        claim.forwarded_since.set(0);
        // Peers decide how many claims there are, so the loop may refuse this.
        if self.first_loop.try_post(self.task(Request::Claim { owner, peer, home })).is_ok() {
            claim.peer.set(Some(peer));
        }
    }

    pub(in crate::net::udp::server) fn release(&self, owner: PeerId, claim: &SessionClaim) {
        if let Some(peer) = claim.peer.take()
            && !self.has_ended()
        {
            _ = self.first_loop.post(self.task(Request::Release { owner, peer }));
        }
    }

    /// Leaves the system's table as it is from now on.
    pub(in crate::net::udp::server) fn end(&self) {
        self.has_ended.store(true, Relaxed);
    }

    pub(in crate::net::udp::server) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    fn task(&self, request: Request) -> impl FnOnce(&mut Context) + Send + use<> {
        let Requests { server, handle_request, .. } = *self;
        move |cx| handle_request(cx, server, request)
    }
}
