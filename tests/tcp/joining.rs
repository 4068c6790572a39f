//! Two connections that pass their input to each other.

use std::io::{ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;

use punctual::net::{ConnectionId, Framing};

use crate::common::*;
use crate::probe::*;

/// Two open connections of one server. The first is the rig's.
fn pair_of(probe: Probe) -> (Rig, TcpStream, [ConnectionId; 2]) {
    let mut rig = Rig::new(listen_narrow(), probe);
    let second = connect(&rig.server);
    rig.until(|probe| probe.count("open") == 2);
    let ids = rig.probe.ids.entries().try_into().unwrap();
    (rig, second, ids)
}

fn joined() -> (Rig, TcpStream) {
    let (mut rig, second, [_, id]) = pair_of(Probe::new());
    rig.conn(|conn| conn.join(id)).unwrap();
    (rig, second)
}

/// Runs the loop while another thread plays a peer.
fn while_running<R: Send>(rig: &mut Rig, peer: impl FnOnce() -> R + Send) -> R {
    thread::scope(|scope| {
        let peer = scope.spawn(peer);
        run_until(&mut rig.event_loop, || peer.is_finished());
        peer.join().unwrap()
    })
}

#[test]
fn a_reply_comes_back_after_a_half_close_and_both_sides_end_in_order() {
    let (mut rig, mut server) = joined();
    let mut client = rig.peer.try_clone().unwrap();
    let (request, reply) = (pattern(LOTS), pattern(LOTS + 1));
    while_running(&mut rig, || {
        thread::scope(|scope| {
            scope.spawn(|| {
                client.write_all(&request).unwrap();
                client.shutdown(Shutdown::Write).unwrap();
                assert!(read_all(&client) == reply);
            });
            assert!(read_all(&server) == request);
            server.write_all(&reply).unwrap();
            drop(server);
        });
    });
    rig.until(|probe| probe.count("close") == 2);
    assert_eq!(
        rig.probe.events.entries(),
        ["open", "open", "close PeerClosed", "close PeerClosed"]
    );
    assert_eq!(rig.probe.used.len(), 0);
}

#[test]
fn a_peer_that_does_not_read_holds_the_other_back() {
    let (mut rig, _stalled) = joined();
    rig.peer.set_nonblocking(true).unwrap();
    let chunk = pattern(64 << 10);
    let mut refusals = 0;
    while refusals < 20 {
        refusals = if rig.peer.write(&chunk).is_ok() { 0 } else { refusals + 1 };
        turns(&mut rig.event_loop, 2);
        assert!(rig.server.stats().queued_bytes <= (256 + 64) << 10);
    }
    assert_eq!(rig.probe.count("close"), 0);
}

#[test]
fn input_that_the_session_left_or_had_yet_to_be_given_goes_first() {
    let probe = Probe::new();
    let ids = probe.ids.clone();
    let probe = probe.data(move |conn, line| {
        conn.join(ids.entries()[1]).unwrap();
        line.len()
    });
    let (mut rig, second, _) = pair_of(probe);
    rig.conn(|conn| conn.set_framing(Some(Framing::lines(100))));
    rig.peer.write_all(b"CONNECT\nfirst\nunfinished").unwrap();
    rig.peer.shutdown(Shutdown::Write).unwrap();
    assert_eq!(while_running(&mut rig, || read_all(&second)), b"first\nunfinished");
    assert_eq!(rig.probe.received(), b"CONNECT");
}

#[test]
fn a_peer_that_finished_before_the_join_still_has_its_bytes_and_its_end_passed_on() {
    let (mut rig, second, [_, id]) = pair_of(Probe::new().data(|_, _| 0).eof(|_| ()));
    rig.peer.write_all(b"request").unwrap();
    rig.peer.shutdown(Shutdown::Write).unwrap();
    rig.until(|probe| probe.count("eof") == 1);
    rig.conn(|conn| conn.join(id)).unwrap();
    assert_eq!(while_running(&mut rig, || read_all(&second)), b"request");
}

/// Other systems may discard what a peer has yet to read when a reset comes.
#[cfg(target_os = "linux")]
#[test]
fn a_reset_is_passed_on_behind_all_the_bytes_that_came_before_it() {
    let (mut rig, mut second) = joined();
    let bytes = pattern(250_000);
    let first = rig.peer.try_clone().unwrap();
    while_running(&mut rig, || (&first).write_all(&bytes).unwrap());
    let server = rig.server.clone();
    run_until(&mut rig.event_loop, || server.stats().bytes_received == bytes.len() as u64);
    rig.conn(|conn| conn.abort());
    run_for(&mut rig.event_loop, 50 * MS);

    let mut received = Vec::new();
    let end = while_running(&mut rig, || second.read_to_end(&mut received));
    assert_eq!(end.unwrap_err().kind(), ErrorKind::ConnectionReset);
    assert!(received == bytes);
    rig.until(|probe| probe.count("close Aborted") == 2);
}

#[test]
fn a_pair_runs_on_through_a_shutdowns_grace_period() {
    let (mut rig, mut second) = joined();
    rig.server.shutdown(10 * PATIENCE);
    run_for(&mut rig.event_loop, 20 * MS);
    let first = rig.peer.try_clone().unwrap();
    let bytes = pattern(20_000);
    while_running(&mut rig, || {
        second.write_all(&bytes).unwrap();
        second.shutdown(Shutdown::Write).unwrap();
        assert!(read_all(&first) == bytes);
        (&first).write_all(&bytes).unwrap();
        first.shutdown(Shutdown::Write).unwrap();
        assert!(read_all(&second) == bytes);
    });
    rig.until(|probe| probe.count("close Shutdown") == 2);
}

#[test]
fn a_pair_that_is_cut_off_resets_both_peers() {
    let causes: [fn(Rig); 3] = [
        |mut rig| {
            rig.server.shutdown(MS);
            rig.until(|probe| probe.count("close") == 2);
        },
        |mut rig| {
            rig.conn(|conn| conn.set_idle_timeout(MS));
            rig.until(|probe| probe.count("close") == 2);
        },
        drop,
    ];
    for cause in causes {
        let (rig, second) = joined();
        let first = rig.peer.try_clone().unwrap();
        cause(rig);
        assert_reset(&first);
        assert_reset(&second);
    }
}

#[test]
fn a_close_by_one_session_closes_the_other_side_in_order() {
    let (mut rig, mut second) = joined();
    rig.conn(|conn| conn.close());
    assert_eq!(while_running(&mut rig, || second.read(&mut [0])).unwrap(), 0);
    rig.until(|probe| probe.count("close Closed") == 2);
}

#[test]
fn what_cannot_be_joined_is_refused_and_a_joined_connection_stays_on_its_loop() {
    let (mut rig, _second, [first, second]) = pair_of(Probe::new());
    let _third = connect(&rig.server);
    rig.until(|probe| probe.count("open") == 3);
    let third = rig.probe.ids.entries()[2];
    let mut join = |one: ConnectionId, other| {
        one.with(&mut rig.event_loop, |conn| conn.join(other).map_err(|error| error.kind()))
            .unwrap()
    };
    assert_eq!(join(first, first), Err(ErrorKind::InvalidInput));
    assert_eq!(join(first, second), Ok(()));
    assert_eq!([join(third, first), join(second, third)], [Err(ErrorKind::InvalidInput); 2]);

    let elsewhere = real_loop();
    rig.conn(|conn| conn.move_to::<Probe>(&elsewhere.handle()));
    turns(&mut rig.event_loop, 2);
    assert_eq!(rig.probe.count("leave"), 0);

    rig.conn(|conn| conn.abort());
    rig.until(|probe| probe.count("close") == 2);
    let error = third.with(&mut rig.event_loop, |conn| conn.join(first)).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NotFound);
}
