//! Every call that takes an address takes the same forms.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, SocketAddrV6};
use std::sync::Arc;

use punctual::net::{self, Address, TcpClient, TcpServer, ToAddresses, UdpServer};
use punctual::sim::Simulation;
use punctual::task;

use crate::common::*;
use crate::rig::*;
use crate::with;

const V4: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
const V6: Ipv6Addr = Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, 1);

/// What each call makes of `form`, on a host called `server`.
fn outcomes(form: impl ToAddresses + Clone + 'static) -> Vec<Result<SocketAddr, ErrorKind>> {
    let mut sim = Simulation::new(1);
    let log = Log::new();
    let host = sim.host("server").address(V4).address(V6).start(|_| Ok(())).unwrap();
    let note = with!(log => move |outcome: io::Result<SocketAddr>| {
        log.push(outcome.map_err(|error| error.kind()));
    });
    let saw = Observer::new(&sim);

    let calls = |cx: &mut punctual::Context| {
        note(task::TcpListener::bind(&form).and_then(|it| it.local_addr()));
        note(task::UdpSocket::bind(&form).and_then(|it| it.local_addr()));
        assert_eq!(UdpServer::bind(&form).is_ok(), log.entries()[0].is_ok());
        let connected = task::UdpSocket::bind("[::]:0").unwrap().connect(&form);
        assert_eq!(connected.is_ok(), log.entries()[0].is_ok());
        note(net::UdpSocket::bind(cx, &form).map(|it| it.local_addr()));
        net::resolve(cx, &form, with!(note => move |_, found| note(found.map(|it| it[0]))));
        let maker = with!(saw => move || saw.clone());
        let server = TcpServer::bind(&form).and_then(|it| it.serve_local(cx, maker.clone()));
        note(server.map(|it| it.local_addr().as_ip().unwrap()));
        TcpClient::to(&form).connect(cx, maker);
    };
    sim.call(host, calls).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    let expected = if log.entries()[0].is_ok() { &["open"; 2][..] } else { &["InvalidInput"] };
    assert_eq!(saw.names(), expected);
    let stream = sim.block_on(host, HOUR, task::TcpStream::connect(form)).unwrap();
    note(stream.and_then(|it| it.peer_addr()));
    log.entries()
}

#[track_caller]
fn assert_means(form: impl ToAddresses + Clone + 'static, ip: impl Into<IpAddr>) {
    assert_eq!(outcomes(form), [Ok(SocketAddr::new(ip.into(), 80)); 6]);
}

#[test]
fn the_forms_of_the_standard_library_are_taken_everywhere() {
    const ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(V4, 80));
    assert_means("10.0.0.1:80", V4);
    assert_means("[fd00::1]:80".to_owned(), V6);
    assert_means(("fd00::1", 80), V6);
    assert_means(("10.0.0.1".to_owned(), 80), V4);
    assert_means(ADDRESS, V4);
    assert_means(SocketAddrV4::new(V4, 80), V4);
    assert_means(SocketAddrV6::new(V6, 80, 0, 0), V6);
    assert_means((V4, 80), V4);
    assert_means((V6, 80), V6);
    assert_means((IpAddr::V4(V4), 80), V4);
    assert_means([ADDRESS].as_slice(), V4);
    assert_means(vec![ADDRESS], V4);
    assert_means(Address::Ip(ADDRESS), V4);
}

#[test]
fn names_and_the_hosts_of_urls_are_taken_everywhere() {
    assert_means("server:80", V4);
    assert_means(Arc::<str>::from("Server.:80"), V4);
    assert_means(("server.", 80), V4);
    assert_means(("[fd00::1]", 80), V6);
    assert_means("localhost.:80", Ipv4Addr::LOCALHOST);
}

#[test]
fn what_is_malformed_is_refused_everywhere() {
    for text in ["server", ":80", "[server]:80", "http://server:80"] {
        assert_eq!(outcomes(text), [Err(ErrorKind::InvalidInput); 6], "{text}");
    }
}
