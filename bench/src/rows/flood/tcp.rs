//! One peer writes lines as fast as it can.

use std::cell::OnceCell;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use punctual::net::{Connection, Session, TcpServer};
use punctual::{Builder, Context, EventLoop, PanicPolicy, Precision};
use tokio::io::AsyncReadExt;

use super::{Flood, targets};
use crate::measure::{Core, spawn_on};
#[cfg(feature = "c-peers")]
use crate::peers::native::{ReadingLoop, drive_on};
use crate::peers::{Scenario, TOKIO_TIMERFD, uring, with_diagnostics};
use crate::row::Bound::AtLeast;
use crate::row::{Contender, Margin, Row, Sample, contender, sample, target};
use crate::rows::chain::{Chain, LONG_LINKS, none_early};
use crate::rows::echo::WITH_DIAGNOSTICS;

const LINE: &[u8; 32] = b"0123456789abcdefghijklmnopqrstu\n";
const WORK: Duration = Duration::from_micros(2);
/// The peers handle whole reads between timers, so a small buffer suits them. With this one,
/// reading is still a small part of their work.
const PEER_BUFFER: usize = 4 << 10;
const RATE: &str = "lines a second";
const THROUGH_HANDLE: &str = "punctual through a Handle";
const NO_TIMER: &str = "punctual with no timer";

pub fn row() -> Row {
    Row {
        name: "tcp-flood",
        about: "\
            The chain, while one peer writes 32-byte lines as fast as it can to a `Session` \
            that takes one line a call and works 2 µs on it. The other libraries read 4 KiB at \
            a time, which suits their timers, and tokio yields after each read.",
        size: LONG_LINKS,
        margin: Margin::Wide,
        contenders: vec![
            flooded("punctual", |flood, listener| {
                flood.run_on_punctual(serve(flood, listener, EventLoop::builder())?)
            }),
            flooded("punctual exact", |flood, listener| {
                flood.run_on_punctual(serve(
                    flood,
                    listener,
                    EventLoop::builder().precision(Precision::Exact),
                )?)
            }),
            flooded(WITH_DIAGNOSTICS, |flood, listener| {
                flood.run_on_punctual(serve(
                    flood,
                    listener,
                    with_diagnostics(EventLoop::builder()),
                )?)
            }),
            flooded(THROUGH_HANDLE, through_handle),
            contender(NO_TIMER, with_no_timer),
            flooded("tokio", |flood, listener| {
                flood.run_on_tokio(read_on_tokio(Rc::clone(flood), listener.accept()?.0))
            }),
            flooded(TOKIO_TIMERFD, |flood, listener| {
                flood.run_on_tokio_with_a_timerfd(read_on_tokio(
                    Rc::clone(flood),
                    listener.accept()?.0,
                ))
            }),
            #[cfg(feature = "c-peers")]
            flooded("libuv", |flood, listener| native(ReadingLoop::libuv()?, flood, listener)),
            #[cfg(feature = "c-peers")]
            flooded("Asio", |flood, listener| native(ReadingLoop::asio()?, flood, listener)),
            flooded(uring::COMPIO, compio),
        ],
        targets: |row, results| {
            let mut all = Vec::new();
            for name in ["punctual", "punctual exact", WITH_DIAGNOSTICS, THROUGH_HANDLE] {
                let (what, kept) = (
                    format!("{name}: {RATE}, % of those with no timer"),
                    100.0 * results.ratio(row, [name, NO_TIMER], RATE),
                );
                all.extend(targets(row, results, name, 5.0));
                all.push(target(&what, kept, AtLeast(90.0)));
            }
            all.push(none_early(row, results));
            all
        },
    }
}

fn flooded(name: &str, drive: fn(&Rc<Flood>, TcpListener) -> Result<()>) -> Contender {
    contender(name, move |links| {
        let flood = Flood::new(links, LINE.len(), WORK)?;
        drive(&flood, start_peer()?)?;
        flood.sample(RATE)
    })
}

/// Returns a listener at which the peer is waiting. The peer writes until its connection fails.
fn start_peer() -> Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (mut stream, lines) = (TcpStream::connect(listener.local_addr()?)?, LINE.repeat(2_048));
    spawn_on(Core::First, move || -> Result<()> {
        loop {
            stream.write_all(&lines)?;
        }
    })?;
    Ok(listener)
}

/// Handles the first line, if it is whole, and returns its length.
fn take_line(flood: &Flood, data: &[u8]) -> usize {
    let Some(end) = data.iter().position(|&byte| byte == b'\n') else { return 0 };
    flood.handle(&data[..=end]);
    end + 1
}

/// Handles the whole lines in `input`, and leaves the rest there.
fn take_lines(flood: &Flood, input: &mut Vec<u8>) {
    let mut used = 0;
    while let len @ 1.. = take_line(flood, &input[used..]) {
        used += len;
    }
    input.drain(..used);
}

fn serve(flood: &Rc<Flood>, listener: TcpListener, options: Builder) -> Result<EventLoop> {
    struct Lines(Rc<Flood>);

    impl Session for Lines {
        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            take_line(&self.0, data)
        }
    }

    let options = options.panic_policy(PanicPolicy::Propagate);
    let (mut event_loop, flood) = (options.build()?, Rc::clone(flood));
    TcpServer::adopt(listener).serve_local(&mut event_loop, move || Lines(Rc::clone(&flood)))?;
    Ok(event_loop)
}

fn through_handle(flood: &Rc<Flood>, listener: TcpListener) -> Result<()> {
    thread_local! {
        /// A `Handle` takes only closures that are `Send`, so they cannot hold the chain.
        static CHAIN: OnceCell<Rc<Chain>> = const { OnceCell::new() };
    }

    fn arm(cx: &Context, due: Instant) {
        let on_timer = |cx: &mut Context| match CHAIN.with(|chain| chain.get()?.on_timer()) {
            Some(next) => arm(cx, next),
            None => cx.stop(),
        };
        cx.handle().run_at(due, on_timer).expect("the loop is running");
    }

    let mut event_loop = serve(flood, listener, EventLoop::builder())?;
    CHAIN.with(|chain| _ = chain.set(Rc::clone(&flood.chain)));
    arm(&event_loop, flood.chain.start().context("no timer")?);
    Ok(event_loop.run()?)
}

/// Another thread stops the loop, after as long as the chain would take.
fn with_no_timer(links: usize) -> Result<Sample> {
    let flood = Flood::new(links, LINE.len(), WORK)?;
    let mut event_loop = serve(&flood, start_peer()?, EventLoop::builder())?;
    let handle = event_loop.handle();
    spawn_on(Core::First, move || {
        thread::sleep(Duration::from_millis(2) * links as u32);
        handle.stop();
        Ok(())
    })?;
    // This starts the stopwatch. The deadline is not armed.
    flood.chain.start();
    event_loop.run()?;
    let cpu = sample([("CPU %", flood.chain.stopwatch().cpu_percent())]);
    Ok([cpu, flood.throughput(RATE)?].concat())
}

async fn read_on_tokio(flood: Rc<Flood>, stream: TcpStream) -> Result<()> {
    stream.set_nonblocking(true)?;
    let mut stream = tokio::net::TcpStream::from_std(stream)?;
    let mut input = Vec::with_capacity(PEER_BUFFER);
    while stream.read_buf(&mut input).await? > 0 {
        take_lines(&flood, &mut input);
        // Without this, tokio would let the task make 128 reads before any timer.
        tokio::task::yield_now().await;
    }
    bail!("the peer has gone")
}

fn compio(flood: &Rc<Flood>, listener: TcpListener) -> Result<()> {
    let ((stream, _), reading) = (listener.accept()?, Rc::clone(flood));
    uring::chain_beside(&*flood.chain, async move {
        let mut stream = compio::net::TcpStream::from_std(stream)?;
        let mut input = Vec::with_capacity(PEER_BUFFER);
        loop {
            let compio::BufResult(len, filled) =
                compio::io::AsyncReadExt::append(&mut stream, input).await;
            ensure!(len? > 0, "the peer has gone");
            input = filled;
            take_lines(&reading, &mut input);
        }
    })
}

#[cfg(feature = "c-peers")]
fn native(event_loop: ReadingLoop, flood: &Rc<Flood>, listener: TcpListener) -> Result<()> {
    let (reading, mut input) = (Rc::clone(flood), Vec::new());
    event_loop.read_tcp(listener.accept()?.0, PEER_BUFFER, move |bytes| {
        input.extend_from_slice(bytes);
        take_lines(&reading, &mut input);
    })?;
    drive_on(event_loop.into(), Rc::clone(&flood.chain));
    Ok(())
}
