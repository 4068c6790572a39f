//! The datagrams. Numbers are big-endian.
//!
//! | from | bytes | fields |
//! | --- | --- | --- |
//! | a player | 14 | cookie (8), room (1), sequence number (4), direction (1): 0 to stand, or 1 to 4 for east, north, west and south |
//! | the server, if the cookie is wrong | 8 | the right cookie |
//! | the server, at each tick | 8, and 8 for each player | tick (8); then the sequence number of the player's latest input (4), x (2) and y (2) |
//!
//! The cookie proves that a player can receive at its address. Without it, one forged datagram would aim a
//! stream of snapshots at somebody else.

pub(crate) type Cookie = [u8; 8];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Direction {
    #[default]
    Still,
    East,
    North,
    West,
    South,
}

pub(crate) struct Input {
    pub(crate) cookie: Cookie,
    pub(crate) room: u8,
    pub(crate) sequence: u32,
    pub(crate) direction: Direction,
}

/// What everyone is told of one player.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Avatar {
    pub(crate) sequence: u32,
    pub(crate) x: i16,
    pub(crate) y: i16,
}

impl Input {
    pub(crate) fn parse(datagram: &[u8]) -> Option<Input> {
        use Direction::{East, North, South, Still, West};
        let (&cookie, rest) = datagram.split_first_chunk()?;
        let (&room, rest) = rest.split_first()?;
        let (&sequence, &[direction]) = rest.split_first_chunk()? else { return None };
        let direction = *[Still, East, North, West, South].get(usize::from(direction))?;
        Some(Input { cookie, room, sequence: u32::from_be_bytes(sequence), direction })
    }
}

pub(crate) fn snapshot(tick: u64, avatars: impl Iterator<Item = Avatar>) -> Vec<u8> {
    let mut bytes = tick.to_be_bytes().to_vec();
    for Avatar { sequence, x, y } in avatars {
        bytes.extend(sequence.to_be_bytes());
        bytes.extend(x.to_be_bytes());
        bytes.extend(y.to_be_bytes());
    }
    bytes
}
