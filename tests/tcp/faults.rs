//! Resets, moves, destructors and limits, where they meet.

use std::error::Error;
use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use punctual::net::{Bytes, TcpClient, TcpServer};
use socket2::SockRef;

use crate::common::*;
use crate::probe::*;
use crate::with;

fn reset(peer: TcpStream) {
    SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
}

/// Whether input that arrived before a reset can still be read.
const KEEPS_INPUT: bool = cfg!(target_os = "linux");
/// Whether the poller has edge triggering, without which a paused connection does not see a reset.
const HAS_EDGE: bool = cfg!(all(unix, not(polling_test_poll_backend)));

struct PanicsOnDrop;

impl Drop for PanicsOnDrop {
    fn drop(&mut self) {
        panic!("on purpose");
    }
}

impl AsRef<[u8]> for PanicsOnDrop {
    fn as_ref(&self) -> &[u8] {
        b"owned"
    }
}

#[test]
fn finishing_after_the_peer_has_gone_keeps_its_reply() {
    if !KEEPS_INPUT {
        return;
    }
    for resets in [false, true] {
        let Rig { mut event_loop, probe, mut peer, .. } = Rig::new(listen(), Probe::new());
        peer.write_all(b"reply").unwrap();
        if resets {
            reset(peer)
        } else {
            drop(peer)
        }
        probe.ids.entries()[0].with(&mut event_loop, |conn| {
            // Sending to a peer that has closed draws a reset from it.
            if !resets {
                conn.send(b"late");
            }
            wait_until(|| SockRef::from(&conn.socket().unwrap()).peer_addr().is_err());
            conn.finish_sending();
        });
        run_until(&mut event_loop, || probe.count("close Error") == 1);
        assert_eq!(probe.received(), b"reply");
    }
}

#[test]
fn a_client_gets_the_reply_of_a_server_that_reset_before_the_connect_was_seen() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    TcpClient::to_addresses([listener.local_addr().unwrap()])
        .connect(&mut event_loop, probe.maker());
    event_loop.defer(move |_| {
        let mut peer = listener.accept().unwrap().0;
        peer.write_all(b"full").unwrap();
        reset(peer);
    });
    run_until(&mut event_loop, || probe.count("close") == 1);
    if KEEPS_INPUT {
        assert_eq!(probe.received(), b"full");
        assert_eq!(probe.events.entries(), ["open", "close Error"]);
    }
}

#[test]
fn a_paused_or_half_closed_connection_hears_of_a_reset() {
    if !HAS_EDGE {
        return;
    }
    for (is_paused, unread) in [(true, ""), (true, "x"), (false, "")] {
        let mut rig = Rig::on(virtual_loop(), listen(), Probe::new().eof(|_| ()));
        if is_paused {
            rig.conn(|conn| conn.pause_reading());
        } else {
            rig.peer.shutdown(std::net::Shutdown::Write).unwrap();
            rig.until(|probe| probe.count("eof") == 1);
        }
        let Rig { mut event_loop, probe, mut peer, .. } = rig;
        peer.write_all(unread.as_bytes()).unwrap();
        reset(peer);
        run_until(&mut event_loop, || probe.count("close Error") == 1);
        assert!(probe.received().is_empty());
    }
}

#[test]
fn a_move_takes_effect_after_the_message_or_call_that_asks_for_it() {
    let target = options().name("b").build().unwrap();
    let homes = Log::new();
    let note = with!(homes => move |conn: &mut punctual::net::Connection<'_>| {
        homes.push(conn.context().handle().name().to_owned());
    });
    let to = target.handle();
    let first = options().name("a").build().unwrap();
    let back = first.handle();
    let probe = Probe::new().data(with!(note => move |conn, data| {
        note(conn);
        if data[0] == b'M' {
            conn.move_to::<Probe>(&to);
        }
        1
    }));
    let mut rig = Rig::on(first, listen(), probe);
    rig.peer.write_all(b"Mxy").unwrap();
    rig.until(|probe| probe.count("leave") == 1);
    let mut first = std::mem::replace(&mut rig.event_loop, target);
    rig.until(|probe| probe.received() == b"Mxy");

    let sender = rig.conn(|conn| conn.sender());
    sender.post(move |conn| conn.move_to::<Probe>(&back)).unwrap();
    sender.post(note).unwrap();
    rig.until(|probe| probe.count("leave") == 2);
    run_until(&mut first, || homes.len() == 4);
    assert_eq!(homes.entries(), ["a", "b", "b", "a"]);
}

#[test]
fn a_move_to_the_same_loop_is_heard_of_too() {
    let mut rig = Rig::new(listen(), Probe::echo());
    let here = rig.event_loop.handle();
    rig.conn(|conn| conn.move_to::<Probe>(&here));
    rig.peer.write_all(b"ping").unwrap();
    assert_eq!(rig.peer_reads(4), b"ping");
    assert_eq!(rig.probe.events.entries(), ["open", "leave punctual", "arrive punctual"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_peer_that_reads_from_the_systems_queue_is_not_idle() {
    let mut rig = Rig::on(
        virtual_loop(),
        listen().idle_timeout(8 * SECOND).send_buffer_size(1 << 20),
        Probe::new(),
    );
    SockRef::from(&rig.peer).set_recv_buffer_size(32 << 10).unwrap();
    // This fills the system's queue, and leaves nothing in the connection's own.
    let fill = |conn: &mut punctual::net::Connection<'_>| {
        let socket = conn.socket().unwrap();
        std::iter::from_fn(|| SockRef::from(&socket).send(&[0; 4_096]).ok()).sum::<usize>()
    };
    let sent = rig.conn(|conn| {
        assert!(conn.send(b"x"));
        fill(conn)
    });
    for _ in 0..3 {
        run_for(&mut rig.event_loop, 5 * SECOND);
        io::Read::read_exact(&mut rig.peer, &mut vec![0; sent / 4]).unwrap();
    }
    assert_eq!(rig.probe.count("close"), 0);
    run_for(&mut rig.event_loop, 20 * SECOND);
    assert_eq!(rig.probe.count("close IdleTimeout"), 1);
}

#[test]
fn the_systems_code_is_a_source_of_every_explained_error() {
    let code = |error: &(dyn Error + 'static)| {
        std::iter::successors(Some(error), |&it| it.source())
            .find_map(|it| it.downcast_ref::<io::Error>()?.raw_os_error())
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let expected = TcpListener::bind(taken.local_addr().unwrap()).unwrap_err().raw_os_error();
    let error = TcpServer::bind(taken.local_addr().unwrap()).unwrap_err();
    assert_eq!(code(&error), expected);
    assert_eq!(code(&punctual::net::CloseReason::ConnectFailed(error)), expected);
}

#[test]
fn destructors_that_panic_cost_nothing_but_themselves() {
    let mut rig = Rig::on(forgiving_loop(), listen_narrow(), Probe::new());
    let data = pattern(LOTS);
    let owned = || Bytes::from_owner(PanicsOnDrop);
    let sender = rig.conn(|conn| {
        conn.send(&data);
        conn.send_all([owned(), owned()]);
        conn.sender()
    });
    sender.send_bytes(owned()).unwrap();
    assert!(rig.peer_reads(LOTS + 15) == [&data[..], b"ownedownedowned"].concat());

    // Two of each that are never used: queued buffers, mail, calls and timers.
    rig.conn(|conn| {
        conn.send(&data);
        for _ in 0..2 {
            let call = PanicsOnDrop;
            let timer = PanicsOnDrop;
            conn.send_bytes(owned());
            conn.run_after(SECOND, move |_: &mut Probe, _| std::mem::forget(timer));
            sender.post(move |_| std::mem::forget(call)).unwrap();
            sender.send_bytes(owned()).unwrap();
        }
        conn.abort();
    });
    assert_eq!(rig.until_closed(), ["open", "drain", "close Aborted"]);
    assert_eq!((rig.event_loop.handle().stats().panics, rig.server.connections()), (11, 0));
    assert!(rig.turns_at_rest() <= 3);
}

#[test]
fn send_all_stops_taking_buffers_at_the_limit() {
    let mut rig = Rig::new(listen_narrow().send_limit(1 << 20), Probe::new());
    let block = Arc::<[u8]>::from(vec![0; 64 << 10]);
    let mut most_held = 0;
    let buffers = std::iter::repeat_with(|| {
        most_held = most_held.max(Arc::strong_count(&block));
        Bytes::from_owner(Arc::clone(&block))
    });
    assert!(!rig.conn(|conn| conn.send_all(buffers.take(9_000))));
    assert_eq!(rig.until_closed(), ["open", "close SendLimit"]);
    assert!(most_held <= 18, "{most_held}");
}

#[test]
fn what_a_paused_session_has_left_is_not_copied_at_each_resumption() {
    let places = Log::new();
    let probe = Probe::new().data(with!(places => move |conn, data| {
        places.push(data.as_ptr_range().end.addr());
        conn.pause_reading();
        1
    }));
    let mut rig = Rig::new(listen(), probe);
    rig.peer.write_all(&[0; 1_024]).unwrap();
    wait_until(|| {
        turn(&mut rig.event_loop);
        rig.conn(|conn| conn.resume_reading());
        places.len() >= 40
    });
    assert!(places.entries()[1..].windows(2).all(|pair| pair[0] == pair[1]));
}

#[test]
fn a_graceful_shutdown_takes_those_that_are_waiting_to_be_accepted() {
    let mut event_loop = real_loop();
    let probe = Probe::new().shutdown(|conn| {
        conn.send(b"bye");
        conn.close();
    });
    let server = listen().serve_local(&mut event_loop, probe.maker()).unwrap();
    let peers = [(); 40].map(|()| connect(&server));
    server.shutdown(PATIENCE);
    run_until(&mut event_loop, || probe.count("close Shutdown") == 40);
    assert!(peers.into_iter().all(|peer| read_all(peer) == b"bye"));
}

#[test]
fn reconnecting_from_no_delay_backs_off() {
    let mut event_loop = virtual_loop();
    let probe = Probe::new();
    failing_client().reconnect(Duration::ZERO, 30 * SECOND).connect(&mut event_loop, probe.maker());
    run_for(&mut event_loop, SECOND);
    assert!((11..=12).contains(&probe.count("close")));
}

#[test]
fn look_ups_do_not_wait_for_the_users_blocking_jobs() {
    let mut event_loop = real_loop();
    let found = Log::new();
    let gate = Arc::new(std::sync::RwLock::new(()));
    let _closed = gate.write().unwrap();
    for _ in 0..64 {
        let wait = with!(gate => move || drop(gate.read()));
        punctual::BlockingPool::shared().run(&mut event_loop, wait, |_, _| ());
    }
    punctual::net::resolve(
        &mut event_loop,
        "localhost:80",
        with!(found => move |_, it| found.push(it.is_ok())),
    );
    run_until(&mut event_loop, || found.entries() == [true]);
}

#[cfg(unix)]
#[test]
fn a_unix_server_leaves_its_successors_file_alone() {
    let path = std::env::temp_dir().join(format!("punctual-successor-{}.sock", std::process::id()));
    let first = TcpServer::bind_unix(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    let successor = TcpServer::bind_unix(&path).unwrap();
    drop(first);
    assert!(path.exists());
    drop(successor);
    assert!(!path.exists());
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_of_a_full_unix_listener_tries_until_its_timeout() {
    use std::os::unix::net::{UnixListener, UnixStream};

    let path = std::env::temp_dir().join(format!("punctual-full-{}.sock", std::process::id()));
    let listener = UnixListener::bind(&path).unwrap();
    SockRef::from(&listener).listen(0).unwrap();
    let _filler = UnixStream::connect(&path).unwrap();
    let mut event_loop = virtual_loop();
    let probe = Probe::new();
    for timeout in [SECOND, 3 * SECOND] {
        let client = TcpClient::to_addresses([punctual::net::Address::Unix(Some(path.clone()))]);
        client.connect_timeout(timeout).connect(&mut event_loop, probe.maker());
    }
    run_for(&mut event_loop, 2 * SECOND);
    listener.accept().unwrap();
    run_for(&mut event_loop, 20 * MS);
    std::fs::remove_file(&path).unwrap();
    assert_eq!(probe.events.entries(), ["close ConnectFailed TimedOut", "open"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_unix_peer_that_leaves_output_unread_has_reset() {
    let mut event_loop = real_loop();
    let (near, far) = std::os::unix::net::UnixStream::pair().unwrap();
    let probe = Probe::new().open(|conn| _ = conn.send(b"unread"));
    TcpClient::adopt_unix(near).connect(&mut event_loop, probe.maker());
    run_until(&mut event_loop, || probe.count("open") == 1);
    drop(far);
    run_until(&mut event_loop, || probe.count("close") == 1);
    assert_eq!(probe.events.entries(), ["open", "close Error"]);
}
