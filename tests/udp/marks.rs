//! What travels beside a datagram: its congestion mark, its DSCP and its time of arrival.

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Instant;

use punctual::EventLoop;
use punctual::net::{Datagram, Ecn, Route, UdpSocket};

use crate::common::*;
#[cfg(unix)]
use crate::peers::*;
use crate::with;

/// What came with a datagram.
#[derive(Clone, Copy, Debug)]
struct Arrival {
    ecn: Ecn,
    #[cfg_attr(not(unix), allow(dead_code))]
    time: Instant,
    route: Route,
}

fn arrivals(event_loop: &mut EventLoop, socket: &UdpSocket) -> Log<Arrival> {
    let log = Log::new();
    let record = with!(log => move |_: &mut _, _: &_, datagram: Datagram<'_>| {
        log.push(Arrival { ecn: datagram.ecn, time: datagram.arrived, route: datagram.route });
    });
    socket.receive(event_loop, record).unwrap();
    log
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "not every system carries the marks")]
fn each_datagram_keeps_its_own_mark_in_either_family_and_in_segments() {
    let marks = [Ecn::Ect0, Ecn::Ect0, Ecn::Ce, Ecn::NotEct, Ecn::Ect1, Ecn::Ect1, Ecn::NotEct];
    for (bound, ip) in [("127.0.0.1:0", "127.0.0.1"), ("[::]:0", "::1"), ("[::]:0", "127.0.0.1")] {
        let mut event_loop = real_loop();
        let socket = UdpSocket::builder().dscp(46).bind(&mut event_loop, bound).unwrap();
        let log = arrivals(&mut event_loop, &socket);
        let mut to = Route::from(SocketAddr::new(ip.parse().unwrap(), socket.local_addr().port()));
        to.local = Some(to.peer.ip());
        for mark in marks {
            socket.send(b"x", to.marked(mark));
        }
        run_until(&mut event_loop, || log.len() == marks.len());
        assert!(log.entries().iter().map(|it| it.ecn).eq(marks), "{bound} to {ip}");
        assert!(log.entries().iter().all(|it| it.route.mark == Ecn::NotEct));
    }
}

/// The whole byte, as a socket that is not ours sees it.
#[cfg(target_os = "linux")]
fn traffic_class(peer: &Plain) -> u8 {
    use std::mem::MaybeUninit;

    let mut data = [MaybeUninit::new(0); 8];
    let mut control = [MaybeUninit::new(0); 64];
    let mut buffers = [socket2::MaybeUninitSlice::new(&mut data)];
    let mut header =
        socket2::MsgHdrMut::new().with_buffers(&mut buffers).with_control(&mut control);
    socket2::SockRef::from(&peer.0).recvmsg(&mut header, 0).unwrap();
    // SAFETY: every byte was given a value above.
    let data = control.map(|it| unsafe { it.assume_init() });
    data[size_of::<libc::cmsghdr>()..][..4].iter().fold(0, |all, byte| all | byte)
}

#[test]
#[cfg(target_os = "linux")]
fn the_dscp_is_on_every_datagram_marked_or_not() {
    for (bound, at) in
        [("127.0.0.1:0", "127.0.0.1:0"), ("[::]:0", "[::1]:0"), ("[::]:0", "127.0.0.1:0")]
    {
        let mut event_loop = real_loop();
        let peer = Plain::at(at);
        let view = socket2::SockRef::from(&peer.0);
        if peer.address().is_ipv4() {
            view.set_recv_tos_v4(true)
        } else {
            view.set_recv_tclass_v6(true)
        }
        .unwrap();
        let socket = UdpSocket::builder().dscp(46).bind(&mut event_loop, bound).unwrap();
        for mark in [Ecn::NotEct, Ecn::Ect1] {
            socket.send(b"x", Route::from(peer.address()).marked(mark));
            turn(&mut event_loop);
            assert_eq!(traffic_class(&peer), 46 << 2 | mark as u8, "{bound} to {at}");
        }
    }
}

#[test]
fn a_dscp_of_more_than_six_bits_is_refused() {
    let error = UdpSocket::builder().dscp(64).bind(&mut real_loop(), "127.0.0.1:0").unwrap_err();
    assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains("dscp"));
}

#[test]
#[cfg(unix)]
fn only_with_timestamps_does_the_time_of_arrival_stay_true_through_a_stall() {
    let mut event_loop = real_loop();
    let peer = Plain::new();
    let stamped = UdpSocket::builder().timestamps().bind(&mut event_loop, "127.0.0.1:0").unwrap();
    let sockets = [stamped, bind(&mut event_loop)];
    let logs = sockets.each_ref().map(|it| arrivals(&mut event_loop, it));
    // Linux takes a moment to start stamping.
    wait_until(|| {
        let count = logs[0].len() + 1;
        let before = Instant::now();
        for socket in &sockets {
            peer.send(b"x", socket.local_addr());
        }
        std::thread::sleep(20 * MS);
        let awake = Instant::now();
        run_until(&mut event_loop, || logs.iter().all(|it| it.len() == count));
        let [stamped, plain] = logs.each_ref().map(|it| it.entries()[count - 1].time);
        assert!(before - MS <= stamped && awake <= plain);
        stamped < awake - 10 * MS
    });
}
