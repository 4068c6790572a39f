//! Datagram sockets, where systems differ.
//!
//! There are two choices by target. `unix` or `windows`, as `os`, has the system's options and the
//! layout of its control messages. `linux` or `portable`, as `backend`, moves the datagrams.
//!
//! A *message* is what the system sends or receives as one. It is a single datagram, except on
//! Linux, where it can be several for one peer: GSO cuts those apart, and GRO merges them.
//!
//! # What a backend supplies
//!
//! - `start_merging(socket)`: has the system merge datagrams if it can, and says whether it takes
//!   [`Message`]s of several.
//! - `receive(socket, buffers, controls, arrivals)`: takes a message for each [`MESSAGE_BUFFER_SIZE`] bytes of
//!   `buffers`, or fewer if it would block, and describes each in `arrivals`.
//! - `send(socket, messages, payloads)`: returns how many of the messages went, or if none did,
//!   the error of the first.
//! - `refuses_segments(error)`: whether that error may be the fault of segmenting.
//! - `drops(socket)`: how many datagrams the system had no room for, if it says.
//! - `share_port(socket, count)`: `count` sockets on that one's port, between which the system divides
//!   the peers; or only that socket if it cannot.
//! - `steer(socket, table)`: has the system give the peers in a [`SteeringTable`] to the sockets that it names.
//! - `start_send_stamps(socket)`: has the system stamp each message as it leaves, and says how it
//!   numbers them. `pause_send_stamps` stops that, and `resume_send_stamps` counts from zero again.
//! - `take_reports(socket, f)`: takes up to [`MAX_REPORTS`] entries from the socket's error queue,
//!   calls `f` with each that is a [`Report`], and returns how many it took.
//! - `Loopback`: a private pair of sockets, for warming the system's send path.
//!
//! Steering, send stamps and `Loopback` may be `Unsupported`.

mod arrival;
mod control;
pub(crate) mod errors;
mod inbox;
mod layout;
#[cfg(all(target_os = "linux", not(punctual_portable)))]
mod linux;
mod message;
mod metadata;
mod options;
#[cfg(any(not(target_os = "linux"), punctual_portable))]
mod portable;
mod settings;
mod steering;
#[cfg(unix)]
mod unix;
mod versions;
#[cfg(windows)]
mod windows;

#[cfg(all(target_os = "linux", not(punctual_portable)))]
use linux as backend;
#[cfg(any(not(target_os = "linux"), punctual_portable))]
use portable as backend;
#[cfg(unix)]
use unix as os;
#[cfg(windows)]
use windows as os;

pub(crate) use arrival::{Arrival, MESSAGE_BUFFER_SIZE};
pub(crate) use backend::{
    Loopback, drops, pause_send_stamps, refuses_segments, resume_send_stamps, send, share_port,
    start_send_stamps, steer, take_reports,
};
pub(crate) use errors::{is_interface_full, is_over_buffer_limit, is_too_large};
pub(crate) use inbox::{Inbox, MessageHeader};
pub(crate) use message::{
    MAX_DATAGRAMS, MAX_MESSAGES, MAX_REPORTS, MAX_SEGMENTED_BYTES, MAX_SEGMENTS, Message,
    Numbering, Report,
};
pub(crate) use metadata::Metadata;
pub(crate) use options::{
    forbid_fragmenting, keep_to_own_groups, prepare, set_multicast_hops, set_traffic_class,
};
#[cfg(feature = "task")]
pub(crate) use os::receive_from;
pub(crate) use os::{
    MESSAGE_OVERHEAD, allow_sharing, change_source_v6, force_buffer_size, ignore_dead_peers,
    start_stamping,
};
pub(crate) use settings::{Buffer, Capabilities, Membership, Segmenting};
pub(crate) use steering::{Fingerprint, SteeringTable};
pub(crate) use versions::report_destinations;
