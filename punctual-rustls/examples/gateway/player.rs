//! A player joins the room that the path names. Text goes to the whole room, and everyone gets `tick K`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use punctual_websocket::{CloseCode, Message, Upgrade, WebSocket};
use punctual_websocket::{WsCloseReason, WsId, WsSender, WsSession};

/// Its lock gives everyone the room's messages in the same order.
type Room = Arc<Mutex<HashMap<WsId, WsSender>>>;

#[derive(Clone)]
pub(crate) struct Player {
    rooms: Arc<Mutex<HashMap<String, Room>>>,
    /// The room's name, the room, and this player's key in it.
    seat: Option<(String, Room, WsId)>,
    /// Tick K is due at the same moment for everyone.
    start: Instant,
    tick_hz: u32,
}

impl WsSession for Player {
    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, upgrade: &Upgrade) {
        let mut rooms = self.rooms.lock().unwrap();
        let room = rooms.entry(upgrade.path().to_owned()).or_default();
        room.lock().unwrap().insert(ws.id(), ws.sender());
        self.seat = Some((upgrade.path().to_owned(), Arc::clone(room), ws.id()));
        let passed = (ws.context().now() - self.start) * self.tick_hz;
        self.tick(ws, passed.as_secs() + 1);
    }

    fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message) {
        if !message.is_text() {
            ws.close(CloseCode::UNSUPPORTED_DATA, "");
            return;
        }
        let Some((_, room, _)) = &self.seat else { return };
        for player in room.lock().unwrap().values() {
            // One who has fallen too far behind is being closed, and will leave the room.
            _ = player.send(message);
        }
        // A player hears their own messages, so one who talks faster than they listen is held back.
        if ws.is_backed_up() {
            ws.pause_reading();
        }
    }

    fn on_drain(&mut self, ws: &mut WebSocket<'_, '_>) {
        ws.resume_reading();
    }

    fn on_close(&mut self, _: &mut punctual::Context, _: WsCloseReason) {
        let Some((name, room, id)) = &self.seat else { return };
        let (mut rooms, mut room) = (self.rooms.lock().unwrap(), room.lock().unwrap());
        room.remove(id);
        if room.is_empty() {
            rooms.remove(name);
        }
    }
}

impl Player {
    /// The clones of one player share their rooms.
    pub(crate) fn new(start: Instant, tick_hz: u32) -> Player {
        Player { rooms: Arc::default(), seat: None, start, tick_hz }
    }

    fn tick(&self, ws: &mut WebSocket<'_, '_>, number: u64) {
        let due = self.start + Duration::from_secs(number) / self.tick_hz;
        ws.run_at(due, move |player: &mut Self, ws| {
            ws.send(&Message::text(format!("tick {number}")));
            player.tick(ws, number + 1);
        });
    }
}
