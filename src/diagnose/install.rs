//! Plugging diagnostics into a loop.

use std::io;
use std::rc::Rc;

use super::late_timers::LateTimers;
use super::options::Diagnostics;
use super::sampler::Sampler;
use crate::{Builder, Context};

impl Builder {
    /// Has the loop record what it does, so that it can say [why a timer was late](crate::diagnose). This
    /// costs two reads of the clock per callback, and is off by default.
    pub fn diagnostics(self, diagnostics: Diagnostics) -> Builder {
        self.with_recorder(diagnostics.events, move |cx| attach(&diagnostics, cx))
    }
}

/// Gives a new loop its observer, and has the diagnostics' threads serve it.
fn attach(diagnostics: &Diagnostics, cx: &mut Context) -> io::Result<()> {
    let handle = cx.handle();
    let needs_samples = handle.has_real_clock() && diagnostics.threshold.is_some();
    let sampler = needs_samples.then(Sampler::new);
    // Real threads would make a simulation's runs differ.
    let threads =
        if handle.is_simulated() { None } else { Some(diagnostics.add_loop(handle.clone())?) };
    cx.set_observer(Rc::new(LateTimers::new(handle, diagnostics.clone(), sampler, threads)));
    Ok(())
}
