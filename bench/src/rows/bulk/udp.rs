//! Many datagrams on one socket, and many sessions on one server.

use std::net::Ipv4Addr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::net::{CloseReason, Peer, UdpServer, UdpSession, UdpSocket};
use punctual::{Context, EventLoop};

use super::gap::{self, Gaps, PATIENCE, finish_one, turn_until};
use crate::measure::{Core, spawn_on};
use crate::rows::fan_out::receivers;

const SESSIONS: usize = 100_000;
/// Time enough to open every session.
const TIMEOUT: Duration = Duration::from_secs(5);

/// A socket flushes 100,000 queued datagrams, which go to each of 1,000 receivers in turn.
pub fn flush(event_loop: &mut EventLoop) -> Result<Gaps> {
    const EACH: usize = 100;
    const DATAGRAM: [u8; 64] = [7; 64];
    let (socket, (sockets, addresses)) =
        (UdpSocket::bind(event_loop, "127.0.0.1:0")?, receivers(1_000)?);
    for _ in 0..EACH {
        ensure!(addresses.iter().all(|&to| socket.send(&DATAGRAM, to)), "the queue is full");
    }
    let flushing = socket.clone();
    let gaps = gap::measure_until(event_loop, 0, move || flushing.queued_bytes() == 0)?;
    for receiver in &sockets {
        for _ in 0..EACH {
            ensure!(receiver.recv(&mut [0; 128])? == DATAGRAM.len(), "a datagram changed size");
        }
    }
    Ok(gaps)
}

/// A server's table grows to 200,000 sessions.
pub fn new_sessions(event_loop: &mut EventLoop) -> Result<Gaps> {
    const GROWN: usize = 200_000;
    let server = greeted(event_loop, GROWN, 2 * PATIENCE)?;
    gap::measure_until(event_loop, 0, move || server.sessions() == GROWN)
}

/// 100,000 sessions reach their idle timeout together.
pub fn idle_timeouts(event_loop: &mut EventLoop) -> Result<Gaps> {
    let (started, server) = (Instant::now(), greeted(event_loop, SESSIONS, TIMEOUT)?);
    turn_until(event_loop, || server.sessions() == SESSIONS || started.elapsed() > TIMEOUT)?;
    ensure!(server.sessions() == SESSIONS, "the sessions took too long to open");
    // They opened one after another, so only a stall makes them all due at once.
    thread::sleep(TIMEOUT);
    gap::measure(event_loop, SESSIONS)
}

/// A server with 100,000 sessions shuts down.
pub fn shutdown(event_loop: &mut EventLoop) -> Result<Gaps> {
    let server = greeted(event_loop, SESSIONS, 2 * PATIENCE)?;
    turn_until(event_loop, || server.sessions() == SESSIONS)?;
    server.on_done(event_loop, |_| finish_one());
    server.shutdown();
    gap::measure(event_loop, SESSIONS + 1)
}

/// A session that finishes a piece when it closes.
struct Silent;

impl UdpSession for Silent {
    fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {}

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        finish_one();
    }
}

/// Starts a server, and a thread that greets it from as many loopback addresses as it has room for.
fn greeted(
    event_loop: &mut EventLoop,
    sessions: usize,
    idle_timeout: Duration,
) -> Result<UdpServer> {
    /// Few enough that the socket's buffer holds them.
    const IN_FLIGHT: usize = 64;
    let options = UdpServer::bind("127.0.0.1:0")?.idle_timeout(idle_timeout);
    let server = options.max_sessions(sessions).serve_local(event_loop, || Silent)?;
    let greeted = server.clone();
    spawn_on(Core::First, move || {
        for index in 0..sessions {
            while greeted.sessions() + IN_FLIGHT <= index {
                thread::yield_now();
            }
            let source = Ipv4Addr::from(0x7f01_0000 + index as u32);
            std::net::UdpSocket::bind((source, 0))?.send_to(b"hello", greeted.local_addr())?;
        }
        Ok(())
    })?;
    Ok(server)
}
