//! Joins each connection to one of its own upstream. Backpressure, half-closes and resets go end to end.

use std::io;

use clap::Parser;
use punctual::net::{
    CloseReason, Connection, ConnectionId, Session, TcpClient, TcpClientBuilder, TcpServer,
};
use punctual::{Context, Pool};

#[derive(Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:7000.
    addr: String,
    /// Where to connect, as host:port.
    upstream: String,
}

/// One side of a pair. Both are on the same loop.
enum Side {
    Client { upstream: TcpClientBuilder },
    Upstream { client: ConnectionId },
}

impl Session for Side {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        match self {
            Side::Client { upstream } => {
                conn.pause_reading();
                let client = conn.id();
                upstream.clone().connect(conn.context(), move || Side::Upstream { client });
            }
            Side::Upstream { client } => {
                // This fails if the client has gone meanwhile.
                if conn.join(*client).is_err() {
                    conn.abort();
                }
            }
        }
    }

    /// Neither side reads until the two are joined, and then the input is not the sessions'.
    fn on_data(&mut self, _: &mut Connection<'_>, _: &[u8]) -> usize {
        0
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        if let (Side::Upstream { client }, CloseReason::ConnectFailed(_)) = (self, &why) {
            client.with(cx, |client| client.close());
        }
        if !matches!(why, CloseReason::PeerClosed | CloseReason::Closed) {
            eprintln!("{why}");
        }
    }
}

fn main() -> io::Result<()> {
    let args = Args::parse();
    let (pool, upstream) = (Pool::builder().build()?, TcpClient::to(args.upstream));
    let server = TcpServer::bind(args.addr)?
        .serve(&pool, move || Side::Client { upstream: upstream.clone() })?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
