//! hyper's executor.

use hyper::rt;

use crate::task;

/// Spawns hyper's futures on the loop that is polling the connection. They need not be `Send`.
///
/// It panics unless it is used from a future that a loop is polling.
#[derive(Clone, Copy, Debug, Default)]
pub struct Executor;

impl<F: Future + 'static> rt::Executor<F> for Executor {
    fn execute(&self, future: F) {
        task::spawn(future);
    }
}
