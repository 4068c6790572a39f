//! Sessions that are named by something in their datagrams.

use punctual::Context;
use punctual::net::{
    CloseReason, Peer, SessionKey, UdpServer, UdpServerBuilder, UdpSession, UdpSocket,
};

use crate::common::*;
use crate::peers::*;
use crate::with;

/// A datagram is a key of one byte, and a command. The answer is the session's first key, how many
/// datagrams it has had, and whether the command worked.
struct Keyed {
    count: u8,
    log: Log<String>,
}

impl UdpSession for Keyed {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        self.count += 1;
        peer.set_route(peer.route());
        let worked = match data[1..] {
            [b'+', key] => peer.add_key(SessionKey::new(&[key]).unwrap()),
            [b'-', key] => peer.remove_key(SessionKey::new(&[key]).unwrap()),
            [b'.'] => {
                peer.close();
                true
            }
            [b'!'] => peer.send(&[0; 65_535]),
            _ => true,
        };
        let first_key = peer.key().as_bytes().map_or(b'?', |bytes| bytes[0]);
        peer.send(&[first_key, self.count, worked.into()]);
    }

    fn on_too_large(&mut self, peer: &mut Peer<'_>, size: usize) {
        self.log.push(format!("{:?} {size}", peer.key()));
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        self.log.push("closed".into());
    }
}

fn keyed() -> UdpServerBuilder {
    UdpServer::bind("127.0.0.1:0").unwrap().key_by(|it| SessionKey::new(it.data.get(..1)?))
}

fn serve(builder: UdpServerBuilder, pool: &punctual::Pool) -> (UdpServer, Log<String>) {
    let log = Log::new();
    (builder.serve(pool, with!(log => move || Keyed { count: 0, log: log.clone() })).unwrap(), log)
}

fn ask(server: &UdpServer, from: &Plain, request: &[u8]) -> Vec<u8> {
    from.send(request, server.local_addr());
    from.receive()
}

#[test]
fn a_session_follows_its_key_from_address_to_address_on_any_loop() {
    let pool = pool(3);
    let (server, _) = serve(keyed(), &pool);
    for count in 1..=20 {
        let moved = Plain::new();
        assert_eq!(ask(&server, &moved, b"a"), [b'a', count, 1]);
        assert_eq!(ask(&server, &moved, b"b"), [b'b', count, 1]);
    }
    assert_eq!(server.sessions(), 2);
}

#[test]
fn added_keys_are_exclusive_limited_and_end_with_their_session() {
    let pool = pool(3);
    let (server, log) = serve(keyed(), &pool);
    let ask = |request: &[u8]| ask(&server, &Plain::new(), request);
    assert_eq!(
        [ask(b"a+x"), ask(b"x"), ask(b"b+x"), ask(b"b+a"), ask(b"b-x")],
        [b"a\x01\x01", b"a\x02\x01", b"b\x01\0", b"b\x02\0", b"b\x03\0"]
    );
    assert_eq!((0..20).filter(|&key| ask(&[b'a', b'+', key])[2] == 1).count(), 15);
    assert_eq!([ask(b"a-x")[2], ask(b"x")[0]], [1, b'x']);

    ask(b"a.");
    wait_until(|| log.len() == 1 && server.sessions() == 2);
    assert_eq!((ask(&[3]), server.sessions()), (vec![3, 1, 1], 3));
}

#[test]
fn a_stranger_is_refused_before_anything_is_kept_and_can_be_answered() {
    let admit = |socket: &UdpSocket, first: punctual::net::Datagram<'_>| {
        first.data.ends_with(b"cookie") || !socket.send(b"retry", first.route)
    };
    let pool = pool(3);
    let peer = Plain::new();
    let (server, log) = serve(keyed().admit(admit), &pool);
    peer.send(b"", server.local_addr());
    assert_eq!(ask(&server, &peer, b"a"), b"retry");
    wait_until(|| server.stats().refused == 2);
    assert_eq!((server.sessions(), log.len()), (0, 0));

    assert_eq!(ask(&server, &peer, b"a cookie"), b"a\x01\x01");
    for count in 2..12 {
        assert_eq!(ask(&server, &Plain::new(), b"a"), [b'a', count, 1]);
    }
}

#[test]
fn a_session_can_put_its_route_back() {
    struct Wary(Option<punctual::net::Route>);

    impl UdpSession for Wary {
        fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
            let first = *self.0.get_or_insert(peer.route());
            peer.set_route(first);
            peer.send(data);
        }
    }

    let pool = pool(1);
    let owner = Plain::new();
    let server = keyed().serve(&pool, || Wary(None)).unwrap();
    ask(&server, &owner, b"a");
    Plain::new().send(b"a forgery", server.local_addr());
    assert_eq!(owner.receive(), b"a forgery");
}

#[test]
fn too_large_is_told_to_the_sessions_at_that_address_only() {
    let by_address = UdpServer::bind("127.0.0.1:0").unwrap();
    for (builder, is_keyed) in [(keyed(), true), (by_address, false)] {
        let pool = pool(1);
        let peer = Plain::new();
        let (server, log) = serve(builder, &pool);
        ask(&server, &peer, b"c");
        ask(&server, &Plain::new(), b"c");
        ask(&server, &peer, b"b");
        ask(&server, &peer, b"a!");
        wait_until(|| log.len() > 0);
        let told = pool.pick().call(move |_| log.entries()).unwrap();
        let keys = if is_keyed {
            vec!["\"b\"".into(), "\"a\"".into()]
        } else {
            vec![peer.address().to_string()]
        };
        assert!(told.iter().cloned().eq(keys.iter().map(|it| format!("{it} 65535"))), "{told:?}");
    }
}

#[test]
fn a_key_has_at_most_32_bytes_and_its_length_counts() {
    assert!(SessionKey::new(&[0; 32]).is_some() && SessionKey::new(&[0; 33]).is_none());
    assert_ne!(SessionKey::new(&[0]), SessionKey::new(&[0, 0]));
}
