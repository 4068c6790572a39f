//! Loops on threads of their own.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use punctual::{LoopGroup, Pool};

use crate::access::{Owner, pn_loop};
use crate::arguments::{self, place, required, unless_zero};
use crate::error::{Error, guard, or_zero, status};
use crate::loop_options::{PN_PINNED, pn_loop_options};
use crate::user::{User, pn_callback};
use crate::{library, time};

/// Loops, each running on a thread of its own. All its calls are for any thread.
pub struct pn_pool {
    /// `None` once it is being freed.
    threads: Mutex<Option<Pool>>,
    group: LoopGroup,
    loops: Vec<Arc<pn_loop>>,
    /// The same loops, for C.
    pointers: Vec<*mut pn_loop>,
}

/// Starts `threads` loops, or with 0, one for each processor. `user` is for the options' `on_late`. On failure,
/// `*out` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pool_new(
    threads: usize,
    options: *const pn_loop_options,
    user: *mut c_void,
    release: pn_callback,
    out: *mut *mut pn_pool,
) -> c_int {
    let user = Arc::new(User::new(user, release));
    // SAFETY: the header's rule for pointers.
    let (options, out) = unsafe { (arguments::read(options), place(out)) };
    status(move || {
        let user = user;
        let out = out?.write(ptr::null_mut());
        let options = options?;
        library::stay_loaded();
        time::prepare();
        let mut builder = Pool::builder().loop_options(options.builder(PN_PINNED, &user)?);
        if options.flags & PN_PINNED != 0 {
            builder = builder.pinned();
        }
        let pool = unless_zero(builder, threads, |it, threads| it.size(threads)).build()?;

        let mut loops = Vec::new();
        for handle in pool.handles() {
            let event_loop = pn_loop::new(handle.clone(), Owner::Pool);
            let (attached, user) = (Arc::clone(&event_loop), Arc::clone(&user));
            // Nobody else can post yet, so this comes before any callback of the program's.
            handle.post(move |cx| _ = attached.attach(cx, user)).map_err(|_| Error::ended())?;
            loops.push(event_loop);
        }
        let pointers = loops.iter().map(|event_loop| Arc::as_ptr(event_loop).cast_mut()).collect();
        let group = LoopGroup::from(&pool);
        let threads = Mutex::new(Some(pool));
        *out = Box::into_raw(Box::new(pn_pool { threads, group, loops, pointers }));
        Ok(())
    })
}

/// How many loops the pool has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pool_size(pool: *mut pn_pool) -> usize {
    // SAFETY: the header's rule for pointers.
    let pool = unsafe { pool.as_ref() };
    or_zero(|| Ok(required(pool, "pool")?.loops.len()))
}

/// The pool's loops, which last as long as it does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pool_loops(pool: *mut pn_pool) -> *const *mut pn_loop {
    // SAFETY: the header's rule for pointers.
    let pool = unsafe { pool.as_ref() };
    guard(|| Ok(required(pool, "pool")?.pointers.as_ptr())).unwrap_or(ptr::null())
}

/// The least loaded loop, for new work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pool_pick(pool: *mut pn_pool) -> *mut pn_loop {
    // SAFETY: the header's rule for pointers.
    let pool = unsafe { pool.as_ref() };
    let picked = guard(|| {
        let pn_pool { group, pointers, .. } = required(pool, "pool")?;
        let picked = group.pick();
        Ok(pointers[group.handles().iter().position(|handle| handle == picked).unwrap_or(0)])
    });
    picked.unwrap_or(ptr::null_mut())
}

/// Ends each loop as `pn_loop_free` does, and waits for the threads. It is refused on one of those.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pool_free(pool: *mut pn_pool) {
    // SAFETY: the header's rule for pointers.
    let shared = unsafe { pool.as_ref() };
    or_zero(|| {
        let shared = required(shared, "pool")?;
        if shared.loops.iter().any(|event_loop| event_loop.is_on_its_thread()) {
            return Err(Error::misuse(
                libc::EDEADLK,
                "a pool cannot be freed from its own callback",
            ));
        }
        // The last callbacks may still use the pool, so it is freed only after its threads have ended.
        let threads = shared.threads.lock().unwrap_or_else(PoisonError::into_inner).take();
        let result = threads.map_or(Ok(()), Pool::shutdown);
        // SAFETY: `pn_pool_new` made this box, and the program gives it up here.
        drop(unsafe { Box::from_raw(pool) });
        Ok(result?)
    });
}
