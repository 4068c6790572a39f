//! Each cause of lateness is planted in turn, under a periodic timer, and diagnostics must name it.

use std::hint::black_box;
use std::io::Write;
use std::net::TcpStream;
use std::process::{self, Command};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::diagnose::{Cause, Diagnostics, LateTimer};
use punctual::net::{Connection, Session, TcpServer};
use punctual::{Context, EventLoop, Interest, Precision, Tick, task};

use super::dispatch::socket_pairs;
use crate::measure::{Core, pin_to, spawn_on, work_until};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, sample, target};

const US: Duration = Duration::from_micros(1);
const MS: Duration = Duration::from_millis(1);
const RIGHT: &str = "% named rightly";
const WRONGED: &str = "% blamed on a bystander";

struct Plant {
    name: &'static str,
    threshold: Duration,
    /// That of the timer that is watched. There is no spin budget.
    precision: Precision,
    sow: fn(&mut Context) -> Result<()>,
    is_right: fn(Cause) -> bool,
}

const USUAL: Plant = Plant {
    name: "",
    threshold: MS,
    precision: Precision::Standard,
    sow: |_| Ok(()),
    is_right: |_| false,
};
const ON_WAKING: Plant = Plant { threshold: Duration::from_micros(5), ..USUAL };

const PLANTS: [Plant; 11] = [
    Plant {
        name: "a slow session",
        sow: slow_session,
        is_right: |it| matches!(it, Cause::Callback(name) if name.ends_with("Culprit")),
        ..USUAL
    },
    Plant {
        name: "a slow future",
        sow: |cx| bystanders(cx).map(|()| drop(cx.spawn(slow_future()))),
        is_right: |it| matches!(it, Cause::Callback(name) if name.contains("slow_future")),
        ..USUAL
    },
    Plant {
        name: "a callback that blocks",
        sow: |cx| now_and_then(cx, |_| thread::sleep(3 * MS)),
        is_right: |it| it == Cause::Blocked("culprit"),
        ..USUAL
    },
    Plant {
        name: "page faults",
        sow: |cx| now_and_then(cx, touch_new_memory),
        is_right: |it| it == Cause::PageFaults("culprit"),
        ..USUAL
    },
    Plant {
        name: "other timers",
        sow: |cx| now_and_then(cx, arm_a_crowd),
        is_right: |it| it == Cause::OtherTimers("crowd"),
        ..USUAL
    },
    Plant {
        name: "a spent spin budget",
        precision: Precision::Exact,
        is_right: |it| it == Cause::SpinBudget,
        ..ON_WAKING
    },
    Plant { name: "a slow wake-up", is_right: |it| it == Cause::SlowWakeUp, ..ON_WAKING },
    Plant {
        name: "preempted while busy",
        sow: |cx| bystanders(cx).and_then(|()| neighbours()),
        is_right: |it| it == Cause::Preempted,
        ..USUAL
    },
    Plant {
        name: "preempted while asleep",
        sow: |_| neighbours(),
        is_right: |it| it == Cause::Preempted,
        ..USUAL
    },
    Plant {
        name: "stopped while busy",
        sow: |cx| bystanders(cx).and_then(|()| stopper()),
        is_right: |it| it == Cause::Stopped,
        ..USUAL
    },
    Plant {
        name: "stopped while asleep",
        sow: |_| stopper(),
        is_right: |it| it == Cause::Stopped,
        ..USUAL
    },
];

pub fn row() -> Row {
    Row {
        name: "causes",
        about: "\
            Each cause of lateness is planted in turn under a periodic timer, until 200 ticks \
            have been late. A tick is named rightly if its largest cause is the planted one. \
            Most cases also have *bystanders*: innocent callbacks of 20 µs, which keep the \
            loop busy. Every late tick counts, even one that the machine made late by itself. \
            Throttling by a CPU quota is not planted.",
        size: 200,
        margin: Margin::Wide,
        contenders: PLANTS
            .map(|plant| contender(plant.name, move |count| run(&plant, count)))
            .into(),
        targets: |row, results| {
            let medians = |figure| PLANTS.map(|it| results.median(row, it.name, figure));
            let paused = PLANTS[7..].iter().map(|it| results.worst(row, it.name, WRONGED));
            vec![
                target(
                    "% named rightly, of all",
                    medians(RIGHT).iter().sum::<f64>() / PLANTS.len() as f64,
                    AtLeast(95.0),
                ),
                target(
                    "the same, of the worst cause",
                    medians(RIGHT).into_iter().fold(f64::NAN, f64::min),
                    AtLeast(95.0),
                ),
                target(
                    "% of pauses blamed on a bystander",
                    paused.fold(f64::NAN, f64::max),
                    AtMost(0.0),
                ),
            ]
        },
    }
}

fn watched(_: &mut Context, _: Tick) {}

/// Every late tick counts, even one that the machine has made late by itself.
fn run(plant: &Plant, count: usize) -> Result<Sample> {
    pin_to(Core::Second)?;
    let (sender, reports) = mpsc::channel();
    let on_late = move |late: &LateTimer| {
        _ = late.name.ends_with("watched").then(|| sender.send(late.cause()))
    };
    let diagnostics =
        Diagnostics::default().late_after(plant.threshold).reports_per_second(u32::MAX);
    let mut event_loop =
        EventLoop::builder().spin_budget(0.0).diagnostics(diagnostics.on_late(on_late)).build()?;
    (plant.sow)(&mut event_loop)?;
    event_loop.timer().precision(plant.precision).every(1_300 * US, watched);

    let (start, mut causes) = (Instant::now(), Vec::new());
    while causes.len() < count {
        ensure!(start.elapsed().as_secs() < 120, "only {} timers were late", causes.len());
        event_loop.run_once(None)?;
        causes.extend(reports.try_iter());
    }
    let is_wronged = |it: Cause| matches!(it, Cause::Callback(name) | Cause::Blocked(name) | Cause::PageFaults(name) if name.contains("bystanders"));
    let share = |is: fn(Cause) -> bool| {
        100.0 * causes.iter().filter(|&&it| is(it)).count() as f64 / causes.len() as f64
    };
    Ok(sample([
        (RIGHT, share(plant.is_right)),
        (WRONGED, share(is_wronged)),
        ("% unknown", share(|it| it == Cause::Unknown)),
    ]))
}

/// Innocent callbacks of 20 µs, which keep the loop busy.
fn bystanders(cx: &mut Context) -> Result<()> {
    let (readers, writers) = socket_pairs(10)?;
    for (reader, mut writer) in readers.into_iter().zip(writers) {
        writer.write_all(b"x")?;
        cx.watch(reader, Interest::READ, move |cx, _, _| {
            let _open = &writer;
            work_until(cx.now() + 20 * US);
        })?;
    }
    Ok(())
}

/// From a task, so that it is not one of the other timers.
fn now_and_then(cx: &mut Context, misdeed: fn(&mut Context)) -> Result<()> {
    cx.run_every(11 * MS, move |cx, _| {
        _ = cx.handle().post(move |cx| cx.run_as("culprit", misdeed))
    });
    bystanders(cx)
}

fn slow_session(cx: &mut Context) -> Result<()> {
    struct Culprit;

    impl Session for Culprit {
        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            work_until(Instant::now() + 3 * MS);
            data.len()
        }
    }

    let server = TcpServer::bind("127.0.0.1:0")?.serve_local(cx, || Culprit)?;
    let mut peer = TcpStream::connect(server.local_addr())?;
    cx.run_every(11 * MS, move |_, _| _ = peer.write(b"x"));
    bystanders(cx)
}

async fn slow_future() {
    loop {
        task::sleep(8 * MS).await;
        task::yield_now().await;
        work_until(Instant::now() + 3 * MS);
    }
}

fn touch_new_memory(cx: &mut Context) {
    // So large that it is always newly mapped.
    let mut memory = vec![0_u8; 64 << 20];
    memory.iter_mut().step_by(4_096).take(2_000).for_each(|it| *black_box(it) = 1);
    punctual::BlockingPool::shared().run(
        cx,
        move || pin_to(Core::First).map(|()| drop(memory)),
        |_, _| (),
    );
}

fn arm_a_crowd(cx: &mut Context) {
    let due = cx.now() + MS;
    (0..100).for_each(|_| {
        _ = cx.run_at(due, |cx| cx.run_as("crowd", |cx| work_until(cx.now() + 30 * US)))
    });
}

fn neighbours() -> Result<()> {
    let hog = || -> Result<()> {
        loop {
            black_box(());
        }
    };
    (0..2).try_for_each(|_| spawn_on(Core::Second, hog).map(drop))
}

/// A shell on the other core stops this process for 3 ms at a time, for as long as it lives.
fn stopper() -> Result<()> {
    let script = "while kill -STOP $0; do sleep 0.003; kill -CONT $0; sleep 0.01; done";
    let mut command = Command::new("sh");
    command
        .args(["-c", script, &process::id().to_string()])
        .stdout(process::Stdio::null())
        .stderr(process::Stdio::null());
    spawn_on(Core::First, move || Ok(command.status()?)).map(drop)
}
