//! Readiness through `polling`.
//!
//! The systems under it disagree about paused and one-shot sources: poll(2) goes on reporting a
//! hang-up, and kqueue arms each direction separately. So a source is registered only while it is
//! asked about, and one-shot is a level watch that is taken off when it fires.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::num::NonZeroUsize;
#[cfg(unix)]
use std::os::fd::BorrowedFd as Borrowed;
#[cfg(windows)]
use std::os::windows::io::BorrowedSocket as Borrowed;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::time::Instant;

use polling::{Event, Events, PollMode};

use super::Sleeper;
use crate::sys::poller::{Interest, MAX_EVENTS, RawSource, Readiness, Token, Trigger, Wait};

pub(crate) struct Poller {
    system: Arc<polling::Poller>,
    sleeper: Sleeper,
    origin: Instant,
    /// A source's key in `system` is its own number, since on some targets a key is too narrow for
    /// a token.
    sources: HashMap<RawSource, Registration>,
    /// The events of the last wait, as `polling` gave them.
    reported: Events,
    /// The same events, merged into one for each source.
    events: Vec<(Token, Readiness)>,
}

struct Registration {
    token: Token,
    /// What the system has been asked for. If that is nothing, the source is not registered.
    interest: Interest,
    /// The index in `events` of the source's last event. It may be from an earlier wait.
    last_index: usize,
}

#[derive(Clone)]
pub(crate) struct Waker(Arc<polling::Poller>);

// A wake leaves nothing half done. Without these, a `Handle` would lack the traits on Windows alone.
impl UnwindSafe for Waker {}
impl RefUnwindSafe for Waker {}

impl Poller {
    pub(crate) fn new(origin: Instant) -> io::Result<Poller> {
        let system = Arc::new(polling::Poller::new()?);
        Ok(Poller {
            sleeper: Sleeper::new(&system)?,
            system,
            origin,
            sources: HashMap::new(),
            reported: Events::with_capacity(const { NonZeroUsize::new(MAX_EVENTS).unwrap() }),
            events: Vec::with_capacity(MAX_EVENTS),
        })
    }

    pub(crate) fn waker(&self) -> Waker {
        Waker(Arc::clone(&self.system))
    }

    pub(crate) fn add(
        &mut self,
        source: RawSource,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        if self.sources.contains_key(&source) {
            return Err(io::Error::new(ErrorKind::AlreadyExists, "this loop watches it already"));
        }
        register(&self.system, source, Interest::NONE, interest)?;
        self.sources.insert(source, Registration { token, interest, last_index: 0 });
        Ok(())
    }

    pub(crate) fn modify(
        &mut self,
        source: RawSource,
        token: Token,
        interest: Interest,
    ) -> io::Result<()> {
        let entry = self.sources.get_mut(&source).ok_or(ErrorKind::NotFound)?;
        register(&self.system, source, entry.interest, interest)?;
        entry.token = token;
        entry.interest = interest;
        Ok(())
    }

    pub(crate) fn delete(&mut self, source: RawSource) -> io::Result<()> {
        let entry = self.sources.remove(&source).ok_or(ErrorKind::NotFound)?;
        register(&self.system, source, entry.interest, Interest::NONE)
    }

    pub(crate) fn wait(&mut self, wait: Wait) -> io::Result<usize> {
        self.reported.clear();
        let deadline = match wait {
            Wait::No => Some(self.origin),
            Wait::Until { deadline, now, .. } => {
                self.origin.checked_add(self.sleeper.prepare(deadline, now)?)
            }
            Wait::Forever => None,
        };
        match deadline {
            Some(deadline) => self.system.wait_deadline(&mut self.reported, deadline),
            None => self.system.wait(&mut self.reported, None),
        }?;
        // On Windows a change of interest takes one wait to withdraw the old, and one to ask anew.
        if cfg!(windows) && matches!(wait, Wait::No) && self.reported.is_empty() {
            self.system.wait_deadline(&mut self.reported, self.origin)?;
        }
        self.merge_events();
        Ok(self.events.len())
    }

    pub(crate) fn mark_alarm_stale(&mut self) {
        // Only Windows has an alarm. Elsewhere, a deadline lasts for one wait only.
        #[cfg(windows)]
        self.sleeper.stop();
    }

    pub(crate) fn event(&self, index: usize) -> (Token, Readiness) {
        self.events[index]
    }

    pub(crate) fn saw_all(&self) -> bool {
        // A few of the system's reports may have been for `polling` itself, which leaves them out.
        self.reported.len() < MAX_EVENTS / 2
    }

    /// Makes one event for each source that was reported. Kqueue reports each direction separately.
    fn merge_events(&mut self) {
        self.events.clear();
        for event in self.reported.iter() {
            let source = RawSource(event.key as _);
            let Some(entry) = self.sources.get_mut(&source) else { continue };
            if self.events.get(entry.last_index).is_none_or(|(token, _)| *token != entry.token) {
                entry.last_index = self.events.len();
                self.events.push((entry.token, Readiness::default()));
            }
            let readiness = &mut self.events[entry.last_index].1;
            readiness.readable |= event.readable;
            readiness.writable |= event.writable;
            readiness.hangup |= event.is_interrupt();
            readiness.error |= event.is_err() == Some(true);
            // If taking a one-shot source off fails, it is reported again. The caller ignores that
            // event, and this tries again.
            if entry.interest.trigger() == Trigger::Oneshot
                && register(&self.system, source, entry.interest, Interest::NONE).is_ok()
            {
                entry.interest = Interest::NONE;
            }
        }
    }
}

impl Waker {
    pub(crate) fn wake(&self) {
        if let Err(error) = self.0.notify() {
            tracing::error!(%error, "cannot wake a loop");
        }
    }
}

/// Changes what the system is asked about a source. A failure leaves `from` in place.
fn register(
    system: &polling::Poller,
    source: RawSource,
    from: Interest,
    to: Interest,
) -> io::Result<()> {
    let mode = if to.trigger() == Trigger::Edge { PollMode::Edge } else { PollMode::Level };
    if mode == PollMode::Edge && !system.supports_edge() {
        return Err(io::Error::new(ErrorKind::Unsupported, "this system has no edge triggering"));
    }
    let event = Event::new(source.0 as usize, to.is_readable(), to.is_writable());
    // SAFETY: a source stays open until it is deleted, by the backend's contract.
    let borrowed = unsafe { Borrowed::borrow_raw(source.0) };
    match (from.is_paused(), to.is_paused()) {
        (true, true) => Ok(()),
        (true, false) => {
            // SAFETY: a source is deleted before it is closed, by the backend's contract.
            let result = unsafe { system.add_with_mode(source.0, event, mode) };
            if result.is_err() {
                // Over kqueue, `polling` remembers the number even if the system refused it.
                _ = system.delete(borrowed);
            }
            result
        }
        (false, true) => system.delete(borrowed),
        // A kqueue filter keeps the trigger that it was added with.
        (false, false) if (from.trigger() == Trigger::Edge) != (mode == PollMode::Edge) => {
            system.delete(borrowed)?;
            let result = register(system, source, Interest::NONE, to);
            if result.is_err() {
                _ = register(system, source, Interest::NONE, from);
            }
            result
        }
        (false, false) => system.modify_with_mode(borrowed, event, mode),
    }
}
