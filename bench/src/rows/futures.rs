//! Futures on a loop, beside tokio's single-threaded runtime.

use std::rc::Rc;

use anyhow::{Context, Result};
use punctual::{EventLoop, Pool, Precision, task};

use super::chain::{Chain, SHORT_DELAYS, Watches, none_early};
use super::lateness::LINKS;
use crate::measure::{Core, Stopwatch, pin_to};
use crate::peers::{self, Scenario, chain_of_sleeps, tokio_runtime};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Contender, Margin, Row, contender, sample, target};

const LATE: &str = "p50 µs";

pub fn sleep() -> Row {
    Row {
        name: "sleep",
        about: "\
            A chain of 300, made with callbacks, with `task::sleep_until`, and with \
            `Handle::sleep_until` awaited inside tokio. There, CPU is that of tokio's thread \
            only.",
        size: LINKS / 5,
        margin: Margin::Close,
        contenders: vec![
            on_a_chain("punctual callback", |chain| peers::punctual(chain, Precision::Standard)),
            on_a_chain("punctual sleep", |chain| sleep_on_a_loop(&chain, Precision::Standard)),
            on_a_chain("punctual exact callback", |chain| peers::punctual(chain, Precision::Exact)),
            on_a_chain("punctual exact sleep", |chain| sleep_on_a_loop(&chain, Precision::Exact)),
            on_a_chain("punctual sleep in tokio", |chain| {
                let (runtime, pool) = (tokio_runtime()?, Pool::new(1)?);
                let (handle, first) = (pool.pick(), chain.start().context("no timer")?);
                runtime.block_on(chain_of_sleeps(first, &*chain, |when| handle.sleep_until(when)));
                Ok(())
            }),
            on_a_chain("tokio", |chain| {
                let (runtime, first) = (tokio_runtime()?, chain.start().context("no timer")?);
                runtime.block_on(chain_of_sleeps(first, &*chain, |when| {
                    tokio::time::sleep_until(when.into())
                }));
                Ok(())
            }),
        ],
        targets: |row, results| {
            let extra = |kind: &str| {
                let names = [&*format!("{kind} sleep"), &format!("{kind} callback")];
                results.compare(row, names, LATE, |sleep, callback| sleep - callback)
            };
            let bridged = results.ratio(row, ["tokio", "punctual sleep in tokio"], LATE);
            vec![
                target("`Standard` sleep less callback, µs", extra("punctual"), AtMost(2.0)),
                target("`Exact` sleep less callback, µs", extra("punctual exact"), AtMost(2.0)),
                target("tokio's own ÷ bridged", bridged, AtLeast(8.0)),
                none_early(row, results),
            ]
        },
    }
}

fn on_a_chain(name: &str, drive: fn(Rc<Chain>) -> Result<()>) -> Contender {
    contender(name, move |links| {
        let chain = Chain::new(links, SHORT_DELAYS, Watches::NONE)?;
        drive(Rc::clone(&chain)).and_then(|()| chain.sample())
    })
}

fn sleep_on_a_loop(chain: &Chain, precision: Precision) -> Result<()> {
    let mut event_loop = EventLoop::builder().precision(precision).build()?;
    let first = chain.start().context("no timer")?;
    Ok(event_loop.block_on(chain_of_sleeps(first, chain, task::sleep_until))?)
}

pub fn spawn() -> Row {
    Row {
        name: "tasks",
        about: "\
            Spawns and joins futures, a thousand at a time. Then two futures wake each other.",
        size: 300_000,
        margin: Margin::Close,
        contenders: vec![
            contender("punctual", |count| {
                EventLoop::new()?.block_on(spawn_and_wake::<Punctual>(count))?
            }),
            contender("tokio", |count| tokio_runtime()?.block_on(spawn_and_wake::<Tokio>(count))),
        ],
        targets: |row, results| {
            let against = |what| {
                let ratio = results.ratio(row, ["punctual", "tokio"], &format!("{what} ns"));
                target(&format!("{what}: punctual ÷ tokio"), ratio, AtMost(1.0))
            };
            vec![against("spawn"), against("wake")]
        },
    }
}

trait Runtime: 'static {
    fn spawn(
        future: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = bool> + Send;
}

struct Punctual;
struct Tokio;

impl Runtime for Punctual {
    fn spawn(
        future: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = bool> + Send {
        let handle = task::spawn(future);
        async { handle.await.is_ok() }
    }
}

impl Runtime for Tokio {
    fn spawn(
        future: impl Future<Output = ()> + Send + 'static,
    ) -> impl Future<Output = bool> + Send {
        let handle = tokio::spawn(future);
        async { handle.await.is_ok() }
    }
}

/// Spawns and joins tasks a thousand at a time, then has two tasks wake each other.
async fn spawn_and_wake<R: Runtime>(count: usize) -> Result<crate::row::Sample> {
    pin_to(Core::Second)?;
    let stopwatch = Stopwatch::start();
    let spawner = R::spawn(async move {
        for _ in 0..count / 1_000 {
            for task in (0..1_000).map(|_| R::spawn(async {})).collect::<Vec<_>>() {
                assert!(task.await);
            }
        }
    });
    assert!(spawner.await);
    let spawn = stopwatch.nanos_each(count);

    let [(to_first, first), (to_second, second)] =
        [(); 2].map(|()| tokio::sync::mpsc::unbounded_channel());
    to_first.send(())?;
    let stopwatch = Stopwatch::start();
    let players = [(first, to_second), (second, to_first)].map(|(mut inbox, other)| {
        R::spawn(async move {
            for _ in 0..count / 2 {
                inbox.recv().await;
                // The last one finds the other side gone.
                _ = other.send(());
            }
        })
    });
    for player in players {
        assert!(player.await);
    }
    Ok(sample([("spawn ns", spawn), ("wake ns", stopwatch.nanos_each(count))]))
}
