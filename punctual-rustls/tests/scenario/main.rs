//! A whole system in simulation, amid faults: servers, clients, moves, TLS, pacers and futures.
//!
//! For each seed it checks that nothing accepted is lost, no timer is early, each session closes once,
//! the system recovers, and nothing leaks. `SEEDS=1000..5000` chooses the seeds.

mod clients;
#[path = "../common/configs.rs"]
mod configs;
mod faults;
mod ledger;
mod media;
#[path = "../common/seeds.rs"]
mod seeds;
mod server;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io;
use std::time::Duration;

use punctual::sim::{Host, Simulation, for_seeds};

use crate::clients::Client;
use crate::ledger::Ledger;
use crate::server::Servers;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// Longer than any of TCP's own timeouts.
const HOUR: Duration = Duration::from_secs(3_600);
/// A thread keeps a few spare buffers from one simulation to the next.
const SPARES: isize = 4;

struct Counting;

thread_local! {
    static BLOCKS: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        BLOCKS.set(BLOCKS.get() + 1);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        BLOCKS.set(BLOCKS.get() + 1);
        // SAFETY: likewise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BLOCKS.set(BLOCKS.get() - 1);
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn scenario(sim: &mut Simulation) -> io::Result<()> {
    let ledger = Ledger::new(sim.seed());
    sim.set_default_link(faults::any_link(&ledger));
    let server = sim.host("server").start(Servers::main(&ledger))?;
    let mut hosts: Vec<Host> = vec![server];
    for number in 0..ledger.pick(1..4) {
        hosts.push(sim.host(format!("client-{number}")).start(Client::main(&ledger))?);
    }

    faults::cause_some(sim, &ledger, &hosts)?;
    faults::end_all(sim, &ledger, &hosts)?;

    // However it was left, each client gets a whole exchange through again.
    let clients: Vec<_> =
        hosts[1..].iter().map(|&it| sim.call(it, Client::of)).collect::<Result<_, _>>()?;
    clients.iter().for_each(|it| it.has_exchanged.set(false));
    sim.run_until(HOUR, |_| clients.iter().all(|it| it.has_exchanged.get()))?;
    drop(clients);

    hosts[1..].iter().try_for_each(|&host| sim.call(host, Client::stop))?;
    sim.call(server, |cx| Servers::stop(cx, 10 * SECOND))?;
    sim.run_until_idle(HOUR)?;
    assert_eq!(sim.open_sockets(), 0);
    for handle in hosts.iter().flat_map(|&host| sim.loops(host)) {
        let stats = handle.stats();
        assert_eq!(
            (stats.watches, stats.timers, stats.queued_tasks),
            (0, 0, 0),
            "on {}",
            handle.name()
        );
    }
    ledger.check();
    Ok(())
}

fn digest_of(seed: u64) -> u64 {
    let mut digest = 0;
    for_seeds([seed], |sim| scenario(sim).map(|()| digest = sim.digest()));
    digest
}

#[test]
fn every_seed_keeps_the_promises() {
    // What is made once for the process, or for the thread, is not a leak.
    (0..8).for_each(|seed| _ = digest_of(seed));
    let blocks = BLOCKS.get();
    for seed in seeds::seeds(0..100) {
        let digest = digest_of(seed);
        assert!(
            BLOCKS.get() <= blocks + SPARES,
            "{} blocks have leaked, by seed {seed}",
            BLOCKS.get() - blocks
        );
        assert!(seed % 16 > 0 || digest_of(seed) == digest, "seed {seed} gave two different runs");
    }
}
