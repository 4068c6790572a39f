//! Reaching a loop's `Context` through the pointer that C has.
//!
//! The core lends its `Context` to one callback at a time. So whenever C code is called, the loan is noted here,
//! and each call from C borrows it from there. While the core itself is at work there is no loan, and a call is
//! refused. That is what keeps two `&mut Context` from ever being in use at once.

use std::cell::{Cell, RefCell, RefMut};
use std::ffi::{c_char, c_void};
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use punctual::net::Connection;
use punctual::{Context, EventLoop, Handle, NestedLoop};

use crate::arguments::{c_str, required};
use crate::error::{Error, Result, or_zero};
use crate::table::{Entry, Id, Table};
use crate::timer_callbacks::{Function, FunctionCache, OneShot, Unreleased};
use crate::user::User;

/// No thread has this id.
const NO_THREAD: usize = 0;

/// An event loop. It belongs to the thread that made it, or to one of a pool's.
pub struct pn_loop {
    pub(crate) handle: Handle,
    pub(crate) owner: Owner,
    /// The only thread that may touch `local`.
    thread: AtomicUsize,
    local: Local,
}

// SAFETY: only the loop's own thread reaches `local`, and it has emptied that before the last reference can go.
unsafe impl Sync for pn_loop {}
// SAFETY: as for `Sync`.
unsafe impl Send for pn_loop {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Program,
    Pool,
}

/// A loop that the program runs.
pub(crate) enum Driver {
    Plain(EventLoop),
    Nested(NestedLoop),
}

/// The part of a loop that is for its own thread.
pub(crate) struct Local {
    loan: Cell<Loan>,
    driver: RefCell<Option<Driver>>,
    table: RefCell<Table>,
    /// `None` until the first timer, and after the loop has ended.
    functions: RefCell<Option<Box<FunctionCache<LoopRef>>>>,
    pub(crate) unreleased: Unreleased,
    /// What the running callback has given to `pn_fail`.
    failure: RefCell<Option<String>>,
}

#[derive(Clone, Copy)]
enum Loan {
    /// The loop is not running, so its driver has the context.
    Idle,
    Context(NonNull<Context>),
    /// The lifetime is really that of the session's call.
    Connection(NonNull<Connection<'static>>, Id),
    /// The core is at work.
    Busy,
    Ended,
}

/// Puts a loan back, even after a panic.
struct Restore<'a>(&'a Cell<Loan>, Loan);

/// A loop, for the callbacks that its own core stores. It is not `Send`, and is not counted: the loop's storage has
/// a reference, and is dropped after the last callback has run.
#[derive(Clone, Copy)]
pub(crate) struct LoopRef(NonNull<pn_loop>);

/// A loop's reference to itself, in its storage.
struct Keeper {
    event_loop: Arc<pn_loop>,
    _user: Arc<User>,
}

#[inline]
fn this_thread() -> usize {
    // SAFETY: the call has no conditions.
    unsafe { libc::pthread_self() as usize }
}

impl pn_loop {
    pub(crate) fn new(handle: Handle, owner: Owner) -> Arc<pn_loop> {
        let local = Local {
            loan: Cell::new(Loan::Busy),
            driver: RefCell::new(None),
            table: RefCell::default(),
            functions: RefCell::new(None),
            unreleased: Unreleased::default(),
            failure: RefCell::new(None),
        };
        Arc::new(pn_loop { handle, owner, thread: AtomicUsize::new(NO_THREAD), local })
    }

    /// Ties the loop to this thread, and to its core, until that is dropped. It keeps its options' `user` as long.
    pub(crate) fn attach(self: Arc<Self>, cx: &mut Context, user: Arc<User>) -> LoopRef {
        self.thread.store(this_thread(), Relaxed);
        let keeper = Keeper { event_loop: self, _user: user };
        let local = keeper.local();
        cx.storage().insert(keeper);
        local
    }

    #[inline]
    pub(crate) fn is_on_its_thread(&self) -> bool {
        self.thread.load(Relaxed) == this_thread()
    }

    #[cold]
    fn wrong_thread(&self) -> Error {
        if self.thread.load(Relaxed) == NO_THREAD && self.handle.is_closed() {
            return Error::ended();
        }
        Error::misuse(libc::EPERM, "this is not the loop's thread, so use pn_post to get there")
    }
}

/// The loop behind a pointer from C, if this is its thread.
///
/// # Safety
///
/// The pointer is null, or is a loop's that has a reference left. The result is kept beyond the call only in that
/// loop's own callbacks.
#[inline]
pub(crate) unsafe fn local(r#loop: *mut pn_loop) -> Result<LoopRef> {
    let pointer = required(NonNull::new(r#loop), "loop")?;
    // SAFETY: the caller's promise.
    let event_loop = unsafe { pointer.as_ref() };
    if event_loop.is_on_its_thread() {
        Ok(LoopRef(pointer))
    } else {
        Err(event_loop.wrong_thread())
    }
}

impl LoopRef {
    /// The loop whose callback this is.
    pub(crate) fn of(cx: &mut Context) -> Option<LoopRef> {
        cx.storage().get::<Keeper>().map(|keeper| keeper.local())
    }

    #[inline]
    pub(crate) fn as_ptr(self) -> *mut pn_loop {
        self.0.as_ptr()
    }

    /// The closure for a one-shot timer. If the core drops it unfired, `user` joins the loop's `unreleased`.
    #[inline]
    pub(crate) fn one_shot(self, f: Function, user: User) -> impl FnOnce(&mut Context) + use<> {
        let mut functions = self.functions.borrow_mut();
        let functions = functions.get_or_insert_with(|| Box::new(FunctionCache::new()));
        let callback: OneShot<LoopRef> = functions.one_shot(self, &self.unreleased, f, user);
        move |cx| {
            let (local, f, user) = callback.fire();
            local.call_once(cx, f, user);
        }
    }
}

impl Deref for LoopRef {
    type Target = Local;

    #[inline]
    fn deref(&self) -> &Local {
        // SAFETY: the loop outlives this, which was made on the loop's thread and cannot leave it.
        unsafe { &self.0.as_ref().local }
    }
}

// Calls from C.
impl Local {
    /// Lends the context to `f`, which must not drop a `User`.
    #[inline]
    pub(crate) fn enter<R>(&self, f: impl FnOnce(&mut Context) -> Result<R>) -> Result<R> {
        let restore = Restore(&self.loan, self.loan.replace(Loan::Busy));
        match restore.1 {
            // SAFETY: the callback that has this loan is waiting for C, and nobody else can take it while it is out.
            Loan::Context(mut cx) => f(unsafe { cx.as_mut() }),
            // SAFETY: likewise.
            Loan::Connection(mut conn, _) => f(unsafe { conn.as_mut() }.context()),
            Loan::Idle => match &mut *self.driver.borrow_mut() {
                Some(Driver::Plain(event_loop)) => f(event_loop),
                Some(Driver::Nested(event_loop)) => f(event_loop),
                None => Err(Error::ended()),
            },
            Loan::Busy => Err(busy()),
            Loan::Ended => Err(Error::ended()),
        }
    }

    /// Lends a connection to `f`.
    #[inline]
    pub(crate) fn enter_connection<R>(
        &self,
        id: Id,
        f: impl FnOnce(&mut Connection<'_>) -> R,
    ) -> Result<R> {
        if let loan @ Loan::Connection(mut conn, current) = self.loan.get()
            && current == id
        {
            self.loan.set(Loan::Busy);
            let _restore = Restore(&self.loan, loan);
            // SAFETY: as in `enter`.
            return Ok(f(unsafe { conn.as_mut() }));
        }
        self.enter(|cx| {
            let id = self.find(id, |entry| match entry {
                Entry::Connection(id) => Some(*id),
                _ => None,
            })?;
            id.with(cx, f).ok_or_else(Error::stale)
        })
    }

    /// Lends the driver to `f`, to run it or to drop it. That is refused inside any of the loop's callbacks.
    pub(crate) fn drive<R>(&self, f: impl FnOnce(&mut Option<Driver>) -> Result<R>) -> Result<R> {
        match self.loan.get() {
            Loan::Idle => {}
            Loan::Ended => return Err(Error::ended()),
            _ => {
                let message = "a loop cannot be run or freed from its own callback";
                return Err(Error::misuse(libc::EDEADLK, message));
            }
        }
        let _restore = Restore(&self.loan, self.loan.replace(Loan::Busy));
        f(&mut self.driver.borrow_mut())
    }

    pub(crate) fn set_driver(&self, driver: Driver) {
        self.driver.replace(Some(driver));
        self.loan.set(Loan::Idle);
    }

    #[inline]
    pub(crate) fn table(&self) -> RefMut<'_, Table> {
        self.table.borrow_mut()
    }

    /// What `pick` finds in an id's entry.
    #[inline]
    pub(crate) fn find<R>(&self, id: Id, pick: impl FnOnce(&Entry) -> Option<R>) -> Result<R> {
        self.table.borrow().get(id).and_then(pick).ok_or_else(Error::stale)
    }

    /// Like `enter`, for an `f` that takes `user`. That is released here if the context cannot be had.
    #[inline]
    pub(crate) fn enter_with<R>(
        &self,
        user: User,
        f: impl FnOnce(&mut Context, User) -> R,
    ) -> Result<R> {
        let mut user = Some(user);
        self.enter(|cx| user.take().map(|user| f(cx, user)).ok_or_else(Error::ended))
    }

    /// Makes an entry with `make`, which is lent the context. `user` is released here if that fails.
    #[inline]
    pub(crate) fn add<T, U>(
        &self,
        user: U,
        make: impl FnOnce(&mut Context, Id) -> Result<T>,
        entry: impl FnOnce(T, U) -> Entry,
    ) -> Result<u64> {
        let (id, made) = self.enter(|cx| {
            let id = self.table().reserve()?;
            Ok((id, make(cx, id).inspect_err(|_| drop(self.table().remove(id)))?))
        })?;
        self.table().fill(id, entry(made, user));
        Ok(id.0)
    }

    /// Removes the entry that `pick` accepts, after `undo` has been lent the context. Then its `user` is released.
    #[inline]
    pub(crate) fn remove<T>(
        &self,
        id: Id,
        pick: impl FnOnce(&Entry) -> Option<T>,
        undo: impl FnOnce(&mut Context, T),
    ) -> Result<()> {
        let entry = self.enter(|cx| {
            undo(cx, self.find(id, pick)?);
            Ok(self.table().remove(id))
        })?;
        drop(entry);
        Ok(())
    }
}

/// What a failed callback ends, beyond its own call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailureEnds {
    Call,
    Entry,
}

// Calls to C.
impl Local {
    /// Runs `f`, which calls C, with the context on loan. If that calls `pn_fail`, this panics for the core to catch.
    #[inline]
    pub(crate) fn lend<R>(&self, cx: &mut Context, f: impl FnOnce() -> R) -> R {
        self.call_with(Loan::Context(cx.into()), f)
    }

    /// Like `lend`, for a callback that is called once, and is then released.
    #[inline]
    pub(crate) fn call_once(&self, cx: &mut Context, f: Function, user: User) {
        self.lend(cx, move || {
            // SAFETY: the program gave `f` and `user` together.
            unsafe { f(user.pointer) };
            drop(user);
        });
    }

    /// Like `lend`, for a session's call.
    #[inline]
    pub(crate) fn lend_connection<R>(
        &self,
        conn: &mut Connection<'_>,
        id: Id,
        f: impl FnOnce() -> R,
    ) -> R {
        self.call_with(Loan::Connection(NonNull::from(conn).cast(), id), f)
    }

    /// Like `lend`, for a callback that may be called many times. `f` is given its `user`, unless it has been removed.
    #[inline]
    pub(crate) fn call_entry(
        &self,
        cx: &mut Context,
        id: Id,
        ends: FailureEnds,
        f: impl FnOnce(*mut c_void),
    ) {
        let Some(user) = self.table.borrow().get(id).and_then(Entry::shared_user) else { return };
        self.lend(cx, || {
            f(user.pointer);
            if ends == FailureEnds::Entry && self.has_failed() {
                let entry = self.table().remove(id);
                drop(entry);
            }
            drop(user);
        });
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.borrow().is_some()
    }

    #[inline]
    fn call_with<R>(&self, loan: Loan, f: impl FnOnce() -> R) -> R {
        let restore = Restore(&self.loan, self.loan.replace(loan));
        let result = f();
        drop(restore);
        if let Some(message) = self.failure.take() {
            panic!("{message}");
        }
        result
    }
}

#[cold]
fn busy() -> Error {
    Error::misuse(libc::EBUSY, "the loop cannot be called from the log or a warm-up callback")
}

impl Drop for Restore<'_> {
    #[inline]
    fn drop(&mut self) {
        // A loop that has ended meanwhile stays so.
        if !matches!(self.0.get(), Loan::Ended) {
            self.0.set(self.1);
        }
    }
}

impl Keeper {
    fn local(&self) -> LoopRef {
        // SAFETY: an `Arc`'s pointer is not null. Unlike a reference, it lets C reach the count.
        LoopRef(unsafe { NonNull::new_unchecked(Arc::as_ptr(&self.event_loop).cast_mut()) })
    }
}

impl Drop for Keeper {
    /// Releases all that was still pending. Whatever that calls finds that the loop has ended.
    fn drop(&mut self) {
        let local = &self.event_loop.local;
        local.loan.set(Loan::Ended);
        local.unreleased.release_all();
        local.functions.take();
        drop(local.table.take());
        // Another thread may be given this one's id.
        self.event_loop.thread.store(NO_THREAD, Relaxed);
    }
}

/// Makes the running callback count as failed when it returns, as one in Rust does that panics.
///
/// That is reported with `message`, and counted in the loop's `failures`. It ends the periodic timer, watch or
/// connection whose callback this is. A UDP socket, a pacer and the loop go on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_fail(r#loop: *mut pn_loop, message: *const c_char) {
    // SAFETY: the header's rule for pointers.
    let (local, message) = unsafe { (local(r#loop), c_str(message)) };
    or_zero(|| {
        let local = local?;
        if !matches!(local.loan.get(), Loan::Context(_) | Loan::Connection(..)) {
            return Err(Error::invalid("pn_fail was called outside the loop's callbacks"));
        }
        let message = message.map_or("a callback failed".into(), |text| text.to_string_lossy());
        local.failure.borrow_mut().get_or_insert_with(|| message.into_owned());
        Ok(())
    });
}
