//! hyper's I/O and timer traits, for punctual's types.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite};
use hyper::rt;
use punctual::task::{self, TcpStream};

thread_local! {
    /// hyper's buffer is uninitialised. Copying what arrives costs less than zeroing all of it.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; 64 << 10]);
}

pub(crate) struct Io(pub(crate) TcpStream);

impl rt::Read for Io {
    fn poll_read(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        mut cursor: rt::ReadBufCursor<'_>,
    ) -> Poll<io::Result<()>> {
        SCRATCH.with_borrow_mut(|scratch| {
            let room = scratch.len().min(cursor.remaining());
            let len = ready!(Pin::new(&mut self.0).poll_read(task, &mut scratch[..room]))?;
            cursor.put_slice(&scratch[..len]);
            Poll::Ready(Ok(()))
        })
    }
}

impl rt::Write for Io {
    fn poll_write(
        mut self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(task, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(task)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_close(task)
    }
}

pub(crate) struct Timer;

struct Sleep(task::Sleep);

impl rt::Timer for Timer {
    fn sleep(&self, delay: Duration) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Sleep(task::sleep(delay)))
    }

    fn sleep_until(&self, when: Instant) -> Pin<Box<dyn rt::Sleep>> {
        Box::pin(Sleep(task::sleep_until(when)))
    }
}

impl rt::Sleep for Sleep {}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.0).poll(task)
    }
}
