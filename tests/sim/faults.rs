//! Faults on command.

use punctual::net::{Ecn, TcpClient, UdpSocket};
use punctual::sim::{Link, Simulation};
use punctual::{BlockingPool, Pool};

use crate::common::*;
use crate::rig::*;
use crate::with;

#[test]
fn a_partition_loses_datagrams_even_those_on_their_way() {
    let mut sim = Simulation::new(1);
    let rig = UdpPair::new(&mut sim, UdpSocket::builder());
    rig.send(&mut sim, 1, 4, Ecn::NotEct);
    sim.run_for(MS / 2).unwrap();
    sim.partition(rig.sender, rig.receiver);
    rig.send(&mut sim, 2, 4, Ecn::NotEct);
    sim.run_for(SECOND).unwrap();
    sim.heal(rig.receiver, rig.sender);
    rig.send(&mut sim, 1, 4, Ecn::NotEct);
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(rig.numbers(), [0]);
    assert_eq!(sim.trace().matches("UDP 4 B lost: partition").count(), 3);
}

#[test]
fn a_stream_outlives_a_short_partition_and_times_out_in_a_long_one() {
    let mut sim = Simulation::new(1);
    let (server, client) = connected(&mut sim);
    sim.partition(server.host, client.host);
    client.conn(&mut sim, |conn| conn.send(b"late"));
    sim.run_for(10 * SECOND).unwrap();
    sim.heal(server.host, client.host);
    assert_eq!(server.saw.received(), b"");
    sim.run_for(10 * SECOND).unwrap();
    assert_eq!(server.saw.received(), b"late");

    sim.partition(server.host, client.host);
    client.conn(&mut sim, |conn| conn.send(b"never"));
    sim.run_until_idle(HOUR).unwrap();
    let (at, why) = client.saw.last();
    assert!(why == "TimedOut" && (900..1_000).contains(&at.as_secs()), "{why} at {at:?}");
    assert_eq!(server.saw.names(), ["open", "TimedOut"]);
}

#[test]
fn keep_alive_finds_a_peer_that_has_gone_and_leaves_one_that_has_not() {
    let mut sim = Simulation::new(1);
    let server =
        Endpoint::serve(&mut sim, |it| it.keepalive(10 * SECOND).keepalive_probes(SECOND, 3));
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    sim.run_for(95 * SECOND).unwrap();
    sim.crash(client.host);
    sim.run_until_idle(HOUR).unwrap();
    let (at, why) = server.saw.last();
    assert_eq!((at.as_secs(), &*why), (103, "TimedOut"));
}

#[test]
fn held_packets_arrive_together_and_in_order_when_they_are_released() {
    let mut sim = Simulation::new(1);
    let rig = UdpPair::new(&mut sim, UdpSocket::builder());
    sim.hold(rig.sender, rig.receiver);
    rig.send(&mut sim, 20, 4, Ecn::NotEct);
    sim.run_for(SECOND).unwrap();
    sim.release(rig.sender, rig.receiver);
    sim.run_until_idle(HOUR).unwrap();
    assert!(
        rig.heard.entries().iter().map(|it| (it.at, it.number)).eq((0..20).map(|it| (SECOND, it)))
    );
}

#[test]
fn a_reset_reaches_both_ends_and_a_client_connects_again() {
    let mut sim = Simulation::new(1);
    let server = Endpoint::serve(&mut sim, |it| it);
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER).reconnect(SECOND, SECOND));
    sim.run_for(SECOND).unwrap();
    sim.reset(server.host, client.host);
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!([server, client].map(|it| it.saw.names()), [["open", "ConnectionReset", "open"]; 2]);
}

#[test]
fn a_stalled_loop_is_late_by_the_stall_and_is_avoided_but_has_no_false_timeout() {
    let mut sim = Simulation::new(1);
    let fired = Log::new();
    let server = Endpoint::serve(&mut sim, |it| it.receive_timeout(SECOND));
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    let start = sim.now();
    let pool = sim.call(server.host, |_| Pool::new(2)).unwrap().unwrap();
    sim.run_for(10 * MS).unwrap();
    for handle in &sim.loops(server.host) {
        let name = handle.name().to_owned();
        handle
            .run_after(MS, with!(fired => move |cx| fired.push((name, cx.now() - start))))
            .unwrap();
    }
    for (handle, seconds) in sim.loops(server.host).iter().zip([5, 4]) {
        sim.stall(handle, seconds * SECOND).unwrap();
    }
    client.conn(&mut sim, |conn| conn.send(b"in time"));
    sim.run_for(SECOND).unwrap();
    for _ in 0..5 {
        let picked = sim.call(client.host, |_| pool.pick().name().to_owned()).unwrap();
        assert_eq!(picked, "punctual-1");
    }

    sim.run_for(4 * SECOND + MS).unwrap();
    let times = [("punctual-1", 11), ("punctual-0", 4_010), ("server", 5_010)];
    assert_eq!(fired.entries(), times.map(|(name, ms)| (name.to_owned(), ms * MS)));
    assert_eq!(
        (server.saw.names(), server.saw.received()),
        (vec!["open".into()], b"in time".into())
    );
}

#[test]
fn a_crash_is_silent_and_the_restarted_host_resets_what_it_does_not_know() {
    let mut sim = Simulation::new(1);
    let (server, client) = connected(&mut sim);
    server.conn(&mut sim, |conn| conn.send(b"on its way"));
    sim.crash(server.host);
    sim.run_for(60 * SECOND).unwrap();
    assert_eq!([&server, &client].map(|it| it.saw.names()), [["open"]; 2]);
    assert_eq!((client.saw.received(), sim.is_running(server.host)), (b"on its way".into(), false));

    sim.restart(server.host).unwrap();
    client.conn(&mut sim, |conn| conn.send(b"anyone?"));
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(client.saw.names(), ["open", "ConnectionReset"]);
    assert_eq!(sim.open_sockets(), 1);
}

#[test]
fn a_crash_drops_all_that_a_host_had_to_do_and_runs_none_of_it() {
    let mut sim = Simulation::new(1);
    let log = Log::new();
    let main = with!(log => move |cx: &mut punctual::Context| {
        let callback = || with!(log => {
            let held = log.on_drop("dropped");
            move |_: &mut punctual::Context| {
                held.keep();
                log.push("ran");
            }
        });
        let pool = Pool::new(1)?;
        let held = log.on_drop("dropped");
        pool.pick().post(callback())?;
        cx.run_after(MS, callback());
        cx.on_shutdown(callback());
        cx.defer(callback());
        let then = with!(log => move |_: &mut _, _| log.push("ran"));
        BlockingPool::shared().run(cx, move || held.keep(), then);
        Ok(pool)
    });
    let host = sim.host("doomed").start(main).unwrap();
    sim.crash(host);
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(log.entries(), ["dropped"; 5]);
}

#[test]
fn a_look_up_fails_until_it_is_restored() {
    let mut sim = simulation(1, Link::default());
    let _server = Endpoint::serve(&mut sim, |it| it);
    sim.fail_look_ups("server");
    let client =
        Endpoint::connect(&mut sim, TcpClient::to("SERVER:7000").reconnect(SECOND, SECOND));
    sim.run_for(SECOND / 2).unwrap();
    sim.restore_look_ups("server");
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(client.saw.names(), ["Other", "open"]);
}
