//! Passing the library's `tracing` events to a callback.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::io;
use std::sync::{Arc, Mutex, Once, PoisonError};

use tracing::{Level, Metadata};
use tracing_subscriber::fmt::MakeWriter;

use crate::error::{c_text, or_zero};
use crate::user::{User, pn_callback};

/// A level for the log: something has been lost or refused, or a callback has failed.
pub const PN_ERROR: u32 = 1;
/// A level for the log: something needs attention, such as a late timer.
pub const PN_WARNING: u32 = 2;
/// A level for the log.
pub const PN_INFO: u32 = 3;

/// Is given one line of the log, without its end.
pub type pn_log_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, level: u32, message: *const c_char)>;

struct Log {
    f: pn_log_callback,
    user: User,
}

static LOG: Mutex<Option<Arc<Log>>> = Mutex::new(None);

thread_local! {
    /// A call that is refused inside the callback would otherwise be logged, without end.
    static IS_LOGGING: Cell<bool> = const { Cell::new(false) };
}

/// Is written one whole event at a time.
struct Line {
    level: u32,
}

/// Sends the log to `f`, in place of any earlier callback. With null, which is the default, nothing is logged.
///
/// `f` is called on any thread, and in the middle of a loop's work, so it can make only the calls for any thread.
/// Any thread.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_set_log(f: pn_log_callback, user: *mut c_void, release: pn_callback) {
    static SUBSCRIBED: Once = Once::new();
    let log = Arc::new(Log { f, user: User::new(user, release) });
    or_zero(|| {
        SUBSCRIBED.call_once(|| {
            let format =
                tracing_subscriber::fmt().without_time().with_level(false).with_target(false);
            let subscriber = format.with_writer(Line { level: PN_INFO }).finish();
            // A Rust program that has this crate in it may have its own subscriber, which then gets the log.
            _ = tracing::subscriber::set_global_default(subscriber);
        });
        let log = f.is_some().then_some(log);
        let earlier =
            std::mem::replace(&mut *LOG.lock().unwrap_or_else(PoisonError::into_inner), log);
        drop(earlier);
        Ok(())
    });
}

impl MakeWriter<'_> for Line {
    type Writer = Line;

    fn make_writer(&self) -> Line {
        Line { level: self.level }
    }

    fn make_writer_for(&self, event: &Metadata<'_>) -> Line {
        match *event.level() {
            Level::ERROR => Line { level: PN_ERROR },
            Level::WARN => Line { level: PN_WARNING },
            _ => self.make_writer(),
        }
    }
}

impl io::Write for Line {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let log = LOG.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(Log { f: Some(f), user }) = log.as_deref()
            && !IS_LOGGING.replace(true)
        {
            let message = c_text(String::from_utf8_lossy(line).trim());
            // SAFETY: the program gave `f` and `user` together, and `message` outlives the call.
            unsafe { f(user.pointer, self.level, message.as_ptr()) };
            IS_LOGGING.set(false);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
