use std::cell::RefCell;
use std::net::{TcpListener, TcpStream};
use std::panic::{self, AssertUnwindSafe};
use std::rc::Rc;
use std::time::Duration;

use super::lifecycle;
use super::table::Connections;
use crate::net::{CloseReason, Connection, Session, TcpClient};
use crate::{Context, EventLoop};

/// With its two counts and the allocator's header, an `Rc<Attached>` fills a block of 288 bytes. A socket
/// that may be simulated is larger.
#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn an_attached_connection_stays_small() {
    let most = if cfg!(feature = "sim") { 280 } else { 264 };
    let size = size_of::<super::Attached>();
    assert!(size <= most, "{size}");
}

/// Logs its opening and its closing, and stops the loop at each.
struct Logger(Rc<RefCell<Vec<&'static str>>>);

impl Session for Logger {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.0.borrow_mut().push("open");
        conn.context().stop();
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_close(&mut self, cx: &mut Context, _: CloseReason) {
        self.0.borrow_mut().push("close");
        cx.stop();
    }
}

#[test]
fn a_connection_that_is_in_use_as_it_leaves_its_loop_still_closes_its_session() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut event_loop = EventLoop::new().unwrap();
    event_loop.run_after(Duration::from_secs(30), |cx| cx.stop());
    let log = Rc::new(RefCell::new(Vec::new()));
    let sessions_log = Rc::clone(&log);
    TcpClient::adopt(stream).connect(&mut event_loop, move || Logger(Rc::clone(&sessions_log)));
    event_loop.run().unwrap();

    let (id, _in_use) = event_loop.layer::<Connections>().table.next(None).unwrap();
    let finished = panic::catch_unwind(AssertUnwindSafe(|| lifecycle::finish(&mut event_loop, id)));
    assert_eq!(finished.is_err(), cfg!(debug_assertions));

    drop(event_loop);
    assert_eq!(*log.borrow(), ["open", "close"]);
}
