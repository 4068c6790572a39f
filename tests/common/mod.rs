//! What the test programs share.
#![allow(dead_code, unreachable_pub, reason = "each test program uses a part of this")]

use std::io::Write;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use punctual::{Builder, Context, EventLoop, Handle, PanicPolicy, Pool};

pub const US: Duration = Duration::from_micros(1);
pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
/// How long a test waits for something that must happen. It bounds a failure, and times nothing.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn options() -> Builder {
    EventLoop::builder().panic_policy(PanicPolicy::Propagate)
}

pub fn real_loop() -> EventLoop {
    options().build().unwrap()
}

pub fn virtual_loop() -> EventLoop {
    options().virtual_time().build().unwrap()
}

/// A virtual-time loop that catches panics.
pub fn forgiving_loop() -> EventLoop {
    EventLoop::builder().virtual_time().build().unwrap()
}

pub fn pool(size: usize) -> Pool {
    Pool::builder().size(size).loop_options(options()).build().unwrap()
}

pub fn run_for(event_loop: &mut EventLoop, time: Duration) {
    event_loop.run_after(time, |cx| cx.stop());
    event_loop.run().unwrap();
}

pub fn turn(event_loop: &mut EventLoop) {
    event_loop.run_once(Some(Duration::ZERO)).unwrap();
}

pub fn turns(event_loop: &mut EventLoop, count: usize) {
    (0..count).for_each(|_| turn(event_loop));
}

#[track_caller]
pub fn run_until(event_loop: &mut EventLoop, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        event_loop.run_once(Some(MS)).unwrap();
    }
}

#[track_caller]
pub fn wait_until(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(MS);
    }
}

/// Holds a loop inside a task until the result is dropped.
pub fn block(handle: &Handle) -> mpsc::Sender<()> {
    let ((release, released), (enter, entered)) = (mpsc::channel(), mpsc::channel());
    handle.post(move |_| _ = (enter.send(()), released.recv_timeout(PATIENCE))).unwrap();
    entered.recv_timeout(PATIENCE).unwrap();
    release
}

#[cfg(unix)]
pub type Stream = std::os::unix::net::UnixStream;
#[cfg(windows)]
pub type Stream = std::net::TcpStream;

/// Two connected, non-blocking streams.
pub fn pair() -> (Stream, Stream) {
    #[cfg(unix)]
    let (near, far) = Stream::pair().unwrap();
    #[cfg(windows)]
    let (near, far) = {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let far = Stream::connect(listener.local_addr().unwrap()).unwrap();
        let near = listener.accept().unwrap().0;
        near.set_nodelay(true).and(far.set_nodelay(true)).unwrap();
        (near, far)
    };
    near.set_nonblocking(true).unwrap();
    far.set_nonblocking(true).unwrap();
    (near, far)
}

/// A pair whose first stream has a byte to read.
pub fn ready_pair() -> (Stream, Stream) {
    let (near, mut far) = pair();
    far.write_all(b"x").unwrap();
    (near, far)
}

/// A port of our own that refuses connections, and what keeps it ours.
///
/// It is that of a connected socket, because macOS ignores attempts on one that is merely bound.
pub fn refusing_port() -> (impl Sized, std::net::SocketAddr) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    holder.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    holder.connect(&listener.local_addr().unwrap().into()).unwrap();
    let address = holder.local_addr().unwrap().as_socket().unwrap();
    ((listener, holder), address)
}

/// What happened, in order.
#[derive(Debug)]
pub struct Log<T = &'static str>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Log<T> {
        Log(Arc::default())
    }

    pub fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    pub fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    pub fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    /// A callback that logs `entry`.
    pub fn record(&self, entry: T) -> impl FnOnce(&mut Context) + use<T> {
        let log = self.clone();
        move |_| log.push(entry)
    }

    /// A value that logs `entry` when it is dropped.
    pub fn on_drop(&self, entry: T) -> OnDrop<impl FnOnce() + use<T>> {
        let log = self.clone();
        OnDrop(Some(move || log.push(entry)))
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Log<T> {
        Log(Arc::clone(&self.0))
    }
}

pub struct OnDrop<F: FnOnce()>(pub Option<F>);

impl<F: FnOnce()> OnDrop<F> {
    /// Makes the closure that calls this capture the value.
    pub fn keep(&self) {}
}

impl<F: FnOnce()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|f| f());
    }
}

/// Clones variables for a `move` closure: `with!(log => move |cx| ...)`.
#[macro_export]
macro_rules! with {
    ($($name:ident),+ => $closure:expr) => {{
        $(let $name = $name.clone();)+
        $closure
    }};
}

/// A command that starts this program again, under the emulator that is running it, if any.
pub fn this_program() -> std::process::Command {
    let path = std::env::current_exe().unwrap();
    let Some(emulator) = std::env::var_os("PUNCTUAL_TEST_EMULATOR") else {
        return std::process::Command::new(path);
    };
    let mut command = std::process::Command::new(emulator);
    command.arg(path);
    command
}

/// Runs that test of this program alone, and returns what it printed. In that process, returns `None`.
pub fn run_in_a_new_process(test: &str) -> Option<String> {
    const MARK: &str = "PUNCTUAL_TEST_IS_ALONE";
    std::env::var_os(MARK).is_none().then(|| {
        let mut command = this_program();
        let output = command.args([test, "--exact", "--nocapture"]).env(MARK, "").output().unwrap();
        let [printed, errors] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success() && printed.contains("1 passed"), "{printed}{errors}");
        printed
    })
}

/// Whether a plain socket can reset its peer here. Wine ends the stream in order instead.
pub(crate) fn system_can_reset() -> bool {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let accepted = socket2::Socket::from(listener.accept().unwrap().0);
    accepted.set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(accepted);
    let can = std::io::Read::read(&mut peer, &mut [0]).is_err();
    assert!(can || cfg!(windows));
    can
}
