//! Hosts: their addresses, names, loops and blocking jobs.

use std::io::ErrorKind;
use std::net::{IpAddr, Ipv6Addr};

use punctual::net::{TcpClient, TcpServer};
use punctual::sim::{Link, Simulation, for_seeds};
use punctual::{BlockingPool, Pool};

use crate::common::*;
use crate::rig::*;
use crate::with;

#[test]
fn a_host_binds_only_its_own_addresses_and_has_its_own_loopback() {
    let mut sim = Simulation::new(1);
    let [a, b] =
        ["a", "b"].map(|it| sim.host(it).start(|_| TcpServer::bind("127.0.0.1:80")).unwrap());
    assert_eq!([a, b].map(|it| sim.address(it).to_string()), ["10.0.0.1", "10.0.0.2"]);
    let error = sim.call(a, |_| TcpServer::bind("10.0.0.2:80")).unwrap().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::AddrNotAvailable);

    let mut add =
        |name, ip: [u8; 4]| sim.host(name).address(ip).start(|_| Ok(())).unwrap_err().kind();
    assert_eq!(add("A", [10, 9, 9, 9]), ErrorKind::AlreadyExists);
    for name in ["", "localhost", "c:80", "10.0.0.9"] {
        assert_eq!(add(name, [10, 9, 9, 9]), ErrorKind::InvalidInput);
    }
    assert_eq!(add("c", [10, 0, 0, 2]), ErrorKind::AddrInUse);
    assert_eq!(add("c", [127, 0, 0, 2]), ErrorKind::InvalidInput);
}

#[test]
fn a_host_that_fails_to_start_leaves_its_name_and_address_free() {
    let mut sim = Simulation::new(1);
    let mut start =
        |bound| sim.host("a").address([10, 1, 1, 1]).start(move |_| TcpServer::bind(bound));
    assert_eq!(start("10.2.2.2:80").unwrap_err().kind(), ErrorKind::AddrNotAvailable);
    start("10.1.1.1:80").unwrap();
    assert_eq!(sim.open_sockets(), 1);
}

#[test]
fn a_name_with_two_hosts_has_the_second_tried_after_the_firsts_head_start() {
    let mut sim = simulation(1, Link::default().latency(10 * MS));
    let saw = Observer::new(&sim);
    let ip = |last| IpAddr::from(Ipv6Addr::new(0xfd00, 0, 0, 0, 0, 0, 0, last));
    let serve = with!(saw => move |cx: &mut _| {
        TcpServer::bind("[::]:80")?.serve_local(cx, with!(saw => move || saw.clone()))
    });
    let dead = sim.host("a").alias("www").address(ip(1)).start(serve.clone()).unwrap();
    sim.host("b").alias("www").start(serve).unwrap();
    sim.crash(dead);
    let connect = with!(saw => move |cx: &mut _| {
        Ok(TcpClient::to("www:80").connect(cx, with!(saw => move || saw.clone())))
    });
    sim.host("client").address(ip(3)).address([10, 0, 0, 3]).start(connect).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    assert!(
        saw.events.entries().iter().map(|(at, _)| at.as_millis() / 10).eq([27, 28]),
        "{}",
        sim.trace()
    );
}

#[test]
fn a_pool_is_more_loops_of_its_host_which_end_with_it_or_with_the_program() {
    let mut sim = Simulation::new(1);
    let log = Log::new();
    let host = sim.host("main").start(|_| Pool::builder().name("kept").build()).unwrap();
    let dropped = |_: &mut _| {
        let pool = Pool::new(1).unwrap();
        pool.pick().post(log.record("task")).unwrap();
        drop(pool);
        log.entries()
    };
    assert_eq!(sim.call(host, dropped).unwrap(), ["task"]);
    let loops = sim.loops(host);
    assert!(loops.iter().map(|it| it.name()).eq(["main", "kept-0", "kept-1"]));

    loops[2].post(with!(log => move |cx| cx.on_shutdown(log.record("hook")))).unwrap();
    loops[0].run_after(SECOND, |cx| cx.stop()).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    assert!(!sim.is_running(host) && loops.iter().all(|it| it.is_closed()));
    assert_eq!(log.entries(), ["task", "hook"]);
    assert_eq!(sim.call(host, |_| ()).unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_program_that_has_ended_closes_its_connections_and_refuses_new_ones() {
    let mut sim = Simulation::new(1);
    let server = Endpoint::serve(&mut sim, |it| it);
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER).reconnect(SECOND, SECOND));
    sim.loops(server.host)[0].run_after(SECOND, |cx| cx.stop()).unwrap();
    sim.run_for(2 * SECOND + 100 * MS).unwrap();
    assert_eq!(server.saw.names(), ["open", "Shutdown"]);
    assert_eq!(client.saw.names(), ["open", "PeerClosed", "ConnectionRefused"]);
}

#[test]
fn blocking_jobs_keep_their_pools_order_and_limit_on_the_simulations_thread() {
    for_seeds(0..20, |sim| {
        let host = sim.host("worker").start(|_| Ok(()))?;
        let log = Log::new();
        let pool = BlockingPool::new(1, 3)?;
        let thread = std::thread::current().id();
        for number in 0..5 {
            let work = move || (std::thread::current().id() == thread).then_some(number);
            sim.call(host, |cx| {
                pool.run(cx, work, with!(log => move |_, it| log.push(it.map_err(|it| it.kind()))))
            })?;
        }
        sim.run_until_idle(HOUR)?;
        assert_eq!(
            log.entries(),
            [Err(ErrorKind::WouldBlock), Ok(Some(0)), Ok(Some(1)), Ok(Some(2)), Ok(Some(3))]
        );
        Ok(())
    });
}

#[test]
fn a_loop_that_never_waits_lets_time_pass_and_still_fires_on_time() {
    let mut sim = Simulation::new(1);
    let fired = Log::new();
    let due = sim.now() + 5 * MS + US / 1_000;
    let main = with!(fired => move |cx: &mut punctual::Context| {
        cx.run_every(std::time::Duration::ZERO, |_, _| ());
        Ok(cx.run_at(due, with!(fired => move |cx| fired.push(cx.now()))))
    });
    sim.host("busy").start(main).unwrap();
    sim.run_for(10 * MS).unwrap();
    assert_eq!(fired.entries(), [due]);
    assert_eq!(sim.trace().matches("busy: never waits").count(), 1);
}

#[cfg(feature = "pace")]
#[test]
fn a_pacers_gaps_reach_the_far_end_to_the_nanosecond() {
    use punctual::pace::{Pacer, Rate};

    let mut sim = Simulation::new(1);
    let UdpPair { sender, socket, heard, .. } =
        UdpPair::new(&mut sim, punctual::net::UdpSocket::builder());
    let to: std::net::SocketAddr = SERVER.parse().unwrap();
    let pace = |cx: &mut _| {
        let send = move |_: &mut _, packet: [u8; 125]| _ = socket.send(&packet, to);
        let pacer = Pacer::new(cx, Rate::bits_per_second(8_000_000), send);
        for _ in 0..100 {
            _ = pacer.send(cx, [0; 125]);
        }
        pacer
    };
    let _pacer = sim.call(sender, pace).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    assert!(heard.entries().iter().map(|it| it.at).eq((0..100).map(|it| MS + 125 * it * US)));
}
