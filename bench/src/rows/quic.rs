//! One QUIC stream from one core to the other, with the same runtime at both ends.

use std::net::UdpSocket;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use futures_lite::future::or;
use punctual::{EventLoop, task};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{ClientConfig, Endpoint, EndpointConfig, Runtime, ServerConfig, TokioRuntime};

use super::chain::{Chain, LONG_DELAYS, Watches};
use crate::measure::{Core, process_cpu, spawn_on};
use crate::peers::{Scenario, chain_of_sleeps, tokio_runtime};
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};
use crate::tls;

const CPU: &str = "CPU ns a byte";
const CHUNK: usize = 100_000;
/// The chain is short, so that it ends before the stream does.
const LINKS: usize = 200;

#[derive(Clone, Copy)]
enum On {
    Punctual,
    Tokio,
}

pub fn row() -> Row {
    Row {
        name: "quic",
        about: "\
            quinn sends 1.5 GB over one stream, from one core to the other, with the same \
            runtime at both ends. CPU for a byte counts both. A chain of 200 runs at the \
            receiver meanwhile.",
        size: 1_500_000_000,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", |bytes| measure(On::Punctual, bytes)),
            contender("tokio", |bytes| measure(On::Tokio, bytes)),
        ],
        targets: |row, results| {
            vec![target(
                "punctual ÷ tokio",
                results.ratio(row, ["punctual", "tokio"], CPU),
                AtMost(1.0),
            )]
        },
    }
}

impl On {
    /// Runs `main` as a task of a new runtime on this thread, and `chain` beside it.
    fn run<F>(
        self,
        chain: Option<Rc<Chain>>,
        main: impl FnOnce(Arc<dyn Runtime>) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let tick = async {
            if let Some((first, chain)) = chain.and_then(|it| Some((it.start()?, it))) {
                match self {
                    On::Punctual => chain_of_sleeps(first, &*chain, task::sleep_until).await,
                    On::Tokio => {
                        chain_of_sleeps(first, &*chain, |it| tokio::time::sleep_until(it.into()))
                            .await
                    }
                }
            }
            std::future::pending().await
        };
        match self {
            On::Punctual => {
                let mut event_loop = EventLoop::new()?;
                let main = main(punctual_quinn::runtime(event_loop.handle()));
                event_loop.block_on(or(async { task::spawn(main).await? }, tick))?
            }
            On::Tokio => {
                let main = main(Arc::new(TokioRuntime));
                tokio_runtime()?.block_on(or(async { tokio::spawn(main).await? }, tick))
            }
        }
    }
}

/// The chain runs at the receiver.
fn measure(on: On, bytes: usize) -> Result<Sample> {
    let (server, certificate) = tls::server()?;
    let client =
        ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls::client(certificate)?)?));
    let server = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(server)?));
    let (ours, theirs) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
    let (address, before) = (ours.local_addr()?, process_cpu());
    let send = move |runtime| async move {
        let endpoint = Endpoint::new(EndpointConfig::default(), None, theirs, runtime)?;
        let connection = endpoint.connect_with(client, address, tls::NAME)?.await?;
        let (mut stream, chunk) =
            (connection.open_uni().await?, punctual::net::Bytes::from(vec![7; CHUNK]));
        for _ in 0..bytes / CHUNK {
            stream.write_chunk(chunk.clone()).await?;
        }
        stream.finish()?;
        connection.closed().await;
        Ok(())
    };
    spawn_on(Core::First, move || on.run(None, send))?;
    let chain = Chain::new(LINKS, LONG_DELAYS, Watches::NONE)?;
    on.run(Some(Rc::clone(&chain)), |runtime| async move {
        let endpoint = Endpoint::new(EndpointConfig::default(), Some(server), ours, runtime)?;
        let connection = endpoint.accept().await.context("nobody called")?.await?;
        let (mut stream, mut received) = (connection.accept_uni().await?, 0);
        while let Some(chunk) = stream.read_chunk(usize::MAX, true).await? {
            received += chunk.bytes.len();
        }
        ensure!(received == bytes, "{received} of {bytes} bytes came");
        Ok(())
    })?;
    let cpu = (process_cpu() - before).as_nanos() as f64 / bytes as f64;
    let speed = 1e3 / chain.stopwatch().nanos_each(bytes);
    Ok([sample([(CPU, cpu), ("MB a second", speed)]), chain.sample()?].concat())
}
