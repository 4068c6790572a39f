//! An echo server on one core, and its clients on the other.

use std::net::{SocketAddr, TcpListener};
use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::load::{Load, Message};
use crate::measure::{Core, anonymous_bytes, pin_to, process_cpu, resident_bytes};
use crate::peers::echo::{DIAGNOSED, FRUGAL_TOKIO, MORE_SERVERS, SERVERS, SMALL_TOKIO, Serve};
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

pub const CPU: &str = "CPU ns a round trip";
pub const WITH_DIAGNOSTICS: &str = "punctual with diagnostics";

pub const ABOUT: &str = "\
    An echo server has one core, and its clients the other. There are 100 connections, \
    and messages of 64 bytes. CPU is the server's, the kernel's work included.";
pub const ABOUT_MANY: &str = "The *echo-100x64* row, with 1,000 connections.";
pub const ABOUT_LARGE: &str = "The *echo-100x64* row, with messages of 16 KiB.";
pub const ABOUT_MANY_LARGE: &str =
    "The *echo-100x64* row, with 1,000 connections and messages of 16 KiB.";

pub fn row(name: &'static str, about: &'static str, connections: usize, bytes: usize) -> Row {
    let servers = [(WITH_DIAGNOSTICS, DIAGNOSED)].iter().chain(SERVERS).chain(MORE_SERVERS);
    let contenders = servers.map(|&(name, serve)| {
        contender(name, move |trips| cpu_each(serve, connections, Message::Echo(bytes), trips))
    });
    Row {
        name,
        about,
        size: if bytes > 1_000 { 12_000 } else { 20_000 },
        margin: Margin::Counted,
        contenders: contenders.collect(),
        targets: |row, results| {
            let to_bare = results.ratio(row, ["punctual", "bare"], CPU);
            let diagnostics = results.ratio(row, [WITH_DIAGNOSTICS, "punctual"], CPU);
            vec![
                target("punctual ÷ bare", to_bare, AtMost(1.05)),
                target("with diagnostics ÷ without", diagnostics, AtMost(1.03)),
            ]
        },
    }
}

/// Each round trip is on a connection of its own.
pub fn churn() -> Row {
    let contenders = SERVERS.iter().filter(|it| it.0 != "bare").map(|&(name, serve)| {
        let serve = if name == "tokio" { SMALL_TOKIO } else { serve };
        contender(name, move |count| cpu_each(serve, 1, Message::Visit, count))
    });
    Row {
        name: "churn",
        about: "Each round trip connects, exchanges 64 bytes and closes.",
        size: 1_000,
        margin: Margin::Counted,
        contenders: contenders.collect(),
        targets: |row, results| {
            let ratio = results.ratio(row, ["punctual", "tokio"], CPU);
            vec![target("punctual ÷ tokio", ratio, AtMost(1.0))]
        },
    }
}

pub fn idle_connections() -> Row {
    let contenders = SERVERS.iter().map(|&(name, serve)| {
        contender(name, move |count| {
            memory_each(if name == "tokio" { FRUGAL_TOKIO } else { serve }, None, count)
        })
    });
    Row {
        name: "connections",
        about: "\
            Resident memory for each of 9,000 idle connections, after a 32 KiB exchange. \
            tokio's tasks hold no buffer while they wait. The second figure leaves out the \
            program's own code, which is paged in as it first runs.",
        size: 9_000,
        margin: Margin::Wide,
        contenders: contenders.collect(),
        targets: |row, results| {
            vec![target(
                "bytes an idle connection",
                results.median(row, "punctual", "bytes"),
                AtMost(400.0),
            )]
        },
    }
}

pub fn cpu_each(
    serve: Serve,
    connections: usize,
    message: Message,
    trips: usize,
) -> Result<Sample> {
    cpu_against(start(serve)?, None, connections, message, trips)
}

pub fn cpu_against(
    server: SocketAddr,
    certificate: Option<Vec<u8>>,
    connections: usize,
    message: Message,
    trips: usize,
) -> Result<Sample> {
    let (sweeps, every) = (trips / connections, Duration::ZERO);
    let mut load = Load { server, connections, message, sweeps, every, certificate }.start()?;
    let before = process_cpu();
    load.work()?;
    Ok(sample([(CPU, (process_cpu() - before).as_nanos() as f64 / trips as f64)]))
}

pub fn memory_each(
    serve: impl FnOnce(TcpListener) -> Result<()> + Send + 'static,
    certificate: Option<Vec<u8>>,
    connections: usize,
) -> Result<Sample> {
    let (before, data_before, server) = (resident_bytes()?, anonymous_bytes()?, start(serve)?);
    let (message, every) = (Message::Echo(32 << 10), Duration::ZERO);
    let mut load = Load { server, connections, message, sweeps: 1, every, certificate }.start()?;
    load.work()?;
    let [all, data] = [resident_bytes()? - before, anonymous_bytes()? - data_before]
        .map(|it| it / connections as f64);
    Ok(sample([("bytes", all), ("bytes, less code", data)]))
}

/// Starts a server on the second core. If it fails, so does its load.
pub fn start(serve: impl FnOnce(TcpListener) -> Result<()> + Send + 'static) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || pin_to(Core::Second).and_then(|()| serve(listener)));
    Ok(address)
}
