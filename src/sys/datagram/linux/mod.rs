//! The Linux backend: batches through `recvmmsg` and `sendmmsg`, with GRO, GSO and send timestamps.

mod loopback;
mod offload;
mod port_sharing;
mod receive;
mod send;
mod send_stamps;
mod steering;

pub(crate) use loopback::Loopback;
pub(crate) use offload::refuses_segments;
pub(super) use offload::start_merging;
pub(crate) use port_sharing::share_port;
pub(crate) use receive::drops;
pub(super) use receive::receive;
pub(crate) use send::send;
pub(crate) use send_stamps::{
    pause_send_stamps, resume_send_stamps, start_send_stamps, take_reports,
};
pub(crate) use steering::steer;
