//! The background threads that serve all the loops of one `Diagnostics`.

use std::io;

use super::background::LoopList;
#[cfg(feature = "trace")]
use super::reports::LateTimer;
#[cfg(feature = "trace")]
use super::trigger::{OnRecording, Trigger};
use super::watchdog::{Watchdog, WatchdogOptions};
use crate::Handle;
use crate::sys::Process;
#[cfg(feature = "trace")]
use crate::util::Hook;

/// Which threads the user has asked for.
#[derive(Clone, Debug, Default)]
pub(super) struct ThreadOptions {
    pub(super) watchdog: Option<WatchdogOptions>,
    #[cfg(feature = "trace")]
    pub(super) on_recording: Option<Hook<OnRecording>>,
}

/// The running threads. Each loop holds this in an `Arc`, so they end when the last loop is dropped.
pub(super) struct Threads {
    process: Process,
    loops: LoopList,
    _watchdog: Option<Watchdog>,
    #[cfg(feature = "trace")]
    trigger: Option<Trigger>,
}

impl Threads {
    pub(super) fn start(options: ThreadOptions) -> io::Result<Threads> {
        let loops = LoopList::default();
        let watchdog = match options.watchdog {
            Some(watchdog) => Some(Watchdog::start(watchdog, loops.clone())?),
            None => None,
        };
        #[cfg(feature = "trace")]
        let trigger = match options.on_recording {
            Some(on_recording) => Some(Trigger::start(on_recording, loops.clone())?),
            None => None,
        };
        Ok(Threads {
            process: Process::current(),
            loops,
            _watchdog: watchdog,
            #[cfg(feature = "trace")]
            trigger,
        })
    }

    /// Whether the threads exist in this process. A forked child has none of its parent's.
    pub(super) fn are_in_this_process(&self) -> bool {
        self.process.is_current()
    }

    pub(super) fn add_loop(&self, handle: Handle) {
        self.loops.add(handle);
    }

    /// Has a recording taken because of `late`, if the user has asked for recordings.
    #[cfg(feature = "trace")]
    pub(super) fn request_recording(&self, late: &LateTimer) {
        if let Some(trigger) = &self.trigger {
            trigger.request(late);
        }
    }
}
