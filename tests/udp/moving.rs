//! Sessions that move between real loops, and the system's part in steering them.

use punctual::Handle;
use punctual::net::{Peer, UdpClient, UdpServer, UdpSession};

use crate::common::*;
use crate::peers::*;
use crate::with;

const CAN_STEER: bool = cfg!(all(target_os = "linux", not(punctual_portable)));

/// Echoes each datagram. Its first byte names the loop that the session must be on, and its second the loop
/// to go to.
struct Wanderer(Vec<Handle>);

impl UdpSession for Wanderer {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        assert_eq!(peer.context().handle(), self.0[usize::from(data[0])]);
        peer.send(data);
        if data[0] != data[1] {
            peer.move_to::<Self>(&self.0[usize::from(data[1])]);
        }
    }
}

fn serve(pool: &punctual::Pool) -> UdpServer {
    let loops = pool.handles().to_vec();
    UdpServer::bind("127.0.0.1:0")
        .unwrap()
        .place_by(with!(loops => move |first| Some(loops[usize::from(first.data[0])].clone())))
        .serve(pool, move || Wanderer(loops.clone()))
        .unwrap()
}

#[test]
fn a_stream_keeps_its_order_while_its_session_wanders() {
    /// Few enough for any system's socket buffers.
    const IN_FLIGHT: usize = 32;

    let pool = pool(3);
    let server = serve(&pool);
    let mut random = fastrand::Rng::with_seed(1);
    let mut home = 0;
    let next = |number: u16| {
        let from = home;
        if random.u8(..100) == 0 {
            home = random.u8(..3);
        }
        [[from, home], number.to_be_bytes()].concat()
    };
    let stream: Vec<_> = (0..10_000).map(next).collect();

    let peer = Plain::new();
    for index in 0..stream.len() + IN_FLIGHT {
        if let Some(datagram) = stream.get(index) {
            peer.send(datagram, server.local_addr());
        }
        if let Some(earlier) = index.checked_sub(IN_FLIGHT) {
            assert_eq!(peer.receive(), stream[earlier]);
        }
    }
    assert_eq!(server.sessions(), 1);
}

#[test]
fn placed_peers_are_forwarded_only_where_the_system_cannot_steer() {
    const PEERS: u64 = 60;

    let pool = pool(3);
    let server = serve(&pool);
    let peers: Vec<_> = (0..PEERS).map(|number| (Plain::new(), [number as u8 % 3; 2])).collect();
    let forwarded_in_a_sweep = || {
        let before = server.stats().forwarded;
        for (peer, datagram) in &peers {
            peer.send(datagram, server.local_addr());
            assert_eq!(peer.receive(), datagram);
        }
        server.stats().forwarded - before
    };

    let misplaced = forwarded_in_a_sweep();
    assert!(misplaced > 0);
    if CAN_STEER {
        wait_until(|| server.stats().steered as u64 == misplaced);
        assert_eq!(forwarded_in_a_sweep(), 0);
    } else {
        assert_eq!((forwarded_in_a_sweep(), server.stats().steered), (PEERS * 2 / 3, 0));
    }
    server.shutdown();
    server.wait().unwrap();
}

#[test]
fn a_client_sends_what_its_sender_was_given_before_it_closes() {
    struct Quiet;

    impl UdpSession for Quiet {
        fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {}
    }

    let pool = pool(1);
    let server = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    server.set_read_timeout(Some(PATIENCE)).unwrap();
    let builder = UdpClient::to(server.local_addr().unwrap());
    let client = pool.handles()[0].call(|cx| builder.connect(cx, || Quiet)).unwrap().unwrap();
    client.sender().send(b"goodbye").unwrap();
    client.close();
    client.wait().unwrap();

    let mut data = [0; 16];
    let (len, from) = server.recv_from(&mut data).unwrap();
    assert_eq!((&data[..len], from.port()), (&b"goodbye"[..], client.local_addr().port()));
}
