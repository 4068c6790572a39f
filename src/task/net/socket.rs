//! What every kind of socket for futures does alike: wrapping, connecting and accepting.

use std::io;

use futures_channel::oneshot;
use socket2::SockAddr;

use crate::Closed;
use crate::net::dial::{Dial, DialOptions};
use crate::net::open::AcceptFailures;
use crate::net::target::Target;
use crate::platform::{Socket, SystemSocket};
use crate::task::io::Async;
use crate::task::readiness::Registration;
use crate::task::scope::with_context;

/// Wraps a socket that is non-blocking already.
pub(super) fn wrap<T: SystemSocket + Send + Sync + 'static>(socket: Socket<T>) -> Async<Socket<T>> {
    Async::from_registration(Registration::sendable(socket.target(), socket))
}

/// Makes a socket non-blocking, and wraps it.
pub(super) fn adopt<T: SystemSocket + Send + Sync + 'static>(
    socket: Socket<T>,
) -> io::Result<Async<Socket<T>>> {
    socket.set_nonblocking()?;
    Ok(wrap(socket))
}

/// The standard library's socket, for the public `get_ref` methods. They cannot return an error, so this
/// panics in a simulation.
#[track_caller]
pub(super) fn standard<T: SystemSocket>(io: &Async<Socket<T>>) -> &T {
    io.get_ref().system().expect("`get_ref` has no standard socket to give in a simulation")
}

pub(super) async fn connect(target: Target) -> io::Result<Socket> {
    let (sender, outcome) = oneshot::channel();
    let _cancel_on_drop = with_context(|cx| {
        let dial =
            Dial::start(cx, target, DialOptions::default(), |_, result| _ = sender.send(result));
        cx.on_reply::<()>(move |cx, _| dial.cancel(cx))
    });
    let (socket, _address) = outcome.await.map_err(|_| Closed)??;
    Ok(socket)
}

pub(super) async fn accept<T: SystemSocket>(
    listener: &Async<Socket<T>>,
) -> io::Result<(Socket, SockAddr)> {
    let failures = AcceptFailures::default();
    listener.read_with(|socket| failures.retry_connection_errors(socket.accept())).await
}
