//! A generation of the server, and a folder for its sockets.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, io};

use punctual::Pool;
use punctual::net::{
    CloseReason, Framing, Handover, TcpServer, TcpServerBuilder, UdpServer, UdpServerBuilder,
};

use crate::client::{Client, UdpPeer};
use crate::common::{PATIENCE, pool};
use crate::probe::{Event, Probe, key_of};

/// A new folder, which is removed when this is dropped.
pub(crate) struct Folder(PathBuf);

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) loops: usize,
    pub(crate) grace: Duration,
    pub(crate) tcp: fn(TcpServerBuilder) -> TcpServerBuilder,
    pub(crate) udp: fn(UdpServerBuilder) -> UdpServerBuilder,
}

pub(crate) struct Generation {
    pub(crate) tcp: TcpServer,
    pub(crate) udp: UdpServer,
    pub(crate) handover: Handover,
    pub(crate) events: Receiver<Event>,
    reported: Receiver<Result<(), String>>,
    #[cfg_attr(
        any(not(target_os = "linux"), punctual_portable),
        expect(dead_code, reason = "it only keeps the loops running")
    )]
    pub(crate) pool: Pool,
}

impl Folder {
    pub(crate) fn new() -> Folder {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name =
            format!("handover-{}-{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed));
        let path = std::env::temp_dir().join(name);
        fs::create_dir_all(&path).unwrap();
        Folder(path)
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn path(&self) -> PathBuf {
        self.file("handover")
    }

    /// Starts a generation with the default options, and waits until it is serving.
    pub(crate) fn start(&self, generation: u8) -> Generation {
        self.start_with(generation, Options::default())
    }

    pub(crate) fn start_with(&self, generation: u8, options: Options) -> Generation {
        let started = Generation::begin(&self.path(), generation, options).unwrap();
        started.report().unwrap();
        started
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.0);
    }
}

impl Default for Options {
    fn default() -> Options {
        Options { loops: 2, grace: Duration::MAX, tcp: |it| it, udp: |it| it }
    }
}

impl Generation {
    pub(crate) fn begin(path: &Path, generation: u8, options: Options) -> io::Result<Generation> {
        let pool = pool(options.loops);
        let (tell, events) = mpsc::channel();
        let probe = move || Probe::new(generation, tell.clone());
        let mut handover = Handover::at(path)?;
        let tcp = handover.tcp("probe", || TcpServer::bind("127.0.0.1:0"))?;
        let tcp =
            (options.tcp)(tcp.framing(Framing::lines(1 << 20))).serve(&pool, probe.clone())?;
        let udp = handover.udp("probe", || UdpServer::bind("127.0.0.1:0"))?;
        let udp =
            (options.udp)(udp.key_by(|datagram| key_of(datagram.data))).serve(&pool, probe)?;
        let (report, reported) = mpsc::channel();
        let report = move |result: Result<(), &io::Error>| {
            _ = report.send(result.map_err(ToString::to_string));
        };
        let handover = handover.grace(options.grace).start(report)?;
        Ok(Generation { tcp, udp, handover, events, reported, pool })
    }

    /// Waits until it has taken over, or has failed to.
    pub(crate) fn report(&self) -> Result<(), String> {
        self.reported.recv_timeout(PATIENCE).unwrap()
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.tcp.local_addr().as_ip().unwrap()
    }

    /// Connects a client, and waits until this generation has its session.
    pub(crate) fn client(&self) -> Client {
        let mut client = Client::connect(self.address());
        client.ask("hello");
        client
    }

    pub(crate) fn peer(&self, key: impl ToString) -> UdpPeer {
        let mut peer = UdpPeer::new(self.udp.local_addr(), key);
        peer.ask("hello");
        peer
    }

    /// Returns what `pick` makes of the first event that it wants.
    pub(crate) fn event<T>(&self, mut pick: impl FnMut(Event) -> Option<T>) -> T {
        loop {
            if let Some(picked) = pick(self.events.recv_timeout(PATIENCE).unwrap()) {
                return picked;
            }
        }
    }

    pub(crate) fn next_close(&self) -> CloseReason {
        self.event(|event| match event {
            Event::Closed(why) => Some(why),
            _ => None,
        })
    }

    /// Passes over the sessions that were made only to try a state.
    pub(crate) fn next_real_close(&self) -> CloseReason {
        self.event(|event| match event {
            Event::Closed(CloseReason::HandedOver) => None,
            Event::Closed(why) => Some(why),
            _ => None,
        })
    }

    /// Waits until the generation has no more to do, as a process would before it exits.
    pub(crate) fn wait(&self) -> io::Result<()> {
        let (done, waited) = mpsc::channel();
        let handover = self.handover.clone();
        std::thread::spawn(move || done.send(handover.wait()));
        waited.recv_timeout(PATIENCE).expect("the generation is still at work")
    }

    pub(crate) fn exit(self) {
        self.wait().unwrap();
    }
}
