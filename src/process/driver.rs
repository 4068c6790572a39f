//! Joins a child's keeper and pipes to a loop, and calls the user's callback.
//!
//! The handle's methods only change state, and defer a [`settle`](Driver::settle). So they need no `Context`,
//! and the callback is never called from inside one. No `RefCell` is borrowed while the callback runs.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::io::{self, PipeReader};
use std::process::{Command, ExitStatus};
use std::rc::Rc;
use std::sync::Arc;

use super::event::{ChildEvent, OutputStream};
use super::input::{Flushed, Input};
use super::keeper::{self, Started};
use super::output::Output;
use super::pid::Pid;
use super::signal::Signal;
use crate::event_loop::layer::{Drainable, PendingOutput};
use crate::sys::process::QuietWriter;
use crate::util::explain;
use crate::{Batch, CallError, Closed, Context, Interest, LocalHandle};

/// The most that one callback is given, since no timer can run meanwhile.
const READ_SIZE: usize = 16 * 1024;
const STREAMS: [OutputStream; 2] = [OutputStream::Stdout, OutputStream::Stderr];

type Callback = Box<dyn FnMut(&mut Context, &Rc<Driver>, ChildEvent<'_>)>;

/// One child's state on its loop. Its watches and its awaited replies keep it alive.
pub(super) struct Driver {
    pub(super) pid: Arc<Pid>,
    pub(super) input: RefCell<Input>,
    stdout: RefCell<Output>,
    stderr: RefCell<Output>,
    phase: Cell<Phase>,
    /// What the keeper has reported, until the output that precedes it has been delivered.
    status: RefCell<Option<io::Result<ExitStatus>>>,
    /// `None` while it runs, and once it has had its last event.
    callback: Cell<Option<Callback>>,
    /// Whether the loop is being dropped, and turns only to deliver queued input.
    is_draining: Cell<bool>,
    home: LocalHandle,
    /// The batch at whose end a `settle` is due.
    settles_after: Cell<Option<Batch>>,
    _drain_registration: Box<dyn Any>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Running,
    Finished,
}

// Starting.
impl Driver {
    pub(super) fn spawn(cx: &mut Context, command: Command, callback: Callback) -> Rc<Driver> {
        let driver = Rc::new_cyclic(|this| Driver {
            pid: Arc::new(Pid::new()),
            input: RefCell::default(),
            stdout: RefCell::default(),
            stderr: RefCell::default(),
            phase: Cell::new(Phase::Starting),
            status: RefCell::new(None),
            callback: Cell::new(Some(callback)),
            is_draining: Cell::new(false),
            home: cx.local_handle(),
            settles_after: Cell::new(None),
            _drain_registration: Box::new(cx.register_drainable::<Driver>(this)),
        });
        let this = Rc::clone(&driver);
        if cx.handle().is_closed() {
            cx.defer(move |cx| this.finish(cx, Err(Closed.into())));
        } else {
            // A reply that is made inside a session's callback keeps that session open, and a child may
            // never exit. Deferring also lets timers fire between the children of a burst.
            cx.defer(move |cx| this.launch(cx, command));
        }
        driver
    }

    fn launch(self: Rc<Self>, cx: &mut Context, command: Command) {
        let (pid, this) = (Arc::clone(&self.pid), Rc::clone(&self));
        let exit = cx.on_reply(move |cx, status| this.on_exit(cx, status));
        let on_start = move |cx: &mut Context, started| self.on_start(cx, started);
        keeper::launch(cx, command, pid, on_start, |status| exit.send(status));
    }

    fn on_start(self: &Rc<Self>, cx: &mut Context, started: io::Result<Started>) {
        let Started { id, stdin, stdout, stderr } = match started {
            Ok(started) => started,
            Err(error) => return self.finish(cx, Err(error)),
        };
        let watched = self
            .watch_input(cx, stdin)
            .and_then(|()| self.watch_output(cx, OutputStream::Stdout, stdout))
            .and_then(|()| self.watch_output(cx, OutputStream::Stderr, stderr));
        if let Err(error) = watched {
            return self.fail(cx, error);
        }
        self.phase.set(Phase::Running);
        self.report(cx, ChildEvent::Started { id });
        self.settle(cx);
    }

    fn watch_input(self: &Rc<Self>, cx: &mut Context, pipe: Option<QuietWriter>) -> io::Result<()> {
        let Some(pipe) = pipe.map(Rc::new) else {
            self.input.borrow_mut().close_when_drained();
            return Ok(());
        };
        let this = Rc::clone(self);
        let watch = cx.watch(Rc::clone(&pipe), Interest::NONE, move |cx, _, _| {
            this.input.borrow_mut().note_room();
            this.settle(cx);
        })?;
        self.input.borrow_mut().open(pipe, watch);
        Ok(())
    }

    fn watch_output(
        self: &Rc<Self>,
        cx: &mut Context,
        stream: OutputStream,
        pipe: Option<PipeReader>,
    ) -> io::Result<()> {
        let Some(pipe) = pipe.map(Rc::new) else { return Ok(()) };
        let this = Rc::clone(self);
        let on_readable = move |cx: &mut Context, _: &_, _| this.on_readable(cx, stream);
        let watch = cx.watch(Rc::clone(&pipe), Interest::READ, on_readable)?;
        self.output(stream).borrow_mut().open(pipe, watch);
        Ok(())
    }
}

// Running.
impl Driver {
    pub(super) fn output(&self, stream: OutputStream) -> &RefCell<Output> {
        match stream {
            OutputStream::Stdout => &self.stdout,
            OutputStream::Stderr => &self.stderr,
        }
    }

    /// Has [`settle`](Self::settle) run when the current batch of callbacks ends.
    pub(super) fn settle_soon(self: &Rc<Self>) {
        let batch = Some(self.home.batch());
        if self.phase.get() == Phase::Running && self.settles_after.replace(batch) != batch {
            let this = Rc::clone(self);
            // An error means that the loop has gone.
            _ = self.home.defer(move |cx| {
                this.settles_after.set(None);
                this.settle(cx);
            });
        }
    }

    fn on_readable(self: &Rc<Self>, cx: &mut Context, stream: OutputStream) {
        let mut buffer = [0; READ_SIZE];
        let read = self.output(stream).borrow_mut().read(&mut buffer);
        match read {
            Ok([]) => {}
            Ok(bytes) => self.report(cx, ChildEvent::Data(stream, bytes)),
            Err(error) => return self.fail(cx, error),
        }
        self.settle(cx);
    }

    fn on_exit(
        self: &Rc<Self>,
        cx: &mut Context,
        reply: Result<io::Result<ExitStatus>, CallError>,
    ) {
        match reply {
            // The loop is being dropped. The child's streams have not ended, so no `Eof` is reported.
            Err(no_reply) if self.phase.get() == Phase::Running => {
                self.finish(cx, Err(no_reply.into()));
            }
            reply => {
                self.status.replace(Some(reply.unwrap_or_else(|no_reply| Err(no_reply.into()))));
                self.settle(cx);
            }
        }
    }

    /// Does whatever the state calls for, and sets the watches to match.
    fn settle(self: &Rc<Self>, cx: &mut Context) {
        if self.phase.get() != Phase::Running {
            return;
        }
        self.settle_input(cx);
        if let Err(error) = self.settle_outputs(cx).and_then(|()| self.update_watches(cx)) {
            return self.fail(cx, error);
        }
        let has_output = STREAMS.iter().any(|&stream| self.output(stream).borrow().is_open());
        if !has_output && let Some(status) = self.status.take() {
            self.finish(cx, status);
        }
    }

    fn settle_input(self: &Rc<Self>, cx: &mut Context) {
        let flushed = if self.has_exited() {
            self.input.borrow_mut().close(cx)
        } else {
            self.input.borrow_mut().flush(cx)
        };
        match flushed {
            Flushed::Quietly => {}
            Flushed::Drained => self.report(cx, ChildEvent::Drained),
            Flushed::Failed(error) => self.report(cx, ChildEvent::StdinFailed(error)),
        }
    }

    fn settle_outputs(self: &Rc<Self>, cx: &mut Context) -> io::Result<()> {
        for stream in STREAMS {
            let output = self.output(stream);
            if self.has_exited() {
                output.borrow_mut().note_exit()?;
            }
            if output.borrow().is_spent() {
                output.borrow_mut().close(cx);
                self.report(cx, ChildEvent::Eof(stream));
            }
        }
        Ok(())
    }

    fn update_watches(&self, cx: &mut Context) -> io::Result<()> {
        for stream in STREAMS {
            let mut output = self.output(stream).borrow_mut();
            // A child that cannot write may stop reading. So a drain reads the output, and discards it.
            if self.is_draining.get() {
                output.resume();
            }
            output.update_watch(cx)?;
        }
        self.input.borrow().update_watch(cx)
    }

    fn has_exited(&self) -> bool {
        self.status.borrow().is_some()
    }

    /// Calls the callback with any event but the last. If it panics, it gets no more.
    fn report(self: &Rc<Self>, cx: &mut Context, event: ChildEvent<'_>) {
        if self.is_draining.get() {
            return;
        }
        let Some(mut callback) = self.callback.take() else { return };
        if cx.contain(|cx| callback(cx, self, event)).is_some() {
            self.callback.set(Some(callback));
        } else {
            self.fail(cx, CallError::Panicked.into());
        }
    }
}

// Ending.
impl Driver {
    /// Gives up on a child that can no longer be served.
    fn fail(self: &Rc<Self>, cx: &mut Context, error: io::Error) {
        if let Err(error) = self.pid.signal(Signal::Kill) {
            tracing::warn!(%error, "a child that can no longer be served is still running");
        }
        self.finish(cx, Err(explain(error, "serve a child's pipes")));
    }

    /// Closes the pipes, and reports the last event, unless that has been done.
    fn finish(self: &Rc<Self>, cx: &mut Context, status: io::Result<ExitStatus>) {
        self.phase.set(Phase::Finished);
        self.input.borrow_mut().close(cx);
        for stream in STREAMS {
            self.output(stream).borrow_mut().close(cx);
        }
        // A status would say that all the output had been delivered.
        let status = if self.is_draining.get() { status.and(Err(Closed.into())) } else { status };
        if let Some(mut callback) = self.callback.take() {
            cx.contain(move |cx| callback(cx, self, ChildEvent::Exited(status)));
        }
    }
}

impl Drainable for Driver {
    fn pending_output(&self) -> Option<PendingOutput> {
        let is_pending = self.phase.get() == Phase::Starting || self.input.borrow().has_queued();
        is_pending.then_some(PendingOutput::Blocked)
    }

    fn begin_drain(self: Rc<Self>, cx: &mut Context) {
        self.is_draining.set(true);
        self.settle(cx);
    }

    fn end_drain(self: Rc<Self>, cx: &mut Context) {
        self.finish(cx, Err(Closed.into()));
    }
}
