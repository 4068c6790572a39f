//! A room's world, and its tick. Only the room's own loop touches them, so they need no lock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use punctual::broadcast::Publisher;
use punctual::net::PeerId;
use punctual::{Context, Period, Precision};
use punctual_websocket::Message;

use crate::wire::{self, Avatar, Direction, Input};

pub(crate) const TICKS_A_SECOND: u32 = 128;
/// A snapshot of so many fits in one datagram on any path.
pub(crate) const MAX_PLAYERS: usize = 128;

/// The rooms that are on one loop, by number.
type LocalRooms = RefCell<BTreeMap<u8, Rc<Room>>>;

#[derive(Default)]
pub(crate) struct Room {
    seats: RefCell<BTreeMap<PeerId, Seat>>,
}

#[derive(Default)]
struct Seat {
    avatar: Avatar,
    direction: Direction,
}

impl Room {
    /// Starts a room on this loop.
    pub(crate) fn open(cx: &mut Context, number: u8, mut spectators: Publisher<Message>) {
        let room = Rc::new(Room::default());
        let rooms = cx.storage().get_or_insert_with(LocalRooms::default);
        rooms.borrow_mut().insert(number, Rc::clone(&room));

        let period = Period::ticks_per(TICKS_A_SECOND, Duration::from_secs(1));
        let mut ticks = 0;
        cx.timer().precision(Precision::Exact).every(period, move |cx, tick| {
            cx.run_as_numbered("room", number.into(), |cx| {
                ticks += 1 + tick.missed;
                let snapshot = room.advance(ticks, 1 + tick.missed);
                for player in room.seats.borrow().keys() {
                    player.with(cx, |peer| peer.send(&snapshot));
                }
                // Each snapshot is whole, so a slow spectator can skip to any.
                spectators.send_key(Message::binary(snapshot));
            });
        });
    }

    /// The room with this number, if it is on this loop.
    pub(crate) fn find(cx: &mut Context, number: u8) -> Option<Rc<Room>> {
        cx.storage().get::<LocalRooms>()?.borrow().get(&number).cloned()
    }

    /// Gives a new player a seat. Returns `false` if the room is full.
    pub(crate) fn steer(&self, player: PeerId, input: &Input) -> bool {
        let mut seats = self.seats.borrow_mut();
        if seats.len() >= MAX_PLAYERS && !seats.contains_key(&player) {
            return false;
        }
        let seat = seats.entry(player).or_default();
        // The network may have put a later input first.
        if input.sequence > seat.avatar.sequence {
            seat.avatar.sequence = input.sequence;
            seat.direction = input.direction;
        }
        true
    }

    pub(crate) fn leave(&self, player: PeerId) {
        self.seats.borrow_mut().remove(&player);
    }

    /// Moves everyone on by `steps`, and returns the snapshot. However often a player sends, it moves one
    /// step in each tick.
    fn advance(&self, tick: u64, steps: u64) -> Vec<u8> {
        let steps = i16::try_from(steps).unwrap_or(i16::MAX);
        let mut seats = self.seats.borrow_mut();
        for Seat { avatar, direction } in seats.values_mut() {
            match direction {
                Direction::Still => {}
                Direction::East => avatar.x = avatar.x.saturating_add(steps),
                Direction::North => avatar.y = avatar.y.saturating_add(steps),
                Direction::West => avatar.x = avatar.x.saturating_sub(steps),
                Direction::South => avatar.y = avatar.y.saturating_sub(steps),
            }
        }
        wire::snapshot(tick, seats.values().map(|seat| seat.avatar))
    }
}
