//! What can happen while a header is awaited.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use crate::common::*;
use crate::rig::*;

#[test]
fn a_proxy_that_is_silent_or_slow_is_closed_at_the_handshake_timeout() {
    let mut rig = Rig::on(virtual_loop(), behind_proxy().handshake_timeout(10 * SECOND));
    let (silent, mut slow) = (rig.start_waiting(b""), rig.start_waiting(b"PRO"));
    let served = rig.open(&v1(CLIENT));
    run_for(&mut rig.event_loop, 9 * SECOND);
    slow.write_all(b"XY ").unwrap();
    turns(&mut rig.event_loop, 2);
    assert_eq!(rig.server.connections(), 3);

    run_for(&mut rig.event_loop, 2 * SECOND);
    assert_eq!((rig.server.connections(), rig.server.stats().bad_proxy_headers), (1, 2));
    wait_until(|| has_ended(&silent) && has_ended(&slow));
    assert!(!has_ended(&served));
}

#[test]
fn a_proxy_that_closes_in_mid_header_is_counted() {
    let mut rig = Rig::new(behind_proxy());
    drop([rig.start_waiting(b""), rig.start_waiting(b"PROXY TCP4")]);
    rig.until(|_, server| server.connections() == 0);
    assert_eq!((rig.server.stats().bad_proxy_headers, rig.saw.peers.len()), (2, 0));
}

#[test]
fn half_a_header_does_not_keep_the_loop_busy() {
    let mut rig = Rig::new(behind_proxy());
    let _proxy = rig.start_waiting(b"PROXY TCP4");
    let before = rig.event_loop.handle().stats().turns;
    run_for(&mut rig.event_loop, 20 * MS);
    assert!(rig.event_loop.handle().stats().turns - before < 10);
}

#[test]
fn a_waiting_connection_counts_against_the_servers_limit() {
    let mut rig = Rig::new(behind_proxy().max_connections(1));
    let mut first = rig.start_waiting(b"");
    rig.assert_turned_away(&v1("192.0.2.2:1"));
    assert_eq!((rig.server.stats().accepted, rig.server.stats().refused), (0, 1));
    first.write_all(&v1(CLIENT)).unwrap();
    rig.until(|saw, _| saw.peers.entries() == [address(CLIENT)]);
}

#[test]
fn a_shutdown_serves_the_headers_that_have_arrived_and_waits_for_no_other() {
    let mut rig = Rig::new(behind_proxy());
    let other = behind_proxy().serve_local(&mut rig.event_loop, Witness::new).unwrap();
    let _others_proxy = std::net::TcpStream::connect(other.local_addr()).unwrap();
    rig.until(|_, _| other.connections() == 1);
    let waiting = rig.start_waiting(b"PROXY");
    let silent_in_backlog = rig.send(b"");
    let whole_in_backlog = rig.send(&[v1(CLIENT), b"data".to_vec()].concat());

    rig.server.shutdown(Duration::MAX);

    rig.assert_input(b"data");
    drop(whole_in_backlog);
    let done = Log::new();
    rig.server.on_done(&mut rig.event_loop, done.record(()));
    rig.until(|_, _| done.len() == 1 && has_ended(&waiting) && has_ended(&silent_in_backlog));
    assert_eq!((rig.server.stats().bad_proxy_headers, other.connections()), (0, 1));
}

#[test]
fn dropping_the_loop_resets_a_waiting_connection() {
    let mut rig = Rig::new(behind_proxy());
    let proxy = rig.start_waiting(b"PROXY");
    drop(rig.event_loop);
    assert_eq!((rig.server.connections(), rig.saw.peers.len()), (0, 0));
    proxy.set_read_timeout(Some(PATIENCE)).unwrap();
    let expected = if system_can_reset() { Err(ErrorKind::ConnectionReset) } else { Ok(0) };
    assert_eq!((&proxy).read(&mut [0]).map_err(|error| error.kind()), expected);
}
