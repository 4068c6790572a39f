//! Timers amid a connection's work, and timeouts after a stall.

use std::io::Write;
use std::thread;
use std::time::Duration;

use punctual::net::{Connection, TcpClient};

use crate::common::*;
use crate::probe::*;
use crate::with;

/// Logs `entry`, and leaves a timer due.
fn work(conn: &mut Connection<'_>, log: &Log<u8>, entry: u8) {
    log.push(entry);
    conn.context().run_after(Duration::ZERO, log.record(b'.'));
}

#[test]
fn timers_fire_between_the_messages_of_a_read_and_the_end_comes_last() {
    let log = Log::new();
    let probe = Probe::new().data(with!(log => move |conn, data| {
        work(conn, &log, data[0]);
        1
    }));
    let probe = probe.eof(with!(log => move |conn| {
        log.push(b'$');
        conn.close();
    }));
    // What waits behind a timer does not count against the limit.
    let mut rig = Rig::on(virtual_loop(), listen().input_limit(10), probe);
    let bytes = pattern(5_000);
    rig.peer.write_all(&bytes).unwrap();
    rig.peer.shutdown(std::net::Shutdown::Write).unwrap();

    assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
    assert!(log.entries().into_iter().eq(bytes.iter().flat_map(|&it| [it, b'.']).chain([b'$'])));
}

#[test]
fn a_timer_can_pause_a_connection_in_the_middle_of_a_read() {
    let probe = Probe::new().data(|conn, data| {
        let id = conn.id();
        let pause = move |cx: &mut _| _ = id.with(cx, |conn| conn.pause_reading());
        if data[0] == b'b' {
            conn.context().run_after(Duration::ZERO, pause);
        }
        1
    });
    let mut rig = Rig::on(virtual_loop(), listen(), probe);
    rig.peer.write_all(b"abcd").unwrap();
    rig.until(|probe| !probe.received().is_empty());
    turns(&mut rig.event_loop, 3);
    assert_eq!(rig.probe.received(), b"ab");
    rig.conn(|conn| conn.resume_reading());
    rig.until(|probe| probe.received() == b"abcd");
}

#[test]
fn timers_fire_between_a_senders_calls_and_its_order_holds() {
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let log = Log::new();
    let sender = rig.conn(|conn| conn.sender());
    let bytes = pattern(3_000);
    for (index, &byte) in bytes.iter().enumerate() {
        sender.send(&[byte]).unwrap();
        if index % 300 == 0 {
            let log = log.clone();
            let call = move |conn: &mut Connection<'_>| {
                conn.send(b"");
                work(conn, &log, b'c');
            };
            sender.post(call).unwrap();
        }
    }
    assert_eq!(rig.peer_reads(bytes.len()), bytes);
    assert_eq!(log.entries(), b"c.".repeat(10));
}

#[test]
fn timers_fire_between_the_sessions_of_a_shutdown() {
    let log = Log::new();
    let probe = Probe::new().shutdown(with!(log => move |conn| work(conn, &log, b's')));
    let mut rig = Rig::on(virtual_loop(), listen(), probe);
    let _peers = [(); 2].map(|()| connect(&rig.server));
    rig.until(|probe| probe.count("open") == 3);
    rig.server.shutdown(PATIENCE);
    turn(&mut rig.event_loop);
    assert_eq!(log.entries(), b"s.".repeat(3));
}

#[test]
fn no_connection_times_out_whose_input_came_during_a_stall() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let server = listen().serve_local(&mut event_loop, probe.maker()).unwrap();
    let mut peers = Vec::new();
    // These are more connections than one wait collects events for.
    while peers.len() < 300 {
        peers.push(connect(&server));
        run_until(&mut event_loop, || probe.ids.len() == peers.len());
    }
    for id in probe.ids.entries() {
        id.with(&mut event_loop, |conn| conn.set_idle_timeout(20 * MS));
    }
    for mut peer in &peers {
        peer.write_all(b"x").unwrap();
    }
    thread::sleep(40 * MS);
    run_until(&mut event_loop, || probe.count("close IdleTimeout") == 300);
    assert_eq!(probe.received().len(), 300);
}

#[test]
fn a_connect_that_completed_during_a_stall_does_not_time_out() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpClient::to_addresses([listener.local_addr().unwrap()]);
    client.connect_timeout(50 * MS).connect(&mut event_loop, probe.maker());
    event_loop.defer(|_| thread::sleep(100 * MS));
    run_until(&mut event_loop, || probe.events.len() > 0);
    assert_eq!(probe.events.entries(), ["open"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_users_timeout_waits_for_a_reply_behind_more_than_one_read() {
    const AHEAD: usize = 100 << 10;
    for is_interrupted in [false, true] {
        let log = Log::new();
        let timeout = Log::new();
        let probe = Probe::new().data(with!(timeout => move |conn, data| {
            let message = &data[..data.len().min(20)];
            if message.contains(&1) {
                conn.context().cancel(timeout.entries()[0]);
            }
            if is_interrupted {
                conn.context().run_after(Duration::ZERO, |_| ());
            }
            message.len()
        }));
        let mut rig = Rig::on(real_loop(), listen().recv_buffer_size(200 << 10), probe);
        timeout.push(rig.event_loop.timer().timeout_after(MS, log.record("no reply")));
        rig.event_loop.timer().timeout_after(MS, log.record("caught up"));
        rig.peer.write_all(&[vec![0; AHEAD], vec![1]].concat()).unwrap();
        thread::sleep(20 * MS);
        run_until(&mut rig.event_loop, || log.len() > 0);
        assert_eq!(log.entries(), ["caught up"]);
    }
}
