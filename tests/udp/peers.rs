//! Peers for the sockets under test, and helpers that the UDP tests share.

use std::net::SocketAddr;

use punctual::EventLoop;
use punctual::net::UdpSocket;

use crate::common::*;

/// A blocking socket from the standard library.
pub(crate) struct Plain(pub(crate) std::net::UdpSocket);

impl Plain {
    pub(crate) fn new() -> Plain {
        Plain::at("127.0.0.1:0")
    }

    pub(crate) fn at(address: &str) -> Plain {
        let socket = std::net::UdpSocket::bind(address).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        Plain(socket)
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub(crate) fn send(&self, data: &[u8], to: SocketAddr) {
        self.0.send_to(data, to).unwrap();
    }

    pub(crate) fn receive(&self) -> Vec<u8> {
        let mut buffer = vec![0; 1 << 16];
        let len = self.0.recv(&mut buffer).unwrap();
        buffer[..len].to_vec()
    }
}

pub(crate) fn bind(event_loop: &mut EventLoop) -> UdpSocket {
    UdpSocket::bind(event_loop, "127.0.0.1:0").unwrap()
}

/// Starts receiving, and logs each payload.
pub(crate) fn record(event_loop: &mut EventLoop, socket: &UdpSocket) -> Log<Vec<u8>> {
    let log = Log::new();
    let own = log.clone();
    socket.receive(event_loop, move |_, _, datagram| own.push(datagram.data.to_vec())).unwrap();
    log
}

#[cfg(all(target_os = "linux", not(punctual_portable)))]
pub(crate) fn record_sent(
    event_loop: &mut EventLoop,
    socket: &UdpSocket,
) -> Log<punctual::net::Sent> {
    let log = Log::new();
    let own = log.clone();
    socket.on_sent(event_loop, move |_, _, sent| own.push(sent)).unwrap();
    log
}

/// Makes sends on an IPv6 socket fail, both before and after the system has numbered them. Each of the
/// others must still be reported with its own time.
#[cfg(all(target_os = "linux", not(punctual_portable)))]
pub(crate) fn assert_stamps_survive_failures(
    event_loop: &mut EventLoop,
    socket: &UdpSocket,
    sent: &Log<punctual::net::Sent>,
) {
    use std::os::fd::AsRawFd;

    let fd = socket.socket().unwrap().as_raw_fd();
    let mtu: libc::c_int = 1_280;
    // SAFETY: `mtu` has the length given, and outlives the call.
    let result = unsafe {
        libc::setsockopt(fd, libc::IPPROTO_IPV6, libc::IPV6_MTU, (&raw const mtu).cast(), 4)
    };
    assert_eq!(result, 0);

    for round in 1..=3 {
        let peer = Plain::at("[::1]:0");
        let start = event_loop.now();
        socket.send(b"first", peer.address());
        // The system numbers these as one message, and then refuses segments over the MTU.
        socket.send(&[round; 1_400], peer.address());
        socket.send(&[round; 1_400], peer.address());
        socket.send(&[0; 70_000], peer.address());
        socket.send(b"last", peer.address());
        run_until(event_loop, || {
            sent.len() as u64 + socket.stats().timestamps_missed == 4 * u64::from(round)
        });
        assert_eq!(socket.stats().timestamps_missed, 0);

        let reports = sent.entries().split_off(sent.len() - 4);
        assert!(reports.iter().map(|it| it.data.len()).eq([5, 1_400, 1_400, 4]));
        assert!(start < reports[0].left && reports.is_sorted_by(|a, b| a.left < b.left));
    }
    assert_eq!((socket.stats().send_failed, socket.stats().segmenting_refused), (3, 3));
}
