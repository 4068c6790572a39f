//! The one seam to the outside: sockets, the poller, clocks, ids and host names.
//!
//! Each call goes to the system, or to a stand-in that implements the traits in [`simulated`]. A socket
//! or a poller is an enum of the two. Without the `sim` feature the enum has one variant, so it is the
//! system's own type, and the `match` compiles to nothing.

/// A `match` on `Self::System` and `Self::Simulated`, whose second arm is compiled only with the
/// `sim` feature. It is for calls that fit on one line: rustfmt does not format it, so write longer
/// ones out.
macro_rules! either {
    ($value:expr, $system:pat => $for_system:expr, $simulated:pat => $for_simulated:expr $(,)?) => {
        match $value {
            Self::System($system) => $for_system,
            #[cfg(feature = "sim")]
            Self::Simulated($simulated) => $for_simulated,
        }
    };
}

#[cfg(any(feature = "net", feature = "task"))]
mod any_source;
#[cfg(feature = "net")]
mod datagram;
mod environment;
mod poller;
pub(crate) mod simulated;
#[cfg(feature = "net")]
mod socket;
#[cfg(feature = "net")]
mod stream;

#[cfg(any(feature = "broadcast", feature = "net", feature = "task"))]
pub(crate) use environment::now;
#[cfg(feature = "net")]
pub(crate) use environment::{date, look_up, look_up_delay, next_id, random};
pub(crate) use environment::{next_serial, note_panic, real_date, refuse_in_simulation};
pub(crate) use poller::{Poller, Target, Waker};
pub(crate) use simulated::SimulatedHost;
#[cfg(feature = "net")]
pub(crate) use socket::{Socket, SystemSocket};

/// What a bound socket is for.
#[cfg(feature = "net")]
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BindKind {
    Listener,
    Datagram,
    /// A datagram socket whose port other sockets of this kind may bind too.
    SharedDatagram,
}
