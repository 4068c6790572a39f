//! Bursts of datagrams to many receivers.

use std::io::IoSlice;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use anyhow::{Result, ensure};
use punctual::EventLoop;
use punctual::net::Bytes;
use quinn_udp::{Transmit, UdpSocketState};
use rustix::net::addr::SocketAddrArg;
use rustix::net::{MMsgHdr, SendAncillaryBuffer, SendFlags, sendmmsg};
use tokio::io::Interest;

use crate::measure::{Core, pin_to, thread_cpu};
use crate::peers::tokio_runtime;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, sample, target};

pub const PACKET: usize = 1_200;
const RECEIVERS: usize = 200;
pub const QUINN_UDP: &str = "tokio with quinn-udp";
const CPU: &str = "CPU ns a packet";

pub const ABOUT_BURSTS: &str = "\
    UDP packets of 1,200 bytes go to each of 200 receivers in bursts of 16, and all \
    are read back. CPU is the sender's. punctual is given each packet by itself, and \
    finds the segments. quinn-udp is given each burst whole, in one buffer. The other \
    two do not segment.";
pub const ABOUT_SINGLE: &str = "The *fan-out-16* row, with one packet to each receiver.";

pub fn row(name: &'static str, about: &'static str, burst: usize) -> Row {
    Row {
        name,
        about,
        size: 6_400 * burst.min(5),
        margin: Margin::Close,
        contenders: vec![
            contender("punctual", move |packets| punctual(packets, burst)),
            contender("bare sendmmsg", move |packets| bare(packets, burst)),
            contender("tokio", move |packets| tokio(packets, burst)),
            contender(QUINN_UDP, move |packets| tokio_with_quinn_udp(packets, burst)),
        ],
        targets: |row, results| {
            let times = if row == "fan-out-1" { 1.15 } else { 3.5 };
            vec![
                target(
                    "tokio ÷ punctual",
                    results.ratio(row, ["tokio", "punctual"], CPU),
                    AtLeast(times),
                ),
                target(
                    &format!("punctual ÷ {QUINN_UDP}"),
                    results.ratio(row, ["punctual", QUINN_UDP], CPU),
                    AtMost(1.0),
                ),
            ]
        },
    }
}

pub fn receivers(count: usize) -> Result<(Vec<UdpSocket>, Vec<SocketAddr>)> {
    let bind = |_| {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        let address = socket.local_addr()?;
        socket.set_nonblocking(true)?;
        Ok((socket, address))
    };
    (0..count).map(bind).collect()
}

/// Times `send_burst` only. Every packet is read back in between, so that none is dropped cheaply.
fn measure(
    packets: usize,
    burst: usize,
    mut send_burst: impl FnMut(&[SocketAddr]) -> Result<()>,
) -> Result<Sample> {
    pin_to(Core::Second)?;
    let ((sockets, addresses), mut cpu) = (receivers(RECEIVERS)?, Duration::ZERO);
    for _ in 0..packets / (burst * RECEIVERS) {
        let before = thread_cpu();
        send_burst(&addresses)?;
        cpu += thread_cpu() - before;
        for socket in &sockets {
            for _ in 0..burst {
                ensure!(socket.recv(&mut [0; PACKET + 1])? == PACKET, "a packet changed size");
            }
        }
    }
    Ok(sample([(CPU, cpu.as_nanos() as f64 / packets as f64)]))
}

fn punctual(packets: usize, burst: usize) -> Result<Sample> {
    let mut event_loop = EventLoop::new()?;
    let socket = punctual::net::UdpSocket::bind(&mut event_loop, "127.0.0.1:0")?;
    let packet = Bytes::from(vec![7; PACKET]);
    measure(packets, burst, |addresses| {
        for &to in addresses {
            (0..burst).for_each(|_| assert!(socket.send_bytes(packet.clone(), to)));
        }
        while socket.queued_bytes() > 0 {
            event_loop.run_once(None)?;
        }
        Ok(())
    })
}

/// Batches, and does not segment.
fn bare(packets: usize, burst: usize) -> Result<Sample> {
    let (socket, packet) = (UdpSocket::bind("127.0.0.1:0")?, [IoSlice::new(&[7; PACKET])]);
    measure(packets, burst, |addresses| {
        let each = addresses.iter().flat_map(|&to| std::iter::repeat_n(to, burst));
        let mut parts: Vec<_> =
            each.map(|to| (to.as_any(), SendAncillaryBuffer::default())).collect();
        let messages =
            parts.iter_mut().map(|(to, control)| MMsgHdr::new_with_addr(to, &packet, control));
        for batch in messages.collect::<Vec<_>>().chunks_mut(1_024) {
            sendmmsg(&socket, batch, SendFlags::empty())?;
        }
        Ok(())
    })
}

fn tokio(packets: usize, burst: usize) -> Result<Sample> {
    let runtime = tokio_runtime()?;
    let socket = runtime.block_on(tokio::net::UdpSocket::bind("127.0.0.1:0"))?;
    measure(packets, burst, |addresses| {
        runtime.block_on(async {
            for to in addresses {
                for _ in 0..burst {
                    socket.send_to(&[7; PACKET], to).await?;
                }
            }
            Ok(())
        })
    })
}

/// Sends each receiver's burst in one call, which the kernel segments.
fn tokio_with_quinn_udp(packets: usize, burst: usize) -> Result<Sample> {
    let runtime = tokio_runtime()?;
    let socket = runtime.block_on(tokio::net::UdpSocket::bind("127.0.0.1:0"))?;
    let (state, contents) = (UdpSocketState::new((&socket).into())?, vec![7; burst * PACKET]);
    measure(packets, burst, |addresses| {
        runtime.block_on(async {
            for &to in addresses {
                let transmit = segmented(&contents, PACKET, to);
                let send = || state.try_send((&socket).into(), &transmit);
                socket.async_io(Interest::WRITABLE, send).await?;
            }
            Ok(())
        })
    })
}

/// `contents` as datagrams of `size` bytes each.
pub fn segmented(contents: &[u8], size: usize, destination: SocketAddr) -> Transmit<'_> {
    Transmit { destination, ecn: None, contents, segment_size: Some(size), src_ip: None }
}
