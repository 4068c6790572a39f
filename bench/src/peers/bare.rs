//! Epoll and a timerfd with nothing on top: the limit for any library.

use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::Scenario;

pub struct Epoll {
    fd: OwnedFd,
}

impl Epoll {
    pub fn new() -> Result<Epoll> {
        Ok(Epoll { fd: epoll::create(CreateFlags::CLOEXEC)? })
    }

    pub fn add(&self, source: impl AsFd, token: usize, flags: EventFlags) -> Result<()> {
        Ok(epoll::add(&self.fd, source, EventData::new_u64(token as u64), flags)?)
    }

    pub fn wait(&self, events: &mut Vec<Event>) -> Result<impl Iterator<Item = usize>> {
        events.clear();
        events.reserve(1024);
        epoll::wait(&self.fd, spare_capacity(events), None)?;
        Ok(events.iter().map(|event| event.data.u64() as usize))
    }

    /// Collects the events that are ready now.
    pub fn poll(&self, events: &mut Vec<Event>) -> Result<()> {
        events.clear();
        events.reserve(1024);
        epoll::wait(&self.fd, spare_capacity(events), Some(&Duration::ZERO.try_into()?))?;
        Ok(())
    }
}

pub fn drive<S: Scenario>(scenario: Rc<S>) -> Result<()> {
    const TIMER: usize = usize::MAX;
    let (epoll, mut events) = (Epoll::new()?, Vec::new());
    let timer = timerfd()?;
    epoll.add(&timer, TIMER, EventFlags::IN | EventFlags::ET)?;
    for (index, socket) in scenario.sockets().iter().enumerate() {
        epoll.add(socket, index, EventFlags::IN)?;
    }
    if let Some(first) = scenario.start() {
        set(&timer, first)?;
    }
    loop {
        for token in epoll.wait(&mut events)? {
            if token == TIMER {
                let Some(next) = scenario.on_timer() else { return Ok(()) };
                set(&timer, next)?;
            } else if scenario.on_readable(token).is_break() {
                return Ok(());
            }
        }
    }
}

pub fn timerfd() -> Result<OwnedFd> {
    Ok(timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::NONBLOCK)?)
}

pub fn set(timer: &OwnedFd, due: Instant) -> Result<()> {
    let delay = due.duration_since(Instant::now()).max(Duration::from_nanos(1));
    let spec = Itimerspec { it_interval: Duration::ZERO.try_into()?, it_value: delay.try_into()? };
    timerfd_settime(timer, TimerfdTimerFlags::empty(), &spec)?;
    Ok(())
}
