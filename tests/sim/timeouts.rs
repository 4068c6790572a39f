//! A connection's timeouts and timers, and its server's deadline for shutting down.

use std::io;
use std::time::Duration;

use punctual::net::{
    AfterTimeout, CloseReason, Connection, Decoded, Filter, Session, TcpClient, TcpServer,
    TimeoutKind,
};
use punctual::{CallError, Context};

use crate::common::*;
use crate::rig::*;
use crate::with;

const OPEN: (Duration, &str) = (Duration::ZERO, "open");
/// More than the buffers of both ends take.
const LOTS: usize = 3 << 20;

#[test]
fn traffic_puts_off_the_idle_timeout() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| it.idle_timeout(10 * SECOND));
    sim.run_for(9 * SECOND).unwrap();
    client.conn(&mut sim, |conn| conn.send(b"in"));
    sim.run_for(9 * SECOND).unwrap();
    assert_eq!(server.saw.received(), b"in");
    server.conn(&mut sim, |conn| conn.send(b"out"));
    sim.run_until_idle(HOUR).unwrap();
    server.saw.assert_events(&[OPEN, (rounded_up(28 * SECOND), "IdleTimeout")]);
}

#[test]
fn a_connection_can_change_its_own_idle_timeout() {
    let mut sim = without_latency();
    let (server, _client) = connected_with(&mut sim, |it| it.idle_timeout(SECOND));
    server.conn(&mut sim, |conn| conn.set_idle_timeout(Duration::MAX));
    sim.run_for(HOUR).unwrap();
    server.conn(&mut sim, |conn| conn.set_idle_timeout(MS));
    sim.run_until_idle(HOUR).unwrap();
    server.saw.assert_events(&[OPEN, (rounded_up(HOUR + MS), "IdleTimeout")]);
}

#[test]
fn the_receive_timeout_ignores_what_is_sent_and_the_time_spent_paused() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| it.receive_timeout(10 * SECOND));
    server.conn(&mut sim, |conn| conn.pause_reading());
    sim.run_for(100 * SECOND).unwrap();
    server.conn(&mut sim, |conn| conn.resume_reading());
    sim.run_for(9 * SECOND).unwrap();
    client.conn(&mut sim, |conn| conn.send(b"x"));
    sim.run_for(9 * SECOND).unwrap();
    assert_eq!(server.saw.received(), b"x");
    assert!(server.conn(&mut sim, |conn| conn.send(b"anyone there?")));

    sim.run_until_idle(HOUR).unwrap();

    server.saw.assert_events(&[OPEN, (rounded_up(119 * SECOND), "ReceiveTimeout")]);
}

#[test]
fn a_peer_that_stops_reading_is_closed_at_the_send_timeout() {
    let mut sim = without_latency();
    let server =
        Endpoint::serve(&mut sim, |it| it.send_buffer_size(64 << 10).send_timeout(10 * SECOND));
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER).recv_buffer_size(64 << 10));
    sim.run_until_idle(HOUR).unwrap();
    client.conn(&mut sim, |conn| conn.pause_reading());
    server.conn(&mut sim, |conn| conn.send(&pattern(LOTS)));
    for round in 1..=3 {
        sim.run_for(9 * SECOND).unwrap();
        let queued = server.conn(&mut sim, |conn| conn.queued_bytes());
        client.conn(&mut sim, |conn| conn.resume_reading());
        sim.run_until(HOUR, |_| client.saw.received_len() >= round * 700_000).unwrap();
        client.conn(&mut sim, |conn| conn.pause_reading());
        assert!(server.conn(&mut sim, |conn| conn.queued_bytes()) < queued);
    }
    assert_eq!(sim.elapsed(), 27 * SECOND);

    // The system has a little room that it does not report. The next look at its queue fills that.
    let sender = server.conn(&mut sim, |conn| conn.sender());
    sim.run_for(MS).unwrap();
    let queued = sender.queued_bytes();
    sim.run_until(10 * SECOND / 8, |_| sender.queued_bytes() < queued).unwrap();
    let due = sim.elapsed() + 10 * SECOND;
    sim.run_for(60 * SECOND).unwrap();
    server.saw.assert_events(&[OPEN, (rounded_up(due), "SendTimeout")]);
}

#[test]
fn a_session_can_ping_at_a_timeout_and_say_goodbye_at_the_next() {
    struct Pinger(Observer);

    impl Session for Pinger {
        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            data.len()
        }

        fn on_timeout(&mut self, conn: &mut Connection<'_>, kind: TimeoutKind) -> AfterTimeout {
            self.0.log(conn.context(), format!("{kind:?}"));
            let is_first = self.0.events.len() == 1;
            conn.send(if is_first { b"ping " } else { b"bye" });
            if is_first { AfterTimeout::Wait } else { AfterTimeout::Close }
        }

        fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
            self.0.on_close(cx, why);
        }
    }

    let mut sim = without_latency();
    let server = Endpoint::start(&mut sim, "server", |cx, saw| {
        let listener = TcpServer::bind(SERVER)?.receive_timeout(10 * SECOND);
        listener.serve_local(cx, move || Pinger(saw.clone()))
    });
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    sim.run_until_idle(HOUR).unwrap();

    let ping = rounded_up(10 * SECOND);
    let bye = rounded_up(ping + 10 * SECOND);
    server.saw.assert_events(&[(ping, "Receive"), (bye, "Receive"), (bye, "ReceiveTimeout")]);
    assert_eq!(client.saw.received(), b"ping bye");
    client.saw.assert_events(&[OPEN, (bye, "PeerClosed")]);
}

#[test]
fn a_handshake_has_a_time_limit_however_much_the_peer_sends() {
    /// Waits for a greeting that never ends.
    struct Listening;

    impl Filter for Listening {
        fn decode(&mut self, _: &mut [u8], _: &mut Decoded) -> io::Result<usize> {
            Ok(0)
        }

        fn encode(&mut self, _: &[u8], _: &mut Vec<u8>) -> io::Result<()> {
            unreachable!("the session never opens")
        }

        fn is_handshaking(&self) -> bool {
            true
        }
    }

    let mut sim = without_latency();
    let server =
        Endpoint::serve(&mut sim, |it| it.filter(|| Listening).handshake_timeout(3 * SECOND));
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    sim.run_for(2 * SECOND).unwrap();
    assert!(client.conn(&mut sim, |conn| conn.send(b"h")));
    sim.run_until_idle(HOUR).unwrap();
    server.saw.assert_events(&[(rounded_up(3 * SECOND), "HandshakeFailed TimedOut")]);
}

#[test]
fn a_connections_timers_fire_in_order_can_be_cancelled_and_end_with_it() {
    let mut sim = without_latency();
    let log = Log::new();
    let start = sim.now();
    let (server, _client) = connected(&mut sim);
    let note = |name| {
        with!(log => move |_: &mut Observer, conn: &mut Connection<'_>| {
            log.push((name, conn.context().now() - start));
        })
    };
    let (beat, once) = server.conn(&mut sim, |conn| {
        let cancelled = conn.run_after(SECOND, note("cancelled"));
        assert!(conn.cancel(cancelled) && !conn.cancel(cancelled));
        conn.run_after(Duration::MAX, note("never"));
        conn.run_after(20 * SECOND, note("after the end"));
        let beat = conn.run_every(2 * SECOND, note("beat"));
        let once = conn.run_at(start + 3 * SECOND, note("once"));
        (beat, once)
    });
    sim.run_for(5 * SECOND).unwrap();
    server.conn(&mut sim, |conn| assert!(conn.cancel(beat) && !conn.cancel(once)));
    sim.run_for(5 * SECOND).unwrap();
    server.conn(&mut sim, |conn| conn.abort());
    sim.run_for(MS).unwrap();
    assert_eq!(sim.loops(server.host)[0].stats().timers, 0);

    sim.run_for(HOUR).unwrap();
    assert_eq!(log.entries(), [("beat", 2 * SECOND), ("once", 3 * SECOND), ("beat", 4 * SECOND)]);
}

#[test]
fn whatever_is_open_at_the_deadline_is_cut_off() {
    struct Guest {
        saw: Observer,
        leaves: bool,
    }

    impl Session for Guest {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            self.saw.on_open(conn);
        }

        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            data.len()
        }

        fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
            if self.leaves {
                conn.close();
            }
        }

        fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
            self.saw.on_close(cx, why);
        }
    }

    for leaves in [true, false] {
        let mut sim = without_latency();
        let made = Log::new();
        let main = with!(made => move |cx: &mut Context, saw: Observer| {
            let listener = TcpServer::bind(SERVER)?.send_buffer_size(64 << 10);
            let make = with!(saw => move || Guest { saw: saw.clone(), leaves });
            let server = listener.serve_local(cx, make)?;
            server.on_done(cx, move |cx| saw.log(cx, "done".to_owned()));
            made.push(server);
            Ok(())
        });
        let server = Endpoint::start(&mut sim, "server", main);
        let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER).recv_buffer_size(64 << 10));
        sim.run_until_idle(HOUR).unwrap();
        client.conn(&mut sim, |conn| conn.pause_reading());
        server.conn(&mut sim, |conn| conn.send(&pattern(LOTS)));
        let waited = sim.call(server.host, |_| {
            let server = made.entries().remove(0);
            server.shutdown(5 * SECOND);
            server.wait()
        });
        assert_eq!(waited.unwrap(), Err(CallError::WouldDeadlock));

        sim.run_until_idle(HOUR).unwrap();

        let deadline = rounded_up(5 * SECOND);
        server.saw.assert_events(&[OPEN, (deadline, "Shutdown"), (deadline, "done")]);
        assert_eq!(client.saw.names(), ["open", "ConnectionReset"]);
    }
}
