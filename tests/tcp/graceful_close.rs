//! What a half-close or a graceful shutdown waits for: the input that has arrived, and the session's work.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use punctual::net::{AfterTimeout, Connection, Session, TimeoutKind};
use punctual::{BlockingPool, Context, Reply};

use crate::common::*;
use crate::probe::*;

/// Starts work whose callback sends its result.
fn start_work(conn: &mut Connection<'_>) -> Reply<&'static str> {
    let id = conn.id();
    conn.context().on_reply(move |cx, text: Result<&str, _>| {
        id.with(cx, |conn| conn.send(text.unwrap_or_default().as_bytes()));
    })
}

fn half_close(rig: &mut Rig) {
    rig.peer.shutdown(Shutdown::Write).unwrap();
    wait_until(|| {
        turns(&mut rig.event_loop, 3);
        rig.probe.count("eof") == 1
    });
}

fn answer_from_a_blocking_job(conn: &mut Connection<'_>) {
    let id = conn.id();
    let reply = move |cx: &mut Context, _| _ = id.with(cx, |conn| conn.send(b"answer"));
    BlockingPool::shared().run(conn.context(), || thread::sleep(50 * MS), reply);
}

#[test]
fn a_reply_from_a_blocking_job_reaches_a_client_that_has_half_closed() {
    let pool = pool(1);
    let mut peer = connect(&listen().serve(&pool, || OnData(answer_from_a_blocking_job)).unwrap());
    peer.write_all(b"?").unwrap();
    peer.shutdown(Shutdown::Write).unwrap();
    assert_eq!(read_all(peer), b"answer");
}

#[test]
fn the_close_waits_for_work_that_a_callback_starts() {
    let mut rig = Rig::new(listen(), Probe::new());
    let id = rig.conn(|conn| conn.id());
    let second_job = move |cx: &mut Context, _| {
        let reply = move |cx: &mut Context, _| _ = id.with(cx, |conn| conn.send(b"answer"));
        BlockingPool::shared().run(cx, || thread::sleep(20 * MS), reply);
    };
    let first = rig.conn(|conn| conn.context().on_reply(second_job));
    half_close(&mut rig);
    first.send(());
    assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
    assert_eq!(read_all(rig.peer), b"answer");
}

#[test]
fn the_close_does_not_wait_for_work_that_is_not_the_sessions() {
    let mut rig = Rig::new(listen(), Probe::new());
    rig.conn(|conn| _ = conn.context());
    let _unrelated = rig.event_loop.on_reply::<()>(|_, _| ());
    let server = rig.server.clone();
    rig.conn(|conn| server.on_done(conn.context(), |_| ()));
    half_close(&mut rig);
    assert_eq!(rig.probe.events.entries(), ["open", "eof", "close PeerClosed"]);
}

#[test]
fn work_that_sends_nothing_for_30_seconds_ends_in_a_reset() {
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let _stuck = rig.conn(start_work);
    half_close(&mut rig);
    run_for(&mut rig.event_loop, 20 * SECOND);
    rig.conn(|conn| conn.send(b"progress"));
    run_for(&mut rig.event_loop, 29 * SECOND);
    assert_eq!(rig.probe.count("close"), 0);
    run_for(&mut rig.event_loop, 10 * SECOND);
    assert_eq!(rig.probe.events.entries(), ["open", "eof", "close WorkTimeout"]);
    assert_reset(&rig.peer);
}

#[test]
fn a_session_can_give_its_work_more_time() {
    struct Patient {
        work: Option<Reply<&'static str>>,
        timeouts: Log<TimeoutKind>,
    }

    impl Session for Patient {
        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            self.work = Some(start_work(conn));
            conn.close_when_done();
            data.len()
        }

        fn on_timeout(&mut self, _: &mut Connection<'_>, kind: TimeoutKind) -> AfterTimeout {
            self.timeouts.push(kind);
            if self.timeouts.len() == 2 {
                self.work.take().unwrap().send("late");
            }
            AfterTimeout::Wait
        }
    }

    let mut event_loop = virtual_loop();
    let kinds = Log::new();
    let make = crate::with!(kinds => move || Patient { work: None, timeouts: kinds.clone() });
    let server = listen().serve_local(&mut event_loop, make).unwrap();
    let mut peer = connect(&server);
    peer.write_all(b"?").unwrap();
    run_until(&mut event_loop, || server.stats().bytes_received == 1);
    run_for(&mut event_loop, 61 * SECOND);
    assert_eq!(kinds.entries(), [TimeoutKind::Work; 2]);
    assert_eq!(read_all(peer), b"late");
}

#[test]
fn a_guard_keeps_the_connection_open_until_another_thread_has_replied() {
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let (sender, guard) = rig.conn(|conn| (conn.sender(), conn.keep_open()));
    half_close(&mut rig);
    run_for(&mut rig.event_loop, 100 * SECOND);
    let reply = move || {
        sender.send(b"one ").unwrap();
        sender.post(|conn| _ = conn.send(b"two")).unwrap();
        drop(guard);
    };
    thread::spawn(reply).join().unwrap();
    assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
    assert_eq!(read_all(rig.peer), b"one two");
}

#[test]
fn a_call_that_is_waiting_in_a_sender_runs_before_the_close() {
    let mut rig = Rig::new(listen(), Probe::new());
    rig.conn(|conn| {
        conn.sender().post(|conn| _ = conn.send(b"answer")).unwrap();
        conn.close_when_done();
    });
    assert_eq!(rig.until_closed(), ["open", "close Closed"]);
    assert_eq!(read_all(rig.peer), b"answer");
}

#[test]
fn close_waits_for_no_guard() {
    let mut rig = Rig::new(listen(), Probe::new());
    let _guard = rig.conn(|conn| conn.keep_open());
    rig.conn(|conn| conn.close());
    assert_eq!(rig.until_closed(), ["open", "close Closed"]);
}

#[test]
fn a_request_that_is_still_in_the_backlog_at_a_shutdown_is_answered() {
    let at_once: fn(&mut Connection<'_>) = |conn| _ = conn.send(b"answer");
    for answer in [at_once, answer_from_a_blocking_job] {
        let mut event_loop = real_loop();
        let server = listen().serve_local(&mut event_loop, move || OnData(answer)).unwrap();
        let mut peer = connect(&server);
        peer.write_all(b"?").unwrap();
        server.shutdown(PATIENCE);
        run_until(&mut event_loop, || server.stats().closes.iter().any(|(_, count)| count > 0));
        assert_eq!(read_all(peer), b"answer");
    }
}

#[test]
fn a_paused_session_gets_what_had_arrived_at_a_shutdown_when_it_resumes() {
    let mut rig = Rig::new(listen(), Probe::echo());
    rig.conn(|conn| conn.pause_reading());
    rig.peer.write_all(b"request").unwrap();
    rig.server.shutdown(PATIENCE);
    turns(&mut rig.event_loop, 5);
    rig.conn(|conn| conn.resume_reading());
    assert_eq!(rig.until_closed(), ["open", "close Shutdown"]);
    assert_eq!(read_all(rig.peer), b"request");
}

#[test]
fn a_peer_that_never_stops_sending_does_not_put_a_shutdown_off() {
    let peer = Arc::new(OnceLock::<TcpStream>::new());
    let probe = Probe::new().data(crate::with!(peer => move |_, data| {
        peer.get().unwrap().write_all(b"more").unwrap();
        data.len()
    }));
    let mut rig = Rig::new(listen(), probe);
    peer.set(rig.peer.try_clone().unwrap()).unwrap();
    rig.peer.write_all(b"first").unwrap();
    rig.server.shutdown(Duration::MAX);
    assert_eq!(rig.until_closed(), ["open", "close Shutdown"]);
}

#[test]
fn work_that_outlasts_the_grace_period_ends_in_a_reset() {
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let _stuck = rig.conn(start_work);
    rig.server.shutdown(60 * SECOND);
    run_for(&mut rig.event_loop, 50 * SECOND);
    assert_eq!(rig.probe.count("close"), 0);
    run_for(&mut rig.event_loop, 20 * SECOND);
    assert_eq!(rig.probe.events.entries(), ["open", "close Shutdown"]);
    assert_reset(&rig.peer);
}
