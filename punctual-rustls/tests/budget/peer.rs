//! A client that never blocks, with or without TLS.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, LazyLock};

use rustls::{ClientConfig, ClientConnection};
use socket2::{Domain, Socket, Type};

use crate::configs;

pub(crate) struct Peer {
    socket: TcpStream,
    tls: Option<ClientConnection>,
    unsent: Vec<u8>,
    /// How many more bytes it will read from its socket.
    pub(crate) appetite: usize,
    has_failed: bool,
}

impl Peer {
    pub(crate) fn plain(address: SocketAddr) -> Peer {
        // With a small window, replies wait in the server's queue.
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_recv_buffer_size(16 << 10).unwrap();
        socket.connect(&address.into()).unwrap();
        let socket = TcpStream::from(socket);
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
        Peer { socket, tls: None, unsent: Vec::new(), appetite: 0, has_failed: false }
    }

    pub(crate) fn secure(address: SocketAddr) -> Peer {
        static CONFIG: LazyLock<Arc<ClientConfig>> =
            LazyLock::new(|| configs::client(&rustls::version::TLS13).into());
        let mut tls = ClientConnection::new(CONFIG.clone(), "server".try_into().unwrap()).unwrap();
        tls.set_buffer_limit(None);
        Peer { tls: Some(tls), ..Peer::plain(address) }
    }

    pub(crate) fn is_handshaking(&self) -> bool {
        !self.has_failed && self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(bytes).unwrap(),
            None => self.unsent.extend_from_slice(bytes),
        }
    }

    /// Writes and reads what it can. Returns whether any byte moved.
    pub(crate) fn poll(&mut self) -> bool {
        if self.has_failed {
            return false;
        }
        if let Some(tls) = &mut self.tls {
            while tls.write_tls(&mut self.unsent).unwrap() > 0 {}
        }
        let written = self.socket.write(&self.unsent).unwrap_or(0);
        self.unsent.drain(..written);
        self.read() + written > 0
    }

    /// Replies are thrown away without being decrypted.
    fn read(&mut self) -> usize {
        let result = match &mut self.tls {
            Some(tls) if tls.is_handshaking() => {
                let result = tls.read_tls(&mut self.socket);
                tls.process_new_packets().unwrap();
                result
            }
            _ if self.appetite == 0 => return 0,
            _ => {
                let result = self.socket.read(&mut vec![0; self.appetite.min(64 << 10)]);
                self.appetite -= result.as_ref().unwrap_or(&0);
                result
            }
        };
        match result {
            Ok(len @ 1..) => return len,
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => self.has_failed = true,
        }
        0
    }
}
