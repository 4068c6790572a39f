//! A lost acknowledgement does no harm: later segments repeat it, even once the stream has closed.

use punctual::Context;
use punctual::net::{CloseReason, Connection, Session, TcpServer};
use punctual::sim::{Link, Simulation};

use crate::common::*;
use crate::rig::*;

/// Stays open when its peer has finished.
struct HalfOpen(Observer);

impl Session for HalfOpen {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.0.on_open(conn);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        self.0.on_data(conn, data)
    }

    fn on_eof(&mut self, _: &mut Connection<'_>) {}

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.0.on_close(cx, why);
    }
}

fn half_open_server_and_client(sim: &mut Simulation) -> (Endpoint, Endpoint) {
    let server = Endpoint::start(sim, "server", |cx, saw| {
        TcpServer::bind(SERVER)?.serve_local(cx, move || HalfOpen(saw.clone()))
    });
    let client = Endpoint::connect(sim, punctual::net::TcpClient::to(SERVER));
    sim.run_until_idle(HOUR).unwrap();
    (server, client)
}

/// Loses all that `from` sends to `to` in the next 10 ms.
fn lose_for_a_moment(sim: &mut Simulation, from: &Endpoint, to: &Endpoint) {
    sim.set_link(from.host, to.host, Link::default().loss(1.0));
    sim.run_for(10 * MS).unwrap();
    sim.set_link(from.host, to.host, Link::default());
}

#[test]
fn a_reply_acknowledges_its_request() {
    let mut sim = Simulation::new(1);
    let (server, client) = half_open_server_and_client(&mut sim);
    client.conn(&mut sim, |conn| {
        conn.send(b"request");
        conn.finish_sending();
        conn.pause_reading();
    });
    lose_for_a_moment(&mut sim, &server, &client);
    server.conn(&mut sim, |conn| {
        conn.send(b"reply");
        conn.close();
    });
    sim.run_for(5 * SECOND).unwrap();
    client.conn(&mut sim, |conn| conn.resume_reading());
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(client.saw.received(), b"reply");
    assert_eq!(client.saw.names(), ["open", "PeerClosed"]);
    assert!(!sim.trace().contains("probe"), "{}", sim.trace());
}

#[test]
fn a_segment_that_is_sent_again_acknowledges_what_has_come_since() {
    let mut sim = Simulation::new(1);
    let (server, client) = half_open_server_and_client(&mut sim);
    server.conn(&mut sim, |conn| conn.send(b"1"));
    sim.run_for(5 * MS).unwrap();
    sim.set_link(server.host, client.host, Link::default().loss(1.0));
    server.conn(&mut sim, |conn| conn.send(b"2"));
    sim.run_for(100 * MS).unwrap();
    client.conn(&mut sim, |conn| conn.send(b"3"));
    lose_for_a_moment(&mut sim, &server, &client);
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(client.saw.received(), b"12");
    let trace = sim.trace();
    assert!(!trace.contains("> server:7000  probe"), "{trace}");
}

#[test]
fn a_stream_that_has_closed_in_good_order_repeats_its_last_acknowledgement() {
    let mut sim = Simulation::new(1);
    let (server, client) = half_open_server_and_client(&mut sim);
    client.conn(&mut sim, |conn| conn.finish_sending());
    sim.run_for(SECOND).unwrap();
    server.conn(&mut sim, |conn| {
        conn.send(b"last words");
        conn.close();
    });
    lose_for_a_moment(&mut sim, &client, &server);
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(client.saw.received(), b"last words");
    let trace = sim.trace();
    assert!(trace.contains("probe arrived") && !trace.contains("RST"), "{trace}");
    assert!(sim.elapsed() < 5 * SECOND, "TIME_WAIT has kept the simulation from being idle");
}
