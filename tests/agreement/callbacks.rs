//! The sockets that tell a callback of their input, each with a record of what it was told.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;

use punctual::Context;
use punctual::net::{CloseReason, Connection, ConnectionId, Route, Session, TcpClient, UdpSocket};

use crate::ports::Ports;
use crate::script::{Arrival, Data, Heard, Protocol, Sharing};

/// A client's session, which closes only when it is aborted or its connection is over.
#[derive(Clone, Default)]
pub(crate) struct RecordedSession(Rc<RefCell<SessionRecord>>);

#[derive(Default)]
struct SessionRecord {
    opened: Option<(ConnectionId, SocketAddr)>,
    input: Vec<u8>,
    has_ended: bool,
    close_reason: Option<String>,
}

impl RecordedSession {
    pub(crate) fn connect(cx: &mut Context, to: SocketAddr) -> RecordedSession {
        let session = RecordedSession::default();
        let recorder = session.clone();
        TcpClient::to(to).connect(cx, move || recorder.clone());
        session
    }

    pub(crate) fn is_connecting(&self) -> bool {
        let record = self.0.borrow();
        record.opened.is_none() && record.close_reason.is_none()
    }

    pub(crate) fn local_addr(&self) -> Option<SocketAddr> {
        self.0.borrow().opened.map(|(_, local)| local)
    }

    /// Fails with `NotConnected` if the session has closed, or never opened.
    pub(crate) fn with<R>(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Connection<'_>) -> R,
    ) -> io::Result<R> {
        let opened = self.0.borrow().opened;
        opened.and_then(|(id, _)| id.with(cx, f)).ok_or(io::ErrorKind::NotConnected.into())
    }

    pub(crate) fn heard(&self) -> Heard {
        let record = self.0.borrow();
        Heard::Stream {
            input: Data::of(&record.input),
            has_ended: record.has_ended,
            close_reason: record.close_reason.clone(),
        }
    }
}

impl Session for RecordedSession {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        let local = conn.local_addr().unwrap().as_ip().unwrap();
        self.0.borrow_mut().opened = Some((conn.id(), local));
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        self.0.borrow_mut().input.extend_from_slice(data);
        data.len()
    }

    fn on_eof(&mut self, _: &mut Connection<'_>) {
        self.0.borrow_mut().has_ended = true;
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        let reason = match why {
            CloseReason::ConnectFailed(error) => format!("ConnectFailed({:?})", error.kind()),
            CloseReason::Error(error) => format!("Error({:?})", error.kind()),
            why => format!("{why:?}"),
        };
        self.0.borrow_mut().close_reason = Some(reason);
    }
}

pub(crate) struct RecordedUdpSocket {
    pub(crate) socket: UdpSocket,
    arrivals: Rc<RefCell<Vec<(Data, Route)>>>,
}

impl RecordedUdpSocket {
    pub(crate) fn bind(
        cx: &mut Context,
        address: SocketAddr,
        sharing: Sharing,
    ) -> io::Result<RecordedUdpSocket> {
        let builder = match sharing {
            Sharing::Exclusive => UdpSocket::builder(),
            Sharing::ReuseAddress => UdpSocket::builder().reuse_address(),
        };
        let socket = builder.bind(cx, address)?;
        let arrivals = Rc::new(RefCell::new(Vec::new()));
        let record = Rc::clone(&arrivals);
        socket.receive(cx, move |_, _, datagram| {
            record.borrow_mut().push((Data::of(datagram.data), datagram.route));
        })?;
        Ok(RecordedUdpSocket { socket, arrivals })
    }

    pub(crate) fn heard(&self, ports: &Ports) -> Heard {
        let mut arrivals = Vec::new();
        for &(data, route) in self.arrivals.borrow().iter() {
            let from = ports.name(Protocol::Udp, route.peer);
            arrivals.push(Arrival { data, from, to: route.local });
        }
        let stats = self.socket.stats();
        Heard::Datagrams { arrivals, sent: stats.sent, last_error: stats.last_error }
    }
}
