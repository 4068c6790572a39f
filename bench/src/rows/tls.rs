//! An echo server over TLS: its CPU, its memory, and its timers while clients make handshakes.

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use punctual::EventLoop;
use punctual::net::{Connection, Session, TcpServer};
use punctual_rustls::TlsServer;
use rustls::ServerConfig;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

use super::chain::{Chain, LONG_DELAYS, LONG_LINKS, Watches, none_early};
use super::echo::{cpu_against, memory_each, start};
use crate::load::{Load, Message};
use crate::measure::process_cpu;
use crate::peers::echo::accept_each;
use crate::peers::{Scenario, chain_of_sleeps, punctual_on, tokio_runtime};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, no_targets, sample, target};
use crate::tls;

const PEER: &str = "tokio-rustls";
const PLAIN: &str = "punctual without TLS";
const RATE: &str = "handshakes a CPU second";
/// 500 visits a second, which keeps most of a core signing.
const STORM: Message = Message::Storm(16, Duration::from_millis(32));

static OPENED: AtomicUsize = AtomicUsize::new(0);

type Serve = fn(TcpListener, Arc<ServerConfig>) -> Result<()>;

const SERVERS: [(&str, Serve); 2] = [
    ("punctual", |listener, config| Ok(punctual(listener, Some(config))?.run()?)),
    (PEER, |listener, config| tokio_runtime()?.block_on(tokio(listener, config))),
];

pub const ABOUT_SMALL: &str = "The *echo-100x64* row, over TLS.";
pub const ABOUT_LARGE: &str = "The *echo-100x16k* row, over TLS.";

pub fn echo(name: &'static str, about: &'static str, bytes: usize) -> Row {
    let contenders = SERVERS.map(|(name, serve)| {
        contender(name, move |trips| {
            let (config, certificate) = tls::server()?;
            let server = start(move |listener| serve(listener, config))?;
            cpu_against(server, Some(certificate), 100, Message::Echo(bytes), trips)
        })
    });
    Row {
        name,
        about,
        size: if bytes > 1_000 { 4_000 } else { 20_000 },
        margin: Margin::Close,
        contenders: contenders.into(),
        targets: no_targets,
    }
}

pub fn idle_connections() -> Row {
    let contenders = SERVERS.map(|(name, serve)| {
        contender(name, move |count| {
            let (config, certificate) = tls::server()?;
            memory_each(move |listener| serve(listener, config), Some(certificate), count)
        })
    });
    Row {
        name: "tls-connections",
        about: "\
            Resident memory for each of 2,000 idle TLS connections, after a 32 KiB exchange.",
        size: 2_000,
        margin: Margin::Wide,
        contenders: contenders.into(),
        targets: |row, results| {
            let ratio = results.ratio(row, ["punctual", PEER], "bytes");
            vec![target("bytes: punctual ÷ tokio-rustls", ratio, AtMost(1.0))]
        },
    }
}

pub fn storm() -> Row {
    let contenders =
        ["punctual", PLAIN, PEER].map(|name| contender(name, move |links| weather(name, links)));
    Row {
        name: "handshake-storm",
        about: "\
            A chain of 2,000, while clients make 500 full TLS handshakes a second. The threads \
            that sign share the loop's core. CPU % is the loop's, and the last figure counts \
            every thread's.",
        size: 2 * LONG_LINKS,
        margin: Margin::Wide,
        contenders: contenders.into(),
        targets: |row, results| {
            let late = results.ratio(row, ["punctual", PLAIN], "p90 µs");
            let rate = results.ratio(row, ["punctual", PEER], RATE);
            vec![
                target("p90: with TLS ÷ without", late, AtMost(2.0)),
                target(&format!("{RATE}: punctual ÷ tokio-rustls"), rate, AtLeast(0.85)),
                none_early(row, results),
            ]
        },
    }
}

/// The loop has the second core, and the clients the first. The threads that sign start from
/// the loop's, and so share its core, as they do on a server with a loop on each.
fn weather(name: &str, links: usize) -> Result<Sample> {
    let (listener, (config, certificate)) = (TcpListener::bind("127.0.0.1:0")?, tls::server()?);
    let (server, certificate) = (listener.local_addr()?, (name != PLAIN).then_some(certificate));
    let load = Load {
        server,
        connections: 0,
        message: STORM,
        sweeps: 1,
        every: Duration::ZERO,
        certificate,
    };
    let (mut load, config) = (load.start()?, (name != PLAIN).then_some(config));
    load.work()?;
    let (before, chain) = (process_cpu(), Chain::new(links, LONG_DELAYS, Watches::NONE)?);
    match config {
        Some(config) if name == PEER => tokio_runtime()?.block_on(async {
            let first = chain.start().context("no timer")?;
            tokio::spawn(tokio(listener, config));
            chain_of_sleeps(first, &*chain, |when| tokio::time::sleep_until(when.into())).await;
            anyhow::Ok(())
        })?,
        config => punctual_on(punctual(listener, config)?, Rc::clone(&chain))?,
    }
    let (opened, cpu) = (OPENED.load(Relaxed), process_cpu() - before);
    let each_second = 1e9 / chain.stopwatch().nanos_each(opened);
    ensure!(each_second > 100.0, "only {opened} connections opened");
    let rates =
        sample([("handshakes a second", each_second), (RATE, opened as f64 / cpu.as_secs_f64())]);
    Ok([chain.sample()?, rates].concat())
}

fn punctual(listener: TcpListener, config: Option<Arc<ServerConfig>>) -> Result<EventLoop> {
    struct Echo;

    impl Session for Echo {
        fn on_open(&mut self, _: &mut Connection<'_>) {
            OPENED.fetch_add(1, Relaxed);
        }

        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            conn.send(data);
            data.len()
        }
    }

    let (mut event_loop, mut builder) = (EventLoop::new()?, TcpServer::adopt(listener));
    if let Some(tls) = config.map(TlsServer::new) {
        builder = builder.filter(move || tls.accept());
    }
    builder.serve_local(&mut event_loop, || Echo)?;
    Ok(event_loop)
}

/// It reads from rustls's own buffer, so an idle task holds none.
async fn tokio(listener: TcpListener, config: Arc<ServerConfig>) -> Result<()> {
    let serve = move |socket| {
        let acceptor = TlsAcceptor::from(Arc::clone(&config));
        async move {
            let mut stream = acceptor.accept(socket).await?;
            OPENED.fetch_add(1, Relaxed);
            loop {
                let message = stream.fill_buf().await?.to_vec();
                if message.is_empty() {
                    return Ok(());
                }
                stream.consume(message.len());
                stream.write_all(&message).await?;
                stream.flush().await?;
            }
        }
    };
    accept_each(listener, serve).await
}
