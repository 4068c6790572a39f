//! Nothing of the real machine or process reaches a simulation.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use punctual::sim::{Host, Simulation};
use punctual::{HostLocal, Pool};

use crate::rig::*;

#[test]
fn a_pool_forgets_its_picks_in_simulated_time_even_when_the_test_itself_picks() {
    let mut sim = Simulation::new(1);
    let host = sim.host("a").start(|_| Ok(())).unwrap();
    let pool = sim.call(host, |_| Pool::new(2)).unwrap().unwrap();
    for _ in 0..4 {
        sim.run_for(HOUR).unwrap();
        assert_eq!([pool.pick().name(), pool.pick().name()], ["punctual-0", "punctual-1"]);
        assert_eq!(pool.pick().name(), "punctual-0");
    }
}

#[test]
fn a_host_has_two_processors_even_on_a_thread_that_has_one() {
    let count = || {
        let mut sim = Simulation::new(1);
        let host = sim.host("a").start(|_| Ok(())).unwrap();
        let count = sim.call(host, |_| punctual::available_parallelism()).unwrap().unwrap();
        let pool = sim.call(host, |_| Pool::builder().build()).unwrap().unwrap();
        assert_eq!((count.get(), pool.handles().len()), (2, 2));
    };
    // Not every system can pin a thread. One that a pinned thread starts has its one processor.
    match Pool::builder().size(1).pinned().build() {
        Ok(pool) => pool.pick().call(move |_| std::thread::spawn(count)).unwrap().join().unwrap(),
        Err(_) => count(),
    }
}

#[test]
fn each_run_of_each_hosts_program_has_its_own_host_locals() {
    static COUNT: HostLocal<AtomicU32> = HostLocal::new(AtomicU32::default);
    let next = || COUNT.get().fetch_add(1, Relaxed);
    let next_on = |sim: &mut Simulation, host: Host| sim.call(host, |_| next()).unwrap();

    for run in 0..2 {
        assert_eq!(next(), run);
        let mut sim = Simulation::new(1);
        let [a, b] = ["a", "b"].map(|name| sim.host(name).start(|_| Ok(())).unwrap());
        assert_eq!([a, a, b, a].map(|host| next_on(&mut sim, host)), [0, 1, 0, 2]);

        sim.restart(a).unwrap();
        assert_eq!([a, b].map(|host| next_on(&mut sim, host)), [0, 1]);

        sim.call(b, |cx| cx.stop()).unwrap();
        sim.run_until_idle(HOUR).unwrap();
        sim.restart(b).unwrap();
        assert_eq!([a, b].map(|host| next_on(&mut sim, host)), [1, 0]);
    }
}
