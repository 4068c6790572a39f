//! UDP on a system that refuses socket options, as emulators and sandboxes do.

use std::collections::HashSet;
use std::net::{Ipv4Addr, SocketAddr};

use punctual::net::{Ecn, Peer, UdpServer, UdpSession, UdpSocket};

use crate::common::*;
use crate::intercept::{Call, count, fail};
use crate::peers::*;

const ADDRESSES: [&str; 3] = ["127.0.0.1:0", "0.0.0.0:0", "[::]:0"];

/// No socket option can be set or read on this thread during `f`.
fn without_options<R>(f: impl FnOnce() -> R) -> R {
    let refuse = |times| {
        fail(Call::SetOption, libc::ENOPROTOOPT, times);
        fail(Call::GetOption, libc::ENOPROTOOPT, times);
    };
    refuse(usize::MAX);
    let result = f();
    refuse(0);
    result
}

fn on_loopback(address: SocketAddr) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, address.port()).into()
}

/// Answers with the name of its loop.
struct Homing;

impl UdpSession for Homing {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
        let home = peer.context().handle();
        peer.send(home.name().as_bytes());
    }
}

fn loops_that_answer(server: &UdpServer) -> usize {
    let peers = [(); 60].map(|()| Plain::new());
    let ask = |peer: &Plain| {
        peer.send(b"", on_loopback(server.local_addr()));
        peer.receive()
    };
    peers.iter().map(ask).collect::<HashSet<_>>().len()
}

#[test]
fn a_socket_carries_traffic_though_every_option_is_refused() {
    for address in ADDRESSES {
        let mut event_loop = real_loop();
        let peer = Plain::new();
        without_options(|| {
            let socket = UdpSocket::bind(&mut event_loop, address).unwrap();
            let echo_twice = |_: &mut _, socket: &UdpSocket, it: punctual::net::Datagram<'_>| {
                socket.send(it.data, it.route.marked(Ecn::Ect0));
                socket.send(it.data, it.route.marked(Ecn::Ect0));
            };
            socket.receive(&mut event_loop, echo_twice).unwrap();
            peer.send(b"ping", on_loopback(socket.local_addr()));
            run_until(&mut event_loop, || socket.stats().sent == 2);
            assert_eq!(socket.stats().overflowed, None);
        });
        assert_eq!([peer.receive(), peer.receive()], [b"ping"; 2]);
    }
}

#[test]
#[cfg(feature = "task")]
fn a_futures_socket_carries_traffic_though_every_option_is_refused() {
    for address in ADDRESSES {
        let peer = Plain::new();
        let socket = without_options(|| punctual::task::UdpSocket::bind(address)).unwrap();
        peer.send(b"ping", on_loopback(socket.local_addr().unwrap()));
        let echo = async {
            let mut buffer = [0; 4];
            let (_, from) = socket.recv_from(&mut buffer).await?;
            socket.send_to(&buffer, from).await
        };
        real_loop().block_on(punctual::task::timeout(PATIENCE, echo)).unwrap().unwrap().unwrap();
        assert_eq!(peer.receive(), b"ping");
    }
}

#[test]
fn a_server_uses_all_its_loops_though_every_option_is_refused() {
    for address in ADDRESSES {
        let pool = pool(3);
        let server = without_options(|| UdpServer::bind(address)?.serve(&pool, || Homing));
        assert_eq!(loops_that_answer(&server.unwrap()), 3);
    }
}

#[test]
fn an_option_that_was_asked_for_is_not_done_without() {
    let builder = UdpSocket::builder;
    for (options, name) in [
        (builder().dscp(46), "dscp"),
        (builder().timestamps(), "timestamps"),
        (builder().dont_fragment(), "dont_fragment"),
        (builder().send_buffer_size(9_000), "send_buffer_size"),
        (builder().recv_buffer_size(9_000), "recv_buffer_size"),
    ] {
        let mut event_loop = real_loop();
        let pool = pool(2);
        let own = Plain::new().0;
        let server = UdpServer::bind("127.0.0.1:0").unwrap();
        let errors = without_options(|| {
            [
                options.clone().bind(&mut event_loop, "127.0.0.1:0").unwrap_err(),
                options.clone().adopt(&mut event_loop, own).unwrap_err(),
                server.socket_options(options).serve(&pool, || Homing).unwrap_err(),
            ]
        });
        assert!(errors.iter().all(|it| it.to_string().contains(name)), "{errors:?}");
    }
}

#[test]
fn a_server_binds_afresh_where_a_bound_socket_cannot_start_to_share_its_port() {
    let pool = pool(3);
    let builder = UdpServer::bind("127.0.0.1:0").unwrap();
    // This is how gVisor answers the second socket.
    fail(Call::Bind, libc::EADDRINUSE, 1);
    let mut server = None;
    let binds = count(Call::Bind, || server = Some(builder.serve(&pool, || Homing).unwrap()));
    assert_eq!((binds, loops_that_answer(&server.unwrap())), (1 + 3, 3));
}
