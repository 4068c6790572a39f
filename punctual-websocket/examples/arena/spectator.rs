//! A spectator's WebSocket, which is fed its room's snapshots on whichever loop it is.

use std::sync::Arc;
use std::time::Duration;

use punctual::broadcast::{Channel, WhenSlow};
use punctual::net::Connection;
use punctual_websocket::http::StatusCode;
use punctual_websocket::{Answer, Message, Upgrade, WebSocket, WsSession};

/// A spectator that falls further behind than this skips to the latest snapshot.
const MAX_LAG: Duration = Duration::from_secs(1);

pub(crate) struct Spectator {
    /// Each room's snapshots, by its number.
    pub(crate) rooms: Arc<[Channel<Message>]>,
}

impl Spectator {
    fn room_of(&self, request: &Upgrade) -> Option<&Channel<Message>> {
        let number: usize = request.path().strip_prefix('/')?.parse().ok()?;
        self.rooms.get(number)
    }
}

impl WsSession for Spectator {
    fn on_request(&mut self, _: &Connection<'_>, request: &Upgrade) -> Answer {
        match self.room_of(request) {
            Some(_) => Answer::accept(),
            None => Answer::refuse(StatusCode::NOT_FOUND),
        }
    }

    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, request: &Upgrade) {
        if let Some(snapshots) = self.room_of(request) {
            ws.feed(snapshots, WhenSlow::Skip).set_max_lag(ws.connection(), MAX_LAG);
        }
    }

    fn on_message(&mut self, _: &mut WebSocket<'_, '_>, _: &Message) {}
}
