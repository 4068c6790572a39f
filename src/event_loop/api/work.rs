//! Running code later, in steps, on a result from another thread, or now under a guard or a name.

use std::any::type_name;
use std::ops::ControlFlow;

use crate::event_loop::posts::reply::{self, Purpose};
use crate::event_loop::{CallError, Context, PanicEnds, Reply};

impl Context {
    /// Runs `f` when the current timer pass, I/O batch or task batch ends.
    ///
    /// Work deferred by deferred work, or from outside the loop, runs at the start of the next
    /// turn. The loop does not sleep meanwhile. If a batch defers more than a millisecond of work, other
    /// callbacks may run before the rest of it, which keeps its order.
    ///
    /// Deferred work cannot pile up behind its source. Tasks, timeouts, steps and `Within` timers take on
    /// nothing new while work that they deferred is left. Other timers go on firing until 32 passes have work
    /// left, and then all of them wait for it.
    #[inline]
    pub fn defer(&mut self, f: impl FnOnce(&mut Context) + 'static) {
        // The lists close only after the last callback has run.
        _ = self.deferred.push(f);
    }

    /// Calls `step` again and again until it breaks, and fires due timers between the calls.
    ///
    /// This is how long work avoids making a timer late, and the library's own layers use it too.
    /// Jobs start as soon as the current callback returns, in the order they were given. After about a
    /// millisecond, or 1,024 steps in all, those that are unfinished wait for the next turn. From then on
    /// they take turns with each other, and with I/O and tasks. A timer waits for the step that is
    /// running, so keep each to some microseconds. A panic in `step` ends the job.
    ///
    /// A loop that is dropped first finishes its jobs, for up to a second. A job that has no end
    /// should break when [`Handle::is_closed`](crate::Handle::is_closed).
    ///
    /// ```
    /// use std::ops::ControlFlow;
    ///
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let (mut scores, mut total) = (0..100_000_u64, 0);
    /// event_loop.run_in_steps(move |cx| {
    ///     let Some(score) = scores.next() else {
    ///         assert_eq!(total, 4_999_950_000);
    ///         cx.stop();
    ///         return ControlFlow::Break(());
    ///     };
    ///     total += score;
    ///     ControlFlow::Continue(())
    /// });
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    #[inline]
    pub fn run_in_steps(&mut self, step: impl FnMut(&mut Context) -> ControlFlow<()> + 'static) {
        self.steps.start(step);
    }

    /// Keeps `then`, which need not be `Send`, until another thread has a result for it.
    ///
    /// `then` runs exactly once, and never inline. It gets `Panicked` if a panic drops the
    /// [`Reply`], and `Closed` if anything else does or this loop shuts down first.
    ///
    /// ```
    /// let mut event_loop = punctual::EventLoop::new()?;
    /// let reply = event_loop.on_reply(|cx, answer| {
    ///     assert_eq!(answer, Ok(42));
    ///     cx.stop();
    /// });
    /// std::thread::spawn(move || reply.send(6 * 7));
    /// event_loop.run()?;
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn on_reply<R: Send + 'static>(
        &mut self,
        then: impl FnOnce(&mut Context, Result<R, CallError>) + 'static,
    ) -> Reply<R> {
        let hold = match self.requester {
            Some(requester) => (requester.take_hold)(self, requester.id),
            None => reply::running_guard(self),
        };
        reply::register(self, Purpose::Completion, hold, then)
    }

    /// Runs `f` now. If it panics, returns `None` and treats the panic as the loop's
    /// [`PanicPolicy`](crate::PanicPolicy) says, without ending the callback that called this.
    ///
    /// A callback that serves many clients uses this so that a panic costs only one of them.
    #[inline]
    pub fn contain<R, F: FnOnce(&mut Context) -> R>(&mut self, f: F) -> Option<R> {
        self.catch_panic(PanicEnds::Call, type_name::<F>, f)
    }

    /// Runs `f` now, under `name` in [diagnostics](crate::diagnose) and in reports of slow callbacks.
    ///
    /// The library does this for each session and future. Use it in a layer of your own, or for the parts
    /// of a long callback. Without diagnostics it costs one branch.
    ///
    /// ```
    /// fn tick(cx: &mut punctual::Context) {
    ///     cx.run_as("physics", |_cx| { /* ... */ });
    ///     cx.run_as("snapshots", |_cx| { /* ... */ });
    /// }
    /// ```
    #[inline(always)]
    pub fn run_as<R>(&mut self, name: &'static str, f: impl FnOnce(&mut Context) -> R) -> R {
        self.run_under_name(name, None, f)
    }

    /// Like [`run_as`](Self::run_as), with a number that tells apart the parts that have this name. So
    /// diagnostics can say which room was slow.
    ///
    /// ```
    /// fn tick(cx: &mut punctual::Context, room: u32) {
    ///     cx.run_as_numbered("room", room, |_cx| { /* ... */ });
    /// }
    /// ```
    #[inline(always)]
    pub fn run_as_numbered<R>(
        &mut self,
        name: &'static str,
        number: u32,
        f: impl FnOnce(&mut Context) -> R,
    ) -> R {
        self.run_under_name(name, Some(number), f)
    }
}
