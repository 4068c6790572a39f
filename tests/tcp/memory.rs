//! The default memory budget.

use punctual::net::Bytes;

use crate::common::*;
use crate::probe::*;

#[test]
fn the_default_budget_follows_a_limit_on_the_process() {
    if run_in_a_new_process("memory::the_default_budget_follows_a_limit_on_the_process").is_some() {
        return;
    }
    let limit = libc::rlimit { rlim_cur: 400 << 20, rlim_max: 400 << 20 };
    // SAFETY: `limit` is valid, and binds only this process, which runs no other test.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_DATA, &limit) }, 0);

    // Each connection counts all of it, so three fit in 100 MiB and four do not.
    let shared = Bytes::from(vec![0; 30 << 20]);
    let probe = Probe::new().open(move |conn| _ = conn.send_bytes(shared.clone()));
    let mut event_loop = virtual_loop();
    let server = listen_narrow().serve_local(&mut event_loop, probe.maker()).unwrap();
    let mut peers = Vec::new();
    for (count, closed) in [(1, 0), (2, 0), (3, 0), (4, 1)] {
        peers.push(connect(&server));
        wait_until(|| {
            turn(&mut event_loop);
            probe.count("open") == count
        });
        turns(&mut event_loop, 3);
        assert_eq!(probe.count("close MemoryBudget"), closed);
    }
}

#[test]
fn the_budget_counts_what_a_session_says_that_it_holds() {
    let probe = Probe::new().open(|conn| {
        conn.set_session_memory(900 << 10);
        conn.set_session_memory(400 << 10);
    });
    let mut event_loop = virtual_loop();
    let builder = listen_narrow().memory_budget(1_400 << 10);
    let server = builder.serve_local(&mut event_loop, probe.maker()).unwrap();
    let mut peers = Vec::new();
    for (count, closed) in [(1, 0), (2, 0), (3, 1)] {
        peers.push(connect(&server));
        wait_until(|| {
            turn(&mut event_loop);
            probe.count("open") == count
        });
        turns(&mut event_loop, 3);
        assert_eq!(probe.count("close MemoryBudget"), closed);
    }
}
