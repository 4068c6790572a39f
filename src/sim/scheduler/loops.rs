//! A simulation's loops, and when each is to have its next turn.

use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use crate::sim::network::{HostId, PollerId};
use crate::sim::time_queue::{QueueKey, TimeQueue};
use crate::{EventLoop, Handle};

/// A loop that always has work would stop the clock for ever. So once a loop has had this many
/// turns at one instant, each of its turns takes `SPIN_TIME`, until it has had to wait.
const FREE_TURNS: u32 = 1_000;
const SPIN_TIME: Duration = Duration::from_micros(10);

/// A loop is known by its poller's id. Methods ignore the id of a loop that has been removed, since
/// a handle can still wake one.
#[derive(Default)]
pub(super) struct Loops {
    all: BTreeMap<PollerId, LoopState>,
    /// The loops whose next turn is `Now`.
    ready: Vec<PollerId>,
    /// The loops whose next turn is `At` a time.
    sleeping: TimeQueue<PollerId>,
}

struct LoopState {
    host: HostId,
    handle: Handle,
    /// The `Rc` has a second owner only while the loop is running.
    event_loop: Rc<RefCell<EventLoop>>,
    /// On a host's main loop, what its `main` returned.
    main_result: Option<Box<dyn Any>>,
    /// The loop has been shut down, and stays only until its output has left.
    is_draining: bool,
    next_turn: NextTurn,
    stalled_until: Duration,
    /// When the last turn ends. That is after it began only for a loop that has used up its free
    /// turns.
    turn_ends_at: Duration,
    turns_without_waiting: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum NextTurn {
    WhenWoken,
    At(QueueKey),
    Now,
}

/// What is left to drop of a loop that has been taken out of the table.
pub(super) struct RemovedLoop {
    pub(super) host: HostId,
    pub(super) main_result: Option<Box<dyn Any>>,
    pub(super) event_loop: EventLoop,
}

impl LoopState {
    fn is_running(&self) -> bool {
        Rc::strong_count(&self.event_loop) > 1
    }
}

/// The table.
impl Loops {
    /// Adds a loop, which is ready at once.
    pub(super) fn add(&mut self, id: PollerId, host: HostId, event_loop: EventLoop) {
        let state = LoopState {
            host,
            handle: event_loop.handle(),
            event_loop: Rc::new(RefCell::new(event_loop)),
            main_result: None,
            is_draining: false,
            next_turn: NextTurn::Now,
            stalled_until: Duration::ZERO,
            turn_ends_at: Duration::ZERO,
            turns_without_waiting: 0,
        };
        self.all.insert(id, state);
        self.ready.push(id);
    }

    /// Takes a loop out of the table. Returns `None`, and leaves the loop there, if it is running.
    pub(super) fn remove(&mut self, id: PollerId) -> Option<RemovedLoop> {
        if self.all.get(&id)?.is_running() {
            return None;
        }
        self.unschedule(id);
        let LoopState { host, main_result, event_loop, .. } = self.all.remove(&id)?;
        let event_loop = Rc::into_inner(event_loop);
        debug_assert!(event_loop.is_some(), "a loop that is not running has one owner");
        Some(RemovedLoop { host, main_result, event_loop: event_loop?.into_inner() })
    }

    /// The loop counts as running for as long as the caller keeps the result.
    pub(super) fn share(&self, id: PollerId) -> Option<Rc<RefCell<EventLoop>>> {
        Some(Rc::clone(&self.all.get(&id)?.event_loop))
    }

    pub(super) fn find(&self, handle: &Handle) -> Option<PollerId> {
        self.all.iter().find(|(_, state)| state.handle == *handle).map(|(&id, _)| id)
    }

    pub(super) fn host_of(&self, id: PollerId) -> Option<HostId> {
        Some(self.all.get(&id)?.host)
    }

    /// All of a host's loops, oldest first, including those that are draining.
    pub(super) fn ids_on(&self, host: HostId) -> impl Iterator<Item = PollerId> {
        self.all.iter().filter(move |(_, state)| state.host == host).map(|(&id, _)| id)
    }

    /// A host's loops that are not draining, oldest first.
    pub(super) fn open_handles(&self, host: HostId) -> Vec<Handle> {
        let open = self.all.values().filter(|state| state.host == host && !state.is_draining);
        open.map(|state| state.handle.clone()).collect()
    }

    /// A host's oldest loop that is not draining. While its program runs, that is its main loop.
    pub(super) fn oldest_open(&self, host: HostId) -> Option<PollerId> {
        self.ids_on(host).find(|&id| !self.is_draining(id))
    }

    pub(super) fn host_whose_main_loop_is(&self, id: PollerId) -> Option<HostId> {
        self.host_of(id).filter(|&host| self.oldest_open(host) == Some(id))
    }

    pub(super) fn keep_main_result(&mut self, handle: &Handle, value: Box<dyn Any>) {
        if let Some(state) = self.all.values_mut().find(|state| state.handle == *handle) {
            state.main_result = Some(value);
        }
    }

    pub(super) fn is_draining(&self, id: PollerId) -> bool {
        self.all.get(&id).is_some_and(|state| state.is_draining)
    }

    pub(super) fn can_begin_drain(&self, id: PollerId) -> bool {
        self.all.get(&id).is_some_and(|state| !state.is_draining && !state.is_running())
    }

    /// Marks a loop as draining. Returns the result of `main` that it kept, for the caller to drop.
    pub(super) fn mark_draining(&mut self, id: PollerId) -> Option<Box<dyn Any>> {
        let state = self.all.get_mut(&id)?;
        state.is_draining = true;
        state.main_result.take()
    }
}

/// Whose turn is next.
impl Loops {
    pub(super) fn stall(&mut self, id: PollerId, until: Duration) {
        let Some(state) = self.all.get_mut(&id) else { return };
        let until = until.max(state.stalled_until);
        state.stalled_until = until;
        self.schedule_at(id, until);
    }

    /// Gives a loop a turn as soon as it is neither stalled nor still busy with its last turn.
    pub(super) fn wake(&mut self, id: PollerId, now: Duration) {
        let Some(state) = self.all.get(&id) else { return };
        if state.next_turn == NextTurn::Now {
            return;
        }
        let free_at = state.stalled_until.max(state.turn_ends_at);
        if free_at > now {
            self.schedule_at(id, free_at);
        } else {
            self.make_ready(id);
        }
    }

    /// Readies the sleeping loops whose time has come.
    pub(super) fn wake_due(&mut self, now: Duration) {
        while let Some(id) = self.sleeping.pop_due(now) {
            self.make_ready(id);
        }
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Takes a random loop off the ready list.
    pub(super) fn pick_ready(&mut self, random: &mut fastrand::Rng) -> Option<PollerId> {
        if self.ready.is_empty() {
            return None;
        }
        let index = random.u32(..self.ready.len() as u32);
        let id = self.ready.swap_remove(index as usize);
        debug_assert!(self.all.contains_key(&id), "a removed loop is not ready");
        self.all.get_mut(&id)?.next_turn = NextTurn::WhenWoken;
        Some(id)
    }

    /// When the first sleeping loop is to have its turn.
    pub(super) fn next_time(&self) -> Option<Duration> {
        self.sleeping.first_time()
    }

    /// Counts a turn that begins now. Returns whether it is the one with which turns begin to take
    /// time.
    pub(super) fn count_turn(&mut self, id: PollerId, now: Duration) -> bool {
        let Some(state) = self.all.get_mut(&id) else { return false };
        if now > state.turn_ends_at {
            state.turns_without_waiting = 0;
        }
        state.turns_without_waiting = state.turns_without_waiting.saturating_add(1);
        state.turns_without_waiting == FREE_TURNS
    }

    /// Ends a turn that began at `now`, and schedules the next for when the loop has work.
    pub(super) fn end_turn(
        &mut self,
        id: PollerId,
        next_work: Option<Duration>,
        next_timer: Option<Duration>,
        now: Duration,
    ) {
        let Some(state) = self.all.get_mut(&id) else { return };
        let mut ends_at = now;
        if state.turns_without_waiting >= FREE_TURNS {
            ends_at += SPIN_TIME;
        }
        // Even a loop that never waits fires its timers on time.
        if let Some(timer) = next_timer
            && timer > now
        {
            ends_at = ends_at.min(timer);
        }
        state.turn_ends_at = ends_at;
        match next_work {
            Some(time) => self.schedule_at(id, time.max(ends_at)),
            None => self.unschedule(id),
        }
    }

    fn make_ready(&mut self, id: PollerId) {
        self.unschedule(id);
        if let Some(state) = self.all.get_mut(&id) {
            state.next_turn = NextTurn::Now;
            self.ready.push(id);
        }
    }

    fn schedule_at(&mut self, id: PollerId, time: Duration) {
        self.unschedule(id);
        if let Some(state) = self.all.get_mut(&id) {
            state.next_turn = NextTurn::At(self.sleeping.add(time, id));
        }
    }

    /// Cancels a loop's next turn, so that it has none until it is woken.
    fn unschedule(&mut self, id: PollerId) {
        let Some(state) = self.all.get_mut(&id) else { return };
        match state.next_turn {
            NextTurn::At(key) => {
                self.sleeping.remove(key);
            }
            NextTurn::Now => self.ready.retain(|&ready| ready != id),
            NextTurn::WhenWoken => {}
        }
        state.next_turn = NextTurn::WhenWoken;
    }
}
