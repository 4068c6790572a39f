//! A pretend driver, which makes the same calls as the real one and records what comes of them.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::world::World;
use crate::net::tcp::limits::{AfterTimeout, Limits, TimeoutKind};
use crate::net::tcp::machine::{
    Action, Arrival, ConnectionEvent, DecodeAction, Decoding, Encoded, FilePart, FinalReadAction,
    FollowUp, Machine, Offer, OfferAction, OffloadedFilter, Plain, Role, Sent, SessionEvent,
    Teardown,
};
use crate::net::{CloseReason, Rate};
use crate::sys::stream::PIECE;

pub(super) const MS: Duration = Duration::from_millis(1);
pub(super) const SECOND: Duration = Duration::from_secs(1);

/// A session's `on_data`.
pub(super) type OnData<'s> = &'s mut dyn FnMut(&mut Rig, &[u8]) -> usize;

pub(super) struct Rig {
    pub(super) machine: Machine,
    pub(super) world: World,
    /// The loop's read buffer.
    pub(super) buffer: Vec<u8>,
    /// The deadline of the last `Wait`.
    pub(super) deadline: Option<Instant>,
    /// When the last `Wait` asked for an `OutputDue` event.
    pub(super) output_time: Option<Instant>,
    /// What `on_timeout` returns, and what it has been asked about.
    pub(super) after_timeout: AfterTimeout,
    pub(super) timeouts: Vec<TimeoutKind>,

    /// All that the peer has sent, and all that the session has.
    pub(super) peer_sent: Vec<u8>,
    pub(super) accepted: Vec<u8>,
    /// What the session has used in each call of `on_data` that used anything.
    pub(super) messages: Vec<Vec<u8>>,
    pub(super) events: Vec<SessionEvent>,

    pub(super) file_read: Option<FilePart>,
    pub(super) offloaded: Option<Box<OffloadedFilter>>,
    /// How many times the machine has asked for each of these.
    pub(super) polls: usize,
    pub(super) later_deliveries: usize,
    pub(super) relocations: usize,
    pub(super) frees: usize,
    pub(super) finishes: usize,
}

/// The `len` bytes from place `start` in any stream, and in the one pretend file.
pub(super) fn pattern(start: usize, len: usize) -> Vec<u8> {
    const PERIOD: usize = 251;
    static ONE_PERIOD: LazyLock<Vec<u8>> = LazyLock::new(|| (0..PERIOD as u8).collect());
    ONE_PERIOD.repeat(len / PERIOD + 2)[start % PERIOD..][..len].to_vec()
}

pub(super) fn take_all(_: &mut Rig, data: &[u8]) -> usize {
    data.len()
}

pub(super) fn take_nothing(_: &mut Rig, _: &[u8]) -> usize {
    0
}

impl Default for Rig {
    fn default() -> Rig {
        Rig::new(Limits::default())
    }
}

impl Rig {
    pub(super) fn new(limits: Limits) -> Rig {
        let world = World::new();
        let mut rig = Rig {
            machine: Machine::new(Arc::new(limits), world.now),
            world,
            buffer: Vec::new(),
            deadline: None,
            output_time: None,
            after_timeout: AfterTimeout::Close,
            timeouts: Vec::new(),
            peer_sent: Vec::new(),
            accepted: Vec::new(),
            messages: Vec::new(),
            events: Vec::new(),
            file_read: None,
            offloaded: None,
            polls: 0,
            later_deliveries: 0,
            relocations: 0,
            frees: 0,
            finishes: 0,
        };
        rig.settle();
        rig
    }

    pub(super) fn delivered(&self) -> Vec<u8> {
        self.messages.concat()
    }

    /// Takes apart a server's connection that has ended. Returns the name of the reason, and the teardown.
    #[track_caller]
    pub(super) fn outcome(self) -> (String, Teardown) {
        assert_eq!(self.finishes, 1, "the connection has not ended");
        let ended = self.machine.finish(Role::Server);
        let name = match ended.reason {
            CloseReason::Error(error) => format!("Error {:?}", error.kind()),
            CloseReason::HandshakeFailed(error) => format!("HandshakeFailed {:?}", error.kind()),
            reason => format!("{reason:?}"),
        };
        (name, ended.teardown)
    }

    #[track_caller]
    pub(super) fn assert_ended(self, reason: &str, teardown: Teardown) {
        assert_eq!(self.outcome(), (reason.to_owned(), teardown));
    }

    // The peer.

    pub(super) fn peer_sends(&mut self, len: usize) {
        self.peer_writes(&pattern(self.peer_sent.len(), len));
    }

    pub(super) fn peer_writes(&mut self, bytes: &[u8]) {
        if !self.world.peer_has_finished && self.world.error.is_none() {
            self.peer_sent.extend_from_slice(bytes);
            self.world.incoming.extend(bytes);
        }
    }

    pub(super) fn peer_resets(&mut self) {
        self.world.error = Some(ErrorKind::ConnectionReset);
    }

    /// Ends the peer's stream, and has the machine read once.
    pub(super) fn peer_finishes(&mut self) {
        self.world.peer_has_finished = true;
        self.on_readable(&mut take_all);
    }

    // The session's commands.

    pub(super) fn send(&mut self, len: usize) -> bool {
        let bytes = self.next_output(len);
        self.write(&bytes)
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> bool {
        let sent = self.machine.send(bytes, &mut self.world);
        self.after_send(sent)
    }

    pub(super) fn send_bytes(&mut self, len: usize) -> bool {
        let bytes = self.next_output(len);
        let sent = self.machine.send_bytes(bytes, &mut self.world);
        self.after_send(sent)
    }

    pub(super) fn send_all(&mut self, lens: &[usize]) -> bool {
        let buffers: Vec<_> = lens.iter().map(|&len| self.next_output(len)).collect();
        let sent = self.machine.send_all(&mut buffers.into_iter(), &mut self.world);
        self.after_send(sent)
    }

    pub(super) fn send_file(&mut self, len: usize) -> bool {
        static FILE: LazyLock<Arc<File>> =
            LazyLock::new(|| Arc::new(File::open(std::env::current_exe().unwrap()).unwrap()));
        let start = self.accepted.len() as u64;
        self.next_output(len);
        let part = FilePart { file: Arc::clone(&FILE), start, len: len as u64 };
        let sent = self.machine.send_file(part, &mut self.world);
        self.after_send(sent)
    }

    pub(super) fn set_merge_delay(&mut self, delay: Duration) {
        self.machine.set_merge_delay(delay, 0, self.world.now);
        self.settle();
    }

    pub(super) fn set_rate_limit(&mut self, rate: Rate) {
        self.machine.set_rate_limit(rate, self.world.now);
        self.settle();
    }

    pub(super) fn pause(&mut self) {
        self.machine.pause_reading(self.world.now);
        self.settle();
    }

    pub(super) fn resume(&mut self) -> bool {
        let was_paused = self.machine.resume_reading(self.world.now);
        self.settle();
        was_paused
    }

    pub(super) fn finish_sending(&mut self) {
        self.machine.finish_sending(&mut self.world);
        self.settle();
    }

    pub(super) fn close(&mut self) {
        self.machine.close(&mut self.world);
        self.settle();
    }

    pub(super) fn close_when_done(&mut self) {
        let follow_up = self.machine.close_when_done(&mut self.world);
        self.follow_up(follow_up);
    }

    // The loop's events.

    pub(super) fn handle(&mut self, event: ConnectionEvent) {
        let follow_up = self.machine.handle_event(event, &mut self.world);
        self.follow_up(follow_up);
    }

    pub(super) fn end_batch(&mut self) {
        self.world.batch = None;
        for _ in 0..std::mem::take(&mut self.world.awaited_batch_ends) {
            self.handle(ConnectionEvent::BatchEnded);
        }
    }

    pub(super) fn on_writable(&mut self) {
        self.handle(ConnectionEvent::Writable);
    }

    pub(super) fn on_readable(&mut self, session: OnData<'_>) {
        let mut buffer = std::mem::take(&mut self.buffer);
        if buffer.is_empty() {
            buffer = vec![0; PIECE];
        }
        match self.machine.handle_readable(&mut buffer, &mut self.world) {
            Arrival::Plain(new) => self.offer(&mut buffer, new, session),
            Arrival::Encoded(new) => self.decode(&mut buffer, new, session),
            Arrival::Held(follow_up) => {
                self.follow_up(follow_up);
                self.deliver_held(session);
            }
            Arrival::Empty(follow_up) => self.follow_up(follow_up),
        }
        self.buffer = buffer;
    }

    pub(super) fn deliver_held(&mut self, session: OnData<'_>) {
        if let Some(owed) = self.machine.owed_offer() {
            self.offer(&mut Vec::new(), owed, session);
        }
        if let Some(owed) = self.machine.owed_decoding() {
            self.decode(&mut Vec::new(), owed, session);
        }
    }

    pub(super) fn disk_answers(&mut self) {
        if !self.machine.is_over()
            && let Some(FilePart { start, len, .. }) = self.file_read.take()
        {
            self.handle(ConnectionEvent::FileRead(
                Ok(pattern(start as usize, len as usize).into()),
            ));
        }
    }

    pub(super) fn begin_shutdown(&mut self, grace: Duration) {
        self.handle(ConnectionEvent::ServerShutdown(self.world.now.checked_add(grace)));
        self.settle();
    }

    pub(super) fn final_reads(&mut self, session: OnData<'_>) {
        for _ in 0..100 {
            match self.machine.poll_final_reads(&self.world) {
                FinalReadAction::DeliverHeld => self.deliver_held(session),
                FinalReadAction::Read => self.on_readable(session),
                FinalReadAction::Done(event) => {
                    self.events.extend(event);
                    self.handle(ConnectionEvent::WorkChanged);
                    self.settle();
                    return;
                }
                FinalReadAction::Nothing => return,
            }
        }
        panic!("the machine never catches up");
    }

    /// Lets time pass, and stops at each deadline on the way.
    pub(super) fn pass(&mut self, time: Duration) {
        let end = self.world.now + time;
        let mut stops = 0;
        while let Some(at) = self.next_stop().filter(|&at| at <= end) {
            stops += 1;
            assert!(stops < 1_000, "the deadline does not move on");
            self.world.now = self.world.now.max(at);
            if self.output_time == Some(at) {
                self.handle(ConnectionEvent::OutputDue);
                continue;
            }
            self.handle(ConnectionEvent::WorkChanged);
            if let Some(expired) = self.machine.handle_timeout(self.world.now, &mut self.world) {
                self.timeouts.push(expired.kind());
                self.machine.handle_timeout_answer(expired, self.after_timeout, &self.world);
            }
            self.settle();
        }
        self.world.now = end;
    }

    fn next_stop(&self) -> Option<Instant> {
        self.deadline.into_iter().chain(self.output_time).min()
    }

    /// Checks that the connection ends after exactly this much more time.
    #[track_caller]
    pub(super) fn assert_ends_after(&mut self, time: Duration) {
        self.pass(time - MS);
        assert_eq!(self.finishes, 0, "the connection has ended early");
        self.pass(MS);
        assert_eq!(self.finishes, 1, "the connection has not ended");
    }

    pub(super) fn settle(&mut self) {
        self.polls += 1;
        for _ in 0..100 {
            match self.machine.poll_action(&mut self.world) {
                Action::ReadFile(part) => assert!(self.file_read.replace(part).is_none()),
                Action::Discard(_) => assert!(self.world.error.is_some()),
                Action::RelocateInput => {
                    self.relocations += 1;
                    assert!((0..1_000).any(|_| !self.machine.poll_relocation()));
                }
                Action::Free(_) => self.frees += 1,
                Action::Finish => self.finishes += 1,
                Action::Wait(wait) => {
                    assert_eq!(wait.queued_bytes, self.machine.queued_bytes());
                    self.world.watched_for = wait.socket;
                    self.deadline = wait.deadline;
                    self.output_time = wait.output_time.map(|time| time.at);
                    return;
                }
                Action::Nothing => {
                    self.deadline = None;
                    self.output_time = None;
                    return;
                }
            }
        }
        panic!("the machine never settles");
    }

    pub(super) fn follow_up(&mut self, follow_up: FollowUp) {
        match follow_up {
            FollowUp::Nothing => {}
            FollowUp::Poll => self.settle(),
            FollowUp::Notify(event) => {
                self.events.push(event);
                self.settle();
            }
            FollowUp::DeliverLater => self.later_deliveries += 1,
        }
    }

    /// The session's next `len` bytes. They count as accepted if it can still send.
    fn next_output(&mut self, len: usize) -> Bytes {
        let bytes = pattern(self.accepted.len(), len);
        if self.machine.can_send() {
            self.accepted.extend_from_slice(&bytes);
        }
        bytes.into()
    }

    fn after_send(&mut self, sent: Sent) -> bool {
        if sent == Sent::Poll {
            self.settle();
            return self.machine.can_send();
        }
        sent == Sent::Taken
    }

    fn offer(&mut self, buffer: &mut Vec<u8>, new: Plain, session: OnData<'_>) {
        let mut offer = Offer::new(buffer);
        let mut action = self.machine.handle_offer(&mut offer, new, &self.world);
        for _ in 0..100_000 {
            let message = match action {
                OfferAction::Deliver(message) => message,
                OfferAction::Done(follow_up) => {
                    self.follow_up(follow_up);
                    return;
                }
            };
            assert!(self.machine.is_open() && !self.machine.is_moving());
            let data = offer.data(&message);
            let len = session(self, data);
            let used = message.used(len);
            if len > 0 {
                self.messages.push(data[..len].to_vec());
            }
            action = self.machine.handle_used(&mut offer, used, &self.world);
        }
        panic!("the offer never ends");
    }

    fn decode(&mut self, buffer: &mut Vec<u8>, new: Encoded, session: OnData<'_>) {
        let mut decoding = Decoding::new(buffer, new);
        for _ in 0..1_000 {
            match self.machine.poll_decoding(&mut decoding, &mut self.world) {
                DecodeAction::Offer(decoded, new) => self.offer(decoded, new, session),
                DecodeAction::HandshakeDone(event) => {
                    self.events.extend(event);
                    if let Some(owed) = self.machine.owed_offer() {
                        self.offer(&mut Vec::new(), owed, session);
                    }
                    self.settle();
                }
                DecodeAction::Offload(_, filter) => self.offloaded = Some(filter),
                DecodeAction::Continue(follow_up) => self.follow_up(follow_up),
                DecodeAction::Done(follow_up) => {
                    self.follow_up(follow_up);
                    return;
                }
            }
        }
        panic!("the decoding never ends");
    }
}
