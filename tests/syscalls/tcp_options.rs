//! What a stream's options cost, and what happens when the system refuses them.

use std::net::{TcpListener, TcpStream};

use punctual::net::{TcpClient, TcpServer};
use socket2::{SockRef, TcpKeepalive};

use crate::common::*;
use crate::intercept::{Call, count, fail, stop_inheriting_options};
use crate::probe::*;

fn accept_another(rig: &mut Rig) -> TcpStream {
    let before = rig.probe.count("open");
    let peer = TcpStream::connect(rig.server.local_addr()).unwrap();
    rig.until(|probe| probe.count("open") > before);
    peer
}

#[test]
fn inherited_options_cost_no_call_after_the_first_accept() {
    for server in [listen(), listen().send_buffer_size(50_000).recv_buffer_size(50_000)] {
        let mut rig = Rig::new(server, Probe::new());
        let mut peers = Vec::new();
        for call in [Call::GetOption, Call::SetOption] {
            assert_eq!(count(call, || peers.push(accept_another(&mut rig))), 0, "{call:?}");
        }
    }
}

#[test]
fn options_that_are_not_inherited_are_set_on_each_connection() {
    stop_inheriting_options();
    let mut rig = Rig::new(listen(), Probe::new());
    let _peers = [(); 3].map(|()| accept_another(&mut rig));
    for id in rig.probe.ids.entries() {
        let is_on = id.with(&mut rig.event_loop, |conn| {
            SockRef::from(&conn.socket().unwrap()).keepalive().unwrap()
        });
        assert_eq!(is_on, Some(true));
    }
}

#[test]
fn the_users_own_keep_alive_is_passed_on_where_it_is_not_inherited() {
    stop_inheriting_options();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let keepalive = TcpKeepalive::new().with_time(77 * SECOND);
    SockRef::from(&listener).set_tcp_keepalive(&keepalive).unwrap();
    let mut rig = Rig::new(TcpServer::adopt(listener), Probe::new());
    let id = rig.probe.ids.entries()[0];
    let found = id.with(&mut rig.event_loop, |conn| {
        let socket = conn.socket().unwrap();
        let socket = SockRef::from(&socket);
        (socket.keepalive().unwrap(), socket.tcp_keepalive_time().unwrap())
    });
    assert_eq!(found, Some((true, 77 * SECOND)));
}

#[test]
fn a_default_that_the_system_refuses_fails_nothing() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let server = listen();
    fail(Call::SetOption, libc::ENOPROTOOPT, usize::MAX);
    let server = server.serve_local(&mut event_loop, probe.maker()).unwrap();
    let stream = TcpStream::connect(server.local_addr()).unwrap();
    for client in [TcpClient::to(server.local_addr()), TcpClient::adopt(stream)] {
        client.connect(&mut event_loop, probe.maker());
    }
    run_until(&mut event_loop, || probe.events.len() >= 4);
    assert_eq!(probe.events.entries(), ["open"; 4]);

    #[cfg(feature = "task")]
    event_loop.block_on(punctual::task::TcpStream::connect(server.local_addr())).unwrap().unwrap();
}

#[test]
fn an_option_of_the_users_that_the_system_refuses_is_reported_once() {
    let mut event_loop = virtual_loop();
    let server = listen();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    fail(Call::SetOption, libc::EPERM, usize::MAX);

    let error = server.keepalive(SECOND).serve_local(&mut event_loop, Probe::new).unwrap_err();
    assert!(error.to_string().starts_with("cannot set `keepalive`"), "{error}");
    for client in [
        TcpClient::to(address).nodelay(true),
        TcpClient::to(address).keepalive_probes(SECOND, 1),
        TcpClient::adopt(TcpStream::connect(address).unwrap()).recv_buffer_size(9_999),
    ] {
        let probe = Probe::new();
        client.reconnect(SECOND, SECOND).connect(&mut event_loop, probe.maker());
        run_for(&mut event_loop, 10 * SECOND);
        assert_eq!(probe.events.entries(), ["close ConnectFailed PermissionDenied"]);
    }
}
