//! What cannot be simulated is refused, and a run that cannot go on says so.

use std::io::{self, ErrorKind};
use std::net;

use punctual::net::{TcpClient, TcpServer, UdpSocket};
use punctual::sim::Simulation;
use punctual::{Closed, EventLoop, Interest, Pool};

use crate::common::*;
use crate::rig::*;

#[track_caller]
fn assert_refused<T>(result: io::Result<T>) {
    let error = result.err().expect("it was accepted");
    assert!(
        error.kind() == ErrorKind::Unsupported && error.to_string().contains("simulated"),
        "{error}"
    );
}

#[test]
fn real_descriptors_loops_and_thread_hooks_are_refused() {
    let mut sim = Simulation::new(1);
    let (server, client) = connected(&mut sim);
    client.conn(&mut sim, |conn| assert_refused(conn.socket()));
    let saw = Observer::new(&sim);
    let real = TcpServer::bind("127.0.0.1:0").unwrap();
    assert_refused(real.serve(&sim.loops(server.host)[0], move || saw.clone()));
    let attempts = |cx: &mut punctual::Context| {
        assert_refused(cx.watch(pair().0, Interest::READ, |_, _, _| ()));
        assert_refused(
            UdpSocket::builder().adopt(cx, net::UdpSocket::bind("127.0.0.1:0").unwrap()),
        );
        assert_refused(UdpSocket::bind(cx, "0.0.0.0:0").unwrap().socket());
        assert_refused(EventLoop::new());
        assert_refused(Pool::builder().around_each_thread(|run| run()).build());
        #[cfg(unix)]
        assert_refused(TcpServer::bind_unix("socket"));
        #[cfg(all(unix, feature = "signal"))]
        assert_refused(punctual::signal::watch(cx, punctual::signal::Signal::Hangup, |_| ()));
    };
    sim.call(server.host, attempts).unwrap();
}

#[test]
fn a_client_that_needs_a_real_socket_fails_to_connect() {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let adopting =
        TcpClient::adopt(net::TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    for client in [adopting, TcpClient::to(SERVER).before_connect(|_, _| Ok(()))] {
        let mut sim = Simulation::new(1);
        let client = Endpoint::connect(&mut sim, client);
        sim.run_until_idle(HOUR).unwrap();
        assert_eq!(client.saw.names(), ["Unsupported"]);
    }
}

#[cfg(feature = "task")]
#[test]
fn a_future_cannot_use_a_real_socket_even_one_that_is_ready() {
    let mut sim = Simulation::new(1);
    let host = sim.host("a").start(|_| Ok(())).unwrap();
    let (near, _far) = ready_pair();
    let read = async {
        punctual::task::Async::new(near).read_with(|mut it| io::Read::read(&mut it, &mut [0])).await
    };
    assert_refused(sim.block_on(host, HOUR, read).unwrap());
}

#[test]
fn a_real_thread_that_posts_is_refused_and_fails_the_run() {
    let mut sim = Simulation::new(5);
    let host = sim.host("a").start(|_| Ok(())).unwrap();
    let handle = sim.loops(host).remove(0);
    assert_eq!(std::thread::spawn(move || handle.post(|_| ())).join().unwrap(), Err(Closed));
    let error = sim.run_for(MS).unwrap_err().to_string();
    assert!(
        error.starts_with("seed 5")
            && error.contains("a real thread posted to the simulated loop \"a\""),
        "{error}"
    );
}

#[test]
fn a_run_ends_when_nothing_more_can_happen_or_at_its_limit() {
    let mut sim = Simulation::new(3);
    let (server, _client) = connected(&mut sim);
    let error = sim.run_until(HOUR, |_| false).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Deadlock);
    assert!(error.to_string().starts_with("seed 3, at 3ms: nothing more can happen"), "{error}");

    sim.call(server.host, |cx| cx.run_every(SECOND, |_, _| ())).unwrap();
    assert_eq!(sim.run_until(HOUR, |_| false).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(sim.run_until_idle(HOUR).unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(sim.elapsed(), 2 * HOUR + 3 * MS);
    sim.run_until(MS, |sim| sim.elapsed() == 2 * HOUR + 4 * MS).unwrap();
}

#[test]
fn real_loops_work_beside_a_simulation() {
    let mut sim = Simulation::new(1);
    let mut event_loop = real_loop();
    let (server, _client) = connected(&mut sim);
    let saw = Observer::new(&sim);
    let maker = crate::with!(saw => move || saw.clone());
    let real = TcpServer::bind("127.0.0.1:0").unwrap().serve_local(&mut event_loop, maker).unwrap();
    let _peer = net::TcpStream::connect(real.local_addr()).unwrap();
    run_until(&mut event_loop, || saw.events.len() == 1);
    assert_eq!((sim.open_sockets(), server.saw.events.len()), (3, 1));
}

/// The other tests of this program open descriptors, so it looks from a process of its own.
#[cfg(target_os = "linux")]
#[test]
fn it_opens_no_descriptor_and_starts_no_thread() {
    if run_in_a_new_process("limits::it_opens_no_descriptor_and_starts_no_thread").is_none() {
        let count = || {
            ["/proc/self/fd", "/proc/self/task"].map(|it| std::fs::read_dir(it).unwrap().count())
        };
        let before = count();
        let mut sim = Simulation::new(1);
        let server = Endpoint::serve(&mut sim, |it| it);
        let _client = Endpoint::connect(&mut sim, TcpClient::to("server:7000"));
        let _held = sim.call(server.host, |cx| {
            (Pool::new(4).unwrap(), UdpSocket::bind(cx, "0.0.0.0:0").unwrap())
        });
        sim.run_until_idle(HOUR).unwrap();
        assert_eq!((count(), server.saw.events.len()), (before, 1));
    }
}

#[test]
fn the_default_memory_budget_is_4_gib_on_any_machine() {
    let mut sim = Simulation::new(1);
    let server = Endpoint::serve(&mut sim, |it| it.send_buffer_size(1).send_limit(101 << 20));
    // Each connection counts all of it. A 32-bit process has a quarter of what it can address, which is 1 GiB.
    let fitting = if cfg!(target_pointer_width = "32") { 10 } else { 40 };
    let shared = punctual::net::Bytes::from(vec![0; 100 << 20]);
    for count in 1..=fitting + 1 {
        Endpoint::start(&mut sim, &format!("client-{count}"), |cx, saw| {
            Ok(TcpClient::to(SERVER).connect(cx, move || saw.clone()))
        });
        sim.run_until(HOUR, |_| server.saw.events.len() == count).unwrap();
        server.conn(&mut sim, |conn| conn.send_bytes(shared.clone()));
    }
    sim.run_for(MS).unwrap();
    assert_eq!(server.saw.names()[fitting + 1..], ["MemoryBudget"]);
}
