//! A timeout does not elapse if what it waits for has arrived.

use std::future::pending;
use std::net::UdpSocket;
use std::thread;

use punctual::Interest;
use punctual::task::{self, Async, Elapsed};

use crate::common::*;

#[test]
fn however_many_sockets_became_ready_during_a_stall() {
    let mut event_loop = real_loop();
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    let wait = |_| {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket.set_nonblocking(true).unwrap();
        let address = socket.local_addr().unwrap();
        let socket = Async::new(socket);
        let receive = async move { socket.read_with(|it| it.recv(&mut [0])).await };
        (address, event_loop.spawn(task::timeout(200 * MS, receive)))
    };
    let waiting: Vec<_> = (0..600).map(wait).collect();
    turn(&mut event_loop);
    for (address, _) in &waiting {
        sender.send_to(b"x", address).unwrap();
    }
    thread::sleep(250 * MS);
    for (_, task) in waiting {
        assert!(event_loop.block_on(task).unwrap().unwrap().is_ok());
    }
}

#[test]
fn but_it_does_elapse_on_a_loop_that_always_has_more_events_than_it_collects() {
    let mut event_loop = real_loop();
    for _ in 0..300 {
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        event_loop.watch(socket, Interest::WRITE, |_, _, _| ()).unwrap();
    }
    let waiting = task::timeout(MS, pending::<()>());
    let log = Log::new();
    event_loop.spawn(crate::with!(log => async move { log.push(waiting.await) }));
    run_until(&mut event_loop, || log.entries() == [Err(Elapsed)]);
}
