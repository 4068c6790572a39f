//! What is done to the system.

use std::io;

use punctual::sim::{Host, Link, Simulation};

use crate::ledger::Ledger;
use crate::server::Servers;
use crate::{MS, SECOND};

pub(crate) fn any_link(ledger: &Ledger) -> Link {
    let share = || [0.0, 0.0, 0.01, 0.1][ledger.pick(0..4)];
    let link = Link::default().latency(ledger.up_to(60 * MS)).jitter(ledger.up_to(20 * MS));
    let link =
        link.loss(share()).duplication(share()).reordering(share()).mtu(ledger.pick(576..9_000));
    match ledger.one_in(2) {
        true => link
            .bandwidth(ledger.pick(500_000..10_000_000) as u64)
            .queue(ledger.pick(1_000..50_000)),
        false => link,
    }
}

/// The first host is the server.
pub(crate) fn cause_some(sim: &mut Simulation, ledger: &Ledger, hosts: &[Host]) -> io::Result<()> {
    let server = hosts[0];
    for _ in 0..ledger.pick(0..8) {
        sim.run_for(ledger.up_to(SECOND))?;
        let client = hosts[ledger.pick(1..hosts.len())];
        let either = if ledger.one_in(2) { server } else { client };
        match ledger.pick(0..13) {
            0 => sim.partition(server, client),
            1 => sim.heal(server, client),
            2 => sim.hold(server, client),
            3 => sim.release(server, client),
            4 => sim.reset(server, client),
            5 => sim.fail_look_ups("server"),
            6 => sim.set_link(
                either,
                if either == server { client } else { server },
                any_link(ledger),
            ),
            7 => crash(sim, ledger, either),
            8 => restart(sim, ledger, either)?,
            9 if sim.is_running(server) => {
                sim.call(server, |cx| Servers::stop(cx, ledger.up_to(SECOND)))?;
                sim.run_for(ledger.up_to(2 * SECOND))?;
                end_program(sim, ledger, server)?;
                restart(sim, ledger, server)?;
            }
            10 if sim.is_running(client) => end_program(sim, ledger, client)?,
            _ if sim.is_running(either) => {
                let loops = sim.loops(either);
                ledger.state().has_stalled = true;
                sim.stall(&loops[ledger.pick(0..loops.len())], ledger.up_to(6 * SECOND))?;
            }
            _ => {}
        }
    }
    sim.run_for(ledger.up_to(3 * SECOND))
}

pub(crate) fn end_all(sim: &mut Simulation, ledger: &Ledger, hosts: &[Host]) -> io::Result<()> {
    ledger.state().is_calm = true;
    sim.restore_look_ups("server");
    for &host in hosts {
        sim.heal(hosts[0], host);
        sim.release(hosts[0], host);
        if !sim.is_running(host) {
            restart(sim, ledger, host)?;
        }
    }
    Ok(())
}

fn end_program(sim: &mut Simulation, ledger: &Ledger, host: Host) -> io::Result<()> {
    let mut task = ledger.promise("a task posted before a stop");
    sim.loops(host)[0].post(move |_| task.keep())?;
    sim.loops(host)[0].stop();
    // It may be stalled, and then has two drains to wait out.
    sim.run_until(20 * SECOND, |sim| !sim.is_running(host))
}

fn crash(sim: &mut Simulation, ledger: &Ledger, host: Host) {
    ledger.state().is_crashing = true;
    sim.crash(host);
    ledger.state().is_crashing = false;
}

fn restart(sim: &mut Simulation, ledger: &Ledger, host: Host) -> io::Result<()> {
    if sim.is_running(host) {
        crash(sim, ledger, host);
    }
    sim.restart(host)
}
