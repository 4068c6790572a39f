//! Packets that are due at set times, judged by the kernel's stamp as each reaches its receiver.

use std::io;
use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use punctual::net::{Bytes, UdpSocket};
use punctual::{EventLoop, Pool};

use crate::{COUNT, PERIOD, deadlines, sleep_until};

static PACKET: [u8; 1_200] = [7; 1_200];

pub(crate) fn sleep_then_send() -> io::Result<Vec<Duration>> {
    let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
    measure(|receiver, deadlines| {
        for &deadline in deadlines {
            sleep_until(deadline);
            socket.send_to(&PACKET, receiver)?;
        }
        Ok(())
    })
}

pub(crate) fn send_at() -> io::Result<Vec<Duration>> {
    let mut event_loop = EventLoop::new()?;
    let socket = UdpSocket::bind(&mut event_loop, "127.0.0.1:0")?;
    measure(|receiver, deadlines| {
        for &deadline in deadlines {
            socket.send_at(&mut event_loop, deadline, Bytes::from_static(&PACKET), receiver);
        }
        event_loop.run_at(deadlines[0] + COUNT * PERIOD, |cx| cx.stop());
        event_loop.run()
    })
}

/// `send` sends one packet to the address at each deadline. Returns how late each arrived.
fn measure(
    send: impl FnOnce(SocketAddr, &[Instant]) -> io::Result<()>,
) -> io::Result<Vec<Duration>> {
    let receiving = Pool::new(1)?;
    let (report, arrivals) = mpsc::channel();
    let address = receiving.pick().call(move |cx| {
        let receiver = UdpSocket::builder().timestamps().bind(cx, "127.0.0.1:0")?;
        receiver.receive(cx, move |_, _, datagram| _ = report.send(datagram.arrived))?;
        io::Result::Ok(receiver.local_addr())
    })??;

    let deadlines: Vec<_> = deadlines().collect();
    send(address, &deadlines)?;
    let mut lateness = Vec::new();
    for deadline in deadlines {
        let arrived = arrivals.recv_timeout(Duration::from_secs(5)).map_err(io::Error::other)?;
        lateness.push(arrived.saturating_duration_since(deadline));
    }
    Ok(lateness)
}
