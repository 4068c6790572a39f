//! Waiting for room in a network interface's queue, which no event reports.

use std::io;
use std::net::SocketAddr;
use std::sync::Mutex;

use futures_channel::oneshot;

use crate::Handle;
use crate::net::udp::congestion::{Congestion, RETRY_PRECISION};
use crate::sys::datagram;
use crate::util::lock;

/// Completes when the next try is due, or when its loop shuts down. Any runtime can await it.
pub(super) type Pause = oneshot::Receiver<()>;

/// Decides which of a socket's sends are tried again.
#[derive(Debug, Default)]
pub(super) struct Retries(Mutex<Congestion>);

impl Retries {
    /// Returns the pause before the next try, or `None` if `result` is final. `find_loop` gives the loop
    /// that is to time the pause.
    pub(super) fn pause_after(
        &self,
        result: &io::Result<usize>,
        to: Option<SocketAddr>,
        find_loop: impl FnOnce() -> Option<Handle>,
    ) -> Option<Pause> {
        match result {
            Ok(_) => {
                lock(&self.0).note_sent(to);
                None
            }
            Err(error) if datagram::is_interface_full(error) => {
                let home = find_loop()?;
                let delay = lock(&self.0).note_refused(to, home.now())?;
                let (sender, pause) = oneshot::channel();
                let timer = home.timer().precision(RETRY_PRECISION);
                timer.after(delay, move |_| _ = sender.send(())).ok()?;
                Some(pause)
            }
            Err(_) => None,
        }
    }
}
