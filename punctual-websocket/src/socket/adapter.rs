//! The TCP session that runs a WebSocket session. It is the only part that calls that session.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use punctual::Context;
use punctual::net::{self, AfterTimeout, CloseReason, Connection, Session, TimeoutKind};

use super::link::{Link, Phase, Silence};
use super::session::WsSession;
use super::watchdog::{SLACK, Verdict, Watchdog};
use super::{Reach, WebSocket};
use crate::close_code::CloseCode;
use crate::close_reason::WsCloseReason;
use crate::frame::{Decoder, Event, Fault, Masking, Role, STEP, SpentBuffers, control};
use crate::handshake::server::Refusal;
use crate::handshake::{Upgrade, client, server};
use crate::limits::Limits;
use crate::message::Message;

/// A [`WsSession`] as a TCP [`Session`], from [`WsServer::accept`](crate::WsServer::accept) or
/// [`WsClient::connect`](crate::WsClient::connect). It is `Send` if `S` is.
///
/// Return it from the session factory as it is. Its timers would not find it inside another session.
pub struct WsAdapter<S> {
    session: S,
    limits: Limits,
    link: Link,
    /// `Some` during the upgrade.
    handshake: Option<Box<Handshake>>,
    decoder: Decoder,
    /// The decoder's memory, as the server's budget was last told.
    counted_memory: usize,
    watchdog: Watchdog,
    /// Why the WebSocket has ended, while its connection has yet to.
    reason: Option<Box<WsCloseReason>>,
}

enum Handshake {
    Server(server::Handshake),
    Client(client::Handshake),
}

impl<S: WsSession> WsAdapter<S> {
    /// Lends the session and its WebSocket to `f`, where the TCP API has lent you this and its connection.
    ///
    /// Returns `None` unless the session has had `on_open`.
    #[inline]
    pub fn with_session<R>(
        &mut self,
        conn: &mut Connection<'_>,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) -> R,
    ) -> Option<R> {
        let before = self.link.phase;
        if let Phase::Upgrading | Phase::NotUpgraded = before {
            return None;
        }
        let reach = &const { Reach::of::<S>() };
        let result = f(&mut self.session, &mut WebSocket { conn, link: &mut self.link, reach });
        if self.link.phase != before {
            self.await_peers_close(conn);
        }
        Some(result)
    }

    pub(crate) fn server(session: S, limits: Limits) -> WsAdapter<S> {
        let handshake = Handshake::Server(server::Handshake::default());
        WsAdapter::new(session, limits, Role::Server, handshake)
    }

    pub(crate) fn client(
        session: S,
        limits: Limits,
        request: Arc<client::Request>,
    ) -> WsAdapter<S> {
        let handshake = Handshake::Client(client::Handshake::new(request));
        WsAdapter::new(session, limits, Role::Client, handshake)
    }

    fn new(session: S, limits: Limits, role: Role, handshake: Handshake) -> WsAdapter<S> {
        WsAdapter {
            session,
            limits,
            link: Link::new(),
            handshake: Some(Box::new(handshake)),
            decoder: Decoder::new(role, limits.message_limit),
            counted_memory: 0,
            watchdog: Watchdog::default(),
            reason: None,
        }
    }
}

impl<S: WsSession> Session for WsAdapter<S> {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        if let Some(Handshake::Client(handshake)) = self.handshake.as_deref() {
            conn.send(&handshake.request());
            conn.add_filter(Masking::default());
        }
        self.check_in(conn, self.limits.upgrade_timeout);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        match self.link.phase {
            Phase::Open | Phase::Closing(_) => self.read_frame(conn, data),
            Phase::Upgrading => self.read_handshake(conn, data),
            Phase::NotUpgraded | Phase::Closed => data.len(),
        }
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        self.link.send_owed_pong(conn);
        self.with_session(conn, S::on_drain);
    }

    fn on_timeout(&mut self, conn: &mut Connection<'_>, kind: TimeoutKind) -> AfterTimeout {
        let answer = self.with_session(conn, |session, ws| session.on_timeout(ws, kind));
        answer.unwrap_or(AfterTimeout::Close)
    }

    fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
        if self.with_session(conn, S::on_shutdown).is_none() {
            conn.close();
        }
    }

    fn on_leave(&mut self, conn: &mut Connection<'_>) {
        self.with_session(conn, S::on_leave);
    }

    fn on_arrive(&mut self, conn: &mut Connection<'_>) {
        self.with_session(conn, S::on_arrive);
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        let mut spent = SpentBuffers::new();
        self.decoder.discard_messages(&mut spent);
        free(cx, spent);
        let reason = match self.reason.take() {
            Some(reason) if !hides_a_loss(&reason, &why) => *reason,
            _ => WsCloseReason::Connection(why),
        };
        self.session.on_close(cx, reason);
    }
}

// The upgrade.
impl<S: WsSession> WsAdapter<S> {
    #[inline(never)]
    fn read_handshake(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        match self.handshake.as_deref_mut() {
            Some(Handshake::Server(handshake)) => match handshake.read(data) {
                Ok(None) => return 0,
                Ok(Some(request)) => return self.answer(conn, request),
                Err(refusal) => self.refuse(conn, refusal),
            },
            Some(Handshake::Client(handshake)) => match handshake.read(data) {
                Ok(None) => return 0,
                Ok(Some((upgrade, len))) => {
                    self.open(conn, &upgrade);
                    return len;
                }
                Err(reason) => self.fail_upgrade(conn, reason),
            },
            None => debug_assert!(false, "an upgrade has no handshake"),
        }
        data.len()
    }

    /// Returns the length of the request.
    fn answer(&mut self, conn: &mut Connection<'_>, mut request: server::Request) -> usize {
        let answer = self.session.on_request(conn, &request.upgrade);
        match request.respond(answer) {
            Ok(response) => {
                conn.send(&response);
                self.open(conn, &request.upgrade);
            }
            Err(refusal) => self.refuse(conn, refusal),
        }
        request.len
    }

    fn open(&mut self, conn: &mut Connection<'_>, upgrade: &Upgrade) {
        self.handshake = None;
        self.link.phase = Phase::Open;
        self.link.restart_silence(conn);
        self.check_in(conn, self.limits.ping_interval);
        self.with_session(conn, |session, ws| session.on_open(ws, upgrade));
    }

    fn refuse(&mut self, conn: &mut Connection<'_>, refusal: Refusal) {
        conn.send(&refusal.response);
        self.fail_upgrade(conn, refusal.reason);
    }

    fn fail_upgrade(&mut self, conn: &mut Connection<'_>, reason: WsCloseReason) {
        self.handshake = None;
        self.link.phase = Phase::NotUpgraded;
        self.reason = Some(Box::new(reason));
        conn.close();
    }
}

// Frames.
impl<S: WsSession> WsAdapter<S> {
    /// Handles one frame, or one step of a long one. Timers fire between the calls.
    #[inline]
    fn read_frame(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let mut spent = SpentBuffers::new();
        let decoded = self.decoder.decode(data, &mut spent);
        self.account_for_memory(conn, spent);
        let (used, event) = match decoded {
            Ok(decoded) => decoded,
            Err(fault) => {
                self.fail(conn, fault);
                return data.len();
            }
        };
        // This is the last call for these bytes, so the clock is read only once for them all.
        let is_last_call = used == 0 || used == data.len();
        if is_last_call && !matches!(self.link.silence, Silence::NotListening) {
            self.link.restart_silence(conn);
        }
        match event {
            Some(Event::Message(message)) => self.deliver(conn, message),
            Some(Event::Ping(payload)) => self.link.answer_ping(conn, &payload),
            Some(Event::Close { code, reason }) => self.on_peers_close(conn, code, reason),
            None => {}
        }
        used
    }

    #[inline]
    fn deliver(&mut self, conn: &mut Connection<'_>, message: Message) {
        self.with_session(conn, |session, ws| session.on_message(ws, &message));
        if message.frame().len() > STEP {
            net::drop_in_steps(conn.context(), message.into_frame());
        }
    }

    /// Frees the buffers that the decoder has given up, and tells the budget what it holds now.
    #[inline]
    fn account_for_memory(&mut self, conn: &mut Connection<'_>, spent: SpentBuffers) {
        if !spent.is_empty() {
            free(conn.context(), spent);
        }
        let memory = self.decoder.memory();
        if memory != self.counted_memory {
            self.counted_memory = memory;
            conn.set_session_memory(memory);
        }
    }
}

// Closing.
impl<S: WsSession> WsAdapter<S> {
    /// The session has sent its close frame.
    #[cold]
    fn await_peers_close(&mut self, conn: &mut Connection<'_>) {
        self.discard_messages(conn);
        conn.resume_reading();
        self.check_in(conn, self.limits.close_timeout);
    }

    fn on_peers_close(&mut self, conn: &mut Connection<'_>, code: Option<CloseCode>, text: String) {
        let reason = match self.link.phase {
            Phase::Closing(code) => WsCloseReason::Closed(code),
            _ => WsCloseReason::PeerClosed { code, reason: text },
        };
        let echo = code.map_or_else(control::close_without_code, |code| control::close(code, ""));
        self.link.send_close(conn, echo);
        self.end(conn, reason);
        // The server closes the connection first, so that TIME_WAIT does not use up the client's ports.
        match self.decoder.role() {
            Role::Server => conn.close(),
            Role::Client => self.check_in(conn, self.limits.close_timeout),
        }
    }

    #[cold]
    fn fail(&mut self, conn: &mut Connection<'_>, fault: Fault) {
        let (code, text, reason) = match fault {
            Fault::Protocol(cause) => {
                (CloseCode::PROTOCOL_ERROR, cause, WsCloseReason::ProtocolError(cause))
            }
            Fault::InvalidText => {
                (CloseCode::INVALID_DATA, "text that is not UTF-8", WsCloseReason::InvalidText)
            }
            Fault::TooLarge => {
                (CloseCode::MESSAGE_TOO_BIG, "too long a message", WsCloseReason::MessageLimit)
            }
        };
        self.link.send_close(conn, control::close(code, text));
        self.end(conn, reason);
        conn.close();
    }

    /// No more frames will go either way. The first reason stands.
    fn end(&mut self, conn: &mut Connection<'_>, reason: WsCloseReason) {
        self.link.phase = Phase::Closed;
        self.reason.get_or_insert_with(|| Box::new(reason));
        self.discard_messages(conn);
    }

    fn discard_messages(&mut self, conn: &mut Connection<'_>) {
        let mut spent = SpentBuffers::new();
        self.decoder.discard_messages(&mut spent);
        self.account_for_memory(conn, spent);
    }
}

// Time limits.
impl<S: WsSession> WsAdapter<S> {
    /// Has `check` called after `delay`, in place of any call that was due.
    fn check_in(&mut self, conn: &mut Connection<'_>, delay: Duration) {
        if let Some(timer) = self.watchdog.timer.take() {
            conn.cancel(timer);
        }
        if let Some(due) = conn.context().now().checked_add(delay) {
            let check = move |this: &mut Self, conn: &mut Connection<'_>| this.check(conn, due);
            self.watchdog.timer = Some(conn.timer().precision(SLACK).at(due, check));
        }
    }

    fn check(&mut self, conn: &mut Connection<'_>, due: Instant) {
        match self.watchdog.check(conn, &mut self.link, &self.limits, due) {
            Verdict::CheckAgainIn(delay) => self.check_in(conn, delay),
            Verdict::Ping => {
                self.link.ping(conn);
                self.check_in(conn, self.limits.ping_interval);
            }
            Verdict::Expired => self.time_out(conn),
        }
    }

    fn time_out(&mut self, conn: &mut Connection<'_>) {
        match (self.link.phase, self.decoder.role()) {
            (Phase::Upgrading, Role::Server) => self.refuse(conn, Refusal::timeout()),
            (Phase::Upgrading, Role::Client) => {
                self.fail_upgrade(conn, WsCloseReason::UpgradeTimeout);
            }
            (Phase::Open, _) => {
                self.end(conn, WsCloseReason::PingTimeout);
                conn.abort();
            }
            (Phase::Closing(_), _) => {
                self.end(conn, WsCloseReason::CloseTimeout);
                conn.close();
            }
            (Phase::Closed | Phase::NotUpgraded, _) => conn.close(),
        }
    }
}

fn free(cx: &mut Context, spent: SpentBuffers) {
    for buffer in spent {
        net::drop_in_steps(cx, buffer.into());
    }
}

/// Whether `reason` would hide a panic, or pass for an orderly end when this side has dropped output.
fn hides_a_loss(reason: &WsCloseReason, why: &CloseReason) -> bool {
    match why {
        CloseReason::Panicked => true,
        CloseReason::SendLimit | CloseReason::SendTimeout | CloseReason::MemoryBudget => {
            matches!(reason, WsCloseReason::Closed(_) | WsCloseReason::PeerClosed { .. })
        }
        _ => false,
    }
}

impl<S> fmt::Debug for WsAdapter<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WsAdapter").field("phase", &self.link.phase).finish_non_exhaustive()
    }
}
