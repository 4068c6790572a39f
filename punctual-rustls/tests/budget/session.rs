//! A session that does what each line from its peer asks.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use punctual::net::{Bytes, Connection, ConnectionId, Session};

/// The most that a session sends in one call.
pub(crate) const LARGEST_SEND: usize = 400_000;

static ZEROS: [u8; LARGEST_SEND] = [0; LARGEST_SEND];

/// A way to make a connection hold memory. On the wire it is a letter, a number and a line ending.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub(crate) enum Request {
    Copy = b'c',
    Shared = b's',
    /// A buffer for every 100 bytes.
    ManyShared = b'm',
    File = b'f',
    Mail = b'l',
    /// A buffer for every 100 bytes, through a `Sender`.
    ManyMailed = b'n',
    /// A closure of 4 KiB for every 4 KiB, through a `Sender`.
    Posts = b'p',
    /// A copy for each connection, in one callback, and each a little smaller than the last.
    Broadcast = b'b',
    /// The same, and each connection is aborted at once.
    BroadcastAndAbort = b'a',
    /// The same, through `Sender`s.
    BroadcastByMail = b'r',
    /// The session reads no more.
    Pause = b'z',
}

impl Request {
    pub(crate) const ALL: [Request; 11] = [
        Request::Copy,
        Request::Shared,
        Request::ManyShared,
        Request::File,
        Request::Mail,
        Request::ManyMailed,
        Request::Posts,
        Request::Broadcast,
        Request::BroadcastAndAbort,
        Request::BroadcastByMail,
        Request::Pause,
    ];

    pub(crate) fn line(self, len: usize) -> String {
        format!("{}{len}\n", self as u8 as char)
    }

    /// Whether it queues values whose destructors may be the user's code.
    pub(crate) fn queues_users_values(self) -> bool {
        matches!(self, Request::ManyShared | Request::ManyMailed | Request::Posts)
    }

    pub(crate) fn is_broadcast(self) -> bool {
        matches!(self, Request::Broadcast | Request::BroadcastAndAbort | Request::BroadcastByMail)
    }
}

#[derive(Clone)]
pub(crate) struct Obliging {
    pub(crate) everyone: Rc<RefCell<Vec<ConnectionId>>>,
    pub(crate) file: Arc<File>,
}

impl Session for Obliging {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.everyone.borrow_mut().push(conn.id());
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
        let request = Request::ALL.into_iter().find(|&it| line.first() == Some(&(it as u8)));
        // Any other line is padding.
        let Some(request) = request else { return 0 };
        let len: usize = str::from_utf8(&line[1..]).unwrap().parse().unwrap();
        let small_buffers = (0..len / 100).map(|_| Bytes::from_static(b"x"));
        match request {
            Request::Copy => _ = conn.send(&ZEROS[..len]),
            Request::Shared => _ = conn.send_bytes(vec![0; len].into()),
            Request::ManyShared => _ = conn.send_all(small_buffers),
            Request::File => _ = conn.send_file(Arc::clone(&self.file), 0..2 * len as u64),
            Request::Mail => _ = conn.sender().send(&ZEROS[..len]),
            Request::ManyMailed => {
                let sender = conn.sender();
                for bytes in small_buffers {
                    _ = sender.send_bytes(bytes);
                }
            }
            Request::Posts => {
                let captured = [0_u8; 4 << 10];
                for _ in 0..len / captured.len() {
                    _ = conn.sender().post(move |_| _ = std::hint::black_box(captured));
                }
            }
            Request::Broadcast | Request::BroadcastAndAbort | Request::BroadcastByMail => {
                self.broadcast(conn, request, len);
            }
            Request::Pause => conn.pause_reading(),
        }
        0
    }
}

impl Obliging {
    fn broadcast(&self, conn: &mut Connection<'_>, request: Request, mut len: usize) {
        // The budget closes the newest of equals first, so this order makes it close others than the sender.
        for id in self.everyone.borrow().iter().rev() {
            len -= len / 200;
            id.with(conn.context(), |conn| {
                if request == Request::BroadcastByMail {
                    _ = conn.sender().send(&ZEROS[..len]);
                } else {
                    conn.send(&ZEROS[..len]);
                }
                if request == Request::BroadcastAndAbort {
                    conn.abort();
                }
            });
        }
    }
}
