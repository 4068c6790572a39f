//! compio, a runtime on io_uring. Its timers are not rounded to milliseconds.

use std::net::TcpListener;
use std::rc::Rc;

use anyhow::{Result, anyhow};
use compio::BufResult;
use compio::io::{AsyncRead, AsyncWriteExt};
use compio::net::TcpStream;
use compio::runtime::fd::PollFd;
use compio::runtime::{Runtime, spawn};
use futures_lite::future;

use super::{Scenario, chain_of_sleeps};
use crate::row::{Contender, Sample, contender};

pub const COMPIO: &str = "compio";

/// Whether the system refuses io_uring, as containers often do.
pub fn is_refused() -> bool {
    Runtime::new().is_err()
}

/// Gives compio its line of "not measured", in a row where it would have taken turns.
pub fn stand_in() -> Option<Contender> {
    is_refused().then(|| contender(COMPIO, |_| Ok(Sample::new())))
}

pub fn drive<S: Scenario>(scenario: Rc<S>) -> Result<()> {
    Runtime::new()?.block_on(async {
        let (stop, mut stopped) = tokio::sync::mpsc::unbounded_channel();
        let mut tasks = Vec::new();
        for (index, socket) in scenario.sockets().iter().enumerate() {
            let socket = PollFd::new(socket.try_clone()?)?;
            let (scenario, stop) = (Rc::clone(&scenario), stop.clone());
            tasks.push(spawn(async move {
                while socket.read_ready().await.is_ok() {
                    if scenario.on_readable(index).is_break() {
                        break;
                    }
                }
                stop.send(())
            }));
        }
        let until_stopped = async {
            stopped.recv().await;
        };
        future::or(chain(&*scenario), until_stopped).await;
        Ok(())
    })
}

/// Runs the scenario's timers. As the main future, it does not queue behind the tasks.
pub async fn chain(scenario: &impl Scenario) {
    match scenario.start() {
        Some(first) => chain_of_sleeps(first, scenario, compio::time::sleep_until).await,
        None => future::pending().await,
    }
}

/// Runs the scenario's timers, and `read` in a task.
pub fn chain_beside(
    scenario: &impl Scenario,
    read: impl Future<Output = Result<()>> + 'static,
) -> Result<()> {
    Runtime::new()?.block_on(async {
        let reading = spawn(read);
        let timers = async {
            chain(scenario).await;
            Ok(())
        };
        future::or(timers, async { reading.await.map_err(|_| anyhow!("the reader panicked"))? })
            .await
    })
}

/// An echo server, which calls `on_request` before each reply.
pub async fn echo(
    listener: TcpListener,
    buffer_size: usize,
    on_request: impl Fn() + Copy + 'static,
) -> Result<()> {
    let listener = compio::net::TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        spawn(echo_one(stream, Vec::with_capacity(buffer_size), on_request)).detach();
    }
}

async fn echo_one(mut stream: TcpStream, mut buffer: Vec<u8>, on_request: impl Fn()) -> Result<()> {
    loop {
        buffer.clear();
        let BufResult(len, request) = stream.read(buffer).await;
        if len? == 0 {
            return Ok(());
        }
        on_request();
        let BufResult(written, reply) = stream.write_all(request).await;
        written?;
        buffer = reply;
    }
}
