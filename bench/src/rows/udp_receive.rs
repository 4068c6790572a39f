//! Datagrams from many peers, singly or in segmented bursts.

use std::cell::Cell;
use std::io::IoSliceMut;
use std::net::UdpSocket;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, ensure};
use punctual::EventLoop;
use quinn_udp::{BATCH_SIZE, RecvMeta, UdpSocketState};
use tokio::io::Interest;

use super::fan_out::{PACKET, QUINN_UDP, receivers, segmented};
use crate::measure::{Core, pin_to, thread_cpu};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const PEERS: usize = 200;
/// How many of them send before the receiver has its turn.
const TOGETHER: usize = 25;
const CPU: &str = "CPU ns a datagram";

pub const ABOUT_BURSTS: &str = "\
    200 peers send datagrams of 1,200 bytes in segmented bursts of 16, 25 peers at a \
    time. CPU is the receiver's. punctual calls back for each datagram, and tokio \
    loops over its buffers.";
pub const ABOUT_SINGLE: &str = "The *udp-receive-16* row, with single datagrams.";

pub fn row(name: &'static str, about: &'static str, burst: usize) -> Row {
    Row {
        name,
        about,
        size: 20_000 * burst.min(8),
        margin: Margin::Close,
        contenders: vec![
            contender("punctual", move |count| punctual(count, burst)),
            contender(QUINN_UDP, move |count| tokio(count, burst)),
        ],
        targets: |row, results| {
            let ratio = results.ratio(row, ["punctual", QUINN_UDP], CPU);
            vec![target(&format!("punctual ÷ {QUINN_UDP}"), ratio, AtMost(1.0))]
        },
    }
}

fn bind() -> Result<UdpSocket> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&socket, 4 << 20)?;
    let size = rustix::net::sockopt::socket_recv_buffer_size(&socket)?;
    ensure!(size >= 1 << 20, "net.core.rmem_max allows only {size} bytes");
    Ok(socket)
}

/// Times `receive` only, which is given how many bytes to wait for. So none is ever dropped.
fn measure(
    to: std::net::SocketAddr,
    count: usize,
    burst: usize,
    mut receive: impl FnMut(usize) -> Result<()>,
) -> Result<Sample> {
    pin_to(Core::Second)?;
    let (peers, contents, mut cpu) = (receivers(PEERS)?.0, vec![7; burst * PACKET], Duration::ZERO);
    let state = UdpSocketState::new((&peers[0]).into())?;
    for some in peers.chunks(TOGETHER).cycle().take(count / (TOGETHER * burst)) {
        some.iter()
            .try_for_each(|it| state.try_send(it.into(), &segmented(&contents, PACKET, to)))?;
        let before = thread_cpu();
        receive(TOGETHER * contents.len())?;
        cpu += thread_cpu() - before;
    }
    Ok(sample([(CPU, cpu.as_nanos() as f64 / count as f64)]))
}

/// What each contender does with a datagram: it looks at its ends, and counts its bytes.
fn take(data: &[u8], left: &Cell<usize>) {
    assert!(data.len() == PACKET && data[0] == data[PACKET - 1]);
    left.update(|left| left - PACKET);
}

fn punctual(count: usize, burst: usize) -> Result<Sample> {
    let (mut event_loop, left) = (EventLoop::new()?, Rc::new(Cell::new(0)));
    let (socket, counting) =
        (punctual::net::UdpSocket::builder().adopt(&mut event_loop, bind()?)?, Rc::clone(&left));
    socket.receive(&mut event_loop, move |_, _, datagram| take(datagram.data, &counting))?;
    measure(socket.local_addr(), count, burst, |bytes| {
        left.set(bytes);
        while left.get() > 0 {
            event_loop.run_once(None)?;
        }
        Ok(())
    })
}

fn tokio(count: usize, burst: usize) -> Result<Sample> {
    let (runtime, socket, left) = (tokio_runtime()?, bind()?, Cell::new(0));
    let state = UdpSocketState::new((&socket).into())?;
    let socket = runtime.block_on(async { tokio::net::UdpSocket::from_std(socket) })?;
    let (mut space, mut metas) = (vec![0; BATCH_SIZE << 16], [RecvMeta::default(); BATCH_SIZE]);
    let mut buffers: Vec<_> = space.chunks_mut(1 << 16).map(IoSliceMut::new).collect();
    measure(socket.local_addr()?, count, burst, |bytes| {
        left.set(bytes);
        runtime.block_on(async {
            while left.get() > 0 {
                let receive = || state.recv((&socket).into(), &mut buffers, &mut metas);
                let count = socket.async_io(Interest::READABLE, receive).await?;
                for (buffer, meta) in buffers.iter().zip(&metas[..count]) {
                    buffer[..meta.len].chunks(meta.stride).for_each(|data| take(data, &left));
                }
            }
            // A real task would now find the socket empty, and wait for the next event.
            let receive = || state.recv((&socket).into(), &mut buffers, &mut metas);
            ensure!(socket.try_io(Interest::READABLE, receive).is_err(), "more came than was sent");
            Ok(())
        })
    })
}
