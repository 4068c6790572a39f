//! Buffers of many megabytes on one connection, which the loop must grow and free.

use std::cell::Cell;
use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::sync::mpsc;

use anyhow::{Context as _, Result, ensure};
use punctual::net::{
    Bytes, CloseReason, Connection, ConnectionId, Decoded, Filter, Framing, Prefix, Session,
    TcpServer, TcpServerBuilder,
};
use punctual::{Context, EventLoop};

use super::gap::{self, Gaps, PATIENCE, finish_one, turn_until};
use super::tcp::{join, measure_with_peer, read_on_other_core};
use crate::measure::{Core, spawn_on};

const MESSAGE: usize = 16 << 20;
/// Just under the default limit on queued output.
const SEND: usize = 30 << 20;
const PREFIXED: Framing = Framing::length_prefixed(Prefix::U32Be, MESSAGE);
const LINES: Framing = Framing::lines(MESSAGE);

/// A message of 16 MiB arrives after its length.
pub fn prefixed_message(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options.framing(PREFIXED))?;
    receive(event_loop, &open, PREFIXED.encode(&vec![7; MESSAGE])?)
}

/// A line of 16 MiB arrives.
pub fn line(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options.framing(LINES))?;
    receive(event_loop, &open, LINES.encode(&vec![7; MESSAGE])?)
}

/// A message of 16 MiB arrives through a filter, in records the size of TLS's.
pub fn filtered_message(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options.framing(PREFIXED).filter(|| Records))?;
    receive(event_loop, &open, PREFIXED.encode(&vec![7; MESSAGE])?)
}

/// The peer ends its stream before a line of 16 MiB is whole.
pub fn unfinished_message(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options.framing(LINES))?;
    let mut client = open.client.try_clone()?;
    let writer = spawn_on(Core::First, move || {
        client.write_all(&vec![7; MESSAGE])?;
        Ok(client.shutdown(Shutdown::Write)?)
    })?;
    measure_with_peer(event_loop, 1, writer)
}

/// A session with no framing waits for 16 MiB, uses just over half, and leaves the rest.
pub fn half_used(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options.input_limit(MESSAGE))?;
    receive(event_loop, &open, vec![7; MESSAGE].into())
}

/// One `send_bytes` of 30 MiB goes to a peer that reads. The loop has the only reference to them.
pub fn send(event_loop: &mut EventLoop) -> Result<Gaps> {
    let Open { id, client, .. } = &connect(event_loop, |options| options)?;
    let id = *id;
    let bytes = Bytes::from(vec![7; SEND]);
    event_loop.defer(move |cx| {
        assert_eq!(id.with(cx, |conn| conn.send_bytes(bytes)), Some(true));
        finish_one();
    });
    measure_with_peer(event_loop, 1, read_on_other_core(client.try_clone()?, SEND)?)
}

/// A `Sender` has copied 30 MiB for a peer that reads.
pub fn send_from_a_sender(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options)?;
    let sender = open.id.with(event_loop, |conn| conn.sender()).context("it closed")?;
    sender.send(&vec![7; SEND])?;
    measure_with_peer(event_loop, 0, read_on_other_core(open.client.try_clone()?, SEND)?)
}

/// A peer starts to read after sends of 16 KiB have queued 30 MiB.
pub fn copies(event_loop: &mut EventLoop) -> Result<Gaps> {
    const EACH: usize = 16 << 10;
    let open = connect(event_loop, |options| options)?;
    let id = open.id;
    let (queued, is_queued) = mpsc::channel();
    let mut left = SEND / EACH;
    // The copies are made while the loop is measured, so that they are the newest part of the heap.
    event_loop.defer(move |cx| {
        cx.run_in_steps(move |cx| {
            assert_eq!(id.with(cx, |conn| conn.send(&[7; EACH])), Some(true));
            left -= 1;
            if left > 0 {
                return ControlFlow::Continue(());
            }
            queued.send(()).expect("the peer is waiting");
            ControlFlow::Break(())
        });
    });
    let client = open.client.try_clone()?;
    let reader = spawn_on(Core::First, move || {
        is_queued.recv()?;
        join(read_on_other_core(client, SEND)?)
    })?;
    measure_with_peer(event_loop, 0, reader)
}

/// A connection is aborted with one buffer of 30 MiB in its queue.
pub fn abort(event_loop: &mut EventLoop) -> Result<Gaps> {
    let open = connect(event_loop, |options| options)?;
    let id = open.id;
    let is_queued = id.with(event_loop, |conn| conn.send_bytes(vec![7; SEND].into()));
    ensure!(is_queued == Some(true), "the buffer was not queued");
    event_loop.defer(move |cx| _ = id.with(cx, |conn| conn.abort()));
    gap::measure(event_loop, 1)
}

fn receive(event_loop: &mut EventLoop, open: &Open, wire: Bytes) -> Result<Gaps> {
    let mut client = open.client.try_clone()?;
    let writer = spawn_on(Core::First, move || Ok(client.write_all(&wire)?))?;
    measure_with_peer(event_loop, 1, writer)
}

/// Finishes a piece for each 16 MiB that it is offered at once, and another when it closes.
struct Waiting {
    opened: Rc<Cell<Option<ConnectionId>>>,
}

impl Session for Waiting {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.opened.set(Some(conn.id()));
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        if data.len() < MESSAGE {
            return 0;
        }
        finish_one();
        // With a framing this is ignored.
        MESSAGE / 2 + 1
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        finish_one();
    }
}

/// Changes nothing.
struct Records;

impl Filter for Records {
    fn decode(&mut self, wire: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        let len = wire.len().min(16 << 10);
        out.data.extend_from_slice(&wire[..len]);
        Ok(len)
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        wire.extend_from_slice(data);
        Ok(())
    }
}

struct Open {
    _server: TcpServer,
    client: TcpStream,
    id: ConnectionId,
}

fn connect(
    event_loop: &mut EventLoop,
    configure: fn(TcpServerBuilder) -> TcpServerBuilder,
) -> Result<Open> {
    gap::keep_allocator_fresh();
    let id = Rc::new(Cell::new(None));
    let opened = Rc::clone(&id);
    let session = move || Waiting { opened: Rc::clone(&opened) };
    let server = configure(TcpServer::bind("127.0.0.1:0")?).serve_local(event_loop, session)?;
    let client = TcpStream::connect(server.local_addr())?;
    client.set_read_timeout(Some(PATIENCE))?;
    turn_until(event_loop, || id.get().is_some())?;
    Ok(Open { _server: server, client, id: id.get().context("it did not open")? })
}
