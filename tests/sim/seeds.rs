//! One seed fixes a run, and a failure names it.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::panic::{self, AssertUnwindSafe};

use punctual::net::{Connection, ConnectionId, Session, TcpClient, TcpServer};
use punctual::sim::{Link, Simulation, for_seeds, note};
use punctual::{BlockingPool, PanicPolicy, Pool};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// A session that notes its loop in the trace, and the order of its host's connections in a hash
/// table.
struct Member {
    ids: Log<ConnectionId>,
}

impl Session for Member {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.ids.push(conn.id());
        let table: HashSet<_, BuildHasherDefault<DefaultHasher>> =
            self.ids.entries().into_iter().collect();
        note(format_args!("{table:?} on {}", conn.context().handle().name()));
        let sender = conn.sender();
        BlockingPool::shared().run(conn.context(), move || sender.close(), |_, _| ());
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

/// Returns the digest and the trace of a run with look-ups, placement, back-off, blocking jobs and
/// events that are ready together.
fn busy_run(seed: u64) -> (u64, String) {
    let mut sim = simulation(seed, Link::default());
    let ids = Log::new();
    let serve = move |_: &mut _| {
        let pool = Pool::new(3)?;
        TcpServer::bind("0.0.0.0:80")?
            .serve(&pool, with!(ids => move || Member { ids: ids.clone() }))?;
        Ok(pool)
    };
    sim.host("server").start(serve).unwrap();
    for number in 0..5 {
        let saw = Observer::new(&sim);
        let client = TcpClient::to("server:80").reconnect(100 * MS, 100 * MS);
        let main =
            move |cx: &mut _| Ok(client.clone().connect(cx, with!(saw => move || saw.clone())));
        sim.host(format!("client-{number}")).start(main).unwrap();
    }
    sim.run_for(SECOND).unwrap();
    (sim.digest(), sim.trace())
}

#[test]
fn a_seed_gives_the_same_run_in_any_process_and_other_seeds_give_others() {
    // First, so that this process has used some ids that the new one has not.
    let digests: BTreeSet<_> = (0..20).map(|seed| busy_run(seed).0).collect();
    assert_eq!(digests.len(), 20);
    let (digest, trace) = busy_run(7);
    assert!(digests.contains(&digest));
    match run_in_a_new_process(
        "seeds::a_seed_gives_the_same_run_in_any_process_and_other_seeds_give_others",
    ) {
        Some(printed) => assert!(printed.contains(&format!("{trace}{digest}"))),
        None => println!("{trace}{digest}"),
    }
}

#[test]
fn the_seed_picks_the_order_of_loops_that_are_ready_together() {
    let mut orders = BTreeSet::new();
    for_seeds(0..60, |sim| {
        let log = Log::new();
        for name in ["a", "b", "c"] {
            sim.host(name).start(with!(log => move |cx| Ok(cx.run_after(MS, log.record(name)))))?;
        }
        sim.run_until_idle(HOUR)?;
        orders.insert(log.entries());
        Ok(())
    });
    assert_eq!(orders.len(), 6);
}

#[test]
fn a_failure_gives_its_seed_and_the_end_of_its_trace() {
    let test = |sim: &mut Simulation| {
        let (server, _client) = connected(sim);
        let seed = sim.seed();
        let pool = sim.call(server.host, |_| Pool::new(1))??;
        pool.pick().run_after(SECOND, move |_| assert_ne!(seed, 4, "unlucky"))?;
        sim.run_until_idle(HOUR)
    };
    let payload = panic::catch_unwind(AssertUnwindSafe(|| for_seeds(0..9, test))).unwrap_err();
    let message = payload.downcast::<String>().unwrap();
    for part in [
        "failed with seed 4",
        "at 1.003s",
        "unlucky",
        "0.001000000  client:",
        " > server:7000  SYN arrived",
    ] {
        assert!(message.contains(part), "{message}");
    }
}

#[test]
fn a_test_of_containing_panics_can_have_them_caught() {
    let mut sim = Simulation::new(1);
    sim.set_panic_policy(PanicPolicy::Catch);
    let host = sim.host("a").start(|cx| Ok(cx.run_after(MS, |_| panic!("on purpose")))).unwrap();
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!(sim.loops(host)[0].stats().panics, 1);
}

/// The message with which `for_seeds` fails.
fn failure_of(test: impl FnMut(&mut Simulation) -> std::io::Result<()>) -> String {
    *panic::catch_unwind(AssertUnwindSafe(|| for_seeds([1], test))).unwrap_err().downcast().unwrap()
}

#[test]
fn a_panic_that_the_program_would_not_see_fails_the_run_and_names_its_host() {
    let mains: &[fn(&mut punctual::Context)] = &[
        |cx| BlockingPool::shared().run(cx, || panic!("unseen"), |_, _: std::io::Result<()>| ()),
        |cx| cx.on_shutdown(|_| panic!("unseen")),
        #[cfg(feature = "task")]
        |cx| {
            let handle: punctual::task::JoinHandle<()> = cx.spawn(async { panic!("unseen") });
            cx.storage().insert(handle);
        },
    ];
    for &main in mains {
        let message = failure_of(|sim| {
            sim.host("guilty").start(move |cx| {
                main(cx);
                Ok(())
            })?;
            sim.run_for(SECOND)
        });
        assert!(message.contains("unseen") && message.contains("guilty: panics"), "{message}");
    }
}

#[test]
fn a_host_of_another_simulation_is_refused() {
    let stranger = Simulation::new(1).host("a").start(|_| Ok(())).unwrap();
    let message = failure_of(|sim| {
        sim.host("a").start(|_| Ok(()))?;
        sim.crash(stranger);
        Ok(())
    });
    assert!(message.contains("Host(0) is of another simulation"), "{message}");
}
