//! UDP sessions on several loops: moving, placing and steering them, and reaching them wherever they are.

use std::net::SocketAddr;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use punctual::net::{
    CloseReason, Peer, PeerId, PeerSender, SendError, SessionKey, UdpClient, UdpServer,
    UdpServerBuilder, UdpSession, UdpSocket, UdpSocketBuilder,
};
use punctual::sim::{Host, Link, Simulation};
use punctual::{Context, Handle, LoopGroup, PanicPolicy, Pool, Precision};

use crate::common::*;
use crate::rig::*;
use crate::with;

const LOOPS: usize = 3;

/// Echoes each datagram, with the number of its loop at the end. One that starts with `>` and a loop's
/// number moves it there first. Clones share their logs.
#[derive(Clone)]
struct Player {
    loops: Vec<Handle>,
    moves_on_open: Option<usize>,
    events: Log<String>,
    senders: Log<PeerSender>,
}

impl Player {
    fn loop_of(&self, cx: &Context) -> u8 {
        self.loops.iter().position(|it| *it == cx.handle()).unwrap() as u8
    }

    fn log(&self, cx: &Context, event: &str) {
        self.events.push(format!("{event} {}", self.loop_of(cx)));
    }
}

impl UdpSession for Player {
    fn on_open(&mut self, peer: &mut Peer<'_>) {
        self.log(peer.context(), "open");
        self.senders.push(peer.sender());
        if let Some(to) = self.moves_on_open {
            peer.move_to::<Self>(&self.loops[to]);
        }
    }

    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        match *data {
            [b'>', to, ..] => peer.move_to::<Self>(&self.loops[usize::from(to)]),
            [b'.', ..] => peer.close(),
            // An ICE connectivity check, whose key is the call's name.
            [b'?', ..] => assert!(peer.take_key(peer.peer_addr().into())),
            _ => {}
        }
        let here = self.loop_of(peer.context());
        peer.send(&[data, &[here]].concat());
    }

    fn on_key_taken(&mut self, peer: &mut Peer<'_>, _: SessionKey) {
        self.log(peer.context(), "key taken");
    }

    fn on_leave(&mut self, peer: &mut Peer<'_>) {
        self.log(peer.context(), "leave");
    }

    fn on_arrive(&mut self, peer: &mut Peer<'_>) {
        self.log(peer.context(), "arrive");
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.log(cx, &format!("{why:?}"));
    }
}

struct Rig {
    sim: Simulation,
    server_host: Host,
    client_host: Host,
    server: UdpServer,
    player: Player,
}

/// A peer, and the datagrams that it has received.
struct Client {
    socket: UdpSocket,
    heard: Log<Vec<u8>>,
}

/// Places each session on the loop that the second byte of its first datagram names.
fn placed(builder: UdpServerBuilder, loops: Vec<Handle>) -> UdpServerBuilder {
    builder.place_by(move |first| loops.get(usize::from(*first.data.get(1)?)).cloned())
}

impl Rig {
    fn new(options: impl FnOnce(UdpServerBuilder, Vec<Handle>) -> UdpServerBuilder) -> Rig {
        Rig::on(without_latency(), None, options)
    }

    fn on(
        mut sim: Simulation,
        moves_on_open: Option<usize>,
        options: impl FnOnce(UdpServerBuilder, Vec<Handle>) -> UdpServerBuilder,
    ) -> Rig {
        let server_host = sim.host("server").start(|_| Pool::new(LOOPS)).unwrap();
        let client_host = sim.host("client").start(|_| Ok(())).unwrap();
        // The host's main loop comes last, and is not one of the server's.
        let mut loops = sim.loops(server_host);
        loops.rotate_left(1);
        let group = LoopGroup::new(loops[..LOOPS].to_vec()).unwrap();
        let player = Player { loops, moves_on_open, events: Log::new(), senders: Log::new() };
        let server = sim.call(server_host, |_| {
            let builder = options(UdpServer::bind(SERVER).unwrap(), player.loops.clone());
            builder.serve(group, with!(player => move || player.clone())).unwrap()
        });
        Rig { server: server.unwrap(), sim, server_host, client_host, player }
    }

    /// A simulated host gives a peer to the socket whose number is its port's remainder.
    fn client(&mut self, port: u16) -> Client {
        let heard = Log::new();
        let socket = self.sim.call(self.client_host, |cx| {
            let socket = UdpSocket::bind(cx, ("0.0.0.0", port)).unwrap();
            socket
                .receive(cx, with!(heard => move |_, _, it| heard.push(it.data.to_vec())))
                .unwrap();
            socket
        });
        Client { socket: socket.unwrap(), heard }
    }

    fn send(&mut self, client: &Client, data: &[u8]) {
        let to: SocketAddr = SERVER.parse().unwrap();
        assert!(self.sim.call(self.client_host, |_| client.socket.send(data, to)).unwrap());
    }

    /// Sends `data`, and returns the loop that echoed it.
    fn ask(&mut self, client: &Client, data: &[u8]) -> u8 {
        self.send(client, data);
        self.run(100 * MS);
        let mut echo = client.heard.entries().pop().unwrap();
        let answered_by = echo.pop().unwrap();
        assert_eq!(echo, data);
        answered_by
    }

    fn run(&mut self, time: Duration) {
        self.sim.run_for(time).unwrap();
    }

    fn stall(&mut self, index: usize, time: Duration) {
        self.sim.stall(&self.player.loops[index], time).unwrap();
    }

    fn sender(&self) -> PeerSender {
        self.player.senders.entries().pop().unwrap()
    }

    fn events(&self) -> Vec<String> {
        self.player.events.entries()
    }
}

#[test]
fn the_datagram_after_a_move_is_delivered_on_the_new_loop() {
    let mut rig = Rig::new(|it, _| it);
    let client = rig.client(3_000);
    for data in [&b">\x02"[..], b"a", b">\x01", b"b"] {
        rig.send(&client, data);
    }
    rig.run(SECOND);
    assert_eq!(client.heard.entries(), [&b">\x02\0"[..], b"a\x02", b">\x01\x02", b"b\x01"]);
    assert_eq!(rig.events(), ["open 0", "leave 0", "arrive 2", "leave 2", "arrive 1"]);
}

#[test]
fn a_move_from_on_open_takes_the_first_datagram_along() {
    for first in [&b"x"[..], b"x\x01"] {
        let mut rig = Rig::on(without_latency(), Some(2), placed);
        let client = rig.client(3_000);
        rig.send(&client, first);
        rig.send(&client, b"y");
        rig.run(SECOND);
        assert_eq!(client.heard.entries(), [[first, b"\x02"].concat(), b"y\x02".to_vec()]);
    }
}

#[test]
fn a_session_stays_if_the_loop_is_not_the_servers_or_has_closed() {
    let mut rig = Rig::new(|it, _| it);
    let client = rig.client(3_000);
    rig.ask(&client, b">\x03");
    rig.player.loops[2].stop();
    rig.run(SECOND);
    rig.ask(&client, b">\x02");
    assert_eq!(rig.ask(&client, b"a"), 0);
    assert_eq!(rig.events(), ["open 0", "leave 0", "arrive 0", "leave 0", "arrive 0"]);
}

#[test]
fn a_move_with_another_type_ends_the_session() {
    struct Other;

    impl UdpSession for Other {
        fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {}
    }

    let mut sim = without_latency();
    sim.set_panic_policy(PanicPolicy::Catch);
    let mut rig = Rig::on(sim, None, |it, _| it);
    let client = rig.client(3_000);
    rig.ask(&client, b"a");
    assert_eq!(rig.sender().post_session(|_: &mut Other, _| ()), Err(SendError::WrongSession));
    let to = rig.player.loops[1].clone();
    rig.sender().post(move |peer| peer.move_to::<Other>(&to)).unwrap();
    rig.run(SECOND);
    assert_eq!(rig.events(), ["open 0", "Panicked 0"]);
}

#[test]
fn a_placed_session_is_steered_until_it_closes() {
    let mut rig = Rig::new(placed);
    let client = rig.client(3_000);
    assert_eq!(rig.ask(&client, b"j\x01"), 1);
    assert_eq!(rig.events(), ["open 1"]);
    assert_eq!((rig.ask(&client, b"a"), rig.ask(&client, b">\x02")), (1, 1));
    assert_eq!(rig.ask(&client, b"b"), 2);
    let stats = rig.server.stats();
    assert_eq!((stats.received, stats.forwarded, stats.steered), (4, 1, 1));

    rig.ask(&client, b".");
    assert_eq!((rig.server.stats().steered, rig.server.sessions()), (0, 0));
}

#[test]
fn a_place_that_is_not_one_of_the_servers_loops_is_ignored() {
    let mut rig = Rig::new(placed);
    let client = rig.client(3_001);
    assert_eq!(rig.ask(&client, b"j\x03"), 1);
}

#[test]
fn peers_past_the_limit_of_steering_are_forwarded_until_there_is_room() {
    const STEERED: u16 = 3_000;
    let mut rig = Rig::new(placed);
    let clients: Vec<_> = (0..STEERED).map(|number| rig.client(3 * number + 3)).collect();
    for client in &clients {
        rig.send(client, b"j\x01");
    }
    rig.run(10 * SECOND);
    let late = rig.client(30_000);
    for _ in 0..10 {
        assert_eq!(rig.ask(&late, b"j\x01"), 1);
    }
    let stats = rig.server.stats();
    assert_eq!((stats.steered, stats.forwarded), (STEERED.into(), u64::from(STEERED) + 10));

    rig.ask(&clients[0], b".");
    for _ in 0..100 {
        rig.ask(&late, b"a");
    }
    assert_eq!(rig.server.stats().forwarded, u64::from(STEERED) + 65);
}

/// One run, in which sessions move while loops stall and the server's link backs up. Returns the
/// simulation's digest.
fn wander(seed: u64) -> u64 {
    let mut random = fastrand::Rng::with_seed(seed);
    let link = Link::default().latency(100 * US).bandwidth(4_000_000).queue(1 << 20);
    let small_buffer = UdpSocketBuilder::default().send_buffer_size(1);
    let mut rig = Rig::on(simulation(seed, link), None, |it, loops| {
        placed(it, loops).socket_options(small_buffer)
    });
    let clients: Vec<_> = (0..4).map(|number| rig.client(3_000 + number)).collect();
    let mut sent = vec![Vec::new(); clients.len()];
    let posted = Log::new();
    let mut post_count = 0;

    for number in 0..600_u16 {
        let who = random.usize(..clients.len());
        let command = if random.u8(..20) == 0 { b'>' } else { b'-' };
        let data = [&[command, random.u8(..LOOPS as u8)][..], &number.to_be_bytes()].concat();
        rig.send(&clients[who], &data);
        sent[who].push(data);
        if let Some(sender) = rig.player.senders.entries().first() {
            sender.post(with!(posted => move |_| posted.push(post_count))).unwrap();
            post_count += 1;
        }
        if random.u8(..10) == 0 {
            rig.stall(random.usize(..LOOPS), random.u32(1..4_000) * US);
        }
        if random.bool() {
            rig.run(random.u32(..1_000) * US);
        }
    }
    rig.run(10 * SECOND);

    for (client, sent) in clients.iter().zip(sent) {
        let echoes = client.heard.entries();
        let payloads: Vec<_> = echoes.iter().map(|echo| echo[..4].to_vec()).collect();
        assert_eq!(payloads, sent, "seed {seed}");
        let mut home = sent[0][1];
        for echo in echoes {
            assert_eq!(echo[4], home, "seed {seed}");
            if echo[0] == b'>' {
                home = echo[1];
            }
        }
    }
    assert_eq!(posted.entries(), Vec::from_iter(0..post_count), "seed {seed}");

    let forwarded = rig.server.stats().forwarded;
    for client in &clients {
        rig.ask(client, b"-");
    }
    assert_eq!(rig.server.stats().forwarded, forwarded, "seed {seed}");
    rig.sim.digest()
}

#[test]
fn no_move_loses_doubles_or_reorders_anything() {
    for seed in 0..40 {
        wander(seed);
    }
}

#[test]
fn moves_and_steering_are_the_same_in_every_run() {
    assert_eq!(wander(7), wander(7));
}

#[test]
fn a_datagram_from_the_loops_own_socket_waits_behind_one_that_was_forwarded() {
    let mut rig = Rig::new(|it, _| it.key_by(|_| SessionKey::new(b"one")));
    let direct = rig.client(3_000);
    let forwarded = rig.client(3_001);
    rig.ask(&direct, b"a");
    rig.stall(0, 10 * MS);
    rig.send(&forwarded, b">\x02");
    rig.run(MS);
    assert_eq!(rig.ask(&direct, b"b"), 2);
}

#[test]
fn a_session_leaves_only_when_its_datagrams_have() {
    let link = Link::default().latency(Duration::ZERO).bandwidth(1_000_000).queue(1 << 20);
    let small_buffer = UdpSocketBuilder::default().send_buffer_size(1);
    let mut rig = Rig::on(simulation(1, link), None, |it, _| it.socket_options(small_buffer));
    let client = rig.client(3_000);
    rig.ask(&client, b"a");
    let sender = rig.sender();
    for number in 0..100 {
        sender.send(&[number; 1_000]).unwrap();
        if number == 50 {
            let to = rig.player.loops[1].clone();
            sender.post(move |peer| peer.move_to::<Player>(&to)).unwrap();
        }
    }
    rig.run(10 * SECOND);
    let numbers: Vec<_> = client.heard.entries()[1..].iter().map(|it| it[0]).collect();
    assert_eq!(numbers, Vec::from_iter(0..100));
    assert_eq!(rig.events(), ["open 0", "leave 0", "arrive 1"]);
}

#[test]
fn a_shutdown_waits_for_a_session_that_is_moving() {
    let mut rig = Rig::new(|it, _| it);
    let client = rig.client(3_000);
    rig.ask(&client, b"a");
    rig.stall(1, SECOND);
    rig.send(&client, b">\x01");
    rig.send(&client, b"b");
    rig.run(MS);
    rig.sender().send(b"last").unwrap();
    rig.server.shutdown();
    rig.run(2 * SECOND);
    assert_eq!(client.heard.entries()[2..], [&b"b\x01"[..], b"last"]);
    assert_eq!(rig.events(), ["open 0", "leave 0", "arrive 1", "Shutdown 1"]);
    assert_eq!(rig.sim.open_sockets(), 1);
}

#[test]
fn a_move_does_not_put_off_the_idle_timeout() {
    let mut rig = Rig::new(|it, _| it.idle_timeout(SECOND));
    let client = rig.client(3_000);
    rig.ask(&client, b"a");
    let to = rig.player.loops[1].clone();
    rig.sender().post(move |peer| peer.move_to::<Player>(&to)).unwrap();
    rig.run(890 * MS);
    assert_eq!(rig.server.sessions(), 1);
    rig.run(20 * MS);
    assert_eq!(rig.events().last().unwrap(), "IdleTimeout 1");
}

#[test]
fn timers_follow_their_session_and_end_with_it() {
    let mut rig = Rig::new(|it, _| it);
    let client = rig.client(3_000);
    rig.ask(&client, b"a");
    let start = rig.sim.now();
    let fired = Log::new();
    let note = with!(fired => move |player: &Player, peer: &mut Peer<'_>, name: &'static str| {
        fired.push((name, peer.context().now() - start, player.loop_of(peer.context())));
    });
    let arm = move |_: &mut Player, peer: &mut Peer<'_>| {
        let noting =
            |name| with!(note => move |it: &mut Player, peer: &mut Peer<'_>| note(it, peer, name));
        let on_tick = noting("tick");
        let timer = peer.timer().precision(Precision::Exact);
        timer.every(100 * MS, move |player: &mut Player, peer, tick| {
            assert_eq!(tick.due, peer.context().now());
            on_tick(player, peer);
        });
        let cancelled = peer.run_every(10 * MS, noting("cancelled"));
        assert!(peer.cancel(cancelled) && !peer.cancel(cancelled));
        let put_off = peer.run_at(start + 20 * MS, noting("put off"));
        assert!(peer.reschedule(put_off, start + 250 * MS));
        peer.run_after(150 * MS, |player: &mut Player, peer| {
            peer.move_to::<Player>(&player.loops[2])
        });
        peer.run_after(350 * MS, |_: &mut Player, peer| peer.close());
    };
    rig.sender().post_session(arm).unwrap();
    rig.run(SECOND);
    let expected = [
        ("tick", 100 * MS, 0),
        ("tick", 200 * MS, 2),
        ("put off", 250 * MS, 2),
        ("tick", 300 * MS, 2),
    ];
    assert_eq!(fired.entries(), expected);
    assert!(rig.player.loops.iter().all(|it| it.stats().timers == 0));
}

#[test]
fn a_sender_is_refused_past_its_limit_and_after_a_close() {
    let mut rig = Rig::new(|it, _| it);
    let client = rig.client(3_000);
    rig.ask(&client, b"a");
    let sender = rig.sender();
    let accepted = (0..1_000).take_while(|_| sender.send(&[0; 60_000]).is_ok()).count();
    assert_eq!((accepted, sender.send(&[0; 60_000])), (278, Err(SendError::Limit)));
    rig.run(SECOND);

    sender.send(b"bye").unwrap();
    sender.close();
    assert_eq!((sender.is_closed(), sender.send(b"late")), (true, Err(SendError::Closed)));
    rig.run(SECOND);
    assert_eq!(client.heard.entries().last().unwrap(), b"bye");
    assert_eq!(rig.events(), ["open 0", "Closed 0"]);
}

#[test]
fn a_second_call_from_one_address_takes_its_media_over() {
    for second_loop in [0, 1, 2] {
        let mut rig = Rig::new(|builder, loops| {
            placed(builder, loops).key_by(|it| match it.data {
                [b'?', _, call @ ..] => SessionKey::new(call),
                _ => Some(it.route.peer.into()),
            })
        });
        let client = rig.client(3_000);
        rig.ask(&client, b"?\x01first");
        assert_eq!(rig.ask(&client, b"media"), 1);
        let first = rig.sender();

        rig.ask(&client, &[b'?', second_loop, b'2']);
        assert_eq!(rig.ask(&client, b"media"), second_loop);
        // The first call's end must not free the key that it has lost.
        first.close();
        rig.run(SECOND);
        rig.ask(&client, b".");
        let second = |event| format!("{event} {second_loop}");
        assert_eq!(
            rig.events(),
            ["open 1", &second("open"), "key taken 1", "Closed 1", &second("Closed")]
        );
    }
}

#[test]
fn each_session_is_visited_once_even_if_it_moves() {
    let mut rig = Rig::new(|it, _| it);
    let clients: Vec<_> = (0..9).map(|number| rig.client(3_000 + number)).collect();
    for client in &clients {
        rig.ask(client, b"a");
    }
    // The first session leaves before its loop's visit, for a loop that has finished its own. All move
    // again when they are visited.
    rig.stall(0, 10 * MS);
    let to = rig.player.loops[2].clone();
    rig.player.senders.entries()[0].post(move |peer| peer.move_to::<Player>(&to)).unwrap();
    let (found, ids) = mpsc::channel();
    rig.server.for_each_session(move |player: &mut Player, peer| {
        found.send(peer.id()).unwrap();
        peer.move_to::<Player>(&player.loops[1]);
    });
    rig.run(SECOND);

    let mut visited: Vec<_> = ids.try_iter().collect();
    visited.sort();
    let all: Vec<_> = rig.player.senders.entries().iter().map(PeerSender::id).collect();
    assert_eq!(visited, all);
    assert_eq!(ids.try_recv(), Err(mpsc::TryRecvError::Disconnected));
}

/// Speaks first, and logs what it hears.
struct Caller {
    id: PeerId,
    start: Instant,
    log: Log<(Duration, String)>,
}

impl UdpSession for Caller {
    fn on_open(&mut self, server: &mut Peer<'_>) {
        assert_eq!(server.id(), self.id);
        server.send(b"hello");
    }

    fn on_datagram(&mut self, server: &mut Peer<'_>, data: &[u8]) {
        let text = String::from_utf8_lossy(&data[..data.len() - 1]);
        self.log.push((server.context().now() - self.start, text.into()));
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.log.push((cx.now() - self.start, format!("{why:?}")));
    }
}

#[test]
fn a_client_hears_only_its_server_and_closes_its_socket_with_its_session() {
    let mut rig = Rig::new(|it, _| it);
    let log = Log::new();
    let start = rig.sim.now();
    let make = with!(log => move |id| Caller { id, start, log: log.clone() });
    let connect =
        |cx: &mut Context| UdpClient::to("server:7000").idle_timeout(SECOND).connect(cx, make);
    let client = rig.sim.call(rig.client_host, connect).unwrap().unwrap();
    client.sender().send(b"again").unwrap();
    let to = SocketAddr::new(rig.sim.address(rig.client_host), client.local_addr().port());
    let intrude =
        |cx: &mut Context| UdpSocket::bind(cx, "0.0.0.0:0").unwrap().send(b"stranger", to);
    assert!(rig.sim.call(rig.server_host, intrude).unwrap());
    rig.run(2 * SECOND);

    let expected =
        [(Duration::ZERO, "hello"), (Duration::ZERO, "again"), (rounded_up(SECOND), "IdleTimeout")];
    assert_eq!(log.entries(), expected.map(|(at, text)| (at, text.to_owned())));
    assert_eq!((client.stats().refused, rig.sim.open_sockets()), (1, LOOPS));
}
