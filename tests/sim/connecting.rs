//! A client's attempts: their time limit, their head start, and the delay between them.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use punctual::Context;
use punctual::net::{CloseReason, Connection, Decoded, Filter, Session, TcpClient, TcpServer};
use punctual::sim::Link;

use crate::common::*;
use crate::rig::*;
use crate::with;

#[test]
fn an_attempt_that_gets_no_answer_times_out_or_ends_with_its_loop() {
    struct Unanswered(Observer);

    impl Session for Unanswered {
        fn on_data(&mut self, _: &mut Connection<'_>, _: &[u8]) -> usize {
            unreachable!("it never connects")
        }

        fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
            assert!(!matches!(why, CloseReason::Error(_)), "{why:?}");
            self.0.on_close(cx, why);
        }
    }

    let mut sim = without_latency();
    let dead = Endpoint::serve(&mut sim, |it| it);
    sim.crash(dead.host);
    let Endpoint { host, saw } = Endpoint::start(&mut sim, "client", |_, _| Ok(()));
    let clients = [1, 9, 9].map(|seconds| {
        let client = TcpClient::to(SERVER).connect_timeout(seconds * SECOND);
        let make = with!(saw => move || Unanswered(saw.clone()));
        sim.call(host, |cx| client.connect(cx, make)).unwrap()
    });

    sim.run_for(2 * SECOND).unwrap();
    sim.call(host, |cx| clients[1].close(cx)).unwrap();
    sim.run_for(SECOND).unwrap();
    sim.call(host, |cx| cx.stop()).unwrap();
    sim.run_until_idle(HOUR).unwrap();

    saw.assert_events(&[(SECOND, "TimedOut"), (2 * SECOND, "Closed"), (3 * SECOND, "Shutdown")]);
}

#[test]
fn a_dead_address_costs_a_quarter_of_a_second() {
    let mut sim = without_latency();
    let ip = |last| Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last);
    let dead_at = SocketAddr::from((ip(1), 7000));
    let live_at = SERVER.parse().unwrap();
    Endpoint::serve(&mut sim, |it| it);
    let dead = sim.host("dead").address(ip(1)).start(|_| Ok(())).unwrap();
    sim.crash(dead);
    let saw = Observer::new(&sim);
    let main = with!(saw => move |cx: &mut Context| {
        let client = TcpClient::to_addresses([dead_at, dead_at, live_at]);
        Ok(client.connect(cx, with!(saw => move || saw.clone())))
    });
    let client = sim.host("client").address(ip(3)).address([10, 0, 0, 3]).start(main).unwrap();

    sim.run_for(251 * MS).unwrap();

    saw.assert_events(&[(250 * MS, "open")]);
    let stats = sim.loops(client)[0].stats();
    assert_eq!((stats.watches, stats.timers), (1, 0));
}

#[test]
fn the_delay_grows_against_a_server_that_accepts_and_says_nothing() {
    let mut sim = without_latency();
    Endpoint::serve(&mut sim, |it| it);
    let client = TcpClient::to(SERVER).receive_timeout(SECOND).reconnect(100 * MS, 100 * SECOND);
    let client = Endpoint::connect(&mut sim, client);

    sim.run_for(60 * SECOND).unwrap();

    let events = client.saw.events.entries();
    let times = |name| events.iter().filter(move |(_, event)| event == name).map(|(at, _)| *at);
    let opened: Vec<Duration> = times("open").collect();
    let closed: Vec<Duration> = times("ReceiveTimeout").collect();
    assert!((9..=10).contains(&closed.len()), "{events:?}");
    assert_eq!(opened.len() + closed.len(), events.len());
    for (&opened, &closed) in opened.iter().zip(&closed) {
        assert_eq!(closed, rounded_up(opened + SECOND));
    }
    // Chance takes up to a quarter off each delay.
    for (doublings, (&closed, &opened)) in closed.iter().zip(&opened[1..]).enumerate() {
        let most = 100 * MS * (1 << doublings);
        assert!((most * 3 / 4..=most).contains(&(opened - closed)), "{events:?}");
    }
}

#[test]
fn only_the_latest_attempts_failure_starts_the_next_and_not_within_10_ms() {
    // The first address refuses after this long, the second is silent, and the third listens.
    for (refused_after, opens_at) in [(0, 260), (4, 260), (100, 350), (252, 500)] {
        let mut sim = without_latency();
        let live = Endpoint::serve(&mut sim, |it| it).host;
        let refusing = sim.host("refusing").start(|_| Ok(())).unwrap();
        let silent = sim.host("silent").start(|_| Ok(())).unwrap();
        sim.crash(silent);
        let addresses = [refusing, silent, live].map(|it| SocketAddr::new(sim.address(it), 7000));
        let client = Endpoint::connect(&mut sim, TcpClient::to_addresses(addresses));
        sim.set_link(refusing, client.host, Link::default().latency(refused_after * MS));

        sim.run_until_idle(HOUR).unwrap();

        client.saw.assert_events(&[(opens_at * MS, "open")]);
    }
}

/// A handshake that the peer's first byte completes if it is `+`, and fails otherwise.
#[derive(Default)]
struct Verdict {
    is_accepted: bool,
}

impl Filter for Verdict {
    fn decode(&mut self, input: &mut [u8], _: &mut Decoded) -> io::Result<usize> {
        match input.first() {
            Some(b'+') => self.is_accepted = true,
            Some(_) => return Err(io::ErrorKind::InvalidData.into()),
            None => {}
        }
        Ok(input.len())
    }

    fn encode(&mut self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        unreachable!("the session sends nothing")
    }

    fn is_handshaking(&self) -> bool {
        !self.is_accepted
    }
}

/// Where a client's filter comes from.
#[derive(Clone, Copy, Debug)]
enum Start {
    Builder,
    /// The session adds it, as after STARTTLS.
    Session,
}

struct Handshaker(Start, Observer);

impl Session for Handshaker {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        if matches!(self.0, Start::Session) {
            conn.add_filter(Verdict::default());
        }
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.1.on_close(cx, why);
    }
}

/// Does something to each connection after 8 s.
struct SlowServer(fn(&mut Connection<'_>), Observer);

impl Session for SlowServer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.1.on_open(conn);
        conn.run_after(8 * SECOND, |this: &mut Self, conn| this.0(conn));
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

/// The delay after the eighth connection of a client whose delays go from 100 ms to 5 s.
fn eighth_delay(start: Start, receive_timeout: Duration, act: fn(&mut Connection<'_>)) -> Duration {
    let mut sim = without_latency();
    let server = Endpoint::start(&mut sim, "server", move |cx, saw| {
        TcpServer::bind(SERVER)?.serve_local(cx, move || SlowServer(act, saw.clone()))
    });
    let client = Endpoint::start(&mut sim, "client", move |cx, saw| {
        let client = TcpClient::to(SERVER).receive_timeout(receive_timeout);
        let client = match start {
            Start::Builder => client.filter(Verdict::default),
            Start::Session => client,
        };
        let make_session = move || Handshaker(start, saw.clone());
        Ok(client.reconnect(100 * MS, 5 * SECOND).connect(cx, make_session))
    });
    sim.run_until(HOUR, |_| server.saw.events.len() == 9).unwrap();
    server.saw.last_time() - client.saw.last_time()
}

#[test]
fn the_delay_grows_however_slowly_handshakes_fail() {
    type Act = fn(&mut Connection<'_>);
    let cases: [(&str, Duration, Act); 6] = [
        ("times out", HOUR, |_| ()),
        ("passes the receive timeout", 7 * SECOND, |_| ()),
        ("is refused", HOUR, |conn| _ = conn.send(b"-")),
        ("is reset", HOUR, |conn| conn.abort()),
        ("ends early", HOUR, |conn| conn.close()),
        ("succeeds just before the end", HOUR, |conn| {
            conn.send(b"+");
            conn.close();
        }),
    ];
    let mut wrong = Vec::new();
    for start in [Start::Builder, Start::Session] {
        for (what, receive_timeout, act) in cases {
            let delay = eighth_delay(start, receive_timeout, act);
            if delay < 3 * SECOND {
                wrong.push(format!("{delay:?} if a handshake from the {start:?} {what}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn the_delay_starts_over_after_a_connection_that_outlasts_its_handshake() {
    for start in [Start::Builder, Start::Session] {
        let delay = eighth_delay(start, 9 * SECOND, |conn| _ = conn.send(b"+"));
        assert!(delay <= 100 * MS, "{delay:?} with a handshake from the {start:?}");
    }
}
