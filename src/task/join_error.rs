//! Why a spawned future has no result.

use std::any::Any;
use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::{fmt, io, panic};

use crate::Closed;
use crate::util::lock;

/// Why a spawned future has no result.
#[derive(Debug)]
#[non_exhaustive]
pub enum JoinError {
    /// It was [aborted](super::JoinHandle::abort).
    Aborted,
    /// It panicked.
    Panicked(Panic),
    /// Its loop shut down.
    Closed,
}

/// What a future panicked with. It displays as the panic's message.
pub struct Panic {
    /// The mutex makes the payload `Sync`, which an `io::Error` needs.
    payload: Mutex<Box<dyn Any + Send>>,
}

impl Panic {
    pub(super) fn new(payload: Box<dyn Any + Send>) -> Panic {
        Panic { payload: Mutex::new(payload) }
    }

    pub(super) fn into_payload(self) -> Box<dyn Any + Send> {
        self.payload.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Resumes the panic on this thread, as `std::panic::resume_unwind` does.
    pub fn resume(self) -> ! {
        panic::resume_unwind(self.into_payload())
    }
}

impl fmt::Display for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = crate::util::panic_message(&**lock(&self.payload)).map(str::to_owned);
        f.write_str(message.as_deref().unwrap_or("no message"))
    }
}

impl fmt::Debug for Panic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Panic").field(&self.to_string()).finish()
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            JoinError::Aborted => f.write_str("the task was aborted"),
            JoinError::Panicked(panic) => write!(f, "the task panicked: {panic}"),
            JoinError::Closed => Closed.fmt(f),
        }
    }
}

impl Error for JoinError {}

impl From<JoinError> for io::Error {
    fn from(error: JoinError) -> io::Error {
        match error {
            JoinError::Closed => Closed.into(),
            error => io::Error::other(error),
        }
    }
}
