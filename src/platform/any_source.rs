//! The calls on a target that may not be a socket. See `sys::any_source` for what each does.

use super::Target;
use crate::sys::any_source;

impl Target {
    /// A simulated socket has none of the options that would leave entries on its error queue.
    pub(crate) fn discard_errors(self) {
        either!(self, it => any_source::discard_errors(it), _ => ())
    }

    /// This is for a user's own object, which is never simulated.
    #[cfg(feature = "task")]
    pub(crate) fn end_writing(self) -> std::io::Result<()> {
        either!(self, it => any_source::end_writing(it), _ => Err(std::io::ErrorKind::Unsupported.into()))
    }
}
