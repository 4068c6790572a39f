//! Which look-ups a dial makes, and when their addresses may be tried (RFC 8305, section 3). Time is
//! an argument.
//!
//! The first look-up asks for both families, and sends the queries for both at once. Only its answer is
//! sorted across families by the system's rules (RFC 6724, and `gai.conf`), and only it stops at the
//! first search domain that has the name in either family. But it waits for the slower query. So if it
//! is slow or fails, each family is looked up alone as well, and the first answers are used.
//!
//! The first look-up is slow once it has taken 25 ms. Connecting starts when both families' addresses have
//! arrived, or IPv6's. If only IPv4's have, it waits 25 ms more, which makes the RFC's 50 ms. Later
//! addresses join those that are left. When all have failed, a dial waits for any answer that is missing: a
//! `TcpClient` until its connect timeout, and a future until the resolver gives up.

use std::collections::BTreeSet;
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::sys::Families;

/// How long the look-up of both families has to itself.
const HEAD_START: Duration = Duration::from_millis(25);
/// How much slower than IPv4's the answer for IPv6 may be, and still go first. The first query for IPv6
/// has had the head start, which counts towards this.
const RESOLUTION_DELAY: Duration = Duration::from_millis(50);

pub(super) struct Resolution {
    started: Instant,
    deadline: Option<Instant>,
    both: Progress,
    ipv6: Progress,
    ipv4: Progress,
    /// The addresses that have been found and not yet given to the caller, best first.
    held: Vec<SocketAddr>,
    /// The end of the resolution delay, while that is running.
    held_until: Option<Instant>,
    /// The addresses that the caller has been given. Two look-ups find each.
    given: BTreeSet<SocketAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    NotAsked,
    Asked,
    Answered,
}

/// What the caller is to do next.
pub(super) enum Step {
    LookUp(Families),
    /// Try these addresses too.
    Found(Vec<SocketAddr>),
    /// No more addresses will come.
    Finished,
    /// Like `Finished`, but an answer is missing.
    TimedOut,
    /// Poll again at [`Resolution::next_time`], or after an answer.
    Wait,
}

impl Resolution {
    pub(super) fn new(now: Instant, timeout: Duration) -> Resolution {
        Resolution {
            started: now,
            deadline: now.checked_add(timeout),
            both: Progress::NotAsked,
            ipv6: Progress::NotAsked,
            ipv4: Progress::NotAsked,
            held: Vec::new(),
            held_until: None,
            given: BTreeSet::new(),
        }
    }

    pub(super) fn started(&self) -> Instant {
        self.started
    }

    /// The caller has reported every answer that had arrived by `caught_up`.
    pub(super) fn poll(&mut self, caught_up: Instant) -> Step {
        let has_timed_out = self.deadline.is_some_and(|deadline| deadline <= caught_up);
        if has_timed_out || self.held_until.is_some_and(|until| until <= caught_up) {
            self.held_until = None;
        }
        if !self.held.is_empty() && self.held_until.is_none() {
            let mut found = mem::take(&mut self.held);
            found.retain(|&address| self.given.insert(address));
            return Step::Found(found);
        }
        if self.is_finished() {
            return Step::Finished;
        }
        if has_timed_out {
            return Step::TimedOut;
        }
        match self.next_look_up(caught_up) {
            Some(families) => {
                *self.progress_mut(families) = Progress::Asked;
                Step::LookUp(families)
            }
            None => Step::Wait,
        }
    }

    /// When `poll` next has something to do, if no answer comes first.
    pub(super) fn next_time(&self) -> Option<Instant> {
        let head_start_end = (self.ipv6 == Progress::NotAsked).then(|| self.started + HEAD_START);
        [head_start_end, self.held_until, self.deadline].into_iter().flatten().min()
    }

    /// Takes the answer to a look-up. One that has failed has found nothing.
    pub(super) fn note_answer(&mut self, families: Families, found: Vec<SocketAddr>, now: Instant) {
        let progress = mem::replace(self.progress_mut(families), Progress::Answered);
        if progress == Progress::Answered {
            return;
        }
        match families {
            Families::Both if found.is_empty() => {}
            Families::Both => {
                self.ipv6 = Progress::Answered;
                self.ipv4 = Progress::Answered;
                self.held.splice(..0, found);
                self.held_until = None;
            }
            Families::Ipv6 => {
                self.held.splice(..0, found);
                self.held_until = None;
            }
            Families::Ipv4 => {
                self.held.extend(found);
                if self.ipv6 != Progress::Answered {
                    self.held_until = Some(now + (RESOLUTION_DELAY - HEAD_START));
                }
            }
        }
    }

    fn next_look_up(&self, caught_up: Instant) -> Option<Families> {
        match self.both {
            Progress::NotAsked => Some(Families::Both),
            Progress::Asked if caught_up < self.started + HEAD_START => None,
            _ if self.ipv6 == Progress::NotAsked => Some(Families::Ipv6),
            _ if self.ipv4 == Progress::NotAsked => Some(Families::Ipv4),
            _ => None,
        }
    }

    /// If neither family has an address, the look-up of both is awaited, because it says why.
    fn is_finished(&self) -> bool {
        self.ipv6 == Progress::Answered
            && self.ipv4 == Progress::Answered
            && (self.both == Progress::Answered || !self.given.is_empty())
    }

    fn progress_mut(&mut self, families: Families) -> &mut Progress {
        match families {
            Families::Both => &mut self.both,
            Families::Ipv6 => &mut self.ipv6,
            Families::Ipv4 => &mut self.ipv4,
        }
    }
}
