//! A datagram that is due every 2 ms, judged by the time at which the receiver's kernel had it.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;
use std::process;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use punctual::net::Bytes;
use punctual::pace::{Pacer, Rate};
use punctual::{EventLoop, MissedTicks, Precision};

use crate::measure::{Core, Stopwatch, last_arrival, pin_to, quantile, work_until};
use crate::namespace::{enter, enter_new, ip};
use crate::peers::tokio_runtime;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Results, Row, Sample, Target, contender, sample, target};

const PERIOD: Duration = Duration::from_millis(2);
const SIZE: usize = 1_200;
/// Time enough to set a contender up before its first datagram is due.
const HEAD_START: Duration = Duration::from_millis(20);
/// How long before each deadline the spinning thread asks to be woken.
const SPIN: Duration = Duration::from_micros(200);

const SEND_AT: &str = "punctual, send_at";
const THREAD: &str = "bare thread that spins";

type Sender = fn(Plan) -> Result<()>;

const SENDERS: [(&str, Sender); 6] = [
    (SEND_AT, send_at),
    ("punctual, Exact tick with warm_up", |plan| tick(plan, Warming::On)),
    ("punctual, Exact tick", |plan| tick(plan, Warming::Off)),
    ("punctual, pacer with warm_up", pacer),
    (THREAD, spinning_thread),
    ("tokio", tokio),
];

#[derive(Clone, Copy)]
enum Link {
    Loopback,
    Veth,
}

#[derive(Clone, Copy, PartialEq)]
enum Warming {
    On,
    Off,
}

/// What a contender is to send.
#[derive(Clone, Copy)]
struct Plan {
    from: SocketAddr,
    to: SocketAddr,
    start: Instant,
    count: usize,
}

pub fn row() -> Row {
    let mut contenders = Vec::new();
    for link in [Link::Loopback, Link::Veth] {
        for (name, send) in SENDERS {
            contenders.push(contender(&link.label(name), move |count| measure(link, count, send)));
        }
    }
    Row {
        name: "on-the-wire",
        about: "\
            A datagram of 1,200 bytes is due every 2 ms, and its lateness comes from the \
            receiver's kernel timestamp. The bare thread wakes 200 µs early, spins, and then \
            sends. How cold the send path gets depends on the host's other guests, so the \
            rounds differ widely.",
        size: 1_000,
        margin: Margin::Wide,
        contenders,
        targets,
    }
}

fn targets(row: &str, results: &Results) -> Vec<Target> {
    let mut targets = Vec::new();
    for (link, gain) in [(Link::Loopback, 3.0), (Link::Veth, 2.0)] {
        let ratio = results.ratio(row, [&link.label(THREAD), &link.label(SEND_AT)], "p50 µs");
        let early = results.worst(row, &link.label(SEND_AT), "early %");
        targets.push(target(&link.label("p50, spinning thread ÷ send_at"), ratio, AtLeast(gain)));
        targets.push(target(&link.label("early, %"), early, AtMost(0.0)));
    }
    targets
}

impl Link {
    fn label(self, what: &str) -> String {
        match self {
            Link::Loopback => format!("{what} (loopback)"),
            Link::Veth => format!("{what} (veth)"),
        }
    }

    /// The sender's address and the receiving socket, or `None` without the privilege.
    fn open(self) -> Result<Option<(IpAddr, UdpSocket)>> {
        match self {
            Link::Loopback => {
                Ok(Some((Ipv4Addr::LOCALHOST.into(), UdpSocket::bind("127.0.0.1:0")?)))
            }
            Link::Veth => open_veth(),
        }
    }
}

impl Plan {
    fn deadlines(self) -> impl Iterator<Item = Instant> {
        (0..self.count as u32).map(move |number| self.start + number * PERIOD)
    }
}

/// Leaves this thread in the sender's namespace.
fn open_veth() -> Result<Option<(IpAddr, UdpSocket)>> {
    let Some(receiving) = enter_new()? else { return Ok(None) };
    let sending = enter_new()?.context("the second namespace was refused")?;
    let path = format!("/proc/{}/fd/{}", process::id(), receiving.as_raw_fd());
    ip("link set lo up")?;
    ip(&format!("link add name near type veth peer name far netns {path}"))?;
    ip("address add 192.0.2.1/24 dev near")?;
    ip("link set near up")?;

    enter(&receiving)?;
    ip("address add 192.0.2.2/24 dev far")?;
    ip("link set far up")?;
    let receiver = UdpSocket::bind("192.0.2.2:0")?;
    enter(&sending)?;
    Ok(Some((Ipv4Addr::new(192, 0, 2, 1).into(), receiver)))
}

fn measure(link: Link, count: usize, send: Sender) -> Result<Sample> {
    pin_to(Core::First)?;
    let Some((ip, receiver)) = link.open()? else { return Ok(Sample::new()) };
    let from = SocketAddr::new(ip, 0);
    let to = receiver.local_addr()?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&receiver, 4 << 20)?;
    // The first request turns timestamps on, and has none to give.
    _ = last_arrival(&receiver);
    // The first datagram waits for the link to come up, and for ARP.
    receiver.set_read_timeout(Some(Duration::from_secs(10)))?;
    UdpSocket::bind(from)?.send_to(&[0], to)?;
    receiver.recv(&mut [0]).context("the link carries nothing")?;
    receiver.set_nonblocking(true)?;

    let (now, date) = read_both_clocks()?;
    let plan = Plan { from, to, start: now + HEAD_START, count };
    let sender = thread::spawn(move || {
        pin_to(Core::Second)?;
        let stopwatch = Stopwatch::start();
        send(plan).map(|()| stopwatch.cpu_percent())
    });
    let mut arrivals = Vec::new();
    let cpu = loop {
        // Reading now and then spares the sender the cost of waking this thread.
        thread::sleep(20 * PERIOD);
        let was_finished = sender.is_finished();
        while let Ok(len) = receiver.recv(&mut [0; SIZE + 1]) {
            ensure!(len == SIZE, "a datagram changed size");
            arrivals.push(last_arrival(&receiver)?);
        }
        if was_finished {
            break sender.join().expect("the sender panicked")?;
        }
    };
    ensure!(arrivals.len() == count, "{} datagrams of {count} arrived", arrivals.len());

    let mut lateness = Vec::new();
    for (arrival, deadline) in arrivals.into_iter().zip(plan.deadlines()) {
        let due = date + (deadline - now);
        lateness.push((arrival.as_nanos() as i128 - due.as_nanos() as i128) as f64 / 1e3);
    }
    let early = lateness.iter().filter(|&&micros| micros < 0.0).count();
    Ok(sample([
        ("p50 µs", quantile(lateness.clone(), 0.5)),
        ("p90 µs", quantile(lateness.clone(), 0.9)),
        ("p99 µs", quantile(lateness.clone(), 0.99)),
        ("p99.9 µs", quantile(lateness, 0.999)),
        ("early %", 100.0 * early as f64 / count as f64),
        ("CPU %", cpu),
    ]))
}

/// One moment, on the clock of the deadlines and on that of the timestamps.
#[expect(clippy::disallowed_methods, reason = "the kernel's timestamps are dates")]
fn read_both_clocks() -> Result<(Instant, Duration)> {
    let read = |_| {
        let before = Instant::now();
        let date = SystemTime::now();
        let took = before.elapsed();
        (took, before + took / 2, date)
    };
    let (_, now, date) = (0..100).map(read).min().context("no reading")?;
    Ok((now, date.duration_since(SystemTime::UNIX_EPOCH)?))
}

fn send_at(plan: Plan) -> Result<()> {
    let mut event_loop = EventLoop::new()?;
    let socket = punctual::net::UdpSocket::bind(&mut event_loop, plan.from)?;
    for deadline in plan.deadlines() {
        ensure!(socket.send_at(&mut event_loop, deadline, Bytes::from(vec![7; SIZE]), plan.to));
    }
    socket.on_drain(&mut event_loop, 0, |cx| cx.stop());
    Ok(event_loop.run()?)
}

fn tick(plan: Plan, warming: Warming) -> Result<()> {
    let mut event_loop = EventLoop::new()?;
    let socket = punctual::net::UdpSocket::bind(&mut event_loop, plan.from)?;
    let mut timer = event_loop.timer().precision(Precision::Exact);
    if warming == Warming::On {
        let socket = socket.clone();
        timer = timer.warm_up(move |cx| socket.warm_up(cx, plan.to));
    }
    let mut left = plan.count;
    timer.on_missed(MissedTicks::Burst).starting_at(plan.start).every(PERIOD, move |cx, tick| {
        assert!(socket.send(&[7; SIZE], plan.to));
        left -= 1;
        if left == 0 {
            cx.cancel(tick.id);
            cx.stop();
        }
    });
    Ok(event_loop.run()?)
}

fn pacer(plan: Plan) -> Result<()> {
    let mut event_loop = EventLoop::new()?;
    let socket = punctual::net::UdpSocket::bind(&mut event_loop, plan.from)?;
    let to_warm = socket.clone();
    // The rate is far above the flow's, so that a stall does not delay the later datagrams.
    let options = Pacer::builder(Rate::bits_per_second(1_000_000_000)).queue_limit(usize::MAX);
    let pacer = options
        .build(&mut event_loop, move |_, packet| assert!(socket.send_bytes(packet, plan.to)));
    pacer.warm_up(&mut event_loop, move |cx| to_warm.warm_up(cx, plan.to));
    for deadline in plan.deadlines() {
        ensure!(pacer.send_at(&mut event_loop, deadline, Bytes::from(vec![7; SIZE])));
    }
    pacer.on_drain(&mut event_loop, 0, |cx| cx.stop());
    Ok(event_loop.run()?)
}

fn spinning_thread(plan: Plan) -> Result<()> {
    let socket = UdpSocket::bind(plan.from)?;
    for deadline in plan.deadlines() {
        thread::sleep((deadline - SPIN).saturating_duration_since(Instant::now()));
        work_until(deadline);
        socket.send_to(&[7; SIZE], plan.to)?;
    }
    Ok(())
}

fn tokio(plan: Plan) -> Result<()> {
    tokio_runtime()?.block_on(async {
        let socket = tokio::net::UdpSocket::bind(plan.from).await?;
        for deadline in plan.deadlines() {
            tokio::time::sleep_until(deadline.into()).await;
            socket.send_to(&[7; SIZE], plan.to).await?;
        }
        Ok(())
    })
}
