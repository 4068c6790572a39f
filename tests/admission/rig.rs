//! A server on a loop that the test turns, and the headers to send it.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};

use punctual::EventLoop;
use punctual::net::{Address, Connection, Session, TcpServer, TcpServerBuilder};

use crate::common::*;

pub(crate) const CLIENT: &str = "192.0.2.1:5000";
pub(crate) const LOCAL: u8 = 0x20;
pub(crate) const PROXY: u8 = 0x21;

/// Logs its peer and its input. Clones share their logs.
#[derive(Clone)]
pub(crate) struct Witness {
    pub(crate) peers: Log<Address>,
    pub(crate) input: Log<u8>,
}

impl Witness {
    pub(crate) fn new() -> Witness {
        Witness { peers: Log::new(), input: Log::new() }
    }

    pub(crate) fn maker(&self) -> impl Fn() -> Witness + Send + Sync + use<> {
        let witness = self.clone();
        move || witness.clone()
    }
}

impl Session for Witness {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.peers.push(conn.peer_addr().clone());
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        for &byte in data {
            self.input.push(byte);
        }
        data.len()
    }
}

pub(crate) struct Rig {
    pub(crate) event_loop: EventLoop,
    pub(crate) server: TcpServer,
    pub(crate) saw: Witness,
}

impl Rig {
    pub(crate) fn new(builder: TcpServerBuilder) -> Rig {
        Rig::on(real_loop(), builder)
    }

    pub(crate) fn on(mut event_loop: EventLoop, builder: TcpServerBuilder) -> Rig {
        let saw = Witness::new();
        let server = builder.serve_local(&mut event_loop, saw.maker()).unwrap();
        Rig { event_loop, server, saw }
    }

    /// Connects and sends, without turning the loop. An IPv6 wildcard is reached over IPv4.
    pub(crate) fn send(&self, bytes: &[u8]) -> TcpStream {
        let mut address = self.server.local_addr().as_ip().unwrap();
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    }

    /// Like `send`, and then runs until the server has one more connection, which is on its loop.
    pub(crate) fn start_waiting(&mut self, bytes: &[u8]) -> TcpStream {
        let before = self.server.connections();
        let stream = self.send(bytes);
        self.until(|_, server| server.connections() > before);
        turns(&mut self.event_loop, 2);
        stream
    }

    /// Like `send`, and then runs until one more session has opened.
    #[track_caller]
    pub(crate) fn open(&mut self, bytes: &[u8]) -> TcpStream {
        let before = self.saw.peers.len();
        let stream = self.send(bytes);
        self.until(|saw, _| saw.peers.len() > before);
        stream
    }

    /// Like `send`, and then expects the server to close the connection with no session.
    #[track_caller]
    pub(crate) fn assert_turned_away(&mut self, bytes: &[u8]) {
        let before = self.saw.peers.len();
        let stream = self.send(bytes);
        stream.set_nonblocking(true).unwrap();
        self.until(|saw, _| has_ended(&stream) || saw.peers.len() > before);
        assert_eq!(self.saw.peers.len(), before, "it served {}", bytes.escape_ascii());
    }

    #[track_caller]
    pub(crate) fn until(&mut self, done: impl Fn(&Witness, &TcpServer) -> bool) {
        wait_until(|| {
            turn(&mut self.event_loop);
            done(&self.saw, &self.server)
        });
    }

    #[track_caller]
    pub(crate) fn assert_input(&mut self, expected: &[u8]) {
        self.until(|saw, _| saw.input.len() >= expected.len());
        assert_eq!(self.saw.input.entries(), expected);
    }
}

pub(crate) fn listen() -> TcpServerBuilder {
    TcpServer::bind("127.0.0.1:0").unwrap()
}

/// A listener to which the test is a proxy, and which never tires of waiting for a header.
pub(crate) fn behind_proxy() -> TcpServerBuilder {
    listen().proxy_protocol(["127.0.0.1"]).handshake_timeout(std::time::Duration::MAX)
}

/// Whether the server has closed or reset the connection. This does not block.
pub(crate) fn has_ended(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    match stream.read(&mut [0]) {
        Ok(len) => len == 0,
        Err(error) => error.kind() != ErrorKind::WouldBlock,
    }
}

pub(crate) fn address(text: &str) -> Address {
    Address::Ip(text.parse().unwrap())
}

pub(crate) fn v1(client: &str) -> Vec<u8> {
    let client: SocketAddr = client.parse().unwrap();
    let (family, server) = if client.is_ipv4() { (4, "192.0.2.99") } else { (6, "2001:db8::99") };
    format!("PROXY TCP{family} {} {server} {} 443\r\n", client.ip(), client.port()).into_bytes()
}

pub(crate) fn v2(client: &str, tlvs: &[u8]) -> Vec<u8> {
    let client: SocketAddr = client.parse().unwrap();
    let (family, addresses) = match client {
        SocketAddr::V4(client) => (0x11, [client.ip().octets(), [9; 4]].concat()),
        SocketAddr::V6(client) => (0x21, [client.ip().octets(), [9; 16]].concat()),
    };
    let ports = [client.port().to_be_bytes(), 443_u16.to_be_bytes()].concat();
    v2_of(PROXY, family, &[&addresses, &ports, tlvs].concat())
}

pub(crate) fn v2_of(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    let len = (body.len() as u16).to_be_bytes();
    [b"\r\n\r\n\0\r\nQUIT\n".as_slice(), &[command, family], &len, body].concat()
}

/// A TLV that means nothing, of `len` bytes in all.
pub(crate) fn padding(len: usize) -> Vec<u8> {
    let value = vec![b'\n'; len - 3];
    [[0x04].as_slice(), &(value.len() as u16).to_be_bytes(), &value].concat()
}
