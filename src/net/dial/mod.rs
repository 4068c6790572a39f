//! Getting a connected socket from a name or a list of addresses, for sessions and futures alike.
//!
//! `race` decides which address to try when, and `resolution` which look-ups to make for it, both with no
//! I/O. `driver` does what they say on a loop, whose dials share their `look_ups`.
//! `back_off` and `recent_failures` are what a client remembers from one dial to the next.

mod back_off;
mod driver;
mod failure;
mod look_ups;
mod options;
mod race;
mod recent_failures;
mod resolution;

pub(super) use back_off::BackOff;
pub(crate) use driver::Dial;
pub(super) use failure::Failure;
pub(super) use options::BeforeConnect;
pub(crate) use options::DialOptions;
pub(super) use recent_failures::RecentFailures;
