//! Listening, placing connections on loops, limits, and shutting down.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use punctual::net::TcpServer;

use crate::common::*;
use crate::probe::*;
use crate::with;

fn assert_echoes(mut stream: impl Read + Write) {
    let mut reply = [0; 4];
    stream.write_all(b"ping").unwrap();
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"ping");
}

#[test]
fn it_serves_ipv4_ipv6_and_a_listener_of_the_users() {
    let pool = pool(2);
    let own = TcpServer::adopt(TcpListener::bind("127.0.0.1:0").unwrap());
    for listener in [listen().keepalive(60 * SECOND), TcpServer::bind("[::1]:0").unwrap(), own] {
        assert_echoes(connect(&listener.serve(&pool, Probe::echo).unwrap()));
    }
}

#[cfg(unix)]
#[test]
fn it_serves_a_unix_socket_and_removes_its_file() {
    let pool = pool(1);
    let client = Probe::new().open(|conn| _ = conn.send(b"ping"));
    let path = std::env::temp_dir().join(format!("punctual-test-{}.sock", std::process::id()));
    let server = TcpServer::bind_unix(&path).unwrap().serve(&pool, Probe::echo).unwrap();
    assert_eq!(TcpServer::bind_unix(&path).unwrap_err().kind(), ErrorKind::AddrInUse);

    let mut event_loop = real_loop();
    let address = server.local_addr().clone();
    punctual::net::TcpClient::to_addresses([address]).connect(&mut event_loop, client.maker());
    run_until(&mut event_loop, || client.received() == b"ping");
    drop(event_loop);

    server.shutdown(PATIENCE);
    server.wait().unwrap();
    assert!(!path.exists());
}

#[test]
fn bad_addresses_and_options_are_errors_that_name_the_cause() {
    let pool = pool(1);
    let taken = listen().serve(&pool, Probe::new).unwrap();
    let error = TcpServer::bind(taken.local_addr()).unwrap_err();
    assert!(error.to_string().starts_with(&format!("cannot bind {}", taken.local_addr())));
    let error = listen().water_marks(2, 1).serve(&pool, Probe::new).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_burst_of_connections_is_spread_at_once() {
    let pool = pool(2);
    let homes = Log::new();
    let probe = Probe::new().open(with!(homes => move |conn| homes.push(conn.context().handle())));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let _peers: Vec<_> =
        (0..100).map(|_| TcpStream::connect(listener.local_addr().unwrap()).unwrap()).collect();
    TcpServer::adopt(listener).serve(&pool, probe.maker()).unwrap();
    wait_until(|| homes.len() == 100);
    let on_first = homes.entries().iter().filter(|&home| *home == pool.handles()[0]).count();
    assert!((20..=80).contains(&on_first), "{on_first}");
}

#[test]
fn connections_past_the_limit_are_refused_until_one_closes() {
    let pool = pool(2);
    let server = listen().max_connections(1).serve(&pool, Probe::echo).unwrap();
    let first = connect(&server);
    assert_echoes(&first);
    assert_eq!(read_all(connect(&server)), b"");
    drop(first);
    wait_until(|| server.connections() == 0);
    assert_echoes(connect(&server));
}

#[test]
fn a_server_outlives_the_loop_that_was_accepting() {
    let pool = pool(2);
    let server = listen().serve(&pool, Probe::echo).unwrap();
    pool.handles()[0].stop();
    wait_until(|| pool.handles()[0].is_closed());
    assert_echoes(connect(&server));
}

#[test]
fn a_graceful_shutdown_stops_accepting_flushes_and_closes() {
    let pool = pool(2);
    let data = pattern(LOTS);
    let probe = Probe::new().open(with!(data => move |conn| _ = conn.send(&data)));
    let server = listen_narrow().serve(&pool, probe.maker()).unwrap();
    let peers = [connect(&server), connect(&server)];
    wait_until(|| probe.count("open") == 2);

    server.shutdown(PATIENCE);

    assert!(peers.into_iter().all(|peer| read_all(peer) == data));
    server.wait().unwrap();
    assert_eq!(probe.count("close Shutdown"), 2);
    // Binding again shows that the listener is gone, without aiming at a port that is not ours.
    drop(TcpServer::bind(server.local_addr()).unwrap());
}

#[test]
fn a_shutdown_before_the_loop_has_started_accepting_still_ends() {
    let pool = pool(1);
    let blocked = block(pool.pick());
    let server = listen().serve(&pool, Probe::new).unwrap();
    server.shutdown(std::time::Duration::MAX);
    drop(blocked);
    assert_eq!(server.wait(), Ok(()));
}

#[test]
fn a_server_that_has_shut_down_keeps_nothing_of_the_users() {
    let pool = pool(2);
    let log = Log::new();
    let mark = log.on_drop(());
    let server = listen()
        .serve(&pool, move || {
            mark.keep();
            Probe::new()
        })
        .unwrap();
    server.shutdown(SECOND);
    server.wait().unwrap();
    wait_until(|| log.len() == 1);
}
