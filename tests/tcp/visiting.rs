//! Sessions that know their ids, and a server that visits them all.

use std::sync::mpsc;

use punctual::Context;
use punctual::net::{CloseReason, Connection, ConnectionId, Session, TcpClient};

use crate::common::*;
use crate::probe::*;
use crate::with;

struct Named {
    id: ConnectionId,
    log: Log<(&'static str, ConnectionId)>,
}

impl Session for Named {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.log.push(("open", conn.id()));
        conn.close();
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        self.log.push(("close", self.id));
    }
}

#[test]
fn a_session_is_made_with_the_id_that_its_connection_has() {
    let pool = pool(1);
    let mut event_loop = real_loop();
    let [served, connected] = [Log::new(), Log::new()];
    let server =
        listen().serve(&pool, with!(served => move |id| Named { id, log: served.clone() }));
    TcpClient::to(server.unwrap().local_addr()).connect(
        &mut event_loop,
        with!(connected => move |id| Named { id, log: connected.clone() }),
    );
    run_until(&mut event_loop, || served.len() == 2 && connected.len() == 2);
    for log in [served, connected] {
        let [("open", opened), ("close", closed)] = log.entries()[..] else { panic!() };
        assert_eq!(opened, closed);
    }
}

#[test]
fn timers_fire_between_the_visits_and_other_servers_sessions_are_left_out() {
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let other = listen().serve_local(&mut rig.event_loop, rig.probe.maker()).unwrap();
    let _peers = [connect(&rig.server), connect(&other), connect(&rig.server)];
    wait_until(|| {
        turn(&mut rig.event_loop);
        rig.probe.count("open") == 4
    });
    let log = Log::new();
    rig.server.for_each_session(with!(log => move |_: &mut Probe, conn| {
        log.push("visit");
        let now = conn.context().now();
        conn.context().run_at(now, log.record("timer"));
    }));
    turns(&mut rig.event_loop, 2);
    assert_eq!(log.entries(), ["visit", "timer"].repeat(3));
}

#[test]
fn each_session_is_visited_once_though_it_keeps_moving() {
    struct Restless(Vec<punctual::Handle>);

    impl Session for Restless {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            self.on_arrive(conn);
            conn.send(b"!");
        }

        fn on_arrive(&mut self, conn: &mut Connection<'_>) {
            conn.run_after(MS / 10, |this: &mut Self, conn| {
                this.0.reverse();
                conn.move_to::<Self>(&this.0[0]);
            });
        }

        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            data.len()
        }
    }

    let pool = pool(2);
    let loops = pool.handles().to_vec();
    let server = listen().serve(&pool, move || Restless(loops.clone())).unwrap();
    let peers = [(); 20].map(|()| connect(&server));
    for peer in &peers {
        peer.peek(&mut [0]).unwrap();
    }
    for _ in 0..50 {
        let (visited, visits) = mpsc::channel();
        server.for_each_session(move |_: &mut Restless, conn| visited.send(conn.id()).unwrap());
        let mut ids: Vec<_> = (0..20).map(|_| visits.recv_timeout(PATIENCE).unwrap()).collect();
        assert_eq!(visits.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected));
        ids.sort();
        ids.dedup();
        assert_eq!(ids.len(), 20);
    }
}
