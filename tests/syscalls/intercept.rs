//! Stands in for some of the C library's functions, to count them or make them fail on one thread.

use std::cell::Cell;

use libc::{c_int, c_long, c_void, size_t, ssize_t};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Call {
    Accept,
    Recv,
    Send,
    SendMsg,
    /// `sendmmsg`, or the library's `sendto`.
    SendMany,
    RecvMany,
    Bind,
    SetOption,
    GetOption,
    EpollCtl,
    EpollWait,
    MakeTimer,
    SetTimer,
    Write,
}

const CALLS: usize = 16;

thread_local! {
    static NEXT_SEND: Cell<usize> = const { Cell::new(usize::MAX) };
    static OPTIONS_ARE_INHERITED: Cell<bool> = const { Cell::new(true) };
    static DATE_OFFSET: Cell<i32> = const { Cell::new(0) };
    static LATEST_TIMER: Cell<c_int> = const { Cell::new(-1) };
    static COUNTS: [Cell<usize>; CALLS] = const { [const { Cell::new(0) }; CALLS] };
    /// For each call, an `errno` and how many more times to fail with it.
    static FAULTS: [Cell<(c_int, usize)>; CALLS] = const { [const { Cell::new((0, 0)) }; CALLS] };
}

/// How many times this thread makes `call` during `f`.
pub(crate) fn count(call: Call, f: impl FnOnce()) -> usize {
    let count = || COUNTS.with(|counts| counts[call as usize].get());
    let before = count();
    f();
    count() - before
}

/// Makes this thread's next `times` uses of `call` fail.
pub(crate) fn fail(call: Call, errno: c_int, times: usize) {
    FAULTS.with(|faults| faults[call as usize].set((errno, times)));
}

/// Makes this thread's next `send` take at most `len` bytes.
pub(crate) fn shorten_next_send(len: usize) {
    NEXT_SEND.set(len);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn send(fd: c_int, bytes: *const c_void, len: size_t, flags: c_int) -> ssize_t {
    let len = len.min(NEXT_SEND.replace(usize::MAX));
    // SAFETY: the caller's arguments, with a length that is no greater.
    intercept(Call::Send, || unsafe { libc::sendto(fd, bytes, len, flags, std::ptr::null(), 0) }
        as c_long) as ssize_t
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sendto(
    fd: c_int,
    bytes: *const c_void,
    len: size_t,
    flags: c_int,
    to: *const libc::sockaddr,
    to_len: libc::socklen_t,
) -> ssize_t {
    // SAFETY: the caller's arguments go to the system call that the C library would make.
    let real = || unsafe { libc::syscall(libc::SYS_sendto, fd, bytes, len, flags, to, to_len) };
    // A test's own peers send through the standard library, which always sets this flag.
    let is_the_librarys = !to.is_null() && flags & libc::MSG_NOSIGNAL == 0;
    (if is_the_librarys { intercept(Call::SendMany, real) } else { real() }) as ssize_t
}

/// Makes the sockets that this thread accepts start with keep-alive off, as under gVisor.
pub(crate) fn stop_inheriting_options() {
    OPTIONS_ARE_INHERITED.set(false);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn accept4(
    fd: c_int,
    peer: *mut c_void,
    len: *mut c_void,
    flags: c_int,
) -> c_int {
    // SAFETY: the caller's arguments go to the system call that the C library would make.
    let real = || unsafe { libc::syscall(libc::SYS_accept4, fd, peer, len, flags) };
    let accepted = intercept(Call::Accept, real) as c_int;
    if accepted >= 0 && !OPTIONS_ARE_INHERITED.get() {
        // SAFETY: it has just been opened, and the caller does not have it yet.
        let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(accepted) };
        socket2::SockRef::from(&socket).set_keepalive(false).unwrap();
    }
    accepted
}

/// Moves the wall clock that this thread sees. The system's is not touched.
pub(crate) fn step_wall_clock(seconds: i32) {
    DATE_OFFSET.set(DATE_OFFSET.get() + seconds);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: libc::clockid_t, time: *mut libc::timespec) -> c_int {
    // SAFETY: the caller's arguments, of which `time` is valid.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time);
        if clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += c_long::from(DATE_OFFSET.get());
        }
        result as c_int
    }
}

/// On 32-bit systems with glibc, the standard library reads the clock with this instead.
#[cfg(all(target_env = "gnu", target_pointer_width = "32"))]
#[unsafe(no_mangle)]
unsafe extern "C" fn __clock_gettime64(clock: libc::clockid_t, time: *mut [i64; 2]) -> c_int {
    /// Every 32-bit processor but MIPS has this number for it.
    const SYS_CLOCK_GETTIME64: c_long = 403;
    // SAFETY: the caller's arguments, of which `time` is valid, and starts with the seconds.
    unsafe {
        let result = libc::syscall(SYS_CLOCK_GETTIME64, clock, time);
        if clock == libc::CLOCK_REALTIME {
            (*time)[0] += i64::from(DATE_OFFSET.get());
        }
        result as c_int
    }
}

/// The timerfd that this thread made last.
pub(crate) fn latest_timer() -> c_int {
    LATEST_TIMER.get()
}

#[unsafe(no_mangle)]
extern "C" fn timerfd_create(clock: libc::clockid_t, flags: c_int) -> c_int {
    // SAFETY: the call takes no pointers.
    let make = || unsafe { libc::syscall(libc::SYS_timerfd_create, clock, flags) };
    LATEST_TIMER.set(intercept(Call::MakeTimer, make) as c_int);
    LATEST_TIMER.get()
}

/// A static musl has all of epoll's functions in one object, which would clash with those here if this one
/// had to come from there.
#[unsafe(no_mangle)]
extern "C" fn epoll_create1(flags: c_int) -> c_int {
    // SAFETY: the call takes no pointers.
    unsafe { libc::syscall(libc::SYS_epoll_create1, flags) as c_int }
}

fn intercept(call: Call, real: impl FnOnce() -> c_long) -> c_long {
    COUNTS.with(|counts| counts[call as usize].set(counts[call as usize].get() + 1));
    match FAULTS.with(|faults| faults[call as usize].get()) {
        (_, 0) => real(),
        (errno, times) => {
            fail(call, errno, times - 1);
            // SAFETY: the C library gives each thread a valid `errno`.
            unsafe { *libc::__errno_location() = errno };
            -1
        }
    }
}

macro_rules! stand_in {
    ($($call:ident: $name:ident($($arg:ident: $type:ty),*) -> $result:ty = $number:ident $(, $extra:expr)*;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> $result {
            // SAFETY: the caller's arguments go to the system call that the C library would make.
            intercept(Call::$call, || unsafe { libc::syscall(libc::$number, $($arg),* $(, $extra)*) }) as $result
        }
    )*};
}

stand_in! {
    SendMany: sendmmsg(fd: c_int, messages: *mut c_void, count: c_int, flags: c_int) -> c_int = SYS_sendmmsg;
    RecvMany: recvmmsg(fd: c_int, messages: *mut c_void, count: c_int, flags: c_int, timeout: *mut c_void) -> c_int = SYS_recvmmsg;
    Bind: bind(fd: c_int, address: *const c_void, len: libc::socklen_t) -> c_int = SYS_bind;
    SetOption: setsockopt(fd: c_int, level: c_int, name: c_int, value: *const c_void, len: libc::socklen_t) -> c_int = SYS_setsockopt;
    GetOption: getsockopt(fd: c_int, level: c_int, name: c_int, value: *mut c_void, len: *mut c_void) -> c_int = SYS_getsockopt;
    Recv: recv(fd: c_int, bytes: *mut c_void, len: size_t, flags: c_int) -> ssize_t = SYS_recvfrom, 0usize, 0usize;
    SendMsg: sendmsg(fd: c_int, message: *const c_void, flags: c_int) -> ssize_t = SYS_sendmsg;
    EpollCtl: epoll_ctl(epoll: c_int, op: c_int, fd: c_int, event: *mut c_void) -> c_int = SYS_epoll_ctl;
    EpollWait: epoll_wait(epoll: c_int, events: *mut c_void, max: c_int, ms: c_int) -> c_int = SYS_epoll_pwait, 0usize;
    SetTimer: timerfd_settime(fd: c_int, flags: c_int, new: *const c_void, old: *mut c_void) -> c_int = SYS_timerfd_settime;
    Write: write(fd: c_int, bytes: *const c_void, len: size_t) -> ssize_t = SYS_write;
}
