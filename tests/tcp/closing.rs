//! The ways in which a connection ends, and what its peer sees.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use punctual::Pool;
use socket2::SockRef;

use crate::common::*;
use crate::probe::*;

#[test]
fn a_close_sends_everything_though_the_peer_keeps_talking() {
    let pool = pool(1);
    let data = pattern(LOTS);
    let sent = data.clone();
    let probe = Probe::new().open(move |conn| {
        conn.pause_reading();
        conn.send(&sent);
        conn.close();
    });
    let mut peer = connect(&listen_narrow().serve(&pool, probe.maker()).unwrap());
    peer.write_all(&data).unwrap();
    let mut received = Vec::new();
    let mut chunk = [0; 20_000];
    while let len @ 1.. = peer.read(&mut chunk).unwrap() {
        received.extend_from_slice(&chunk[..len]);
        peer.write_all(b"heartbeat").unwrap();
    }
    assert!(received == data);
    drop(pool);
    assert_eq!(probe.events.entries(), ["open", "close Closed"]);
    assert_eq!(probe.received(), b"");
}

#[test]
fn a_peer_that_never_closes_does_not_keep_the_socket() {
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    rig.conn(|conn| conn.close());
    rig.until_closed();
    assert_eq!(rig.server.connections(), 1);
    let knows_what_is_unsent = !cfg!(any(windows, target_os = "openbsd", target_os = "dragonfly"));
    run_for(&mut rig.event_loop, if knows_what_is_unsent { 3 * SECOND } else { 31 * SECOND });
    assert_eq!(rig.server.connections(), 0);
}

#[test]
fn an_abort_resets_the_peer() {
    let mut rig = Rig::new(listen(), Probe::new());
    rig.conn(|conn| {
        conn.abort();
        conn.close();
    });
    assert_eq!(rig.until_closed(), ["open", "close Aborted"]);
    assert_reset(&rig.peer);
}

#[test]
fn a_peer_that_resets_at_once_still_has_its_address() {
    let mut event_loop = real_loop();
    let peers = Log::new();
    let seen = peers.clone();
    let probe = Probe::new().open(move |conn| seen.push(conn.peer_addr().as_ip()));
    let peer = connect(&listen().serve_local(&mut event_loop, probe.maker()).unwrap());
    // Other systems may withdraw a connection that is reset before it is accepted.
    if cfg!(not(target_os = "linux")) {
        run_until(&mut event_loop, || probe.count("open") == 1);
    }
    let address = peer.local_addr().unwrap();
    SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
    thread::sleep(MS);
    drop(peer);

    run_until(&mut event_loop, || probe.count("close") == 1);

    assert_eq!(peers.entries(), [Some(address)]);
    assert_eq!(probe.count("close Error"), system_can_reset().into());
}

#[test]
fn a_panic_closes_that_session_only() {
    let probe = Probe::new().data(|conn, data| {
        assert_ne!(data, b"!", "on purpose");
        conn.send(data);
        data.len()
    });
    let pool = Pool::new(1).unwrap();
    let server = listen().serve(&pool, probe.maker()).unwrap();
    let mut calm = connect(&server);
    let mut doomed = connect(&server);
    doomed.write_all(b"!").unwrap();
    wait_until(|| probe.count("close Panicked") == 1);
    calm.write_all(b"?").unwrap();
    calm.read_exact(&mut [0]).unwrap();
    drop(pool);
    assert_eq!(probe.events.entries(), ["open", "open", "close Panicked", "close Shutdown"]);
}

#[test]
fn dropping_the_loop_sends_what_it_can_and_closes_once() {
    let mut rig = Rig::new(listen(), Probe::new());
    let sender = rig.conn(|conn| conn.sender());
    sender.send(b"last words").unwrap();
    drop(rig.event_loop);
    assert_eq!(rig.probe.events.entries(), ["open", "close Shutdown"]);
    assert_eq!(read_all(rig.peer), b"last words");
    assert!(sender.is_closed());
    assert_eq!(rig.server.connections(), 0);
}

#[cfg(target_os = "linux")]
#[test]
fn what_the_peer_sent_before_it_went_is_delivered_after_a_write_fails() {
    let Rig { mut event_loop, probe, mut peer, .. } = Rig::new(listen(), Probe::new());
    peer.write_all(b"413 too large").unwrap();
    drop(peer);
    probe.ids.entries()[0].with(&mut event_loop, |conn| wait_until(|| !conn.send(b"upload")));
    run_until(&mut event_loop, || probe.count("close") == 1);
    assert_eq!(probe.received(), b"413 too large");
    assert_eq!(probe.events.entries(), ["open", "close Error"]);
}

#[test]
fn a_send_that_is_cut_short_ends_in_a_reset() {
    let mut rig = Rig::new(listen_narrow().send_limit(1_000), Probe::new());
    assert!(!rig.conn(|conn| conn.send(&pattern(LOTS))));
    rig.until_closed();
    assert_reset(&rig.peer);
}

#[cfg(target_os = "linux")]
#[test]
fn a_closed_socket_outlasts_a_quiet_peer_that_has_yet_to_read() {
    let mut rig = Rig::on(virtual_loop(), listen().send_buffer_size(1 << 20), Probe::new());
    let mut sent = 0;
    SockRef::from(&rig.peer).set_recv_buffer_size(16 << 10).unwrap();
    rig.conn(|conn| {
        while sent < 100_000 && conn.send(&[0; 1_000]) {
            sent += 1_000;
        }
        conn.close();
    });
    run_for(&mut rig.event_loop, 10 * SECOND);
    rig.peer.write_all(b"heartbeat").unwrap();
    assert_eq!(read_all(&rig.peer).len(), sent);
}
