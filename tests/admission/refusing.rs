//! `admit`, and the limit for each address.

use punctual::net::Address;

use crate::common::*;
use crate::rig::*;
use crate::with;

#[test]
fn admit_sees_each_peer_and_its_refusals_are_counted() {
    let asked = Log::new();
    let mut rig = Rig::new(listen().admit(with!(asked => move |peer: &Address| {
        asked.push(peer.clone());
        asked.len() == 2
    })));
    rig.assert_turned_away(b"");
    let second = rig.open(b"");
    assert_eq!(asked.entries()[1], Address::Ip(second.local_addr().unwrap()));
    let stats = rig.server.stats();
    assert_eq!((stats.connections, stats.accepted, stats.refused), (1, 1, 1));
}

#[test]
fn admit_sees_the_client_and_not_its_proxy() {
    let asked = Log::new();
    let mut rig = Rig::new(behind_proxy().admit(with!(asked => move |peer: &Address| {
        asked.push(peer.clone());
        *peer == address(CLIENT)
    })));
    rig.assert_turned_away(&v1("192.0.2.2:1"));
    let _proxy = rig.open(&v1(CLIENT));
    assert_eq!(asked.entries(), ["192.0.2.2:1", CLIENT].map(address));
    let stats = rig.server.stats();
    assert_eq!((stats.connections, stats.accepted, stats.refused), (1, 1, 1));
}

#[test]
fn a_panic_in_admit_refuses_only_that_peer() {
    for builder in [listen(), behind_proxy()] {
        let asked = Log::new();
        let builder = builder.admit(move |_| {
            asked.push(());
            assert!(asked.len() > 1, "a panic that the test asks for");
            true
        });
        let mut rig = Rig::on(forgiving_loop(), builder);
        rig.assert_turned_away(&v1(CLIENT));
        let _second = rig.open(&v1(CLIENT));
        assert_eq!((rig.server.stats().refused, rig.server.connections()), (1, 1));
    }
}

#[test]
fn an_address_at_its_limit_is_refused_until_one_of_its_connections_closes() {
    let mut rig = Rig::new(listen().max_connections_per_address(2));
    let (first, _second) = (rig.open(b""), rig.open(b""));
    rig.assert_turned_away(b"");
    drop(first);
    rig.until(|_, server| server.connections() == 1);
    let _third = rig.open(b"");
    rig.assert_turned_away(b"");
    let stats = rig.server.stats();
    assert_eq!((stats.accepted, stats.refused, stats.refused_at_address_limit), (3, 2, 2));
}

#[test]
fn the_limit_is_for_a_clients_ipv4_address_in_any_form_or_its_ipv6_network() {
    let mut rig = Rig::new(behind_proxy().max_connections_per_address(1));
    let distinct = [
        "192.0.2.1:1",
        "[::ffff:192.0.2.2]:1",
        "[::ffff:192.0.2.3]:1",
        "[64:ff9b::192.0.2.4]:1",
        "[64:ff9b::192.0.2.5]:1",
        "[2001:db8::1]:1",
        "[2001:db8:0:1::1]:1",
    ];
    let _proxies = distinct.map(|client| rig.open(&v2(client, &[])));
    for client in ["192.0.2.1:2", "[::ffff:192.0.2.1]:2", "192.0.2.4:2", "[2001:db8::8000:0:0:2]:1"]
    {
        rig.assert_turned_away(&v2(client, &[]));
    }
    assert_eq!((rig.server.connections(), rig.server.stats().refused_at_address_limit), (7, 4));
}

#[test]
fn admit_sees_an_ipv4_client_of_a_dual_stack_listener_as_ipv4() {
    let is_ipv4 = |peer: &Address| peer.as_ip().is_some_and(|peer| peer.is_ipv4());
    let mut rig = Rig::new(punctual::net::TcpServer::bind("[::]:0").unwrap().admit(is_ipv4));
    let _peer = rig.open(b"hello");
    rig.assert_input(b"hello");
}
