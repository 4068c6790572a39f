//! The clients of the network rows. They run in a process of their own, so that the server's CPU,
//! memory and instructions are counted alone.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use serde::{Deserialize, Serialize};

use crate::measure::{Core, pin_to};
use crate::{tls, websocket};

/// In each sweep, writes a message to every connection and then reads every reply.
#[derive(Serialize, Deserialize)]
pub struct Load {
    pub server: SocketAddr,
    pub connections: usize,
    pub message: Message,
    pub sweeps: usize,
    /// From the start of one sweep to the start of the next. Zero for no pause.
    pub every: Duration,
    /// The server's, if it speaks TLS.
    pub certificate: Option<Vec<u8>>,
}

trait Stream: Read + Write {}

impl<S: Read + Write> Stream for S {}

struct Target {
    server: SocketAddr,
    tls: Option<Arc<ClientConfig>>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Message {
    /// This many bytes, which come back.
    Echo(usize),
    /// An HTTP request, whose reply ends in "!".
    Get,
    /// Starts a thread that sweeps 100 connections with `Get` until the load is dropped.
    Hammer,
    /// A [`BATCH`] of lines of 32 bytes, which come back.
    Lines,
    /// 64 bytes, which come back, on a new connection that is then closed.
    Visit,
    /// Starts this many threads, which each make a `Visit` this often until the load is dropped.
    Storm(usize, Duration),
    /// A WebSocket message of this many bytes, which comes back. Each connection sends one as it opens, too.
    WsEcho(usize),
    /// Nothing is sent, and a WebSocket message of this many bytes arrives.
    WsListen(usize),
    /// Starts a thread that makes one `WsEcho` after another until the load is dropped.
    WsFlood(usize),
}

pub const BATCH: usize = 32;

/// A load that has connected. It is held at each end of its work, so the server can be measured.
pub struct Running {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Load {
    pub fn start(&self) -> Result<Running> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--load", &serde_json::to_string(self)?]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().context("no output")?);
        let mut running = Running { child, output };
        running.reach_hold()?;
        Ok(running)
    }
}

impl Running {
    /// Lets it do its work, and returns what it reports.
    pub fn work(&mut self) -> Result<String> {
        writeln!(self.child.stdin.as_ref().context("no input")?)?;
        self.reach_hold()
    }

    fn reach_hold(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the load failed");
        Ok(line)
    }
}

impl Drop for Running {
    /// Waiting closes its input, which ends it.
    fn drop(&mut self) {
        _ = self.child.wait();
    }
}

fn hold(report: &str) -> Result<()> {
    println!("{report}");
    io::stdin().read_line(&mut String::new())?;
    Ok(())
}

pub fn run(Load { server, connections, message, sweeps, every, certificate }: Load) -> Result<()> {
    // A paced load leaves both cores to the server.
    if every.is_zero() {
        pin_to(Core::First)?;
    }
    let target = Arc::new(Target { server, tls: certificate.map(tls::client).transpose()? });
    let connect = |_| {
        let mut streams = [target.connect()?];
        if let Message::WsEcho(_) | Message::WsListen(_) = message {
            websocket::upgrade(&mut streams[0])?;
        }
        // One exchange shows that it has been accepted.
        let greeting = match message {
            Message::Echo(_) => Message::Echo(1),
            Message::WsListen(_) => return Ok(streams),
            _ => message,
        };
        target.sweep(&mut streams, greeting).map(|()| streams)
    };
    let mut streams = (0..connections).map(connect).collect::<Result<Vec<_>>>()?.into_flattened();
    hold("connected")?;
    let start = Instant::now();
    for done in 0..sweeps as u32 {
        thread::sleep((every * done).saturating_sub(start.elapsed()));
        target.sweep(&mut streams, message)?;
    }
    hold("done")
}

impl Target {
    fn connect(&self) -> Result<Box<dyn Stream>> {
        let stream = TcpStream::connect(self.server)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        let Some(config) = self.tls.clone() else { return Ok(Box::new(stream)) };
        Ok(Box::new(StreamOwned::new(
            ClientConnection::new(config, tls::NAME.try_into()?)?,
            stream,
        )))
    }

    fn sweep(self: &Arc<Self>, streams: &mut [Box<dyn Stream>], message: Message) -> Result<()> {
        let mut bytes = match message {
            Message::Visit => return self.sweep(&mut [self.connect()?], Message::Echo(64)),
            Message::Storm(threads, period) => {
                (0..threads).for_each(|number| Arc::clone(self).storm(period, number as u64));
                return Ok(());
            }
            Message::Hammer => {
                let this = Arc::clone(self);
                thread::spawn(move || -> Result<()> {
                    let mut streams =
                        (0..100).map(|_| this.connect()).collect::<Result<Vec<_>>>()?;
                    loop {
                        this.sweep(&mut streams, Message::Get)?;
                    }
                });
                return Ok(());
            }
            Message::WsFlood(len) => {
                let this = Arc::clone(self);
                thread::spawn(move || -> Result<()> {
                    let mut streams = [this.connect()?];
                    websocket::upgrade(&mut streams[0])?;
                    loop {
                        this.sweep(&mut streams, Message::WsEcho(len))?;
                    }
                });
                return Ok(());
            }
            Message::WsEcho(len) => {
                websocket::send(streams, len)?;
                return websocket::receive(streams, len);
            }
            Message::WsListen(len) => return websocket::receive(streams, len),
            Message::Lines => [&[7; 31][..], b"\n"].concat().repeat(BATCH),
            Message::Echo(len) => vec![7; len],
            Message::Get => b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n".to_vec(),
        };
        streams.iter_mut().try_for_each(|stream| stream.write_all(&bytes))?;
        for stream in streams {
            if let Message::Echo(_) | Message::Lines = message {
                let last = bytes[bytes.len() - 1];
                stream.read_exact(&mut bytes)?;
                ensure!(bytes[0] == 7 && bytes.ends_with(&[last]), "the reply is not the message");
            } else {
                let mut reply = [0; 256];
                let len = stream.read(&mut reply)?;
                ensure!(reply[..len].ends_with(b"!"), "the reply did not come whole");
            }
        }
        Ok(())
    }

    /// Visits come at random moments, `period` apart on average, or as fast as they are served.
    fn storm(self: Arc<Self>, period: Duration, seed: u64) {
        let (mut due, mut random) = (Instant::now(), fastrand::Rng::with_seed(seed));
        thread::spawn(move || {
            while self.sweep(&mut [], Message::Visit).is_ok() {
                due += period.mul_f64(2.0 * random.f64());
                thread::sleep(due - Instant::now());
            }
        });
    }
}
