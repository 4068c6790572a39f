//! Blocking clients, which check that their sessions' counts never skip or repeat.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, UdpSocket};

use crate::common::PATIENCE;

pub(crate) struct Client {
    pub(crate) stream: BufReader<TcpStream>,
    pub(crate) count: u64,
}

pub(crate) struct UdpPeer {
    pub(crate) socket: UdpSocket,
    pub(crate) key: String,
    pub(crate) count: u64,
}

/// Checks an answer, and returns the generation that gave it.
#[track_caller]
fn check(answer: &str, count: u64, request: &str) -> u8 {
    let (generation, rest) = answer.split_once(' ').unwrap();
    assert_eq!(rest, format!("{count} {request}"));
    generation.parse().unwrap()
}

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Client {
        Client::of(TcpStream::connect(address).unwrap())
    }

    pub(crate) fn of(stream: TcpStream) -> Client {
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_nodelay(true).unwrap();
        Client { stream: BufReader::new(stream), count: 0 }
    }

    pub(crate) fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    pub(crate) fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.stream.read_line(&mut line)?;
        Ok(line.strip_suffix('\n').ok_or(io::ErrorKind::UnexpectedEof)?.to_owned())
    }

    /// Reads the answer to `request`, and returns the generation that gave it.
    #[track_caller]
    pub(crate) fn try_expect(&mut self, request: &str) -> io::Result<u8> {
        self.count += 1;
        Ok(check(&self.line()?, self.count, request))
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, request: &str) -> u8 {
        self.try_expect(request).unwrap()
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, request: &str) -> u8 {
        self.write(format!("{request}\n"));
        self.expect(request)
    }

    #[track_caller]
    pub(crate) fn expect_bytes(&mut self, expected: &[u8]) {
        let mut bytes = vec![0; expected.len()];
        self.stream.read_exact(&mut bytes).unwrap();
        assert!(bytes == expected, "the bytes differ");
    }

    #[track_caller]
    pub(crate) fn expect_end(&mut self) {
        assert_eq!(self.stream.read(&mut [0]).unwrap(), 0);
    }
}

impl UdpPeer {
    pub(crate) fn new(server: SocketAddr, key: impl ToString) -> UdpPeer {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.connect(server).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        UdpPeer { socket, key: key.to_string(), count: 0 }
    }

    pub(crate) fn send(&self, request: &str) {
        self.socket.send(format!("{}:{request}", self.key).as_bytes()).unwrap();
    }

    pub(crate) fn receive(&self) -> String {
        let mut buffer = [0; 256];
        let len = self.socket.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..len]).into_owned()
    }

    #[track_caller]
    pub(crate) fn expect(&mut self, request: &str) -> u8 {
        self.count += 1;
        check(&self.receive(), self.count, request)
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, request: &str) -> u8 {
        self.send(request);
        self.expect(request)
    }
}
