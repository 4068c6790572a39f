//! Reaching a connection by its id, and through a `Sender`.

use std::io::Write;
use std::thread;

use punctual::net::{Bytes, SendError};

use crate::common::*;
use crate::probe::*;
use crate::with;

#[test]
fn a_timer_reaches_a_connection_and_its_session_by_id() {
    let mut rig = Rig::new(listen(), Probe::new());
    let id = rig.conn(|conn| conn.id());
    rig.event_loop.run_after(MS, move |cx| {
        id.with_session(cx, |probe: &mut Probe, conn| {
            conn.send(probe.events.entries()[0].as_bytes());
            assert_eq!(id.with_session(conn.context(), |_: &mut Probe, _| ()), None);
            conn.close();
        })
        .unwrap();
    });
    assert_eq!(rig.peer_reads(ALL), b"open");
    rig.until_closed();
    assert_eq!(id.with(&mut rig.event_loop, |_| ()), None);
    assert_eq!(id.with(&mut real_loop(), |_| ()), None);
}

#[test]
fn one_connection_reaches_another_from_its_callback() {
    let probe = Probe::new();
    let ids = probe.ids.clone();
    let mut rig = Rig::new(
        listen(),
        probe.data(move |conn, data| {
            ids.entries()[0].with(conn.context(), |first| first.send(data)).unwrap();
            data.len()
        }),
    );
    let mut second = connect(&rig.server);
    second.write_all(b"hello").unwrap();
    assert_eq!(rig.peer_reads(5), b"hello");
}

#[test]
fn a_close_from_another_thread_waits_behind_the_data() {
    let mut rig = Rig::new(listen_narrow(), Probe::new());
    let data = Bytes::from(pattern(LOTS));
    let sender = rig.conn(|conn| conn.sender());
    let thread = thread::spawn(with!(data => move || {
        for chunk in data.chunks(1_000) {
            sender.send_bytes(data.slice_ref(chunk)).unwrap();
        }
        sender.close();
        assert_eq!(sender.send(b"too late"), Err(SendError::Closed));
    }));
    assert!(rig.peer_reads(ALL) == data);
    thread.join().unwrap();
    assert_eq!(rig.until_closed().last().unwrap(), "close Closed");
}

#[test]
fn posts_keep_their_place_among_the_data_and_a_close_loses_none_of_it() {
    let mut rig = Rig::new(listen(), Probe::new());
    let sender = rig.conn(|conn| conn.sender());
    sender.send(b"a").unwrap();
    sender.post(|conn| _ = conn.send(b"b")).unwrap();
    sender.send(b"c").unwrap();
    sender.post(|conn| conn.close()).unwrap();
    sender.send(b"d").unwrap();
    assert_eq!(sender.queued_bytes(), 3);
    assert_eq!(rig.peer_reads(ALL), b"abcd");
}

#[test]
fn a_stalled_loop_does_not_let_a_sender_queue_without_bound() {
    let mut rig = Rig::new(listen().send_limit(10_000), Probe::new());
    let sender = rig.conn(|conn| conn.sender());
    let refusal = (0..1_000).find_map(|_| sender.send(&[0; 100]).err());
    assert_eq!(refusal, Some(SendError::Limit));
    assert_eq!(rig.event_loop.handle().stats().queued_tasks, 1);
    assert_eq!(rig.until_closed(), ["open", "close SendLimit"]);
}
