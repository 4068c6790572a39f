//! What messages cost in memory. This file has one test, since it counts the whole process's heap.

use std::alloc::System;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use cap::Cap;
use punctual::EventLoop;
use punctual::net::{TcpClient, TcpServer};
use punctual_websocket::{Message, Upgrade, WebSocket, WsClient, WsSender, WsServer, WsSession};

const CONNECTIONS: usize = 10;
const SIZE: usize = 1 << 20;

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

#[derive(Clone, Default)]
struct End {
    senders: Rc<RefCell<Vec<WsSender>>>,
    received: Rc<Cell<usize>>,
}

impl WsSession for End {
    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, _: &Upgrade) {
        self.senders.borrow_mut().push(ws.sender());
    }

    fn on_message(&mut self, _: &mut WebSocket<'_, '_>, message: &Message) {
        assert_eq!(message.as_bytes().len(), SIZE);
        self.received.set(self.received.get() + 1);
    }
}

fn run_until(event_loop: &mut EventLoop, done: impl Fn() -> bool) {
    let deadline = event_loop.now() + Duration::from_secs(120);
    while !done() {
        assert!(event_loop.now() < deadline, "it took too long");
        event_loop.run_once(Some(Duration::from_millis(10))).unwrap();
    }
}

#[test]
fn a_large_message_is_shared_and_leaves_no_buffer_at_either_end() {
    let mut event_loop = EventLoop::new().unwrap();
    let end = End::default();
    let session = end.clone();
    let builder = TcpServer::bind("127.0.0.1:0").unwrap();
    let make = move || WsServer::new().accept(session.clone());
    let server = builder.serve_local(&mut event_loop, make).unwrap();
    for _ in 0..CONNECTIONS {
        let session = end.clone();
        let make = move || WsClient::new("localhost", "/").unwrap().connect(session.clone());
        TcpClient::to(server.local_addr().to_string()).connect(&mut event_loop, make);
    }
    run_until(&mut event_loop, || end.senders.borrow().len() == 2 * CONNECTIONS);
    let idle = HEAP.allocated();

    let message = Message::binary(vec![7; SIZE]);
    for sender in end.senders.borrow().iter() {
        sender.send(&message).unwrap();
    }
    assert!(HEAP.allocated() < idle + 2 * SIZE, "the message was copied");
    drop(message);
    run_until(&mut event_loop, || end.received.get() == 2 * CONNECTIONS);
    // The loop keeps a few buffers for all its connections, and frees the rest in steps.
    run_until(&mut event_loop, || HEAP.allocated() < idle + SIZE / 2);
    assert_eq!(server.connections(), CONNECTIONS);
}
