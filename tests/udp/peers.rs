//! The other ends.

use std::net::SocketAddr;

use punctual::EventLoop;
use punctual::net::UdpSocket;

use crate::common::*;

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

pub(crate) fn record(event_loop: &mut EventLoop, socket: &UdpSocket) -> Log<Vec<u8>> {
    let log = Log::new();
    let own = log.clone();
    socket.receive(event_loop, move |_, _, datagram| own.push(datagram.data.to_vec())).unwrap();
    log
}
