//! Many connections at once, and much data on one.

use std::cell::RefCell;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use futures_lite::AsyncWriteExt;
use punctual::net::{Bytes, CloseReason, Connection, ConnectionId, Session, TcpServer};
use punctual::{Context, EventLoop, task};

use super::gap::{self, Gaps, PATIENCE, finish_one, turn_until};
use crate::measure::{Core, spawn_on};

pub const CONNECTIONS: usize = 5_000;
/// Time enough to give every connection its timeout.
pub const TIMEOUT: Duration = Duration::from_millis(300);
pub const LARGE: usize = 16 << 20;
/// Just under the default limit on unused input.
pub const MESSAGE: usize = 4_000_000;
const BUFFERS: usize = 300_000;

/// Five thousand connections reach their idle timeout together.
pub fn idle_timeouts(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, CONNECTIONS, |why| matches!(why, CloseReason::IdleTimeout))?;
    let deadline = Instant::now() + TIMEOUT;
    for id in &open.ids {
        let set = id.with(event_loop, |conn| conn.set_idle_timeout(deadline - Instant::now()));
        set.context("a connection closed")?;
    }
    gap::measure(event_loop, CONNECTIONS)
}

/// A server with five thousand connections shuts down.
pub fn shutdown(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, CONNECTIONS, |_| true)?;
    open.server.on_done(event_loop, |_| finish_one());
    let server = open.server.clone();
    event_loop.defer(move |_| server.shutdown(TIMEOUT));
    gap::measure(event_loop, CONNECTIONS + 1)
}

/// Ten thousand sends and as many posts, from another thread, wait for one connection.
pub fn sends_and_posts(event_loop: &mut EventLoop) -> Result<Gaps> {
    const POSTS: usize = 10_000;
    let open = connect(event_loop, 1, |_| false)?;
    let sender = open.ids[0].with(event_loop, |conn| conn.sender()).context("it closed")?;
    join(spawn_on(Core::First, move || {
        (0..POSTS).try_for_each(|_| {
            sender.send(b"data")?;
            Ok(sender.post(|_| finish_one())?)
        })
    })?)?;
    let gaps = gap::measure(event_loop, POSTS)?;
    (&open.clients[0]).read_exact(&mut [0; 4 * POSTS])?;
    Ok(gaps)
}

/// A `Sender` is given 300,000 sends of one byte, and then closes.
pub fn small_sends(event_loop: &mut EventLoop) -> Result<Gaps> {
    let mut open = connect(event_loop, 1, |why| matches!(why, CloseReason::Closed))?;
    let sender = open.ids[0].with(event_loop, |conn| conn.sender()).context("it closed")?;
    join(spawn_on(Core::First, move || {
        (0..BUFFERS).try_for_each(|_| sender.send(b"x"))?;
        sender.close();
        Ok(())
    })?)?;
    let reader = read_on_other_core(open.clients.remove(0), BUFFERS)?;
    measure_with_peer(event_loop, 1, reader)
}

/// A `Sender` is given 300,000 closures, each of which another thread has allocated.
pub fn small_posts(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, 1, |_| false)?;
    let sender = open.ids[0].with(event_loop, |conn| conn.sender()).context("it closed")?;
    join(spawn_on(Core::First, move || {
        for number in 1..=BUFFERS {
            sender.post(move |_| {
                if number == BUFFERS {
                    finish_one();
                }
            })?;
        }
        Ok(())
    })?)?;
    gap::measure(event_loop, 1)
}

/// One `send_bytes` of 16 MiB goes to a peer that reads.
pub fn large_send(event_loop: &mut EventLoop) -> Result<Gaps> {
    let (mut open, bytes) = (connect(event_loop, 1, |_| false)?, Bytes::from(vec![7; LARGE]));
    // The loop gets a clone, and so frees nothing.
    let (id, shared) = (open.ids[0], bytes.clone());
    event_loop.defer(move |cx| {
        assert_eq!(id.with(cx, |conn| conn.send_bytes(shared)), Some(true));
        finish_one();
    });
    measure_with_peer(event_loop, 1, read_on_other_core(open.clients.remove(0), LARGE)?)
}

/// A future writes 16 MiB with `write_all`, to a peer that reads.
pub fn large_write(event_loop: &mut EventLoop) -> Result<Gaps> {
    let ((ours, theirs), bytes) = (pair()?, Bytes::from(vec![7; LARGE]));
    let (mut stream, shared) = (task::TcpStream::try_from(ours)?, bytes.clone());
    event_loop.spawn(async move {
        stream.write_all(&shared).await.expect("the peer is reading");
        finish_one();
    });
    measure_with_peer(event_loop, 1, read_on_other_core(theirs, LARGE)?)
}

/// A session leaves its input unused until a message of 4 MB is whole.
pub fn large_message(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, 1, |_| false)?;
    measure_with_peer(event_loop, 1, write_on_other_core(open.clients[0].try_clone()?)?)
}

/// A connection with 300,000 queued buffers is aborted.
pub fn abort(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, 1, |why| matches!(why, CloseReason::Aborted))?;
    let id = open.ids[0];
    let queued = id.with(event_loop, |conn| {
        // The peer does not read. This fills the system's buffers, so that the rest is queued.
        while conn.queued_bytes() < 1 << 20 && conn.send(&[7; 64 << 10]) {}
        (0..BUFFERS).all(|_| conn.send_bytes(Bytes::copy_from_slice(&[7; 16])))
            && conn.queued_bytes() >= 16 * BUFFERS
    });
    ensure!(queued == Some(true), "the buffers were not queued");
    event_loop.defer(move |cx| _ = id.with(cx, |conn| conn.abort()));
    gap::measure(event_loop, 1)
}

/// Finishes a piece for each whole message, and another if it closes for the expected reason.
struct Counting {
    opened: Rc<RefCell<Vec<ConnectionId>>>,
    is_expected: fn(&CloseReason) -> bool,
}

impl Session for Counting {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.opened.borrow_mut().push(conn.id());
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        if data.len() < MESSAGE {
            return 0;
        }
        finish_one();
        MESSAGE
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        if (self.is_expected)(&why) {
            finish_one();
        }
    }
}

struct Open {
    server: TcpServer,
    clients: Vec<TcpStream>,
    ids: Vec<ConnectionId>,
}

fn connect(
    event_loop: &mut EventLoop,
    count: usize,
    is_expected: fn(&CloseReason) -> bool,
) -> Result<Open> {
    let (ids, mut clients) = (Rc::new(RefCell::new(Vec::new())), Vec::new());
    let opened = Rc::clone(&ids);
    let session = move || Counting { opened: Rc::clone(&opened), is_expected };
    let server = TcpServer::bind("127.0.0.1:0")?.serve_local(event_loop, session)?;
    let address = server.local_addr().as_ip().context("not an IP address")?;
    while clients.len() < count {
        let client = TcpStream::connect(address)?;
        client.set_read_timeout(Some(PATIENCE))?;
        clients.push(client);
        turn_until(event_loop, || ids.borrow().len() == clients.len())?;
    }
    Ok(Open { server, clients, ids: ids.take() })
}

/// The two ends of a connection. The first does not block.
pub fn pair() -> Result<(TcpStream, TcpStream)> {
    pair_at(&TcpListener::bind("127.0.0.1:0")?)
}

pub fn pair_at(listener: &TcpListener) -> Result<(TcpStream, TcpStream)> {
    let (theirs, (ours, _)) = (TcpStream::connect(listener.local_addr()?)?, listener.accept()?);
    ours.set_nonblocking(true)?;
    theirs.set_read_timeout(Some(PATIENCE))?;
    Ok((ours, theirs))
}

/// A thread at the other end of a connection.
pub type Peer = JoinHandle<Result<()>>;

pub fn read_on_other_core(stream: TcpStream, len: usize) -> Result<Peer> {
    spawn_on(Core::First, move || {
        let mut reader = io::BufReader::with_capacity(1 << 20, stream.take(len as u64));
        let read = io::copy(&mut reader, &mut io::sink())?;
        ensure!(read == len as u64, "{read} of {len} bytes arrived");
        Ok(())
    })
}

pub fn write_on_other_core(mut stream: TcpStream) -> Result<Peer> {
    spawn_on(Core::First, move || Ok(stream.write_all(&vec![7; MESSAGE])?))
}

pub fn join(peer: Peer) -> Result<()> {
    peer.join().expect("the peer panicked")
}

/// Measures until the peer has finished too, and fails if it did.
pub fn measure_with_peer(event_loop: &mut EventLoop, pieces: usize, peer: Peer) -> Result<Gaps> {
    let peer = Rc::new(RefCell::new(Some(peer)));
    let watched = Rc::clone(&peer);
    let is_done = move || watched.borrow().as_ref().is_some_and(Peer::is_finished);
    let gaps = gap::measure_until(event_loop, pieces, is_done)?;
    peer.take().map_or(Ok(()), join).map(|()| gaps)
}
