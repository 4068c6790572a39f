//! Values kept per loop, by type.

use std::any::{Any, TypeId};
use std::fmt;
use std::rc::Rc;

/// Values that belong to one loop, one of each type, from
/// [`Context::storage`](crate::Context::storage).
///
/// Use it for state that a loop's callbacks and sessions share, such as a table of rooms. The type
/// is the key, so wrap a common type in one of your own. Each loop of a pool has its own storage,
/// and the values need not be `Send`.
///
/// A value is handed out in an `Rc`, so it can be held while the `Context` is in use. To change it,
/// put a `Cell` or `RefCell` inside. When the loop is dropped, it drops its storage last, after its
/// watches and timers.
///
/// # Examples
///
/// ```
/// use std::cell::Cell;
///
/// #[derive(Default)]
/// struct Requests(Cell<u64>);
///
/// let mut event_loop = punctual::EventLoop::new()?;
/// event_loop.defer(|cx| {
///     let requests = cx.storage().get_or_insert_with(Requests::default);
///     cx.stop();
///     requests.0.set(requests.0.get() + 1);
/// });
/// event_loop.run()?;
/// assert_eq!(event_loop.storage().get::<Requests>().unwrap().0.get(), 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Storage {
    /// The values, oldest first. A loop holds a handful of types, for which a scan beats a hash.
    values: Vec<(TypeId, Rc<dyn Any>)>,
}

impl Storage {
    pub(super) fn new() -> Storage {
        Storage { values: Vec::new() }
    }

    /// The value of type `T`, if there is one.
    #[inline]
    pub fn get<T: 'static>(&self) -> Option<Rc<T>> {
        let (_, value) = &self.values[self.position::<T>()?];
        Rc::clone(value).downcast().ok()
    }

    /// The value of type `T`, which `make` supplies if there is none.
    #[inline]
    pub fn get_or_insert_with<T: 'static>(&mut self, make: impl FnOnce() -> T) -> Rc<T> {
        self.get().unwrap_or_else(|| self.push(make()))
    }

    /// Stores `value`, and returns the one that it replaces.
    pub fn insert<T: 'static>(&mut self, value: T) -> Option<Rc<T>> {
        let replaced = self.remove();
        self.push(value);
        replaced
    }

    /// Takes out the value of type `T`.
    pub fn remove<T: 'static>(&mut self) -> Option<Rc<T>> {
        let (_, value) = self.values.remove(self.position::<T>()?);
        value.downcast().ok()
    }

    /// Stores a value that is in an `Rc` already. There must be none of its type.
    #[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
    pub(super) fn insert_rc<T: 'static>(&mut self, value: Rc<T>) {
        debug_assert!(self.position::<T>().is_none(), "a storage holds one value of each type");
        self.values.push((TypeId::of::<T>(), value));
    }

    /// Takes out the newest value.
    pub(super) fn pop(&mut self) -> Option<Rc<dyn Any>> {
        self.values.pop().map(|(_, value)| value)
    }

    fn position<T: 'static>(&self) -> Option<usize> {
        self.values.iter().position(|(id, _)| *id == TypeId::of::<T>())
    }

    fn push<T: 'static>(&mut self, value: T) -> Rc<T> {
        let value = Rc::new(value);
        self.values.push((TypeId::of::<T>(), value.clone()));
        value
    }
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Storage").field("len", &self.values.len()).finish()
    }
}
