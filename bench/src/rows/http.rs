//! hyper on one loop, and on tokio's single-threaded runtime.

use std::convert::Infallible;
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hyper::rt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use punctual::{EventLoop, task};

use super::chain::{Chain, LONG_DELAYS, LONG_LINKS, Watches, none_early};
use super::echo::cpu_each;
use crate::load::{Load, Message};
use crate::peers::echo::{Serve, accept_each};
use crate::peers::{Scenario, chain_of_sleeps, tokio_runtime};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, target};

pub fn row() -> Row {
    let servers: [(&str, Serve); 2] = [("punctual", punctual), ("tokio", tokio)];
    Row {
        name: "hyper",
        about: "\
            hyper serves HTTP/1.1 on 100 kept-alive connections, with the header timeout on.",
        size: 20_000,
        margin: Margin::Counted,
        contenders: servers
            .map(|(name, serve)| {
                contender(name, move |count| cpu_each(serve, 100, Message::Get, count))
            })
            .into(),
        targets: |row, results| {
            let ratio = results.ratio(row, ["punctual", "tokio"], "instructions");
            vec![target("instructions: punctual ÷ tokio", ratio, AtMost(1.0))]
        },
    }
}

pub fn busy() -> Row {
    Row {
        name: "hyper-busy",
        about: "A task sleeps along the chain, while hyper serves 100 connections flat out.",
        size: LONG_LINKS,
        margin: Margin::Wide,
        contenders: ["punctual", "tokio"]
            .map(|name| contender(name, move |links| sleep_beside(name, links)))
            .into(),
        targets: |row, results| {
            let ratio = results.ratio(row, ["tokio", "punctual"], "p50 µs");
            vec![
                target("median lateness: tokio ÷ punctual", ratio, AtLeast(20.0)),
                none_early(row, results),
            ]
        },
    }
}

/// A task sleeps along the chain, while the clients ask for as much as they can get.
fn sleep_beside(name: &str, links: usize) -> Result<Sample> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (server, message, every) = (listener.local_addr()?, Message::Hammer, Duration::ZERO);
    let mut load =
        Load { server, connections: 0, message, sweeps: 1, every, certificate: None }.start()?;
    load.work()?;
    let chain = Chain::new(links, LONG_DELAYS, Watches::NONE)?;
    let first = chain.start().context("no timer")?;
    if name == "tokio" {
        tokio_runtime()?.block_on(async {
            tokio::spawn(accept_each(listener, |it| serve(TokioIo::new(it), TokioTimer::new())));
            chain_of_sleeps(first, &*chain, |when| tokio::time::sleep_until(when.into())).await;
        });
    } else {
        let mut event_loop = EventLoop::new()?;
        event_loop.spawn(accept(listener));
        event_loop.block_on(chain_of_sleeps(first, &*chain, task::sleep_until))?;
    }
    let busy = chain.stopwatch().cpu_percent();
    ensure!(busy > 50.0, "the loop was only {busy}% busy");
    chain.sample()
}

/// With a timer, hyper arms its header timeout for every request.
async fn serve(
    io: impl rt::Read + rt::Write + Unpin,
    timer: impl rt::Timer + Send + Sync + 'static,
) -> Result<()> {
    let hello = hyper::service::service_fn(|_| async {
        Ok::<_, Infallible>(hyper::Response::new("Hello!".to_owned()))
    });
    Ok(http1::Builder::new().timer(timer).serve_connection(io, hello).await?)
}

fn punctual(listener: TcpListener) -> Result<()> {
    EventLoop::new()?.block_on(accept(listener))?
}

async fn accept(listener: TcpListener) -> Result<()> {
    let listener = task::TcpListener::try_from(listener)?;
    loop {
        task::spawn(serve(listener.accept().await?.0, punctual::hyper::Timer));
    }
}

fn tokio(listener: TcpListener) -> Result<()> {
    tokio_runtime()?
        .block_on(accept_each(listener, |stream| serve(TokioIo::new(stream), TokioTimer::new())))
}
