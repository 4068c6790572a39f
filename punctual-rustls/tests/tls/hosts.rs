//! The host that a client is given, in each spelling that `TcpClient` takes.

use std::io::ErrorKind;
use std::time::Duration;

use punctual::Context;
use punctual::net::{TcpClient, TcpServer};
use punctual::sim::Simulation;
use punctual_rustls::{TlsClient, TlsServer};

use crate::rig::*;

/// Makes a handshake with a server whose certificate is for `certified`. The client dials `target`.
fn secure(host: &str, target: &str, certified: &str) -> Agreed {
    let (chain, key) = identity(certified);
    let config = USUAL.server_builder().with_no_client_auth().with_single_cert(chain, key);
    let accepting = TlsServer::new(config.unwrap());
    let serve = move |cx: &mut Context| {
        let (tls, echo) = (accepting.clone(), Events::of_echo(None).1);
        let listener = TcpServer::bind("[::]:443")?.filter(move || tls.accept());
        listener.serve_local(cx, move || echo.clone())
    };
    let connecting = TlsClient::new(USUAL.client(), host).unwrap();
    let (target, (events, echo)) = (target.to_owned(), Events::of_echo(None));
    let connect = move |cx: &mut Context| {
        let (tls, echo) = (connecting.clone(), echo.clone());
        let client = TcpClient::to(target.clone()).filter(move || tls.connect());
        Ok(client.connect(cx, move || echo.clone()))
    };

    let mut sim = Simulation::new(1);
    sim.host("server").address([0xfd00, 0, 0, 0, 0, 0, 0, 1]).start(serve).unwrap();
    sim.host("client").address([0xfd00, 0, 0, 0, 0, 0, 0, 2]).start(connect).unwrap();
    sim.run_for(Duration::from_secs(1)).unwrap();
    events.secured()
}

#[test]
fn the_host_of_an_ipv6_url_names_the_server_to_both_the_client_and_its_tls() {
    let host = "[fd00::1]";
    assert_eq!(secure(host, &format!("{host}:443"), "fd00::1").name.unwrap(), "fd00::1");
}

#[test]
fn a_host_is_checked_against_the_certificate_however_it_is_spelled() {
    let hosts = [
        ("fd00::1", "fd00::1"),
        ("[fe80::1%2]", "fe80::1"),
        ("fe80::1%eth0", "fe80::1"),
        ("192.0.2.1", "192.0.2.1"),
        ("192.0.2.1.", "192.0.2.1"),
        ("my_host", "my_host"),
        ("Game.Test.", "game.test"),
    ];
    for (host, certified) in hosts {
        let name = secure(host, "server:443", certified).name.unwrap();
        assert_eq!(name.to_lowercase(), certified);
    }
}

#[test]
fn what_is_not_a_host_is_refused() {
    for host in
        ["localhost:443", "[::1]:443", "fe80::1%2:443", "[localhost]", "[::1", "::1%", "a..", ""]
    {
        let error = TlsClient::new(USUAL.client(), host).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(host));
    }
}
