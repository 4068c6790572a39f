//! The whole server, with its players and spectators, on a simulated network.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use punctual::net::{Peer, TcpClient, UdpClient, UdpServer, UdpSession};
use punctual::sim::{Host, Link, Simulation, for_seeds};
use punctual::{Context, Pool};
use punctual_websocket::{Message, WebSocket, WsClient, WsCloseReason, WsSession};

use crate::room::{MAX_PLAYERS, TICKS_A_SECOND};
use crate::server::{self, SILENCE};
use crate::wire::{Avatar, Cookie, Direction};

const SECOND: Duration = Duration::from_secs(1);
const ROOMS: u8 = 4;

/// The snapshots that a player or a spectator has received: each one's tick, and its avatars.
type Seen = Rc<RefCell<Vec<(u64, Vec<Avatar>)>>>;

/// Walks one way, and says so 200 times a second, which is more often than the server ticks.
struct Bot {
    room: u8,
    direction: Direction,
    cookie: Option<Cookie>,
    sequence: u32,
    seen: Seen,
}

struct Watcher {
    seen: Seen,
    is_over: Rc<RefCell<bool>>,
}

impl UdpSession for Bot {
    fn on_open(&mut self, server: &mut Peer<'_>) {
        server.run_every(SECOND / 200, |bot: &mut Self, server| {
            bot.sequence += 1;
            let cookie = bot.cookie.unwrap_or_default();
            let sequence = bot.sequence.to_be_bytes();
            server.send(&[&cookie[..], &[bot.room], &sequence, &[bot.direction as u8]].concat());
        });
    }

    fn on_datagram(&mut self, _: &mut Peer<'_>, data: &[u8]) {
        match data.try_into() {
            Ok(cookie) => self.cookie = Some(cookie),
            Err(_) => self.seen.borrow_mut().push(parse(data)),
        }
    }
}

impl WsSession for Watcher {
    fn on_message(&mut self, _: &mut WebSocket<'_, '_>, message: &Message) {
        self.seen.borrow_mut().push(parse(message.as_bytes()));
    }

    fn on_close(&mut self, _: &mut Context, _: WsCloseReason) {
        self.is_over.replace(true);
    }
}

fn parse(snapshot: &[u8]) -> (u64, Vec<Avatar>) {
    let (&tick, avatars) = snapshot.split_first_chunk().unwrap();
    let avatar = |bytes: &[u8]| Avatar {
        sequence: u32::from_be_bytes(bytes[..4].try_into().unwrap()),
        x: i16::from_be_bytes([bytes[4], bytes[5]]),
        y: i16::from_be_bytes([bytes[6], bytes[7]]),
    };
    (u64::from_be_bytes(tick), avatars.chunks(8).map(avatar).collect())
}

fn serve(sim: &mut Simulation) -> UdpServer {
    let started = Rc::new(RefCell::new(None));
    let slot = Rc::clone(&started);
    let main = move |_: &mut Context| {
        let pool = Pool::new(2)?;
        let (players, _) = server::start(&pool, ROOMS, "0.0.0.0:7000", "0.0.0.0:7001")?;
        slot.replace(Some(players));
        Ok(pool)
    };
    sim.host("server").start(main).unwrap();
    started.take().unwrap()
}

/// Starts `count` players on one host. They share a log.
fn play(
    sim: &mut Simulation,
    name: &str,
    count: usize,
    room: u8,
    direction: Direction,
) -> (Host, Seen) {
    let seen = Seen::default();
    let log = Rc::clone(&seen);
    let main = move |cx: &mut Context| {
        for _ in 0..count {
            let seen = Rc::clone(&log);
            let bot =
                move || Bot { room, direction, cookie: None, sequence: 0, seen: seen.clone() };
            UdpClient::to("server:7000").connect(cx, bot)?;
        }
        Ok(())
    };
    (sim.host(name).start(main).unwrap(), seen)
}

/// Returns the spectator's log, and whether its WebSocket has ended.
fn watch(sim: &mut Simulation, name: &str, path: &'static str) -> (Seen, Rc<RefCell<bool>>) {
    let (seen, is_over) = (Seen::default(), Rc::new(RefCell::new(false)));
    let logs = (Rc::clone(&seen), Rc::clone(&is_over));
    let main = move |cx: &mut Context| {
        let websocket = WsClient::new("server", path)?;
        let (seen, is_over) = logs.clone();
        let watcher =
            move || websocket.connect(Watcher { seen: seen.clone(), is_over: is_over.clone() });
        Ok(TcpClient::to("server:7001").connect(cx, watcher))
    };
    sim.host(name).start(main).unwrap();
    (seen, is_over)
}

fn latest(seen: &Seen) -> Vec<Avatar> {
    seen.borrow().last().unwrap().1.clone()
}

#[test]
fn each_room_has_one_world_which_its_players_and_spectators_all_see() {
    for_seeds(0..5, |sim| {
        sim.set_default_link(Link::default().latency(SECOND / 50).loss(0.01));
        let server = serve(sim);
        let (_, east) = play(sim, "east", 1, 0, Direction::East);
        let (_, _) = play(sim, "north", 1, 0, Direction::North);
        let (_, others) = play(sim, "others", 5, 1, Direction::Still);
        let (watched, _) = watch(sim, "spectator", "/0");
        sim.run_for(4 * SECOND)?;
        let placed = server.stats();
        sim.run_for(2 * SECOND)?;

        assert_eq!((latest(&east).len(), latest(&others).len()), (2, 5));
        let watched = watched.borrow();
        assert!(watched.len() as u32 > 2 * TICKS_A_SECOND);
        assert!(watched.windows(2).all(|pair| pair[0].0 + 1 == pair[1].0));
        let shared: Vec<_> =
            east.borrow().iter().filter(|it| watched.contains(it)).cloned().collect();
        assert!(shared.len() > watched.len() * 9 / 10);

        // The server decides how fast they walk: one step in each tick.
        let [(first_tick, first), (last_tick, last)] = [&shared[100], &shared[shared.len() - 1]];
        for (from, to) in first.iter().zip(last) {
            assert_eq!(((to.x - from.x) + (to.y - from.y)) as u64, last_tick - first_tick);
        }
        assert_eq!(server.stats().forwarded, placed.forwarded);
        Ok(())
    });
}

#[test]
fn a_player_who_goes_silent_leaves_the_room() {
    let sim = &mut Simulation::new(1);
    serve(sim);
    let (_, stays) = play(sim, "stays", 1, 2, Direction::Still);
    let (goes, _) = play(sim, "goes", 1, 2, Direction::West);
    sim.run_for(SECOND).unwrap();
    sim.crash(goes);
    sim.run_for(SILENCE - SECOND).unwrap();
    assert_eq!(latest(&stays).len(), 2);
    sim.run_for(2 * SECOND).unwrap();
    assert_eq!(latest(&stays).len(), 1);
}

#[test]
fn nobody_gets_into_a_room_that_is_full_or_does_not_exist() {
    let sim = &mut Simulation::new(1);
    serve(sim);
    let (_, crowd) = play(sim, "crowd", MAX_PLAYERS + 2, 3, Direction::South);
    let (_, lost) = play(sim, "lost", 1, ROOMS, Direction::Still);
    let (watched, is_over) = watch(sim, "spectator", "/4");
    sim.run_for(SECOND / 8).unwrap();
    assert_eq!(latest(&crowd).len(), MAX_PLAYERS);
    assert!(lost.borrow().is_empty() && watched.borrow().is_empty() && *is_over.borrow());
}

#[test]
fn an_address_that_has_not_shown_its_cookie_is_sent_less_than_it_sends() {
    let sim = &mut Simulation::new(1);
    let server = serve(sim);
    let forge = |cx: &mut Context| {
        let socket = punctual::net::UdpSocket::bind(cx, "0.0.0.0:0")?;
        socket.send(&[0; 14], std::net::SocketAddr::from(([10, 0, 0, 1], 7000)));
        Ok(socket)
    };
    sim.host("forger").start(forge).unwrap();
    sim.run_for(SECOND).unwrap();
    let stats = server.stats();
    assert_eq!((stats.bytes_received, stats.bytes_sent, server.sessions()), (14, 8, 0));
}
