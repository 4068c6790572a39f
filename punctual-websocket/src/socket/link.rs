//! The state that a session can change through its `WebSocket`, and the sending of control frames.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use punctual::net::Connection;

use super::gate::Gate;
use crate::close_code::CloseCode;
use crate::frame::control;

/// How far a WebSocket is through its life. It only moves forward.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    Upgrading,
    /// The upgrade has failed, so the session will get only `on_close`.
    NotUpgraded,
    Open,
    /// This side has sent a close frame with this code, and is waiting for the peer's.
    Closing(CloseCode),
    /// No more frames will go either way.
    Closed,
}

/// What is known about whether the peer is still there.
#[derive(Clone, Copy)]
pub(super) enum Silence {
    /// Reading is paused, or has not begun, so silence means nothing.
    NotListening,
    Since(Instant),
    /// It has sent nothing since this side's ping.
    Pinged,
}

pub(super) struct Link {
    pub(super) phase: Phase,
    pub(super) silence: Silence,
    /// It is made with the first sender.
    gate: Option<Arc<Gate>>,
    /// The answer to the latest ping, while the connection is backed up.
    owed_pong: Option<Bytes>,
}

impl Link {
    pub(super) fn new() -> Link {
        Link {
            phase: Phase::Upgrading,
            silence: Silence::NotListening,
            gate: None,
            owed_pong: None,
        }
    }

    pub(super) fn gate(&mut self, conn: &mut Connection<'_>) -> Arc<Gate> {
        let gate = self.gate.get_or_insert_with(|| Arc::new(Gate::new(conn.sender())));
        if self.phase != Phase::Open {
            gate.shut();
        }
        Arc::clone(gate)
    }

    pub(super) fn restart_silence(&mut self, conn: &mut Connection<'_>) {
        self.silence = Silence::Since(conn.context().now());
    }

    pub(super) fn ping(&mut self, conn: &mut Connection<'_>) {
        self.silence = Silence::Pinged;
        self.send_control(conn, control::ping());
    }

    /// A peer that pings and does not read must not grow the queue. The RFC lets us answer only its latest.
    pub(super) fn answer_ping(&mut self, conn: &mut Connection<'_>, payload: &[u8]) {
        self.owed_pong = Some(control::pong(payload));
        if !conn.is_backed_up() {
            self.send_owed_pong(conn);
        }
    }

    pub(super) fn send_owed_pong(&mut self, conn: &mut Connection<'_>) {
        if let Some(pong) = self.owed_pong.take()
            && self.phase == Phase::Open
        {
            self.send_control(conn, pong);
        }
    }

    /// Sends `frame` as the last, unless a close frame has been sent already. The caller sets the phase.
    pub(super) fn send_close(&mut self, conn: &mut Connection<'_>, frame: Bytes) {
        if self.phase != Phase::Open {
            return;
        }
        self.send_owed_pong(conn);
        if let Some(gate) = &self.gate {
            gate.shut();
        }
        self.send_control(conn, frame);
    }

    /// Sends `frame` behind all messages so far, including those that wait in a sender.
    fn send_control(&self, conn: &mut Connection<'_>, frame: Bytes) {
        // If either fails, the connection is ending, and will say why.
        match &self.gate {
            Some(gate) => _ = gate.sender.send_bytes(frame),
            None => _ = conn.send_bytes(frame),
        }
    }
}
