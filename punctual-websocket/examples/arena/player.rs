//! A player's session, which the server has placed on its room's loop.

use std::rc::Rc;

use punctual::Context;
use punctual::net::{CloseReason, Peer, PeerId, UdpSession};

use crate::room::Room;
use crate::wire::Input;

pub(crate) struct Player {
    id: PeerId,
    /// The room that its first input named.
    room: Option<Rc<Room>>,
}

impl Player {
    pub(crate) fn new(id: PeerId) -> Player {
        Player { id, room: None }
    }
}

impl UdpSession for Player {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        let Some(input) = Input::parse(data) else { return };
        if self.room.is_none() {
            self.room = Room::find(peer.context(), input.room);
        }
        let has_seat = self.room.as_ref().is_some_and(|room| room.steer(self.id, &input));
        if !has_seat {
            peer.close();
        }
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        if let Some(room) = &self.room {
            room.leave(self.id);
        }
    }
}
