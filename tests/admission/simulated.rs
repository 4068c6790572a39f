//! The same options in a simulation.

use punctual::net::{Connection, Session, TcpClient, TcpServer, TcpServerBuilder};
use punctual::sim::{Host, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// Logs that it has connected, and sends its pieces a second apart.
#[derive(Clone)]
struct Script {
    pieces: Vec<Vec<u8>>,
    opened: Log<()>,
}

impl Session for Script {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.opened.push(());
        for (seconds, piece) in (0..).zip(self.pieces.clone()) {
            conn.run_after(seconds * SECOND, move |_: &mut Self, conn| _ = conn.send(&piece));
        }
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

fn serve(
    sim: &mut Simulation,
    options: fn(TcpServerBuilder) -> TcpServerBuilder,
) -> (Host, TcpServer, Witness) {
    let (saw, servers) = (Witness::new(), Log::new());
    let main = with!(saw, servers => move |cx: &mut punctual::Context| {
        servers.push(options(TcpServer::bind("0.0.0.0:7000")?).serve_local(cx, saw.maker())?);
        Ok(())
    });
    let host = sim.host("server").start(main).unwrap();
    (host, servers.entries().remove(0), saw)
}

fn connect(sim: &mut Simulation, last_byte: u8, pieces: &[&[u8]]) -> Log<()> {
    let pieces = pieces.iter().map(|piece| piece.to_vec()).collect();
    let script = Script { pieces, opened: Log::new() };
    let opened = script.opened.clone();
    let host = sim.host(format!("peer{last_byte}")).address([10, 1, 0, last_byte]);
    host.start(move |cx| {
        Ok(TcpClient::to("server:7000").connect(cx, with!(script => move || script.clone())))
    })
    .unwrap();
    opened
}

#[test]
fn a_simulated_server_reads_headers_and_times_out() {
    let mut sim = Simulation::new(1);
    let (_, server, saw) = serve(&mut sim, |it| it.proxy_protocol(["10.1.0.0/24"]));
    let bytes = [v2(CLIENT, &padding(3_000)), b"data".to_vec()].concat();
    connect(&mut sim, 1, &[&bytes[..5], &bytes[5..20], &bytes[20..]]);
    connect(&mut sim, 2, &[]);

    sim.run_for(9 * SECOND).unwrap();
    assert_eq!(saw.peers.entries(), [address(CLIENT)]);
    assert_eq!(saw.input.entries(), b"data");
    assert_eq!(server.connections(), 2);
    sim.run_for(2 * SECOND).unwrap();
    assert_eq!((server.connections(), server.stats().bad_proxy_headers), (1, 1));
}

#[test]
fn a_crash_frees_a_waiting_connection() {
    let mut sim = Simulation::new(1);
    let (host, server, _) = serve(&mut sim, |it| it.proxy_protocol(["10.1.0.1"]));
    connect(&mut sim, 1, &[b"PROXY"]);
    sim.run_for(SECOND).unwrap();
    assert_eq!(server.connections(), 1);
    sim.crash(host);
    assert_eq!(server.connections(), 0);
}

#[test]
fn a_stalled_server_answers_only_as_many_peers_as_its_backlog_holds() {
    let mut sim = Simulation::new(1);
    let (host, server, _) = serve(&mut sim, |it| it.backlog(2));
    let handle = sim.call(host, |cx| cx.handle()).unwrap();
    sim.stall(&handle, 2 * SECOND).unwrap();
    let mut answered = Vec::new();
    for peer in 1..=5 {
        let opened = connect(&mut sim, peer, &[]);
        sim.run_for(100 * MS).unwrap();
        answered.push(opened.len());
    }
    assert_eq!(answered, [1, 1, 1, 0, 0]);
    sim.run_for(5 * SECOND).unwrap();
    assert_eq!(server.connections(), 5);
}
