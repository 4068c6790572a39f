//! A session that logs what happens to it, and does what a test tells it to.

use std::io::{ErrorKind, Read};
use std::net::TcpStream;
use std::sync::Arc;

use punctual::net::{
    CloseReason, Connection, ConnectionId, Session, TcpClient, TcpClientBuilder, TcpServer,
    TcpServerBuilder,
};
use punctual::{Context, EventLoop};

use crate::common::*;

type Hook = Arc<dyn Fn(&mut Connection<'_>) + Send + Sync>;
type DataHook = Arc<dyn Fn(&mut Connection<'_>, &[u8]) -> usize + Send + Sync>;

/// A session whose methods log their calls and then run a test's closures. Clones share their logs.
#[derive(Clone)]
pub(crate) struct Probe {
    pub(crate) events: Log<String>,
    pub(crate) ids: Log<ConnectionId>,
    /// The bytes that each call of `on_data` has used.
    pub(crate) used: Log<Vec<u8>>,
    open: Hook,
    data: DataHook,
    eof: Hook,
    shutdown: Hook,
}

impl Probe {
    pub(crate) fn new() -> Probe {
        Probe {
            events: Log::new(),
            ids: Log::new(),
            used: Log::new(),
            open: Arc::new(|_| ()),
            data: Arc::new(|_, data| data.len()),
            eof: Arc::new(|conn| conn.close_when_done()),
            shutdown: Arc::new(|conn| conn.close_when_done()),
        }
    }

    pub(crate) fn echo() -> Probe {
        Probe::new().data(|conn, data| {
            conn.send(data);
            data.len()
        })
    }

    pub(crate) fn open(self, f: impl Fn(&mut Connection<'_>) + Send + Sync + 'static) -> Probe {
        Probe { open: Arc::new(f), ..self }
    }

    pub(crate) fn data(
        self,
        f: impl Fn(&mut Connection<'_>, &[u8]) -> usize + Send + Sync + 'static,
    ) -> Probe {
        Probe { data: Arc::new(f), ..self }
    }

    pub(crate) fn eof(self, f: impl Fn(&mut Connection<'_>) + Send + Sync + 'static) -> Probe {
        Probe { eof: Arc::new(f), ..self }
    }

    pub(crate) fn shutdown(self, f: impl Fn(&mut Connection<'_>) + Send + Sync + 'static) -> Probe {
        Probe { shutdown: Arc::new(f), ..self }
    }

    pub(crate) fn maker(&self) -> impl Fn() -> Probe + Send + Sync + use<> {
        let probe = self.clone();
        move || probe.clone()
    }

    pub(crate) fn count(&self, event: &str) -> usize {
        self.events.entries().iter().filter(|it| it.starts_with(event)).count()
    }

    pub(crate) fn received(&self) -> Vec<u8> {
        self.used.entries().concat()
    }

    fn log(&self, event: &str) {
        self.events.push(event.to_owned());
    }
}

impl Session for Probe {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.ids.push(conn.id());
        self.log("open");
        (self.open)(conn);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let used = (self.data)(conn, data);
        self.used.push(data[..used.min(data.len())].to_vec());
        used
    }

    fn on_drain(&mut self, _: &mut Connection<'_>) {
        self.log("drain");
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        self.log("eof");
        (self.eof)(conn);
    }

    fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
        (self.shutdown)(conn);
    }

    fn on_leave(&mut self, conn: &mut Connection<'_>) {
        self.log(&format!("leave {}", conn.context().handle().name()));
    }

    fn on_arrive(&mut self, conn: &mut Connection<'_>) {
        self.log(&format!("arrive {}", conn.context().handle().name()));
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        match why {
            CloseReason::ConnectFailed(error) => {
                self.log(&format!("close ConnectFailed {:?}", error.kind()))
            }
            CloseReason::HandshakeFailed(error) => {
                self.log(&format!("close HandshakeFailed {:?}", error.kind()))
            }
            CloseReason::Error(_) => self.log("close Error"),
            _ => self.log(&format!("close {why:?}")),
        }
    }
}

/// A session that has the library's defaults for all but `on_data`.
pub(crate) struct OnData(pub(crate) fn(&mut Connection<'_>));

impl Session for OnData {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        (self.0)(conn);
        data.len()
    }
}

pub(crate) fn listen() -> TcpServerBuilder {
    TcpServer::bind("127.0.0.1:0").unwrap()
}

/// A server whose send buffers are so small that the system soon stops taking bytes.
pub(crate) fn listen_narrow() -> TcpServerBuilder {
    listen().send_buffer_size(64 << 10)
}

/// A client whose every attempt fails at once, before its socket has tried to connect.
pub(crate) fn failing_client() -> TcpClientBuilder {
    TcpClient::to("127.0.0.1:0").before_connect(|_, _| Err(std::io::Error::other("on purpose")))
}

pub(crate) fn connect(server: &TcpServer) -> TcpStream {
    let stream = TcpStream::connect(server.local_addr()).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

pub(crate) fn read_all(mut stream: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    stream.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Reads to the end, which must be a reset.
#[track_caller]
pub(crate) fn assert_reset(mut peer: &TcpStream) {
    let end = peer.read_to_end(&mut Vec::new()).err().map(|error| error.kind());
    assert_eq!(end, system_can_reset().then_some(ErrorKind::ConnectionReset));
}

/// Bytes in which any slip shows.
pub(crate) fn pattern(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

/// One open connection, on a loop that the test turns.
pub(crate) struct Rig {
    pub(crate) event_loop: EventLoop,
    pub(crate) server: TcpServer,
    pub(crate) probe: Probe,
    pub(crate) peer: TcpStream,
}

impl Rig {
    pub(crate) fn new(listener: TcpServerBuilder, probe: Probe) -> Rig {
        Rig::on(real_loop(), listener, probe)
    }

    pub(crate) fn on(mut event_loop: EventLoop, listener: TcpServerBuilder, probe: Probe) -> Rig {
        let server = listener.serve_local(&mut event_loop, probe.maker()).unwrap();
        let peer = connect(&server);
        wait_until(|| {
            turn(&mut event_loop);
            probe.count("open") == 1
        });
        Rig { event_loop, server, probe, peer }
    }

    pub(crate) fn conn<R>(&mut self, f: impl FnOnce(&mut Connection<'_>) -> R) -> R {
        self.probe.ids.entries()[0].with(&mut self.event_loop, f).expect("it has closed")
    }

    #[track_caller]
    pub(crate) fn until(&mut self, done: impl Fn(&Probe) -> bool) {
        run_until(&mut self.event_loop, || done(&self.probe));
    }

    /// Runs until the session is closed, and returns its events.
    #[track_caller]
    pub(crate) fn until_closed(&mut self) -> Vec<String> {
        self.until(|probe| probe.count("close") > 0);
        turns(&mut self.event_loop, 2);
        self.probe.events.entries()
    }

    /// Runs while the peer reads `len` bytes, or to the end. No virtual time passes.
    #[track_caller]
    pub(crate) fn peer_reads(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        self.peer.set_nonblocking(true).unwrap();
        wait_until(|| {
            turns(&mut self.event_loop, 2);
            match (&self.peer).take((len - bytes.len()) as u64).read_to_end(&mut bytes) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => false,
                result => result.map(|_| true).unwrap(),
            }
        });
        self.peer.set_nonblocking(false).unwrap();
        bytes
    }

    /// How many turns the loop takes while 20 ms pass. Two or so, unless it spins.
    pub(crate) fn turns_at_rest(&mut self) -> u64 {
        let before = self.event_loop.handle().stats().turns;
        run_for(&mut self.event_loop, 20 * MS);
        self.event_loop.handle().stats().turns - before
    }
}

/// More than the system's buffers take, with `listen_narrow`.
pub(crate) const LOTS: usize = 3 << 20;
pub(crate) const ALL: usize = usize::MAX;
