//! Giving a listener back, sharing one, and adopting sockets.

use std::io::ErrorKind;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;

use punctual::Pool;
use punctual::net::{Framing, TcpServer, TcpServerBuilder, UdpServer};

use crate::client::{Client, UdpPeer};
use crate::common::{PATIENCE, block, pool, this_program};
use crate::probe::Probe;
use crate::rig::Folder;

fn probe(generation: u8) -> impl Fn() -> Probe + Send + Sync {
    move || Probe::new(generation, mpsc::channel().0)
}

fn serve(builder: TcpServerBuilder, pool: &Pool, generation: u8) -> TcpServer {
    builder.framing(Framing::lines(99)).serve(pool, probe(generation)).unwrap()
}

#[test]
fn a_server_gives_its_listener_back_with_the_backlog_and_keeps_its_connections() {
    let pool = pool(1);
    let server = serve(TcpServer::bind("127.0.0.1:0").unwrap(), &pool, 1);
    let address = server.local_addr().as_ip().unwrap();
    let mut served = Client::connect(address);
    assert_eq!(served.ask("where"), 1);

    let (give, take) = mpsc::channel();
    server.stop_accepting(move |_, listener| give.send(listener).unwrap()).unwrap();
    let listener = take.recv_timeout(PATIENCE).unwrap();
    let again = server.stop_accepting(|_, _| unreachable!());
    assert_eq!(again.unwrap_err().kind(), ErrorKind::NotConnected);
    let mut waiting = Client::connect(address);
    assert_eq!(served.ask("where"), 1);
    drop(served);
    server.wait().unwrap();

    serve(TcpServer::adopt(listener.into()), &pool, 2);
    assert_eq!(waiting.ask("where"), 2);
}

#[test]
fn a_unix_listener_that_is_given_back_keeps_its_file() {
    let (folder, pool) = (Folder::new(), pool(1));
    let server = serve(TcpServer::bind_unix(folder.path()).unwrap(), &pool, 1);
    let (give, take) = mpsc::channel();
    server.stop_accepting(move |_, listener| give.send(listener).unwrap()).unwrap();
    let listener = UnixListener::from(take.recv_timeout(PATIENCE).unwrap());
    server.wait().unwrap();

    let _client = UnixStream::connect(folder.path()).unwrap();
    listener.accept().unwrap();
}

#[test]
fn a_shutdown_leaves_the_backlog_of_a_listener_that_may_be_shared() {
    let pool = pool(1);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    // The loop starts to accept and hears of the shutdown in one turn, with the clients waiting by then.
    let blocked = block(&pool.handles()[0]);
    let server = serve(TcpServer::adopt(listener.try_clone().unwrap()), &pool, 1);
    let mut clients = [(); 50].map(|()| Client::connect(listener.local_addr().unwrap()));
    server.shutdown(Duration::ZERO);
    drop(blocked);
    server.wait().unwrap();

    // An event that came before the news may have had a few accepted.
    let accepted = server.stats().accepted as usize;
    assert!(accepted <= 16, "{accepted}");
    serve(TcpServer::adopt(listener), &pool, 2);
    assert!(clients[accepted..].iter_mut().all(|client| client.ask("where") == 2));
}

#[test]
fn a_udp_server_adopts_one_socket_for_several_loops() {
    let pool = pool(3);
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap();
    let mut early = UdpPeer::new(address, "early");
    early.send("before it served");
    let server = UdpServer::adopt([socket]).serve(&pool, probe(1)).unwrap();

    early.expect("before it served");
    let mut peers: Vec<_> = (0..30).map(|key| UdpPeer::new(address, key)).collect();
    assert!(peers.iter_mut().all(|peer| peer.ask("one") == peer.ask("two")));
    assert_eq!(server.sessions(), 31);
}

#[test]
#[cfg(target_os = "linux")]
fn a_udp_server_reads_every_socket_that_it_adopts() {
    let bind = |address: std::net::SocketAddr| {
        let socket =
            socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::DGRAM, None).unwrap();
        socket.set_reuse_port(true).and_then(|()| socket.bind(&address.into())).unwrap();
        UdpSocket::from(socket)
    };
    let first = bind("127.0.0.1:0".parse().unwrap());
    let address = first.local_addr().unwrap();
    let pool = pool(2);
    let sockets = [first, bind(address), bind(address), bind(address), bind(address)];
    let server = UdpServer::adopt(sockets).serve(&pool, probe(1)).unwrap();

    let mut peers: Vec<_> = (0..50).map(|key| UdpPeer::new(address, key)).collect();
    peers.iter_mut().for_each(|peer| _ = peer.ask("one"));
    peers.iter().for_each(|peer| peer.send("just before the shutdown"));
    server.shutdown();
    server.wait().unwrap();
    peers.iter_mut().for_each(|peer| _ = peer.expect("just before the shutdown"));
}

#[test]
fn a_udp_server_needs_sockets_of_one_address() {
    let pool = pool(1);
    let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
    for sockets in [vec![], vec![bind(), bind()]] {
        let error = UdpServer::adopt(sockets).serve(&pool, probe(1)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

/// This is the whole of a process that a service manager has started, as the manual shows it.
#[test]
#[ignore = "the next test runs it"]
fn activated() {
    let mut sockets = listenfd::ListenFd::from_env();
    let Some(listener) = sockets.take_tcp_listener(0).unwrap() else { return };
    let pool = pool(2);
    let tcp = serve(TcpServer::adopt(listener), &pool, 7);
    UdpServer::adopt(sockets.take_udp_socket(1).unwrap()).serve(&pool, probe(7)).unwrap();
    crate::common::wait_until(|| tcp.stats().closes.iter().next().is_some());
}

#[test]
fn sockets_from_a_service_manager_are_served() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let mut client = Client::connect(listener.local_addr().unwrap());
    let mut peer = UdpPeer::new(socket.local_addr().unwrap(), "key");
    let program = this_program();
    let mut child = Command::new("sh")
        .args([
            "-c",
            r#"LISTEN_PID=$$ LISTEN_FDS=2 exec "$@" 3<&0 4<&1 </dev/null >/dev/null"#,
            "sh",
        ])
        .arg(program.get_program())
        .args(program.get_args())
        .args(["--exact", "listeners::activated", "--ignored"])
        .stdin(OwnedFd::from(listener))
        .stdout(OwnedFd::from(socket))
        .spawn()
        .unwrap();

    assert_eq!((peer.ask("where"), client.ask("where")), (7, 7));
    drop(client);
    assert!(child.wait().unwrap().success());
}
