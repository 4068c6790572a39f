//! Which address to try when: Happy Eyeballs (RFC 8305). Time is an argument.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::look_ups::{Answer, Question};
use super::recent_failures::RecentFailures;
use super::resolution::{Resolution, Step};
use crate::net::Address;
use crate::net::best_error::BestError;
use crate::sys::Families;

/// How long an attempt has to itself before the next one starts beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// The head start if the next address has failed lately. If that address is near, it would otherwise
/// always beat a healthy one that is far. This is the longest head start that the RFC recommends.
const HEAD_START_OVER_FAILED: Duration = Duration::from_secs(2);
/// The least time from one attempt's start to the next's, however soon the first fails.
const MIN_INTERVAL: Duration = Duration::from_millis(10);
/// No event says when a Unix listener's backlog has room again, so the attempt is repeated this often.
const RETRY_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AttemptId(usize);

/// Attempts to connect to several addresses, which start one after another and then run side by side.
/// The caller drops the race when one succeeds.
pub(super) struct Race {
    /// The name that may yet give more addresses.
    name: Option<Name>,
    /// The addresses not yet tried. Within a family, they are in order.
    untried: VecDeque<Address>,
    /// The addresses that have failed lately, which are tried after all the others.
    untried_failed: VecDeque<Address>,
    recent_failures: RecentFailures,
    /// How many attempts have started.
    started: usize,
    /// The attempts that are still running.
    attempts: BTreeMap<AttemptId, Attempt>,
    /// The latest attempt and when it started, unless it sent nothing.
    latest: Option<(AttemptId, Instant)>,
    /// The family of the latest attempt. Another has the next turn.
    latest_family: Option<Family>,
    /// How long each attempt may take.
    timeout: Duration,
    errors: BestError,
}

struct Name {
    host: String,
    port: u16,
    resolution: Resolution,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Ipv4,
    Ipv6,
    Unix,
}

struct Attempt {
    address: Address,
    deadline: Option<Instant>,
    /// When to connect again, if the listener was full.
    retry_at: Option<Instant>,
}

/// What the caller is to do next.
#[derive(Debug)]
pub(super) enum Action {
    /// Start this look-up, and report its answer.
    LookUp(Question),
    /// Connect a new socket for this attempt.
    Connect(AttemptId, Address),
    /// Close the attempt's socket, because it has timed out.
    Abandon(AttemptId),
    /// Every attempt has failed, and no more addresses will come.
    GiveUp(io::Error),
    /// Poll again at this time, if there is one, or after an answer or a failure.
    Wait(Option<Instant>),
}

impl Race {
    /// Each address gets `timeout`.
    pub(super) fn of_addresses(
        addresses: Vec<Address>,
        recent_failures: RecentFailures,
        timeout: Duration,
    ) -> Race {
        let mut race = Race {
            name: None,
            untried: VecDeque::new(),
            untried_failed: VecDeque::new(),
            recent_failures,
            started: 0,
            attempts: BTreeMap::new(),
            latest: None,
            latest_family: None,
            timeout,
            errors: BestError::default(),
        };
        race.add(addresses);
        race
    }

    /// The look-ups together get `timeout`, and so does each address.
    pub(super) fn of_name(
        (host, port): (String, u16),
        recent_failures: RecentFailures,
        timeout: Duration,
        now: Instant,
    ) -> Race {
        let name = Name { host, port, resolution: Resolution::new(now, timeout) };
        Race { name: Some(name), ..Race::of_addresses(Vec::new(), recent_failures, timeout) }
    }

    /// Returns the next action.
    ///
    /// The caller has reported every answer and failure that had come by `caught_up`. Deadlines are compared
    /// with that, and not with `now`, so that a stalled loop does not time out an attempt which has succeeded.
    pub(super) fn poll(&mut self, now: Instant, caught_up: Instant) -> Action {
        if let Some(question) = self.poll_name(caught_up) {
            return Action::LookUp(question);
        }
        let has_come = |time: Option<Instant>| time.is_some_and(|time| time <= caught_up);
        for (&id, attempt) in &mut self.attempts {
            if has_come(attempt.retry_at) {
                attempt.retry_at = None;
                return Action::Connect(id, attempt.address.clone());
            }
            if has_come(attempt.deadline) {
                self.note_failure(id, ErrorKind::TimedOut.into());
                return Action::Abandon(id);
            }
        }
        let next_start = self.next_start().filter(|&time| time > caught_up);
        if next_start.is_none()
            && let Some(action) = self.start_next(now)
        {
            return action;
        }
        if self.attempts.is_empty() && next_start.is_none() && self.name.is_none() {
            return Action::GiveUp(self.errors.take("connect to"));
        }
        let for_name = self.name.as_ref().and_then(|name| name.resolution.next_time());
        let times = self.attempts.values().flat_map(|attempt| [attempt.deadline, attempt.retry_at]);
        Action::Wait(times.chain([next_start, for_name]).flatten().min())
    }

    /// Takes the answer to a look-up.
    pub(super) fn note_answer(&mut self, families: Families, answer: Answer, now: Instant) {
        let Some(name) = &mut self.name else { return };
        let found = answer.unwrap_or_else(|error| {
            self.errors.add_look_up_failure(error, &name.host, name.port);
            Vec::new()
        });
        name.resolution.note_answer(families, found, now);
    }

    /// Ends an attempt. If it is the latest, that ends its head start too.
    pub(super) fn note_failure(&mut self, id: AttemptId, error: io::Error) {
        if let Some(Attempt { address, .. }) = self.attempts.remove(&id) {
            self.errors.add(error, format_args!("connect to {address}"));
        }
    }

    /// Ends an attempt that has failed on this host, as when there is no route. It has put no load on
    /// the network, so the next need not wait at all.
    pub(super) fn note_failure_to_start(&mut self, id: AttemptId, error: io::Error) {
        self.note_failure(id, error);
        self.latest.take_if(|(latest, _)| *latest == id);
    }

    /// The attempt's listener is there, but has no room for another connection yet.
    pub(super) fn note_listener_full(&mut self, id: AttemptId, now: Instant) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.retry_at = Some(now + RETRY_INTERVAL);
        }
    }

    /// Takes in the addresses that the name has given. Returns the look-up to start, if there is one.
    fn poll_name(&mut self, caught_up: Instant) -> Option<Question> {
        loop {
            let Name { host, port, resolution } = self.name.as_mut()?;
            match resolution.poll(caught_up) {
                Step::LookUp(families) => {
                    return Some(Question { host: host.clone(), port: *port, families });
                }
                Step::Found(found) => self.add(found.into_iter().map(Address::Ip).collect()),
                Step::Finished => self.name = None,
                Step::TimedOut => {
                    self.errors.add_look_up_failure(ErrorKind::TimedOut.into(), host, *port);
                    self.name = None;
                }
                Step::Wait => return None,
            }
        }
    }

    fn add(&mut self, mut addresses: Vec<Address>) {
        // The addresses that have failed are sorted again, together with the new ones.
        addresses.extend(self.untried_failed.drain(..));
        self.untried_failed = self.recent_failures.take_from(&mut addresses);
        self.untried.extend(addresses);
    }

    /// The earliest time for the next attempt. `None` if no address is left, or if it need not wait.
    fn next_start(&self) -> Option<Instant> {
        let head_start = if !self.untried.is_empty() {
            HEAD_START
        } else if !self.untried_failed.is_empty() {
            HEAD_START_OVER_FAILED
        } else {
            return None;
        };
        let after_latest = self.latest.map(|(id, started)| {
            started + if self.attempts.contains_key(&id) { head_start } else { MIN_INTERVAL }
        });
        // An answer that is still to come may have a better address than one that has failed.
        let awaited = self.name.as_ref().filter(|_| self.untried.is_empty());
        let after_answers = awaited.map(|name| name.resolution.started() + HEAD_START_OVER_FAILED);
        after_latest.max(after_answers)
    }

    /// Returns `None` if every address so far has been tried.
    fn start_next(&mut self, now: Instant) -> Option<Action> {
        let address = self.pop_untried()?;
        let id = AttemptId(self.started);
        let deadline = now.checked_add(self.timeout);
        self.attempts.insert(id, Attempt { address: address.clone(), deadline, retry_at: None });
        self.started += 1;
        self.latest = Some((id, now));
        self.latest_family = Some(Family::of(&address));
        Some(Action::Connect(id, address))
    }

    fn pop_untried(&mut self) -> Option<Address> {
        let is_of_another_family = |address| Some(Family::of(address)) != self.latest_family;
        let index = self.untried.iter().position(is_of_another_family).unwrap_or(0);
        self.untried.remove(index).or_else(|| self.untried_failed.pop_front())
    }
}

impl Family {
    fn of(address: &Address) -> Family {
        match address {
            Address::Ip(ip) if ip.is_ipv4() => Family::Ipv4,
            Address::Ip(_) => Family::Ipv6,
            Address::Unix(_) => Family::Unix,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;

    /// Runs a race in which `react` answers each attempt, and returns what happened when.
    fn run(addresses: &[&str], react: impl Fn(&mut Race, AttemptId, u16, Instant)) -> Vec<String> {
        let addresses = addresses.iter().map(|text| text.parse::<SocketAddr>().unwrap().into());
        let mut race = Race::of_addresses(
            addresses.collect(),
            RecentFailures::default(),
            Duration::from_secs(1),
        );
        let start = Instant::now();
        let mut now = start;
        let mut log = Vec::new();
        loop {
            let ms = (now - start).as_millis();
            match race.poll(now, now) {
                Action::Connect(id, address) => {
                    let port = address.as_ip().unwrap().port();
                    log.push(format!("{port} at {ms}"));
                    react(&mut race, id, port, now);
                }
                Action::LookUp(_) => unreachable!("there is no name"),
                Action::Abandon(_) => {}
                Action::Wait(until) => now = until.unwrap(),
                Action::GiveUp(error) => {
                    log.push(format!("{:?} at {ms}", error.kind()));
                    return log;
                }
            }
        }
    }

    #[test]
    fn families_take_turns_and_each_attempt_has_a_head_start_and_its_own_timeout() {
        let log = run(&["[::1]:1", "[::1]:2", "[::1]:3", "127.0.0.1:4"], |_, _, _, _| ());
        assert_eq!(log, ["1 at 0", "4 at 250", "2 at 500", "3 at 750", "TimedOut at 1750"]);
    }

    #[test]
    fn a_failure_starts_the_next_after_10_ms_or_at_once_if_nothing_was_sent() {
        let log = run(&["[::1]:1", "[::1]:2", "[::1]:3", "[::1]:4"], |race, id, port, _| {
            if port == 2 {
                race.note_failure(id, ErrorKind::ConnectionRefused.into());
            } else if port == 3 {
                race.note_failure_to_start(id, ErrorKind::NetworkUnreachable.into());
            }
        });
        assert_eq!(
            log,
            ["1 at 0", "2 at 250", "3 at 260", "4 at 260", "ConnectionRefused at 1260"]
        );
    }

    #[test]
    fn a_full_listener_is_tried_until_the_timeout() {
        let log = run(&["[::1]:1"], |race, id, _, now| race.note_listener_full(id, now));
        assert_eq!(log[99..], ["1 at 990", "1 at 1000", "TimedOut at 1000"]);
    }
}
