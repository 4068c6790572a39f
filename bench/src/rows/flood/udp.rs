//! One peer sends segmented bursts of datagrams, faster than they are handled.

use std::io::{ErrorKind, IoSliceMut};
use std::net::UdpSocket;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Result, ensure};
use punctual::{EventLoop, PanicPolicy, Precision};
use quinn_udp::{BATCH_SIZE, RecvMeta, UdpSocketState};
use tokio::io::Interest;

use super::{Flood, targets};
use crate::measure::{Core, spawn_on};
#[cfg(feature = "c-peers")]
use crate::peers::native::{ReadingLoop, drive_on};
use crate::peers::{TOKIO_TIMERFD, uring};
use crate::row::{Margin, Row, Sample, contender};
use crate::rows::chain::{LONG_LINKS, none_early};
use crate::rows::fan_out::{QUINN_UDP, segmented};

const BURST: usize = 32;
const WORK: Duration = Duration::from_micros(5);

static SENT: AtomicUsize = AtomicUsize::new(0);

type Drive = fn(&Rc<Flood>, UdpSocket) -> Result<()>;

pub const ABOUT_LARGE: &str = "\
    The chain, while a peer sends segmented bursts of 32 datagrams of 1,200 bytes, \
    faster than they are handled at 5 µs each. quinn-udp and libuv read in batches. \
    Asio, compio and tokio with a timerfd read one datagram at a time, which suits \
    their timers.";
pub const ABOUT_SMALL: &str = "The *udp-flood-1200* row, with datagrams of 100 bytes.";

pub fn row(name: &'static str, about: &'static str, bytes: usize) -> Row {
    let flooded = |name, drive: Drive| contender(name, move |links| measure(drive, links, bytes));
    Row {
        name,
        about,
        size: LONG_LINKS,
        margin: Margin::Wide,
        contenders: vec![
            flooded("punctual", |flood, socket| punctual(flood, socket, Precision::Standard)),
            flooded("punctual exact", |flood, socket| punctual(flood, socket, Precision::Exact)),
            flooded(QUINN_UDP, tokio),
            flooded(TOKIO_TIMERFD, tokio_with_a_timerfd),
            #[cfg(feature = "c-peers")]
            flooded("libuv", |flood, socket| native(ReadingLoop::libuv()?, flood, socket)),
            #[cfg(feature = "c-peers")]
            flooded("Asio", |flood, socket| native(ReadingLoop::asio()?, flood, socket)),
            flooded(uring::COMPIO, compio),
        ],
        targets: |row, results| {
            let each = ["punctual", "punctual exact"].map(|name| targets(row, results, name, 6.0));
            each.into_iter().flatten().chain([none_early(row, results)]).collect()
        },
    }
}

fn measure(drive: Drive, links: usize, bytes: usize) -> Result<Sample> {
    let (flood, socket) = (Flood::new(links, bytes, WORK)?, UdpSocket::bind("127.0.0.1:0")?);
    // The peer never stops, so the port stays ours until the process ends.
    let (to, kept) = (socket.local_addr()?, socket.try_clone()?);
    spawn_on(Core::First, move || -> Result<()> {
        let (_kept, peer, burst) = (kept, UdpSocket::bind("127.0.0.1:0")?, vec![7; BURST * bytes]);
        let state = UdpSocketState::new((&peer).into())?;
        loop {
            match state.try_send((&peer).into(), &segmented(&burst, bytes, to)) {
                Ok(()) => _ = SENT.fetch_add(BURST, Relaxed),
                Err(error) => ensure!(error.kind() == ErrorKind::WouldBlock, error),
            }
        }
    })?;
    drive(&flood, socket)?;
    let (sent, handled) = (SENT.load(Relaxed), flood.handled.get());
    ensure!(sent > handled + handled / 10, "not a flood: {sent} sent, and {handled} handled");
    flood.sample("datagrams a second")
}

fn punctual(flood: &Rc<Flood>, socket: UdpSocket, precision: Precision) -> Result<()> {
    let options = EventLoop::builder().precision(precision).panic_policy(PanicPolicy::Propagate);
    let (mut event_loop, reading) = (options.build()?, Rc::clone(flood));
    let socket = punctual::net::UdpSocket::builder().adopt(&mut event_loop, socket)?;
    socket.receive(&mut event_loop, move |_, _, datagram| reading.handle(datagram.data))?;
    flood.run_on_punctual(event_loop)
}

/// Like quinn itself, it takes a batch of merged datagrams in one call, and then yields.
fn tokio(flood: &Rc<Flood>, socket: UdpSocket) -> Result<()> {
    let (state, reading) = (UdpSocketState::new((&socket).into())?, Rc::clone(flood));
    flood.run_on_tokio(async move {
        let socket = tokio::net::UdpSocket::from_std(socket)?;
        let (mut space, mut metas) = (vec![0; BATCH_SIZE << 16], [RecvMeta::default(); BATCH_SIZE]);
        let mut buffers: Vec<_> = space.chunks_mut(1 << 16).map(IoSliceMut::new).collect();
        loop {
            let receive = || state.recv((&socket).into(), &mut buffers, &mut metas);
            let count = socket.async_io(Interest::READABLE, receive).await?;
            for (buffer, meta) in buffers.iter().zip(&metas[..count]) {
                buffer[..meta.len].chunks(meta.stride).for_each(|data| reading.handle(data));
            }
            tokio::task::yield_now().await;
        }
    })
}

/// It yields after each datagram, which is best for its timer.
fn tokio_with_a_timerfd(flood: &Rc<Flood>, socket: UdpSocket) -> Result<()> {
    let reading = Rc::clone(flood);
    socket.set_nonblocking(true)?;
    flood.run_on_tokio_with_a_timerfd(async move {
        let (socket, mut buffer) = (tokio::net::UdpSocket::from_std(socket)?, vec![0; 1 << 16]);
        loop {
            let len = socket.recv(&mut buffer).await?;
            reading.handle(&buffer[..len]);
            tokio::task::yield_now().await;
        }
    })
}

fn compio(flood: &Rc<Flood>, socket: UdpSocket) -> Result<()> {
    let reading = Rc::clone(flood);
    uring::chain_beside(&*flood.chain, async move {
        let socket = compio::net::UdpSocket::from_std(socket)?;
        let mut buffer = Vec::with_capacity(1 << 16);
        loop {
            let compio::BufResult(len, datagram) = socket.recv(buffer).await;
            reading.handle(&datagram[..len?]);
            buffer = datagram;
        }
    })
}

/// libuv takes a batch in one call, and Asio one datagram. Neither has the kernel merge datagrams.
#[cfg(feature = "c-peers")]
fn native(event_loop: ReadingLoop, flood: &Rc<Flood>, socket: UdpSocket) -> Result<()> {
    let reading = Rc::clone(flood);
    event_loop.read_udp(socket, move |data| reading.handle(data))?;
    drive_on(event_loop.into(), Rc::clone(&flood.chain));
    Ok(())
}
