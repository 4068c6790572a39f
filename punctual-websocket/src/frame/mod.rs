//! Frames, with no I/O. tungstenite reads and writes their headers.
//!
//! `decoder` turns a peer's bytes into events, and puts each message together in a `buffer`. Everything is
//! sent as a server's frames, which a client's `masking` filter converts on their way to the socket.

mod buffer;
mod mask;

pub(crate) mod control;
mod masking;

mod decoder;

pub(crate) use buffer::{STEP, SpentBuffers};
pub(crate) use decoder::{Decoder, Event, Fault, Role};
pub(crate) use masking::Masking;
