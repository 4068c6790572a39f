//! Noticing a loop's late timers, and reporting why they were late.

use std::cell::RefCell;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::explain::Evidence;
use super::options::Diagnostics;
use super::reports::LateTimer;
use super::sampler::Sampler;
use super::threads::Threads;
use crate::event_loop::layer::{LateFiring, Observer};
use crate::timer::Time;
use crate::{Context, Handle};

/// The observer of one loop.
pub(super) struct LateTimers {
    event_loop: Handle,
    options: Diagnostics,
    /// `None` unless late timers are explained, and the loop's clock is real.
    sampler: Option<RefCell<Sampler>>,
    rate_limit: RefCell<RateLimit>,
    /// `None` in a simulation.
    #[cfg_attr(
        not(feature = "trace"),
        expect(dead_code, reason = "it keeps the watchdog running")
    )]
    threads: Option<Arc<Threads>>,
}

/// Counts reports, a second at a time.
#[derive(Default)]
struct RateLimit {
    second_began: Time,
    /// How many reports have been allowed in this second.
    allowed: u32,
    /// How many have been refused since the last that was allowed.
    refused: u64,
}

impl LateTimers {
    pub(super) fn new(
        event_loop: Handle,
        options: Diagnostics,
        sampler: Option<Sampler>,
        threads: Option<Arc<Threads>>,
    ) -> LateTimers {
        LateTimers {
            event_loop,
            options,
            sampler: sampler.map(RefCell::new),
            rate_limit: RefCell::default(),
            threads,
        }
    }

    /// Logs why a timer was late, and tells whoever else has asked.
    fn report(&self, cx: &mut Context, name: &'static str, firing: LateFiring, unreported: u64) {
        let LateFiring { due, fired, sampled, exact_lead } = firing;
        let mut samples = Vec::new();
        let mut fault_cost = Duration::ZERO;
        if let Some(sampler) = &self.sampler {
            samples = sampler.borrow().covering(due, sampled);
            fault_cost = sampler.borrow().fault_cost();
        }
        let since = samples.first().map_or(due, |sample| sample.at.min(due));
        let spans = self.event_loop.recorded_spans(since).unwrap_or_default();
        let evidence =
            Evidence { due, fired, spans: &spans, samples: &samples, fault_cost, exact_lead };
        let lateness = fired.since(due);
        let late = LateTimer {
            event_loop: self.event_loop.clone(),
            name,
            due: self.event_loop.instant_of(due),
            lateness,
            shares: evidence.shares(),
            unreported,
        };

        let event_loop = self.event_loop.name();
        let cause = late.cause();
        tracing::warn!(event_loop, timer = name, ?lateness, ?cause, unreported, "{late}");
        #[cfg(feature = "trace")]
        if let Some(threads) = &self.threads {
            threads.request_recording(&late);
        }
        if let Some(on_late) = &self.options.on_late {
            cx.run_as("the diagnostics' on_late", |_| on_late(&late));
        }
    }
}

impl Observer for LateTimers {
    fn wants_samples(&self) -> bool {
        self.sampler.is_some()
    }

    fn sample(&self) -> Time {
        match &self.sampler {
            Some(sampler) => sampler.borrow_mut().sample(|| self.event_loop.real_time()),
            None => self.event_loop.real_time(),
        }
    }

    fn after_sleep(&self, start: Time, end: Time, asked_until: Time) {
        if let Some(sampler) = &self.sampler {
            sampler.borrow_mut().note_sleep(start, end, asked_until);
        }
    }

    fn wants_to_explain(&self, due: Time, now: Time) -> bool {
        let is_late = self.options.threshold.is_some_and(|threshold| now.since(due) > threshold);
        is_late && self.rate_limit.borrow_mut().try_report(now, self.options.reports_per_second)
    }

    fn explain(self: Rc<Self>, cx: &mut Context, name: &'static str, firing: LateFiring) {
        let unreported = mem::take(&mut self.rate_limit.borrow_mut().refused);
        let report = move |cx: &mut Context| self.report(cx, name, firing, unreported);
        cx.defer(move |cx| {
            if cx.is_timer_due() {
                // As a timer's work, the report would go ahead of that timer. Deferred again, it is ordinary.
                cx.defer(report);
            } else {
                report(cx);
            }
        });
    }
}

impl RateLimit {
    /// Counts a late timer, and returns whether it may be reported.
    fn try_report(&mut self, now: Time, per_second: u32) -> bool {
        if now.since(self.second_began) >= Duration::from_secs(1) {
            self.second_began = now;
            self.allowed = 0;
        }
        if self.allowed >= per_second {
            self.refused += 1;
            return false;
        }
        self.allowed += 1;
        true
    }
}
