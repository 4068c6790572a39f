//! A game gateway that speaks WebSocket over TLS. SIGHUP reloads its certificate, and SIGTERM stops it.
//!
//! The request's path names a room. The gateway sends each text message, of up to 1 MiB, to everyone in the
//! room, in the same order for all. It also sends everyone a numbered `tick K` message, `--tick-hz` times a
//! second.
//!
//! It drops a player who has 16 MiB of output queued, accepts no output for 10 s, or leaves a ping
//! unanswered for 30 s. When it stops, it sends close frames first.

mod player;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, process};

use clap::Parser;
use punctual::Pool;
use punctual::net::TcpServer;
use punctual_rustls::TlsServer;
use punctual_websocket::WsServer;

#[derive(Clone, Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:8443.
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// The certificate chain, as PEM.
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// Its private key, as PEM.
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// Ticks a second.
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    tick_hz: u32,
}

fn main() {
    if let Err(error) = serve(Args::parse()) {
        eprintln!("gateway: {error}");
        process::exit(1);
    }
}

fn serve(args: Args) -> io::Result<()> {
    let (tls, pool) = (TlsServer::new(tls_config(&args)?), Pool::builder().build()?);
    let player = player::Player::new(Instant::now(), args.tick_hz);
    let accepting = tls.clone();
    let server = TcpServer::bind(&args.listen)?
        .filter(move || accepting.accept())
        // A player who stops reading meets one of these. A room's players share each message.
        .send_limit(16 << 20)
        .send_timeout(Duration::from_secs(10))
        .serve(&pool, move || WsServer::new().accept(player.clone()))?;
    #[cfg(unix)]
    watch_signals(&pool, &server, tls, args)?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}

fn tls_config(args: &Args) -> io::Result<rustls::ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    punctual_rustls::with_pem_files(builder.with_no_client_auth(), &args.cert, &args.key)
}

#[cfg(unix)]
fn watch_signals(pool: &Pool, server: &TcpServer, tls: TlsServer, args: Args) -> io::Result<()> {
    use punctual::signal::{self, Signal};

    for signal in [Signal::Interrupt, Signal::Terminate] {
        let server = server.clone();
        let shut_down = move |_: &mut _| server.shutdown(Duration::from_secs(2));
        pool.pick().call(move |cx| signal::watch(cx, signal, shut_down))??;
    }
    let reload = move |cx: &mut _| {
        let (tls, args) = (tls.clone(), args.clone());
        let read = move || tls_config(&args).map(|config| tls.set_config(config));
        punctual::BlockingPool::shared().run(cx, read, |_, result| {
            if let Err(error) = result.and_then(|read| read) {
                eprintln!("gateway: keeping the old certificate: {error}");
            }
        });
    };
    pool.pick().call(move |cx| signal::watch(cx, Signal::Hangup, reload))?.map(drop)
}
