//! One client, which numbers its requests and checks every answer.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::net::sockopt::set_socket_linger;

use super::server::Addresses;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    Tcp,
    Udp,
}

enum Socket {
    Tcp(TcpStream),
    Udp(UdpSocket),
}

pub struct Client {
    socket: Socket,
    /// It is in each request, so that another client's answer is noticed.
    number: usize,
    sent: u32,
    answered: u32,
    /// The start of a line whose end has yet to come.
    partial: Vec<u8>,
}

impl Client {
    pub fn connect(server: Addresses, transport: Transport, number: usize) -> io::Result<Client> {
        let socket = match transport {
            Transport::Tcp => {
                let stream = TcpStream::connect_timeout(&server.tcp, CONNECT_TIMEOUT)?;
                stream.set_nodelay(true)?;
                stream.set_nonblocking(true)?;
                // Otherwise each round would leave thousands of ports in TIME_WAIT.
                set_socket_linger(&stream, Some(Duration::ZERO))?;
                Socket::Tcp(stream)
            }
            Transport::Udp => {
                let socket = UdpSocket::bind("127.0.0.1:0")?;
                socket.connect(server.udp)?;
                socket.set_nonblocking(true)?;
                Socket::Udp(socket)
            }
        };
        Ok(Client { socket, number, sent: 0, answered: 0, partial: Vec::new() })
    }

    pub fn sent(&self) -> u32 {
        self.sent
    }

    pub fn answered(&self) -> u32 {
        self.answered
    }

    /// Sends the next request, whether or not the last has been answered.
    pub fn send(&mut self) -> io::Result<()> {
        self.sent += 1;
        let request = self.request(self.sent);
        match &mut self.socket {
            Socket::Tcp(stream) => stream.write_all(format!("{request}\n").as_bytes()),
            Socket::Udp(socket) => socket.send(request.as_bytes()).map(drop),
        }
    }

    /// Reads once. It fails on anything but the answers that are next, in order.
    pub fn receive(&mut self) -> io::Result<()> {
        let mut buffer = [0; 512];
        let read = match &mut self.socket {
            Socket::Tcp(stream) => stream.read(&mut buffer),
            Socket::Udp(socket) => socket.recv(&mut buffer),
        };
        let data = match read {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(len) => &buffer[..len],
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        };
        if let Socket::Udp(_) = self.socket {
            return self.check(data);
        }
        self.partial.extend_from_slice(data);
        while let Some(end) = memchr::memchr(b'\n', &self.partial) {
            let line: Vec<_> = self.partial.drain(..=end).collect();
            self.check(&line[..end])?;
        }
        if !self.partial.is_empty() && self.answered == self.sent {
            return Err(io::Error::other("bytes came after the last answer"));
        }
        Ok(())
    }

    fn request(&self, count: u32) -> String {
        format!("request {count} of client {}", self.number)
    }

    fn check(&mut self, answer: &[u8]) -> io::Result<()> {
        let count = self.answered + 1;
        let expected = format!("{count} {}", self.request(count));
        if count > self.sent || answer != expected.as_bytes() {
            let answer = String::from_utf8_lossy(answer);
            return Err(io::Error::other(format!("got {answer:?}, not {expected:?}")));
        }
        self.answered = count;
        Ok(())
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match &self.socket {
            Socket::Tcp(stream) => stream.as_fd(),
            Socket::Udp(socket) => socket.as_fd(),
        }
    }
}
