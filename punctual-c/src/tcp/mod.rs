//! TCP servers, clients and their connections.

pub mod connection;
pub mod options;
pub mod session;

pub mod client;
pub mod server;
