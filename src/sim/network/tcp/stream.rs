//! A stream's phases, which join its input, its output and its timer.

use std::io::{self, ErrorKind, IoSlice};
use std::net::SocketAddr;
use std::time::Duration;

use super::input::Input;
use super::output::Output;
use super::timer::{MAX_RETRIES, MAX_SYN_ACK_RETRIES, MAX_SYN_RETRIES, Timer};
use crate::platform::simulated::SocketId;
use crate::sim::network::options::Options;
use crate::sim::network::wire::{Ack, Segment};
use crate::sys::Readiness;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::sim) enum Phase {
    /// The stream has sent a SYN, or is about to.
    Connecting,
    /// The stream has answered a SYN for `listener`, and waits for the handshake's last segment.
    Accepting { listener: SocketId },
    /// The handshake is over. Either direction may have ended since.
    Open,
    /// The connection was reset, or timed out.
    Broken,
}

/// Whether a connection goes on after an event.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(in crate::sim) enum Verdict {
    Continue,
    Reset,
}

/// One end of a connection.
pub(in crate::sim) struct Stream {
    pub(in crate::sim) peer_addr: SocketAddr,
    /// The other end, once a segment has come from it.
    pub(in crate::sim) peer_socket: Option<SocketId>,
    phase: Phase,
    /// No program holds the socket, so the kernel removes it once it has finished.
    is_orphan: bool,
    owes_ack: bool,
    input: Input,
    output: Output,
    timer: Timer,
}

impl Stream {
    pub(in crate::sim) fn new(phase: Phase, peer_addr: SocketAddr, now: Duration) -> Stream {
        Stream {
            peer_addr,
            peer_socket: None,
            phase,
            is_orphan: false,
            owes_ack: false,
            input: Input::default(),
            output: Output::default(),
            timer: Timer::new(now),
        }
    }

    pub(in crate::sim) fn phase(&self) -> Phase {
        self.phase
    }

    pub(in crate::sim) fn is_orphan(&self) -> bool {
        self.is_orphan
    }

    pub(in crate::sim) fn is_accepting(&self) -> bool {
        matches!(self.phase, Phase::Accepting { .. })
    }

    /// Whether the handshake is over, and the connection is not.
    pub(in crate::sim) fn is_connected(&self) -> bool {
        self.phase == Phase::Open && !self.is_finished()
    }

    /// Whether nothing more will be sent or received.
    pub(in crate::sim) fn is_finished(&self) -> bool {
        self.phase == Phase::Broken || self.have_both_ended() && self.unacknowledged() == 0
    }

    /// The bytes that the peer has not acknowledged. The end of the stream counts as one.
    pub(in crate::sim) fn unacknowledged(&self) -> usize {
        self.output.unacknowledged()
    }

    fn have_both_ended(&self) -> bool {
        self.input.has_ended() && self.output.has_sent_fin()
    }
}

/// The program's calls. `error` is the socket's pending error, which is reported once.
impl Stream {
    pub(in crate::sim) fn read(
        &mut self,
        buffer: &mut [u8],
        error: &mut Option<ErrorKind>,
    ) -> io::Result<usize> {
        let len = self.peek(buffer, error)?;
        self.input.consume(len);
        Ok(len)
    }

    pub(in crate::sim) fn peek(
        &self,
        buffer: &mut [u8],
        error: &mut Option<ErrorKind>,
    ) -> io::Result<usize> {
        if self.input.has_unread() || self.input.has_ended() {
            return self.input.peek(buffer);
        }
        match error.take() {
            Some(error) => Err(error.into()),
            None if self.phase == Phase::Broken => Ok(0),
            None => Err(ErrorKind::WouldBlock.into()),
        }
    }

    pub(in crate::sim) fn write(
        &mut self,
        buffers: &[IoSlice<'_>],
        options: &Options,
        error: &mut Option<ErrorKind>,
    ) -> io::Result<usize> {
        if self.phase == Phase::Broken || self.output.is_shut_down() {
            return Err(error.take().unwrap_or(ErrorKind::BrokenPipe).into());
        }
        self.output.write(buffers, options)
    }

    pub(in crate::sim) fn end_writing(&mut self) -> io::Result<()> {
        if !self.is_connected() {
            return Err(ErrorKind::NotConnected.into());
        }
        self.output.shut_down();
        Ok(())
    }

    /// Makes the stream an orphan. Only an open stream with no unread input can end in good order.
    pub(in crate::sim) fn close(&mut self, now: Duration) -> Verdict {
        self.is_orphan = true;
        self.timer.note_closed(now);
        if self.phase != Phase::Open || self.input.has_unread() {
            return Verdict::Reset;
        }
        self.output.shut_down();
        Verdict::Continue
    }

    /// As with `EPOLLRDHUP`, the peer's FIN alone is a hang-up only for a watch that asks to read.
    pub(in crate::sim) fn readiness(&self, options: &Options, asks_to_read: bool) -> Readiness {
        let is_shut_down = self.output.is_shut_down();
        let has_room = self.output.is_writable(options);
        Readiness {
            readable: self.input.has_unread(),
            writable: self.phase == Phase::Open && (has_room || is_shut_down),
            hangup: self.phase == Phase::Broken
                || self.input.has_ended() && (is_shut_down || asks_to_read),
            error: false,
        }
    }
}

/// Segments in.
impl Stream {
    /// Takes in any segment but a reset, for which there is [`break_off`](Self::break_off).
    pub(in crate::sim) fn receive(&mut self, segment: Segment, now: Duration) -> Verdict {
        debug_assert!(!matches!(segment, Segment::Reset), "the kernel handles resets");
        self.timer.note_heard(now);
        if self.phase == Phase::Broken {
            return Verdict::Reset;
        }
        let phase_before = self.phase;
        let is_syn = matches!(segment, Segment::Syn { .. });
        let ack = match segment {
            Segment::Syn { window_end } => Ack { received: 0, window_end },
            Segment::SynAck { window_end } => {
                self.owes_ack = true;
                Ack { received: 0, window_end }
            }
            Segment::Data { ref bytes, .. } if self.is_orphan && !bytes.is_empty() => {
                return Verdict::Reset;
            }
            Segment::Data { offset, bytes, ack } => {
                self.input.insert(offset, bytes);
                self.owes_ack = true;
                ack
            }
            Segment::Ack(ack) => ack,
            Segment::Probe(ack) => {
                self.owes_ack = true;
                ack
            }
            Segment::Reset => return Verdict::Continue,
        };
        if !is_syn {
            self.phase = Phase::Open;
        }
        let output_advanced = self.output.acknowledge(ack.received, ack.window_end);
        if output_advanced || self.phase != phase_before {
            self.timer.note_progress(now);
        }
        Verdict::Continue
    }

    /// The error that the program gets if a reset arrives now.
    pub(in crate::sim) fn error_for_reset(&self) -> Option<ErrorKind> {
        match self.phase {
            _ if self.is_finished() => None,
            Phase::Connecting => Some(ErrorKind::ConnectionRefused),
            _ if self.input.has_ended() && !self.output.is_shut_down() => {
                Some(ErrorKind::BrokenPipe)
            }
            _ => Some(ErrorKind::ConnectionReset),
        }
    }

    /// Breaks the connection, unless it is over. Input that has arrived in order can still be read.
    pub(in crate::sim) fn break_off(&mut self) {
        if self.is_finished() {
            return;
        }
        if self.is_accepting() {
            // The handshake never ended, so no program will accept this stream and close it.
            self.is_orphan = true;
        }
        self.phase = Phase::Broken;
        self.owes_ack = false;
        self.input.discard_out_of_order();
        self.output.discard();
    }
}

/// Segments out.
impl Stream {
    /// The segment that asks the peer for an answer: a SYN, a SYN-ACK or a probe.
    pub(in crate::sim) fn make_request(&mut self, options: &Options) -> Segment {
        let ack = self.make_ack(options);
        match self.phase {
            Phase::Connecting => Segment::Syn { window_end: ack.window_end },
            Phase::Accepting { .. } => Segment::SynAck { window_end: ack.window_end },
            Phase::Open | Phase::Broken => Segment::Probe(ack),
        }
    }

    /// The acknowledgement for a segment that is about to be sent. No other is owed after that.
    pub(in crate::sim) fn make_ack(&mut self, options: &Options) -> Ack {
        self.owes_ack = false;
        let window_end = self.input.advertise_window(options.recv_buffer);
        Ack { received: self.input.received(), window_end }
    }

    /// An acknowledgement, if one is owed or reading has freed half of the receive buffer.
    pub(in crate::sim) fn take_ack(&mut self, options: &Options) -> Option<Segment> {
        let needs_window_update =
            self.phase == Phase::Open && self.input.needs_window_update(options.recv_buffer);
        if !self.owes_ack && !needs_window_update {
            return None;
        }
        Some(Segment::Ack(self.make_ack(options)))
    }

    /// How many bytes the stream could send now. `Some(0)` means that the FIN is next.
    pub(in crate::sim) fn sendable(&self) -> Option<usize> {
        if self.phase == Phase::Open { self.output.sendable() } else { None }
    }

    /// Makes a segment of `len` bytes, which is no more than [`sendable`](Self::sendable) allows.
    pub(in crate::sim) fn take_data(
        &mut self,
        len: usize,
        options: &Options,
        now: Duration,
    ) -> Segment {
        if !self.output.has_in_flight() {
            self.timer.note_progress(now);
        }
        let ack = self.make_ack(options);
        self.output.take_segment(len, ack)
    }
}

/// The timer.
impl Stream {
    /// While the peer would answer a keep-alive probe, the stream sends none.
    pub(in crate::sim) fn set_peer_would_answer(
        &mut self,
        would_answer: bool,
        options: &Options,
        now: Duration,
    ) {
        self.timer.set_peer_would_answer(would_answer, options.keepalive, now);
    }

    /// When to call [`on_timer`](Self::on_timer). `retry_time` is the first wait for an answer.
    pub(in crate::sim) fn next_timer(
        &self,
        options: &Options,
        retry_time: Duration,
    ) -> Option<Duration> {
        if self.is_finished() {
            return None;
        }
        match self.phase {
            Phase::Connecting => return Some(self.timer.next_syn()),
            Phase::Accepting { .. } => return Some(self.timer.next_syn_ack()),
            Phase::Open | Phase::Broken => {}
        }
        let next_probe = if self.is_waiting_for_ack() {
            Some(self.timer.next_retry(retry_time))
        } else {
            options.keepalive.and_then(|keepalive| self.timer.next_keepalive(keepalive))
        };
        [next_probe, self.orphan_deadline()].into_iter().flatten().min()
    }

    /// Decides whether to give up on the peer. If the stream goes on, the caller sends a
    /// [request](Self::make_request).
    pub(in crate::sim) fn on_timer(&mut self, options: &Options, now: Duration) -> Verdict {
        let max_probes = match options.keepalive {
            Some(keepalive) if !self.is_waiting_for_ack() => keepalive.count,
            _ => MAX_RETRIES,
        };
        self.timer.note_probe(now);
        let has_timed_out = match self.phase {
            Phase::Connecting => self.timer.probes_since_progress() > MAX_SYN_RETRIES,
            Phase::Accepting { .. } => self.timer.probes_since_progress() > MAX_SYN_ACK_RETRIES,
            Phase::Open | Phase::Broken => {
                self.timer.unanswered_probes() > max_probes
                    || self.orphan_deadline().is_some_and(|deadline| deadline <= now)
            }
        };
        if has_timed_out { Verdict::Reset } else { Verdict::Continue }
    }

    fn is_waiting_for_ack(&self) -> bool {
        self.unacknowledged() > 0
    }

    /// When an orphan gives up. One with output in flight has no such deadline: it goes on
    /// retrying.
    fn orphan_deadline(&self) -> Option<Duration> {
        let is_stuck = !self.output.has_in_flight() && self.sendable().is_none();
        (self.is_orphan && is_stuck).then(|| self.timer.orphan_deadline())
    }
}
