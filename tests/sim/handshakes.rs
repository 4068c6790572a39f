//! TCP's handshake is repeated at Linux's times.

use punctual::net::TcpClient;
use punctual::sim::{Link, Simulation};

use crate::common::*;
use crate::rig::*;

/// The seconds at which Linux sends a SYN that gets no answer, since version 6.5.
const SYN_TIMES: [u64; 11] = [0, 1, 2, 3, 4, 5, 7, 11, 19, 35, 67];

fn patient_client(sim: &mut Simulation) -> Endpoint {
    Endpoint::connect(sim, TcpClient::to(SERVER).connect_timeout(HOUR))
}

/// The whole seconds of the trace's lines that end with `text`.
fn seconds_of(sim: &Simulation, text: &str) -> Vec<u64> {
    let trace = sim.trace();
    let lines = trace.lines().filter(|line| line.ends_with(text));
    lines.map(|line| line.split('.').next().unwrap().trim().parse().unwrap()).collect()
}

#[test]
fn a_syn_that_gets_no_answer_is_repeated_until_the_attempt_times_out() {
    let faults: [fn(&mut Simulation, &Endpoint, &Endpoint); 4] = [
        |sim, server, _| sim.crash(server.host),
        |sim, server, client| sim.partition(server.host, client.host),
        |sim, server, client| sim.hold(server.host, client.host),
        |sim, server, client| sim.set_link(server.host, client.host, Link::default().loss(1.0)),
    ];
    for fault in faults {
        let mut sim = Simulation::new(1);
        let server = Endpoint::serve(&mut sim, |it| it);
        let client = patient_client(&mut sim);
        fault(&mut sim, &server, &client);
        sim.run_until_idle(HOUR).unwrap();

        assert_eq!(seconds_of(&sim, " SYN sent"), SYN_TIMES);
        client.saw.assert_events(&[(131 * SECOND, "TimedOut")]);
    }
}

#[test]
fn a_syn_ack_that_gets_no_answer_is_repeated_until_the_handshake_is_forgotten() {
    let mut sim = Simulation::new(1);
    Endpoint::serve(&mut sim, |it| it);
    let client = patient_client(&mut sim);
    sim.run_for(MS / 2).unwrap();
    sim.crash(client.host);
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(seconds_of(&sim, " SYN-ACK sent"), [0, 1, 3, 7, 15, 31]);
    assert_eq!(sim.elapsed().as_secs(), 63);
}

#[test]
fn repeated_syns_that_all_arrive_make_one_connection() {
    let mut sim = Simulation::new(1);
    let server = Endpoint::serve(&mut sim, |it| it);
    let client = patient_client(&mut sim);
    sim.hold(server.host, client.host);
    sim.run_for(6 * SECOND).unwrap();
    sim.release(server.host, client.host);
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(seconds_of(&sim, " SYN arrived"), [6; 6]);
    assert_eq!([server, client].map(|it| it.saw.names()), [["open"]; 2]);
    assert!(!sim.trace().contains("RST"));
}

#[test]
fn a_restarted_server_that_answers_a_repeated_syn_does_not_take_over_the_connection() {
    let mut sim = simulation(1, Link::default().latency(800 * MS));
    let server = Endpoint::serve(&mut sim, |it| it);
    let client = patient_client(&mut sim);
    sim.run_for(1_500 * MS).unwrap();
    sim.restart(server.host).unwrap();
    sim.run_until_idle(HOUR).unwrap();

    assert_eq!(client.saw.names(), ["open", "ConnectionReset"]);
    assert_eq!(server.saw.events.len(), 0);
}
