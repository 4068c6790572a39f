//! One live stream, served to thousands of TCP viewers.

mod audience;
mod on_punctual;
mod on_tokio;

use std::cell::{Cell, RefCell};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use punctual::net::Bytes;
use rustls::ServerConfig;

use self::audience::{Audience, Timetable};
use self::on_punctual::Pattern;
use self::on_tokio::Merging;
use super::chain::{SHORT_DELAYS, lateness};
use crate::measure::{Core, Stopwatch, late_micros, pin_to, spawn_on};
use crate::peers::Scenario;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Results, Row, Sample, Target, contender, no_targets, sample, target};
use crate::tls;

/// An item every 10 ms makes 1 Mbit/s.
const ITEM: usize = 1_316;
const PERIOD: Duration = Duration::from_millis(10);
/// The items that are published before anything is measured.
const WARM_UP: usize = 100;
/// An item that takes longer than this counts as not received.
const PATIENCE: Duration = Duration::from_millis(500);

const PLAIN: &str = "punctual";
const FEED: &str = "punctual feed";
const TOKIO: &str = "tokio";
const CPU: &str = "CPU %";
const RECEIVED: &str = "received %";
const LAG: &str = "lag p99 ms";
const KERNEL: &str = "KiB in the kernel";

/// How many viewers the server has subscribed.
static SUBSCRIBED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
struct Workload {
    viewers: usize,
    merge_delay: Duration,
    has_tls: bool,
    /// One viewer in this many reads at half speed, and as many do not read at all.
    slow_one_in: Option<usize>,
}

/// What a server is given.
struct Setup {
    listener: TcpListener,
    merge_delay: Duration,
    tls: Option<Arc<ServerConfig>>,
    /// Takes the server's way of publishing an item.
    on_ready: mpsc::Sender<Publish>,
    /// The server runs until this has ended.
    timers: Rc<Timers>,
}

type Publish = Box<dyn FnMut(Bytes) + Send>;
type Serve = fn(Setup) -> Result<()>;

const SERVERS: [(&str, Serve); 3] = [
    (PLAIN, |setup| on_punctual::serve(setup, Pattern::Plain)),
    (FEED, |setup| on_punctual::serve(setup, Pattern::Feed)),
    (TOKIO, |setup| on_tokio::serve(setup, Merging::Asleep)),
];

const BASE: Workload =
    Workload { viewers: 1_000, merge_delay: Duration::ZERO, has_tls: false, slow_one_in: None };

pub fn rows() -> [Row; 6] {
    let merge_delay = Duration::from_millis(300);
    [
        row("viewers-1000", ABOUT_1000, BASE, |row, results| vec![cpu_target(row, results, PLAIN)]),
        row("viewers-4000", ABOUT_4000, Workload { viewers: 4_000, ..BASE }, |row, results| {
            let lag = results.ratio(row, [PLAIN, TOKIO], LAG);
            let chain = results.ratio(row, [TOKIO, PLAIN], "p99 µs");
            vec![
                target(RECEIVED, results.median(row, PLAIN, RECEIVED), AtLeast(99.0)),
                target("p99 lag: punctual ÷ tokio", lag, AtMost(1.0)),
                target("the chain's p99: tokio ÷ punctual", chain, AtLeast(100.0)),
            ]
        }),
        row(
            "viewers-merged",
            ABOUT_MERGED,
            Workload { viewers: 4_000, merge_delay, ..BASE },
            |row, results| vec![cpu_target(row, results, PLAIN), cpu_target(row, results, FEED)],
        ),
        row(
            "viewers-slow",
            ABOUT_SLOW,
            Workload { viewers: 4_000, slow_one_in: Some(20), ..BASE },
            no_targets,
        ),
        row(
            "viewers-tls",
            ABOUT_TLS,
            Workload { viewers: 2_000, has_tls: true, ..BASE },
            no_targets,
        ),
        stalled_row(),
    ]
}

const ABOUT_1000: &str = "\
    A thread publishes an item of 1,316 bytes every 10 ms, for 5 s after a warm-up. \
    One loop serves 1,000 viewers, and one thread on the other core reads for them \
    all. *punctual* has `subscribe` and `send_bytes`. tokio has its `broadcast` \
    channel and a task for each viewer, with one vectored write of all that is \
    waiting. An item counts as received if it comes within 500 ms, and lag is the time \
    from its publication to the viewer's read. Writes are counted as the segments that \
    the viewers receive. CPU is measured in the first half of the stream, and the \
    short chain runs in the second.";
const ABOUT_4000: &str = "The *viewers-1000* row, with 4,000 viewers.";
const ABOUT_MERGED: &str = "\
    The *viewers-4000* row, with a merge delay of 300 ms. *tokio* sleeps for the \
    delay, and then takes what has come, which is its cheapest way. *Item by item*, it \
    takes each as it comes, as punctual does.";
const ABOUT_SLOW: &str = "\
    The *viewers-4000* row, where 5% of the viewers read at half speed and 5% do not \
    read. The figures are for the others.";
const ABOUT_TLS: &str = "The *viewers-1000* row, with 2,000 viewers over TLS.";

/// Its size is the number of items that are measured.
fn row(
    name: &'static str,
    about: &'static str,
    workload: Workload,
    targets: fn(&str, &Results) -> Vec<Target>,
) -> Row {
    let mut servers = SERVERS.to_vec();
    if !workload.merge_delay.is_zero() {
        servers.push(("tokio, item by item", |setup| on_tokio::serve(setup, Merging::ItemByItem)));
    }
    let measured = |(name, serve): (&str, Serve)| {
        contender(name, move |items| measure(serve, workload, items))
    };
    let contenders = servers.into_iter().map(measured).collect();
    Row { name, about, size: 500, margin: Margin::Wide, contenders, targets }
}

fn stalled_row() -> Row {
    let contenders = SERVERS
        .map(|(name, serve)| contender(name, move |viewers| measure_stalled(serve, viewers)));
    Row {
        name: "viewers-stalled",
        about: "\
            8 MB are published to 100 viewers that never read. The figure is for each, and \
            includes its own receive buffer.",
        size: 100,
        margin: Margin::Wide,
        contenders: contenders.into(),
        targets: |row, results| {
            vec![target(KERNEL, results.median(row, PLAIN, KERNEL), AtMost(512.0))]
        },
    }
}

fn cpu_target(row: &str, results: &Results, name: &str) -> Target {
    target(&format!("CPU: {name} ÷ tokio"), results.ratio(row, [name, TOKIO], CPU), AtMost(1.0))
}

fn measure(serve: Serve, workload: Workload, items: usize) -> Result<Sample> {
    let (config, certificate) = workload.has_tls.then(tls::server).transpose()?.unzip();
    let load = move |server, mut publish: Publish, start: &OnceLock<Instant>| {
        let client = certificate.map(tls::client).transpose()?;
        let audience = Audience::connect(server, workload.viewers, client, workload.slow_one_in)?;
        wait_for_subscribers(workload.viewers)?;
        let timetable = Timetable { start: *start.get_or_init(Instant::now), items };
        spawn_on(Core::First, move || {
            for number in 0..timetable.total() {
                thread::sleep(timetable.time_of(number) - Instant::now());
                publish(Bytes::from(vec![number as u8; ITEM]));
            }
            // The stream ends with the process.
            std::mem::forget(publish);
            Ok(())
        })?;
        audience.watch(timetable)
    };
    let (figures, timers) = run(serve, workload.merge_delay, config, items, load)?;
    Ok([figures, sample([(CPU, timers.cpu.get())]), lateness(&timers.late_micros.borrow())]
        .concat())
}

/// Publishes 8 MB to viewers that never read. The figure includes the viewers' own receive buffers.
fn measure_stalled(serve: Serve, viewers: usize) -> Result<Sample> {
    let load = move |server, mut publish: Publish, start: &OnceLock<Instant>| {
        let before = kernel_kib()?;
        let _audience = Audience::connect(server, viewers, None, None)?;
        wait_for_subscribers(viewers)?;
        for _ in 0..600 {
            for _ in 0..10 {
                publish(Bytes::from(vec![0; ITEM]));
            }
            thread::sleep(Duration::from_millis(2));
        }
        let each = (kernel_kib()? - before) / viewers as f64;
        start.get_or_init(Instant::now);
        Ok(sample([(KERNEL, each)]))
    };
    Ok(run(serve, Duration::ZERO, None, 0, load)?.0)
}

/// Runs the server on the second core, and `load` on the first.
fn run(
    serve: Serve,
    merge_delay: Duration,
    tls: Option<Arc<ServerConfig>>,
    items: usize,
    load: impl FnOnce(SocketAddr, Publish, &OnceLock<Instant>) -> Result<Sample> + Send + 'static,
) -> Result<(Sample, Rc<Timers>)> {
    pin_to(Core::Second)?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    rustix::net::listen(&listener, 4_096)?;
    let server = listener.local_addr()?;
    let (on_ready, ready) = mpsc::channel();
    let timers = Rc::new(Timers::new(items));
    let start = Arc::clone(&timers.start);
    let load = spawn_on(Core::First, move || {
        let figures = load(server, ready.recv()?, &start);
        // A load that has failed must not leave the server waiting.
        start.get_or_init(Instant::now);
        figures
    })?;
    serve(Setup { listener, merge_delay, tls, on_ready, timers: Rc::clone(&timers) })?;
    Ok((load.join().expect("the load does not panic")?, timers))
}

fn wait_for_subscribers(count: usize) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    while SUBSCRIBED.load(Relaxed) < count {
        ensure!(Instant::now() < deadline, "the viewers were not all subscribed");
        thread::sleep(PERIOD);
    }
    Ok(())
}

/// The memory of all the machine's TCP buffers.
fn kernel_kib() -> Result<f64> {
    let sockstat = std::fs::read_to_string("/proc/net/sockstat")?;
    let tcp = sockstat.lines().find(|line| line.starts_with("TCP:"));
    let pages: f64 =
        tcp.and_then(|line| line.rsplit(' ').next()).context("no TCP line")?.parse()?;
    Ok(pages * rustix::param::page_size() as f64 / 1024.0)
}

/// The server's timers. For the first half of the stream there are none, and the CPU is measured. The chain
/// runs in the second half.
struct Timers {
    /// When the stream starts.
    start: Arc<OnceLock<Instant>>,
    items: usize,
    phase: Cell<Phase>,
    random: RefCell<fastrand::Rng>,
    cpu: Cell<f64>,
    late_micros: RefCell<Vec<f64>>,
}

#[derive(Clone, Copy)]
enum Phase {
    Connecting,
    WarmingUp(Timetable),
    MeasuringCpu(Timetable, Stopwatch),
    Chain(Timetable, Instant),
    Finishing,
}

impl Timers {
    fn new(items: usize) -> Timers {
        Timers {
            start: Arc::default(),
            items,
            phase: Cell::new(Phase::Connecting),
            random: RefCell::new(fastrand::Rng::with_seed(1)),
            cpu: Cell::new(f64::NAN),
            late_micros: RefCell::new(Vec::with_capacity(10 * items)),
        }
    }

    fn next_link(&self, timetable: Timetable) -> (Phase, Instant) {
        let due = Instant::now() + Duration::from_nanos(self.random.borrow_mut().u64(SHORT_DELAYS));
        if due < timetable.time_of(timetable.total()) {
            (Phase::Chain(timetable, due), due)
        } else {
            (Phase::Finishing, due + PATIENCE)
        }
    }
}

impl Scenario for Timers {
    fn sockets(&self) -> &[Rc<UnixStream>] {
        &[]
    }

    fn on_readable(&self, _: usize) -> std::ops::ControlFlow<()> {
        unreachable!("it has no sockets")
    }

    fn start(&self) -> Option<Instant> {
        Some(Instant::now())
    }

    fn on_timer(&self) -> Option<Instant> {
        let (phase, next) = match (self.phase.get(), self.start.get()) {
            (Phase::Connecting, None) => (Phase::Connecting, Instant::now() + 10 * PERIOD),
            (Phase::Connecting, Some(&start)) => {
                let timetable = Timetable { start, items: self.items };
                (Phase::WarmingUp(timetable), timetable.time_of(WARM_UP))
            }
            (Phase::WarmingUp(timetable), _) => {
                let halfway = timetable.time_of(WARM_UP + self.items / 2);
                (Phase::MeasuringCpu(timetable, Stopwatch::start()), halfway)
            }
            (Phase::MeasuringCpu(timetable, stopwatch), _) => {
                self.cpu.set(stopwatch.cpu_percent());
                self.next_link(timetable)
            }
            (Phase::Chain(timetable, due), _) => {
                let late = late_micros(due);
                self.late_micros.borrow_mut().push(late);
                self.next_link(timetable)
            }
            (Phase::Finishing, _) => return None,
        };
        self.phase.set(phase);
        Some(next)
    }
}
