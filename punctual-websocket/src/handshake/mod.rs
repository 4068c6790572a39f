//! The opening handshake (RFC 6455, section 4), with no I/O. httparse reads the HTTP.

mod head;

mod answer;
mod upgrade;

pub(crate) mod client;
pub(crate) mod server;

pub use answer::Answer;
pub use upgrade::Upgrade;
