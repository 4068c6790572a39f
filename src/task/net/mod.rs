//! Sockets for futures.

mod closing;
mod halves;
mod socket;
mod stream;
mod tcp;
mod traits;
mod udp;
mod udp_retry;
#[cfg(unix)]
mod unix;

pub use halves::{ReadHalf, WriteHalf};
pub use tcp::{TcpListener, TcpStream};
pub use udp::UdpSocket;
#[cfg(unix)]
pub use unix::{UnixListener, UnixStream};
