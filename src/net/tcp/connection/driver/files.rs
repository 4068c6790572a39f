//! Reading the files that connections send, off their loops.
//!
//! `sendfile` would spare a copy, but it blocks its caller on a cold disk.

use std::io::{self, ErrorKind};
use std::sync::{Arc, LazyLock};

use bytes::Bytes;

use crate::net::explain;
use crate::net::tcp::machine::FilePart;
use crate::{BlockingPool, Context, sys};

/// The threads that read. A connection has one read under way at a time, so the queue needs no limit.
static READERS: LazyLock<BlockingPool> =
    LazyLock::new(|| BlockingPool::with_limits(16, usize::MAX));

/// Reads `part`, and calls `deliver` with the result once, on any thread, even if this loop has ended by then.
pub(super) fn read(
    cx: &mut Context,
    part: FilePart,
    deliver: impl Fn(io::Result<Bytes>) + Send + Sync + 'static,
) {
    let deliver = Arc::new(deliver);
    let deliver_read = Arc::clone(&deliver);
    let job = move || {
        deliver_read(read_whole(&part).map_err(|error| explain(error, "read a file to send")));
    };
    READERS.run(cx, job, move |cx, outcome| {
        // A loop that is closing fails this callback even though the job may still run and deliver.
        if let Err(error) = outcome
            && !cx.handle().is_closed()
        {
            deliver(Err(explain(error, "start a thread to read a file")));
        }
    });
}

fn read_whole(part: &FilePart) -> io::Result<Bytes> {
    let mut bytes = vec![0; part.len as usize];
    let mut filled = 0;
    while filled < bytes.len() {
        match sys::stream::read_at(&part.file, &mut bytes[filled..], part.start + filled as u64) {
            Ok(0) => {
                return Err(io::Error::new(
                    ErrorKind::UnexpectedEof,
                    "it ends before the range does",
                ));
            }
            Ok(len) => filled += len,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(bytes.into())
}
