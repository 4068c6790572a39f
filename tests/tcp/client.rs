//! Connecting, failing to connect, and connecting again.

use punctual::net::{TcpClient, resolve};

use crate::common::*;
use crate::probe::*;
use crate::with;

fn greeter() -> Probe {
    Probe::new().open(|conn| _ = conn.send(b"hello"))
}

#[test]
fn a_client_tries_each_address_until_one_answers() {
    let pool = pool(1);
    let mut event_loop = real_loop();
    let probe = greeter();
    let (_held, refusing) = refusing_port();
    let open = listen().serve(&pool, Probe::echo).unwrap().local_addr().as_ip().unwrap();
    let client = TcpClient::to_addresses([refusing, open]).connect(&mut event_loop, probe.maker());
    run_until(&mut event_loop, || probe.received() == b"hello");

    client.sender().unwrap().send(b" again").unwrap();
    run_until(&mut event_loop, || probe.received() == b"hello again");
    client.close(&mut event_loop);
    run_until(&mut event_loop, || probe.count("close") == 1);
    assert_eq!(probe.events.entries(), ["open", "close Closed"]);
}

#[test]
fn names_are_resolved_off_the_loop() {
    let mut event_loop = real_loop();
    let found = Log::new();
    resolve(
        &mut event_loop,
        "localhost:80",
        with!(found => move |_, result| found.push(result.unwrap())),
    );
    run_until(&mut event_loop, || found.len() == 1);
    assert!(found.entries()[0].iter().all(|it| it.ip().is_loopback() && it.port() == 80));
}

#[test]
fn a_failed_attempt_gives_its_session_only_the_reason() {
    let (_held, refusing) = refusing_port();
    for (client, kind) in [
        (TcpClient::to(refusing), "ConnectionRefused"),
        (TcpClient::to("no port here"), "InvalidInput"),
        (TcpClient::to_addresses([refusing; 0]), "InvalidInput"),
        (TcpClient::to(refusing).water_marks(2, 1), "InvalidInput"),
    ] {
        let mut event_loop = real_loop();
        let probe = Probe::new();
        client.connect(&mut event_loop, probe.maker());
        run_until(&mut event_loop, || probe.count("close") > 0);
        drop(event_loop);
        assert_eq!(probe.events.entries(), [format!("close ConnectFailed {kind}")]);
    }
}

#[test]
fn the_delay_between_attempts_doubles_up_to_its_limit() {
    let mut event_loop = virtual_loop();
    let attempts = Log::new();
    let handle = event_loop.handle();
    let client = failing_client().reconnect(SECOND, 8 * SECOND);
    let client = client.connect(
        &mut event_loop,
        with!(attempts => move || {
            attempts.push(handle.now());
            Probe::new()
        }),
    );
    run_for(&mut event_loop, 24 * SECOND);
    client.close(&mut event_loop);
    run_for(&mut event_loop, 100 * SECOND);

    let attempts = attempts.entries();
    assert!((6..=7).contains(&attempts.len()));
    for (pair, seconds) in attempts.windows(2).zip([1, 2, 4, 8, 8]) {
        assert!((750 * MS * seconds..=SECOND * seconds).contains(&(pair[1] - pair[0])));
    }
}

#[test]
fn a_client_connects_again_after_the_server_closes() {
    let pool = pool(1);
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let server = listen().serve(&pool, Probe::new().open(|conn| conn.close()).maker()).unwrap();
    TcpClient::to(server.local_addr())
        .reconnect(MS, 2 * MS)
        .connect(&mut event_loop, probe.maker());
    run_until(&mut event_loop, || probe.count("close") >= 3);
    assert_eq!(probe.events.entries()[..9], ["open", "eof", "close PeerClosed"].repeat(3));
}

#[test]
fn a_client_is_done_only_when_its_peer_has_taken_everything() {
    let mut event_loop = real_loop();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let probe = greeter().data(|conn, _| {
        conn.close();
        0
    });
    let client =
        TcpClient::to(listener.local_addr().unwrap()).connect(&mut event_loop, probe.maker());
    client.on_done(&mut event_loop, probe.events.record("done".to_owned()));
    run_until(&mut event_loop, || probe.count("open") == 1);
    let mut peer = listener.accept().unwrap().0;
    std::io::Write::write_all(&mut peer, b"x").unwrap();
    run_until(&mut event_loop, || probe.count("close") == 1);
    turns(&mut event_loop, 3);
    assert_eq!(probe.count("done"), 0);

    assert_eq!(read_all(peer), b"hello");
    run_until(&mut event_loop, || probe.count("done") == 1);
    assert_eq!(event_loop.handle().stats().watches, 0);
}

#[test]
fn a_client_that_never_connects_is_done_after_its_session_has_heard() {
    for reconnects in [false, true] {
        let mut event_loop = virtual_loop();
        let probe = Probe::new();
        let client = failing_client();
        let client = if reconnects { client.reconnect(SECOND, SECOND) } else { client };
        let client = client.connect(&mut event_loop, probe.maker());
        client.on_done(&mut event_loop, probe.events.record("done".to_owned()));
        run_for(&mut event_loop, MS);
        assert_eq!(probe.count("done"), usize::from(!reconnects));
        client.close(&mut event_loop);
        run_for(&mut event_loop, 10 * SECOND);
        assert_eq!(probe.events.entries(), ["close ConnectFailed Other", "done"]);
    }
}
