//! WebSocket (RFC 6455) for [punctual]'s TCP servers and clients.
//!
//! Implement [`WsSession`], and have a [`WsServer`] or a [`WsClient`] turn it into a TCP session. This crate
//! handles the upgrade, pings, the closing handshake and their time limits. For TLS, give the TCP builder a
//! filter from `punctual-rustls`.
//!
//! ```
//! use punctual::net::TcpServer;
//! use punctual_websocket::{Message, WebSocket, WsServer, WsSession};
//!
//! struct Echo;
//!
//! impl WsSession for Echo {
//!     fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message) {
//!         ws.send(message);
//!     }
//! }
//!
//! let pool = punctual::Pool::new(2)?;
//! let server = TcpServer::bind("127.0.0.1:0")?.serve(&pool, || WsServer::new().accept(Echo))?;
//! println!("listening on {}", server.local_addr());
//! # Ok::<(), std::io::Error>(())
//! ```
#![forbid(unsafe_code)]

// Each module imports only from the groups above its own.

mod close_code;
mod limits;
mod message;

mod close_reason;
mod frame;

mod handshake;

mod socket;

mod ends;

pub use close_code::CloseCode;
pub use close_reason::WsCloseReason;
pub use ends::{WsClient, WsServer};
pub use handshake::{Answer, Upgrade};
/// The crate whose types are used for statuses and headers.
pub use http;
pub use message::Message;
pub use socket::{WebSocket, WsAdapter, WsId, WsSender, WsSession, WsTimerBuilder};

/// Compiles and runs the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/websocket.md")]
struct Manual;
