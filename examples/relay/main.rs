//! A live video relay: MPEG-TS in over UDP, and out over HTTP and paced UDP.
//!
//! ```sh
//! cargo run --release --all-features --example relay -- --input 127.0.0.1:5000 --http 127.0.0.1:8080
//! ffmpeg -re -f lavfi -i testsrc2 -g 50 -f mpegts udp://127.0.0.1:5000
//! ffplay http://127.0.0.1:8080/live.ts
//! ```
//!
//! `README.md`, beside this file, says which streams it takes and where a viewer starts.

mod chunk;
mod forward;
mod http;
mod ingest;
mod input;
mod rtp;
mod source;
#[cfg(test)]
mod tests;
mod ts;
mod viewer;

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU64;

use clap::Parser;
use punctual::broadcast::Publisher;
use punctual::net::TcpServer;
use punctual::{EventLoop, Pool};

use crate::forward::Forward;
use crate::ingest::Ingest;
use crate::input::Interface;
use crate::viewer::Viewer;

#[derive(Parser)]
struct Args {
    /// Where to receive MPEG-TS over UDP, bare or in RTP. A multicast group is joined.
    #[arg(long, value_name = "ADDR")]
    input: String,

    /// Where to join the group: an interface's address for IPv4, or its index for IPv6.
    #[arg(long, value_name = "ADDR_OR_INDEX")]
    interface: Option<Interface>,

    /// The one sender to take the group from.
    #[arg(long, value_name = "IP")]
    source: Option<IpAddr>,

    /// Where to serve GET /live.ts.
    #[arg(long, value_name = "ADDR")]
    http: String,

    /// Where to forward each datagram, unchanged. May be repeated.
    #[arg(long, value_name = "ADDR")]
    udp_out: Vec<SocketAddr>,

    /// Paces what is forwarded. Without it, datagrams go on as they come.
    #[arg(long, value_name = "BITS_PER_SECOND")]
    rate: Option<NonZeroU64>,
}

fn main() -> io::Result<()> {
    let args = Args::parse();

    // This thread receives and paces, so that no number of viewers can make that late.
    let mut event_loop = EventLoop::new()?;
    let input = input::open(&mut event_loop, &args.input, args.interface, args.source)?;
    let forward = Forward::new(&mut event_loop, &args.udp_out, args.rate)?;
    let publisher = Publisher::new();
    let channel = publisher.channel();
    let ingest = Ingest::new(publisher);
    input.receive(&mut event_loop, move |cx, _, datagram| {
        forward.send(cx, datagram.data);
        ingest.take(cx, datagram.route.peer, datagram.data);
    })?;

    let pool = Pool::builder().build()?;
    let server = TcpServer::bind(args.http)?.input_limit(http::LONGEST_REQUEST);
    let server = server.serve(&pool, move || Viewer::new(channel.clone()))?;

    println!("listening on udp://{} http://{}/live.ts", input.local_addr(), server.local_addr());
    event_loop.run()
}
