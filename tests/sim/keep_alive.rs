//! Keep-alive with its default settings.

use std::time::Duration;

use punctual::net::TcpClient;
use punctual::sim::{Host, Link, Simulation};

use crate::common::*;
use crate::rig::*;

const MINUTE: Duration = Duration::from_secs(60);

#[test]
fn a_vanished_peer_is_found_within_five_minutes_however_it_went() {
    let faults: [fn(&mut Simulation, Host, Host); 5] = [
        |sim, _, gone| sim.crash(gone),
        |sim, here, gone| sim.partition(here, gone),
        |sim, here, gone| sim.hold(here, gone),
        |sim, here, gone| sim.set_link(gone, here, Link::default().loss(1.0)),
        |sim, _, _| sim.set_default_link(Link::default().loss(1.0)),
    ];
    for fault in faults {
        for server_stays in [false, true] {
            let mut sim = Simulation::new(1);
            let (server, client) = connected(&mut sim);
            let (here, gone) = if server_stays { (server, client) } else { (client, server) };
            sim.run_for(HOUR + SECOND).unwrap();
            fault(&mut sim, here.host, gone.host);
            sim.run_until_idle(HOUR).unwrap();
            let (at, why) = here.saw.last();
            assert_eq!((at.as_secs(), &*why), ((HOUR + 4 * MINUTE).as_secs(), "TimedOut"));
        }
    }
}

#[test]
fn a_quiet_connection_stays_open_and_leaves_the_simulation_idle() {
    let mut sim = Simulation::new(1);
    let (server, client) = connected(&mut sim);
    sim.run_until_idle(SECOND).unwrap();
    sim.partition(server.host, client.host);
    sim.run_for(3 * MINUTE).unwrap();
    sim.heal(server.host, client.host);
    sim.run_until_idle(MINUTE).unwrap();

    let digest = sim.digest();
    sim.run_for(1_000 * HOUR).unwrap();
    assert_eq!(sim.digest(), digest, "something happened");
    assert_eq!([server, client].map(|it| it.saw.names()), [["open"]; 2]);
}

#[test]
fn a_probe_finds_a_peer_that_has_forgotten_the_connection() {
    let mut sim = Simulation::new(1);
    let (server, client) = connected(&mut sim);
    sim.crash(server.host);
    sim.restart(server.host).unwrap();
    sim.run_until_idle(3 * MINUTE).unwrap();
    assert_eq!(client.saw.names(), ["open", "ConnectionReset"]);
}

#[test]
fn it_can_be_turned_off() {
    let mut sim = Simulation::new(1);
    let server = Endpoint::serve(&mut sim, |it| it);
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER).keepalive(Duration::MAX));
    sim.run_for(SECOND).unwrap();
    sim.crash(server.host);
    sim.run_for(100 * HOUR).unwrap();
    assert_eq!(client.saw.names(), ["open"]);
}

#[cfg(feature = "task")]
#[test]
fn a_futures_read_from_a_vanished_peer_fails() {
    use futures_lite::AsyncReadExt;
    use punctual::task::{TcpListener, TcpStream};

    let mut sim = Simulation::new(1);
    let [server, client] = ["server", "client"].map(|it| sim.host(it).start(|_| Ok(())).unwrap());
    let listener = sim.call(server, |_| TcpListener::bind(SERVER)).unwrap().unwrap();
    let near = sim.block_on(client, SECOND, TcpStream::connect(SERVER)).unwrap().unwrap();
    let accept = async move { listener.accept().await };
    let (far, _) = sim.block_on(server, SECOND, accept).unwrap().unwrap();
    sim.partition(server, client);
    for (host, mut stream) in [(client, near), (server, far)] {
        let read = sim.block_on(host, 5 * MINUTE, async move { stream.read(&mut [0]).await });
        assert_eq!(read.unwrap().unwrap_err().kind(), std::io::ErrorKind::TimedOut);
    }
    assert!(sim.elapsed() < 5 * MINUTE);
}
