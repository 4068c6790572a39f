//! Who gets a datagram, what may make the loop spin, and one peer's trouble.
#![cfg(target_os = "linux")]

use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};

use punctual::net::{Peer, UdpServer, UdpSession, UdpSocket};
use socket2::SockRef;

use crate::common::*;
use crate::peers::*;
use crate::with;

pub(crate) fn set_option(socket: impl AsFd, level: i32, name: i32, value: i32) {
    // SAFETY: `value` has the length given, and outlives the call.
    let result = unsafe {
        libc::setsockopt(socket.as_fd().as_raw_fd(), level, name, (&raw const value).cast(), 4)
    };
    assert_eq!(result, 0);
}

/// Answers once and closes, as a discovery service does. The word "join" joins a group first.
struct Responder(Log<Vec<u8>>);

const GROUP: Ipv4Addr = Ipv4Addr::new(239, 255, 71, 1);

impl UdpSession for Responder {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        if data == b"join" {
            _ = peer.socket().join_multicast_v4(GROUP, Ipv4Addr::LOCALHOST);
        }
        self.0.push(data.into());
        peer.close();
    }
}

fn sender_to_many() -> Plain {
    let sender = Plain::new();
    sender.0.set_broadcast(true).unwrap();
    SockRef::from(&sender.0).set_multicast_if_v4(&Ipv4Addr::LOCALHOST).unwrap();
    sender
}

#[test]
fn a_server_on_a_pool_delivers_a_broadcast_or_a_groups_datagram_once() {
    let everyone = Ipv4Addr::new(127, 255, 255, 255);
    for (bound, to) in [
        ("127.255.255.255:0", everyone),
        ("0.0.0.0:0", everyone),
        ("[::]:0", everyone),
        ("0.0.0.0:0", GROUP),
        ("[::]:0", GROUP),
    ] {
        let pool = pool(3);
        let log = Log::new();
        let server = UdpServer::bind(bound).unwrap();
        let server = server.serve(&pool, with!(log => move || Responder(log.clone()))).unwrap();
        let port = server.local_addr().port();
        let joins = if to == GROUP { 12 } else { 0 };
        for _ in 0..joins {
            Plain::new().send(b"join", (Ipv4Addr::LOCALHOST, port).into());
        }
        wait_until(|| log.len() == joins);

        for number in 0..5 {
            sender_to_many().send(&[number], (to, port).into());
        }
        wait_until(|| log.len() >= joins + 5);
        for _ in 0..3 {
            for handle in pool.handles() {
                handle.call(|_| ()).unwrap();
            }
        }
        let mut heard = log.entries().split_off(joins);
        heard.sort();
        assert_eq!(heard, [[0], [1], [2], [3], [4]], "{to} at {bound}");
    }
}

#[test]
fn a_group_reaches_only_the_sockets_that_joined_it_and_its_source() {
    let mut event_loop = real_loop();
    let here = Ipv4Addr::LOCALHOST;
    let sharing = UdpSocket::builder().reuse_address();
    let member = sharing.clone().bind(&mut event_loop, "0.0.0.0:0").unwrap();
    let port = member.local_addr().port();
    let [bystander, right, wrong] =
        [(); 3].map(|()| sharing.clone().bind(&mut event_loop, member.local_addr()).unwrap());
    member.join_multicast_v4(GROUP, here).unwrap();
    right.join_source_v4(GROUP, here, here).unwrap();
    wrong.join_source_v4(GROUP, Ipv4Addr::new(127, 0, 0, 9), here).unwrap();
    let logs = [&member, &bystander, &right, &wrong].map(|it| record(&mut event_loop, it));
    let sender = bind(&mut event_loop);
    sender.set_multicast_interface_v4(here).unwrap();

    for (count, expected) in [(1, [1, 0, 1, 0]), (2, [2, 0, 1, 0])] {
        sender.send(b"x", SocketAddr::from((GROUP, port)));
        run_until(&mut event_loop, || logs[0].len() == count);
        turns(&mut event_loop, 3);
        assert_eq!(logs.each_ref().map(Log::len), expected);
        _ = right.leave_source_v4(GROUP, here, here);
    }
}

#[test]
fn the_hop_limit_of_a_dual_stack_socket_is_set_for_both_families() {
    let socket = UdpSocket::bind(&mut real_loop(), "[::]:0").unwrap();
    socket.set_multicast_hops(7).unwrap();
    let own = socket.socket().unwrap();
    let view = SockRef::from(&own);
    assert_eq!([view.multicast_ttl_v4().unwrap(), view.multicast_hops_v6().unwrap()], [7, 7]);
}

/// A socket that is connected to itself, and so holds a port that is closed to everyone else.
pub(crate) fn closed_port() -> Plain {
    let closed = Plain::new();
    closed.0.connect(closed.address()).unwrap();
    closed
}

pub(crate) fn turns_at_rest(event_loop: &mut punctual::EventLoop) -> u64 {
    let before = event_loop.handle().stats().turns;
    run_for(event_loop, 30 * MS);
    event_loop.handle().stats().turns - before
}

#[test]
fn nothing_on_the_error_queue_makes_the_loop_spin() {
    let stamp_sends = (libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE) as i32;
    for (level, name, value) in [
        (libc::IPPROTO_IP, libc::IP_RECVERR, 1),
        (libc::SOL_SOCKET, libc::SO_TIMESTAMPING, stamp_sends),
    ] {
        let mut event_loop = real_loop();
        let closed = closed_port();
        let socket = bind(&mut event_loop);
        set_option(socket.socket().unwrap(), level, name, value);
        record(&mut event_loop, &socket);
        for len in 1..40 {
            socket.send(&[0; 40][..len], closed.address());
        }
        assert!(turns_at_rest(&mut event_loop) < 20);
        assert_eq!(socket.stats().sent, 39);
    }
}

#[test]
#[cfg(feature = "task")]
fn nothing_on_the_error_queue_makes_the_loop_spin_under_a_future() {
    let mut event_loop = real_loop();
    let closed = closed_port();
    let socket = punctual::task::UdpSocket::bind("127.0.0.1:0").unwrap();
    set_option(socket.get_ref(), libc::IPPROTO_IP, libc::IP_RECVERR, 1);
    socket.get_ref().send_to(b"x", closed.address()).unwrap();
    event_loop.spawn(async move { while socket.recv_from(&mut [0]).await.is_err() {} });
    assert!(turns_at_rest(&mut event_loop) < 20);
}

#[test]
fn a_small_mtu_is_reported_for_its_peer_and_costs_no_other_its_segments() {
    let mut event_loop = real_loop();
    let [narrow, other] = [(); 2].map(|()| Plain::at("[::1]:0"));
    for forbids in [false, true] {
        let options =
            if forbids { UdpSocket::builder().dont_fragment() } else { UdpSocket::builder() };
        let socket = options.bind(&mut event_loop, "[::1]:0").unwrap();
        let refused = Log::new();
        set_option(socket.socket().unwrap(), libc::IPPROTO_IPV6, libc::IPV6_MTU, 1_280);
        socket.on_too_large(
            &mut event_loop,
            with!(refused => move |_, _, report| refused.push((report.route.peer, report.size))),
        );
        for (to, size) in [(&narrow, 1_300), (&narrow, 1_300), (&other, 1_200), (&other, 1_200)] {
            socket.send(&vec![7; size], to.address());
        }
        run_until(&mut event_loop, || socket.queued_bytes() == 0);
        turns(&mut event_loop, 2);
        assert_eq!([other.receive().len(), other.receive().len()], [1_200; 2]);
        if forbids {
            assert_eq!(refused.entries(), [(narrow.address(), 1_300); 2]);
        } else {
            assert_eq!([narrow.receive().len(), narrow.receive().len()], [1_300; 2]);
            assert_eq!(
                (refused.len(), socket.stats().segmenting_refused),
                (0, u64::from(!cfg!(punctual_portable)))
            );
        }
    }
}

#[test]
fn a_datagram_still_has_its_mark_behind_all_that_a_user_may_ask_for() {
    let mut event_loop = real_loop();
    let marks = Log::new();
    let socket = UdpSocket::builder().timestamps().bind(&mut event_loop, "[::]:0").unwrap();
    let own = socket.socket().unwrap();
    for name in [libc::IP_RECVTTL, libc::IP_RECVORIGDSTADDR] {
        set_option(own, libc::IPPROTO_IP, name, 1);
    }
    set_option(
        own,
        libc::SOL_SOCKET,
        libc::SO_TIMESTAMPING,
        (libc::SOF_TIMESTAMPING_RX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE) as i32,
    );
    socket
        .receive(
            &mut event_loop,
            with!(marks => move |_, _, datagram| marks.push((datagram.ecn, datagram.route.local))),
        )
        .unwrap();
    let to = punctual::net::Route::from(SocketAddr::from((
        Ipv4Addr::LOCALHOST,
        socket.local_addr().port(),
    )));
    for _ in 0..2 {
        socket.send(b"x", to.marked(punctual::net::Ecn::Ce));
    }
    run_until(&mut event_loop, || marks.len() == 2);
    assert_eq!(marks.entries(), [(punctual::net::Ecn::Ce, Some(to.peer.ip())); 2]);
    assert_eq!(socket.stats().control_truncated, 0);
}

#[test]
fn sizes_do_not_wrap() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let huge = usize::MAX / 2 + 1;
    let options =
        UdpSocket::builder().recv_buffer_size(huge).send_buffer_size(huge).send_limit(usize::MAX);
    let socket = options.bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let own = socket.socket().unwrap();
    let view = SockRef::from(&own);
    let usual = SockRef::from(&peer.0);
    assert!(view.recv_buffer_size().unwrap() >= usual.recv_buffer_size().unwrap());
    assert!(view.send_buffer_size().unwrap() >= usual.send_buffer_size().unwrap());

    for _ in 0..2 {
        socket.send(&[0; 65_536 + 100], peer.address());
    }
    run_until(&mut event_loop, || socket.queued_bytes() == 0);
    assert_eq!((socket.stats().sent, socket.stats().send_failed), (0, 2));
}

#[test]
fn sessions_may_panic_as_they_are_dropped() {
    struct Touchy;

    impl UdpSession for Touchy {
        fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {}
    }

    impl Drop for Touchy {
        fn drop(&mut self) {
            panic!("as it must");
        }
    }

    for is_graceful in [true, false] {
        let mut event_loop = punctual::EventLoop::new().unwrap();
        let server = UdpServer::bind("127.0.0.1:0")
            .unwrap()
            .serve_local(&mut event_loop, || Touchy)
            .unwrap();
        let peers = [(); 3].map(|()| Plain::new());
        for peer in &peers {
            peer.send(b"x", server.local_addr());
        }
        run_until(&mut event_loop, || server.sessions() == 3);
        if is_graceful {
            server.shutdown();
            run_until(&mut event_loop, || server.sessions() == 0);
        }
        drop(event_loop);
        assert_eq!(server.sessions(), 0);
    }
}
