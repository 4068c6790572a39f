//! What becomes of a connection's socket after its session, and of a session that never gets one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use punctual::PanicPolicy;
use punctual::net::{Connection, Decoded, Filter, Framing, TcpClient, TcpServer, TcpServerBuilder};
use punctual::sim::{Link, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// A server that logs when it is done.
fn serve_until_done(
    sim: &mut Simulation,
    options: fn(TcpServerBuilder) -> TcpServerBuilder,
) -> Endpoint {
    Endpoint::start(sim, "server", move |cx, saw| {
        let builder = options(TcpServer::bind(SERVER)?);
        let server = builder.serve_local(cx, with!(saw => move || saw.clone()))?;
        server.on_done(cx, move |cx| saw.log(cx, "done".to_owned()));
        cx.storage().insert(server);
        Ok(())
    })
}

fn shut_down(sim: &mut Simulation, server: &Endpoint, grace: Duration) {
    sim.call(server.host, |cx| cx.storage().get::<TcpServer>().unwrap().shutdown(grace)).unwrap();
}

#[test]
fn a_shutdown_is_over_when_its_grace_is_though_a_socket_lingers_from_before() {
    let mut sim = without_latency();
    let server = serve_until_done(&mut sim, |it| it);
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    sim.run_for(SECOND).unwrap();
    client.conn(&mut sim, |conn| conn.pause_reading());
    server.conn(&mut sim, |conn| conn.close());
    sim.run_for(50 * MS).unwrap();

    shut_down(&mut sim, &server, 100 * MS);
    sim.run_for(10 * SECOND).unwrap();

    assert_eq!(server.saw.last(), (1_150 * MS, "done".to_owned()));
}

#[test]
fn a_closed_socket_lingers_for_as_long_as_a_slow_peer_takes_its_output() {
    let mut sim = simulation(1, Link::default().bandwidth(16_000).queue(4_000));
    let (server, client) = connected(&mut sim);
    let reply = pattern(200_000);
    server.conn(&mut sim, |conn| conn.send(&reply));
    server.conn(&mut sim, |conn| conn.close());
    sim.run_for(60 * SECOND).unwrap();
    assert_eq!(server.saw.names(), ["open", "Closed"]);

    // A socket that had closed would answer this with a reset.
    client.conn(&mut sim, |conn| conn.send(b"ping"));
    sim.run_until_idle(HOUR).unwrap();

    assert!(client.saw.received() == reply, "{} bytes came", client.saw.received_len());
}

#[test]
fn replies_reach_a_peer_that_goes_on_sending_a_message_which_is_too_long() {
    let mut sim = simulation(1, Link::default().bandwidth(10_000_000));
    let (server, client) = connected_with(&mut sim, |it| it.framing(Framing::lines(10)));
    let reply = pattern(1 << 20);
    server.conn(&mut sim, |conn| conn.send(&reply));
    client.conn(&mut sim, |conn| conn.send(&vec![b'x'; 8 << 20]));
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(server.saw.names(), ["open", "MessageLimit"]);
    assert!(client.saw.received() == reply, "{} bytes came", client.saw.received_len());
}

#[test]
fn a_silent_peer_is_idle_though_its_session_pauses_and_resumes() {
    let mut sim = without_latency();
    let (server, _client) = connected_with(&mut sim, |it| it.idle_timeout(10 * SECOND));
    let throttle = |_: &mut Observer, conn: &mut Connection<'_>| {
        conn.pause_reading();
        conn.run_after(SECOND, |_: &mut Observer, conn| conn.resume_reading());
    };
    server.conn(&mut sim, |conn| conn.run_every(4 * SECOND, throttle));
    sim.run_for(HOUR).unwrap();
    server.saw.assert_events(&[(Duration::ZERO, "open"), (rounded_up(10 * SECOND), "IdleTimeout")]);
}

enum Never {}

impl Filter for Never {
    fn decode(&mut self, _: &mut [u8], _: &mut Decoded) -> io::Result<usize> {
        match *self {}
    }

    fn encode(&mut self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
        match *self {}
    }
}

#[test]
fn no_session_is_made_and_left_unclosed_when_making_a_filter_panics() {
    let mut sim = without_latency();
    sim.set_panic_policy(PanicPolicy::Catch);
    let made = Arc::new(AtomicUsize::new(0));
    let server = Endpoint::start(
        &mut sim,
        "server",
        with!(made => move |cx, saw| {
            let make = with!(made => move || {
                made.fetch_add(1, Relaxed);
                saw.clone()
            });
            TcpServer::bind(SERVER)?.filter(|| -> Never { panic!("no filter") }).serve_local(cx, make)
        }),
    );
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(client.saw.names(), ["open", "PeerClosed"]);
    assert_eq!(made.load(Relaxed), server.saw.events.len());
}

#[test]
fn a_shutdown_is_over_when_its_grace_is_though_sockets_that_timed_out_wait_to_close() {
    const PEERS: usize = 600;
    let mut sim = without_latency();
    let server = serve_until_done(&mut sim, |it| it.idle_timeout(SECOND));
    Endpoint::start(&mut sim, "client", |cx, saw| {
        let connect = |_| TcpClient::to(SERVER).connect(cx, with!(saw => move || saw.clone()));
        Ok((0..PEERS).map(connect).collect::<Vec<_>>())
    });
    sim.run_until(HOUR, |_| server.saw.events.len() == 2 * PEERS).unwrap();

    let grace_ends = sim.elapsed() + 5 * MS;
    shut_down(&mut sim, &server, 5 * MS);
    sim.run_until_idle(HOUR).unwrap();

    // Their turns come a millisecond apart, and would take 50 in all.
    assert!((grace_ends..=grace_ends + MS).contains(&server.saw.last_time()));
    assert_eq!(server.saw.last().1, "done");
}

#[test]
fn an_evicted_connection_does_not_end_in_order_without_its_mail() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| it.memory_budget(10_000));
    server.conn(&mut sim, |conn| {
        assert!(conn.sender().send(b"accepted").is_ok());
        assert!(conn.sender().send(&pattern(20_000)).is_err());
        conn.close();
    });
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(server.saw.names(), ["open", "MemoryBudget"]);
    assert_eq!(client.saw.names(), ["open", "ConnectionReset"]);
}

#[test]
fn a_limit_waits_for_the_reply_of_a_job_but_not_for_a_guard() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| it.framing(Framing::lines(10)));
    sim.run_until(HOUR, |_| client.saw.events.len() == 1).unwrap();
    let _guard = server.conn(&mut sim, |conn| conn.keep_open());
    let reply = server.conn(&mut sim, |conn| {
        let id = conn.id();
        conn.context().on_reply(move |cx, _: Result<(), _>| _ = id.with(cx, |it| it.send(b"done")))
    });
    client.conn(&mut sim, |conn| conn.send(&vec![b'x'; 1 << 20]));
    sim.run_for(SECOND).unwrap();
    assert_eq!(server.saw.names(), ["open"]);

    sim.call(server.host, |_| reply.send(())).unwrap();
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(server.saw.last(), (SECOND, "MessageLimit".to_owned()));
    assert_eq!(client.saw.received(), b"done");
}
