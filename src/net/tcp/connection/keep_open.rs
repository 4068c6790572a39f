//! Keeping a connection open for work that will reply on it.

use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use super::driver::{Driver, HoldKind, Mailbox};
use crate::Context;
use crate::event_loop::layer::{Hold, Requester};
use crate::net::tcp::id::ConnectionId;

/// Keeps a connection from closing by default, while a reply to it is being worked on.
///
/// Get one from [`Connection::keep_open`](super::Connection::keep_open), and drop it, on any thread,
/// after sending the reply. Until then, [`close_when_done`](super::Connection::close_when_done) waits,
/// and so the default `on_eof` and `on_shutdown` do. Anything else still ends the connection: `close`,
/// an error, an idle timeout, or the end of a shutdown's grace period.
///
/// # Examples
///
/// ```
/// use std::io::Write;
/// use std::net::{Shutdown, TcpStream};
/// use punctual::net::{Connection, Session, TcpServer};
///
/// struct Slow;
///
/// impl Session for Slow {
///     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
///         let (sender, guard) = (conn.sender(), conn.keep_open());
///         std::thread::spawn(move || {
///             _ = sender.send(b"answer");
///             drop(guard);
///         });
///         data.len()
///     }
/// }
///
/// let pool = punctual::Pool::new(1)?;
/// let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, || Slow)?;
///
/// let mut client = TcpStream::connect(server.local_addr())?;
/// # client.set_read_timeout(Some(std::time::Duration::from_secs(30)))?;
/// client.write_all(b"?")?;
/// client.shutdown(Shutdown::Write)?;
/// assert_eq!(std::io::read_to_string(client)?, "answer");
/// # Ok::<(), std::io::Error>(())
/// ```
#[must_use = "dropping it lets the connection close"]
pub struct KeepOpen {
    mailbox: Arc<Mailbox>,
    kind: HoldKind,
}

impl KeepOpen {
    pub(super) fn new(driver: &mut Driver<'_>, kind: HoldKind) -> KeepOpen {
        let mailbox = Arc::clone(driver.mailbox());
        mailbox.hold(kind);
        KeepOpen { mailbox, kind }
    }
}

/// The requester through which each completion callback keeps this connection open.
#[inline]
pub(super) fn requester(id: ConnectionId) -> Requester {
    Requester { id: id.0, take_hold }
}

fn take_hold(cx: &mut Context, id: u64) -> Option<Hold> {
    let hold = |mut driver: Driver<'_>| KeepOpen::new(&mut driver, HoldKind::Callback);
    Some(Rc::new(Driver::with(cx, ConnectionId(id), hold)?))
}

impl Drop for KeepOpen {
    fn drop(&mut self) {
        self.mailbox.release_hold(self.kind);
    }
}

impl fmt::Debug for KeepOpen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KeepOpen").field(&self.mailbox.id).finish()
    }
}
