//! Paced flows, judged by the times at which the kernel received their packets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::net::Bytes;
use punctual::pace::{Pacer, Rate};
use punctual::{EventLoop, Precision};
use tokio::time::MissedTickBehavior;

use super::fan_out::{PACKET, receivers};
use crate::measure::{Core, Stopwatch, last_arrival, pin_to, quantile};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const GAP: Duration = Duration::from_micros(100);
/// The gap at 1 Mbit/s.
const SLOW_GAP: Duration = Duration::from_micros(8 * PACKET as u64);
const FLOWS: usize = 1_000;
/// Time enough to set every flow up before the first packet is due.
const HEAD_START: Duration = Duration::from_millis(200);

pub fn one_flow() -> Row {
    Row {
        name: "pacing",
        about: "\
            One flow of 1,200-byte packets, 100 µs apart for 10 s, with a burst of one, \
            `Exact` precision and no limit on spinning. Gaps come from the receiver's kernel \
            timestamps. tokio's `interval` sends a tenth as many packets, and keeps its rate \
            by sending in bursts.",
        size: 100_000,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", |packets| {
                measure(1, packets, GAP, |to| punctual(to, packets, GAP, Precision::Exact))
            }),
            contender("tokio", |packets| {
                measure(1, packets / 10, GAP, |to| tokio(to[0], packets / 10))
            }),
        ],
        targets: |row, results| {
            let ours = |figure| results.median(row, "punctual", figure);
            vec![
                target("median gap error, %", ours("p50 gap error %"), AtMost(2.0)),
                target("rate error over 10 s, %", ours("rate error %"), AtMost(0.5)),
            ]
        },
    }
}

pub fn many_flows() -> Row {
    let run = |packets| {
        measure(FLOWS, packets, SLOW_GAP, |to| punctual(to, packets, SLOW_GAP, Precision::Standard))
    };
    Row {
        name: "flows",
        about: "\
            1,000 paced flows of 1 Mbit/s on one loop, at `Standard` precision. The rate error \
            is the worst flow's.",
        size: 500,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", run),
            contender("tokio", |packets| {
                measure(FLOWS, packets, SLOW_GAP, |to| tokio_flows(to, packets))
            }),
        ],
        targets: |row, results| {
            let ours = |figure| results.median(row, "punctual", figure);
            let cpu = results.ratio(row, ["punctual", "tokio"], "CPU %");
            vec![
                target("CPU: punctual ÷ tokio", cpu, AtMost(1.15)),
                target("worst flow's rate error, %", ours("rate error %"), AtMost(0.1)),
                // The rate depends only on a flow's first and last packets.
                target("median gap error, %", ours("p50 gap error %"), AtMost(10.0)),
            ]
        },
    }
}

fn measure(
    flows: usize,
    packets: usize,
    gap: Duration,
    send: impl FnOnce(&[SocketAddr]) -> Result<()> + Send,
) -> Result<Sample> {
    pin_to(Core::First)?;
    let ((sockets, addresses), mut arrivals) = (receivers(flows)?, vec![Vec::new(); flows]);
    for socket in &sockets {
        rustix::net::sockopt::set_socket_recv_buffer_size(socket, 4 << 20)?;
        // The first request turns timestamps on, and has none to give.
        _ = last_arrival(socket);
    }
    thread::sleep(Duration::from_millis(100));
    let cpu = thread::scope(|scope| -> Result<f64> {
        let sender = scope.spawn(|| {
            pin_to(Core::Second)?;
            let stopwatch = Stopwatch::start();
            send(&addresses).map(|()| stopwatch.cpu_percent())
        });
        loop {
            // Reading now and then spares the sender the cost of waking this thread.
            thread::sleep(10 * gap);
            let was_finished = sender.is_finished();
            for (socket, times) in sockets.iter().zip(&mut arrivals) {
                while let Ok(len) = socket.recv(&mut [0; PACKET + 1]) {
                    ensure!(len == PACKET, "a packet changed size");
                    times.push(last_arrival(socket)?);
                }
            }
            if was_finished {
                return sender.join().expect("the sender panicked");
            }
        }
    })?;
    ensure!(arrivals.iter().all(|times| times.len() == packets), "packets were lost");

    let error = |found: Duration, due: Duration| 100.0 * found.abs_diff(due).div_duration_f64(due);
    let gaps: Vec<_> = arrivals
        .iter()
        .flat_map(|it| it.windows(2))
        .map(|pair| error(pair[1] - pair[0], gap))
        .collect();
    let rates =
        arrivals.iter().map(|it| error(it[packets - 1] - it[0], gap * (packets as u32 - 1)));
    Ok(sample([
        ("p50 gap error %", quantile(gaps.clone(), 0.5)),
        ("p99 gap error %", quantile(gaps, 0.99)),
        ("rate error %", rates.fold(0.0, f64::max)),
        ("CPU %", cpu),
    ]))
}

fn punctual(
    receivers: &[SocketAddr],
    packets: usize,
    gap: Duration,
    precision: Precision,
) -> Result<()> {
    let mut event_loop = EventLoop::builder().precision(precision).spin_budget(1.0).build()?;
    let socket = punctual::net::UdpSocket::bind(&mut event_loop, "127.0.0.1:0")?;
    let rate = Rate::bits_per_second((8.0 * PACKET as f64 / gap.as_secs_f64()).round() as u64);
    let options = Pacer::builder(rate).queue_limit(usize::MAX).max_age(Duration::MAX);
    let (packet, start) = (Bytes::from(vec![7; PACKET]), event_loop.now() + HEAD_START);
    for (flow, &to) in receivers.iter().enumerate() {
        let socket = socket.clone();
        let pacer =
            options.build(&mut event_loop, move |_, packet| assert!(socket.send_bytes(packet, to)));
        // The flows are out of step, as real ones would be.
        let first = start + gap * flow as u32 / receivers.len() as u32;
        (0..packets).for_each(|_| assert!(pacer.send_at(&mut event_loop, first, packet.clone())));
    }
    // Each pacer frees its timer when it has finished.
    let handle = event_loop.handle();
    event_loop.run_every(Duration::from_millis(50), move |cx, _| {
        if handle.stats().timers == 1 {
            cx.stop();
        }
    });
    Ok(event_loop.run()?)
}

fn tokio(to: SocketAddr, packets: usize) -> Result<()> {
    tokio_runtime()?.block_on(async {
        let (socket, mut interval) =
            (tokio::net::UdpSocket::bind("127.0.0.1:0").await?, tokio::time::interval(GAP));
        interval.set_missed_tick_behavior(MissedTickBehavior::Burst);
        for _ in 0..packets {
            interval.tick().await;
            socket.send_to(&[7; PACKET], to).await?;
        }
        Ok(())
    })
}

/// A task and an interval for each flow, out of step as punctual's are.
fn tokio_flows(receivers: &[SocketAddr], packets: usize) -> Result<()> {
    tokio_runtime()?.block_on(async {
        let socket = Arc::new(tokio::net::UdpSocket::bind("127.0.0.1:0").await?);
        let (start, mut flows) = (Instant::now() + HEAD_START, tokio::task::JoinSet::new());
        for (flow, &to) in receivers.iter().enumerate() {
            let first = start + SLOW_GAP * flow as u32 / receivers.len() as u32;
            let socket = Arc::clone(&socket);
            flows.spawn(async move {
                let mut interval = tokio::time::interval_at(first.into(), SLOW_GAP);
                for _ in 0..packets {
                    interval.tick().await;
                    socket.send_to(&[7; PACKET], to).await?;
                }
                Ok(())
            });
        }
        flows.join_all().await.into_iter().collect()
    })
}
