//! A client of several addresses: which it tries next, and which error it reports.

use std::io;
use std::net::{Ipv6Addr, SocketAddr};

use punctual::net::{Connection, Decoded, Filter, Session, TcpClient, TcpClientBuilder, TcpServer};
use punctual::sim::{Host, Link, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// A handshake that ends when the peer's first byte arrives.
struct Greeted {
    has_heard: bool,
}

impl Filter for Greeted {
    fn decode(&mut self, input: &mut [u8], _: &mut Decoded) -> io::Result<usize> {
        self.has_heard |= !input.is_empty();
        Ok(input.len())
    }

    fn encode(&mut self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        unreachable!("the session sends nothing")
    }

    fn is_handshaking(&self) -> bool {
        !self.has_heard
    }
}

/// A session that sends a byte each second.
struct Heartbeat;

impl Session for Heartbeat {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.run_every(SECOND, |_: &mut Self, conn| _ = conn.send(b"."));
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

#[derive(Clone, Copy)]
enum Health {
    Serves,
    Hangs,
    ClosesAtOnce,
}

fn add_server(sim: &mut Simulation, name: &str, health: Health) -> Host {
    let main = move |cx: &mut _| {
        let server = TcpServer::bind("0.0.0.0:7000")?;
        match health {
            Health::Serves => server.serve_local(cx, || Heartbeat).map(|_| None),
            // The host keeps the bound socket, which takes connections that nothing ever accepts.
            Health::Hangs => Ok(Some(server)),
            Health::ClosesAtOnce => {
                server.max_connections(0).serve_local(cx, || Heartbeat).map(|_| None)
            }
        }
    };
    sim.host(name).alias("service").start(main).unwrap()
}

fn reconnecting() -> TcpClientBuilder {
    TcpClient::to("service:7000").reconnect(SECOND, 5 * SECOND)
}

#[test]
fn a_reconnecting_client_gets_past_addresses_that_do_not_serve_it() {
    let greeted = || reconnecting().filter(|| Greeted { has_heard: false });
    for (health, client, failure) in [
        (Health::Hangs, greeted(), &["TimedOut"][..]),
        (Health::ClosesAtOnce, greeted(), &["UnexpectedEof"]),
        (Health::Hangs, reconnecting().receive_timeout(9 * SECOND), &["open", "ReceiveTimeout"]),
        (Health::ClosesAtOnce, reconnecting(), &["open", "PeerClosed"]),
    ] {
        let mut sim = Simulation::new(1);
        add_server(&mut sim, "first", health);
        add_server(&mut sim, "second", health);
        let healthy = add_server(&mut sim, "healthy", Health::Serves);
        let client = Endpoint::connect(&mut sim, client);
        // It is further away than the usual head start.
        sim.set_link(client.host, healthy, Link::default().latency(400 * MS));
        sim.run_for(100 * SECOND).unwrap();
        assert_eq!(client.saw.names(), [failure, failure, &["open"]].concat());
    }
}

#[test]
fn addresses_that_all_fail_take_turns() {
    let mut sim = Simulation::new(1);
    for name in ["a", "b", "c"] {
        add_server(&mut sim, name, Health::Hangs);
    }
    let client = Endpoint::connect(&mut sim, reconnecting().receive_timeout(SECOND));
    for host in [1, 2, 3, 1, 2, 3] {
        let events = client.saw.events.len();
        sim.run_until(HOUR, |_| client.saw.events.len() > events).unwrap();
        let peer = client.conn(&mut sim, |conn| conn.peer_addr().to_string());
        assert_eq!(peer, format!("10.0.0.{host}:7000"));
        sim.run_until(HOUR, |_| client.saw.events.len() > events + 1).unwrap();
    }
}

#[test]
fn a_session_that_gives_up_by_itself_is_taken_to_another_address() {
    let mut sim = Simulation::new(1);
    add_server(&mut sim, "hung", Health::Hangs);
    add_server(&mut sim, "healthy", Health::Serves);
    let client = Endpoint::connect(&mut sim, reconnecting());
    sim.run_for(60 * SECOND).unwrap();
    assert_eq!(client.saw.received_len(), 0);
    client.conn(&mut sim, |conn| conn.close());
    sim.run_for(10 * SECOND).unwrap();
    assert!(client.saw.received_len() > 0);
}

#[test]
fn a_lasting_connection_that_the_peer_ends_restores_the_first_order() {
    let mut sim = Simulation::new(1);
    let servers = ["primary", "backup"].map(|name| {
        Endpoint::start(&mut sim, name, |cx, saw| {
            TcpServer::bind("0.0.0.0:7000")?.serve_local(cx, move || saw.clone())
        })
    });
    let addresses = [0, 1].map(|it| SocketAddr::new(sim.address(servers[it].host), 7000));
    let client = TcpClient::to_addresses(addresses).reconnect(SECOND, 5 * SECOND);
    let client = Endpoint::connect(&mut sim, client);
    for (server, seconds) in [(0, 2), (1, 60), (0, 60), (0, 60)] {
        sim.run_for(seconds * SECOND).unwrap();
        let peer = client.conn(&mut sim, |conn| conn.peer_addr().as_ip());
        assert_eq!(peer, Some(addresses[server]));
        servers[server].conn(&mut sim, |conn| conn.close());
    }
}

#[test]
fn a_refusal_is_not_hidden_by_an_address_that_is_unreachable_or_dead() {
    let mut sim = Simulation::new(1);
    let server = sim.host("server").alias("service").address([10, 0, 0, 9]);
    server.address(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 9)).start(|_| Ok(())).unwrap();
    let dead = add_server(&mut sim, "dead", Health::Serves);
    sim.crash(dead);
    for (host, name) in [("a", "server:7000"), ("b", "service:7000")] {
        let client = Endpoint::start(&mut sim, host, move |cx, saw| {
            Ok(TcpClient::to(name).connect(cx, with!(saw => move || saw.clone())))
        });
        sim.run_until_idle(HOUR).unwrap();
        assert_eq!(client.saw.names(), ["ConnectionRefused"]);

        #[cfg(feature = "task")]
        {
            let connected =
                sim.block_on(client.host, HOUR, punctual::task::TcpStream::connect(name));
            assert_eq!(connected.unwrap().unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
        }
    }
}

#[test]
fn a_port_in_use_is_not_hidden_by_an_address_that_the_host_lacks() {
    let mut sim = Simulation::new(1);
    let first = add_server(&mut sim, "first", Health::Serves);
    add_server(&mut sim, "second", Health::Serves);
    let error = sim.call(first, |_| TcpServer::bind("service:7000")).unwrap().unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::AddrInUse);
}
