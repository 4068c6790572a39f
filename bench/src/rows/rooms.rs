//! A game server's rooms on two threads. Each player sends inputs, and each room's tick sends snapshots.
//!
//! There are as many server threads as cores, so the players' thread shares a core with one of them. Its
//! CPU time is not counted.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::net::{SocketAddr, UdpSocket};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::net::{Bytes, Peer, Route, UdpServer, UdpSession};
use punctual::{Context, Pool, Precision};
use tokio::sync::mpsc;
use tokio::time::MissedTickBehavior;

use crate::measure::{late_micros, process_cpu, quantile, thread_cpu};
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const THREADS: usize = 2;
const ROOMS: usize = 10;
const PLAYERS: usize = 200;
const INPUT: usize = 14;
const SNAPSHOT: usize = 300;
/// 128 Hz.
const PERIOD: Duration = Duration::from_nanos(7_812_500);
/// The ticks in which the players join, before anything is measured.
const JOINING_TICKS: usize = 64;

const CPU: &str = "CPU %";
const P50: &str = "tick p50 µs";
const CROSSING: &str = "% of inputs that cross threads";

pub fn row() -> Row {
    Row {
        name: "rooms",
        about: "\
            200 UDP players are in 10 rooms on two threads. Each sends 14 bytes, and gets a \
            snapshot of 300 bytes, 128 times a second. tokio has a task for each room. The \
            players' thread shares a core with the server, and its CPU is not counted. \
            punctual's CPU includes the spinning that puts each tick on time.",
        size: 512,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", |ticks| punctual(ticks, Precision::Standard)),
            contender("punctual, Exact", |ticks| punctual(ticks, Precision::Exact)),
            contender("tokio", tokio),
        ],
        targets: |row, results| {
            vec![
                target(CROSSING, results.worst(row, "punctual", CROSSING), AtMost(1.0)),
                target(P50, results.median(row, "punctual", P50), AtMost(1.0)),
            ]
        },
    }
}

/// When each tick was due, and how many microseconds late it began.
type Ticks = Arc<Mutex<Vec<(Instant, f64)>>>;

/// The game, which is the same for every contender. `A` is how it addresses a player.
struct Room<A> {
    players: Vec<A>,
    state: [u8; SNAPSHOT],
    ticks: Ticks,
}

impl<A> Room<A> {
    fn new(ticks: &Ticks) -> Room<A> {
        Room { players: Vec::new(), state: [0; SNAPSHOT], ticks: Arc::clone(ticks) }
    }

    fn apply(&mut self, input: &[u8]) {
        let seat = usize::from(input[1]) / ROOMS;
        self.state[seat * INPUT..][..INPUT].copy_from_slice(input);
    }

    /// Returns the snapshot.
    fn tick(&self, due: Instant) -> Bytes {
        let late = late_micros(due);
        self.ticks.lock().unwrap().push((due, late));
        Bytes::copy_from_slice(&self.state)
    }
}

/// An input starts with its room's number, and then its player's.
fn room_of(input: &[u8]) -> usize {
    input[0].into()
}

/// The rooms' ticks are spread evenly over the period.
fn first_tick(start: Instant, room: usize) -> Instant {
    start + PERIOD + PERIOD * room as u32 / ROOMS as u32
}

struct Players {
    sockets: Vec<UdpSocket>,
}

impl Players {
    fn connect(server: SocketAddr) -> Result<Players> {
        let connect = |_| {
            let socket = UdpSocket::bind("127.0.0.1:0")?;
            socket.connect(server)?;
            socket.set_nonblocking(true)?;
            Ok(socket)
        };
        Ok(Players { sockets: (0..PLAYERS).map(connect).collect::<Result<_>>()? })
    }

    /// Has the players take turns, evenly over each period. Returns how many snapshots they got.
    fn play(&self, ticks: usize) -> Result<usize> {
        let start = Instant::now();
        let mut snapshots = 0;
        for turn in 0..ticks * PLAYERS {
            let due = start + PERIOD * turn as u32 / PLAYERS as u32;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let player = turn % PLAYERS;
            let mut input = [turn as u8; INPUT];
            input[..2].copy_from_slice(&[(player % ROOMS) as u8, player as u8]);
            self.sockets[player].send(&input)?;
            snapshots += read_snapshots(&self.sockets[player])?;
        }
        Ok(snapshots)
    }

    /// Plays, and measures the rest of the process.
    fn measure(&self, count: usize, ticks: &Ticks) -> Result<Sample> {
        let start = Instant::now();
        let server_cpu = || process_cpu().as_secs_f64() - thread_cpu().as_secs_f64();
        let before = server_cpu();
        let snapshots = self.play(count)?;
        let cpu = 100.0 * (server_cpu() - before) / start.elapsed().as_secs_f64();

        let ticks = ticks.lock().unwrap().clone();
        let late: Vec<_> =
            ticks.into_iter().filter(|&(due, _)| due >= start).map(|(_, late)| late).collect();
        ensure!(snapshots > 0 && !late.is_empty(), "the rooms did not tick");
        Ok(sample([
            (CPU, cpu),
            (P50, quantile(late.clone(), 0.5)),
            ("tick p90 µs", quantile(late.clone(), 0.9)),
            ("tick p99 µs", quantile(late.clone(), 0.99)),
            ("tick p99.9 µs", quantile(late, 0.999)),
            ("% of snapshots received", 100.0 * snapshots as f64 / (count * PLAYERS) as f64),
        ]))
    }
}

fn read_snapshots(socket: &UdpSocket) -> Result<usize> {
    let mut count = 0;
    loop {
        match socket.recv(&mut [0; SNAPSHOT + 1]) {
            Ok(len) => ensure!(len == SNAPSHOT, "a snapshot had {len} bytes"),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(count),
            Err(error) => return Err(error.into()),
        }
        count += 1;
    }
}

type LocalRoom = Rc<RefCell<Room<Route>>>;

/// One loop's rooms, in its storage.
#[derive(Default)]
struct LocalRooms(RefCell<HashMap<usize, LocalRoom>>);

struct Player {
    room: Option<LocalRoom>,
    start: Instant,
    precision: Precision,
    ticks: Ticks,
}

impl UdpSession for Player {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, input: &[u8]) {
        match &self.room {
            Some(room) => room.borrow_mut().apply(input),
            None => self.room = Some(self.join(peer, room_of(input))),
        }
    }
}

impl Player {
    fn join(&self, peer: &mut Peer<'_>, number: usize) -> LocalRoom {
        let rooms = peer.context().storage().get_or_insert_with(LocalRooms::default);
        let mut rooms = rooms.0.borrow_mut();
        let room = rooms.entry(number).or_insert_with(|| self.open_room(peer, number));
        room.borrow_mut().players.push(peer.route());
        Rc::clone(room)
    }

    fn open_room(&self, peer: &mut Peer<'_>, number: usize) -> LocalRoom {
        let room = Rc::new(RefCell::new(Room::new(&self.ticks)));
        let ticking: LocalRoom = Rc::clone(&room);
        let socket = peer.socket().clone();
        let timer = peer.context().timer().precision(self.precision);
        timer.starting_at(first_tick(self.start, number)).every(
            PERIOD,
            move |_: &mut Context, tick| {
                let room = ticking.borrow();
                let snapshot = room.tick(tick.due);
                for &player in &room.players {
                    socket.send_bytes(snapshot.clone(), player);
                }
            },
        );
        room
    }
}

fn punctual(count: usize, precision: Precision) -> Result<Sample> {
    let pool = Pool::new(THREADS)?;
    let loops = pool.handles().to_vec();
    let ticks = Ticks::default();
    let start = Instant::now();
    let players_ticks = Arc::clone(&ticks);
    let server = UdpServer::bind("127.0.0.1:0")?
        .place_by(move |first| Some(loops[room_of(first.data) % THREADS].clone()))
        .serve(&pool, move || Player {
            room: None,
            start,
            precision,
            ticks: Arc::clone(&players_ticks),
        })?;

    let players = Players::connect(server.local_addr())?;
    players.play(JOINING_TICKS)?;
    let before = server.stats();
    let mut figures = players.measure(count, &ticks)?;
    let after = server.stats();
    let crossing =
        (after.forwarded - before.forwarded) as f64 / (after.received - before.received) as f64;
    figures.extend(sample([(CROSSING, 100.0 * crossing)]));
    Ok(figures)
}

type Input = (SocketAddr, [u8; INPUT]);

/// One task receives for all the rooms. A room takes its inputs when it ticks, so no input wakes it.
fn tokio(count: usize) -> Result<Sample> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(THREADS).enable_all().build()?;
    let socket = Arc::new(runtime.block_on(tokio::net::UdpSocket::bind("127.0.0.1:0"))?);
    rustix::net::sockopt::set_socket_recv_buffer_size(&*socket, 4 << 20)?;
    let address = socket.local_addr()?;
    let ticks = Ticks::default();
    let start = Instant::now();
    let mut rooms = Vec::new();
    for number in 0..ROOMS {
        let (sender, inputs) = mpsc::channel(1_024);
        rooms.push(sender);
        let room = Room::new(&ticks);
        runtime.spawn(run_room(room, first_tick(start, number), inputs, Arc::clone(&socket)));
    }
    runtime.spawn(async move {
        let mut input = [0; INPUT];
        while let Ok((_, from)) = socket.recv_from(&mut input).await {
            _ = rooms[room_of(&input)].try_send((from, input));
        }
    });

    let players = Players::connect(address)?;
    players.play(JOINING_TICKS)?;
    players.measure(count, &ticks)
}

async fn run_room(
    mut room: Room<SocketAddr>,
    first: Instant,
    mut inputs: mpsc::Receiver<Input>,
    socket: Arc<tokio::net::UdpSocket>,
) {
    let mut interval = tokio::time::interval_at(first.into(), PERIOD);
    interval.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        let due = interval.tick().await;
        let snapshot = room.tick(due.into());
        for player in &room.players {
            _ = socket.send_to(&snapshot, player).await;
        }
        while let Ok((from, input)) = inputs.try_recv() {
            if !room.players.contains(&from) {
                room.players.push(from);
            }
            room.apply(&input);
        }
    }
}
