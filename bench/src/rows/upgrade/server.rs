//! The server's process. It answers each line or datagram with the session's count of them, and the same text.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use punctual::net::{
    Connection, Framing, Handover, Peer, Session, TcpServer, UdpServer, UdpSession,
};
use punctual::{EventLoop, Pool};
use serde::{Deserialize, Serialize};

use super::timers::Recorder;

/// A server that is neither replaced nor stopped in this time fails.
const LIFETIME: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub struct Options {
    /// Where one process finds the other.
    pub path: PathBuf,
    pub diagnoses: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Addresses {
    pub tcp: SocketAddr,
    pub udp: SocketAddr,
}

#[derive(Default)]
struct Count(u64);

impl Count {
    fn answer(&mut self, text: &[u8], end: &[u8]) -> Vec<u8> {
        self.0 += 1;
        [format!("{} ", self.0).as_bytes(), text, end].concat()
    }

    fn to_state(&self) -> Vec<u8> {
        self.0.to_le_bytes().to_vec()
    }

    fn from_state(state: &[u8]) -> io::Result<Count> {
        Ok(Count(u64::from_le_bytes(state.try_into().map_err(io::Error::other)?)))
    }
}

impl Session for Count {
    fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
        conn.send(&self.answer(line, b"\n"));
        line.len()
    }

    fn save(&self, _: &mut Connection<'_>) -> Option<Vec<u8>> {
        Some(self.to_state())
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        *self = Count::from_state(state)?;
        Ok(())
    }
}

impl UdpSession for Count {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        peer.send(&self.answer(data, b""));
    }

    fn save(&self, _: &mut Peer<'_>) -> Option<Vec<u8>> {
        Some(self.to_state())
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        *self = Count::from_state(state)?;
        Ok(())
    }
}

/// Prints its addresses once it serves. Prints its timers' record when it is replaced, or its input closes.
pub fn run(options: Options) -> Result<()> {
    let mut recorder = Recorder::default();
    let mut loop_options = EventLoop::builder();
    if options.diagnoses {
        loop_options = loop_options.diagnostics(recorder.diagnostics());
    }
    let pool = Pool::builder().loop_options(loop_options).build()?;
    for handle in pool.handles() {
        recorder.start_timer(handle)?;
    }
    let handover = serve(&pool, &options)?;

    let (replaced, ended) = mpsc::channel();
    let stopped = replaced.clone();
    thread::spawn(move || replaced.send(handover.wait()));
    thread::spawn(move || stopped.send(io::stdin().read_to_end(&mut Vec::new()).map(drop)));
    ended.recv_timeout(LIFETIME).context("the server was neither replaced nor stopped")??;
    pool.shutdown()?;
    println!("{}", serde_json::to_string(&recorder.finish())?);
    Ok(())
}

fn serve(pool: &Pool, options: &Options) -> Result<Handover> {
    let mut handover = Handover::at(&options.path)?;
    let tcp = handover
        .tcp("count", || TcpServer::bind("127.0.0.1:0"))?
        .framing(Framing::lines(4 << 20))
        .serve(pool, Count::default)?;
    let udp = handover.udp("count", || UdpServer::bind("127.0.0.1:0"))?;
    let udp = udp.serve(pool, Count::default)?;
    let tcp = tcp.local_addr().as_ip().context("the server has no IP address")?;
    let addresses = Addresses { tcp, udp: udp.local_addr() };
    let addresses = serde_json::to_string(&addresses)?;
    Ok(handover.start(move |result| match result {
        Ok(()) => println!("{addresses}"),
        Err(error) => eprintln!("{error}"),
    })?)
}
