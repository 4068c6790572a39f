//! Having the system give each peer's datagrams to the socket of its session's loop.
//!
//! A session whose datagrams are forwarded sends a *claim* for its peer's address, through `requests`, to the
//! server's first loop. That loop keeps the `claims`, and gives the changes to the system in rounds. Each shard
//! has a `gate`, which keeps a peer's datagrams in order while they change sockets.
//!
//! These parts know nothing of shards. `steering_rounds` and `receive` drive them.

mod claims;
mod gate;
mod requests;

pub(super) use claims::{Change, Claims, Request};
pub(super) use gate::{Caught, Gate};
pub(super) use requests::{Requests, SessionClaim};
