//! What dropping each kind of handle does, for the rows of `docs/handles.md` that no other test covers.

mod common;

use std::sync::mpsc;

use common::*;
use punctual::{BlockingPool, Interest};

#[test]
fn a_loop_runs_what_a_dropped_handle_posted_and_takes_more() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let handle = event_loop.handle();
    handle.post(log.record("before")).unwrap();
    drop(handle);
    event_loop.handle().post(log.record("after")).unwrap();
    run_for(&mut event_loop, SECOND);
    assert_eq!(log.entries(), ["before", "after"]);
}

#[test]
fn a_dropped_blocking_pool_finishes_its_running_and_waiting_jobs() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let blocking = BlockingPool::new(1, 8).unwrap();
    let (release, released) = mpsc::channel();
    let note =
        || with!(log => move |_: &mut _, result: std::io::Result<u8>| log.push(result.unwrap()));
    blocking.run(&mut event_loop, move || released.recv().unwrap(), note());
    blocking.run(&mut event_loop, || 2, note());
    drop(blocking);
    release.send(1).unwrap();
    run_until(&mut event_loop, || log.len() == 2);
    assert_eq!(log.entries(), [1, 2]);
}

#[test]
fn a_timer_and_a_watch_go_on_without_their_ids() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let (ready, _peer) = ready_pair();
    _ = event_loop.run_after(MS, log.record("timer"));
    let on_event = with!(log => move |_: &mut _, _: &_, _| log.push("watch"));
    _ = event_loop.watch(ready, Interest::READ, on_event).unwrap();
    run_until(&mut event_loop, || log.entries().contains(&"timer"));
    run_until(&mut event_loop, || log.entries().contains(&"watch"));
}

#[test]
fn a_dropped_reply_gives_its_callback_an_error() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let reply = event_loop.on_reply::<()>(with!(log => move |_, result| log.push(result.is_err())));
    turns(&mut event_loop, 2);
    assert_eq!(log.len(), 0);
    drop(reply);
    run_until(&mut event_loop, || log.len() == 1);
    assert_eq!(log.entries(), [true]);
}

#[cfg(feature = "net")]
mod sessions {
    use punctual::Context;
    use punctual::net::{
        CloseReason, Connection, Peer, Session, TcpClient, TcpServer, UdpClient, UdpServer,
        UdpSession,
    };

    use super::*;

    /// Drops a sender and a timer's id. That timer sends a byte, and the session logs what it hears.
    pub(super) struct Talker(pub(super) Log);

    impl Session for Talker {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            drop(conn.sender());
            _ = conn.run_after(MS, |_: &mut Self, conn| _ = conn.send(b"x"));
        }

        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            self.0.push("heard");
            data.len()
        }

        fn on_close(&mut self, _: &mut Context, _: CloseReason) {
            self.0.push("closed");
        }
    }

    impl UdpSession for Talker {
        fn on_open(&mut self, peer: &mut Peer<'_>) {
            drop(peer.sender());
            _ = peer.run_after(MS, |_: &mut Self, peer| _ = peer.send(b"x"));
        }

        fn on_datagram(&mut self, _: &mut Peer<'_>, _: &[u8]) {
            self.0.push("heard");
        }

        fn on_close(&mut self, _: &mut Context, _: CloseReason) {
            self.0.push("closed");
        }
    }

    #[test]
    fn tcp_sessions_go_on_without_their_server_client_senders_or_timer_ids() {
        let mut event_loop = real_loop();
        let log = Log::new();
        let talker = || with!(log => move || Talker(log.clone()));
        let builder = TcpServer::bind("127.0.0.1:0").unwrap();
        let server = builder.serve_local(&mut event_loop, talker()).unwrap();
        let address = server.local_addr().to_string();
        drop(server);
        drop(TcpClient::to(address).connect(&mut event_loop, talker()));
        run_until(&mut event_loop, || log.len() >= 2);
        assert_eq!(log.entries(), ["heard", "heard"]);
    }

    #[test]
    fn a_dropped_client_goes_on_reconnecting() {
        let mut event_loop = real_loop();
        let log = Log::new();
        let (_port, address) = refusing_port();
        let client = TcpClient::to(address).reconnect(MS, MS);
        drop(client.connect(&mut event_loop, with!(log => move || Talker(log.clone()))));
        run_until(&mut event_loop, || log.len() >= 3);
        assert_eq!(log.entries()[..3], ["closed"; 3]);
    }

    #[test]
    fn udp_sessions_go_on_without_their_server_client_senders_or_timer_ids() {
        let mut event_loop = real_loop();
        let log = Log::new();
        let talker = || with!(log => move || Talker(log.clone()));
        let builder = UdpServer::bind("127.0.0.1:0").unwrap();
        let server = builder.serve_local(&mut event_loop, talker()).unwrap();
        let address = server.local_addr();
        drop(server);
        drop(UdpClient::to(address).connect(&mut event_loop, talker()).unwrap());
        run_until(&mut event_loop, || log.len() >= 2);
        assert_eq!(log.entries(), ["heard", "heard"]);
    }
}

#[cfg(all(feature = "handover", unix))]
#[test]
fn a_successor_takes_over_from_a_dropped_handover() {
    use punctual::net::{Handover, TcpServer};

    let path = std::env::temp_dir().join(format!("punctual-drops-{}", std::process::id()));
    let pool = pool(1);
    let start = || {
        let mut handover = Handover::at(&path).unwrap();
        let builder = handover.tcp("talk", || TcpServer::bind("127.0.0.1:0")).unwrap();
        let server = builder.serve(&pool, || sessions::Talker(Log::new())).unwrap();
        let (report, reported) = mpsc::channel();
        let handover = handover.start(move |result| report.send(result.is_ok()).unwrap()).unwrap();
        assert_eq!(reported.recv_timeout(PATIENCE), Ok(true));
        (server, handover)
    };
    let (old_server, old_handover) = start();
    drop(old_handover);
    let (new_server, new_handover) = start();
    assert_eq!(new_server.local_addr(), old_server.local_addr());
    new_server.shutdown(SECOND);
    new_handover.wait().unwrap();
}

#[cfg(feature = "task")]
#[test]
fn a_future_runs_on_without_its_join_handle() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    drop(event_loop.spawn(with!(log => async move {
        punctual::task::sleep(MS).await;
        log.push("woke");
    })));
    run_for(&mut event_loop, SECOND);
    assert_eq!(log.entries(), ["woke"]);
}

#[cfg(all(feature = "broadcast", feature = "task"))]
#[test]
fn a_dropped_receiver_unsubscribes_and_a_dropped_channel_does_not() {
    use punctual::broadcast::{Publisher, WhenSlow};

    let mut event_loop = real_loop();
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let mut receiver =
        event_loop.block_on(async move { channel.receiver(WhenSlow::Skip) }).unwrap();
    publisher.send([7_u8]);
    let (item, receiver) =
        event_loop.block_on(async move { (receiver.recv().await, receiver) }).unwrap();
    assert_eq!((item, publisher.channel().subscribers()), (Ok([7]), 1));
    drop(receiver);
    run_until(&mut event_loop, || publisher.channel().subscribers() == 0);
}

#[cfg(all(feature = "signal", feature = "task", unix))]
#[test]
fn dropped_signals_leave_no_watch() {
    use punctual::signal::Signal;
    use punctual::task::{Signals, timeout};

    let mut event_loop = real_loop();
    let handle = event_loop.handle();
    let signals = Signals::new(Signal::WindowChange).unwrap();
    let wait_briefly = async move {
        _ = timeout(MS, signals.recv()).await;
        signals
    };
    let signals = event_loop.block_on(wait_briefly).unwrap();
    run_until(&mut event_loop, || handle.stats().watches == 1);
    drop(signals);
    run_until(&mut event_loop, || handle.stats().watches == 0);
}

#[cfg(all(feature = "net", feature = "task"))]
#[test]
fn a_futures_udp_socket_frees_its_address_by_the_next_turn() {
    use punctual::task::{UdpSocket, timeout, yield_now};

    let rebind = async {
        let socket = UdpSocket::bind("127.0.0.1:0")?;
        let address = socket.local_addr()?;
        assert!(timeout(MS, socket.recv_from(&mut [0; 1])).await.is_err());
        drop(socket);
        yield_now().await;
        std::net::UdpSocket::bind(address)
    };
    real_loop().block_on(rebind).unwrap().unwrap();
}
