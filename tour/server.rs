//! A loop that ticks while it serves a client.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use punctual::net::{Connection, Session, TcpServer};
use punctual::{Builder, Pool};

use crate::{COUNT, PERIOD};

const LINE: &[u8; 32] = b"a line of thirty-two bytes, all\n";
const WORK: Duration = Duration::from_micros(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Load {
    None,
    /// One line at a time, each answered, with pauses in which the loop sleeps.
    Requests,
    /// Lines as fast as the server takes them.
    Flood,
}

/// Takes one line a call, so the loop can fire a timer between any two.
struct Lines(Load);

impl Session for Lines {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return 0 };
        let started = Instant::now();
        while started.elapsed() < WORK {}
        if self.0 == Load::Requests {
            conn.send(&data[..=end]);
        }
        end + 1
    }
}

/// Returns how late each tick was, on the server's own loop.
pub(crate) fn ticks(options: Builder, load: Load) -> io::Result<Vec<Duration>> {
    let pool = Pool::builder().size(1).loop_options(options).build()?;
    let client = connect(&pool, load)?;

    let (report, reported) = mpsc::channel();
    let mut lateness = Vec::with_capacity(COUNT as usize);
    pool.pick().run_every(PERIOD, move |cx, tick| {
        lateness.push(tick.late);
        if lateness.len() == COUNT as usize {
            cx.cancel(tick.id);
            _ = report.send(std::mem::take(&mut lateness));
        }
    })?;
    drive(client, load, &reported)
}

/// Runs `measure` on a thread of its own while the server is under load.
pub(crate) fn beside(load: Load, measure: fn() -> Vec<Duration>) -> io::Result<Vec<Duration>> {
    let pool = Pool::new(1)?;
    let client = connect(&pool, load)?;

    let (report, reported) = mpsc::channel();
    thread::spawn(move || report.send(measure()));
    drive(client, load, &reported)
}

/// Starts the server, and returns its client.
fn connect(pool: &Pool, load: Load) -> io::Result<TcpStream> {
    let server = TcpServer::bind("127.0.0.1:0")?.serve(pool, move || Lines(load))?;
    TcpStream::connect(server.local_addr())
}

/// Keeps up the load until there is a report.
fn drive(
    mut client: TcpStream,
    load: Load,
    reported: &mpsc::Receiver<Vec<Duration>>,
) -> io::Result<Vec<Duration>> {
    let flood = LINE.repeat(2_048);
    loop {
        match load {
            Load::None => thread::sleep(100 * PERIOD),
            Load::Requests => {
                client.write_all(LINE)?;
                client.read_exact(&mut [0; LINE.len()])?;
                thread::sleep(Duration::from_micros(30));
            }
            Load::Flood => client.write_all(&flood)?,
        }
        if let Ok(lateness) = reported.try_recv() {
            return Ok(lateness);
        }
    }
}
