//! WebSocket servers: the CPU of an echo and of a broadcast, the memory of an idle connection, and timers
//! amid large messages.

use std::net::TcpListener;
use std::rc::Rc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{SinkExt, StreamExt};
use punctual::EventLoop;
use punctual::broadcast::{Channel, Publisher, WhenSlow};
use punctual::net::TcpServer;
use punctual_websocket::{Message, Upgrade, WebSocket, WsServer, WsSession};
use tokio::sync::broadcast;
use tokio_tungstenite::accept_async_with_config;
use tokio_tungstenite::tungstenite::protocol::{self, WebSocketConfig};

use super::chain::{Chain, LONG_DELAYS, LONG_LINKS, Watches, none_early};
use super::echo::{CPU, cpu_against, start};
use crate::load::{self, Load};
use crate::measure::{anonymous_bytes, process_cpu};
use crate::peers::echo::accept_each;
use crate::peers::{Scenario, chain_of_sleeps, punctual_on, tokio_runtime};
use crate::row::Bound::AtMost;
use crate::row::{
    Contender, Margin, Results, Row, Sample, Target, contender, no_targets, sample, target,
};

const PLAYERS: usize = 1_000;
const SNAPSHOT: usize = 200;
const TICK: Duration = Duration::from_nanos(1_000_000_000 / 60);
const BROADCAST_CPU: &str = "CPU ns a message";
const LARGE: usize = 16 << 20;
const BYTES: &str = "bytes";

#[derive(Clone, Copy)]
enum Server {
    Punctual,
    Tungstenite { read_buffer: usize },
}

static ECHOED: AtomicUsize = AtomicUsize::new(0);

/// tungstenite's default read buffer of 128 KiB is slow for small messages, and a small one for large ones.
const SERVERS: [(&str, Server); 4] = [
    ("punctual", Server::Punctual),
    ("tokio-tungstenite", Server::Tungstenite { read_buffer: 128 << 10 }),
    ("tokio-tungstenite, 32 KiB reads", Server::Tungstenite { read_buffer: 32 << 10 }),
    ("tokio-tungstenite, 4 KiB reads", Server::Tungstenite { read_buffer: 4 << 10 }),
];

pub fn rows() -> [Row; 5] {
    let broadcast = Row {
        name: "ws-broadcast",
        about: "One WebSocket message of 200 bytes goes to 1,000 players, 60 times a second.",
        size: 30 * PLAYERS,
        margin: Margin::Close,
        contenders: contenders(broadcast_cpu),
        targets: no_targets,
    };
    let idle = Row {
        name: "ws-connections",
        about: "\
            Memory for each of 300 idle WebSocket connections, after each has had 1 MB echoed. \
            The loop's own buffers are spread over so few.",
        size: 300,
        margin: Margin::Wide,
        contenders: contenders(idle_bytes),
        targets: |row, results| against_the_best(row, results, BYTES, 0.5),
    };
    let large = Row {
        name: "ws-large",
        about: "\
            The chain shares its loop with a WebSocket connection that has messages of 16 MiB \
            echoed, one after another.",
        size: 2 * LONG_LINKS,
        margin: Margin::Wide,
        contenders: contenders(lateness),
        targets: |row, results| vec![none_early(row, results)],
    };
    let small_echo = echo("ws-echo", ABOUT_SMALL, 64, 20_000);
    let large_echo = Row {
        targets: |row, results| against_the_best(row, results, CPU, 1.0),
        ..echo("ws-echo-16k", ABOUT_LARGE, 16 << 10, 12_000)
    };
    [small_echo, large_echo, broadcast, idle, large]
}

const ABOUT_SMALL: &str = "\
    100 WebSocket connections have messages of 64 bytes echoed. tokio-tungstenite runs \
    with three sizes of read buffer.";
const ABOUT_LARGE: &str = "\
    The *ws-echo* row, with messages of 16 KiB. The target is against the best size of \
    buffer.";

fn echo(name: &'static str, about: &'static str, bytes: usize, size: usize) -> Row {
    Row {
        name,
        about,
        size,
        margin: Margin::Counted,
        contenders: contenders(move |server, trips| {
            let address = start(move |listener| serve_echo(server, listener))?;
            cpu_against(address, None, 100, load::Message::WsEcho(bytes), trips)
        }),
        targets: no_targets,
    }
}

fn contenders(run: impl Fn(Server, usize) -> Result<Sample> + Copy + 'static) -> Vec<Contender> {
    SERVERS.map(|(name, server)| contender(name, move |size| run(server, size))).into()
}

fn against_the_best(row: &str, results: &Results, figure: &str, most: f64) -> Vec<Target> {
    let peer = results.best_peer(row, figure);
    let ratio = results.ratio(row, ["punctual", peer], figure);
    vec![target(&format!("punctual ÷ {peer}"), ratio, AtMost(most))]
}

/// Each connection has one megabyte echoed as it opens, and then stays idle.
fn idle_bytes(server: Server, connections: usize) -> Result<Sample> {
    let before = anonymous_bytes()?;
    let mut load = Load {
        server: start(move |listener| serve_echo(server, listener))?,
        connections,
        message: load::Message::WsEcho(1_000_000),
        sweeps: 0,
        every: Duration::ZERO,
        certificate: None,
    }
    .start()?;
    load.work()?;
    Ok(sample([(BYTES, (anonymous_bytes()? - before) / connections as f64)]))
}

/// Another thread publishes each snapshot once, and the load reads every copy.
fn broadcast_cpu(server: Server, messages: usize) -> Result<Sample> {
    let (address, mut publish): (_, Box<dyn FnMut() + Send>) = match server {
        Server::Punctual => {
            let mut publisher = Publisher::new();
            let channel = publisher.channel();
            let address = start(|listener| Ok(punctual(listener, Player(channel))?.run()?))?;
            (address, Box::new(move || publisher.send(Message::binary([7; SNAPSHOT]))))
        }
        Server::Tungstenite { read_buffer } => {
            let publisher = broadcast::Sender::new(1_024);
            let channel = publisher.clone();
            let address = start(move |listener| tokio_players(listener, read_buffer, channel))?;
            let snapshot = || protocol::Message::binary(vec![7; SNAPSHOT]);
            (address, Box::new(move || _ = publisher.send(snapshot())))
        }
    };
    let ticks = messages / PLAYERS;
    let mut load = Load {
        server: address,
        connections: PLAYERS,
        message: load::Message::WsListen(SNAPSHOT),
        sweeps: ticks,
        every: Duration::ZERO,
        certificate: None,
    }
    .start()?;
    let (before, start) = (process_cpu(), Instant::now());
    thread::scope(|scope| {
        scope.spawn(|| {
            for tick in 1..=ticks as u32 {
                thread::sleep((TICK * tick).saturating_sub(start.elapsed()));
                publish();
            }
        });
        load.work()
    })?;
    let cpu = process_cpu() - before;
    Ok(sample([
        (BROADCAST_CPU, cpu.as_nanos() as f64 / (ticks * PLAYERS) as f64),
        ("CPU %", 100.0 * cpu.as_secs_f64() / start.elapsed().as_secs_f64()),
    ]))
}

/// The chain shares its loop with a connection that has 16 MiB messages echoed, one after another.
fn lateness(server: Server, links: usize) -> Result<Sample> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let mut load = Load {
        server: listener.local_addr()?,
        connections: 0,
        message: load::Message::WsFlood(LARGE),
        sweeps: 1,
        every: Duration::ZERO,
        certificate: None,
    }
    .start()?;
    load.work()?;
    let chain = Chain::new(links, LONG_DELAYS, Watches::NONE)?;
    match server {
        Server::Punctual => punctual_on(punctual(listener, Echo)?, Rc::clone(&chain))?,
        Server::Tungstenite { read_buffer } => tokio_runtime()?.block_on(async {
            let first = chain.start().context("no timer")?;
            tokio::spawn(tokio_echo(listener, read_buffer));
            chain_of_sleeps(first, &*chain, |when| tokio::time::sleep_until(when.into())).await;
            anyhow::Ok(())
        })?,
    }
    let echoed = ECHOED.load(Relaxed);
    ensure!(echoed > 1, "only {echoed} messages were echoed");
    let rate = sample([("messages a second", 1e9 / chain.stopwatch().nanos_each(echoed))]);
    Ok([chain.sample()?, rate].concat())
}

fn serve_echo(server: Server, listener: TcpListener) -> Result<()> {
    match server {
        Server::Punctual => Ok(punctual(listener, Echo)?.run()?),
        Server::Tungstenite { read_buffer } => {
            tokio_runtime()?.block_on(tokio_echo(listener, read_buffer))
        }
    }
}

#[derive(Clone)]
struct Echo;

impl WsSession for Echo {
    fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message) {
        ws.send(message);
        ECHOED.fetch_add(1, Relaxed);
    }
}

#[derive(Clone)]
struct Player(Channel<Message>);

impl WsSession for Player {
    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, _: &Upgrade) {
        ws.feed(&self.0, WhenSlow::Drop);
    }

    fn on_message(&mut self, _: &mut WebSocket<'_, '_>, _: &Message) {}
}

fn punctual(listener: TcpListener, session: impl WsSession + Clone) -> Result<EventLoop> {
    let mut event_loop = EventLoop::new()?;
    let make = move || WsServer::new().message_limit(LARGE).accept(session.clone());
    TcpServer::adopt(listener).serve_local(&mut event_loop, make)?;
    Ok(event_loop)
}

async fn tokio_echo(listener: TcpListener, read_buffer: usize) -> Result<()> {
    let config = WebSocketConfig::default().read_buffer_size(read_buffer);
    accept_each(listener, move |socket| async move {
        let mut ws = accept_async_with_config(socket, Some(config)).await?;
        while let Some(message) = ws.next().await.transpose()? {
            if message.is_binary() {
                ws.send(message).await?;
                ECHOED.fetch_add(1, Relaxed);
            }
        }
        Ok(())
    })
    .await
}

/// A player's task reads too, or it would answer no ping and no close frame.
fn tokio_players(
    listener: TcpListener,
    read_buffer: usize,
    channel: broadcast::Sender<protocol::Message>,
) -> Result<()> {
    let config = WebSocketConfig::default().read_buffer_size(read_buffer);
    tokio_runtime()?.block_on(accept_each(listener, move |socket| {
        let mut snapshots = channel.subscribe();
        async move {
            let mut ws = accept_async_with_config(socket, Some(config)).await?;
            loop {
                tokio::select! {
                    biased;
                    snapshot = snapshots.recv() => ws.send(snapshot?).await?,
                    input = ws.next() => {
                        if input.transpose()?.is_none() {
                            return Ok(());
                        }
                    }
                }
            }
        }
    }))
}
