//! From datagrams to the chunks that viewers are sent.

use std::cell::RefCell;
use std::mem;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use punctual::broadcast::Publisher;
use punctual::net::Bytes;
use punctual::{Context, Payload};

use crate::ts::{self, Parser};

/// Packets are gathered for this long, because each chunk costs a write to every viewer.
const GATHER_TIME: Duration = Duration::from_millis(20);
const LARGEST_CHUNK: usize = 64 << 10;
/// Another sender can take over once the current one has been silent for this long.
const TAKEOVER: Duration = Duration::from_millis(250);

pub(crate) struct Chunk {
    /// For a chunk that starts with a keyframe, what a decoder needs before it.
    pub(crate) tables: Option<Bytes>,
    pub(crate) packets: Bytes,
}

impl Payload for Chunk {
    fn size(&self) -> usize {
        self.packets.len()
    }
}

pub(crate) struct Ingest(Rc<RefCell<State>>);

struct State {
    source: Option<Source>,
    chunker: Chunker,
    flush_is_armed: bool,
}

/// The one sender that is listened to, so that nobody else's bytes get into the stream.
struct Source {
    address: SocketAddr,
    last_heard: Instant,
    parser: Parser,
    had_keyframe: bool,
}

struct Chunker {
    publisher: Publisher<Chunk>,
    tables: Option<Bytes>,
    packets: Vec<u8>,
}

impl Ingest {
    pub(crate) fn new(publisher: Publisher<Chunk>) -> Ingest {
        let chunker = Chunker { publisher, tables: None, packets: Vec::new() };
        Ingest(Rc::new(RefCell::new(State { source: None, chunker, flush_is_armed: false })))
    }

    pub(crate) fn take(&self, cx: &mut Context, from: SocketAddr, datagram: &[u8]) {
        let mut state = self.0.borrow_mut();
        state.take(from, datagram, cx.now());
        if !state.chunker.packets.is_empty() && !mem::replace(&mut state.flush_is_armed, true) {
            let state = Rc::clone(&self.0);
            cx.run_after(GATHER_TIME, move |_| {
                let mut state = state.borrow_mut();
                state.flush_is_armed = false;
                state.chunker.flush();
            });
        }
    }
}

impl State {
    fn take(&mut self, address: SocketAddr, datagram: &[u8], now: Instant) {
        let is_vacant = |it: &Source| it.address != address && now - it.last_heard >= TAKEOVER;
        if self.source.as_ref().is_none_or(is_vacant) && ts::names_a_programme(datagram) {
            let parser = Parser::default();
            self.source = Some(Source { address, last_heard: now, parser, had_keyframe: false });
        }
        let Some(source) = self.source.as_mut().filter(|it| it.address == address) else { return };
        source.parser.feed(datagram, |packet, tables| {
            source.last_heard = now;
            if let Some(tables) = tables {
                self.chunker.flush();
                self.chunker.tables = Some(tables.into());
                source.had_keyframe = true;
            }
            if source.had_keyframe {
                self.chunker.packets.extend_from_slice(packet);
            }
        });
        if self.chunker.packets.len() >= LARGEST_CHUNK {
            self.chunker.flush();
        }
    }
}

impl Chunker {
    fn flush(&mut self) {
        if self.packets.is_empty() {
            return;
        }
        let chunk =
            Chunk { tables: self.tables.take(), packets: Bytes::copy_from_slice(&self.packets) };
        self.packets.clear();
        if chunk.tables.is_some() {
            self.publisher.send_key(chunk)
        } else {
            self.publisher.send(chunk)
        }
    }
}
