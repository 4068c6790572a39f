//! A closure of the user's, kept in a builder.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// A shared closure that is `Clone` and `Debug`, so that a builder which holds one can derive both.
///
/// A hook catches no panics: whoever calls it must deal with them.
pub(crate) struct Hook<F: ?Sized>(pub(crate) Arc<F>);

impl<F: ?Sized> Clone for Hook<F> {
    fn clone(&self) -> Self {
        Hook(Arc::clone(&self.0))
    }
}

impl<F: ?Sized> Deref for Hook<F> {
    type Target = F;

    fn deref(&self) -> &F {
        &self.0
    }
}

impl<F: ?Sized> fmt::Debug for Hook<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Hook")
    }
}
