//! The output that a connection has accepted, when its loop is dropped.

#[cfg(unix)]
use std::io::Read;
use std::io::Write;
use std::net::TcpStream;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use punctual::EventLoop;

use crate::common::*;
use crate::probe::*;

fn draining_for(timeout: Duration) -> EventLoop {
    options().drain_timeout(timeout).build().unwrap()
}

fn read_on_a_thread(peer: TcpStream) -> JoinHandle<Vec<u8>> {
    thread::spawn(|| read_all(peer))
}

#[test]
fn what_was_sent_before_close_arrives_though_the_loop_ends_at_once() {
    let session = || {
        OnData(|conn| {
            assert!(conn.send_bytes(vec![0; 16 << 20].into()));
            conn.close();
            conn.context().stop();
        })
    };
    let mut event_loop = draining_for(PATIENCE);
    let mut peer = connect(&listen().serve_local(&mut event_loop, session).unwrap());
    peer.write_all(b"?").unwrap();
    let reading = read_on_a_thread(peer);
    event_loop.run().unwrap();
    drop(event_loop);
    assert_eq!(reading.join().unwrap().len(), 16 << 20);
}

#[test]
fn an_open_connection_sends_its_queue_its_files_and_its_senders_data() {
    let data = pattern(LOTS);
    let mut rig = Rig::on(draining_for(PATIENCE), listen_narrow(), Probe::new());
    let path = std::env::current_exe().unwrap();
    let file = std::fs::File::open(&path).unwrap();
    let sender = rig.conn(|conn| {
        assert!(conn.send(&data) && conn.send_file(file, 0..500_000));
        conn.sender()
    });
    sender.send(b"last words").unwrap();
    let reading = read_on_a_thread(rig.peer);
    drop(rig.event_loop);

    let expected = [&data, &std::fs::read(path).unwrap()[..500_000], b"last words"].concat();
    assert!(reading.join().unwrap() == expected);
    assert_eq!(rig.probe.events.entries(), ["open", "close Shutdown"]);
    assert_eq!(rig.server.connections(), 0);
}

#[test]
#[cfg(unix)]
fn a_pool_delivers_everything_to_peers_that_keep_talking() {
    let options = options().drain_timeout(PATIENCE);
    let pool = punctual::Pool::builder().size(2).loop_options(options).build().unwrap();
    let probe = Probe::new().open(|conn| assert!(conn.send(&pattern(LOTS))));
    let server = listen_narrow().serve(&pool, probe.maker()).unwrap();
    let peers = [(); 3].map(|()| connect(&server));
    wait_until(|| probe.count("open") == 3);
    let dropping = thread::spawn(|| drop(pool));
    wait_until(|| probe.count("close Shutdown") == 3);

    for mut peer in peers {
        let mut received = Vec::new();
        let mut chunk = [0; 20_000];
        while let len @ 1.. = peer.read(&mut chunk).unwrap() {
            received.extend_from_slice(&chunk[..len]);
            _ = peer.write_all(b"heartbeat");
        }
        assert!(received == pattern(LOTS));
    }
    dropping.join().unwrap();
    assert_eq!(probe.received(), b"");
}

#[test]
fn a_peer_that_does_not_read_is_reset_at_the_drain_timeout() {
    for timeout in [Duration::ZERO, 50 * MS] {
        let mut rig = Rig::on(draining_for(timeout), listen_narrow(), Probe::new());
        assert!(rig.conn(|conn| conn.send(&pattern(LOTS))));
        drop(rig.event_loop);
        assert_eq!(rig.probe.events.entries(), ["open", "close Shutdown"]);
        assert_eq!(rig.server.connections(), 0);
        assert_reset(&rig.peer);
    }
}

#[test]
fn a_peer_that_goes_away_ends_a_drain_that_has_no_limit() {
    let mut rig = Rig::on(draining_for(Duration::MAX), listen_narrow(), Probe::new());
    assert!(rig.conn(|conn| conn.send(&pattern(LOTS))));
    let probe = rig.probe;
    let peer = rig.peer;
    let leaving = thread::spawn(move || {
        wait_until(|| probe.count("close") == 1);
        drop(peer);
    });
    drop(rig.event_loop);
    leaving.join().unwrap();
    assert_eq!(rig.server.connections(), 0);
}

#[test]
fn a_loop_with_no_output_takes_no_more_turns() {
    let mut rig = Rig::new(listen(), Probe::new());
    let _guard = rig.conn(|conn| conn.keep_open());
    rig.peer.write_all(b"unread").unwrap();
    let handle = rig.event_loop.handle();
    let before = handle.stats().turns;
    drop(rig.event_loop);
    assert_eq!(handle.stats().turns, before);
    assert_eq!(read_all(rig.peer), b"");
}

#[test]
fn a_loop_on_virtual_time_waits_for_a_real_peer() {
    let event_loop = options().virtual_time().drain_timeout(PATIENCE).build().unwrap();
    let mut rig = Rig::on(event_loop, listen_narrow(), Probe::new());
    assert!(rig.conn(|conn| conn.send(&pattern(LOTS))));
    let reading = thread::spawn(move || {
        thread::sleep(50 * MS);
        read_all(rig.peer)
    });
    drop(rig.event_loop);
    assert!(reading.join().unwrap() == pattern(LOTS));
}

#[test]
#[cfg(all(target_os = "linux", not(punctual_portable)))]
fn a_nested_loop_drains_by_itself_within_its_timeout() {
    for (timeout, reads) in [(PATIENCE, true), (20 * MS, false)] {
        let mut rig = Rig::on(draining_for(timeout), listen_narrow(), Probe::new());
        assert!(rig.conn(|conn| conn.send(&pattern(LOTS))));
        let nested = rig.event_loop.into_nested().unwrap();
        let reading = reads.then(|| read_on_a_thread(rig.peer.try_clone().unwrap()));
        drop(nested);
        match reading {
            Some(reading) => assert!(reading.join().unwrap() == pattern(LOTS)),
            None => assert_reset(&rig.peer),
        }
    }
}

#[test]
#[cfg(feature = "pace")]
fn a_pacer_empties_into_its_connection_before_the_session_closes() {
    use punctual::net::Bytes;
    use punctual::pace::{Pacer, Rate};

    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let id = rig.conn(|conn| conn.id());
    let sink = move |cx: &mut _, packet: Bytes| _ = id.with(cx, |conn| conn.send_bytes(packet));
    let pacer = Pacer::new(&mut rig.event_loop, Rate::bits_per_second(8_000), sink);
    for packet in ["one ", "two ", "three"] {
        assert!(pacer.send(&mut rig.event_loop, packet.into()));
    }
    drop(rig.event_loop);
    assert_eq!(read_all(rig.peer), b"one two three");
}

#[test]
fn a_shutdown_that_is_not_waited_for_still_delivers_the_reply_of_a_blocking_job() {
    let session = || {
        OnData(|conn| {
            let id = conn.id();
            let home = conn.context().handle();
            let work = move || wait_until(|| home.is_closed());
            let reply = move |cx: &mut _, _| _ = id.with(cx, |conn| conn.send(b"answer"));
            punctual::BlockingPool::shared().run(conn.context(), work, reply);
        })
    };
    let mut event_loop = draining_for(PATIENCE);
    let server = listen().serve_local(&mut event_loop, session).unwrap();
    let mut peer = connect(&server);
    peer.write_all(b"?").unwrap();
    run_until(&mut event_loop, || server.stats().bytes_received == 1);
    server.shutdown(PATIENCE);
    drop(event_loop);
    assert_eq!(read_all(peer), b"answer");
}

#[test]
#[cfg(target_os = "linux")]
fn a_peer_whose_guarded_reply_is_cut_off_gets_a_reset() {
    let mut rig = Rig::on(draining_for(PATIENCE), listen(), Probe::new());
    let _guard = rig.conn(|conn| conn.keep_open());
    rig.server.shutdown(PATIENCE);
    drop(rig.event_loop);
    let error = rig.peer.read(&mut [0]).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
}
