//! Time limits, in a simulation.

use std::io::ErrorKind;
use std::time::Duration;

use futures_lite::AsyncWriteExt;
use punctual::net::{CloseReason, TcpClient, TcpServer};
use punctual::sim::{Link, Simulation};
use punctual::task::TcpStream;
use punctual_rustls::{TlsClient, TlsServer};

use crate::rig::*;

#[test]
fn a_peer_that_stops_in_mid_handshake_runs_out_of_time() {
    let (limit, hello) = (Duration::from_millis(20), flight(&mut client(USUAL.client())));
    for len in [0, 3, 50, hello.len()] {
        let (mut sim, (events, echo)) = (Simulation::new(1), Events::of_echo(None));
        sim.set_default_link(Link::default().latency(Duration::ZERO));
        let tls = TlsServer::new(USUAL.server());
        let server = sim.host("server").start(move |cx| {
            let (tls, echo) = (tls.clone(), echo.clone());
            let listener = TcpServer::bind("0.0.0.0:443")?.handshake_timeout(limit);
            listener.filter(move || tls.accept()).serve_local(cx, move || echo.clone())
        });
        let (address, start) = ((sim.address(server.unwrap()), 443), hello[..len].to_vec());
        let peer = sim.host("peer").start(|_| Ok(())).unwrap();
        let begin = async move {
            let mut socket = TcpStream::connect(std::net::SocketAddr::from(address)).await?;
            socket.write_all(&start).await.map(|()| socket)
        };
        let _socket = sim.block_on(peer, PATIENCE, begin).unwrap().unwrap();

        // Timeouts share wake-ups, at multiples of about a millisecond.
        let due = Duration::from_nanos((limit.as_nanos() as u64).next_multiple_of(1 << 20));
        sim.run_for(due - Duration::from_nanos(1)).unwrap();
        events.assert_none();
        sim.run_for(Duration::from_nanos(1)).unwrap();
        assert_eq!(events.failed_handshake().kind(), ErrorKind::TimedOut);
    }
}

#[test]
fn a_reconnecting_client_gets_past_an_address_whose_handshakes_hang() {
    let (mut sim, (events, echo)) = (Simulation::new(1), Events::of_echo(None));
    sim.host("hung").alias("service").start(|_| TcpServer::bind("0.0.0.0:443")).unwrap();
    let (tls, (_served, serving)) = (TlsServer::new(USUAL.server()), Events::of_echo(None));
    let healthy = sim.host("healthy").alias("service").start(move |cx| {
        let (tls, echo) = (tls.clone(), serving.clone());
        let listener = TcpServer::bind("0.0.0.0:443")?.filter(move || tls.accept());
        listener.serve_local(cx, move || echo.clone())
    });
    healthy.unwrap();

    let (tls, delay) =
        (TlsClient::new(USUAL.client(), "localhost").unwrap(), Duration::from_secs(1));
    let client = TcpClient::to("service:443").filter(move || tls.connect()).reconnect(delay, delay);
    let connect = move |cx: &mut _| {
        let echo = echo.clone();
        Ok(client.clone().connect(cx, move || echo.clone()))
    };
    sim.host("client").start(connect).unwrap();
    sim.run_for(PATIENCE).unwrap();

    let CloseReason::ConnectFailed(error) = events.closed() else {
        panic!("it should not connect")
    };
    assert_eq!(error.kind(), ErrorKind::TimedOut);
    assert_eq!(events.secured().certificates.len(), 1);
}

#[test]
fn a_stall_of_the_server_at_any_step_times_no_handshake_out() {
    for micros in (0..8_000).step_by(500) {
        let mut sim = Simulation::new(1);
        let (events, echo) = Events::of_echo(None);
        let tls = TlsServer::new(USUAL.server());
        let server = sim.host("server").start(move |cx| {
            let (tls, echo) = (tls.clone(), echo.clone());
            let listener = TcpServer::bind("0.0.0.0:443")?.filter(move || tls.accept());
            listener.serve_local(cx, move || echo.clone())
        });
        let tls = TlsClient::new(USUAL.client(), "localhost").unwrap();
        let client = TcpClient::to("10.0.0.1:443").handshake_timeout(Duration::MAX);
        let client = client.filter(move || tls.connect());
        let connect = move |cx: &mut _| Ok(client.clone().connect(cx, || Events::of_echo(None).1));
        sim.host("client").start(connect).unwrap();

        sim.run_for(Duration::from_micros(micros)).unwrap();
        sim.stall(&sim.loops(server.unwrap())[0], Duration::from_secs(11)).unwrap();
        sim.run_for(PATIENCE).unwrap();

        events.secured();
        events.assert_none();
    }
}
