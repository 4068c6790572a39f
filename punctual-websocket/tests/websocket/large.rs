//! Large messages, timers and the memory budget. `tests/memory.rs` has what they leave behind.

use std::time::Duration;

use punctual::net::{Connection, Session, TcpClient, TcpServer};
use punctual::sim::Simulation;
use punctual_websocket::{Message, WsAdapter, WsServer};

use crate::probe::Probe;
use crate::rig::{Rig, SECOND};
use crate::wire::*;

/// Offers the adapter a whole message at once, and leaves a timer due after each of its calls.
struct Interrupted {
    adapter: WsAdapter<Probe>,
    probe: Probe,
    awaited: usize,
}

impl Session for Interrupted {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        if data.len() < self.awaited {
            return 0;
        }
        self.awaited = 0;
        let used = self.adapter.on_data(conn, data);
        self.probe.note(used.to_string());
        conn.run_after(Duration::ZERO, |this: &mut Self, _| this.probe.note("timer"));
        used
    }
}

struct Talker(Vec<u8>);

impl Session for Talker {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.send(&self.0);
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

#[test]
fn timers_fire_after_every_32_kib_of_a_message_even_if_all_of_it_has_arrived() {
    let sent = "é".repeat(500_000);
    let stream = [REQUEST.as_bytes(), &text(&sent).masked()].concat();
    let (steps, probe) = (Probe::new(), Probe::new());
    let (noting, session, awaited) = (steps.clone(), probe.clone(), stream.len());
    let make = move || Interrupted {
        adapter: WsServer::new().accept(session.clone()),
        probe: noting.clone(),
        awaited,
    };
    let mut sim = Simulation::new(1);
    let host = sim.host("host").start(|_| Ok(())).unwrap();
    let start = |cx: &mut _| {
        TcpServer::bind("127.0.0.1:80").unwrap().serve_local(cx, make).unwrap();
        TcpClient::to("127.0.0.1:80").connect(cx, move || Talker(stream.clone()));
    };
    sim.call(host, start).unwrap();
    sim.run_for(SECOND).unwrap();

    assert!(probe.messages() == [Message::text(sent)]);
    assert!(steps.events().len() > 60);
    for step in steps.events().chunks(2) {
        assert!(step[0].parse::<usize>().unwrap() <= (32 << 10) + 14 && step[1] == "timer");
    }
}

#[test]
fn unfinished_messages_count_against_the_budget_and_finished_ones_do_not() {
    let mut rig = Rig::server_with(|tcp| tcp.memory_budget(4 << 20), WsServer::new(), Probe::new());
    let bytes = frame(FINAL | BINARY, pattern(1 << 20)).masked();
    let evicted = |rig: &Rig| rig.probe.events().iter().filter(|it| it.contains("budget")).count();
    // An announcement costs the peer nothing, so it must reserve little.
    for sent in [bytes.len(), 100] {
        for _ in 0..6 {
            rig.upgrade();
            rig.send_raw(&bytes[..sent]);
            rig.connect_another();
        }
    }
    assert_eq!((rig.probe.messages().len(), evicted(&rig)), (6, 0));
    for _ in 0..6 {
        rig.upgrade();
        rig.send_raw(&bytes[..bytes.len() - 1]);
        rig.connect_another();
    }
    assert!((3..=4).contains(&evicted(&rig)), "{}", evicted(&rig));
}
