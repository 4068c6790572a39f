//! Waiting for a descriptor, moving it between loops and dropping it, under every interleaving.
//!
//! This compiles the real `task/io.rs` and `task/readiness/` against loom. The loop and the kernel that
//! they call are the small stand-ins in `mock`. Loom reports a lost wake-up as a deadlock.
#![cfg(all(target_os = "linux", feature = "net", feature = "task"))]

use std::io::{ErrorKind, Read, Write};
use std::pin::pin;
use std::sync::Arc;

use futures_lite::AsyncReadExt;
use futures_lite::future::poll_once;
use loom::thread;
// The library's source imports these from its crate's root.
use mock::{Context, Event, Handle, Source, WatchId};
use mock::{EventLoop, Kernel, Socket, block_on_another_runtime};
use punctual::{Closed, Interest};
use task::io::Async;

mod platform {
    pub(crate) use crate::mock::Target;
}

#[allow(dead_code, unreachable_pub, reason = "the model does not use all of it")]
#[path = "../src/task"]
mod task {
    pub(crate) mod io;
    mod readiness;
    #[cfg(feature = "tokio")]
    mod write_traits;

    use crate::mock::{Socket, Target, budget, executor, scope};

    mod sync {
        pub(super) use loom::sync::Mutex;
        pub(super) use loom::sync::atomic::{AtomicBool, AtomicU64};

        pub(super) fn lock<T>(mutex: &Mutex<T>) -> loom::sync::MutexGuard<'_, T> {
            mutex.lock().unwrap()
        }
    }

    /// Wraps a socket as the library's own streams do.
    pub(crate) fn sendable(socket: Socket) -> io::Async<Socket> {
        io::Async::from_registration(readiness::Registration::sendable(Target, socket))
    }
}

/// Runs `scenario` under every interleaving that has at most this many preemptions.
fn check(preemptions: usize, scenario: fn(Kernel)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.check(move || scenario(Kernel::new()));
}

async fn read_byte(stream: &Async<Socket>) -> std::io::Result<usize> {
    stream.read_with(|mut socket| socket.read(&mut [0])).await
}

/// Sends bytes one at a time from a new thread.
fn send_from_thread(kernel: &Kernel, count: usize) -> thread::JoinHandle<()> {
    let kernel = kernel.clone();
    thread::spawn(move || {
        for _ in 0..count {
            kernel.send_byte();
        }
    })
}

/// Runs a loop on a new thread until it is stopped. The thread returns how many watches it had then.
fn run_on_thread(event_loop: EventLoop) -> thread::JoinHandle<usize> {
    thread::spawn(move || event_loop.run_until_stopped())
}

#[test]
fn a_reader_on_a_loop_gets_every_byte() {
    check(3, |kernel| {
        let mut event_loop = EventLoop::new(&kernel);
        let mut stream = Async::new(kernel.socket());
        let sender = send_from_thread(&kernel, 3);
        event_loop.block_on(async {
            read_byte(&stream).await.unwrap();
            // This uses the shared list of wakers, and may be a short read.
            stream.read_exact(&mut [0; 2]).await.unwrap();
        });
        sender.join().unwrap();
    });
}

#[test]
fn a_reader_on_another_runtime_gets_every_byte() {
    check(2, |kernel| {
        let mut event_loop = EventLoop::new(&kernel);
        let home = event_loop.handle();
        let mut stream = event_loop.block_on(async { task::sendable(kernel.socket()) });
        let running = run_on_thread(event_loop);
        let sender = send_from_thread(&kernel, 2);
        block_on_another_runtime(stream.read_exact(&mut [0; 2])).unwrap();
        home.stop();
        assert!(running.join().unwrap() <= 1);
        sender.join().unwrap();
    });
}

#[test]
fn an_event_during_an_attempt_is_not_overruled_by_its_result() {
    check(3, |kernel| {
        let mut event_loop = EventLoop::new(&kernel);
        let stream = Async::new(kernel.socket());
        assert!(event_loop.block_on(poll_once(stream.readable())).is_none());

        // The byte comes, and the loop handles its event, after the first attempt has found nothing.
        let mut is_first_attempt = true;
        let read = stream.read_with(|mut socket| {
            let result = socket.read(&mut [0]);
            if is_first_attempt {
                is_first_attempt = false;
                kernel.send_byte();
                event_loop.turn();
            }
            result
        });
        assert!(block_on_another_runtime(poll_once(read)).is_some());
    });
}

#[test]
fn a_stream_that_moves_is_read_on_its_new_loop_and_its_old_loop_lets_go() {
    check(2, |kernel| {
        let mut old_loop = EventLoop::new(&kernel);
        let mut new_loop = EventLoop::new(&kernel);
        let old_home = old_loop.handle();
        let mut stream = Async::new(kernel.socket());
        assert!(old_loop.block_on(poll_once(stream.read(&mut [0]))).is_none());
        let running = run_on_thread(old_loop);
        let sender = send_from_thread(&kernel, 1);
        new_loop.block_on(async {
            stream.read_exact(&mut [0]).await.unwrap();
            assert!(poll_once(stream.read(&mut [0])).await.is_none());
        });
        old_home.stop();
        assert_eq!((running.join().unwrap(), new_loop.watches()), (0, 1));
        sender.join().unwrap();
    });
}

#[test]
fn a_reader_and_a_writer_on_two_loops_are_both_woken() {
    check(2, |kernel| {
        let mut reading_loop = EventLoop::new(&kernel);
        let mut writing_loop = EventLoop::new(&kernel);
        let stream = Arc::new(Async::new(kernel.socket()));
        let for_writer = Arc::clone(&stream);
        let writer = thread::spawn(move || {
            let write = for_writer.write_with(|mut socket| socket.write(&[0]));
            writing_loop.block_on(write).unwrap();
            // Both loops are kept to the end, because dropping one would wake a forgotten waiter.
            writing_loop
        });
        let peer = thread::spawn(move || {
            kernel.send_byte();
            kernel.make_room();
        });
        reading_loop.block_on(read_byte(&stream)).unwrap();
        writer.join().unwrap();
        peer.join().unwrap();
    });
}

#[test]
fn a_reader_outlives_the_loop_that_watched_for_it() {
    check(2, |kernel| {
        let mut ending_loop = EventLoop::new(&kernel);
        let mut lasting_loop = EventLoop::new(&kernel);
        let stream = Async::new(kernel.socket());
        // While this future waits, the direction keeps its home.
        let mut first_waiter = pin!(read_byte(&stream));
        assert!(ending_loop.block_on(poll_once(&mut first_waiter)).is_none());
        let ending = thread::spawn(move || drop(ending_loop));
        let sender = send_from_thread(&kernel, 1);
        lasting_loop.block_on(read_byte(&stream)).unwrap();
        ending.join().unwrap();
        sender.join().unwrap();
    });
}

#[test]
fn a_reader_on_another_runtime_gets_an_error_when_the_loop_ends() {
    check(3, |kernel| {
        let mut event_loop = EventLoop::new(&kernel);
        let stream = event_loop.block_on(async { task::sendable(kernel.socket()) });
        let ending = thread::spawn(move || drop(event_loop));
        let error = block_on_another_runtime(read_byte(&stream)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Other);
        ending.join().unwrap();
    });
}

#[test]
fn a_stream_that_is_dropped_while_its_loop_handles_an_event_leaves_no_watch() {
    check(3, |kernel| {
        let mut event_loop = EventLoop::new(&kernel);
        let home = event_loop.handle();
        let mut stream = Async::new(kernel.socket());
        assert!(event_loop.block_on(poll_once(stream.read(&mut [0]))).is_none());
        kernel.send_byte();
        let running = run_on_thread(event_loop);
        drop(stream);
        home.stop();
        assert_eq!(running.join().unwrap(), 0);
    });
}

#[test]
fn a_stream_that_is_dropped_while_its_watch_is_being_made_leaves_no_watch() {
    check(3, |kernel| {
        let mut event_loop = EventLoop::new(&kernel);
        let home = event_loop.handle();
        let stream = event_loop.block_on(async { task::sendable(kernel.socket()) });
        let running = run_on_thread(event_loop);
        assert!(block_on_another_runtime(poll_once(read_byte(&stream))).is_none());
        drop(stream);
        home.stop();
        assert_eq!(running.join().unwrap(), 0);
    });
}

/// Stand-ins for the kernel, the loop, and the rest of `task`.
mod mock {
    use std::cell::RefCell;
    use std::collections::BTreeMap;
    use std::io::{self, ErrorKind, Read, Write};
    use std::mem;
    use std::ops::ControlFlow;
    use std::pin::pin;
    use std::sync::Arc;
    use std::task::{Poll, Wake, Waker};

    use loom::sync::{Condvar, Mutex};
    use punctual::{Closed, Interest};

    loom::thread_local! {
        /// The loop that this thread is running.
        static CURRENT: RefCell<Option<Handle>> = RefCell::new(None);
        /// That loop's context, while the loop polls a future.
        static LENT: RefCell<Option<Context>> = RefCell::new(None);
    }

    /// The kernel's side of the only socket. The socket starts with no input, and no room for output.
    #[derive(Clone)]
    pub(crate) struct Kernel {
        buffers: Arc<Mutex<Buffers>>,
        /// Every loop. A scenario makes its loops before its threads, so loom need not see this lock.
        loops: Arc<std::sync::Mutex<Vec<Handle>>>,
    }

    #[derive(Default)]
    struct Buffers {
        input: usize,
        room: usize,
    }

    pub(crate) struct Socket(Kernel);

    pub(crate) trait Source {}

    #[derive(Clone, Copy)]
    pub(crate) struct Target;

    #[derive(Clone, Copy)]
    pub(crate) struct Event {
        is_readable: bool,
        is_writable: bool,
    }

    impl Kernel {
        pub(crate) fn new() -> Kernel {
            Kernel { buffers: Arc::default(), loops: Arc::default() }
        }

        pub(crate) fn socket(&self) -> Socket {
            Socket(self.clone())
        }

        pub(crate) fn send_byte(&self) {
            self.buffers.lock().unwrap().input += 1;
            self.wake_loops();
        }

        pub(crate) fn make_room(&self) {
            self.buffers.lock().unwrap().room += 1;
            self.wake_loops();
        }

        fn wake_loops(&self) {
            let loops = self.loops.lock().unwrap().clone();
            for handle in loops {
                handle.0.change(|inbox| inbox.may_have_event = true);
            }
        }

        /// What a level-triggered watch with this interest would report now.
        fn event_for(&self, interest: Interest) -> Option<Event> {
            let buffers = self.buffers.lock().unwrap();
            let is_readable = interest.is_readable() && buffers.input > 0;
            let is_writable = interest.is_writable() && buffers.room > 0;
            (is_readable || is_writable).then_some(Event { is_readable, is_writable })
        }
    }

    /// Takes up to `wanted` from `available`.
    fn transfer(available: &mut usize, wanted: usize) -> io::Result<usize> {
        let len = wanted.min(*available);
        *available -= len;
        if len == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(len) }
    }

    impl Read for &Socket {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            transfer(&mut self.0.buffers.lock().unwrap().input, buffer.len())
        }
    }

    impl Write for &Socket {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            transfer(&mut self.0.buffers.lock().unwrap().room, bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    impl Source for Socket {}

    impl Target {
        pub(crate) fn of(_: &impl Source) -> Target {
            Target
        }

        pub(crate) fn discard_errors(self) {
            unreachable!("no event reports an error");
        }

        pub(crate) fn end_writing(self) -> io::Result<()> {
            unreachable!("no scenario closes a writer");
        }
    }

    impl Event {
        pub(crate) fn is_readable(self) -> bool {
            self.is_readable
        }

        pub(crate) fn is_writable(self) -> bool {
            self.is_writable
        }

        pub(crate) fn is_error(self) -> bool {
            false
        }
    }

    /// What a thread sleeps on. It is also the waker of that thread's future.
    #[derive(Default)]
    struct Sleeper {
        inbox: Mutex<Inbox>,
        changed: Condvar,
    }

    type Post = Box<dyn FnOnce(&mut Context) + Send>;

    #[derive(Default)]
    struct Inbox {
        posts: Vec<Post>,
        may_have_event: bool,
        is_future_woken: bool,
        is_closed: bool,
    }

    impl Sleeper {
        fn change(&self, change: impl FnOnce(&mut Inbox)) {
            change(&mut self.inbox.lock().unwrap());
            self.changed.notify_one();
        }

        /// Sleeps until there is something to do. Returns whether the future has been woken.
        fn sleep(&self) -> bool {
            let mut inbox = self.inbox.lock().unwrap();
            while inbox.posts.is_empty() && !inbox.may_have_event && !inbox.is_future_woken {
                inbox = self.changed.wait(inbox).unwrap();
            }
            inbox.may_have_event = false;
            mem::take(&mut inbox.is_future_woken)
        }
    }

    impl Wake for Sleeper {
        fn wake(self: Arc<Self>) {
            self.change(|inbox| inbox.is_future_woken = true);
        }
    }

    #[derive(Clone)]
    pub(crate) struct Handle(Arc<Sleeper>);

    impl PartialEq for Handle {
        fn eq(&self, other: &Handle) -> bool {
            Arc::ptr_eq(&self.0, &other.0)
        }
    }

    impl Handle {
        pub(crate) fn current() -> Option<Handle> {
            CURRENT.with(|current| current.borrow().clone())
        }

        pub(crate) fn is_current(&self) -> bool {
            Handle::current().as_ref() == Some(self)
        }

        pub(crate) fn is_closed(&self) -> bool {
            self.0.inbox.lock().unwrap().is_closed
        }

        pub(crate) fn check_suits(&self, _: Target) -> io::Result<()> {
            Ok(())
        }

        pub(crate) fn post(
            &self,
            f: impl FnOnce(&mut Context) + Send + 'static,
        ) -> Result<(), Closed> {
            let mut inbox = self.0.inbox.lock().unwrap();
            if inbox.is_closed {
                return Err(Closed);
            }
            inbox.posts.push(Box::new(f));
            drop(inbox);
            self.0.changed.notify_one();
            Ok(())
        }

        /// Stops the loop once it has run all that was posted before.
        pub(crate) fn stop(&self) {
            self.post(|cx| cx.is_stopped = true).unwrap();
        }
    }

    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub(crate) struct WatchId(u32);

    type Callback = Box<dyn FnMut(&mut Context, Event)>;

    struct Watch {
        interest: Interest,
        /// `None` while it runs.
        callback: Option<Callback>,
    }

    pub(crate) struct Context {
        handle: Handle,
        watches: BTreeMap<WatchId, Watch>,
        last_id: u32,
        is_stopped: bool,
    }

    impl Context {
        pub(crate) fn handle(&self) -> Handle {
            self.handle.clone()
        }

        pub(crate) fn watch_target<T: 'static>(
            &mut self,
            _: Target,
            io: T,
            interest: Interest,
            mut f: impl FnMut(&mut Context, &T, Event) + 'static,
        ) -> io::Result<WatchId> {
            assert!(self.watches.is_empty(), "epoll would refuse a second watch of the socket");
            self.last_id += 1;
            let id = WatchId(self.last_id);
            let callback: Callback = Box::new(move |cx, event| f(cx, &io, event));
            self.watches.insert(id, Watch { interest, callback: Some(callback) });
            Ok(id)
        }

        pub(crate) fn modify(&mut self, id: WatchId, interest: Interest) -> io::Result<()> {
            self.watches.get_mut(&id).ok_or(ErrorKind::NotFound)?.interest = interest;
            Ok(())
        }

        pub(crate) fn unwatch(&mut self, id: WatchId) -> bool {
            self.watches.remove(&id).is_some()
        }

        pub(crate) fn run_in_steps(&mut self, _: impl FnMut(&mut Context) -> ControlFlow<()>) {
            unreachable!("no scenario has that many waiters");
        }

        fn run_posts(&mut self) {
            let posts = mem::take(&mut self.handle.0.inbox.lock().unwrap().posts);
            for post in posts {
                post(self);
            }
        }

        /// Returns whether there was an event.
        fn dispatch_event(&mut self, kernel: &Kernel) -> bool {
            let Some((&id, watch)) = self.watches.iter_mut().next() else { return false };
            let Some(event) = kernel.event_for(watch.interest) else { return false };
            let mut callback = watch.callback.take().unwrap();
            callback(self, event);
            if let Some(watch) = self.watches.get_mut(&id) {
                watch.callback = Some(callback);
            }
            true
        }
    }

    /// A loop that runs at most one future. Loom's `spawn` does not ask for `Send`, so it can change threads.
    pub(crate) struct EventLoop {
        /// `None` while it is lent to a future.
        cx: Option<Context>,
        handle: Handle,
        kernel: Kernel,
        events_in_a_row: usize,
    }

    impl EventLoop {
        pub(crate) fn new(kernel: &Kernel) -> EventLoop {
            let handle = Handle(Arc::default());
            kernel.loops.lock().unwrap().push(handle.clone());
            let watches = BTreeMap::new();
            let cx = Context { handle: handle.clone(), watches, last_id: 0, is_stopped: false };
            EventLoop { cx: Some(cx), handle, kernel: kernel.clone(), events_in_a_row: 0 }
        }

        pub(crate) fn handle(&self) -> Handle {
            self.handle.clone()
        }

        pub(crate) fn watches(&mut self) -> usize {
            self.cx().watches.len()
        }

        pub(crate) fn block_on<F: Future>(&mut self, future: F) -> F::Output {
            let mut future = pin!(future);
            let waker = Waker::from(Arc::clone(&self.handle.0));
            loop {
                let polled = self.as_current(|this| {
                    LENT.with(|lent| lent.replace(this.cx.take()));
                    let polled = future.as_mut().poll(&mut std::task::Context::from_waker(&waker));
                    this.cx = LENT.with(RefCell::take);
                    polled
                });
                if let Poll::Ready(output) = polled {
                    return output;
                }
                let mut is_woken = false;
                while !is_woken {
                    self.turn();
                    is_woken = self.handle.0.sleep();
                }
            }
        }

        /// Returns how many watches the loop had when it stopped.
        pub(crate) fn run_until_stopped(mut self) -> usize {
            loop {
                self.turn();
                if self.cx().is_stopped {
                    return self.watches();
                }
                self.handle.0.sleep();
            }
        }

        /// Runs what has been posted, and handles at most one event.
        pub(crate) fn turn(&mut self) {
            let kernel = self.kernel.clone();
            self.as_current(|this| {
                this.cx().run_posts();
                if !this.cx().dispatch_event(&kernel) {
                    this.events_in_a_row = 0;
                    return;
                }
                // The watch is level-triggered, so the loop must look again before it sleeps.
                this.handle.0.inbox.lock().unwrap().may_have_event = true;
                this.events_in_a_row += 1;
                // A dropped stream's events repeat until the post that removes its watch comes. Loom
                // must be told of such a spin.
                if this.events_in_a_row > 2 {
                    loom::thread::yield_now();
                }
            });
        }

        fn cx(&mut self) -> &mut Context {
            self.cx.as_mut().unwrap()
        }

        fn as_current<R>(&mut self, f: impl FnOnce(&mut EventLoop) -> R) -> R {
            CURRENT.with(|current| current.replace(Some(self.handle())));
            let result = f(self);
            CURRENT.with(RefCell::take);
            result
        }
    }

    impl Drop for EventLoop {
        /// As a real loop does, this refuses new posts, runs those that it accepted, and drops its watches.
        fn drop(&mut self) {
            self.handle.0.inbox.lock().unwrap().is_closed = true;
            self.as_current(|this| {
                this.cx().run_posts();
                this.cx().watches.clear();
            });
        }
    }

    pub(crate) fn block_on_another_runtime<F: Future>(future: F) -> F::Output {
        let mut future = pin!(future);
        let sleeper = Arc::new(Sleeper::default());
        let waker = Waker::from(Arc::clone(&sleeper));
        loop {
            match future.as_mut().poll(&mut std::task::Context::from_waker(&waker)) {
                Poll::Ready(output) => return output,
                Poll::Pending => _ = sleeper.sleep(),
            }
        }
    }

    pub(crate) mod scope {
        use super::{Context, Handle, LENT, RefCell};

        pub(crate) fn try_with_context<R>(f: impl FnOnce(&mut Context) -> R) -> Option<R> {
            let mut cx = LENT.with(RefCell::take)?;
            let result = f(&mut cx);
            LENT.with(|lent| lent.replace(Some(cx)));
            Some(result)
        }

        pub(crate) fn on_loop(home: &Handle, f: impl FnOnce(&mut Context) + Send + 'static) {
            if home.is_current() && LENT.with(|lent| lent.borrow().is_some()) {
                try_with_context(f);
            } else {
                _ = home.post(f);
            }
        }

        pub(crate) fn can_reach(home: &Handle) -> bool {
            !home.is_closed()
        }
    }

    pub(crate) mod executor {
        use super::Context;

        pub(crate) fn wake_now(cx: &mut Context, wake: impl FnOnce(&mut Context)) {
            wake(cx);
        }
    }

    /// A budget that never runs out.
    pub(crate) mod budget {
        use std::task::{Context, Poll};

        #[derive(Default)]
        pub(crate) struct BudgetCheck(());

        impl BudgetCheck {
            pub(crate) fn poll_proceed(&self, _: &Context<'_>) -> Poll<()> {
                Poll::Ready(())
            }
        }

        pub(crate) fn spend() {}
    }
}
