//! A loop's futures, and their wakers.
//!
//! A future stays in its loop's table, and a waker holds only its index. So a wake after the loop
//! has gone has nothing to drop on the wrong thread, as it would if the waker owned the future.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Wake, Waker};

use slab::Slab;

use super::scope;
use crate::{Context, Handle, LocalHandle};

/// Tasks that one wakes are polled straight after it, up to this many. The rest wait a turn.
const CHAIN: usize = 128;

/// What a timer or a watch polls as, so that the tasks it wakes join the chain.
const NO_TASK: usize = usize::MAX;

thread_local! {
    /// Those of the loops on this thread: nearly always one.
    static EXECUTORS: RefCell<Vec<Rc<Executor>>> = const { RefCell::new(Vec::new()) };
}

pub(super) type BoxedFuture = Pin<Box<dyn Future<Output = ()>>>;

/// The part of a task that any thread can reach.
pub(super) struct Header {
    home: Handle,
    index: AtomicUsize,
    /// It is waiting to be polled, or never will be again.
    scheduled: AtomicBool,
    aborted: AtomicBool,
}

struct Task {
    future: BoxedFuture,
    header: Arc<Header>,
    waker: Waker,
}

struct Executor {
    home: Handle,
    local: LocalHandle,
    /// `None` while it is polled.
    tasks: RefCell<Slab<Option<Task>>>,
    polling: Cell<Option<usize>>,
    chain: RefCell<VecDeque<usize>>,
    /// It is polling from deferred work, so what it defers waits a turn.
    is_deferred: Cell<bool>,
}

impl Header {
    pub(super) fn new(home: Handle) -> Arc<Header> {
        Arc::new(Header { home, index: 0.into(), scheduled: true.into(), aborted: false.into() })
    }

    pub(super) fn abort(self: &Arc<Self>) {
        self.aborted.store(true, Relaxed);
        self.wake_by_ref();
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.aborted.load(Relaxed)
    }

    /// Adds its future to the loop, to be polled soon.
    pub(super) fn start(self: Arc<Self>, cx: &mut Context, future: BoxedFuture) {
        let executor = Executor::of(cx);
        let mut tasks = executor.tasks.borrow_mut();
        self.index.store(tasks.vacant_key(), Relaxed);
        let index =
            tasks.insert(Some(Task { future, waker: Arc::clone(&self).into(), header: self }));
        drop(tasks);
        executor.schedule(index);
    }
}

impl Wake for Header {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.scheduled.swap(true, AcqRel) {
            return;
        }
        let index = self.index.load(Relaxed);
        let schedule_here = |all: &RefCell<Vec<Rc<Executor>>>| {
            all.borrow().iter().find(|it| it.home == self.home).map(|it| it.schedule(index))
        };
        if EXECUTORS.try_with(schedule_here).ok().flatten().is_none() {
            // A loop that refuses is dropping its futures.
            _ = self.home.post(move |cx| Executor::of(cx).run(cx, index));
        }
    }
}

/// Calls `wake`, from a timer or a watch, and polls the tasks of this loop that it wakes at once.
/// So they are no later than a callback.
#[inline]
pub(super) fn wake_now(cx: &mut Context, wake: impl FnOnce(&mut Context)) {
    let Some(executor) = cx.storage().get::<Executor>() else { return wake(cx) };
    executor.polling.set(Some(NO_TASK));
    cx.contain(wake);
    executor.polling.set(None);
    let first = executor.chain.borrow_mut().pop_front();
    first.inspect(|&index| executor.run(cx, index));
}

impl Executor {
    fn of(cx: &mut Context) -> Rc<Executor> {
        cx.storage().get().unwrap_or_else(|| {
            let (home, local) = (cx.handle(), cx.local_handle());
            let (tasks, polling, chain, is_deferred) = Default::default();
            let executor = Executor { home, local, tasks, polling, chain, is_deferred };
            let executor = cx.storage().get_or_insert_with(|| executor);
            // Without this, its wakers only take the slower way.
            _ = EXECUTORS.try_with(|all| all.borrow_mut().push(Rc::clone(&executor)));
            cx.on_shutdown(Executor::drop_all);
            executor
        })
    }

    #[inline]
    fn schedule(self: &Rc<Self>, index: usize) {
        match self.polling.get() {
            Some(polling) if polling != index => self.chain.borrow_mut().push_back(index),
            // A task that wakes itself is giving way, until the next turn.
            Some(_) if !self.is_deferred.get() => {
                let executor = Rc::clone(self);
                _ = self.local.defer(move |_| executor.defer(index));
            }
            _ => self.defer(index),
        }
    }

    #[inline]
    fn defer(self: &Rc<Self>, index: usize) {
        let executor = Rc::clone(self);
        // An error means that the loop is gone, and the task with it.
        _ = self.local.defer(move |cx| {
            executor.is_deferred.set(true);
            executor.run(cx, index);
            executor.is_deferred.set(false);
        });
    }

    fn run(self: &Rc<Self>, cx: &mut Context, index: usize) {
        self.poll(cx, index);
        let (mut polled, next) = (1, || self.chain.borrow_mut().pop_front());
        while let Some(index) = next() {
            if polled < CHAIN && !cx.is_timer_due() {
                self.poll(cx, index);
                polled += 1;
            } else {
                self.defer(index);
                polled = CHAIN;
            }
        }
    }

    /// A stale index may name a newer task, which is then merely polled once more than need be.
    fn poll(&self, cx: &mut Context, index: usize) {
        let Some(mut task) = self.tasks.borrow_mut().get_mut(index).and_then(Option::take) else {
            return;
        };
        // A swap, so that this poll sees all that was done before any wake that it answers.
        task.header.scheduled.swap(false, AcqRel);
        self.polling.set(Some(index));
        let pending = cx.contain(|cx| {
            scope::lend(cx, || {
                let context = &mut std::task::Context::from_waker(&task.waker);
                if !task.header.is_aborted() && task.future.as_mut().poll(context).is_pending() {
                    return Some(task);
                }
                task.finish();
                None
            })
        });
        self.polling.set(None);
        match pending.flatten() {
            Some(task) => self.tasks.borrow_mut()[index] = Some(task),
            None => _ = self.tasks.borrow_mut().remove(index),
        }
    }

    fn drop_all(cx: &mut Context) {
        let executor = Executor::of(cx);
        // A destructor may spawn.
        while !executor.tasks.borrow().is_empty() {
            for task in executor.tasks.take().drain().flatten() {
                cx.contain(|cx| scope::lend(cx, || task.finish()));
            }
        }
        _ = EXECUTORS.try_with(|all| all.borrow_mut().retain(|it| it.home != executor.home));
        // A future spawned by a later hook then gets a new executor, with a hook of its own.
        cx.storage().remove::<Executor>();
    }
}

impl Task {
    fn finish(self) {
        self.header.scheduled.store(true, Relaxed);
    }
}
