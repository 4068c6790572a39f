//! The library on one simulated host, and on another a peer that sends whatever bytes it is told to.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use punctual::Context;
use punctual::net::{
    CloseReason, Connection, ConnectionId, Session, TcpClient, TcpServer, TcpServerBuilder,
};
use punctual::sim::{Host, Simulation};
use punctual_websocket::{WsClient, WsServer};

use crate::probe::Probe;
use crate::wire::{self, Frame, REQUEST};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Long enough for megabytes to be sent and answered, and far less than any timeout.
pub(crate) const MOMENT: Duration = Duration::from_millis(200);

pub(crate) struct Rig {
    pub(crate) sim: Simulation,
    /// The library's host.
    pub(crate) host: Host,
    pub(crate) probe: Probe,
    peer_host: Host,
    peer: Peer,
}

#[derive(Clone, Default)]
struct Peer(Rc<RefCell<Heard>>);

#[derive(Default)]
struct Heard {
    id: Option<ConnectionId>,
    bytes: Vec<u8>,
    has_ended: bool,
}

impl Session for Peer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        *self.0.borrow_mut() = Heard { id: Some(conn.id()), ..Heard::default() };
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        self.0.borrow_mut().bytes.extend(data);
        data.len()
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        self.0.borrow_mut().has_ended = true;
    }
}

impl Rig {
    /// A server with the default settings, whose peer has upgraded.
    pub(crate) fn open(probe: Probe) -> Rig {
        Rig::server(WsServer::new(), probe).upgraded()
    }

    /// A server whose peer has connected, and has sent nothing.
    pub(crate) fn server(settings: WsServer, probe: Probe) -> Rig {
        Rig::server_with(|builder| builder, settings, probe)
    }

    pub(crate) fn server_with(
        tcp: fn(TcpServerBuilder) -> TcpServerBuilder,
        settings: WsServer,
        probe: Probe,
    ) -> Rig {
        Rig::server_in(Simulation::new(1), tcp, settings, probe)
    }

    pub(crate) fn server_in(
        mut sim: Simulation,
        tcp: fn(TcpServerBuilder) -> TcpServerBuilder,
        settings: WsServer,
        probe: Probe,
    ) -> Rig {
        let session = probe.clone();
        let serve = move |cx: &mut Context| {
            let session = session.clone();
            let make = move || settings.accept(session.clone());
            let server = tcp(TcpServer::bind("0.0.0.0:80")?).serve_local(cx, make)?;
            cx.storage().insert(server);
            // Its loops are there to be moved to.
            punctual::Pool::new(2)
        };
        let host = sim.host("server").start(serve).unwrap();
        let peer_host = sim.host("peer").start(|_| Ok(())).unwrap();
        let mut rig = Rig { sim, host, probe, peer_host, peer: Peer::default() };
        rig.connect_another();
        rig
    }

    /// A client that has sent its request.
    pub(crate) fn client(settings: WsClient, probe: Probe) -> Rig {
        let mut sim = Simulation::new(1);
        let peer = Peer::default();
        let session = peer.clone();
        let serve = move |cx: &mut Context| {
            let session = session.clone();
            TcpServer::bind("0.0.0.0:80")?.serve_local(cx, move || session.clone())
        };
        let peer_host = sim.host("peer").start(serve).unwrap();
        let host = sim.host("client").start(|_| Ok(())).unwrap();
        let session = probe.clone();
        let make = move || settings.connect(session.clone());
        sim.call(host, |cx| TcpClient::to("peer:80").connect(cx, make)).unwrap();
        let mut rig = Rig { sim, host, probe, peer_host, peer };
        rig.run(MOMENT);
        rig
    }

    /// From now on, the peer is a new connection. The old one stays.
    pub(crate) fn connect_another(&mut self) {
        self.peer = Peer::default();
        let session = self.peer.clone();
        let make = move || session.clone();
        self.sim.call(self.peer_host, |cx| TcpClient::to("server:80").connect(cx, make)).unwrap();
        self.run(MOMENT);
    }

    pub(crate) fn upgraded(mut self) -> Rig {
        self.upgrade();
        self
    }

    pub(crate) fn upgrade(&mut self) {
        self.send_raw(REQUEST);
        let head = self.take_head();
        assert!(head.starts_with("HTTP/1.1 101 "), "{head}");
    }

    pub(crate) fn run(&mut self, time: Duration) {
        self.sim.run_for(time).unwrap();
    }

    /// Runs `f` on the peer's connection, and lets no time pass.
    pub(crate) fn peer(&mut self, f: impl FnOnce(&mut Connection<'_>)) {
        let id = self.peer.0.borrow().id.expect("the peer has not connected");
        self.sim.call(self.peer_host, |cx| id.with(cx, f)).unwrap().expect("the peer has closed");
    }

    pub(crate) fn send_raw(&mut self, bytes: impl AsRef<[u8]>) {
        self.peer(|conn| _ = conn.send(bytes.as_ref()));
        self.run(MOMENT);
    }

    /// Sends the frames as a client would, in one write.
    pub(crate) fn send(&mut self, frames: impl IntoIterator<Item = Frame>) {
        self.send_raw(frames.into_iter().flat_map(|frame| frame.masked()).collect::<Vec<_>>());
    }

    pub(crate) fn take_bytes(&mut self) -> Vec<u8> {
        mem::take(&mut self.peer.0.borrow_mut().bytes)
    }

    /// Takes an HTTP head from the front of what the peer has received.
    pub(crate) fn take_head(&mut self) -> String {
        let bytes = &mut self.peer.0.borrow_mut().bytes;
        let end = bytes.windows(4).position(|it| it == b"\r\n\r\n").expect("there is no head");
        String::from_utf8(bytes.drain(..end + 4).collect()).unwrap()
    }

    /// Takes a server's frames.
    pub(crate) fn take_frames(&mut self) -> Vec<Frame> {
        let (frames, keys): (_, Vec<_>) = wire::parse(&self.take_bytes()).into_iter().unzip();
        assert!(keys.iter().all(Vec::is_empty), "a server's frame was masked");
        frames
    }

    pub(crate) fn has_peer_ended(&self) -> bool {
        self.peer.0.borrow().has_ended
    }
}
