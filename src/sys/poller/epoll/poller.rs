//! Readiness through epoll.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::{EPOLLERR, EPOLLET, EPOLLHUP, EPOLLIN, EPOLLONESHOT, EPOLLOUT, EPOLLRDHUP, c_int};

use super::alarm::Alarm;
use super::descriptors::{new_epoll, new_eventfd};
use crate::sys::check;
use crate::sys::poller::{Interest, MAX_EVENTS, RawSource, Readiness, Token, Trigger, Wait};

// The tokens of the poller's own descriptors. Their low halves are all ones, which no caller's is.
const WAKER: Token = Token(u64::MAX);
const FIRST_ALARM: Token = Token(u32::MAX as u64);
const SECOND_ALARM: Token = Token(1 << 32 | u32::MAX as u64);

pub(crate) struct Poller {
    epoll: OwnedFd,
    /// The alarm that ends the current wait.
    alarm: Alarm,
    /// An alarm that is set in advance for the following wait. The two change places when that wait
    /// comes.
    next_alarm: Alarm,
    waker: Waker,
    /// The events that the last wait collected.
    events: Box<[libc::epoll_event; MAX_EVENTS]>,
    /// Whether the last wait found any event for the caller.
    had_events: bool,
    saw_all: bool,
}

/// Ends a wait by writing to an eventfd. It shares the ownership of that, so a late wake-up cannot
/// write to a reused descriptor.
#[derive(Clone)]
pub(crate) struct Waker(Arc<File>);

/// A copy of the epoll descriptor, which is itself readable while it has events.
pub(crate) struct NestedFd(OwnedFd);

impl Poller {
    pub(crate) fn new(origin: Instant) -> io::Result<Poller> {
        let epoll = new_epoll()?;
        let eventfd = new_eventfd()?;
        let mut poller = Poller {
            epoll,
            alarm: Alarm::new(origin, FIRST_ALARM)?,
            next_alarm: Alarm::new(origin, SECOND_ALARM)?,
            waker: Waker(Arc::new(File::from(eventfd))),
            events: Box::new([libc::epoll_event { events: 0, u64: 0 }; MAX_EVENTS]),
            had_events: false,
            saw_all: false,
        };
        // Each write and each expiry is a new edge, so none of these descriptors is ever read.
        poller.add(RawSource::of(&poller.waker.0), WAKER, Interest::READ.edge())?;
        poller.add(RawSource::of(&poller.alarm), FIRST_ALARM, Interest::READ.edge())?;
        poller.add(RawSource::of(&poller.next_alarm), SECOND_ALARM, Interest::READ.edge())?;
        Ok(poller)
    }

    pub(crate) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    pub(crate) fn add(
        &mut self,
        source: RawSource,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, source, token, epoll_flags(interest))
    }

    pub(crate) fn modify(
        &mut self,
        source: RawSource,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, source, token, epoll_flags(interest))
    }

    pub(crate) fn delete(&mut self, source: RawSource) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_DEL, source, Token(0), 0)
    }

    #[inline]
    pub(crate) fn wait(&mut self, wait: Wait) -> io::Result<usize> {
        let next = match wait {
            Wait::No => return self.collect(0),
            Wait::Until { deadline, next, now } => {
                if self.next_alarm.deadline() == Some(deadline) {
                    std::mem::swap(&mut self.alarm, &mut self.next_alarm);
                }
                if !self.alarm.will_do_for(deadline, now) {
                    // A loop that never gets to sleep needs no alarm, and the interrupt would only
                    // make its timer later: by 20 µs in a virtual machine.
                    if self.had_events && !self.alarm.may_be_stale() {
                        // Even with no events, return and do not sleep: this call may have used up
                        // a wake-up.
                        return self.collect(0);
                    }
                    self.alarm.set(Some(deadline))?;
                }
                next
            }
            Wait::Forever => {
                if self.alarm.may_be_stale() {
                    self.alarm.set(None)?;
                }
                None
            }
        };
        if self.next_alarm.deadline() != next {
            self.next_alarm.set(next)?;
        }
        self.collect(-1)
    }

    #[inline]
    pub(crate) fn mark_alarm_stale(&mut self) {
        self.alarm.mark_stale();
    }

    pub(crate) fn nest(&self) -> io::Result<NestedFd> {
        self.epoll.try_clone().map(NestedFd)
    }

    #[inline]
    pub(crate) fn event(&self, index: usize) -> (Token, Readiness) {
        let event = self.events[index];
        let has = |flags: c_int| event.events & flags as u32 != 0;
        let readiness = Readiness {
            readable: has(EPOLLIN),
            writable: has(EPOLLOUT),
            hangup: has(EPOLLHUP | EPOLLRDHUP),
            error: has(EPOLLERR),
        };
        (Token(event.u64), readiness)
    }

    #[inline]
    pub(crate) fn saw_all(&self) -> bool {
        self.saw_all
    }

    /// Calls `epoll_wait`. `timeout` is 0 to return at once, or -1 to block.
    #[inline]
    fn collect(&mut self, timeout: c_int) -> io::Result<usize> {
        let epoll = self.epoll.as_raw_fd();
        let events = self.events.as_mut_ptr();
        // SAFETY: `events` has room for `MAX_EVENTS` and outlives the call.
        let result = unsafe { libc::epoll_wait(epoll, events, MAX_EVENTS as c_int, timeout) };
        self.saw_all = (0..MAX_EVENTS as c_int).contains(&result);
        let count = match check(result) {
            Ok(count) => self.remove_own_events(count as usize),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            Err(error) => return Err(error),
        };
        self.had_events = count > 0;
        Ok(count)
    }

    /// Takes the waker's and the alarms' events out of the first `count`. Returns how many are
    /// left.
    fn remove_own_events(&mut self, count: usize) -> usize {
        let mut kept = 0;
        for index in 0..count {
            match Token(self.events[index].u64) {
                token @ (FIRST_ALARM | SECOND_ALARM) if token == self.alarm.token => {
                    self.alarm.note_rang();
                }
                FIRST_ALARM | SECOND_ALARM => self.next_alarm.note_rang(),
                WAKER => {}
                _ => {
                    self.events[kept] = self.events[index];
                    kept += 1;
                }
            }
        }
        kept
    }

    fn control(&self, op: c_int, source: RawSource, token: Token, flags: c_int) -> io::Result<()> {
        let mut event = libc::epoll_event { events: flags as u32, u64: token.0 };
        // SAFETY: `event` outlives the call.
        check(unsafe { libc::epoll_ctl(self.epoll.as_raw_fd(), op, source.0, &mut event) })?;
        Ok(())
    }
}

impl NestedFd {
    /// Makes the descriptor readable at `deadline`, in place of any earlier deadline.
    pub(crate) fn ring_at(
        &self,
        poller: &mut Poller,
        deadline: Option<Duration>,
    ) -> io::Result<()> {
        poller.alarm.set(deadline)
    }

    pub(crate) fn is_readable(&self) -> bool {
        let mut entry = libc::pollfd { fd: self.0.as_raw_fd(), events: libc::POLLIN, revents: 0 };
        // SAFETY: the call is told of one entry, which outlives the call.
        unsafe { libc::poll(&mut entry, 1, 0) != 0 }
    }
}

impl AsFd for NestedFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Waker {
    pub(crate) fn wake(&self) {
        // This write fails only when the counter is full, which takes 2⁶⁴ wake-ups.
        _ = (&*self.0).write_all(&1u64.to_ne_bytes());
    }
}

fn epoll_flags(interest: Interest) -> c_int {
    if interest.is_paused() {
        // Hang-ups cannot be masked. One-shot lets through one at most, and the descriptor stays
        // registered, so it cannot be watched twice.
        return EPOLLONESHOT;
    }
    let read = if interest.is_readable() { EPOLLIN | EPOLLRDHUP } else { 0 };
    let write = if interest.is_writable() { EPOLLOUT } else { 0 };
    let trigger = match interest.trigger() {
        Trigger::Level => 0,
        Trigger::Edge => EPOLLET,
        Trigger::Oneshot => EPOLLONESHOT,
    };
    read | write | trigger
}
