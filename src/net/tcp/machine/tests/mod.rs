//! The machine's promises, tested with a pretend driver, socket and session.

mod closing;
mod filtering;
mod gathering;
mod model;
mod receiving;
mod rig;
mod sending;
mod timeouts;
mod world;
