//! The relay example, with many viewers of a 2 Mbit/s stream.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::measure::resident_bytes_of;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, sample, target};

const WARM_UP: Duration = Duration::from_secs(2);
const WATCHED: Duration = Duration::from_secs(4);
const SLOWEST: &str = "slowest viewer's Mbit/s";
const NAMES: [&str; 2] = ["punctual, 1,000 viewers", "punctual, 100 viewers"];

pub fn row() -> Row {
    Row {
        name: "relay",
        about: "The `relay` example serves a 2 Mbit/s stream from ffmpeg.",
        size: 1_000,
        margin: Margin::Wide,
        contenders: vec![
            contender(NAMES[1], |viewers| measure(viewers / 10)),
            contender(NAMES[0], measure),
        ],
        targets: |row, results| {
            let growth = |figure| {
                target(
                    &format!("{figure}, with ten times the viewers"),
                    results.ratio(row, NAMES, figure),
                    AtMost(10.0),
                )
            };
            // A relay that starved its viewers would grow very little.
            let slowest = results.median(row, NAMES[0], SLOWEST);
            vec![growth("CPU %"), growth("MiB"), target(SLOWEST, slowest, AtLeast(1.9))]
        },
    }
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = (self.0.kill(), self.0.wait());
    }
}

fn measure(viewers: usize) -> Result<Sample> {
    // Cargo replaces itself with the example, so the process is the relay's.
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).stdout(Stdio::piped());
    command.args(
        "run -q --release --all-features --example relay -- --input 127.0.0.1:0 --http 127.0.0.1:0"
            .split(' '),
    );
    let (mut relay, mut line) = (Process(command.spawn()?), String::new());
    BufReader::new(relay.0.stdout.take().context("no output")?).read_line(&mut line)?;
    let addresses = line.strip_prefix("listening on ").and_then(|it| it.split_once(" http://"));
    let (input, http) = addresses.context("the relay did not start")?;

    let join = |_| {
        let mut stream = TcpStream::connect(http.trim_end_matches("/live.ts\n"))?;
        stream.write_all(b"GET /live.ts HTTP/1.1\r\n\r\n")?;
        stream.set_nonblocking(true)?;
        Ok(stream)
    };
    let streams = (0..viewers).map(join).collect::<Result<Vec<_>>>()?;
    let source = "-v error -nostdin -re -f lavfi -i testsrc2=s=320x240:r=25 -t 20 -g 50 -b:v 1800k -muxrate 2M -f mpegts";
    let _pusher = Process(
        Command::new("ffmpeg")
            .args(source.split(' '))
            .arg(input)
            .spawn()
            .context("cannot start ffmpeg")?,
    );

    watch(&streams, WARM_UP);
    let (cpu_before, start) = (cpu_nanos(relay.0.id())?, Instant::now());
    let least = watch(&streams, WATCHED);
    let elapsed = start.elapsed().as_secs_f64();
    ensure!(least > 0, "a viewer got nothing");
    Ok(sample([
        ("CPU %", (cpu_nanos(relay.0.id())? - cpu_before) / elapsed / 1e7),
        ("MiB", resident_bytes_of(relay.0.id())? / f64::from(1 << 20)),
        (SLOWEST, 8.0 * least as f64 / elapsed / 1e6),
    ]))
}

/// Reads every stream for a while, and returns the least that any gave.
fn watch(streams: &[TcpStream], time: Duration) -> usize {
    let (start, mut totals, mut buffer) =
        (Instant::now(), vec![0; streams.len()], vec![0; 1 << 20]);
    while start.elapsed() < time {
        std::thread::sleep(Duration::from_millis(50));
        for (mut stream, total) in streams.iter().zip(&mut totals) {
            *total += stream.read(&mut buffer).unwrap_or(0);
        }
    }
    totals.into_iter().min().unwrap_or(0)
}

fn cpu_nanos(process: u32) -> Result<f64> {
    let of_thread = |thread: std::io::Result<std::fs::DirEntry>| -> Result<f64> {
        let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(figures.split(' ').next().context("schedstat is empty")?.parse()?)
    };
    std::fs::read_dir(format!("/proc/{process}/task"))?.map(of_thread).sum()
}
