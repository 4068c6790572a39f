//! TLS for [punctual]'s sessions, from your own [rustls] configuration.
//!
//! Give a server's builder a filter from [`TlsServer`], or a client's builder one from
//! [`TlsClient`]. The session does not change. Handshakes run on other threads, so that they make
//! no timer late.
//!
//! ```
//! use punctual::net::{Connection, Session, TcpServer};
//! use punctual_rustls::{TlsServer, with_pem_files};
//!
//! struct Echo;
//!
//! impl Session for Echo {
//!     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
//!         conn.send(data);
//!         data.len()
//!     }
//! }
//!
//! # let temporary = tempfile::tempdir()?;
//! # let folder = temporary.path();
//! # let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
//! # std::fs::write(folder.join("chain.pem"), identity.cert.pem())?;
//! # std::fs::write(folder.join("key.pem"), identity.signing_key.serialize_pem())?;
//! let provider = rustls::crypto::aws_lc_rs::default_provider();
//! let builder = rustls::ServerConfig::builder_with_provider(provider.into())
//!     .with_safe_default_protocol_versions()?
//!     .with_no_client_auth();
//! let config = with_pem_files(builder, folder.join("chain.pem"), folder.join("key.pem"))?;
//! let tls = TlsServer::new(config);
//!
//! let pool = punctual::Pool::new(2)?;
//! let server = TcpServer::bind("127.0.0.1:0")?.filter(move || tls.accept()).serve(&pool, || Echo)?;
//! println!("listening on {}", server.local_addr());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A server with many host names can [look up](TlsServer::with_look_up) each client's certificate.
//!
//! This crate turns on no crypto provider. Your own dependency on rustls chooses one.
#![forbid(unsafe_code)]

// Each module imports only from those above it.

mod record;
mod sections;
mod threads;

mod engine;
mod files;
mod handshakes;
mod look_ups;

mod hello;

mod chooser;

mod filter;

mod ends;

pub use ends::{TlsClient, TlsServer};
pub use files::{roots_from_pem_file, with_pem_files};
pub use filter::Tls;
pub use handshakes::Handshakes;
pub use look_ups::LookUps;

/// Compiles and runs the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../docs/tls.md")]
struct Manual;
