//! The thread that takes a recording when a timer has been late.

use std::io;
use std::sync::{Mutex, mpsc};
use std::time::{Duration, Instant};

use super::background::{self, LoopList};
use super::recording::Recording;
use super::reports::LateTimer;
use crate::sys::Scheduling;
use crate::util::{Hook, lock};

/// The least time between two recordings.
const LEAST_GAP: Duration = Duration::from_secs(1);

pub(super) type OnRecording = dyn Fn(&LateTimer, &Recording) + Send + Sync;

/// Asks the recording thread for recordings. That thread ends when this is dropped.
pub(super) struct Trigger {
    requests: mpsc::SyncSender<LateTimer>,
    last_request: Mutex<Option<Instant>>,
}

impl Trigger {
    pub(super) fn start(on_recording: Hook<OnRecording>, loops: LoopList) -> io::Result<Trigger> {
        let (requests, requested) = mpsc::sync_channel::<LateTimer>(1);
        background::spawn("punctual-trace", move || {
            // Writing a trace takes milliseconds, for which it must not keep a loop from its core.
            _ = Scheduling::current().and_then(Scheduling::apply_background);
            for late in requested {
                if let Ok(recording) = Recording::of(&loops.handles()) {
                    background::call_hook(|| {
                        on_recording(&late, &recording.triggered_by(late.clone()))
                    });
                }
            }
        })?;
        Ok(Trigger { requests, last_request: Mutex::default() })
    }

    /// Asks for a recording, unless the last was too recent or one is waiting already. It never blocks.
    pub(super) fn request(&self, late: &LateTimer) {
        let mut last_request = lock(&self.last_request);
        let now = Instant::now();
        let is_too_soon = last_request.is_some_and(|last| now - last < LEAST_GAP);
        if !is_too_soon && self.requests.try_send(late.clone()).is_ok() {
            *last_request = Some(now);
        }
    }
}
