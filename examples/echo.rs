//! Sends back whatever it receives. SIGINT or SIGTERM shuts it down gracefully.

use std::io;

use clap::Parser;
use punctual::Pool;
use punctual::net::{Connection, Session, TcpServer};
#[cfg(unix)]
use punctual::signal::{self, Signal};

#[derive(Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:7000.
    addr: String,
}

struct Echo;

impl Session for Echo {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        conn.send(data);
        // A peer that does not read is not read from either.
        if conn.is_backed_up() {
            conn.pause_reading();
        }
        data.len()
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        conn.resume_reading();
    }
}

fn main() -> io::Result<()> {
    let listener = TcpServer::bind(Args::parse().addr)?.max_connections(usize::MAX);
    let pool = Pool::builder().build()?;
    let server = listener.serve(&pool, || Echo)?;

    #[cfg(unix)]
    for signal in [Signal::Interrupt, Signal::Terminate] {
        let server = server.clone();
        let shut_down = move |_: &mut _| server.shutdown(std::time::Duration::from_secs(5));
        pool.pick().call(move |cx| signal::watch(cx, signal, shut_down))??;
    }

    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
