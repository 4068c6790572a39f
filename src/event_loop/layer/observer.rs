//! How diagnostics plug into a loop: they have it keep a recorder, and hear of its sleeps and late timers.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use crate::event_loop::builder::RecorderOptions;
use crate::event_loop::{Builder, Context};
use crate::timer::Time;
use crate::util::Hook;

/// Is told what the recorder's spans cannot show. The loop calls it on its own thread, and never for an
/// ordinary callback, so an observer adds nothing to the cost of one.
pub(crate) trait Observer {
    /// Whether the loop should call [`sample`](Self::sample) regularly. This is asked once.
    fn wants_samples(&self) -> bool;

    /// Reads how the system has treated the thread, and returns the real time afterwards.
    ///
    /// The loop calls this about every millisecond while it is awake, when no timer is about to be due. It
    /// also calls this just before each timer that is to be explained.
    fn sample(&self) -> Time;

    /// The loop has slept, or waited for its host, from `start` to `end`. It had asked the system to wake it
    /// at `asked_until`, which is `NEVER` if it had not.
    fn after_sleep(&self, start: Time, end: Time, asked_until: Time);

    /// Whether to explain a timer that was `due`, and is about to be called at `now`. This is asked for every
    /// timer, except on virtual time.
    fn wants_to_explain(&self, due: Time, now: Time) -> bool;

    /// The callback of a timer that is to be explained has returned. Other timers may be waiting, so long work
    /// must be deferred.
    fn explain(self: Rc<Self>, cx: &mut Context, name: &'static str, firing: LateFiring);
}

/// What the loop knows of a late timer, beyond the recorder's spans.
#[derive(Clone, Copy)]
pub(crate) struct LateFiring {
    pub(crate) due: Time,
    pub(crate) fired: Time,
    /// When the sample that was taken for this timer ended.
    pub(crate) sampled: Time,
    /// For an `Exact` timer, how early the loop wakes when it has the budget to spin.
    pub(crate) exact_lead: Option<Duration>,
}

impl Builder {
    /// Has each loop record its latest `spans`, and call `attach` as the last part of being built.
    pub(crate) fn with_recorder(
        mut self,
        spans: usize,
        attach: impl Fn(&mut Context) -> io::Result<()> + Send + Sync + 'static,
    ) -> Builder {
        self.recording = Some(RecorderOptions { spans, attach: Hook(Arc::new(attach)) });
        self
    }
}

impl Context {
    /// Gives the loop its observer, which it keeps until everything else is dropped. Call this from the
    /// `attach` of [`Builder::with_recorder`].
    pub(crate) fn set_observer(&mut self, observer: Rc<dyn Observer>) {
        debug_assert!(self.recorder.is_some(), "an observer needs a recorder");
        debug_assert!(self.observer.is_none(), "a loop has one observer");
        if let Some(recorder) = &mut self.recorder
            && observer.wants_samples()
        {
            recorder.start_sampling();
        }
        self.observer = Some(observer);
        self.sample_if_due(self.shared.clock.real_now());
    }
}
