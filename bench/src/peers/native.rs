//! libuv and libevent, through `native.c`. A run is a process, so nothing here is ever freed.

use std::cell::OnceCell;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::ptr::NonNull;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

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

#[derive(Clone, Copy)]
pub struct Loop(&'static Library, Pointer);

pub struct Timer(Pointer);

impl Loop {
    pub fn new(library: &'static Library) -> Result<Loop> {
        Ok(Loop(library, (library.new_loop)().context("cannot make a C loop")?))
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

pub fn drive<S: Scenario>(library: &'static Library, scenario: Rc<S>) -> Result<()> {
    let event_loop = Loop::new(library)?;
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
    (library.run)(event_loop.1);
    Ok(())
}
