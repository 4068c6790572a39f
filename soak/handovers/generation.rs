//! What one process of an upgradable program has.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{io, thread};

use fastrand::Rng;
use punctual::Pool;
use punctual::net::{Handover, TcpServer, UdpServer};

use super::echo;
use crate::counting;
use crate::round::{PATIENCE, Round};

pub(super) struct Generation {
    tcp: TcpServer,
    udp: UdpServer,
    handover: Handover,
    reported: Receiver<Result<(), String>>,
    pool: Pool,
}

impl Generation {
    /// Begins to take over from the generation at `path`, if any. One that `refuses` restores no session.
    pub(super) fn start(round: &Round, path: &Path, refuses: bool, random: &mut Rng) -> Generation {
        let pool = Pool::new(random.usize(1..=3)).unwrap();
        let round = round.on((&pool).into());
        let mut handover = Handover::at(path).unwrap();
        let tcp = handover.tcp("echo", || TcpServer::bind("127.0.0.1:0")).unwrap();
        let tcp = echo::serve(&round, tcp, refuses);
        let udp = handover.udp("counting", || UdpServer::bind("127.0.0.1:0")).unwrap();
        let udp = counting::serve(&round, udp, refuses);
        let (tell, reported) = mpsc::channel();
        let report = move |result: Result<(), &io::Error>| {
            tell.send(result.map_err(ToString::to_string)).unwrap();
        };
        let handover = handover.grace(Duration::MAX).start(report).unwrap();
        Generation { tcp, udp, handover, reported, pool }
    }

    /// Waits until it has taken over, or has failed to.
    pub(super) fn report(&self) -> Result<(), String> {
        self.reported.recv_timeout(PATIENCE).expect("a handover hung")
    }

    /// Those of the TCP and the UDP server.
    pub(super) fn addresses(&self) -> (SocketAddr, SocketAddr) {
        (self.tcp.local_addr().as_ip().unwrap(), self.udp.local_addr())
    }

    pub(super) fn shut_down(self) {
        self.tcp.shutdown(PATIENCE);
        self.udp.shutdown();
        self.exit().unwrap();
    }

    /// Waits until its servers are done, and then ends its loops.
    pub(super) fn exit(self) -> io::Result<()> {
        let (tell, waited) = mpsc::channel();
        let handover = self.handover.clone();
        thread::spawn(move || tell.send(handover.wait()));
        let Ok(result) = waited.recv_timeout(PATIENCE) else {
            panic!("a generation never ended: {:?}, {:?}", self.tcp.stats(), self.udp.stats());
        };
        self.pool.shutdown().unwrap();
        result
    }
}
