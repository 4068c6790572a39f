//! Sends each line to everyone who is connected, whichever loop they are on.
//!
//! A member who is silent for five minutes is asked whether they are still there, and is dropped
//! after five more.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use punctual::Pool;
use punctual::broadcast::{Publisher, WhenSlow};
use punctual::net::{AfterTimeout, Bytes, Connection, Framing, Session, TcpServer, TimeoutKind};

#[derive(Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:7000.
    addr: String,
}

const LINES: Framing = Framing::lines(64 << 10);
const SILENCE: Duration = Duration::from_secs(300);
/// A member who falls this many bytes behind is dropped.
const BACKLOG: usize = 32 << 20;

struct Member {
    room: Arc<Mutex<Publisher<Bytes>>>,
    was_asked: bool,
}

impl Session for Member {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        let channel = self.room.lock().unwrap().channel();
        channel.feed(conn, WhenSlow::Drop);
        conn.run_every(Duration::from_secs(60), move |_: &mut Self, conn| {
            conn.send(format!("* {} here\n", channel.subscribers()).as_bytes());
        });
    }

    fn on_data(&mut self, _: &mut Connection<'_>, line: &[u8]) -> usize {
        self.was_asked = false;
        if let Ok(framed) = LINES.encode(line) {
            self.room.lock().unwrap().send(framed);
        }
        line.len()
    }

    fn on_timeout(&mut self, conn: &mut Connection<'_>, kind: TimeoutKind) -> AfterTimeout {
        if kind != TimeoutKind::Receive || std::mem::replace(&mut self.was_asked, true) {
            return AfterTimeout::Close;
        }
        conn.send(b"* still there?\n");
        AfterTimeout::Wait
    }
}

fn main() -> io::Result<()> {
    let mut publisher = Publisher::with_limits(BACKLOG, 0);
    // A new member hears nothing that was said before.
    publisher.set_cached_keys(0);
    let room = Arc::new(Mutex::new(publisher));
    let pool = Pool::builder().build()?;
    let server = TcpServer::bind(Args::parse().addr)?
        .framing(LINES)
        .receive_timeout(SILENCE)
        .serve(&pool, move || Member { room: Arc::clone(&room), was_asked: false })?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
