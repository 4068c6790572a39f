//! Opening the rooms, and the two servers that lead to them.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use punctual::Pool;
use punctual::broadcast::Publisher;
use punctual::net::{Datagram, TcpServer, UdpServer, UdpSocket};
use punctual_websocket::WsServer;

use crate::player::Player;
use crate::room::Room;
use crate::spectator::Spectator;
use crate::wire::{Cookie, Input};

/// A player who is silent for this long has left.
pub(crate) const SILENCE: Duration = Duration::from_secs(5);
/// Spectators have nothing to say.
const MESSAGE_LIMIT: usize = 1 << 10;

pub(crate) fn start(
    pool: &Pool,
    rooms: u8,
    players: &str,
    spectators: &str,
) -> io::Result<(UdpServer, TcpServer)> {
    let mut homes = Vec::new();
    let mut channels = Vec::new();
    for (number, home) in (0..rooms).zip(pool.handles().iter().cycle()) {
        let publisher = Publisher::new();
        channels.push(publisher.channel());
        homes.push(home.clone());
        home.post(move |cx| Room::open(cx, number, publisher))?;
    }

    let secret = RandomState::new();
    let players = UdpServer::bind(players)?
        .idle_timeout(SILENCE)
        .admit(move |socket, first| has_cookie(&secret, socket, first))
        .place_by(move |first| homes.get(usize::from(Input::parse(first.data)?.room)).cloned())
        .serve(pool, Player::new)?;

    let rooms: Arc<[_]> = channels.into();
    let websocket = WsServer::new().message_limit(MESSAGE_LIMIT);
    let spectators = TcpServer::bind(spectators)?
        .serve(pool, move || websocket.accept(Spectator { rooms: Arc::clone(&rooms) }))?;
    Ok((players, spectators))
}

/// Whether an input has the cookie for its address. If not, this sends the cookie there.
fn has_cookie(secret: &RandomState, socket: &UdpSocket, datagram: Datagram<'_>) -> bool {
    let Some(input) = Input::parse(datagram.data) else { return false };
    let cookie: Cookie = secret.hash_one(datagram.route.peer).to_be_bytes();
    if input.cookie != cookie {
        socket.send(&cookie, datagram.route);
    }
    input.cookie == cookie
}
