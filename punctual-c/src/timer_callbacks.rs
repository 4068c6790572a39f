//! What the core stores for a timer of C's.
//!
//! A table of our own would cost a second cache miss for each cancellation, and an allocation would cost as much. So
//! the core keeps the callback itself, in the two words that it has for a closure. One is `user`. The other
//! leads to the functions, which many timers share.

use std::cell::RefCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use crate::user::{User, pn_callback};

/// How many pairs of functions a loop remembers. A program has about one for each place where it arms a timer.
const REMEMBERED: usize = 64;

pub(crate) type Function = unsafe extern "C" fn(*mut c_void);

/// The `user`s of timers that the core has dropped. That happens in the middle of its work, where `release` could
/// not call the loop, so they wait here.
#[derive(Clone, Default)]
pub(crate) struct Unreleased(Rc<RefCell<Vec<User>>>);

struct Functions<L> {
    f: Function,
    release: pn_callback,
    unreleased: Unreleased,
    event_loop: L,
}

/// One loop's recent functions, by a hash of their addresses. `L` is the way to that loop.
pub(crate) struct FunctionCache<L>([Option<Rc<Functions<L>>>; REMEMBERED]);

/// The callback of a one-shot timer.
pub(crate) struct OneShot<L> {
    functions: Rc<Functions<L>>,
    user: *mut c_void,
}

// The core keeps a closure in an `Option`.
const _: () = assert!(size_of::<Option<OneShot<()>>>() == 2 * size_of::<usize>());

impl Unreleased {
    pub(crate) fn add(&self, user: User) {
        self.0.borrow_mut().push(user);
    }

    /// Call this where the loop can be reached.
    #[inline]
    pub(crate) fn release_all(&self) {
        loop {
            let Some(user) = self.0.borrow_mut().pop() else { break };
            drop(user);
        }
    }
}

impl<L: Copy> FunctionCache<L> {
    pub(crate) fn new() -> FunctionCache<L> {
        FunctionCache([const { None }; REMEMBERED])
    }

    #[inline]
    pub(crate) fn one_shot(
        &mut self,
        event_loop: L,
        unreleased: &Unreleased,
        f: Function,
        user: User,
    ) -> OneShot<L> {
        let (user, release) = user.into_parts();
        let address_of = |release: pn_callback| release.map(|release| release as usize);
        // Functions are aligned, so the low bits of an address say little.
        let slot = &mut self.0[(f as usize >> 4) % REMEMBERED];
        let is_same = |it: &Rc<Functions<L>>| {
            it.f as usize == f as usize && address_of(it.release) == address_of(release)
        };
        let functions = match slot {
            Some(functions) if is_same(functions) => functions,
            _ => slot.insert(Rc::new(Functions {
                f,
                release,
                unreleased: unreleased.clone(),
                event_loop,
            })),
        };
        OneShot { functions: Rc::clone(functions), user }
    }
}

impl<L: Copy> OneShot<L> {
    /// Takes the callback apart, to call it.
    #[inline]
    pub(crate) fn fire(self) -> (L, Function, User) {
        let this = ManuallyDrop::new(self);
        // SAFETY: `this` is not dropped, so the field has only this owner.
        let functions = unsafe { std::ptr::read(&this.functions) };
        (functions.event_loop, functions.f, User::new(this.user, functions.release))
    }
}

impl<L> Drop for OneShot<L> {
    #[inline]
    fn drop(&mut self) {
        let Functions { release, unreleased, .. } = &*self.functions;
        if release.is_some() {
            unreleased.add(User::new(self.user, *release));
        }
    }
}
