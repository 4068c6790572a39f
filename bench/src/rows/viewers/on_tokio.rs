//! The viewers' server, on tokio: a task for each viewer, which writes all that is waiting at once.

use std::io::IoSlice;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use punctual::net::Bytes;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::broadcast::{self, Receiver};
use tokio_rustls::TlsAcceptor;

use super::{SUBSCRIBED, Setup};
use crate::peers::echo::accept_each;
use crate::peers::{chain_of_sleeps, tokio_runtime};

/// About as many items as punctual's default backlog holds.
const BACKLOG: usize = 4_096;

/// How a task waits out the merge delay.
#[derive(Clone, Copy)]
pub enum Merging {
    /// It sleeps, and then takes what has come. This is the cheapest way, though a close or a
    /// short backlog would lose the items that it has yet to take.
    Asleep,
    /// It takes each item as it comes, as a subscriber's callback does.
    ItemByItem,
}

pub fn serve(setup: Setup, merging: Merging) -> Result<()> {
    let Setup { listener, merge_delay, tls, on_ready, timers } = setup;
    let (publisher, _) = broadcast::channel(BACKLOG);
    let channel = publisher.clone();
    let publish = Box::new(move |item| _ = publisher.send(item));
    on_ready.send(publish).map_err(|_| anyhow!("the load has gone"))?;
    let runtime = tokio_runtime()?;
    runtime.spawn(accept_each(listener, move |socket| {
        let (items, tls) = (channel.subscribe(), tls.clone());
        async move {
            match tls {
                Some(tls) => {
                    play(TlsAcceptor::from(tls).accept(socket).await?, items, merge_delay, merging)
                        .await
                }
                None => play(socket, items, merge_delay, merging).await,
            }
        }
    }));
    runtime.block_on(chain_of_sleeps(Instant::now(), &*timers, |when| {
        tokio::time::sleep_until(when.into())
    }));
    Ok(())
}

async fn play(
    mut stream: impl AsyncWrite + Unpin,
    mut items: Receiver<Bytes>,
    merge_delay: Duration,
    merging: Merging,
) -> Result<()> {
    SUBSCRIBED.fetch_add(1, Relaxed);
    let mut waiting = Vec::new();
    // The first delay is a random part of the rest, which spreads the writes.
    let mut delay = merge_delay.mul_f64(fastrand::f64());
    loop {
        match items.recv().await {
            Ok(item) => waiting.push(item),
            Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return Ok(()),
        }
        if !merge_delay.is_zero() {
            let delay = std::mem::replace(&mut delay, merge_delay);
            let take_each = async {
                while let Ok(item) = items.recv().await {
                    waiting.push(item);
                }
            };
            match merging {
                Merging::Asleep => tokio::time::sleep(delay).await,
                Merging::ItemByItem => _ = tokio::time::timeout(delay, take_each).await,
            }
        }
        while let Ok(item) = items.try_recv() {
            waiting.push(item);
        }
        let mut slices: Vec<_> = waiting.iter().map(|item| IoSlice::new(item)).collect();
        let mut unwritten = &mut slices[..];
        while !unwritten.is_empty() {
            let len = stream.write_vectored(unwritten).await?;
            IoSlice::advance_slices(&mut unwritten, len);
        }
        stream.flush().await?;
        waiting.clear();
    }
}
