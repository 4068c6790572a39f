//! One thread posts small closures to a loop on the other core.

use std::cell::Cell;
use std::thread;

use anyhow::{Result, anyhow, ensure};
use punctual::EventLoop;

use crate::measure::{Core, Stopwatch, pin_to};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtLeast;
use crate::row::{Margin, Row, Sample, contender, sample, target};

type Boxed = Box<dyn FnOnce() + Send>;

thread_local! {
    static SUM: Cell<usize> = const { Cell::new(0) };
}

pub fn row() -> Row {
    Row {
        name: "post",
        about: "\
            One thread posts 3,000,000 small closures to a loop on the other core. The peers \
            get them boxed, through their channels.",
        size: 3_000_000,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", punctual),
            contender("tokio", tokio),
            contender("calloop", calloop),
        ],
        targets: |row, results| {
            vec![target(
                "tokio ÷ punctual",
                results.ratio(row, ["tokio", "punctual"], "ns"),
                AtLeast(2.0),
            )]
        },
    }
}

fn add(number: usize) {
    SUM.set(SUM.get() + number);
}

/// Times from the first post until the last closure has run.
fn measure(
    count: usize,
    produce: impl FnOnce() -> Result<()> + Send,
    consume: impl FnOnce() -> Result<()>,
) -> Result<Sample> {
    pin_to(Core::Second)?;
    let stopwatch = Stopwatch::start();
    thread::scope(|scope| {
        let producer = scope.spawn(|| pin_to(Core::First).and_then(|()| produce()));
        consume().and(producer.join().expect("the producer panicked"))
    })?;
    ensure!(SUM.get() == (0..count).sum::<usize>(), "a closure was lost");
    Ok(sample([("ns", stopwatch.nanos_each(count))]))
}

fn punctual(count: usize) -> Result<Sample> {
    let mut event_loop = EventLoop::new()?;
    let handle = event_loop.handle();
    let produce = move || {
        (0..count).try_for_each(|i| handle.post(move |_| add(i)))?;
        Ok(handle.post(|cx| cx.stop())?)
    };
    measure(count, produce, || Ok(event_loop.run()?))
}

fn tokio(count: usize) -> Result<Sample> {
    let (runtime, (sender, mut receiver)) =
        (tokio_runtime()?, tokio::sync::mpsc::unbounded_channel::<Boxed>());
    let send = move |i| sender.send(Box::new(move || add(i))).map_err(|_| anyhow!("closed"));
    measure(
        count,
        || (0..count).try_for_each(send),
        || {
            runtime.block_on(async {
                let mut batch = Vec::new();
                while receiver.recv_many(&mut batch, 1024).await > 0 {
                    batch.drain(..).for_each(|f| f());
                }
                Ok(())
            })
        },
    )
}

fn calloop(count: usize) -> Result<Sample> {
    let mut event_loop = calloop::EventLoop::try_new()?;
    let ((sender, channel), signal) =
        (calloop::channel::channel::<Boxed>(), event_loop.get_signal());
    let inserted = event_loop.handle().insert_source(channel, move |event, _, _| match event {
        calloop::channel::Event::Msg(f) => f(),
        calloop::channel::Event::Closed => signal.stop(),
    });
    inserted.map_err(|failed| failed.error)?;
    let send = move |i| sender.send(Box::new(move || add(i))).map_err(|_| anyhow!("closed"));
    measure(count, || (0..count).try_for_each(send), || Ok(event_loop.run(None, &mut (), |_| ())?))
}
