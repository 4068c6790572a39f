//! In a simulation, the default handshake threads owe nothing to the real machine or process.

#[path = "common/configs.rs"]
mod configs;

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use punctual::Context;
use punctual::net::{CloseReason, Connection, Session, TcpClient, TcpServer};
use punctual::sim::{Host, Simulation};
use punctual_rustls::{TlsClient, TlsServer};

const SECOND: Duration = Duration::from_secs(1);
/// A simulated host has two handshake threads, and 1,024 handshakes may wait for each.
const ADMITTED: usize = 2 + 2 * 1_024;

/// Counts what happens to a server's sessions.
#[derive(Clone, Default)]
struct Counts {
    opened: Arc<AtomicUsize>,
    refused: Arc<AtomicUsize>,
}

impl Session for Counts {
    fn on_open(&mut self, _: &mut Connection<'_>) {
        self.opened.fetch_add(1, Relaxed);
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        if matches!(why, CloseReason::HandshakeFailed(it) if it.kind() == ErrorKind::WouldBlock) {
            self.refused.fetch_add(1, Relaxed);
        }
    }
}

/// After a second, sends one handshake record, which costs the server a job and is then rejected.
struct OneRecord;

impl Session for OneRecord {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.run_after(SECOND, |_: &mut Self, conn| _ = conn.send(&[22, 3, 1, 0, 4, 1, 0, 0, 0]));
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

/// Adds a host that serves TLS on port 443. Its `TlsServer` is made outside the simulation.
fn add_server(sim: &mut Simulation, name: &str) -> (Host, Counts) {
    let tls = TlsServer::new(configs::server());
    let counts = Counts::default();
    let session = counts.clone();
    let main = move |cx: &mut Context| {
        let tls = tls.clone();
        let session = session.clone();
        let builder = TcpServer::bind("0.0.0.0:443")?.filter(move || tls.accept());
        builder.serve_local(cx, move || session.clone())
    };
    (sim.host(name).start(main).unwrap(), counts)
}

/// Returns the digest of a run in which a few clients connect to a server.
fn digest_of_a_few_handshakes() -> u64 {
    let tls = TlsClient::new(configs::client(&rustls::version::TLS13), "server").unwrap();
    let client = TcpClient::to("10.0.0.1:443").filter(move || tls.connect());

    let mut sim = Simulation::new(1);
    let (_, counts) = add_server(&mut sim, "server");
    let main =
        move |cx: &mut Context| Ok([(); 5].map(|()| client.clone().connect(cx, Counts::default)));
    sim.host("client").start(main).unwrap();
    sim.run_for(SECOND).unwrap();
    assert_eq!(counts.opened.load(Relaxed), 5);
    sim.digest()
}

#[cfg(target_os = "linux")]
#[test]
fn a_seed_gives_the_same_run_in_a_process_that_has_one_processor() {
    use std::process::Command;
    use std::{env, thread};

    const NAME: &str = "a_seed_gives_the_same_run_in_a_process_that_has_one_processor";
    const IS_CHILD: &str = "PUNCTUAL_TEST_IS_ALONE";
    let line = format!("digest {:x}", digest_of_a_few_handshakes());
    if env::var_os(IS_CHILD).is_some() {
        assert_eq!(thread::available_parallelism().unwrap().get(), 1);
        println!("{line}");
        return;
    }
    // A child inherits the pinning of the thread that starts it.
    let pinned = punctual::Pool::builder().size(1).pinned().build().unwrap();
    let mut child = Command::new(env::current_exe().unwrap());
    child.args([NAME, "--exact", "--nocapture"]).env(IS_CHILD, "");
    let output = pinned.pick().call(move |_| child.output()).unwrap().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(printed.contains(&line), "{line} here, and there {printed}");
}

#[test]
fn each_host_counts_its_own_waiting_handshakes() {
    const EXCESS: usize = 10;
    let undisturbed = digest_of_a_few_handshakes();

    let mut sim = Simulation::new(1);
    let servers = ["flooded", "quiet"].map(|name| add_server(&mut sim, name));
    let main = |cx: &mut Context| {
        let mut addresses = vec!["10.0.0.1:443"; ADMITTED + EXCESS];
        addresses.extend(["10.0.0.2:443"; EXCESS]);
        let connect = |address| TcpClient::to(address).connect(cx, || OneRecord);
        Ok(addresses.into_iter().map(connect).collect::<Vec<_>>())
    };
    let clients = sim.host("clients").start(main).unwrap();
    sim.run_for(SECOND / 2).unwrap();
    for (server, _) in &servers {
        sim.hold(*server, clients);
    }
    sim.run_for(SECOND).unwrap();
    for (server, _) in &servers {
        sim.release(*server, clients);
    }
    // This is shorter than any job, so the simulation is left with all its handshakes waiting.
    sim.run_for(Duration::from_micros(5)).unwrap();

    assert_eq!(servers.map(|(_, counts)| counts.refused.load(Relaxed)), [EXCESS, 0]);
    assert_eq!(digest_of_a_few_handshakes(), undisturbed);
}
