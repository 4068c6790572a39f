//! Several hosts and the network between them, on one thread and in simulated time.
//!
//! A host runs your program's set-up. Its servers, clients, UDP sockets, pools, pacers and futures use
//! the simulation's sockets and clock, and one seed fixes all that the simulation leaves to chance.
//!
//! Calls that block, such as [`Handle::call`](crate::Handle::call) and a server's `wait`, fail with
//! `WouldDeadlock`. Those that need a real descriptor fail with `Unsupported`. The manual's page on
//! testing your server lists them.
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
//!
//! # What is modelled
//!
//! Code takes no simulated time. A loop that always has work would keep the clock from advancing, so after 1,000
//! turns at one instant, each further turn takes 10 µs. A blocking job, a look-up or a step of a TLS handshake takes
//! from 10 µs to 1 ms, and runs on the simulation's thread. A loop's load is zero unless the test stalls it, so
//! `serve_balanced` moves no connections, though `move_to` works.
//!
//! Every host counts as having two processors and 16 GiB of memory. So a pool has two loops unless you set its size,
//! TLS has two handshake threads, and a server's default memory budget is 4 GiB. Each host has its own loopback, with
//! a latency of 10 µs. When a host's program ends, its loops drain their output in simulated time.
//!
//! A TCP stream is split at random points, and into segments that fit the [`Link`]'s MTU. Streams take turns of one
//! segment at a full queue, though one that starts alone can fill it first. Each end's buffers hold 256 KiB, or exactly
//! the size that you set, and `unsent_limit` applies as on Linux.
//!
//! An unanswered SYN is sent again after 1, 2, 3, 4, 5, 7, 11, 19, 35 and 67 s, as on Linux since 6.5, and the attempt
//! fails at 131 s. Every later segment carries an acknowledgement.
//!
//! Keep-alive probes are sent only while the peer could not answer them: after a crash, in a partition or a hold, or over
//! a link that loses everything. So a quiet connection lets [`Simulation::run_until_idle`] end, and one whose peer has
//! vanished keeps it running until the connection times out.
//!
//! If a real thread posts to a simulated loop, the post is refused and the run fails. The simulation does not wait for
//! real threads, though, so a run may end before such a post is made.
//!
//! # Differences from Linux
//!
//! | subject | Linux | the simulation |
//! | --- | --- | --- |
//! | throughput | has congestion control, Nagle's algorithm, delayed acknowledgements and fast retransmission | has none of them, so do not measure throughput here |
//! | retransmission | stops backing off once the peer acknowledges something | backs off for each segment separately, so one that is lost again after a long partition stalls its stream for about as long again |
//! | socket buffers | grow on demand, and are twice the size that you set | have a fixed size, so a write blocks after a different number of bytes |
//! | errors | have the system's code and message | have the same kind, but most have no `raw_os_error` |
//! | the port of a stream that has connected | can serve other streams to other peers. It is free after a reset, and taken during TIME_WAIT | is that stream's alone, until its socket is closed and its connection is over. So a host can have 28,232 such streams |
//! | a stream that times out | usually tells its peer nothing | sends a reset |
//! | a closed socket that cannot send its last bytes | gives up after about 100 s | gives up after 60 s if the peer does not read, and about 15 minutes if it does not answer |
//! | an address that no host has | often gives `HostUnreachable` | never answers |
//! | interfaces | have their own subnets, scopes and broadcast addresses | do not exist: every host reaches every other, and nothing is broadcast |
//! | a `UdpServer` on several loops | divides its peers by a hash | divides them by their ports |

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
