//! A timeout does not elapse if what it waits for arrived while the loop was stalled.

use std::time::Duration;

use crate::common::*;
use crate::rig::*;
use crate::with;

#[test]
fn input_that_came_during_a_stall_beats_the_timeouts() {
    let mut sim = without_latency();
    let (server, client) = connected(&mut sim);
    server.conn(&mut sim, |conn| conn.set_idle_timeout(20 * MS));
    sim.run_for(MS).unwrap();
    sim.stall(&sim.loops(server.host)[0], 49 * MS).unwrap();
    client.conn(&mut sim, |conn| conn.send(b"x"));
    sim.run_until_idle(HOUR).unwrap();
    server.saw.assert_events(&[(Duration::ZERO, "open"), (rounded_up(70 * MS), "IdleTimeout")]);
    assert_eq!(server.saw.pieces.entries(), [(50 * MS, b"x".to_vec())]);
}

#[test]
fn a_timer_does_not_wait_for_timeouts_that_expire_before_it() {
    let mut sim = without_latency();
    let was_open = Log::new();
    let (server, _client) = connected(&mut sim);
    server.conn(&mut sim, |conn| {
        conn.set_idle_timeout(MS);
        let id = conn.id();
        let check =
            with!(was_open => move |cx: &mut _| was_open.push(id.with(cx, |it| it.send(b""))));
        conn.context().run_after(10 * MS, check);
    });
    sim.run_for(US).unwrap();
    sim.stall(&sim.loops(server.host)[0], 10 * MS - US).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    server.saw.assert_events(&[(Duration::ZERO, "open"), (10 * MS, "IdleTimeout")]);
    assert_eq!(was_open.entries(), [Some(true)]);
}

#[cfg(feature = "task")]
mod futures {
    use futures_lite::AsyncReadExt;
    use punctual::net::TcpClient;
    use punctual::task::{self, TcpListener};

    use super::*;

    #[test]
    fn even_behind_a_backlog_of_tasks() {
        let mut sim = without_latency();
        let host = sim.host("a").start(|_| Ok(())).unwrap();
        let handle = sim.loops(host).remove(0);
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let waiting = sim.call(host, |cx| cx.spawn(task::timeout(20 * MS, receiver))).unwrap();
        sim.run_for(MS).unwrap();
        sim.stall(&handle, 29 * MS).unwrap();
        for _ in 0..9_000 {
            handle.post(|_| ()).unwrap();
        }
        handle.post(|_| _ = sender.send(())).unwrap();
        assert_eq!(sim.block_on(host, HOUR, waiting).unwrap().unwrap(), Ok(Ok(())));
        assert_eq!(sim.elapsed(), 30 * MS);
    }

    #[test]
    fn even_if_it_takes_many_polls_to_read() {
        let mut sim = without_latency();
        let host = sim.host("server").start(|_| Ok(())).unwrap();
        let listener = sim.call(host, |_| TcpListener::bind(SERVER)).unwrap().unwrap();
        let far = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
        let accept = async move { listener.accept().await };
        let mut near = sim.block_on(host, HOUR, accept).unwrap().unwrap().0;
        let read = async move {
            for _ in 0..1_000 {
                near.read_exact(&mut [0]).await.unwrap();
            }
        };
        let waiting = sim.call(host, |cx| cx.spawn(task::timeout(20 * MS, read))).unwrap();
        sim.run_for(MS).unwrap();
        sim.stall(&sim.loops(host)[0], SECOND - MS).unwrap();
        far.conn(&mut sim, |conn| conn.send(&[0; 1_000]));
        assert_eq!(sim.block_on(host, HOUR, waiting).unwrap().unwrap(), Ok(()));
        assert_eq!(sim.elapsed(), SECOND);
    }
}
