//! The other end. Its connection has no filters: it calls them by hand, as another program would, and
//! so can end each layer at a time of its own.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use punctual::Context;
use punctual::net::{AfterTimeout, CloseReason, Connection, Decoded, Filter, Session, TimeoutKind};

use crate::layers::{AnyFilter, Layer, Stack};
use crate::ledger::Ledger;
use crate::script::{PeerCommand, Script};
use crate::streams;

const LONG_CLOSED: Duration = Duration::from_millis(10);

pub(crate) struct Peer {
    script: Arc<Script>,
    ledger: Ledger,
    /// The first is nearest the socket.
    slots: Vec<Slot>,
    has_end_marker: bool,
    has_begun: bool,
    is_paused: bool,
    /// What came with the end of the handshake, if the peer paused or left then.
    unread: Vec<u8>,
    /// How long it waits before its first commands.
    delay: Duration,
    sending: Sending,
    has_seen_end: bool,
}

struct Slot {
    layer: Layer,
    filter: AnyFilter,
    input: Vec<u8>,
    has_ended: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Sending {
    Open,
    /// Some layers have yet to send their end markers.
    Ending,
    Ended,
}

impl Peer {
    pub(crate) fn new(script: Arc<Script>, ledger: Ledger, stack: &Stack, delay: Duration) -> Peer {
        let side = script.settings.side.other();
        let slot = |&layer: &Layer| Slot {
            layer,
            filter: layer.filter(side),
            input: Vec::new(),
            has_ended: false,
        };
        Peer {
            script,
            ledger,
            slots: stack.layers.iter().map(slot).collect(),
            has_end_marker: stack.has_end_marker(),
            has_begun: false,
            is_paused: false,
            unread: Vec::new(),
            delay,
            sending: Sending::Open,
            has_seen_end: false,
        }
    }

    pub(crate) fn obey_all(&mut self, conn: &mut Connection<'_>, commands: &[PeerCommand]) {
        // Requests that follow each other share a write, as those of a client that pipelines do.
        let mut requests = Vec::new();
        for &command in commands {
            if !matches!(command, PeerCommand::Request { .. }) {
                self.send(conn, self.slots.len(), mem::take(&mut requests));
            }
            match command {
                PeerCommand::Request { count, len } => {
                    self.write_requests(conn, count, len, &mut requests);
                }
                PeerCommand::Pause => {
                    self.is_paused = true;
                    conn.pause_reading();
                }
                PeerCommand::Resume => {
                    self.is_paused = false;
                    conn.resume_reading();
                    self.read();
                }
                PeerCommand::Finish => self.finish(conn, self.script.settings.gap_between_markers),
                PeerCommand::Leave => {
                    self.ledger.entries().outcome.peer_has_left = true;
                    self.finish(conn, Duration::ZERO);
                    conn.close();
                }
                PeerCommand::Abort => {
                    self.ledger.entries().outcome.peer_has_left = true;
                    self.sending = Sending::Ended;
                    conn.abort();
                }
            }
        }
        self.send(conn, self.slots.len(), requests);
    }

    fn write_requests(
        &self,
        conn: &mut Connection<'_>,
        count: usize,
        len: usize,
        to: &mut Vec<u8>,
    ) {
        if self.sending != Sending::Open {
            return;
        }
        let mut entries = self.ledger.entries();
        entries.last_request = Some(conn.context().now());
        entries.last_activity = entries.last_request;
        entries.outcome.peer_sent_late |= entries.session_closed.is_some();
        entries.outcome.requests_sent += count;
        for _ in 0..count {
            to.extend_from_slice(streams::request(entries.request_lens.len(), len));
            to.push(b'\n');
            entries.request_lens.push(len);
        }
    }

    /// Sends `bytes` through the first `depth` layers.
    fn send(&mut self, conn: &mut Connection<'_>, depth: usize, mut bytes: Vec<u8>) {
        for slot in self.slots[..depth].iter_mut().rev() {
            let mut wire = Vec::new();
            for record in bytes.chunks(16 << 10) {
                slot.filter.encode(record, &mut wire).unwrap();
            }
            bytes = wire;
        }
        conn.send_bytes(bytes.into());
    }

    fn finish(&mut self, conn: &mut Connection<'_>, gap: Duration) {
        if self.sending == Sending::Open {
            self.sending = Sending::Ending;
            self.ledger.entries().outcome.peer_has_finished = true;
            self.ledger.note_activity(conn.context().now());
            // A socket that has closed for good answers an end marker with a reset, and a plain end with nothing.
            let closed = self.ledger.entries().session_closed;
            let is_long_closed = closed.is_some_and(|at| conn.context().now() - at > LONG_CLOSED);
            self.end_layers(conn, if is_long_closed { 0 } else { self.slots.len() }, gap);
        }
    }

    /// Ends the first `depth` layers, from the inside out.
    fn end_layers(&mut self, conn: &mut Connection<'_>, depth: usize, gap: Duration) {
        for index in (0..depth).rev() {
            let mut marker = Vec::new();
            self.slots[index].filter.finish(&mut marker).unwrap();
            if !marker.is_empty() {
                self.send(conn, index, marker);
                if !gap.is_zero() {
                    conn.run_after(gap, move |peer: &mut Peer, conn| {
                        peer.end_layers(conn, index, gap);
                    });
                    return;
                }
            }
        }
        self.sending = Sending::Ended;
        if self.script.settings.peer_half_closes || !self.has_end_marker || self.has_seen_end {
            conn.finish_sending();
        }
    }

    fn read(&mut self) {
        let mut entries = self.ledger.entries();
        if !self.is_paused && !entries.outcome.peer_has_left {
            entries.outcome.received.receive(&mem::take(&mut self.unread));
            entries.peer_saw_markers = self.has_end_marker
                && self.slots.iter().all(|slot| slot.has_ended || slot.layer == Layer::Same);
        }
    }

    /// Passes `bytes` up through the layers, and returns what comes out.
    fn decode(&mut self, conn: &mut Connection<'_>, mut bytes: Vec<u8>) -> Vec<u8> {
        for index in 0..self.slots.len() {
            let out = self.slots[index].decode(&bytes);
            self.send(conn, index, out.reply);
            if self.slots[index].filter.is_handshaking() {
                return Vec::new();
            }
            bytes = out.data;
        }
        if !mem::replace(&mut self.has_begun, true) {
            self.ledger.entries().peer = Some(conn.sender());
            let begin = |peer: &mut Peer, conn: &mut Connection<'_>| {
                peer.obey_all(conn, &Arc::clone(&peer.script).peer_on_open);
            };
            if self.delay.is_zero() {
                begin(self, conn);
            } else {
                conn.run_after(self.delay, begin);
            }
        }
        bytes
    }
}

impl Slot {
    fn decode(&mut self, bytes: &[u8]) -> Decoded {
        self.input.extend_from_slice(bytes);
        let mut out = Decoded::default();
        let mut start = 0;
        while !self.has_ended {
            let replied = out.reply.len();
            let used = self.filter.decode(&mut self.input[start..], &mut out).unwrap();
            start += used;
            self.has_ended = out.is_last;
            if used == 0 && out.reply.len() == replied {
                break;
            }
        }
        self.input.drain(..start);
        assert!(!self.has_ended || self.input.is_empty(), "bytes came after an end marker");
        out
    }
}

impl Session for Peer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.decode(conn, Vec::new());
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let plain = self.decode(conn, data.to_vec());
        self.unread.extend(plain);
        self.ledger.note_activity(conn.context().now());
        self.read();
        data.len()
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        self.ledger.entries().outcome.peer_saw_end = true;
        self.has_seen_end = true;
        if self.sending == Sending::Ended {
            conn.finish_sending();
        }
    }

    fn on_timeout(&mut self, _: &mut Connection<'_>, _: TimeoutKind) -> AfterTimeout {
        AfterTimeout::Wait
    }

    /// If `unread` were still in the socket, the peer would have waited to read it.
    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        self.is_paused = false;
        self.read();
    }
}
