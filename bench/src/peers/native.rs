//! libuv, libevent, Asio and punctual's C interface, through C. A run is a process, so nothing here
//! is ever freed.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

// Only the C files call it.
use punctual_c as _;

use super::Scenario;

type Pointer = NonNull<c_void>;

#[repr(C)]
pub struct Library {
    new_loop: extern "C" fn() -> Option<Pointer>,
    run: extern "C" fn(Pointer),
    turn: extern "C" fn(Pointer),
    stop: extern "C" fn(Pointer),
    watch: extern "C" fn(Pointer, c_int, Callback),
    new_timer: extern "C" fn(Pointer, Callback) -> Pointer,
    start_timer: extern "C" fn(Pointer, u64),
    cancel_timer: extern "C" fn(Pointer),
}

unsafe extern "C" {
    pub safe static LIBUV: Library;
    pub safe static LIBEVENT: Library;
    pub safe static ASIO: Library;
    safe static PUNCTUAL_C: Library;
    safe fn punctual_c_arm(event_loop: Pointer, nanos: u64) -> u64;
    safe fn punctual_c_postpone(event_loop: Pointer, timer: u64, nanos: u64) -> bool;
    safe fn punctual_c_cancel(event_loop: Pointer, timer: u64) -> bool;
    safe fn punctual_c_echo(event_loop: Pointer) -> u16;
    safe fn asio_read_tcp(event_loop: Pointer, socket: OwnedFd, reader: Reader) -> c_int;
    safe fn asio_read_udp(event_loop: Pointer, socket: OwnedFd, reader: Reader) -> c_int;
    safe fn asio_echo(
        event_loop: Pointer,
        listener: OwnedFd,
        on_request: Option<Callback>,
    ) -> c_int;
    safe fn libuv_read_tcp(event_loop: Pointer, socket: OwnedFd, reader: Reader) -> c_int;
    safe fn libuv_read_udp(event_loop: Pointer, socket: OwnedFd, reader: Reader) -> c_int;
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Callback(Pointer);

impl Callback {
    pub fn new<F: Fn() + 'static>(f: F) -> Callback {
        #[repr(C)]
        struct Closure<F>(extern "C" fn(&Closure<F>), F);

        extern "C" fn call<F: Fn()>(closure: &Closure<F>) {
            closure.1();
        }

        Callback(NonNull::from(Box::leak(Box::new(Closure(call::<F>, f)))).cast())
    }
}

/// A callback for what a library has read, and the size of the buffer to read into.
#[repr(transparent)]
struct Reader(Pointer);

impl Reader {
    fn new<F: FnMut(&[u8]) + 'static>(buffer_size: usize, f: F) -> Reader {
        #[repr(C)]
        struct Closure<F>(unsafe extern "C" fn(&mut Closure<F>, *const u8, usize), usize, F);

        unsafe extern "C" fn call<F: FnMut(&[u8])>(
            it: &mut Closure<F>,
            bytes: *const u8,
            len: usize,
        ) {
            // SAFETY: the library has just read `len` bytes to there, and waits for this to return.
            it.2(unsafe { std::slice::from_raw_parts(bytes, len) });
        }

        Reader(NonNull::from(Box::leak(Box::new(Closure(call::<F>, buffer_size, f)))).cast())
    }
}

#[derive(Clone, Copy)]
pub struct Loop(&'static Library, Pointer);

pub struct Timer(Pointer);

impl Loop {
    pub fn new(library: &'static Library) -> Result<Loop> {
        Ok(Loop(library, (library.new_loop)().context("cannot make a C loop")?))
    }

    pub fn run(self) {
        (self.0.run)(self.1);
    }

    pub fn turn(self) {
        (self.0.turn)(self.1);
    }

    pub fn timer(self, callback: Callback) -> Timer {
        Timer((self.0.new_timer)(self.1, callback))
    }

    pub fn start(self, timer: &Timer, delay: Duration) {
        (self.0.start_timer)(timer.0, delay.as_nanos() as u64);
    }

    pub fn cancel(self, timer: Timer) {
        (self.0.cancel_timer)(timer.0);
    }
}

type StartReading = extern "C" fn(Pointer, OwnedFd, Reader) -> c_int;

/// A loop whose library reads sockets itself.
pub struct ReadingLoop {
    event_loop: Loop,
    tcp: StartReading,
    udp: StartReading,
}

impl ReadingLoop {
    pub fn libuv() -> Result<ReadingLoop> {
        Ok(ReadingLoop { event_loop: Loop::new(&LIBUV)?, tcp: libuv_read_tcp, udp: libuv_read_udp })
    }

    pub fn asio() -> Result<ReadingLoop> {
        Ok(ReadingLoop { event_loop: Loop::new(&ASIO)?, tcp: asio_read_tcp, udp: asio_read_udp })
    }

    pub fn read_tcp(
        &self,
        stream: TcpStream,
        buffer_size: usize,
        f: impl FnMut(&[u8]) + 'static,
    ) -> Result<()> {
        let error = (self.tcp)(self.event_loop.1, stream.into(), Reader::new(buffer_size, f));
        ensure!(error == 0, "reading failed with {error}");
        Ok(())
    }

    pub fn read_udp(&self, socket: UdpSocket, f: impl FnMut(&[u8]) + 'static) -> Result<()> {
        let error = (self.udp)(self.event_loop.1, socket.into(), Reader::new(usize::MAX, f));
        ensure!(error == 0, "reading failed with {error}");
        Ok(())
    }
}

impl From<ReadingLoop> for Loop {
    fn from(reading: ReadingLoop) -> Loop {
        reading.event_loop
    }
}

/// An Asio loop with an echo server, which calls `on_request` before each reply.
pub fn echo_on_asio(listener: TcpListener, on_request: Option<Callback>) -> Result<Loop> {
    let event_loop = Loop::new(&ASIO)?;
    let error = asio_echo(event_loop.1, listener.into(), on_request);
    ensure!(error == 0, "Asio failed with {error}");
    Ok(event_loop)
}

/// A loop that is known to be punctual's, through its C interface.
#[derive(Clone, Copy)]
pub struct PunctualC(Pointer);

impl PunctualC {
    pub fn new() -> Result<PunctualC> {
        Ok(PunctualC(Loop::new(&PUNCTUAL_C)?.1))
    }

    pub fn arm_after(self, delay: Duration) -> u64 {
        punctual_c_arm(self.0, delay.as_nanos() as u64)
    }

    pub fn postpone_by(self, timer: u64, delay: Duration) -> bool {
        punctual_c_postpone(self.0, timer, delay.as_nanos() as u64)
    }

    pub fn cancel_id(self, timer: u64) -> bool {
        punctual_c_cancel(self.0, timer)
    }

    /// Returns the server's port.
    pub fn serve_echo(self) -> Result<u16> {
        let port = punctual_c_echo(self.0);
        ensure!(port != 0, "the echo server has not started");
        Ok(port)
    }
}

impl From<PunctualC> for Loop {
    fn from(punctual: PunctualC) -> Loop {
        Loop(&PUNCTUAL_C, punctual.0)
    }
}

pub fn drive<S: Scenario>(library: &'static Library, scenario: Rc<S>) -> Result<()> {
    drive_on(Loop::new(library)?, scenario);
    Ok(())
}

pub fn drive_on<S: Scenario>(event_loop: Loop, scenario: Rc<S>) {
    let library = event_loop.0;
    for (index, socket) in scenario.sockets().iter().enumerate() {
        let scenario = Rc::clone(&scenario);
        let on_readable = Callback::new(move || {
            if scenario.on_readable(index).is_break() {
                (library.stop)(event_loop.1);
            }
        });
        (library.watch)(event_loop.1, socket.as_raw_fd(), on_readable);
    }
    if let Some(first) = scenario.start() {
        let timer = Rc::new(OnceCell::new());
        let own = Rc::clone(&timer);
        let on_timer = Callback::new(move || match scenario.on_timer().zip(own.get()) {
            Some((next, timer)) => event_loop.start(timer, next - Instant::now()),
            None => (library.stop)(event_loop.1),
        });
        event_loop.start(timer.get_or_init(|| event_loop.timer(on_timer)), first - Instant::now());
    }
    event_loop.run();
}
