//! hyper on one loop, and on tokio's single-threaded runtime.

#[path = "../../../examples/hyper_hello/glue.rs"]
mod glue;

use std::convert::Infallible;
use std::net::TcpListener;

use anyhow::Result;
use hyper::rt;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use punctual::{EventLoop, task};

use super::echo::{CPU, cpu_each};
use crate::load::Message;
use crate::peers::echo::{Serve, accept_each};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, contender, target};

pub fn row() -> Row {
    let servers: [(&str, Serve); 2] = [("punctual", punctual), ("tokio", tokio)];
    Row {
        name: "hyper",
        size: 20_000,
        margin: Margin::Counted,
        contenders: servers
            .map(|(name, serve)| {
                contender(name, move |count| cpu_each(serve, 100, Message::Get, count))
            })
            .into(),
        targets: |row, results| {
            vec![target(
                "punctual ÷ tokio",
                results.ratio(row, ["punctual", "tokio"], CPU),
                AtMost(1.0),
            )]
        },
    }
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
    let listener = task::TcpListener::try_from(listener)?;
    EventLoop::new()?.block_on(async {
        loop {
            task::spawn(serve(glue::Io(listener.accept().await?.0), glue::Timer));
        }
    })?
}

fn tokio(listener: TcpListener) -> Result<()> {
    tokio_runtime()?
        .block_on(accept_each(listener, |stream| serve(TokioIo::new(stream), TokioTimer::new())))
}
