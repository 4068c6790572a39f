//! What waits in the system while the loop does not run.

use punctual::net::{Peer, UdpServer, UdpSession};

use crate::common::*;
use crate::peers::*;

/// How many small datagrams arrive during a stall. Linux's default buffer holds 256 of them, and the
/// largest that its older, lower limit allows holds 512.
const BURST: u64 = 400;

fn send_during_a_stall(to: std::net::SocketAddr) {
    let peer = Plain::new();
    for _ in 0..BURST {
        peer.send(&[0; 14], to);
    }
}

struct Silent;

impl UdpSession for Silent {
    fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {}
}

#[test]
fn a_socket_loses_nothing_in_a_stall_whether_bound_or_adopted() {
    let mut event_loop = real_loop();
    let adopted = punctual::net::UdpSocket::builder().adopt(&mut event_loop, Plain::new().0);
    for socket in [bind(&mut event_loop), adopted.unwrap()] {
        let log = record(&mut event_loop, &socket);
        send_during_a_stall(socket.local_addr());
        assert_eq!(socket.stats().overflowed.unwrap_or(0), 0);
        run_until(&mut event_loop, || log.len() as u64 == BURST);
    }
}

#[test]
fn a_server_loses_nothing_in_a_stall() {
    let pool = pool(2);
    let server = UdpServer::bind("127.0.0.1:0").unwrap().serve(&pool, || Silent).unwrap();
    let stalls: Vec<_> = pool.handles().iter().map(block).collect();
    send_during_a_stall(server.local_addr());
    assert_eq!(server.stats().overflowed.unwrap_or(0), 0);
    drop(stalls);
    wait_until(|| server.stats().received == BURST);
}

#[test]
#[cfg(feature = "task")]
fn a_future_loses_nothing_in_a_stall() {
    let socket = punctual::task::UdpSocket::bind("127.0.0.1:0").unwrap();
    send_during_a_stall(socket.local_addr().unwrap());
    let receive_all = async {
        for _ in 0..BURST {
            socket.recv_from(&mut [0; 14]).await.unwrap();
        }
    };
    let mut event_loop = real_loop();
    event_loop
        .block_on(async { punctual::task::timeout(PATIENCE, receive_all).await })
        .unwrap()
        .unwrap();
}

#[test]
fn an_adopted_socket_keeps_the_sizes_that_it_was_given() {
    let own = Plain::new().0;
    let view = socket2::Socket::from(own.try_clone().unwrap());
    view.set_recv_buffer_size(20_000).unwrap();
    view.set_send_buffer_size(30_000).unwrap();
    let sizes = || (view.recv_buffer_size().unwrap(), view.send_buffer_size().unwrap());
    let before = sizes();
    punctual::net::UdpSocket::builder().adopt(&mut real_loop(), own).unwrap();
    assert_eq!(sizes(), before);
}

#[test]
#[cfg(all(target_os = "linux", not(punctual_portable)))]
fn a_servers_count_of_overflows_outlasts_its_shutdown_and_its_loops() {
    for is_graceful in [true, false] {
        let pool = pool(2);
        let narrow = punctual::net::UdpSocket::builder().recv_buffer_size(4_096);
        let server = UdpServer::bind("127.0.0.1:0").unwrap().socket_options(narrow);
        let server = server.serve(&pool, || Silent).unwrap();
        let stalls: Vec<_> = pool.handles().iter().map(block).collect();
        send_during_a_stall(server.local_addr());
        drop(stalls);

        // Nothing asks for the count while the sockets are open.
        if is_graceful {
            server.shutdown();
            server.wait().unwrap();
        } else {
            drop(pool);
        }
        let overflowed = server.stats().overflowed;
        assert!(overflowed.is_some_and(|it| (BURST / 2..BURST).contains(&it)), "{overflowed:?}");
    }
}
