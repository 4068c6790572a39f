//! Runs one round: starts every actor at once, ends the round in one of two ways, and checks the accounts.

use std::thread;
use std::time::{Duration, Instant};

use fastrand::Rng;
use punctual::net::{TcpServer, UdpServer};
use punctual::{EventLoop, Handle, LoopGroup, Pool};

use crate::connections::{self, Streams};
use crate::ledger::{Fact, Ledger};
use crate::round::{PATIENCE, Round, millis};
use crate::{counting, media, process, recorder, roaming, tasks, timers, websockets};

pub(crate) fn pool(reports: &Ledger) -> Pool {
    let options = EventLoop::builder().task_limit(500).diagnostics(recorder::diagnostics(reports));
    Pool::builder().size(3).loop_options(options).build().unwrap()
}

/// Ends with the servers shut down, and the loops running with nothing left on them.
pub(crate) fn run_to_rest(pool: &Pool, reports: &Ledger, random: &mut Rng) -> Ledger {
    let panics = || pool.handles().iter().map(|handle| handle.stats().panics).sum::<u64>();
    let panics_before = panics();
    let grace = millis(random, 0..200);
    let (ledger, streams) = run(pool.into(), reports, random, |servers| {
        for server in servers {
            server.shutdown(grace);
        }
        for server in servers {
            server.wait().unwrap();
        }
    });
    wait_for_rest(pool);
    assert_accounted(&ledger, &streams);
    assert_eq!((ledger.count(Fact::TimerDropped), ledger.count(Fact::FutureDropped)), (0, 0));
    ledger.assert_balanced(Fact::PacketAccepted, &[Fact::PacketPaced]);
    assert_eq!(panics() - panics_before, ledger.count(Fact::Panicked));
    ledger
}

/// Ends with one loop stopped and then the pool dropped, while every actor is still at work.
pub(crate) fn run_and_shut_down(pool: Pool, reports: &Ledger, random: &mut Rng) -> Ledger {
    let first = random.usize(..pool.handles().len());
    let gap = millis(random, 0..100);
    let (ledger, streams) = run((&pool).into(), reports, random, |_| {
        pool.handles()[first].stop();
        thread::sleep(gap);
        pool.shutdown().unwrap();
    });
    assert_accounted(&ledger, &streams);
    ledger
}

/// Runs the actors for about a second, and then calls `stop` with the TCP servers.
fn run(
    loops: LoopGroup,
    reports: &Ledger,
    random: &mut Rng,
    stop: impl FnOnce(&[&TcpServer]),
) -> (Ledger, Streams) {
    let round = &Round::new(loops, reports.clone());
    let streams = Streams::default();
    let servers = &[false, true].map(|is_tls| connections::serve(round, &streams, is_tls));
    let websocket_server = &websockets::serve(round);
    let counting_server = counting::serve(round, UdpServer::bind("127.0.0.1:0").unwrap(), false);
    let keyed_server = roaming::serve(round);
    let (publisher, udp_server) = media::start(round, random);
    timers::start_churn(round, random);
    thread::scope(|scope| {
        for actor in [
            tasks::flood,
            tasks::flood,
            timers::arm_remotely,
            process::hog_descriptors,
            recorder::inspect,
        ] {
            let random = random.fork();
            scope.spawn(move || actor(round, random));
        }
        for is_tls in [false, true].repeat(5) {
            let server = &servers[usize::from(is_tls)];
            let random = random.fork();
            let streams = &streams;
            scope.spawn(move || connections::visit(round, server, is_tls, streams, random));
        }
        for _ in 0..2 {
            let server = keyed_server.local_addr();
            let random = random.fork();
            scope.spawn(move || roaming::visit(round, server, random));
        }
        for _ in 0..2 {
            let server = counting_server.local_addr();
            let random = random.fork();
            scope.spawn(move || counting::visit(round, server, random));
        }
        for _ in 0..2 {
            let server = websocket_server.local_addr().as_ip().unwrap();
            let random = random.fork();
            scope.spawn(move || websockets::visit(round, server, random));
        }
        scope.spawn(move || media::publish(round, publisher));
        thread::sleep(millis(random, 200..1_200));
        round.end(|| stop(&[&servers[0], &servers[1], websocket_server]));
    });
    udp_server.shutdown();
    keyed_server.shutdown();
    counting_server.shutdown();
    round.ledger.note_many(Fact::DatagramForwarded, counting_server.stats().forwarded as usize);
    assert_eq!(reports.count(Fact::StuckCallbackNamed), round.ledger.count(Fact::CallbackStuck));
    (round.ledger.clone(), streams)
}

fn wait_for_rest(pool: &Pool) {
    let start = Instant::now();
    // The loops must look empty twice in a row, because one may be about to take a task from another.
    let mut calm_checks = 0;
    while calm_checks < 2 {
        thread::sleep(Duration::from_millis(10));
        let ask = |handle: &Handle| handle.call(|cx| cx.handle().stats()).unwrap();
        let stats: Vec<_> = pool.handles().iter().map(ask).collect();
        let is_calm = stats.iter().all(|stats| stats.timers + stats.watches == 0);
        calm_checks = if is_calm { calm_checks + 1 } else { 0 };
        assert!(start.elapsed() < PATIENCE, "the loops never came to rest: {stats:?}");
    }
}

fn assert_accounted(ledger: &Ledger, streams: &Streams) {
    use Fact::*;
    ledger.assert_balanced(TaskAccepted, &[TaskRan]);
    ledger.assert_balanced(FutureSpawned, &[FutureFinished, FutureDropped]);
    ledger.assert_balanced(TimerArmed, &[TimerFired, TimerCancelled, TimerDropped]);
    ledger.assert_balanced(SessionMade, &[ConnectionClosed, ClosedUnopened]);
    ledger.assert_balanced(ConnectionOpened, &[ConnectionClosed]);
    ledger.assert_balanced(ItemDelivered, &[PacketPaced, PacketDropped]);
    ledger.assert_balanced(PeerOpened, &[PeerClosed]);
    ledger.assert_balanced(WebSocketMade, &[WebSocketClosed]);
    streams.assert_accounted(ledger);
}
