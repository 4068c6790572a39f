//! What the C interface costs: lateness beside Rust's, and echo and timers beside libuv's.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::mpsc;
use std::thread;

use anyhow::Result;
use punctual::EventLoop;

use super::echo::{CPU, cpu_against, cpu_each};
use super::in_turns::{self, Player, STANDARD, on_loop};
use super::timer_cost::{self, Deadline, Timers};
use crate::load::Message;
use crate::measure::{Core, pin_to};
use crate::peers::echo::SERVERS;
use crate::peers::native::{self, LIBUV, Loop, PunctualC};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{IN_TURNS, Margin, Row, Sample, contender, target};

const FROM_C: &str = "punctual from C";
const CONNECTIONS: usize = 100;
const MESSAGE: Message = Message::Echo(64);

pub fn rows() -> [Row; 3] {
    [lateness(), echo(), timers()]
}

fn lateness() -> Row {
    Row {
        name: "c-lateness",
        about: "\
            The short chain on an idle loop, through the C interface and from Rust. The two \
            take turns in one process.",
        size: in_turns::LINKS,
        margin: Margin::Wide,
        contenders: vec![contender(IN_TURNS, take_turns)],
        targets: |row, results| {
            let more = results.compare(row, [FROM_C, STANDARD], "p50 µs", |c, rust| c - rust);
            vec![target("p50 µs, less Rust's", more, AtMost(0.2))]
        },
    }
}

fn take_turns(links: usize) -> Result<Sample> {
    let from_c = Loop::from(PunctualC::new()?);
    let drive = move |chain| {
        native::drive_on(from_c, chain);
        Ok(())
    };
    let players = vec![
        Player::new(STANDARD, on_loop(EventLoop::new()?)),
        Player::new(FROM_C, Box::new(drive)),
    ];
    in_turns::take_turns(players, links)
}

fn echo() -> Row {
    let others = SERVERS.iter().filter(|(name, _)| [STANDARD, "libuv"].contains(name));
    let others = others.map(|&(name, serve)| {
        contender(name, move |trips| cpu_each(serve, CONNECTIONS, MESSAGE, trips))
    });
    let from_c =
        contender(FROM_C, |trips| cpu_against(start_echo()?, None, CONNECTIONS, MESSAGE, trips));
    Row {
        name: "c-echo",
        about: "\
            The *echo-100x64* row, with a server that is written in C on punctual's C \
            interface.",
        size: 20_000,
        margin: Margin::Counted,
        contenders: [from_c].into_iter().chain(others).collect(),
        targets: |row, results| {
            vec![target("from C ÷ libuv", results.ratio(row, [FROM_C, "libuv"], CPU), AtMost(1.0))]
        },
    }
}

/// Starts a server on the second core.
fn start_echo() -> Result<SocketAddr> {
    let (tell, port) = mpsc::channel();
    thread::spawn(move || -> Result<()> {
        pin_to(Core::Second)?;
        let event_loop = PunctualC::new()?;
        tell.send(event_loop.serve_echo()?)?;
        Loop::from(event_loop).run();
        Ok(())
    });
    Ok((Ipv4Addr::LOCALHOST, port.recv()?).into())
}

fn timers() -> Row {
    Row {
        name: "c-timers",
        about: "\
            The *timers* row, through the C interface. The last two columns add arming to \
            cancelling, with a million timers pending and with 10,000.",
        size: 1_000_000,
        margin: Margin::Wide,
        contenders: vec![
            contender(FROM_C, |count| both_sizes(PunctualC::new, count)),
            contender(STANDARD, |count| both_sizes(|| Ok(EventLoop::new()?), count)),
            contender("libuv", |count| both_sizes(|| timer_cost::native::timers(&LIBUV), count)),
        ],
        targets: |row, results| {
            let faster = |figure| {
                let ratio = results.ratio(row, ["libuv", FROM_C], figure);
                target(&format!("{figure}: libuv ÷ from C"), ratio, AtLeast(2.0))
            };
            vec![faster(MANY), faster(FEW)]
        },
    }
}

const MANY: &str = "arm and cancel ns, 1,000,000 pending";
const FEW: &str = "arm and cancel ns, 10,000 pending";

fn both_sizes<T: Timers>(make: impl Fn() -> Result<T>, count: usize) -> Result<Sample> {
    let arm_and_cancel = |sample: &Sample| {
        let parts = sample.iter().filter(|(name, _)| name == "arm ns" || name == "cancel ns");
        parts.map(|(_, nanos)| nanos).sum()
    };
    let mut sample = timer_cost::measure(make()?, count)?;
    let few = timer_cost::measure(make()?, count / 100)?;
    sample.extend([(MANY.into(), arm_and_cancel(&sample)), (FEW.into(), arm_and_cancel(&few))]);
    Ok(sample)
}

impl Timers for PunctualC {
    type Id = u64;

    fn arm(&mut self, deadline: Deadline) -> u64 {
        self.arm_after(deadline.after)
    }

    fn postpone(&mut self, timer: &mut u64, deadline: Deadline) {
        assert!(self.postpone_by(*timer, deadline.after));
    }

    fn cancel(&mut self, timer: u64) {
        assert!(self.cancel_id(timer));
    }

    fn turn(&mut self) -> Result<()> {
        Loop::from(*self).turn();
        Ok(())
    }
}
