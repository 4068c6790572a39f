//! Sending and receiving on one socket, its limits, and when it closes.

use std::io::ErrorKind;

use punctual::net::{Bytes, UdpSocket};

use crate::common::*;
use crate::peers::*;

fn echo(event_loop: &mut punctual::EventLoop, socket: &UdpSocket) {
    socket
        .receive(event_loop, |_, socket, datagram| {
            assert!(socket.send(datagram.data, datagram.route))
        })
        .unwrap();
}

#[test]
fn datagrams_of_any_size_are_echoed_over_ipv4_and_ipv6() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let mut event_loop = real_loop();
        let peer = Plain::at(address);
        let socket = UdpSocket::bind(&mut event_loop, address).unwrap();
        echo(&mut event_loop, &socket);
        for (count, len) in [0, 1, 1_200, 9_000].into_iter().enumerate() {
            peer.send(&vec![7; len], socket.local_addr());
            run_until(&mut event_loop, || socket.stats().sent > count as u64);
            assert_eq!(peer.receive(), vec![7; len]);
        }
    }
}

#[test]
fn merged_datagrams_keep_their_bounds_and_each_peers_order() {
    let mut event_loop = real_loop();
    let plain = Plain::new();
    let mut random = fastrand::Rng::with_seed(1);
    let sender = bind(&mut event_loop);
    let receiver = bind(&mut event_loop);
    let log = record(&mut event_loop, &receiver);
    let mut sent = Vec::new();
    for _ in 0..50 {
        let burst: Vec<_> = (0..20)
            .map(|_| vec![random.u8(..); [1_200, 1_200, 1_200, 300, 0][random.usize(..5)]])
            .collect();
        for data in &burst {
            assert!(sender.send(data, receiver.local_addr()));
            assert!(sender.send_bytes(Bytes::copy_from_slice(data), plain.address()));
        }
        sent.extend(burst.clone());
        run_until(&mut event_loop, || log.len() == sent.len() && sender.queued_bytes() == 0);
        for data in &burst {
            assert!(plain.receive() == *data);
        }
    }
    assert!(log.entries() == sent);
    assert_eq!((sender.stats().sent, receiver.stats().received), (2_000, 1_000));
}

#[test]
fn what_a_timer_sends_does_not_wait_for_the_batch_that_it_interrupted() {
    let mut event_loop = virtual_loop();
    let peer = Plain::new();
    let sent = Log::new();
    let socket = bind(&mut event_loop);
    let to = peer.address();
    let handle = event_loop.handle();
    event_loop.storage().insert(socket);
    let send = move |cx: &mut punctual::Context| {
        cx.storage().get::<UdpSocket>().unwrap().send(b"x", to);
    };
    handle
        .post(move |cx| {
            send(cx);
            cx.run_at(cx.now(), send);
        })
        .unwrap();
    let note_sent = crate::with!(sent => move |cx: &mut punctual::Context| {
        sent.push(cx.storage().get::<UdpSocket>().unwrap().stats().sent);
    });
    handle.post(note_sent).unwrap();
    turn(&mut event_loop);
    assert_eq!(sent.entries(), [2]);
}

#[test]
fn a_full_queue_refuses_and_counts() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket =
        UdpSocket::builder().send_limit(3 * 164).bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let accepted = [(); 5].map(|()| socket.send(&[0; 100], peer.address()));
    assert_eq!((accepted, socket.queued_bytes()), ([true, true, true, false, false], 300));
    turn(&mut event_loop);
    assert_eq!((socket.stats().sent, socket.stats().send_dropped), (3, 2));
}

#[test]
fn an_oversized_datagram_is_counted_and_not_delivered() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket =
        UdpSocket::builder().max_datagram_size(4).bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let log = record(&mut event_loop, &socket);
    peer.send(b"large", socket.local_addr());
    peer.send(b"fits", socket.local_addr());
    run_until(&mut event_loop, || log.len() == 1);
    assert_eq!((log.entries(), socket.stats().truncated), (vec![b"fits".to_vec()], 1));
}

#[test]
fn a_datagram_that_the_system_refuses_costs_no_other() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    socket.send(&[0; 70_000], peer.address());
    socket.send(b"wrong family", Plain::at("[::1]:0").address());
    socket.send(b"good", peer.address());
    turn(&mut event_loop);
    assert_eq!(peer.receive(), b"good");
    assert_eq!((socket.stats().sent, socket.stats().send_failed), (1, 2));
    assert!(socket.stats().last_error.is_some());
}

#[test]
fn what_was_accepted_is_sent_after_the_socket_or_the_loop_is_dropped() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    bind(&mut event_loop).send(b"first", peer.address());
    turn(&mut event_loop);
    let socket = bind(&mut event_loop);
    socket.send(b"second", peer.address());
    drop(event_loop);
    assert_eq!([peer.receive(), peer.receive()], [&b"first"[..], b"second"]);
    assert!(!socket.send(b"too late", peer.address()));
}

#[test]
fn a_socket_closes_once_it_is_dropped_and_not_receiving() {
    let mut event_loop = real_loop();
    let socket = bind(&mut event_loop);
    let address = socket.local_addr();
    record(&mut event_loop, &socket);
    assert_eq!(UdpSocket::bind(&mut event_loop, address).unwrap_err().kind(), ErrorKind::AddrInUse);
    socket.stop_receiving(&mut event_loop);
    drop(socket);
    UdpSocket::bind(&mut event_loop, address).unwrap();
}

#[test]
fn sockets_that_ask_for_any_port_never_share_one() {
    let mut event_loop = real_loop();
    let sockets: Vec<_> = (0..200).map(|_| bind(&mut event_loop)).collect();
    let addresses: std::collections::HashSet<_> =
        sockets.iter().map(UdpSocket::local_addr).collect();
    assert_eq!(addresses.len(), 200);

    let intruder = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
    intruder.set_reuse_address(true).unwrap();
    assert!(cfg!(windows) || intruder.bind(&sockets[0].local_addr().into()).is_err());
}

#[test]
fn an_adopted_socket_can_reuse_its_address_only_if_it_was_bound_to() {
    let mut event_loop = real_loop();
    let sharing = UdpSocket::builder().reuse_address();
    let error = sharing.clone().adopt(&mut event_loop, Plain::new().0).unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("reuse_address"));

    let own = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
    own.set_reuse_address(true).unwrap();
    own.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    sharing.adopt(&mut event_loop, own.into()).unwrap();
}

#[test]
fn a_panic_in_the_callback_costs_one_datagram() {
    let mut event_loop = forgiving_loop();
    let peer = Plain::new();
    let log = Log::new();
    let socket = bind(&mut event_loop);
    socket
        .receive(&mut event_loop, crate::with!(log => move |_, _, it| log.push(it.data[0])))
        .unwrap();
    peer.send(b"", socket.local_addr());
    peer.send(b"a", socket.local_addr());
    run_until(&mut event_loop, || log.entries() == [b'a']);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::net::SocketAddr;

    use std::net::{Ipv4Addr, Ipv6Addr};

    use socket2::{Domain, SockRef, Socket, Type};

    use super::*;

    /// A socket on the wildcard address that only loopback can reach.
    fn wildcard(address: &str) -> std::net::UdpSocket {
        let address: SocketAddr = address.parse().unwrap();
        let socket = Socket::new(Domain::for_address(address), Type::DGRAM, None).unwrap();
        socket.bind_device(Some(b"lo")).unwrap();
        // Options of the user's own, whose control messages share a buffer with ours.
        socket.set_recv_tos_v4(true).unwrap();
        let fd = std::os::fd::AsRawFd::as_raw_fd(&socket);
        let on = &1 as *const libc::c_int;
        // SAFETY: `on` points at four bytes that last for ever.
        let result =
            unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_TIMESTAMP, on.cast(), 4) };
        assert_eq!(result, 0);
        socket.bind(&address.into()).unwrap();
        socket.into()
    }

    #[test]
    fn a_reply_leaves_from_the_address_that_was_reached() {
        for (bound, reached) in
            [("0.0.0.0:0", "127.0.0.2"), ("[::]:0", "127.0.0.3"), ("[::]:0", "::1")]
        {
            let mut event_loop = real_loop();
            let socket = UdpSocket::builder().adopt(&mut event_loop, wildcard(bound)).unwrap();
            let reached = SocketAddr::new(reached.parse().unwrap(), socket.local_addr().port());
            let peer = Plain::at(if reached.is_ipv4() { "127.0.0.1:0" } else { "[::1]:0" });
            echo(&mut event_loop, &socket);
            for _ in 0..2 {
                peer.send(b"ping", reached);
            }
            run_until(&mut event_loop, || socket.stats().sent == 2);
            for _ in 0..2 {
                assert_eq!(peer.0.recv_from(&mut [0; 9]).unwrap(), (4, reached));
            }
        }
    }

    #[test]
    fn an_icmp_error_from_a_dead_peer_does_not_cost_the_others_packets() {
        let mut event_loop = real_loop();
        let live = Plain::new();
        let dead = Plain::new();
        // It keeps its port, but takes nothing from the sender.
        dead.0.connect(live.address()).unwrap();
        // Only a connected socket hears of ICMP errors.
        let connected = Plain::new().0;
        connected.connect(dead.address()).unwrap();
        let socket = UdpSocket::builder().adopt(&mut event_loop, connected).unwrap();
        for round in 0..20 {
            socket.send(b"anyone?", dead.address());
            turn(&mut event_loop);
            socket.send(&[round], live.address());
            turn(&mut event_loop);
            assert_eq!(live.receive(), [round]);
        }
        assert_eq!(socket.stats().last_error, Some(ErrorKind::ConnectionRefused));
    }

    #[cfg(not(punctual_portable))]
    #[test]
    fn what_the_system_had_no_room_for_is_counted() {
        let mut event_loop = real_loop();
        let peer = Plain::new();
        let socket = UdpSocket::builder()
            .recv_buffer_size(4_096)
            .bind(&mut event_loop, "127.0.0.1:0")
            .unwrap();
        record(&mut event_loop, &socket);
        for _ in 0..100 {
            peer.send(&[0; 1_000], socket.local_addr());
        }
        run_until(&mut event_loop, || {
            socket.stats().received + socket.stats().overflowed.unwrap() == 100
        });
        assert!(socket.stats().overflowed.unwrap() > 0);
    }

    #[test]
    #[ignore = "needs a network namespace of its own, which .ci/run gives it"]
    fn a_multicast_group_is_received_until_it_is_left() {
        let interfaces = std::fs::read_to_string("/proc/net/dev").unwrap();
        assert!(interfaces.contains("near:"), "this is not the namespace that .ci/multicast makes");
        let v4 = Ipv4Addr::new(239, 255, 0, 1);
        let v6 = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 0x1234);
        for (bound, group) in [("0.0.0.0:0", std::net::IpAddr::from(v4)), ("[::]:0", v6.into())] {
            let mut event_loop = real_loop();
            let socket = UdpSocket::builder().reuse_address().bind(&mut event_loop, bound).unwrap();
            let own = Plain::at(bound).0;
            let view = own.try_clone().unwrap();
            let sender = UdpSocket::builder().adopt(&mut event_loop, own).unwrap();
            let log = record(&mut event_loop, &socket);
            let to = SocketAddr::new(group, socket.local_addr().port());
            sender.set_multicast_hops(0).unwrap();
            let any = Ipv4Addr::UNSPECIFIED;
            let view = SockRef::from(&view);
            assert_eq!(
                if to.is_ipv4() { view.multicast_ttl_v4() } else { view.multicast_hops_v6() }
                    .unwrap(),
                0
            );

            if to.is_ipv4() {
                socket.join_multicast_v4(v4, any)
            } else {
                socket.join_multicast_v6(v6, 0)
            }
            .unwrap();
            sender.send(b"joined", to);
            run_until(&mut event_loop, || log.len() == 1);
            if to.is_ipv4() {
                socket.leave_multicast_v4(v4, any)
            } else {
                socket.leave_multicast_v6(v6, 0)
            }
            .unwrap();
            sender.send(b"left", to);
            run_for(&mut event_loop, 20 * MS);

            assert_eq!((log.entries(), sender.stats().sent), (vec![b"joined".to_vec()], 2));
        }
    }
}

#[test]
#[cfg(any(not(target_os = "linux"), punctual_portable))]
fn send_timestamps_are_unsupported_here() {
    let mut event_loop = real_loop();
    let socket = bind(&mut event_loop);
    let error = socket.on_sent(&mut event_loop, |_, _, _| ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
