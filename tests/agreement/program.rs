//! Makes a script's calls through the public API. The same code runs on Linux and in the simulation.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::rc::Rc;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::net::Route;
use punctual::task::{self, TcpListener, TcpStream, UdpSocket, with_context};

use crate::callbacks::{RecordedSession, RecordedUdpSocket};
use crate::common::US;
use crate::ports::Ports;
use crate::script::{
    Address, Call, Data, Heard, Id, Kind, Observation, Outcome, Port, Protocol, SocketView,
};

enum Socket {
    Listener(TcpListener),
    Dialled(TcpStream),
    Accepted(TcpStream),
    Session(RecordedSession),
    Udp(UdpSocket),
    CallbackUdp(RecordedUdpSocket),
}

#[derive(Default)]
pub(crate) struct Program {
    sockets: RefCell<BTreeMap<Id, Rc<Socket>>>,
    sockets_made: Cell<usize>,
    ports: RefCell<Ports>,
    payloads_made: Cell<u8>,
}

impl Program {
    pub(crate) async fn make(&self, call: Call) -> Outcome {
        self.try_to_make(call).await.unwrap_or_else(|error| Outcome::Failed(error.kind()))
    }

    pub(crate) fn observe(&self, outcome: Outcome) -> Observation {
        let ports = self.ports.borrow();
        let sockets = self.sockets.borrow();
        Observation {
            outcome,
            sockets: sockets.iter().map(|(&id, socket)| (id, socket.view(&ports))).collect(),
            has_repeated_a_port: ports.has_repeated(),
        }
    }

    async fn try_to_make(&self, call: Call) -> io::Result<Outcome> {
        match call {
            Call::FindPort(protocol) => self.find_port(protocol),
            Call::Close(id) => self.close(id),

            Call::Listen(at) => {
                let listener = TcpListener::bind(self.resolve(at))?;
                Ok(self.add_bound(Socket::Listener(listener), at))
            }
            Call::Accept(listener) => {
                let (stream, peer) = self.get(listener).listener().accept().await?;
                let peer = self.ports.borrow().name(Protocol::Tcp, peer);
                Ok(Outcome::Accepted(self.add(Socket::Accepted(stream)), peer))
            }
            Call::Connect(to) => {
                let stream = TcpStream::connect(self.resolve(to)).await?;
                Ok(self.add_on_new_port(Socket::Dialled(stream)))
            }
            Call::ConnectSession(to) => Ok(self.connect_session(to).await),
            Call::Read { stream, room } => {
                let mut buffer = vec![0; room];
                let len = self.get(stream).stream().read(&mut buffer).await?;
                Ok(Outcome::Read(Data::of(&buffer[..len])))
            }
            Call::Peek { stream, room } => {
                let mut buffer = vec![0; room];
                let len = self.get(stream).stream().peek(&mut buffer).await?;
                Ok(Outcome::Read(Data::of(&buffer[..len])))
            }
            Call::Write { stream, len } => self.write(stream, len).await,
            Call::EndWriting(stream) => self.end_writing(stream).await,

            Call::BindUdp(at) => {
                let socket = UdpSocket::bind(self.resolve(at))?;
                Ok(self.add_bound(Socket::Udp(socket), at))
            }
            Call::BindCallbackUdp(at, sharing) => {
                let address = self.resolve(at);
                let socket = with_context(|cx| RecordedUdpSocket::bind(cx, address, sharing))?;
                Ok(self.add_bound(Socket::CallbackUdp(socket), at))
            }
            Call::ConnectUdp(socket, to) => {
                self.get(socket).udp().connect(self.resolve(to))?;
                Ok(Outcome::Done)
            }
            Call::Send { socket, len } => {
                self.get(socket).udp().send(&self.payload(len)).await.map(Outcome::Wrote)
            }
            Call::SendTo { socket, len, to } => {
                let to = self.resolve(to);
                self.get(socket).udp().send_to(&self.payload(len), to).await.map(Outcome::Wrote)
            }
            Call::SendByRoute { socket, len, to, from } => {
                let mut route = Route::from(self.resolve(to));
                route.local = from;
                assert!(self.get(socket).callback_udp().socket.send(&self.payload(len), route));
                Ok(Outcome::Done)
            }
            Call::Receive { socket, room } => {
                let mut buffer = vec![0; room];
                let (len, from) = self.get(socket).udp().recv_from(&mut buffer).await?;
                Ok(self.received(&buffer[..len], from))
            }
            Call::PeekDatagram { socket, room } => {
                let mut buffer = vec![0; room];
                let (len, from) = self.get(socket).udp().peek_from(&mut buffer).await?;
                Ok(self.received(&buffer[..len], from))
            }
        }
    }

    fn find_port(&self, protocol: Protocol) -> io::Result<Outcome> {
        let everywhere = (Ipv6Addr::UNSPECIFIED, 0);
        let address = match protocol {
            Protocol::Tcp => TcpListener::bind(everywhere)?.local_addr()?,
            Protocol::Udp => UdpSocket::bind(everywhere)?.local_addr()?,
        };
        Ok(Outcome::Found(self.ports.borrow_mut().add(protocol, address.port())))
    }

    fn close(&self, id: Id) -> io::Result<Outcome> {
        let socket = self.sockets.borrow_mut().remove(&id).unwrap();
        match &*socket {
            Socket::Session(session) => with_context(|cx| session.with(cx, |conn| conn.abort()))?,
            Socket::CallbackUdp(it) => with_context(|cx| it.socket.stop_receiving(cx)),
            _ => {}
        }
        Ok(Outcome::Done)
    }

    async fn connect_session(&self, to: Address) -> Outcome {
        let session = with_context(|cx| RecordedSession::connect(cx, self.resolve(to)));
        while session.is_connecting() {
            task::sleep(10 * US).await;
        }
        self.add_on_new_port(Socket::Session(session))
    }

    async fn write(&self, id: Id, len: usize) -> io::Result<Outcome> {
        let payload = self.payload(len);
        let written = match &*self.get(id) {
            Socket::Session(session) => {
                let is_accepted = with_context(|cx| session.with(cx, |conn| conn.send(&payload)))?;
                if is_accepted { len } else { 0 }
            }
            socket => socket.stream().write(&payload).await?,
        };
        Ok(Outcome::Wrote(written))
    }

    async fn end_writing(&self, id: Id) -> io::Result<Outcome> {
        match &*self.get(id) {
            Socket::Session(session) => {
                with_context(|cx| session.with(cx, |conn| conn.finish_sending()))?;
            }
            socket => socket.stream().close().await?,
        }
        Ok(Outcome::Done)
    }

    fn get(&self, id: Id) -> Rc<Socket> {
        Rc::clone(&self.sockets.borrow()[&id])
    }

    fn add(&self, socket: Socket) -> Id {
        let id = Id(self.sockets_made.get());
        self.sockets_made.set(id.0 + 1);
        self.sockets.borrow_mut().insert(id, Rc::new(socket));
        id
    }

    fn add_bound(&self, socket: Socket, asked_for: Address) -> Outcome {
        match asked_for.port {
            Port::Zero => self.add_on_new_port(socket),
            _ => Outcome::Made(self.add(socket)),
        }
    }

    fn add_on_new_port(&self, socket: Socket) -> Outcome {
        if let Some(local) = socket.local_addr() {
            self.ports.borrow_mut().add(socket.kind().protocol(), local.port());
        }
        Outcome::Made(self.add(socket))
    }

    fn resolve(&self, address: Address) -> SocketAddr {
        self.ports.borrow().resolve(address)
    }

    fn received(&self, bytes: &[u8], from: SocketAddr) -> Outcome {
        Outcome::Received(Data::of(bytes), self.ports.borrow().name(Protocol::Udp, from))
    }

    /// Bytes that differ from those of any other payload.
    fn payload(&self, len: usize) -> Vec<u8> {
        let mark = self.payloads_made.get();
        self.payloads_made.set(mark + 1);
        vec![mark; len]
    }
}

impl Socket {
    fn kind(&self) -> Kind {
        match self {
            Socket::Listener(_) => Kind::Listener,
            Socket::Dialled(_) => Kind::Dialled,
            Socket::Accepted(_) => Kind::Accepted,
            Socket::Session(_) => Kind::Session,
            Socket::Udp(_) => Kind::Udp,
            Socket::CallbackUdp(_) => Kind::CallbackUdp,
        }
    }

    fn local_addr(&self) -> Option<SocketAddr> {
        match self {
            Socket::Listener(listener) => listener.local_addr().ok(),
            Socket::Dialled(stream) | Socket::Accepted(stream) => stream.local_addr().ok(),
            Socket::Session(session) => session.local_addr(),
            Socket::Udp(socket) => socket.local_addr().ok(),
            Socket::CallbackUdp(it) => Some(it.socket.local_addr()),
        }
    }

    fn view(&self, ports: &Ports) -> SocketView {
        let kind = self.kind();
        let peer = match self {
            Socket::Dialled(stream) | Socket::Accepted(stream) => stream.peer_addr().ok(),
            _ => None,
        };
        let heard = match self {
            Socket::Session(session) => session.heard(),
            Socket::CallbackUdp(socket) => socket.heard(ports),
            _ => Heard::Nothing,
        };
        let name = |address| ports.name(kind.protocol(), address);
        SocketView { kind, local: self.local_addr().map(name), peer: peer.map(name), heard }
    }

    fn listener(&self) -> &TcpListener {
        let Socket::Listener(listener) = self else { panic!("it is a {:?}", self.kind()) };
        listener
    }

    fn stream(&self) -> &TcpStream {
        match self {
            Socket::Dialled(stream) | Socket::Accepted(stream) => stream,
            _ => panic!("it is a {:?}", self.kind()),
        }
    }

    fn udp(&self) -> &UdpSocket {
        let Socket::Udp(socket) = self else { panic!("it is a {:?}", self.kind()) };
        socket
    }

    fn callback_udp(&self) -> &RecordedUdpSocket {
        let Socket::CallbackUdp(socket) = self else { panic!("it is a {:?}", self.kind()) };
        socket
    }
}
