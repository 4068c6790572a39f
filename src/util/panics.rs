//! Reading a panic that was caught.

use std::any::Any;

/// The text of a panic, if its payload is text.
pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> Option<&str> {
    match payload.downcast_ref::<String>() {
        Some(formatted) => Some(formatted),
        None => payload.downcast_ref::<&str>().copied(),
    }
}
