//! A UDP socket as quinn wants it.
//!
//! quinn batches its own datagrams, into buffers of its own, so they go straight to and from the
//! system. The loop's own `UdpSocket` would add a copy each way.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::{SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};

use punctual::task::Async;
use quinn::udp::{RecvMeta, Transmit, UdpSocketState};
use quinn::{AsyncUdpSocket, UdpPoller};

/// A connection decrypts all that it has been given in one poll, during which no timer can fire. So
/// the endpoint is made to pause after about this many bytes.
const SHARE: usize = 128 << 10;
/// The most messages in one call. Each can hold 64 KiB of merged datagrams.
const BATCH: usize = 8;

#[derive(Debug)]
pub(crate) struct Socket {
    io: Async<UdpSocket>,
    state: UdpSocketState,
    /// The last send would have blocked.
    is_full: AtomicBool,
    /// How much has been received since the endpoint last paused.
    received: AtomicUsize,
}

#[derive(Debug)]
struct Poller(Arc<Socket>);

impl Socket {
    pub(crate) fn new(socket: UdpSocket) -> io::Result<Socket> {
        let state = UdpSocketState::new((&socket).into())?;
        Ok(Socket { io: Async::new(socket), state, is_full: false.into(), received: 0.into() })
    }
}

impl AsyncUdpSocket for Socket {
    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        Box::pin(Poller(self))
    }

    fn try_send(&self, transmit: &Transmit<'_>) -> io::Result<()> {
        // This fails only with `WouldBlock`. Any other error, which would end the connection, is taken
        // for a lost packet, and one from segmenting lowers `max_gso_segments`.
        let sent = self.state.send(self.io.get_ref().into(), transmit);
        let is_full = sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        self.is_full.store(is_full, Relaxed);
        sent
    }

    fn poll_recv(
        &self,
        task: &mut Context<'_>,
        buffers: &mut [IoSliceMut<'_>],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let before = self.received.swap(0, Relaxed);
        let most = buffers.len().min(BATCH);
        // `WouldBlock` is safe to claim even if more is waiting, because the loop's next turn says so.
        let receive = |socket: &UdpSocket| {
            if before >= SHARE {
                return Err(ErrorKind::WouldBlock.into());
            }
            // quinn ends the endpoint after an error. But one from a receive is about a single datagram,
            // as when ICMP reports a closed port, and anyone can forge that.
            let received = self.state.recv(socket.into(), &mut buffers[..most], metas);
            received.map_err(|_| ErrorKind::WouldBlock.into())
        };
        let count = ready!(self.io.poll_read_with(task, receive))?;
        let bytes: usize = metas[..count].iter().map(|meta| meta.len).sum();
        self.received.store(before + bytes, Relaxed);
        Poll::Ready(Ok(count))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.io.get_ref().local_addr()
    }

    fn max_transmit_segments(&self) -> usize {
        self.state.max_gso_segments()
    }

    fn max_receive_segments(&self) -> usize {
        self.state.gro_segments()
    }

    fn may_fragment(&self) -> bool {
        self.state.may_fragment()
    }
}

impl UdpPoller for Poller {
    /// Passes a send's `WouldBlock` on to the loop, which then waits for room.
    fn poll_writable(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.io.poll_write_with(task, |_| match self.0.is_full.swap(false, Relaxed) {
            true => Err(ErrorKind::WouldBlock.into()),
            false => Ok(()),
        })
    }
}
