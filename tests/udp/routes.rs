//! Where a session's output goes.

use std::net::SocketAddr;

use punctual::net::{Peer, PeerId, SessionKey, UdpServer, UdpServerBuilder, UdpSession};
use punctual::{Handle, Pool};

use crate::common::*;
use crate::peers::*;
use crate::with;

/// Does with each datagram what its text says, and then logs where the session is.
struct Obedient(Log<(PeerId, Handle)>);

impl UdpSession for Obedient {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        let id = peer.id();
        let source = peer.route();
        match data {
            b"answer" => _ = peer.send(b"reply"),
            b"follow" => peer.set_route(source),
            b"announce" => _ = id.with(peer.context(), |peer| peer.send(b"announcement")),
            b"add" => assert!(peer.add_key(added_key())),
            _ => {}
        }
        self.0.push((id, peer.context().handle()));
    }

    fn on_shutdown(&mut self, peer: &mut Peer<'_>) {
        peer.send(b"bye");
    }
}

fn added_key() -> SessionKey {
    SessionKey::new(b"added").unwrap()
}

/// Every datagram has the same key.
fn keyed() -> UdpServerBuilder {
    UdpServer::bind("127.0.0.1:0").unwrap().key_by(|_| SessionKey::new(b"first"))
}

/// A server of one session. It has several loops, so that some datagrams are forwarded.
struct Rig {
    server: UdpServer,
    handled: Log<(PeerId, Handle)>,
    _pool: Pool,
}

impl Rig {
    fn new(builder: UdpServerBuilder) -> Rig {
        let pool = pool(3);
        let handled = Log::new();
        let server = builder.serve(&pool, with!(handled => move || Obedient(handled.clone())));
        Rig { server: server.unwrap(), handled, _pool: pool }
    }

    fn tell(&self, from: &Plain, text: &str) {
        self.tell_at(from, text, self.server.local_addr());
    }

    fn tell_at(&self, from: &Plain, text: &str, to: SocketAddr) {
        let before = self.handled.len();
        from.send(text.as_bytes(), to);
        wait_until(|| self.handled.len() > before);
    }

    /// Reaches the session from outside its methods, as a timer would.
    fn with<R: Send + 'static>(&self, f: fn(&mut Peer<'_>) -> R) -> R {
        let (id, home) = self.handled.entries().remove(0);
        home.call(move |cx| id.with(cx, f)).unwrap().unwrap()
    }

    fn send_news(&self) {
        assert!(self.with(|peer| peer.send(b"news")));
    }
}

#[test]
fn a_stranger_who_knows_the_key_gets_its_replies_and_nothing_else() {
    let rig = Rig::new(keyed());
    let owner = Plain::new();
    rig.tell(&owner, "hello");
    for stranger in [(); 10].map(|()| Plain::new()) {
        rig.tell(&stranger, "junk");
        rig.send_news();
        rig.tell(&stranger, "announce");
        rig.tell(&stranger, "answer");
        rig.send_news();
        assert_eq!(stranger.receive(), b"reply");
        assert_eq!([(); 3].map(|()| owner.receive()), [&b"news"[..], b"announcement", b"news"]);
    }
    rig.server.shutdown();
    assert_eq!(owner.receive(), b"bye");
}

#[test]
fn the_route_moves_when_the_session_says_so_and_a_late_datagram_does_not_move_it_back() {
    let rig = Rig::new(keyed());
    let old = Plain::new();
    let new = Plain::new();
    rig.tell(&old, "hello");
    rig.tell(&new, "follow");
    rig.tell(&old, "late");
    assert_eq!(rig.with(|peer| peer.peer_addr()), new.address());
    rig.send_news();
    assert_eq!(new.receive(), b"news");
}

#[test]
fn an_added_key_does_not_move_the_route_of_a_session_that_started_by_address() {
    let builder = UdpServer::bind("127.0.0.1:0").unwrap().key_by(|it| match it.data {
        b"junk" | b"follow" => Some(added_key()),
        _ => Some(it.route.peer.into()),
    });
    let rig = Rig::new(builder);
    let first = Plain::new();
    let second = Plain::new();
    rig.tell(&first, "add");
    rig.tell(&second, "junk");
    assert_eq!(rig.with(|peer| peer.peer_addr()), first.address());

    rig.tell(&second, "follow");
    rig.tell(&first, "late");
    assert_eq!(rig.with(|peer| peer.peer_addr()), second.address());
}

#[test]
fn an_ignored_datagram_does_not_pass_for_the_peers_latest() {
    let rig = Rig::new(keyed());
    let owner = Plain::new();
    rig.tell(&owner, "hello");
    let arrived = rig.with(|peer| peer.arrived());
    rig.tell(&Plain::new(), "junk");
    assert_eq!(rig.with(|peer| peer.arrived()), arrived);
    rig.tell(&owner, "hello");
    assert!(rig.with(|peer| peer.arrived()) > arrived);
}

#[test]
#[cfg(target_os = "linux")]
fn a_session_by_address_sends_from_the_local_address_that_its_peer_last_reached() {
    let rig = Rig::new(UdpServer::bind("0.0.0.0:0").unwrap());
    let peer = Plain::new();
    for host in 2..5 {
        let reached = SocketAddr::from(([127, 0, 0, host], rig.server.local_addr().port()));
        rig.tell_at(&peer, "hello", reached);
        rig.send_news();
        assert_eq!(peer.0.recv_from(&mut [0; 9]).unwrap(), (4, reached));
    }
}
