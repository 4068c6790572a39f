//! Figures for a dashboard.

use std::time::Duration;

use punctual::diagnose::Diagnostics;
use punctual::{EventLoop, Histogram};

use crate::common::*;

fn fire_late_by(event_loop: &mut EventLoop, lateness: Duration, count: usize) {
    let due = event_loop.now() - lateness;
    for _ in 0..count {
        event_loop.run_at(due, |_| ());
    }
    turn(event_loop);
}

#[test]
fn a_window_leaves_out_what_came_before_it_and_loops_add_up() {
    let mut loops = [virtual_loop(), virtual_loop()];
    let whole =
        |loops: &[EventLoop]| loops.iter().map(|it| it.handle().lateness()).sum::<Histogram>();
    fire_late_by(&mut loops[0], SECOND, 1_000);
    let before = whole(&loops);
    fire_late_by(&mut loops[0], 10 * US, 80);
    fire_late_by(&mut loops[1], MS, 20);

    let window = whole(&loops).since(&before);
    let is_about = |found: Duration, exact: Duration| (exact..exact.mul_f64(1.07)).contains(&found);
    let summary = window.summary();
    assert!(
        summary.count == 100
            && is_about(summary.p50, 10 * US)
            && is_about(summary.p90, MS)
            && is_about(summary.max, MS)
    );
    assert_eq!([9 * US, 11 * US, 2 * MS].map(|it| window.count_within(it)), [0, 80, 100]);
    assert_eq!((window.total(), whole(&loops).summary().max), (800 * US + 20 * MS, SECOND));
    assert_eq!(before.since(&before), Histogram::default());
}

#[test]
fn time_is_counted_by_kind_of_work_if_that_is_asked_for() {
    assert_eq!(real_loop().handle().stats().time, None);
    let mut event_loop = options().diagnostics(Diagnostics::default()).build().unwrap();
    let handle = event_loop.handle();
    let (near, _far) = ready_pair();
    let time = || handle.stats().time.unwrap();
    let pause = |ms| std::thread::sleep(ms * MS);

    event_loop.defer(move |_| pause(2));
    turn(&mut event_loop);
    assert!(time().deferred >= 2 * MS && (time().io + time().timers + time().tasks).is_zero());
    handle.post(move |_| pause(3)).unwrap();
    event_loop.run_after(Duration::ZERO, move |_| pause(4));
    event_loop.watch(near, punctual::Interest::READ.oneshot(), move |_, _, _| pause(5)).unwrap();
    run_until(&mut event_loop, || time().io >= 5 * MS && !time().sleeping.is_zero());
    assert!(time().tasks >= 3 * MS && time().timers >= 4 * MS);
}

#[cfg(feature = "sim")]
mod servers {
    use std::io;

    use punctual::Pool;
    use punctual::net::{
        Connection, Peer, Session, TcpClient, TcpServer, UdpServer, UdpSession, UdpSocket,
    };
    use punctual::sim::Simulation;

    use super::*;

    /// Sends this much, and moves to that loop. It reads only if it sends.
    struct Talker(usize, Option<punctual::Handle>);

    impl Session for Talker {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            conn.send(&vec![0; self.0]);
            match &self.1 {
                Some(to) => conn.move_to::<Self>(to),
                None => conn.pause_reading(),
            }
        }

        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            data.len()
        }
    }

    #[test]
    fn a_tcp_server_counts_connections_bytes_queues_and_closes_over_its_loops() -> io::Result<()> {
        let mut sim = Simulation::new(1);
        let host = sim.host("server").start(|_| Pool::new(2))?;
        let loops = sim.loops(host);
        let server = sim
            .call(host, |_| TcpServer::bind("0.0.0.0:80"))??
            .max_connections(2)
            .send_buffer_size(1_000);
        let target = loops[2].clone();
        let server = server.serve(&loops[1], move || Talker(10_000, Some(target.clone())))?;
        let client = TcpClient::to("server:80").recv_buffer_size(500);
        let clients = sim.host("clients").start(move |cx| {
            Ok([(); 3].map(|()| client.clone().connect(cx, || Talker(7, None))))
        })?;
        sim.run_for(SECOND)?;
        let stats = server.stats();
        assert_eq!(
            (stats.connections, stats.accepted, stats.refused, stats.bytes_received),
            (2, 2, 1, 14)
        );
        assert!(
            stats.queued_bytes >= 17_000 && stats.queued_bytes as u64 + stats.bytes_sent == 20_000,
            "{stats:?}"
        );

        sim.run_for(200 * SECOND)?;
        let stats = server.stats();
        assert_eq!((stats.connections, stats.queued_bytes, sim.is_running(clients)), (0, 0, true));
        assert!(stats.closes.iter().eq([("send_timeout", 2)]), "{stats:?}");
        Ok(())
    }

    #[test]
    fn a_udp_server_counts_bytes_queues_and_closes() -> io::Result<()> {
        struct Tenfold;

        impl UdpSession for Tenfold {
            fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
                for _ in 0..10 {
                    peer.send(data);
                }
            }
        }

        let mut sim = Simulation::new(1);
        sim.set_default_link(punctual::sim::Link::default().bandwidth(8_000));
        let host = sim.host("server").start(|_| Ok(()))?;
        let narrow = UdpSocket::builder().send_buffer_size(1);
        let server = sim.call(host, |cx| {
            UdpServer::bind("10.0.0.1:80")?.socket_options(narrow).serve_local(cx, || Tenfold)
        })??;
        let to = server.local_addr();
        sim.host("client")
            .start(move |cx| Ok(UdpSocket::bind(cx, "0.0.0.0:0")?.send(&[0; 100], to)))?;
        sim.run_until(SECOND, |_| server.stats().sent == 3)?;
        let stats = server.stats();
        assert_eq!((stats.bytes_received, stats.bytes_sent, stats.queued_bytes), (100, 300, 700));

        sim.run_until_idle(200 * SECOND)?;
        let stats = server.stats();
        assert!(
            (stats.bytes_sent, stats.queued_bytes) == (1_000, 0)
                && stats.closes.iter().eq([("idle_timeout", 1)])
        );
        Ok(())
    }
}

/// How long a loop with these options has spun, after twenty waits that `wait` has made.
fn spun(
    options: punctual::Builder,
    wait: impl Fn(&mut punctual::EventLoop),
) -> std::time::Duration {
    let mut event_loop = options.report_slow_callbacks(PATIENCE).build().unwrap();
    for _ in 0..20 {
        wait(&mut event_loop);
    }
    event_loop.handle().stats().time.unwrap().spinning
}

#[test]
fn the_loop_never_spins_for_slack_or_a_timeout_or_with_no_budget() {
    use punctual::{EventLoop, Precision};

    let timer = |event_loop: &mut EventLoop| run_for(event_loop, MS);
    let timeout = |event_loop: &mut EventLoop| {
        event_loop.timer().timeout_after(MS, |cx| cx.stop());
        event_loop.run().unwrap();
    };
    let exact = || options().precision(Precision::Exact);
    // A machine that is slow to wake a thread may need no spin for the first few.
    wait_until(|| !spun(options(), timer).is_zero() || !spun(exact(), timer).is_zero());

    assert!(spun(exact().spin_budget(0.0), timer).is_zero());
    assert!(spun(options().precision(Precision::Within(US)), timer).is_zero());
    assert!(spun(exact(), timeout).is_zero());
    #[cfg(feature = "task")]
    {
        let limited = || async { punctual::task::timeout(MS, std::future::pending::<()>()).await };
        assert!(spun(exact(), |it| assert!(it.block_on(limited()).unwrap().is_err())).is_zero());
    }
}
