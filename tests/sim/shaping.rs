//! Output that is held back on purpose: the merge delay and the rate limit.

use std::time::Duration;

use punctual::net::{Connection, Rate, TcpClient};
use punctual::sim::Simulation;

use crate::common::*;
use crate::rig::*;

const DELAY: Duration = Duration::from_millis(300);
/// What a packet takes on a link with no latency, at most.
const TRANSIT: Duration = MS;

/// When bytes arrived, and how many. Packets that came together count as one arrival.
fn arrivals(client: &Endpoint) -> Vec<(Duration, usize)> {
    let mut arrivals: Vec<(Duration, usize)> = Vec::new();
    for (at, bytes) in client.saw.pieces.entries() {
        match arrivals.last_mut() {
            Some((last, len)) if at - *last < MS / 2 => *len += bytes.len(),
            _ => arrivals.push((at, bytes.len())),
        }
    }
    arrivals
}

fn bytes_a_second(bytes: u64) -> Rate {
    Rate::bits_per_second(8 * bytes)
}

fn send(sim: &mut Simulation, server: &Endpoint, bytes: &[u8]) {
    assert!(server.conn(sim, |conn| conn.send(bytes)));
}

#[test]
fn merged_sends_share_a_write_and_none_waits_longer_than_the_delay() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| it.merge_delay(DELAY));
    let bytes = pattern(300 * 1_000);
    for (number, item) in bytes.chunks(1_000).enumerate() {
        send(&mut sim, &server, item);
        sim.run_for(10 * MS).unwrap();
        assert!(number + 1 - client.saw.received_len() / 1_000 <= 30);
    }
    sim.run_for(DELAY).unwrap();
    assert!(client.saw.received() == bytes);
    assert!((10..=12).contains(&arrivals(&client).len()), "{:?}", arrivals(&client));
}

#[test]
fn the_merged_writes_of_connections_that_send_together_are_spread_over_the_delay() {
    let mut sim = without_latency();
    let server = Endpoint::serve(&mut sim, |it| it.merge_delay(DELAY));
    let client = Endpoint::start(&mut sim, "client", |cx, saw| {
        let connect =
            |_| TcpClient::to(SERVER).connect(cx, crate::with!(saw => move || saw.clone()));
        Ok((0..100).map(connect).collect::<Vec<_>>())
    });
    sim.run_until(HOUR, |_| server.saw.events.len() == 100).unwrap();
    let start = sim.elapsed();
    for id in server.saw.ids.entries() {
        sim.call(server.host, |cx| id.with(cx, |conn| conn.send(b"x"))).unwrap();
    }
    sim.run_for(DELAY + TRANSIT).unwrap();
    let mut by_tenth = [0; 10];
    for (at, _) in client.saw.pieces.entries() {
        by_tenth[((10.0 * (at - start).div_duration_f64(DELAY)) as usize).min(9)] += 1;
    }
    assert_eq!(client.saw.received_len(), 100);
    assert!(by_tenth.iter().all(|count| (3..=20).contains(count)), "{by_tenth:?}");
}

#[test]
fn merged_output_leaves_at_once_for_a_flush_a_close_a_new_delay_or_the_end_of_the_program() {
    let causes: [fn(&mut Connection<'_>); 5] = [
        |conn| conn.flush(),
        |conn| conn.close(),
        |conn| conn.set_merge_delay(Duration::ZERO),
        |conn| conn.context().stop(),
        |conn| _ = conn.send(&[0; 64 << 10]),
    ];
    for cause in causes {
        let mut sim = without_latency();
        let (server, client) = connected(&mut sim);
        server.conn(&mut sim, |conn| conn.set_merge_delay(Duration::MAX));
        send(&mut sim, &server, &[7; 10_000]);
        sim.run_for(10 * MS).unwrap();
        assert_eq!(client.saw.received_len(), 0);
        server.conn(&mut sim, cause);
        sim.run_for(10 * MS).unwrap();
        assert!(client.saw.received().starts_with(&[7; 10_000]));
    }
}

#[test]
fn limited_output_arrives_whole_at_the_rate_and_in_even_pieces() {
    // The rate in bytes a second, and the size of each piece.
    for (rate, piece) in [(1_000, 20), (125_000, 1_448), (2_000_000, 2_000)] {
        let mut sim = without_latency();
        let (server, client) = connected(&mut sim);
        server.conn(&mut sim, |conn| conn.set_rate_limit(bytes_a_second(rate)));
        // A quiet spell earns no burst.
        sim.run_for(10 * SECOND).unwrap();
        let bytes = pattern(100 * piece);
        send(&mut sim, &server, &bytes);
        server.conn(&mut sim, |conn| conn.close());
        sim.run_until_idle(HOUR).unwrap();
        assert!(client.saw.received() == bytes);
        assert_eq!(client.saw.names(), ["open", "PeerClosed"]);

        let arrivals = arrivals(&client);
        let gap = SECOND * piece as u32 / rate as u32;
        assert!(arrivals.iter().all(|&(_, len)| len == piece), "{arrivals:?}");
        for (number, (at, _)) in arrivals.iter().enumerate() {
            assert!((*at - arrivals[0].0).abs_diff(gap * number as u32) <= gap / 4, "{arrivals:?}");
        }
    }
}

#[test]
fn many_small_sends_do_not_get_past_the_limit_even_if_it_is_set_again_before_each() {
    let mut sim = without_latency();
    let (server, client) = connected(&mut sim);
    for _ in 0..1_000 {
        server.conn(&mut sim, |conn| conn.set_rate_limit(bytes_a_second(10_000)));
        send(&mut sim, &server, &[0; 100]);
        sim.run_for(MS).unwrap();
    }
    assert!(client.saw.received_len().abs_diff(10_000) <= 200, "{}", client.saw.received_len());
}

#[test]
fn a_limit_causes_no_send_timeout_unless_it_is_zero() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| {
        it.rate_limit(Rate::bits_per_second(8)).send_timeout(100 * MS)
    });
    send(&mut sim, &server, b"slowly, slowly");
    sim.run_for(5 * SECOND + 500 * MS).unwrap();
    assert_eq!(client.saw.received(), b"slowly");
    server.conn(&mut sim, |conn| conn.set_rate_limit(Rate::bits_per_second(0)));
    sim.run_for(SECOND).unwrap();
    assert_eq!(client.saw.received(), b"slowly");
    assert_eq!(server.saw.names(), ["open", "SendTimeout"]);
}

#[test]
fn lifting_the_limit_or_ending_the_program_sends_the_rest_at_once() {
    let causes: [fn(&mut Connection<'_>); 2] =
        [|conn| conn.set_rate_limit(Rate::UNLIMITED), |conn| conn.context().stop()];
    for cause in causes {
        let mut sim = without_latency();
        let (server, client) = connected_with(&mut sim, |it| it.rate_limit(bytes_a_second(1_000)));
        let bytes = pattern(1 << 20);
        send(&mut sim, &server, &bytes);
        server.conn(&mut sim, cause);
        sim.run_for(SECOND).unwrap();
        assert!(client.saw.received() == bytes);
    }
}

#[test]
fn a_connection_counts_the_bytes_that_have_passed_through_its_socket() {
    let mut sim = without_latency();
    let (server, client) = connected_with(&mut sim, |it| it.merge_delay(DELAY));
    let counts = |conn: &mut Connection<'_>| (conn.bytes_sent(), conn.bytes_received());
    sim.run_for(SECOND).unwrap();
    send(&mut sim, &client, b"abc");
    send(&mut sim, &server, b"defgh");
    assert_eq!(server.conn(&mut sim, counts), (0, 0));
    sim.run_for(SECOND).unwrap();
    assert_eq!([server.conn(&mut sim, counts), client.conn(&mut sim, counts)], [(5, 3), (3, 5)]);
}
