//! All the clients, on one thread with a bare epoll. Each request is timed from when it was due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::{Timespec, epoll};

use super::client::{Client, Transport};
use super::server::Addresses;
use crate::measure::quantile;
use crate::row::{Sample, sample};

/// The server is replaced after this. Requests that are due sooner are checked, but not timed.
pub const WARM_UP: Duration = Duration::from_millis(800);
/// The load goes on for a period beyond the 2 s that an upgrade may take.
const DURATION: Duration = Duration::from_secs(3);
const PERIOD: Duration = Duration::from_millis(200);
/// How long the last answers may take.
const PATIENCE: Duration = Duration::from_secs(3);
const NEWCOMER_GAP: Duration = Duration::from_millis(2);
const NEWCOMER_REQUESTS: u32 = 2;
/// The most requests to send, or sockets to read, before turning to the other.
const BATCH: usize = 64;

pub const FAULTS: &str = "clients cut off or answered wrongly";
pub const UNANSWERED: &str = "requests unanswered";
pub const REFUSED: &str = "connects refused";
pub const LONGEST_WAIT: &str = "longest wait ms";

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Tcp,
    Udp,
    /// It connects when its first request is due, so that request's wait includes the connect.
    Newcomer,
}

/// A client's requests. Times count from the start of the load.
#[derive(Clone, Copy)]
struct Plan {
    group: Group,
    first: Duration,
    period: Duration,
    requests: u32,
}

pub struct Load {
    server: Addresses,
    epoll: OwnedFd,
    plans: Vec<Plan>,
    /// There is none before a client connects, or after it has failed or left.
    clients: Vec<Option<Client>>,
    /// When each client's next request is due.
    schedule: BinaryHeap<Reverse<(Duration, usize)>>,
    waits: Vec<(Group, Duration)>,
    unanswered: u32,
    faults: u32,
    refused: u32,
}

/// One client in ten uses UDP.
fn transport_of(number: usize) -> Transport {
    if number.is_multiple_of(10) { Transport::Udp } else { Transport::Tcp }
}

/// Idle clients make one request before the upgrade and one after, and no newcomer joins them.
fn plan(count: usize, is_idle: bool) -> Vec<Plan> {
    let period = if is_idle { DURATION - PERIOD } else { PERIOD };
    let regular = |number| Plan {
        group: match transport_of(number) {
            Transport::Tcp => Group::Tcp,
            Transport::Udp => Group::Udp,
        },
        first: PERIOD * number as u32 / count as u32,
        period,
        requests: DURATION.div_duration_f64(period).ceil() as u32,
    };
    let newcomer =
        |first| Plan { group: Group::Newcomer, first, period, requests: NEWCOMER_REQUESTS };
    let mut plans: Vec<_> = (0..count).map(regular).collect();
    if !is_idle {
        let arrivals = (0..).map(|number| NEWCOMER_GAP * number);
        plans.extend(arrivals.take_while(|&first| first < DURATION - PERIOD).map(newcomer));
    }
    plans
}

impl Load {
    /// Connects `count` clients.
    pub fn connect(server: Addresses, count: usize, is_idle: bool) -> Result<Load> {
        let plans = plan(count, is_idle);
        let requests = plans.iter().map(|plan| plan.requests as usize).sum();
        let mut load = Load {
            server,
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            clients: plans.iter().map(|_| None).collect(),
            schedule: plans.iter().enumerate().map(|(n, plan)| Reverse((plan.first, n))).collect(),
            plans,
            waits: Vec::with_capacity(requests),
            unanswered: 0,
            faults: 0,
            refused: 0,
        };
        for number in 0..count {
            load.join(number)?;
        }
        Ok(load)
    }

    pub fn run(mut self, start: Instant) -> Result<Sample> {
        let mut events = Vec::with_capacity(BATCH);
        while start.elapsed() < DURATION + PATIENCE {
            self.send_due(start.elapsed());
            let wake_at = match self.schedule.peek() {
                Some(&Reverse((due, _))) => due,
                None if self.unanswered > 0 => DURATION + PATIENCE,
                None => break,
            };
            let timeout = Timespec::try_from(wake_at.saturating_sub(start.elapsed()))?;
            epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&timeout))?;
            for event in events.drain(..) {
                self.receive(event.data.u64() as usize, start);
            }
        }
        ensure!(self.schedule.is_empty(), "the clients could not keep to their schedule");
        Ok(self.figures())
    }

    fn join(&mut self, number: usize) -> io::Result<()> {
        let client = Client::connect(self.server, transport_of(number), number)?;
        let data = epoll::EventData::new_u64(number as u64);
        epoll::add(&self.epoll, &client, data, epoll::EventFlags::IN)?;
        self.clients[number] = Some(client);
        Ok(())
    }

    fn send_due(&mut self, now: Duration) {
        for _ in 0..BATCH {
            match self.schedule.peek() {
                Some(&Reverse((due, number))) if due <= now => {
                    self.schedule.pop();
                    self.send(number, due);
                }
                _ => break,
            }
        }
    }

    fn send(&mut self, number: usize, due: Duration) {
        let plan = self.plans[number];
        if plan.group == Group::Newcomer
            && due == plan.first
            && let Err(error) = self.join(number)
        {
            eprintln!("client {number} cannot connect: {error}");
            self.refused += 1;
        }
        let Some(client) = &mut self.clients[number] else { return };
        self.unanswered += 1;
        match client.send() {
            Ok(()) if client.sent() == plan.requests => {}
            Ok(()) => self.schedule.push(Reverse((due + plan.period, number))),
            Err(error) => self.fail(number, &error),
        }
    }

    fn receive(&mut self, number: usize, start: Instant) {
        let plan = self.plans[number];
        let Some(client) = &mut self.clients[number] else { return };
        let before = client.answered();
        let result = client.receive();
        let now = start.elapsed();
        for request in before..client.answered() {
            self.unanswered -= 1;
            let due = plan.first + plan.period * request;
            if due >= WARM_UP {
                self.waits.push((plan.group, now - due));
            }
        }
        // A UDP newcomer keeps its port, since a later one with that port would continue its session.
        let leaves = plan.group == Group::Newcomer && transport_of(number) == Transport::Tcp;
        match result {
            Ok(()) if leaves && client.answered() == plan.requests => self.clients[number] = None,
            Ok(()) => {}
            Err(error) => self.fail(number, &error),
        }
    }

    fn fail(&mut self, number: usize, error: &io::Error) {
        eprintln!("client {number}: {error}");
        self.faults += 1;
        self.clients[number] = None;
    }

    fn figures(&self) -> Sample {
        let mut figures = sample([
            (FAULTS, self.faults.into()),
            (UNANSWERED, self.unanswered.into()),
            (REFUSED, self.refused.into()),
        ]);
        for (name, group, share) in [
            ("wait p50 ms", None, 0.5),
            ("wait p99 ms", None, 0.99),
            (LONGEST_WAIT, None, 1.0),
            ("TCP's longest ms", Some(Group::Tcp), 1.0),
            ("UDP's longest ms", Some(Group::Udp), 1.0),
            ("newcomers' longest ms", Some(Group::Newcomer), 1.0),
        ] {
            let waits = self.waits.iter().filter(|(of, _)| group.is_none_or(|group| group == *of));
            let millis: Vec<_> = waits.map(|(_, wait)| wait.as_secs_f64() * 1e3).collect();
            if !millis.is_empty() {
                figures.push((name.to_owned(), quantile(millis, share)));
            }
        }
        figures
    }
}
