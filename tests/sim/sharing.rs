//! Streams share a slow link fairly.

use std::time::Duration;

use punctual::Context;
use punctual::net::{Connection, Session, TcpClient, TcpServer, UdpSocket};
use punctual::sim::{Host, Link, Simulation};

use crate::common::*;
use crate::rig::*;
use crate::with;

const BYTES_A_SECOND: usize = 125_000;

/// Has more to send than the link can carry during a test.
struct Source;

impl Session for Source {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.send(&vec![0; 3 << 20]);
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

/// Returns the simulation, the host that serves downloads, and one for their clients.
fn slow_link() -> (Simulation, Host, Host) {
    let mut sim = simulation(1, Link::default().bandwidth(8 * BYTES_A_SECOND as u64));
    let serve = |cx: &mut Context| TcpServer::bind(SERVER)?.serve_local(cx, || Source);
    let server = sim.host("server").start(serve).unwrap();
    let client = sim.host("client").start(|_| Ok(())).unwrap();
    (sim, server, client)
}

fn download(sim: &mut Simulation, client: Host) -> Observer {
    let saw = Observer::new(sim);
    let connect = TcpClient::to(SERVER).connect_timeout(HOUR);
    sim.call(client, |cx| connect.connect(cx, with!(saw => move || saw.clone()))).unwrap();
    saw
}

/// Runs for `time`, and returns how many bytes each download got meanwhile.
fn progress(sim: &mut Simulation, downloads: &[Observer], time: Duration) -> Vec<usize> {
    let before: Vec<usize> = downloads.iter().map(Observer::received_len).collect();
    sim.run_for(time).unwrap();
    downloads.iter().zip(before).map(|(it, before)| it.received_len() - before).collect()
}

#[track_caller]
fn assert_equal_shares(sim: &mut Simulation, downloads: &[Observer], seconds: u32) {
    let share = BYTES_A_SECOND * seconds as usize / downloads.len();
    let got = progress(sim, downloads, seconds * SECOND);
    let about_a_share = share * 3 / 4..share * 5 / 4;
    assert!(got.iter().all(|len| about_a_share.contains(len)), "{got:?}, and not {share} each");
}

#[test]
fn downloads_get_equal_shares_and_none_times_out() {
    let (mut sim, _, client) = slow_link();
    let downloads: Vec<_> = (0..20).map(|_| download(&mut sim, client)).collect();
    sim.run_for(5 * SECOND).unwrap();

    assert_equal_shares(&mut sim, &downloads, 90);
    assert!(downloads.iter().all(|it| it.names() == ["open"]));
}

#[test]
fn a_download_that_starts_late_gets_its_share() {
    let (mut sim, _, client) = slow_link();
    let mut downloads = vec![download(&mut sim, client), download(&mut sim, client)];
    sim.run_for(5 * SECOND).unwrap();
    downloads.push(download(&mut sim, client));
    sim.run_for(10 * SECOND).unwrap();

    assert_equal_shares(&mut sim, &downloads, 10);
}

#[test]
fn datagrams_that_keep_the_queue_full_do_not_stop_a_stream() {
    let (mut sim, server, client) = slow_link();
    let downloads = [download(&mut sim, client)];
    let sink = sim.call(client, |cx| UdpSocket::bind(cx, "10.0.0.2:0")).unwrap().unwrap();
    let to = sink.local_addr();
    let flood = |cx: &mut Context| {
        let socket = UdpSocket::bind(cx, "0.0.0.0:0").unwrap();
        cx.run_every(3 * MS, move |_, _| _ = socket.send(&[0; 500], to));
    };
    sim.call(server, flood).unwrap();
    sim.run_for(10 * SECOND).unwrap();

    assert!(progress(&mut sim, &downloads, 5 * SECOND)[0] > 0);
}
