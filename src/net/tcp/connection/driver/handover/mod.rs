//! Moving connections to another process, or from one.
//!
//! It is a move whose far end is not known at first. The connection leaves its loop as a [`Detached`], and
//! goes to the thread that runs the exchange. Its session waits on the loop, *parked*, until the two
//! processes have settled which of them is to serve it. Then the connection is attached in one, and
//! released in the other.

// Each module imports only from the groups above its own.

mod traveller;

mod party;

mod freezing;
mod restoring;

pub(in crate::net::tcp) use self::freezing::{Selection, freeze, take_samples};
pub(in crate::net::tcp) use self::party::{Fate, Party};
pub(in crate::net::tcp) use self::restoring::{restore_sessions, try_samples};
pub(in crate::net::tcp) use self::traveller::Traveller;
