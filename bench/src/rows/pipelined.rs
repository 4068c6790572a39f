//! A server that answers pipelined requests one by one.

use std::net::TcpListener;

use anyhow::Result;
use punctual::EventLoop;
use punctual::net::{Connection, Session, TcpServer};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufStream};

use super::echo::{CPU, cpu_each};
use crate::load::{BATCH, Message};
use crate::peers::echo::{Serve, accept_each};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, contender, sample, target};

const EACH: &str = "CPU ns a request";

pub fn row() -> Row {
    let servers: [(&str, Serve); 2] = [("punctual", punctual), ("tokio", tokio)];
    let contenders = servers.map(|(name, serve)| {
        contender(name, move |requests| {
            let batches = cpu_each(serve, 1, Message::Lines, requests / BATCH)?;
            let cpu = batches.iter().find(|it| it.0 == CPU).map_or(f64::NAN, |it| it.1);
            Ok(sample([(EACH, cpu / BATCH as f64)]))
        })
    });
    Row {
        name: "pipelined",
        about: "\
            A peer writes 32 lines of 32 bytes, and then reads 32 replies. The session answers \
            each with its own `send`. tokio has a `BufStream`, which it flushes once a batch.",
        size: 96_000,
        margin: Margin::Counted,
        contenders: contenders.into(),
        targets: |row, results| {
            vec![target(
                "punctual ÷ tokio",
                results.ratio(row, ["punctual", "tokio"], EACH),
                AtMost(1.0),
            )]
        },
    }
}

fn punctual(listener: TcpListener) -> Result<()> {
    struct Lines;

    impl Session for Lines {
        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            // The search that tokio's `read_until` makes.
            let Some(end) = memchr::memchr(b'\n', data) else { return 0 };
            conn.send(&data[..=end]);
            end + 1
        }
    }

    let mut event_loop = EventLoop::new()?;
    TcpServer::adopt(listener).serve_local(&mut event_loop, || Lines)?;
    Ok(event_loop.run()?)
}

/// Flushes once for each batch: when it has no more input buffered.
fn tokio(listener: TcpListener) -> Result<()> {
    tokio_runtime()?.block_on(accept_each(listener, |stream| async {
        let (mut stream, mut line) = (BufStream::new(stream), Vec::new());
        loop {
            let mut buffered = stream.fill_buf().await?.len();
            if buffered == 0 {
                return Ok(());
            }
            while buffered > 0 {
                line.clear();
                buffered = buffered.saturating_sub(stream.read_until(b'\n', &mut line).await?);
                stream.write_all(&line).await?;
            }
            stream.flush().await?;
        }
    }))
}
