//! A loop's futures, and their wakers.
//!
//! A future stays in its loop's table, and a waker holds only its index. So a wake after the loop
//! has gone has nothing to drop on the wrong thread, as it would if the waker owned the future.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Wake, Waker};

use super::{budget, scope};
use crate::collections::{Deque, Slab};
use crate::event_loop::layer::LayerState;
use crate::{Context, Handle, LocalHandle, PanicEnds};

/// How many polls the run queue gets once its loop is shutting down. Tasks that wake each other for ever
/// must not hold that up.
const POLLS_AFTER_CLOSE: usize = 8_192;

thread_local! {
    /// The executors of the loops on this thread. There is nearly always one.
    static EXECUTORS: RefCell<Vec<Rc<Executor>>> = const { RefCell::new(Vec::new()) };
}

pub(super) type BoxedFuture = Pin<Box<dyn Future<Output = ()>>>;

/// The part of a task that any thread can reach. It is the task's waker.
pub(super) struct Header {
    home: Handle,
    /// Returns the name of the user's future's type, for diagnostics.
    name: fn() -> &'static str,
    /// The task's place in `Executor::tasks`.
    index: AtomicU32,
    /// A wake has nothing to do: the task is waiting to be polled already, or has finished.
    is_scheduled: AtomicBool,
    is_aborted: AtomicBool,
}

struct Task {
    future: BoxedFuture,
    header: Arc<Header>,
    waker: Waker,
}

struct Executor {
    home: Handle,
    local: LocalHandle,
    /// A task's entry is `None` while the task is being polled.
    tasks: RefCell<Slab<Option<Task>>>,
    running: Cell<Running>,
    /// Tasks that were woken by another task, or by `wake_now`. They are polled straight after whatever
    /// woke them, one in each step.
    run_queue: RefCell<Deque<u32>>,
    /// `run_in_steps` is working through the run queue.
    is_running_queue: Cell<bool>,
}

/// What the loop is running. This decides when a task that is woken on the loop's thread is polled.
#[derive(Clone, Copy)]
enum Running {
    /// An ordinary callback, or nothing.
    Other,
    /// The closure that was given to `wake_now`.
    WakeNow,
    /// The task with this index.
    Task(u32),
}

impl Header {
    /// `F` is the user's future, which gives the task its name.
    pub(super) fn new<F>(home: Handle) -> Arc<Header> {
        Arc::new(Header {
            home,
            name: std::any::type_name::<F>,
            index: AtomicU32::new(0),
            // `start` schedules the first poll. A wake before that would not know the index.
            is_scheduled: AtomicBool::new(true),
            is_aborted: AtomicBool::new(false),
        })
    }

    pub(super) fn abort(self: &Arc<Self>) {
        self.is_aborted.store(true, Relaxed);
        self.wake_by_ref();
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.is_aborted.load(Relaxed)
    }

    /// Adds the task to its loop, which polls it soon.
    pub(super) fn start(self: Arc<Self>, cx: &mut Context, future: BoxedFuture) {
        debug_assert!(self.home == cx.handle(), "a task must start on the loop that it wakes");
        let executor = Executor::of(cx);
        let index = executor.tasks.borrow_mut().insert(None);
        self.index.store(index, Relaxed);
        let task = Task { future, waker: Arc::clone(&self).into(), header: self };
        executor.tasks.borrow_mut()[index] = Some(task);
        executor.schedule(index);
    }

    /// Schedules the task if its loop is on this thread. Returns whether it is.
    #[inline]
    fn schedule_on_this_thread(&self, index: u32) -> bool {
        let found = EXECUTORS.try_with(|executors| {
            let executors = executors.borrow();
            let Some(executor) = executors.iter().find(|it| it.home == self.home) else {
                return false;
            };
            executor.schedule(index);
            true
        });
        found.unwrap_or(false)
    }
}

impl Wake for Header {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        if self.is_scheduled.swap(true, AcqRel) {
            return;
        }
        let index = self.index.load(Relaxed);
        if !self.schedule_on_this_thread(index) {
            // A loop that refuses is dropping its futures.
            _ = self.home.post(move |cx| Executor::of(cx).run(cx, index));
        }
    }
}

/// Calls `wake`, and then at once polls the tasks of this loop that it has woken. Timers and watches wake
/// tasks through this, so that a task runs no later than a callback would.
#[inline]
pub(super) fn wake_now(cx: &mut Context, wake: impl FnOnce(&mut Context)) {
    let Some(executor) = cx.existing_layer::<Executor>() else {
        wake(cx);
        return;
    };
    // The first task that `wake` wakes must not wait behind the run queue, so the queue is set aside.
    let set_aside =
        if executor.is_running_queue.get() { Some(executor.run_queue.take()) } else { None };
    executor.running.set(Running::WakeNow);
    cx.contain(wake);
    executor.running.set(Running::Other);
    let first = executor.run_queue.borrow_mut().pop_front();
    if let Some(set_aside) = set_aside {
        let mut woken = executor.run_queue.replace(set_aside);
        executor.run_queue.borrow_mut().append(&mut woken);
    }
    if let Some(index) = first {
        executor.run(cx, index);
    }
}

/// Lends the loop, and a fresh budget, to whatever `f` polls or drops.
#[inline]
fn enter_task<R>(cx: &mut Context, f: impl FnOnce() -> R) -> R {
    budget::with_fresh_budget(|| scope::lend(cx, f))
}

impl LayerState for Executor {
    fn new(cx: &mut Context, _: &Weak<Executor>) -> Executor {
        Executor {
            home: cx.handle(),
            local: cx.local_handle(),
            tasks: RefCell::default(),
            running: Cell::new(Running::Other),
            run_queue: RefCell::default(),
            is_running_queue: Cell::new(false),
        }
    }

    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        self.end(cx);
    }

    fn on_abandon(self: Rc<Self>, cx: &mut Context) {
        self.end(cx);
    }
}

impl Executor {
    /// This loop's executor. Use this instead of `cx.layer`, which would not list a new one in `EXECUTORS`.
    fn of(cx: &mut Context) -> Rc<Executor> {
        if let Some(executor) = cx.existing_layer() {
            return executor;
        }
        let executor = cx.layer::<Executor>();
        // This fails while the thread is ending. Wakers then post to the loop, which is only slower.
        _ = EXECUTORS.try_with(|executors| executors.borrow_mut().push(Rc::clone(&executor)));
        executor
    }

    /// Arranges for a task to be polled.
    #[inline]
    fn schedule(self: &Rc<Self>, index: u32) {
        let run_later = || {
            let executor = Rc::clone(self);
            move |cx: &mut Context| executor.run(cx, index)
        };
        match self.running.get() {
            // A task that wakes itself is yielding.
            Running::Task(running) if running == index => self.local.defer_a_turn(run_later()),
            Running::Task(_) | Running::WakeNow => self.run_queue.borrow_mut().push_back(index),
            // An error means that the loop is gone, and the task with it.
            Running::Other => _ = self.local.defer(run_later()),
        }
    }

    /// Polls a task now, and then the run queue in steps.
    fn run(self: &Rc<Self>, cx: &mut Context, index: u32) {
        self.poll(cx, index);
        if self.run_queue.borrow().is_empty() || self.is_running_queue.get() {
            return;
        }
        self.is_running_queue.set(true);
        let executor = Rc::clone(self);
        let mut polls_after_close = 0;
        cx.run_in_steps(move |cx| {
            let next = executor.run_queue.borrow_mut().pop_front();
            if let Some(index) = next {
                executor.poll(cx, index);
            }
            let mut is_cut_off = false;
            if executor.home.is_closed() {
                polls_after_close += 1;
                is_cut_off = polls_after_close > POLLS_AFTER_CLOSE;
            }
            if executor.run_queue.borrow().is_empty() || is_cut_off {
                executor.is_running_queue.set(false);
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
    }

    /// Polls a task once, and drops it if it has finished or been aborted.
    ///
    /// `index` may be stale. If it now names a newer task, that task gets a needless but harmless poll.
    fn poll(&self, cx: &mut Context, index: u32) {
        let Some(mut task) = self.tasks.borrow_mut().get_mut(index).and_then(Option::take) else {
            return;
        };
        // This is a swap, so that the poll sees all that was done before any wake that it answers.
        task.header.is_scheduled.swap(false, AcqRel);
        self.running.set(Running::Task(index));
        let name = task.header.name;
        // The task moves into the closure, so that a panic in its destructor is contained too.
        let still_pending = cx.run_named(name, |cx| {
            cx.contain_as(PanicEnds::Future, name, |cx| {
                enter_task(cx, || {
                    let context = &mut std::task::Context::from_waker(&task.waker);
                    if !task.header.is_aborted() && task.future.as_mut().poll(context).is_pending()
                    {
                        return Some(task);
                    }
                    task.finish();
                    None
                })
            })
        });
        self.running.set(Running::Other);
        match still_pending.flatten() {
            Some(task) => self.tasks.borrow_mut()[index] = Some(task),
            None => _ = self.tasks.borrow_mut().remove(index),
        }
    }

    /// Drops every task, and takes the executor off its loop.
    fn end(&self, cx: &mut Context) {
        // A destructor may spawn another task.
        while self.tasks.borrow().len() > 0 {
            let mut tasks = self.tasks.take();
            let indexes: Vec<u32> = tasks.iter().map(|(index, _)| index).collect();
            for index in indexes {
                if let Some(task) = tasks.remove(index).flatten() {
                    cx.contain(|cx| enter_task(cx, || task.finish()));
                }
            }
        }
        _ = EXECUTORS.try_with(|executors| {
            executors.borrow_mut().retain(|executor| executor.home != self.home);
        });
        // A future that a later shutdown hook spawns then gets a new executor, which is ended in its turn.
        cx.remove_layer::<Executor>();
    }
}

impl Task {
    /// Makes later wakes do nothing, and drops the future.
    fn finish(self) {
        self.header.is_scheduled.store(true, Relaxed);
    }
}
