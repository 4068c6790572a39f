//! Connecting by name, when the answers for a family of addresses are late or never come.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use punctual::net::{TcpClient, TcpServer, resolve};
use punctual::sim::{Host, Simulation};
use punctual::task;

use crate::common::*;
use crate::rig::*;
use crate::with;

const NAME: &str = "server:7000";
const V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 1));
const V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1));
const CLIENT_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 2));
const CLIENT_V6: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 2));
const AT_ONCE: Duration = Duration::ZERO;
const NEVER: Duration = Duration::MAX;

/// What is behind one of the name's addresses.
#[derive(Clone, Copy)]
enum Peer {
    Listens,
    Refuses,
    IsSilent,
}

/// A name's addresses, in the order that the system gives them, and how long its answers take.
#[derive(Clone, Copy)]
struct Case {
    peers: &'static [(IpAddr, Peer)],
    client: &'static [IpAddr],
    ipv4_delay: Duration,
    ipv6_delay: Duration,
}

const HEALTHY: Case = Case {
    peers: &[(V6, Peer::Listens), (V4, Peer::Listens)],
    client: &[CLIENT_V4, CLIENT_V6],
    ipv4_delay: AT_ONCE,
    ipv6_delay: AT_ONCE,
};

impl Case {
    fn set_up(self) -> (Simulation, Endpoint) {
        let mut sim = without_latency();
        for (index, &(ip, peer)) in self.peers.iter().enumerate() {
            let main = move |_: &mut _| match peer {
                Peer::Listens => TcpServer::bind((ip, 7000)).map(Some),
                Peer::Refuses | Peer::IsSilent => Ok(None),
            };
            let name = format!("peer-{index}");
            let host = sim.host(&name).alias("server").address(ip).start(main).unwrap();
            if matches!(peer, Peer::IsSilent) {
                sim.crash(host);
            }
        }
        let mut client = sim.host("client");
        for &ip in self.client {
            client = client.address(ip);
        }
        let host = client.start(|_| Ok(())).unwrap();
        sim.delay_look_ups("server", self.ipv4_delay, self.ipv6_delay);
        let saw = Observer::new(&sim);
        (sim, Endpoint { host, saw })
    }

    /// Checks that a session and a future both reach `ip`, at the time `due`.
    #[track_caller]
    fn assert_connects(self, ip: IpAddr, due: Duration) {
        let peer = SocketAddr::new(ip, 7000);
        let (mut sim, client) = self.run_client();
        assert_eq!(client.saw.names(), ["open"]);
        assert_eq!(client.conn(&mut sim, |conn| conn.peer_addr().as_ip()), Some(peer));
        assert_is_at(client.saw.last_time(), due);

        let (mut sim, client) = self.set_up();
        let stream = sim.block_on(client.host, HOUR, task::TcpStream::connect(NAME)).unwrap();
        assert_eq!(stream.unwrap().peer_addr().unwrap(), peer);
        assert_is_at(sim.elapsed(), due);
    }

    /// Checks how and when a session's attempt fails.
    #[track_caller]
    fn assert_fails(self, kind: ErrorKind, due: Duration) {
        let (_sim, client) = self.run_client();
        assert_eq!(client.saw.names(), [format!("{kind:?}")]);
        assert_is_at(client.saw.last_time(), due);
    }

    fn run_client(self) -> (Simulation, Endpoint) {
        let (mut sim, client) = self.set_up();
        start_client(&mut sim, &client, NAME);
        sim.run_until_idle(HOUR).unwrap();
        (sim, client)
    }
}

fn start_client(sim: &mut Simulation, client: &Endpoint, name: &str) -> TcpClient {
    let saw = client.saw.clone();
    sim.call(client.host, |cx| TcpClient::to(name).connect(cx, move || saw.clone())).unwrap()
}

/// Each look-up takes up to 1 ms of its own.
#[track_caller]
fn assert_is_at(time: Duration, due: Duration) {
    assert!((due..=due + 2 * MS).contains(&time), "at {time:?}, and not at {due:?}");
}

fn count_look_ups(sim: &Simulation) -> usize {
    sim.trace().matches("looks up").count()
}

fn resolve_on(sim: &mut Simulation, host: Host, name: &str) -> Vec<IpAddr> {
    let found = Log::new();
    let then = with!(found => move |_: &mut _, it: std::io::Result<_>| found.push(it.unwrap()));
    sim.call(host, |cx| resolve(cx, name, then)).unwrap();
    sim.run_until(HOUR, |_| found.len() == 1).unwrap();
    let found: Vec<SocketAddr> = found.entries().remove(0);
    found.iter().map(SocketAddr::ip).collect()
}

#[test]
fn a_prompt_resolver_is_asked_once_and_decides_the_order() {
    HEALTHY.assert_connects(V6, AT_ONCE);
    let prefers_ipv4 = Case { peers: &[(V4, Peer::Listens), (V6, Peer::Listens)], ..HEALTHY };
    prefers_ipv4.assert_connects(V4, AT_ONCE);
    assert_eq!(count_look_ups(&HEALTHY.run_client().0), 1);
}

#[test]
fn a_resolver_that_is_slow_for_both_families_still_decides_the_order() {
    let peers = &[(V4, Peer::Listens), (V6, Peer::Listens)];
    Case { peers, ipv4_delay: SECOND, ipv6_delay: SECOND, ..HEALTHY }.assert_connects(V4, SECOND);
}

#[test]
fn ipv4_starts_50_ms_after_its_answer_if_ipv6_has_none() {
    Case { ipv6_delay: NEVER, ..HEALTHY }.assert_connects(V4, 50 * MS);
    Case { ipv4_delay: SECOND, ipv6_delay: NEVER, ..HEALTHY }.assert_connects(V4, 1_050 * MS);
}

#[test]
fn ipv6_goes_first_if_its_answer_comes_within_50_ms() {
    Case { ipv6_delay: 45 * MS, ..HEALTHY }.assert_connects(V6, 45 * MS);
    Case { ipv6_delay: 55 * MS, ..HEALTHY }.assert_connects(V4, 50 * MS);
}

#[test]
fn an_answer_that_there_is_no_ipv6_ends_the_wait_for_it() {
    let case = Case { peers: &[(V4, Peer::Listens)], ipv6_delay: 35 * MS, ..HEALTHY };
    case.assert_connects(V4, 35 * MS);
}

#[test]
fn ipv6_does_not_wait_for_the_answer_about_ipv4() {
    Case { ipv4_delay: NEVER, ..HEALTHY }.assert_connects(V6, 25 * MS);
}

#[test]
fn the_first_look_up_is_not_awaited_once_each_family_has_an_answer() {
    let refusing = &[(V6, Peer::Refuses), (V4, Peer::Refuses)];
    for (peers, outcome, due) in [(HEALTHY.peers, "open", 35), (refusing, "ConnectionRefused", 45)]
    {
        let (mut sim, client) = Case { peers, ipv6_delay: NEVER, ..HEALTHY }.set_up();
        start_client(&mut sim, &client, NAME);
        sim.run_for(MS).unwrap();
        sim.delay_look_ups("server", AT_ONCE, 10 * MS);
        sim.run_until_idle(HOUR).unwrap();
        assert_eq!(client.saw.names(), [outcome]);
        assert_is_at(client.saw.last_time(), due * MS);
    }
}

#[test]
fn each_family_is_looked_up_alone_at_once_if_the_first_look_up_fails() {
    let (mut sim, client) = HEALTHY.set_up();
    sim.fail_look_ups("server");
    start_client(&mut sim, &client, NAME);
    sim.run_until(HOUR, |sim| count_look_ups(sim) == 1).unwrap();
    sim.restore_look_ups("server");
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(client.saw.names(), ["open"]);
    assert_is_at(client.saw.last_time(), AT_ONCE);
}

#[test]
fn a_late_answer_joins_the_attempts_that_are_under_way() {
    let case = Case { peers: &[(V6, Peer::Listens), (V4, Peer::IsSilent)], ..HEALTHY };
    // The attempt that began at 50 ms keeps its head start.
    Case { ipv6_delay: 100 * MS, ..case }.assert_connects(V6, 300 * MS);
    Case { ipv6_delay: SECOND, ..case }.assert_connects(V6, SECOND);
}

#[test]
fn a_late_answer_goes_before_more_addresses_of_the_other_family() {
    const OTHER_V4: IpAddr = IpAddr::V4(Ipv4Addr::new(10, 0, 0, 9));
    let peers = &[(V4, Peer::IsSilent), (OTHER_V4, Peer::Listens), (V6, Peer::Listens)];
    Case { peers, ipv6_delay: 100 * MS, ..HEALTHY }.assert_connects(V6, 300 * MS);
}

#[test]
fn a_late_answer_is_awaited_when_every_attempt_so_far_has_failed() {
    let peers = &[(V6, Peer::Listens), (V4, Peer::Refuses)];
    Case { peers, ipv6_delay: SECOND, ..HEALTHY }.assert_connects(V6, SECOND);
    Case { client: &[CLIENT_V4], ipv4_delay: SECOND, ..HEALTHY }.assert_connects(V4, SECOND);
}

#[test]
fn a_host_without_ipv6_loses_no_time_to_it() {
    Case { client: &[CLIENT_V4], ..HEALTHY }.assert_connects(V4, AT_ONCE);
}

#[test]
fn a_missing_answer_hides_no_refusal_and_is_not_hidden_by_a_missing_network() {
    let peers = &[(V6, Peer::Listens), (V4, Peer::Refuses)];
    Case { peers, ipv6_delay: NEVER, ..HEALTHY }
        .assert_fails(ErrorKind::ConnectionRefused, 10 * SECOND);
    Case { client: &[CLIENT_V4], ipv4_delay: NEVER, ..HEALTHY }
        .assert_fails(ErrorKind::TimedOut, 10 * SECOND);
    Case { ipv4_delay: NEVER, ipv6_delay: NEVER, ..HEALTHY }
        .assert_fails(ErrorKind::TimedOut, 10 * SECOND);
    Case { peers: &[], ..HEALTHY }.assert_fails(ErrorKind::Other, AT_ONCE);
}

#[test]
fn a_future_waits_for_as_long_as_the_resolver_does() {
    let (mut sim, client) = Case { ipv4_delay: NEVER, ipv6_delay: NEVER, ..HEALTHY }.set_up();
    let stream = sim.block_on(client.host, HOUR, task::TcpStream::connect(NAME)).unwrap();
    let message = stream.unwrap_err().to_string();
    assert!(message.starts_with("cannot resolve \"server:7000\": "), "{message}");
    assert_is_at(sim.elapsed(), 30 * SECOND + 25 * MS);
}

#[test]
fn connects_to_one_name_share_the_look_ups_that_hang() {
    let (mut sim, client) = Case { ipv6_delay: NEVER, ..HEALTHY }.set_up();
    for count in 1..=200 {
        start_client(&mut sim, &client, NAME);
        sim.run_for(60 * MS).unwrap();
        assert_eq!(client.saw.names(), ["open"].repeat(count));
    }

    let before = sim.elapsed();
    assert_eq!(resolve_on(&mut sim, client.host, "client:80"), [CLIENT_V4, CLIENT_V6]);
    assert_is_at(sim.elapsed(), before);
}

#[test]
fn look_ups_of_many_names_that_hang_hold_up_no_connect() {
    let (mut sim, client) = HEALTHY.set_up();
    for count in 1..=200 {
        let name = format!("server-{count}");
        let main = |_: &mut _| TcpServer::bind("0.0.0.0:7000");
        sim.host(&name).start(main).unwrap();
        sim.delay_look_ups(&name, AT_ONCE, NEVER);
        start_client(&mut sim, &client, &format!("{name}:7000"));
        sim.run_for(60 * MS).unwrap();
        assert_eq!(client.saw.names(), ["open"].repeat(count));
    }

    // Only those for IPv4 were made. When the others' turns came, their connects were over.
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(count_look_ups(&sim), 200);
}

#[test]
fn a_client_that_closes_takes_no_look_up_from_another() {
    let (mut sim, client) = Case { ipv4_delay: SECOND, ipv6_delay: SECOND, ..HEALTHY }.set_up();
    let first = start_client(&mut sim, &client, NAME);
    start_client(&mut sim, &client, NAME);
    sim.run_for(100 * MS).unwrap();
    sim.call(client.host, |cx| first.close(cx)).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(client.saw.names(), ["Closed", "open"]);
    assert_is_at(client.saw.last_time(), SECOND);
}

#[test]
fn a_look_up_that_was_given_up_is_made_after_all_for_a_later_client() {
    let (mut sim, client) = Case { ipv4_delay: 10 * MS, ipv6_delay: 10 * MS, ..HEALTHY }.set_up();
    let first = start_client(&mut sim, &client, NAME);
    sim.run_for(MS).unwrap();
    sim.call(client.host, |cx| first.close(cx)).unwrap();
    // The stall keeps the loop from hearing that the look-up was skipped.
    sim.stall(&sim.loops(client.host)[0], 20 * MS).unwrap();
    sim.run_for(15 * MS).unwrap();
    start_client(&mut sim, &client, NAME);
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(client.saw.names(), ["Closed", "open"]);
    assert_is_at(client.saw.last_time(), 31 * MS);
}

#[test]
fn answers_that_arrive_during_a_stall_do_not_time_out() {
    let (mut sim, client) = Case { ipv4_delay: SECOND, ipv6_delay: SECOND, ..HEALTHY }.set_up();
    for _ in 0..2_000 {
        start_client(&mut sim, &client, NAME);
    }
    sim.run_for(100 * MS).unwrap();
    sim.stall(&sim.loops(client.host)[0], 20 * SECOND).unwrap();
    sim.run_until(HOUR, |_| client.saw.events.len() == 2_000).unwrap();
    assert!(client.saw.names().iter().all(|name| name == "open"));
}

#[test]
fn an_address_that_has_failed_lately_waits_for_a_late_answer() {
    let (mut sim, Endpoint { host, saw }) = Case { ipv6_delay: SECOND, ..HEALTHY }.set_up();
    let builder = TcpClient::to(NAME).receive_timeout(5 * SECOND).reconnect(SECOND, SECOND);
    sim.call(host, |cx| builder.connect(cx, with!(saw => move || saw.clone()))).unwrap();
    let client = Endpoint { host, saw };
    for (events, ip) in [(1, V4), (3, V6)] {
        sim.run_until(HOUR, |_| client.saw.events.len() == events).unwrap();
        let peer = client.conn(&mut sim, |conn| conn.peer_addr().as_ip());
        assert_eq!(peer, Some(SocketAddr::new(ip, 7000)));
    }
}

#[test]
fn resolve_waits_for_both_families_until_the_resolver_gives_up() {
    let (mut sim, client) = Case { ipv6_delay: SECOND, ..HEALTHY }.set_up();
    assert_eq!(resolve_on(&mut sim, client.host, NAME), [V6, V4]);
    assert_is_at(sim.elapsed(), SECOND);

    sim.delay_look_ups("server", AT_ONCE, NEVER);
    assert_eq!(resolve_on(&mut sim, client.host, NAME), [V4]);
    assert_is_at(sim.elapsed(), 31 * SECOND);

    let before = sim.elapsed();
    sim.restore_look_ups("server");
    assert_eq!(resolve_on(&mut sim, client.host, NAME), [V6, V4]);
    assert_is_at(sim.elapsed(), before);
}
