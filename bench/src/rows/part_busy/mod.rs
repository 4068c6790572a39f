//! The chain of timers, on a server that sleeps and wakes for requests.

mod clients;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use punctual::net::{Connection, Session, TcpServer};
use punctual::{Builder, EventLoop, Precision};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use self::clients::{Clients, REQUEST};
use super::chain::{late_at_most, none_early};
use super::in_turns::{
    self, BLOCK, Drive, EXACT, Player, STANDARD, misses_over_the_floor, on_loop,
};
use crate::measure::{Core, pin_to, work_until};
use crate::peers::{self, TOKIO_TIMERFD, chain_on_a_timerfd, echo, tokio_runtime, uring};
use crate::row::{IN_TURNS, Margin, Row, Sample, contender, credited_to};

/// The work on each request, beyond echoing it.
pub const LIGHT: Duration = Duration::ZERO;
/// This adds 40% of a core.
pub const HEAVY: Duration = Duration::from_micros(32);

pub const ABOUT_LIGHT: &str = "\
    The short chain, on an echo server that sleeps between requests. Clients on the \
    other core send 12,500 a second at random moments, over 100 connections, and time \
    the replies. So the last two columns show what a 1 kHz timer costs a request. *no \
    spinning* is punctual with `spin_budget(0.0)`. The contenders take turns in one \
    process.";
pub const ABOUT_HEAVY: &str = "The *part-busy* row, with 32 µs more work on each request.";

pub fn row(name: &'static str, about: &'static str, work: Duration) -> Row {
    let in_turns = contender(IN_TURNS, move |links| measure(links, work));
    Row {
        name,
        about,
        size: in_turns::LINKS,
        margin: Margin::Wide,
        contenders: [in_turns].into_iter().chain(uring::stand_in()).collect(),
        targets: |row, results| {
            vec![
                late_at_most(row, results, STANDARD, "p50 µs", 1.0),
                misses_over_the_floor(row, results, 3.0),
                none_early(row, results),
            ]
        },
    }
}

fn measure(links: usize, work: Duration) -> Result<Sample> {
    type Start = fn(TcpListener, Duration) -> Result<Drive>;
    let servers: &[(&str, Start)] = &[
        (STANDARD, |listener, work| serve(EventLoop::builder(), listener, work).map(on_loop)),
        (EXACT, |listener, work| {
            serve(EventLoop::builder().precision(Precision::Exact), listener, work).map(on_loop)
        }),
        ("no spinning", |listener, work| {
            serve(EventLoop::builder().spin_budget(0.0), listener, work).map(on_loop)
        }),
        ("no timer", with_no_timer),
        (TOKIO_TIMERFD, tokio),
        #[cfg(feature = "c-peers")]
        ("Asio", asio),
        (uring::COMPIO, compio),
    ];
    pin_to(Core::Second)?;
    let mut players = vec![in_turns::floor()];
    let mut loads = Vec::new();
    for &(name, start) in servers.iter().filter(|it| peers::can_run(it.0)) {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let mut drive = start(listener, work)?;
        let clients = Clients::connect(address)?;
        loads.push((name, Arc::clone(&clients)));
        players.push(Player::new(name, Box::new(move |chain| clients.during(|| drive(chain)))));
    }
    let mut figures = in_turns::take_turns(players, links)?;
    for (name, clients) in loads {
        figures.extend(credited_to(name, clients.round_trips()?));
    }
    Ok(figures)
}

struct Echo {
    work: Duration,
}

impl Session for Echo {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        work_for(self.work);
        conn.send(data);
        data.len()
    }
}

fn work_for(time: Duration) {
    if !time.is_zero() {
        work_until(Instant::now() + time);
    }
}

fn serve(options: Builder, listener: TcpListener, work: Duration) -> Result<EventLoop> {
    let mut event_loop = options.build()?;
    TcpServer::adopt(listener).serve_local(&mut event_loop, move || Echo { work })?;
    Ok(event_loop)
}

/// Serves for as long as a block of the chain takes, to give the round trip without it.
fn with_no_timer(listener: TcpListener, work: Duration) -> Result<Drive> {
    let mut event_loop = serve(EventLoop::builder(), listener, work)?;
    Ok(Box::new(move |_| {
        event_loop.run_after(Duration::from_millis(BLOCK as u64), |cx| cx.stop());
        Ok(event_loop.run()?)
    }))
}

fn tokio(listener: TcpListener, work: Duration) -> Result<Drive> {
    let runtime = tokio_runtime()?;
    runtime.spawn(echo::accept_each(listener, move |mut stream| async move {
        let mut buffer = [0; 2 * REQUEST];
        while let len @ 1.. = stream.read(&mut buffer).await? {
            work_for(work);
            stream.write_all(&buffer[..len]).await?;
        }
        Ok(())
    }));
    Ok(Box::new(move |chain| runtime.block_on(chain_on_a_timerfd(&*chain))))
}

#[cfg(feature = "c-peers")]
fn asio(listener: TcpListener, work: Duration) -> Result<Drive> {
    use crate::peers::native::{Callback, drive_on, echo_on_asio};

    let event_loop = echo_on_asio(listener, Some(Callback::new(move || work_for(work))))?;
    Ok(Box::new(move |chain| {
        drive_on(event_loop, chain);
        Ok(())
    }))
}

fn compio(listener: TcpListener, work: Duration) -> Result<Drive> {
    let runtime = compio::runtime::Runtime::new()?;
    runtime.spawn(uring::echo(listener, 2 * REQUEST, move || work_for(work))).detach();
    Ok(Box::new(move |chain| {
        runtime.block_on(uring::chain(&*chain));
        Ok(())
    }))
}
