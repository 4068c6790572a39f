//! A connection's timers, files, the memory budget, and the socket itself.

use std::fs::File;
use std::io::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use punctual::net::{Bytes, Connection, SendError, Session, TcpClient};
use socket2::SockRef;

use crate::common::*;
use crate::probe::*;
use crate::with;

struct Other;

impl Session for Other {
    fn on_data(&mut self, _: &mut Connection<'_>, _: &[u8]) -> usize {
        0
    }
}

#[test]
fn post_session_reaches_the_session_in_order_wherever_it_has_moved() {
    let pool = pool(1);
    let mut rig = Rig::new(listen(), Probe::new());
    let sender = rig.conn(|conn| {
        conn.move_to::<Probe>(pool.pick());
        conn.sender()
    });
    sender.send(b"a").unwrap();
    sender
        .post_session::<Probe>(|probe, conn| _ = conn.send(&[probe.count("arrive") as u8]))
        .unwrap();
    assert_eq!(sender.post_session::<Other>(|_, _| panic!()), Err(SendError::WrongSession));
    sender.send(b"b").unwrap();
    sender.close();
    assert_eq!(rig.peer_reads(ALL), b"a\x01b");
    assert_eq!(sender.post_session::<Probe>(|_, _| panic!()), Err(SendError::Closed));
}

#[test]
fn a_connections_timers_move_with_it() {
    let mut rig = Rig::new(listen(), Probe::new());
    let target = options().name("b").build().unwrap();
    let log = Log::new();
    rig.conn(|conn| {
        conn.run_every(
            MS,
            with!(log => move |_: &mut Probe, conn| log.push(conn.context().handle())),
        );
        conn.move_to::<Probe>(&target.handle());
    });
    turn(&mut rig.event_loop);
    assert_eq!(rig.event_loop.handle().stats().timers, 0);
    rig.event_loop = target;
    run_until(&mut rig.event_loop, || log.len() >= 3);
    assert!(log.entries().iter().all(|home| home.name() == "b"));
}

#[test]
fn a_timer_for_another_type_of_session_is_its_panic() {
    let mut rig = Rig::on(forgiving_loop(), listen(), Probe::new());
    rig.conn(|conn| conn.run_after(MS, |_: &mut Other, _| ()));
    assert_eq!(rig.until_closed(), ["open", "close Panicked"]);
}

#[test]
fn the_rebalancer_leaves_alone_a_connection_that_forbids_it() {
    let pool = pool(2);
    let opened = Log::new();
    let first = pool.handles()[0].clone();
    let probe = Probe::new().open(move |conn| {
        opened.push(());
        let is_free = opened.len() > 4;
        conn.set_rebalancing(is_free);
        conn.move_to::<Probe>(&first);
        let first = first.clone();
        // The connections that must stay are the heaviest, which are otherwise moved first.
        conn.run_every(4 * MS, move |probe: &mut Probe, conn| {
            std::thread::sleep(if is_free { 100 * US } else { 500 * US });
            if conn.context().handle() != first {
                probe.events.push(format!("moved {is_free}"));
            }
        });
    });
    let server = listen().serve_balanced(&pool, probe.maker()).unwrap();
    let _peers = [(); 8].map(|()| connect(&server));
    wait_until(|| probe.count("moved") > 20);
    assert_eq!(probe.count("moved false"), 0);
}

fn file_of(name: &str, bytes: &[u8]) -> Arc<File> {
    let path = std::env::temp_dir().join(format!("punctual-{name}-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    let file = File::open(&path).unwrap();
    std::fs::remove_file(&path).unwrap();
    Arc::new(file)
}

#[test]
fn files_go_in_order_with_other_sends_past_the_send_limit_and_across_a_move() {
    let data = pattern(LOTS);
    let pool = pool(1);
    let mut rig = Rig::new(listen_narrow().send_limit(20_000), Probe::new());
    let file = file_of("whole", &data);
    rig.conn(|conn| {
        assert!(conn.send(b"head") && conn.send_file(Arc::clone(&file), 5..LOTS as u64));
        assert!(conn.queued_bytes() == LOTS - 5 && conn.is_backed_up());
        assert!(conn.send(b"middle") && conn.send_file(Arc::clone(&file), 7..7));
        assert!(conn.send_file(file, 0..9) && conn.send_bytes(Bytes::from("tail")));
        conn.move_to::<Probe>(pool.pick());
        conn.finish_sending();
    });
    assert!(rig.peer_reads(ALL) == [b"head", &data[5..], b"middle", &data[..9], b"tail"].concat());
}

#[test]
fn a_file_that_is_shorter_than_its_range_is_an_error_and_a_reset() {
    let mut rig = Rig::new(listen(), Probe::new());
    rig.conn(|conn| conn.send_file(file_of("short", b"abc"), 0..4));
    assert_eq!(rig.until_closed(), ["open", "close Error"]);
    assert_reset(&rig.peer);
}

#[test]
fn past_the_memory_budget_those_that_hold_the_most_are_closed_first() {
    let pool = pool(2);
    let senders = Log::new();
    let probe =
        Probe::new().data(|_, _| 0).open(with!(senders => move |conn| senders.push(conn.sender())));
    let budget = (19 << 20) + (512 << 10);
    let server = listen_narrow().memory_budget(budget).serve(&pool, probe.maker()).unwrap();
    let peers = [1, 2, 3, 4].map(|count| {
        let peer = connect(&server);
        wait_until(|| senders.len() == count);
        peer
    });
    let senders = senders.entries();
    let megabytes = |count: usize| Bytes::from(vec![0; count << 20]);
    let closed = || senders.iter().map(|it| it.is_closed()).collect::<Vec<_>>();
    for (sender, count) in senders.iter().zip([4, 9, 6]) {
        sender.send_bytes(megabytes(count)).unwrap();
    }
    assert_eq!(closed(), [false; 4]);

    // Unused input counts too, for one to three times its size.
    (&peers[3]).write_all(&megabytes(1)).unwrap();
    wait_until(|| probe.count("close MemoryBudget") == 1);
    assert_eq!(closed(), [false, true, false, false]);
    assert_reset(&peers[1]);

    // Either this thread or a loop may be the first to notice.
    _ = senders[0].send_bytes(megabytes(15));
    wait_until(|| probe.count("close MemoryBudget") == 2);
    senders[2].send_bytes(megabytes(9)).unwrap();
    assert_eq!(closed(), [true, true, false, false]);
}

#[test]
fn mail_counts_against_the_budget_before_the_loop_has_taken_it() {
    let mut rig = Rig::new(listen().memory_budget(10_000), Probe::new());
    let sender = rig.conn(|conn| conn.sender());
    assert_eq!([(); 2].map(|()| sender.send(&[0; 6_000])), [Ok(()), Err(SendError::Limit)]);
    assert_eq!(rig.until_closed(), ["open", "close MemoryBudget"]);
}

#[cfg(target_os = "linux")]
#[test]
fn every_connection_has_its_options_and_keep_alive_times_are_rounded() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut peers = vec![TcpStream::connect(listener.local_addr().unwrap()).unwrap()];
    let server = punctual::net::TcpServer::adopt(listener)
        .keepalive(500 * MS)
        .keepalive_probes(std::time::Duration::MAX, 3);
    let server = server.serve_local(&mut event_loop, probe.maker()).unwrap();
    for count in 1..4 {
        run_until(&mut event_loop, || probe.ids.len() == count);
        peers.push(connect(&server));
    }
    for id in probe.ids.entries() {
        id.with(&mut event_loop, |conn| {
            let socket = conn.socket().unwrap();
            let socket = SockRef::from(&socket);
            assert!(socket.tcp_nodelay().unwrap() && socket.keepalive().unwrap());
            let times = [socket.tcp_keepalive_time(), socket.tcp_keepalive_interval()];
            assert_eq!(times.map(|it| it.unwrap().as_secs()), [1, 32_767]);
            assert_eq!(socket.tcp_keepalive_retries().unwrap(), 3);
        })
        .unwrap();
    }
}

#[test]
fn a_hook_prepares_each_socket_and_can_refuse_its_address() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let ports = Log::new();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let addresses = listeners.each_ref().map(|it| it.local_addr().unwrap());
    let hook = with!(ports => move |socket: punctual::net::BorrowedSocket<'_>, to: &punctual::net::Address| {
        if to.as_ip() == Some(addresses[0]) {
            return Err(std::io::Error::other("not that one"));
        }
        let socket = SockRef::from(&socket);
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
        socket.local_addr().map(|it| ports.push(it.as_socket().unwrap()))
    });
    TcpClient::to_addresses(addresses).before_connect(hook).connect(&mut event_loop, probe.maker());
    run_until(&mut event_loop, || probe.count("open") == 1);
    assert_eq!(ports.entries(), [listeners[1].accept().unwrap().1]);
}

#[test]
fn an_adopted_stream_is_a_connection_like_any_other() {
    let mut event_loop = real_loop();
    let probe = Probe::echo();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut peer = listener.accept().unwrap().0;
    peer.write_all(b"early").unwrap();
    peer.shutdown(std::net::Shutdown::Write).unwrap();
    TcpClient::adopt(stream).reconnect(MS, MS).connect(&mut event_loop, probe.maker());
    run_until(&mut event_loop, || probe.count("open") == 2);
    assert_eq!(read_all(peer), b"early");
}
