//! Bytes travelling round a ring of socket pairs.

use std::cell::Cell;
use std::io::{Read, Write};
use std::ops::ControlFlow;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Instant;

use anyhow::{Result, ensure};

use crate::measure::{Core, Stopwatch, pin_to};
use crate::peers::{self, Driver, Scenario};
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, sample, target};

const PAIRS: usize = 1_000;
const TRAVELLERS: usize = 100;

pub fn row() -> Row {
    let drivers = peers::drivers().into_iter();
    Row {
        name: "dispatch",
        about: "100 bytes travel round a ring of 1,000 socket pairs. Diagnostics are off.",
        size: 60_000,
        margin: Margin::Counted,
        contenders: drivers
            .map(|(name, drive)| contender(name, move |events| run(drive, events)))
            .collect(),
        targets: |row, results| {
            let ratio = |figure| results.ratio(row, ["punctual", "bare"], figure);
            vec![
                target("punctual ÷ bare epoll", ratio("ns an event"), AtMost(1.05)),
                target("the same, in system calls", ratio("system calls"), AtMost(1.05)),
            ]
        },
    }
}

/// The ends to watch, and the ends to write to.
pub fn socket_pairs(count: usize) -> Result<(Vec<Rc<UnixStream>>, Vec<UnixStream>)> {
    let pair = |_| {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok((Rc::new(reader), writer))
    };
    (0..count).map(pair).collect()
}

fn run(drive: Driver<Ring>, events: usize) -> Result<Sample> {
    pin_to(Core::Second)?;
    let (readers, writers) = socket_pairs(PAIRS)?;
    writers.iter().step_by(PAIRS / TRAVELLERS).try_for_each(|mut writer| writer.write_all(b"x"))?;
    let stopwatch = Cell::new(Stopwatch::start());
    let ring = Rc::new(Ring {
        readers,
        writers,
        events,
        seen: Cell::new(0),
        stopwatch,
        nanos: Cell::new(0.0),
    });
    drive(Rc::clone(&ring))?;
    ensure!(ring.seen.get() >= events, "the loop ended early");
    Ok(sample([("ns an event", ring.nanos.get())]))
}

struct Ring {
    readers: Vec<Rc<UnixStream>>,
    writers: Vec<UnixStream>,
    events: usize,
    seen: Cell<usize>,
    stopwatch: Cell<Stopwatch>,
    nanos: Cell<f64>,
}

impl Scenario for Ring {
    fn sockets(&self) -> &[Rc<UnixStream>] {
        &self.readers
    }

    fn on_readable(&self, index: usize) -> ControlFlow<()> {
        let mut bytes = [0; TRAVELLERS];
        let count = (&*self.readers[index]).read(&mut bytes).expect("the socket is ready");
        (&self.writers[(index + 1) % PAIRS]).write_all(&bytes[..count]).expect("there is room");
        self.seen.set(self.seen.get() + 1);
        if self.seen.get() != self.events {
            return ControlFlow::Continue(());
        }
        self.nanos.set(self.stopwatch.get().nanos_each(self.events));
        ControlFlow::Break(())
    }

    fn start(&self) -> Option<Instant> {
        self.stopwatch.set(Stopwatch::start());
        None
    }

    fn on_timer(&self) -> Option<Instant> {
        None
    }
}
