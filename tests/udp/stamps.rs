//! Send timestamps, and the warm-up that must not show in them or anywhere else.
#![cfg(all(target_os = "linux", not(punctual_portable)))]

use std::net::SocketAddr;

use punctual::net::{Bytes, UdpSocket};
use socket2::SockRef;

use crate::common::*;
use crate::faults::{closed_port, set_option, turns_at_rest};
use crate::peers::*;
use crate::with;

#[test]
fn each_datagram_is_reported_with_a_time_between_its_send_and_its_arrival() {
    for address in ["127.0.0.1:0", "[::1]:0"] {
        let mut event_loop = real_loop();
        let socket = UdpSocket::builder().timestamps().bind(&mut event_loop, address).unwrap();
        let sent = record_sent(&mut event_loop, &socket);
        let arrivals = Log::new();
        let on_datagram = with!(arrivals => move |cx: &mut punctual::Context, _: &_, _: punctual::net::Datagram<'_>| {
            arrivals.push(cx.now());
        });
        socket.receive(&mut event_loop, on_datagram).unwrap();
        for number in 0..20 {
            let before = event_loop.now();
            socket.send(&[number as u8], socket.local_addr());
            run_until(&mut event_loop, || sent.len() > number && arrivals.len() > number);
            let report = &sent.entries()[number];
            assert_eq!(report.data[..], [number as u8]);
            assert_eq!(report.route.peer, socket.local_addr());
            assert!(before < report.left && report.left < arrivals.entries()[number]);
        }
        assert_eq!((sent.len(), socket.stats().timestamps_missed), (20, 0));
    }
}

#[test]
fn the_datagrams_of_a_segmented_message_share_its_time() {
    let mut event_loop = real_loop();
    let peers = [(); 2].map(|()| Plain::new());
    let socket = bind(&mut event_loop);
    let sent = record_sent(&mut event_loop, &socket);
    for number in 0..10 {
        socket.send(&[number; 100], peers[usize::from(number / 5)].address());
    }
    run_until(&mut event_loop, || sent.len() == 10);
    let sent = sent.entries();
    assert!(sent.iter().map(|it| it.data[0]).eq(0..10));
    assert!(sent[..5].iter().all(|it| it.left == sent[0].left));
    assert!(sent[5..].iter().all(|it| it.left == sent[5].left && it.left > sent[0].left));
}

#[test]
fn failed_sends_do_not_shift_the_stamps() {
    let mut event_loop = real_loop();
    let socket = UdpSocket::bind(&mut event_loop, "[::1]:0").unwrap();
    let sent = record_sent(&mut event_loop, &socket);
    assert_stamps_survive_failures(&mut event_loop, &socket, &sent);
}

#[test]
fn icmp_errors_on_the_same_queue_are_not_taken_for_stamps() {
    let mut event_loop = real_loop();
    let closed = closed_port();
    let socket = bind(&mut event_loop);
    set_option(socket.socket().unwrap(), libc::IPPROTO_IP, libc::IP_RECVERR, 1);
    let sent = record_sent(&mut event_loop, &socket);
    record(&mut event_loop, &socket);
    for len in 1..100 {
        socket.send(&vec![0; len], closed.address());
    }
    run_until(&mut event_loop, || sent.len() == 99);
    assert!(turns_at_rest(&mut event_loop) < 20);
    assert!(sent.entries().iter().map(|it| it.data.len()).eq(1..100));
    assert_eq!(socket.stats().last_error, Some(std::io::ErrorKind::ConnectionRefused));
}

#[test]
fn a_burst_of_stamps_does_not_fill_the_receive_buffer() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let options = UdpSocket::builder().recv_buffer_size(100_000);
    let socket = options.bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let sent = record_sent(&mut event_loop, &socket);
    // Empty datagrams cannot be segmented, so each has a stamp of its own.
    for _ in 0..5_000 {
        socket.send(&[], peer.address());
    }
    run_until(&mut event_loop, || sent.len() as u64 + socket.stats().timestamps_missed == 5_000);
    assert_eq!(socket.stats().timestamps_missed, 0);
}

#[test]
fn a_stamp_that_finds_no_room_is_counted_and_waiting_for_it_takes_no_turns() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let options = UdpSocket::builder().recv_buffer_size(1);
    let socket = options.bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let sent = record_sent(&mut event_loop, &socket);
    while socket.stats().overflowed == Some(0) {
        peer.send(b"unread", socket.local_addr());
    }
    socket.send(b"missed", peer.address());
    assert!(turns_at_rest(&mut event_loop) < 20);
    run_until(&mut event_loop, || socket.stats().timestamps_missed == 1);
    assert_eq!(event_loop.handle().stats().watches, 0);

    let received = record(&mut event_loop, &socket);
    run_until(&mut event_loop, || received.len() > 0);
    socket.send(b"stamped", peer.address());
    run_until(&mut event_loop, || sent.len() == 1);
    assert_eq!(sent.entries()[0].data, "stamped");
}

#[test]
fn a_panic_in_the_callback_costs_one_report() {
    let mut event_loop = forgiving_loop();
    let peer = Plain::new();
    let socket = bind(&mut event_loop);
    let log = Log::new();
    let on_sent = with!(log => move |_: &mut _, _: &_, sent: punctual::net::Sent| {
        assert_ne!(sent.data[0], 1);
        log.push(sent.data[0]);
    });
    socket.on_sent(&mut event_loop, on_sent).unwrap();
    for number in 0..3 {
        socket.send(&[number], peer.address());
    }
    run_until(&mut event_loop, || log.len() == 2);
    assert_eq!(log.entries(), [0, 2]);
}

#[test]
fn a_warm_up_shows_nowhere() {
    let as_it_is = |_: SockRef<'_>, _| ();
    let connected = |socket: SockRef<'_>, to: SocketAddr| socket.connect(&to.into()).unwrap();
    let on_a_device = |socket: SockRef<'_>, _| socket.bind_device(Some(b"lo")).unwrap();
    let set_ups: [fn(SockRef<'_>, SocketAddr); 3] = [as_it_is, connected, on_a_device];
    let addresses = [
        ("127.0.0.1:0", "127.0.0.1:0"),
        ("0.0.0.0:0", "127.0.0.1:0"),
        ("[::]:0", "127.0.0.1:0"),
        ("[::]:0", "[::1]:0"),
    ];
    for (bound, peer_at) in addresses {
        for set_up in set_ups {
            let mut event_loop = virtual_loop();
            let peer = Plain::at(peer_at);
            let sharing = UdpSocket::builder().reuse_address();
            let socket = sharing.clone().bind(&mut event_loop, bound).unwrap();
            let sharer = sharing.bind(&mut event_loop, socket.local_addr()).unwrap();
            set_up(SockRef::from(&socket.socket().unwrap()), peer.address());
            let sent = record_sent(&mut event_loop, &socket);
            let received = [&socket, &sharer].map(|it| record(&mut event_loop, it));
            let stats = socket.stats();
            for _ in 0..3 {
                socket.warm_up(&mut event_loop, peer.address());
                run_for(&mut event_loop, MS);
            }
            assert_eq!(socket.stats(), stats);

            let when = event_loop.now() + MS;
            socket.send_at(&mut event_loop, when, Bytes::from("real"), peer.address());
            run_until(&mut event_loop, || sent.len() > 0);
            assert_eq!(peer.receive(), b"real");
            assert_eq!(sent.entries()[0].data, "real");
            assert_eq!(received.each_ref().map(Log::len), [0, 0]);
        }
    }
}
