//! Two loops, with all the heavy connections starting on one.

use std::collections::HashMap;
use std::net::{SocketAddr, TcpListener};
use std::sync::Mutex;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use punctual::net::{Connection, Session, TcpServer};
use punctual::{Handle, Pool};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::load::{Load, Message};
use crate::measure::work_until;
use crate::peers::echo::accept_each;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

/// Together these take 80% of one core.
const CONNECTIONS: usize = 16;
const WORK: Duration = Duration::from_micros(250);
const EVERY: Duration = Duration::from_millis(5);
const SETTLED: Duration = Duration::from_secs(3);
const WATCHED: Duration = Duration::from_secs(2);

/// When each message was served, on which thread, and whether its connection's last one was not.
static SERVED: Mutex<Vec<(Instant, ThreadId, bool)>> = Mutex::new(Vec::new());

pub fn row() -> Row {
    Row {
        name: "skew",
        about: "\
            Sixteen connections that together take 80% of a core all start on one of two \
            loops. The loads are compared from the third second to the fifth. tokio has two \
            workers, which steal tasks.",
        size: ((SETTLED + WATCHED).as_millis() / EVERY.as_millis()) as usize,
        margin: Margin::Wide,
        contenders: vec![contender("punctual", punctual), contender("tokio", tokio)],
        targets: |row, results| {
            vec![target(
                "points apart after 3 s",
                results.median(row, "punctual", "points apart"),
                AtMost(15.0),
            )]
        },
    }
}

fn serve_one(last_thread: &mut Option<ThreadId>) {
    let (now, thread) = (Instant::now(), thread::current().id());
    work_until(now + WORK);
    SERVED.lock().expect("no panics").push((
        now,
        thread,
        last_thread.replace(thread) != Some(thread),
    ));
}

fn measure(server: SocketAddr, sweeps: usize) -> Result<Sample> {
    let mut load = Load {
        server,
        connections: CONNECTIONS,
        message: Message::Echo(1),
        sweeps,
        every: EVERY,
        certificate: None,
    }
    .start()?;
    let from = Instant::now() + SETTLED;
    load.work()?;
    let (mut points, mut moves, watched) = (HashMap::new(), 0, from.elapsed());
    for &(_, thread, moved) in SERVED.lock().expect("no panics").iter().filter(|it| it.0 >= from) {
        *points.entry(thread).or_insert(0.0) += 100.0 * WORK.div_duration_f64(watched);
        moves += u32::from(moved);
    }
    ensure!(points.len() <= 2, "more than two threads served");
    let (total, most) = (points.values().sum::<f64>(), points.into_values().fold(0.0, f64::max));
    // Two idle loops are no points apart either.
    ensure!(total >= 60.0, "the load was {total:.0} points, not 80");
    Ok(sample([("points apart", most - (total - most)), ("moves after 3 s", moves.into())]))
}

fn punctual(sweeps: usize) -> Result<Sample> {
    struct Heavy(Handle, Option<ThreadId>);

    impl Session for Heavy {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            conn.move_to::<Self>(&self.0);
        }

        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            serve_one(&mut self.1);
            conn.send(data);
            data.len()
        }
    }

    let pool = Pool::new(2)?;
    let first = pool.handles()[0].clone();
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    TcpServer::adopt(listener).serve_balanced(&pool, move || Heavy(first.clone(), None))?;
    let sample = measure(address, sweeps)?;
    let greetings = &SERVED.lock().expect("no panics")[..CONNECTIONS];
    ensure!(greetings.iter().all(|it| it.1 == greetings[0].1), "they did not start on one loop");
    Ok(sample)
}

/// Its tasks cannot be placed, so they start wherever it puts them.
fn tokio(sweeps: usize) -> Result<Sample> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    runtime.spawn(accept_each(listener, |mut stream| async move {
        let mut last_thread = None;
        loop {
            let byte = stream.read_u8().await?;
            serve_one(&mut last_thread);
            stream.write_u8(byte).await?;
        }
    }));
    measure(address, sweeps)
}
