//! Any descriptor, as something to await.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
#[cfg(feature = "net")]
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_io::{AsyncRead, AsyncWrite};

use super::budget::{self, BudgetCheck};
use super::readiness::{Direction, PerDirection, Readiness, Registration, Until, WakerSlot};
use crate::Source;
use crate::platform::Target;

/// Lets futures wait on a non-blocking socket, pipe or terminal.
///
/// It implements `futures-io`'s `AsyncRead` and `AsyncWrite` if `&T` implements `Read` and `Write`.
/// For other calls, use [`read_with`](Self::read_with) and [`write_with`](Self::write_with).
/// Several tasks may wait on it at once, and dropping one of its futures loses no data. Closing it as a
/// writer shuts down a socket's sending side.
///
/// It is not tied to a loop: whichever loop has to wait for it watches it. A future on another
/// runtime can wait for it once a loop has done so, for as long as that loop runs.
///
/// The descriptor cannot close until the loop has stopped watching it. So after this is dropped, it
/// may stay open until the loop's next turn: a task there must [yield](super::yield_now) before it
/// binds the same address again.
///
/// # Platforms
///
/// On Windows it takes only sockets.
///
/// On Linux, options such as `IP_RECVERR` and `SO_TIMESTAMPING` put entries on a socket's error queue, and
/// the socket counts as ready until they are taken. So a read or a write that has to wait discards the
/// entries that no future takes. To take them, read the queue in the same `read_with` that reads the data,
/// and return each entry as its result. [`readable`](Self::readable) and [`writable`](Self::writable) leave
/// the queue to their caller, as poll(2) does.
///
/// # Examples
///
/// ```
/// use punctual::task::Async;
///
/// let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
/// let address = socket.local_addr()?;
/// socket.set_nonblocking(true)?;
/// let socket = Async::new(socket);
///
/// let mut buffer = [0; 16];
/// let len = punctual::EventLoop::new()?.block_on(async {
///     socket.write_with(|it| it.send_to(b"ping", address)).await?;
///     socket.read_with(|it| it.recv(&mut buffer)).await
/// })??;
/// assert_eq!(&buffer[..len], b"ping");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Async<T: 'static> {
    registration: Registration<T>,
    /// The budget checks of the `poll_*` methods, which have no future to keep one in.
    shared_budgets: PerDirection<BudgetCheck>,
}

/// A future's own entry among a direction's waiters. Dropping this removes the future's waker.
struct Waiter<'a> {
    readiness: &'a Readiness,
    direction: Direction,
    slot: WakerSlot,
}

impl<T: 'static> Async<T> {
    /// Wraps `io`, which must be non-blocking.
    pub fn new(io: T) -> Async<T>
    where
        T: Source,
    {
        Async::from_registration(Registration::new(Target::of(&io), io))
    }

    pub(super) fn from_registration(registration: Registration<T>) -> Async<T> {
        Async { registration, shared_budgets: PerDirection::default() }
    }

    /// Stops watching the object. Returns it, with a loop that can still take it: the one that this
    /// thread is running, or else the first one that used it.
    #[cfg(feature = "net")]
    pub(super) fn release(&self) -> (Arc<T>, Option<crate::Handle>) {
        let Registration { io, target, readiness, .. } = &self.registration;
        readiness.unwatch();
        let current = crate::Handle::current().filter(|home| home.check_suits(*target).is_ok());
        let home = current.or_else(|| readiness.fallback_loop());
        (Arc::clone(io), home.filter(super::scope::can_reach))
    }

    /// The loop that this thread is running, or else the first one that used the object.
    #[cfg(feature = "net")]
    pub(super) fn nearest_loop(&self) -> Option<crate::Handle> {
        crate::Handle::current().or_else(|| self.registration.readiness.fallback_loop())
    }

    /// The wrapped object.
    pub fn get_ref(&self) -> &T {
        &self.registration.io
    }

    /// Waits until the system says that a read would not block.
    ///
    /// # Errors
    ///
    /// Those of [`Context::watch`](crate::Context::watch).
    pub async fn readable(&self) -> io::Result<()> {
        self.next_event(Direction::Read).await
    }

    /// Waits until the system says that a write would not block.
    ///
    /// # Errors
    ///
    /// As for [`readable`](Self::readable).
    pub async fn writable(&self) -> io::Result<()> {
        self.next_event(Direction::Write).await
    }

    /// Calls `read` until it returns anything but `WouldBlock` or `Interrupted`, and waits for the
    /// object to become readable after each `WouldBlock`.
    ///
    /// # Errors
    ///
    /// Returns the error from `read`, or from [`readable`](Self::readable).
    pub async fn read_with<R>(&self, read: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.attempt(Direction::Read, read).await
    }

    /// Like [`read_with`](Self::read_with), for a write.
    ///
    /// # Errors
    ///
    /// As for `read_with`.
    pub async fn write_with<R>(&self, write: impl FnMut(&T) -> io::Result<R>) -> io::Result<R> {
        self.attempt(Direction::Write, write).await
    }

    /// Like [`read_with`](Self::read_with), for use in a `poll` method. It wakes `task` when another
    /// try is worth making.
    ///
    /// # Errors
    ///
    /// As for `read_with`.
    #[inline]
    pub fn poll_read_with<R>(
        &self,
        task: &mut Context<'_>,
        read: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.poll_attempt(task, Direction::Read, None, read, |_| false)
    }

    /// Like [`poll_read_with`](Self::poll_read_with), for a write.
    ///
    /// # Errors
    ///
    /// As for `read_with`.
    #[inline]
    pub fn poll_write_with<R>(
        &self,
        task: &mut Context<'_>,
        write: impl FnMut(&T) -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        self.poll_attempt(task, Direction::Write, None, write, |_| false)
    }

    fn waiter(&self, direction: Direction) -> Waiter<'_> {
        Waiter { readiness: &self.registration.readiness, direction, slot: WakerSlot::Own(None) }
    }

    async fn next_event(&self, direction: Direction) -> io::Result<()> {
        let until = self.registration.readiness.until_next_event(direction);
        let mut waiter = self.waiter(direction);
        poll_fn(|task| {
            self.registration.poll_ready(direction, until, &mut waiter.slot, task.waker())
        })
        .await?;
        Ok(())
    }

    async fn attempt<R>(
        &self,
        direction: Direction,
        mut operation: impl FnMut(&T) -> io::Result<R>,
    ) -> io::Result<R> {
        let mut waiter = self.waiter(direction);
        let budget = BudgetCheck::default();
        poll_fn(|task| {
            let own = Some((&mut waiter.slot, &budget));
            self.poll_attempt(task, direction, own, &mut operation, |_| false)
        })
        .await
    }

    /// Like `poll_read_with`, for a `read` into `room` bytes. A read that does not fill them has emptied
    /// the stream, so the next one waits for an event without trying first.
    #[inline]
    pub(super) fn poll_read_into(
        &self,
        task: &mut Context<'_>,
        room: usize,
        read: impl FnMut(&T) -> io::Result<usize>,
    ) -> Poll<io::Result<usize>> {
        if room == 0 {
            return Poll::Ready(Ok(0));
        }
        self.poll_attempt(task, Direction::Read, None, read, |&len| 0 < len && len < room)
    }

    /// Calls `operation` until it has a result, or the direction is known to be blocked.
    ///
    /// A future passes its waker slot and its budget check as `own`. A `poll_*` method passes `None`, and
    /// gets the shared ones. `next_would_block` says whether a result shows that the direction is now blocked.
    #[inline]
    fn poll_attempt<R>(
        &self,
        task: &mut Context<'_>,
        direction: Direction,
        own: Option<(&mut WakerSlot, &BudgetCheck)>,
        mut operation: impl FnMut(&T) -> io::Result<R>,
        next_would_block: impl Fn(&R) -> bool,
    ) -> Poll<io::Result<R>> {
        let registration = &self.registration;
        let error_events = &registration.readiness.error_events;
        let mut shared_slot = WakerSlot::Shared;
        let (slot, budget) = own.unwrap_or((&mut shared_slot, &self.shared_budgets[direction]));
        loop {
            let events = match registration.readiness.try_fast_path(direction) {
                Some(events) => events,
                None => ready!(registration.poll_ready(
                    direction,
                    Until::Unblocked,
                    slot,
                    task.waker()
                ))?,
            };
            ready!(budget.poll_proceed(task));
            match operation(self.get_ref()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if error_events.are_unwanted() {
                        error_events.reset();
                        registration.target.discard_errors();
                    }
                    registration.readiness.mark_blocked(direction, events);
                }
                result => {
                    if direction == Direction::Read {
                        error_events.reset();
                    }
                    if result.as_ref().is_ok_and(&next_would_block) {
                        registration.readiness.mark_blocked(direction, events);
                    }
                    budget::spend();
                    return Poll::Ready(result);
                }
            }
        }
    }
}

impl<T: Source + 'static> AsyncRead for Async<T>
where
    for<'a> &'a T: Read,
{
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_read_into(task, buffer.len(), |mut io| io.read(buffer))
    }
}

impl<T: Source + 'static> AsyncWrite for Async<T>
where
    for<'a> &'a T: Write,
{
    fn poll_write(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(task, |mut io| io.write(bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffers: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(task, |mut io| io.write_vectored(buffers))
    }

    fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_write_with(task, |mut io| io.flush())
    }

    /// Flushes, and then shuts down a socket's sending side. Anything else, such as a pipe, ends only when
    /// it is dropped.
    fn poll_close(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.as_mut().poll_flush(task))?;
        Poll::Ready(self.registration.target.end_writing())
    }
}

#[cfg(feature = "tokio")]
impl<T: Source + 'static> tokio::io::AsyncRead for Async<T>
where
    for<'a> &'a T: Read,
{
    fn poll_read(
        self: Pin<&mut Self>,
        task: &mut Context<'_>,
        buffer: &mut tokio::io::ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let len = ready!(AsyncRead::poll_read(self, task, buffer.initialize_unfilled()))?;
        buffer.advance(len);
        Poll::Ready(Ok(()))
    }
}

#[cfg(feature = "tokio")]
impl<T: Source + 'static> tokio::io::AsyncWrite for Async<T>
where
    for<'a> &'a T: Write,
{
    super::write_traits::forward_to_futures_io!();
}

impl<T: 'static> Drop for Async<T> {
    fn drop(&mut self) {
        self.registration.readiness.unwatch();
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.readiness.stop_waiting(self.direction, &self.slot);
    }
}

impl<T: fmt::Debug + 'static> fmt::Debug for Async<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Async").field(self.get_ref()).finish()
    }
}
