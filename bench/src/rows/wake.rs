//! Two sleeping loops, one on each core, bounce a task between them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use punctual::{Builder, Context, EventLoop, Handle};
use rustix::event::epoll::EventFlags;
use rustix::event::{EventfdFlags, eventfd};

use crate::measure::{Core, Stopwatch, pin_to};
use crate::peers::bare::Epoll;
use crate::peers::tokio_runtime;
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Margin, Row, Sample, contender, sample, target};

const BUSY_POLLING: &str = "punctual busy polling";

pub fn row() -> Row {
    Row {
        name: "wake",
        about: "Two sleeping loops, one on each core, bounce a task between them.",
        size: 40_000,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", |trips| punctual(trips, EventLoop::builder())),
            contender(BUSY_POLLING, |trips| {
                punctual(trips, EventLoop::builder().busy_poll(Duration::from_micros(200)))
            }),
            contender("bare", bare),
            contender("tokio", tokio),
            contender("calloop", calloop),
        ],
        targets: |row, results| {
            let best = results.best_peer(row, "round trip µs");
            let ratio = results.ratio(row, ["punctual", best], "round trip µs");
            let polling = results.ratio(row, ["tokio", BUSY_POLLING], "round trip µs");
            vec![
                target(&format!("punctual ÷ best peer ({best})"), ratio, AtMost(1.0)),
                target("tokio ÷ busy polling", polling, AtLeast(10.0)),
            ]
        },
    }
}

/// Runs `side` on both cores, each with its own argument.
fn measure<T: Send>(
    trips: usize,
    [first, second]: [T; 2],
    side: impl Fn(T) -> Result<()> + Sync,
) -> Result<Sample> {
    let stopwatch = Stopwatch::start();
    thread::scope(|scope| {
        let other = scope.spawn(|| pin_to(Core::First).and_then(|()| side(first)));
        pin_to(Core::Second).and_then(|()| side(second)).and(other.join().expect("a side panicked"))
    })?;
    Ok(sample([
        ("round trip µs", stopwatch.nanos_each(trips) / 1e3),
        ("CPU %", stopwatch.cpu_percent()),
    ]))
}

fn punctual(trips: usize, options: Builder) -> Result<Sample> {
    static HANDLES: [OnceLock<Handle>; 2] = [const { OnceLock::new() }; 2];
    static FINISHED: AtomicBool = AtomicBool::new(false);

    fn bounce(cx: &mut Context, hops_left: usize) {
        let other = HANDLES[(hops_left + 1) % 2].wait();
        if hops_left == 0 {
            FINISHED.store(true, Relaxed);
            other.stop();
            cx.stop();
        } else {
            other.post(move |cx| bounce(cx, hops_left - 1)).expect("the other loop is running");
        }
    }

    measure(trips, [0, 1], |side| {
        let mut event_loop = options.clone().build()?;
        HANDLES[side].get_or_init(|| event_loop.handle());
        if side == 0 {
            event_loop.defer(move |cx| bounce(cx, 2 * trips));
        }
        event_loop.run()?;
        ensure!(FINISHED.load(Relaxed), "a loop ended early");
        Ok(())
    })
}

fn bare(trips: usize) -> Result<Sample> {
    let bells = [eventfd(1, EventfdFlags::empty())?, eventfd(0, EventfdFlags::empty())?];
    let ready = Barrier::new(2);
    measure(trips, [0, 1], |side| {
        let (epoll, mut events) = (Epoll::new()?, Vec::new());
        epoll.add(&bells[side], 0, EventFlags::IN | EventFlags::ET)?;
        ready.wait();
        for _ in 0..trips {
            _ = epoll.wait(&mut events)?;
            rustix::io::write(&bells[1 - side], &1u64.to_ne_bytes())?;
        }
        Ok(())
    })
}

fn tokio(trips: usize) -> Result<Sample> {
    let [(to_first, first), (to_second, second)] =
        [(); 2].map(|()| tokio::sync::mpsc::unbounded_channel());
    to_first.send(())?;
    measure(trips, [(first, to_second), (second, to_first)], |(mut inbox, other)| {
        tokio_runtime()?.block_on(async {
            for _ in 0..trips {
                inbox.recv().await;
                // The last one finds the other side gone.
                _ = other.send(());
            }
            Ok(())
        })
    })
}

fn calloop(trips: usize) -> Result<Sample> {
    let [(to_first, first), (to_second, second)] = [(); 2].map(|()| calloop::channel::channel());
    to_first.send(())?;
    measure(trips, [(first, to_second), (second, to_first)], |(inbox, other)| {
        let (mut event_loop, mut hops) = (calloop::EventLoop::try_new()?, 0);
        let inserted = event_loop.handle().insert_source(inbox, |_, _, hops| {
            *hops += 1;
            _ = other.send(());
        });
        inserted.map_err(|failed| failed.error)?;
        while hops < trips {
            event_loop.dispatch(None, &mut hops)?;
        }
        Ok(())
    })
}
