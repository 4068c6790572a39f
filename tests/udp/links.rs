//! What needs interfaces of its own. `.ci/multicast` makes them: `near`, whose link leads nowhere, and
//! `left` and `right`, which are joined.
#![cfg(target_os = "linux")]

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6};
use std::num::NonZeroU32;

use punctual::net::UdpSocket;

use crate::common::*;
use crate::peers::*;
use crate::with;

fn index_of(name: &std::ffi::CStr) -> u32 {
    // SAFETY: the name is a C string.
    let index = unsafe { libc::if_nametoindex(name.as_ptr()) };
    assert!(index > 0, "this is not the namespace that .ci/multicast makes");
    index
}

#[test]
#[ignore = "needs a network namespace of its own, which .ci/run gives it"]
fn neighbours_that_do_not_answer_stall_no_other_peer() {
    index_of(c"near");
    let mut event_loop = real_loop();
    let alive = Plain::new();
    let socket = UdpSocket::bind(&mut event_loop, "0.0.0.0:0").unwrap();
    for round in 0..=255 {
        for host in 10..16 {
            socket.send(&[0; 1_200], SocketAddr::from(([10, 1, 0, host], 9)));
        }
        socket.send(&[round], alive.address());
        turns(&mut event_loop, 2);
        assert_eq!(socket.queued_bytes(), 0, "in round {round}");
        assert_eq!(alive.receive(), [round]);
    }
}

#[test]
#[ignore = "needs a network namespace of its own, which .ci/run gives it"]
fn a_reply_from_a_link_local_address_leaves_by_the_interface_that_was_reached() {
    let mut event_loop = real_loop();
    let routes = Log::new();
    let socket = UdpSocket::bind(&mut event_loop, "[::]:0").unwrap();
    let reply = with!(routes => move |_: &mut _, socket: &UdpSocket, it: punctual::net::Datagram<'_>| {
        socket.send(b"pong", it.route);
        routes.push(it.route);
    });
    socket.receive(&mut event_loop, reply).unwrap();
    // The peer's own address is global, so it has no scope that could say which link is meant.
    let peer = Plain::at("[fd02::1]:0");
    let ours = "fe80::2".parse().unwrap();
    peer.send(
        b"ping",
        SocketAddrV6::new(ours, socket.local_addr().port(), 0, index_of(c"right")).into(),
    );
    run_until(&mut event_loop, || routes.len() == 1 && socket.queued_bytes() == 0);

    let route = routes.entries()[0];
    assert_eq!(
        (route.local, route.interface),
        (Some(ours.into()), NonZeroU32::new(index_of(c"right")))
    );
    assert_eq!(socket.stats().send_failed, 0);
    assert_eq!(peer.0.recv_from(&mut [0; 9]).unwrap().1.ip(), ours);
}

#[test]
#[ignore = "needs a network namespace of its own, which .ci/run gives it"]
fn an_ipv6_group_is_sent_by_the_chosen_interface_and_received_from_the_chosen_source() {
    let mut event_loop = real_loop();
    let [left, right] = [c"left", c"right"].map(index_of);
    let [group, source, other]: [Ipv6Addr; 3] =
        ["ff35::1", "fd02::1", "fd02::9"].map(|it| it.parse().unwrap());
    let sharing = UdpSocket::builder().reuse_address();
    let member = sharing.clone().bind(&mut event_loop, "[::]:0").unwrap();
    let [bystander, picky] =
        [(); 2].map(|()| sharing.clone().bind(&mut event_loop, member.local_addr()).unwrap());
    member.join_source_v6(group, source, right).unwrap();
    picky.join_source_v6(group, other, right).unwrap();
    let logs = [&member, &bystander, &picky].map(|it| record(&mut event_loop, it));
    let sender = UdpSocket::bind(&mut event_loop, (IpAddr::from(source), 0)).unwrap();

    let mut route =
        punctual::net::Route::from(SocketAddr::from((group, member.local_addr().port())));
    sender.set_multicast_interface_v6(index_of(c"near")).unwrap();
    sender.send(b"nowhere", route);
    turn(&mut event_loop);
    sender.set_multicast_interface_v6(left).unwrap();
    sender.send(b"by the socket's", route);
    turn(&mut event_loop);
    sender.set_multicast_interface_v6(index_of(c"near")).unwrap();
    route.interface = NonZeroU32::new(left);
    sender.send(b"by the route's", route);
    run_until(&mut event_loop, || logs[0].len() == 2);
    assert_eq!(logs[0].entries(), [&b"by the socket's"[..], b"by the route's"]);
    assert_eq!([logs[1].len(), logs[2].len()], [0, 0]);
    member.leave_source_v6(group, source, right).unwrap();
}

#[test]
#[ignore = "needs a network namespace of its own, which .ci/run gives it"]
fn dont_fragment_refuses_what_an_ipv4_link_cannot_take() {
    index_of(c"near");
    for bound in ["0.0.0.0:0", "[::]:0"] {
        let mut event_loop = real_loop();
        let refused = Log::new();
        let to = SocketAddr::from(([10, 1, 0, 9], 9));
        let socket = UdpSocket::builder().dont_fragment().bind(&mut event_loop, bound).unwrap();
        socket.on_too_large(
            &mut event_loop,
            with!(refused => move |_, _, report| refused.push((report.route.peer, report.size))),
        );
        for size in [1_473, 1_472] {
            socket.send(&vec![0; size], to);
        }
        run_until(&mut event_loop, || socket.stats().sent == 1 && refused.len() == 1);
        assert_eq!(refused.entries(), [(to, 1_473)]);
    }
}

#[test]
#[ignore = "needs a network namespace of its own, which .ci/run gives it"]
#[cfg(not(punctual_portable))]
fn a_warm_up_stays_off_the_links_while_loopback_is_down() {
    // How many UDP datagrams this namespace has sent, over IPv4 and over IPv6.
    let datagrams_sent = || {
        let ipv4 = std::fs::read_to_string("/proc/thread-self/net/snmp").unwrap();
        let ipv6 = std::fs::read_to_string("/proc/thread-self/net/snmp6").unwrap();
        let ipv4 = ipv4.lines().rfind(|line| line.starts_with("Udp:")).unwrap();
        let ipv6 = ipv6.lines().find(|line| line.starts_with("Udp6OutDatagrams")).unwrap();
        let counts = [ipv4.split(' ').nth(4), ipv6.split_whitespace().nth(1)];
        counts.map(|count| count.unwrap().parse::<u64>().unwrap())
    };
    let test = move || {
        enter_new_namespace();
        ip("link add name near type veth peer name far");
        ip("address add 10.1.0.1/24 dev near");
        ip("address add fd01::1/64 dev near nodad");
        ip("link set far up");
        ip("link set near up");
        ip("route add default dev near");
        ip("-6 route add default dev near");
        let mut event_loop = virtual_loop();
        let pairs = [("10.1.0.1:0", "10.1.0.9:9"), ("[fd01::1]:0", "[fd01::9]:9")];
        let pairs = pairs.map(|(from, to)| {
            (UdpSocket::bind(&mut event_loop, from).unwrap(), to.parse::<SocketAddr>().unwrap())
        });
        let mut warm_up = || {
            for (socket, to) in &pairs {
                socket.warm_up(&mut event_loop, *to);
                run_for(&mut event_loop, SECOND);
            }
        };
        warm_up();
        let before = datagrams_sent();
        assert!(before.iter().all(|&count| count > 0));
        ip("link set lo down");
        // The first finds its private sockets open, and the second tries to open them again.
        warm_up();
        warm_up();
        assert_eq!(datagrams_sent(), before);
    };
    std::thread::spawn(test).join().unwrap();
}

#[test]
#[ignore = "needs a network namespace of its own, which .ci/run gives it"]
#[cfg(not(punctual_portable))]
fn the_sockets_of_a_warm_up_hold_nothing_whoever_sends_to_them() {
    // Each UDP socket's port, and the bytes in its receive buffer.
    let sockets = || {
        let table = std::fs::read_to_string("/proc/thread-self/net/udp").unwrap();
        let parse = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let second_half =
                |field: &str| u32::from_str_radix(field.split_once(':').unwrap().1, 16).unwrap();
            (second_half(fields[1]) as u16, second_half(fields[4]))
        };
        table.lines().skip(1).map(parse).collect::<Vec<_>>()
    };
    let test = move || {
        enter_new_namespace();
        let mut event_loop = virtual_loop();
        let stranger = Plain::new();
        let socket = bind(&mut event_loop);
        for _ in 0..1_000 {
            socket.warm_up(&mut event_loop, stranger.address());
            run_for(&mut event_loop, MS);
        }
        let known = [stranger.address().port(), socket.local_addr().port()];
        let private: Vec<_> =
            sockets().into_iter().filter(|(port, _)| !known.contains(port)).collect();
        assert_eq!(private.len(), 2);
        for (port, _) in private {
            stranger.send(b"x", SocketAddr::from(([127, 0, 0, 1], port)));
        }
        assert!(sockets().iter().all(|&(_, held)| held == 0));
    };
    std::thread::spawn(test).join().unwrap();
}

/// Gives this thread alone a network, which has only a loopback device.
#[cfg(not(punctual_portable))]
fn enter_new_namespace() {
    // SAFETY: the call takes no pointers.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNET) }, 0);
    ip("link set lo up");
}

#[cfg(not(punctual_portable))]
fn ip(arguments: &str) {
    let status = std::process::Command::new("ip").args(arguments.split(' ')).status().unwrap();
    assert!(status.success(), "ip {arguments}");
}
