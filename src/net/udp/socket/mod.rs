//! A UDP socket on a loop.
//!
//! A datagram goes out like this. `send` puts it in the `queue`, and defers a flush to the end of the
//! batch of callbacks. The `driver` then sends the queue, one system call at a time, and watches the
//! socket if that has no room. If it is a network interface that has none, a timer tries again.
//!
//! A datagram comes in like this. The `driver`'s watch finds the socket readable. The `receiver` takes a
//! batch from the system, and calls the user with one datagram a step.
//!
//! On Linux, one `sendmmsg` call carries up to 64 messages, or fewer when a timer is nearly due. Datagrams
//! of equal size for one peer share a message (GSO). If the kernel refuses that for a peer, its next 1,024
//! datagrams go without. Receiving uses `recvmmsg` and GRO.

// The parts, which know nothing of `UdpSocket`.
mod awaited_stamps;
mod callback_slot;
mod prepared;
mod queue;
mod receiver;
mod shared_port;
mod spare_inboxes;
mod stamp_clock;
mod warmer;

// `UdpSocket`, which owns the parts.
mod state;

// Its methods, by topic.
mod builder;
mod drain;
mod driver;
mod multicast;
mod receive;
mod send;
mod send_at;
mod stamps;
mod warm_up;

pub use builder::UdpSocketBuilder;
pub(super) use builder::too_late_to_reuse_address;
pub(super) use prepared::PreparedSocket;
pub(super) use shared_port::SharedPort;
pub use state::UdpSocket;
