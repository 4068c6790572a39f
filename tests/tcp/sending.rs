//! The send queue, its limit, and half-closes.

use std::io::Write;
use std::net::Shutdown;

use punctual::net::Bytes;

use crate::probe::*;

#[test]
fn what_does_not_fit_is_queued_and_drain_comes_once() {
    let mut rig = Rig::new(listen_narrow(), Probe::new());
    let data = Bytes::from(pattern(2 * LOTS));
    rig.conn(|conn| {
        assert!(conn.send(&data[..10]) && conn.queued_bytes() == 0);
        assert!(conn.send_bytes(data.slice(10..LOTS)) && conn.is_backed_up());
        assert!(conn.send(&data[LOTS..]));
    });
    assert!(rig.turns_at_rest() < 20);
    assert_eq!(rig.probe.count("drain"), 0);

    assert!(rig.peer_reads(data.len()) == data);
    assert_eq!(rig.probe.events.entries(), ["open", "drain"]);
    assert!(rig.conn(|conn| !conn.is_backed_up()) && data.is_unique());
}

#[test]
fn more_buffers_than_one_system_call_takes_all_arrive() {
    let mut rig = Rig::new(listen(), Probe::new());
    let data = Bytes::from(pattern(15_000));
    assert!(rig.conn(|conn| conn.send_all(data.chunks(3).map(|chunk| data.slice_ref(chunk)))));
    assert!(rig.peer_reads(data.len()) == data);
}

#[test]
fn a_peer_that_never_reads_is_closed_at_the_send_limit() {
    let mut rig = Rig::new(listen_narrow().send_limit(1 << 20), Probe::new());
    let accepted = rig.conn(|conn| (0..10_000).take_while(|_| conn.send(&[0; 1_000])).count());
    assert!((1_000..3_000).contains(&accepted), "{accepted}");
    assert_eq!(rig.until_closed(), ["open", "close SendLimit"]);
}

#[test]
fn tiny_buffers_count_their_overhead_against_the_limit() {
    let mut rig = Rig::new(listen_narrow().send_limit(1 << 20), Probe::new());
    let accepted = rig.conn(|conn| {
        while conn.queued_bytes() == 0 {
            conn.send(&[0; 1_000]);
        }
        (0..1 << 20).take_while(|_| conn.send_bytes(Bytes::from_static(b"x"))).count()
    });
    assert!(accepted < (1 << 20) / 64, "{accepted}");
    assert_eq!(rig.until_closed(), ["open", "close SendLimit"]);
}

#[test]
fn after_the_peers_half_close_writes_still_work_and_use_no_cpu() {
    let mut rig = Rig::new(listen(), Probe::new().eof(|_| ()));
    rig.peer.shutdown(Shutdown::Write).unwrap();
    rig.until(|probe| probe.count("eof") == 1);
    assert!(rig.turns_at_rest() <= 2);
    rig.conn(|conn| {
        conn.send(b"still here");
        conn.finish_sending();
    });
    assert_eq!(rig.peer_reads(ALL), b"still here");
    assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
}

#[test]
fn after_our_half_close_the_queue_is_sent_and_reading_goes_on() {
    let mut rig = Rig::new(listen_narrow(), Probe::new().eof(|_| ()));
    let data = pattern(LOTS);
    rig.conn(|conn| {
        conn.send(&data);
        conn.finish_sending();
        assert!(!conn.send(b"too late"));
    });
    assert!(rig.peer_reads(ALL) == data);
    rig.peer.write_all(b"reply").unwrap();
    rig.peer.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rig.until_closed(), ["open", "drain", "eof", "close PeerClosed"]);
    assert_eq!(rig.probe.received(), b"reply");
}
