//! Several hosts and the network between them, on one thread and in simulated time.
//!
//! A host runs your program as it is. Its servers, clients, UDP sockets, pools, pacers and futures use
//! the simulation's sockets and clock, and one seed fixes all that is left to chance. The manual's
//! page on testing your server says what is modelled, and what cannot be.
//!
//! ```
//! use std::time::Duration;
//! use punctual::net::{Connection, Session, TcpClient, TcpServer};
//! use punctual::sim::{Link, Simulation};
//!
//! struct Hello;
//!
//! impl Session for Hello {
//!     fn on_open(&mut self, conn: &mut Connection<'_>) {
//!         conn.send(b"hello");
//!     }
//!
//!     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
//!         conn.context().stop();
//!         data.len()
//!     }
//! }
//!
//! let mut sim = Simulation::new(7);
//! sim.set_default_link(Link::default().latency(Duration::from_millis(20)));
//! sim.host("server").start(|cx| TcpServer::bind("0.0.0.0:7000")?.serve_local(cx, || Hello))?;
//! let client = sim.host("client").start(|cx| Ok(TcpClient::to("10.0.0.1:7000").connect(cx, || Hello)))?;
//!
//! sim.run_until(Duration::from_secs(10), |sim| !sim.is_running(client))?;
//! // The handshake takes three trips, and the greeting a fourth.
//! assert_eq!(sim.elapsed(), Duration::from_millis(80));
//! # Ok::<(), std::io::Error>(())
//! ```

// The public API. It drives `scheduler`, which drives `network`.
mod faults;
mod host;
mod host_builder;
mod inspecting;
mod running;
mod seeds;
mod simulation;

// The stand-ins for threads and for the kernel, and the queue that both use.
mod network;
mod scheduler;
mod time_queue;

pub use host::Host;
pub use host_builder::HostBuilder;
pub use inspecting::note;
pub use network::Link;
pub use seeds::for_seeds;
pub use simulation::Simulation;
