//! Ten clients make round trips with one server in simulated time, and then all are idle for an hour.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use punctual::net::{Connection, Session, TcpClient, TcpServer};
use punctual::sim::{Link, Simulation};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::row::Bound::AtLeast;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const CLIENTS: usize = 10;
const MESSAGE: [u8; 64] = [7; 64];
const LATENCY: Duration = Duration::from_millis(20);
const HOUR: Duration = Duration::from_secs(3_600);
const TRIPS: &str = "round trips, ms";
const WHOLE: &str = "with the idle hour, ms";

pub fn row() -> Row {
    Row {
        name: "sim",
        about: "\
            Ten simulated clients each make 1,000 round trips with one server, over links of \
            20 ms, and then all are idle for an hour. The figures are real time. turmoil \
            advances in ticks, of 1 ms by default, so it pays for idle time. With a tick as \
            long as the links' latency it is the faster of the two while there is traffic, but \
            every event is then rounded to 20 ms.",
        size: 1_000,
        margin: Margin::Wide,
        contenders: vec![
            contender("punctual", punctual),
            contender("turmoil", |trips| turmoil(trips, Duration::from_millis(1))),
            contender("turmoil with a tick of 20 ms", |trips| turmoil(trips, LATENCY)),
        ],
        targets: |row, results| {
            let ratio = results.ratio(row, ["turmoil", "punctual"], WHOLE);
            vec![target("turmoil ÷ punctual", ratio, AtLeast(3.0))]
        },
    }
}

/// `run` is given whether the round trips are over. It returns the simulated time so far.
fn measure(trips: usize, mut run: impl FnMut(bool) -> Result<Duration>) -> Result<Sample> {
    let start = Instant::now();
    let (busy_until, busy) = (run(false)?, start.elapsed());
    let (idle_until, whole) = (run(true)?, start.elapsed());
    ensure!(busy_until >= 2 * LATENCY * trips as u32, "the round trips took {busy_until:?}");
    ensure!(idle_until >= busy_until + HOUR, "it ended at {idle_until:?}");
    Ok(sample([(TRIPS, busy.as_secs_f64() * 1e3), (WHOLE, whole.as_secs_f64() * 1e3)]))
}

struct Echo;

impl Session for Echo {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        conn.send(data);
        data.len()
    }
}

struct Asker {
    left: usize,
    finished: Rc<Cell<usize>>,
}

impl Session for Asker {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.send(&MESSAGE);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        if data.len() < MESSAGE.len() {
            return 0;
        }
        self.left -= 1;
        match self.left {
            0 => self.finished.update(|it| it + 1),
            _ => _ = conn.send(&MESSAGE),
        }
        MESSAGE.len()
    }
}

fn punctual(trips: usize) -> Result<Sample> {
    let (mut sim, finished) = (Simulation::new(1), Rc::new(Cell::new(0)));
    sim.set_default_link(Link::default().latency(LATENCY));
    sim.host("server").start(|cx| TcpServer::bind("0.0.0.0:80")?.serve_local(cx, || Echo))?;
    for number in 0..CLIENTS {
        let finished = Rc::clone(&finished);
        let session = move || Asker { left: trips, finished: Rc::clone(&finished) };
        let main = move |cx: &mut _| Ok(TcpClient::to("server:80").connect(cx, session.clone()));
        sim.host(format!("client-{number}")).start(main)?;
    }
    measure(trips, |is_idle| {
        if is_idle {
            sim.run_for(HOUR)
        } else {
            sim.run_until(HOUR, |_| finished.get() == CLIENTS)
        }?;
        Ok(sim.elapsed())
    })
}

fn turmoil(trips: usize, tick: Duration) -> Result<Sample> {
    let mut builder = turmoil::Builder::new();
    builder.rng_seed(1).tick_duration(tick).simulation_duration(3 * HOUR);
    let mut sim = builder.min_message_latency(LATENCY).max_message_latency(LATENCY).build();
    sim.host("server", || async {
        let listener = turmoil::net::TcpListener::bind("0.0.0.0:80").await?;
        loop {
            let (mut stream, mut buffer) = (listener.accept().await?.0, MESSAGE);
            tokio::spawn(async move {
                while let len @ 1.. = stream.read(&mut buffer).await? {
                    stream.write_all(&buffer[..len]).await?;
                }
                std::io::Result::Ok(())
            });
        }
    });
    let finished = Rc::new(Cell::new(0));
    for number in 0..CLIENTS {
        let finished = Rc::clone(&finished);
        sim.client(format!("client-{number}"), async move {
            let mut stream = turmoil::net::TcpStream::connect("server:80").await?;
            for _ in 0..trips {
                stream.write_all(&MESSAGE).await?;
                stream.read_exact(&mut { MESSAGE }).await?;
            }
            finished.update(|it| it + 1);
            // It keeps its connection, as the other's clients do.
            std::future::pending().await
        });
    }
    measure(trips, |is_idle| {
        let end = sim.elapsed() + HOUR;
        while if is_idle { sim.elapsed() < end } else { finished.get() < CLIENTS } {
            sim.step().map_err(|error| anyhow!("{error}"))?;
        }
        Ok(sim.elapsed())
    })
}
