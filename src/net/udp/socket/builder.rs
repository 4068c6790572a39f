//! Making a UDP socket: its options, setting them, and putting it on a loop.

use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use super::prepared::PreparedSocket;
use super::shared_port::SharedPort;
use super::state::{SocketState, UdpSocket};
use crate::Context;
use crate::net::udp::default_options;
use crate::net::udp::stats::Counters;
use crate::net::{ToAddresses, explain, open};
use crate::platform::{BindKind, Socket};
use crate::sys::datagram::{self, Buffer, Capabilities};

/// The options of a [`UdpSocket`].
///
/// For an option that is not here, use [`UdpSocket::socket`], or [`adopt`](Self::adopt) a socket of
/// your own.
///
/// An option that you ask for takes effect, or making the socket fails, except that the system may cap a
/// buffer's size. Where an emulator or a sandbox refuses an option that the library sets of its own accord,
/// such as GSO, ECN or the larger buffers, the socket does without.
#[derive(Clone, Debug)]
#[must_use]
pub struct UdpSocketBuilder {
    send_limit: usize,
    max_datagram_size: usize,
    timestamps: bool,
    pub(in crate::net::udp) reuse_address: bool,
    dont_fragment: bool,
    dscp: Option<u8>,
    send_buffer: Option<usize>,
    recv_buffer: Option<usize>,
}

impl Default for UdpSocketBuilder {
    fn default() -> UdpSocketBuilder {
        UdpSocketBuilder {
            send_limit: 16 << 20,
            max_datagram_size: 65_535,
            timestamps: false,
            reuse_address: false,
            dont_fragment: false,
            dscp: None,
            send_buffer: None,
            recv_buffer: None,
        }
    }
}

impl UdpSocket {
    /// Makes a socket on this loop with the default options, bound to the first of `addresses` that
    /// can be bound.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(cx: &mut Context, addresses: impl ToAddresses) -> io::Result<UdpSocket> {
        UdpSocketBuilder::default().bind(cx, addresses)
    }

    /// Returns a builder for a socket with other options.
    pub fn builder() -> UdpSocketBuilder {
        UdpSocketBuilder::default()
    }

    /// Puts a socket on this loop. `counters` are its own, or its server's.
    pub(in crate::net::udp) fn attach(
        cx: &mut Context,
        prepared: PreparedSocket,
        counters: Arc<Counters>,
    ) -> UdpSocket {
        let state = Rc::new_cyclic(|this| {
            let drain_registration = cx.register_drainable(this);
            SocketState::new(cx, prepared, counters, drain_registration)
        });
        UdpSocket { state }
    }
}

impl UdpSocketBuilder {
    /// Refuses datagrams while this much is queued, counting 64 bytes extra for each. Those that
    /// [wait for their times](UdpSocket::send_at) count too. The default is 16 MiB.
    pub fn send_limit(self, bytes: usize) -> UdpSocketBuilder {
        UdpSocketBuilder { send_limit: bytes, ..self }
    }

    /// Discards received datagrams that are larger than this, and counts them as
    /// [`truncated`](crate::net::UdpStats::truncated). By default any size is delivered.
    pub fn max_datagram_size(self, bytes: usize) -> UdpSocketBuilder {
        UdpSocketBuilder { max_datagram_size: bytes, ..self }
    }

    /// Sets `SO_REUSEADDR`, so that several programs can receive one multicast group. It is off by
    /// default, because with it two sockets that ask for any port can be given the same one.
    ///
    /// It has to be set before the socket is bound. So a [`UdpServer`](crate::net::UdpServer) refuses it with
    /// `InvalidInput`, and so does [`adopt`](Self::adopt) unless the socket has it already.
    pub fn reuse_address(self) -> UdpSocketBuilder {
        UdpSocketBuilder { reuse_address: true, ..self }
    }

    /// Sends every datagram with this differentiated services codepoint, such as 46 for voice.
    ///
    /// Making the socket fails with `InvalidInput` if that is over 63, and with `Unsupported` on Windows.
    pub fn dscp(self, codepoint: u8) -> UdpSocketBuilder {
        UdpSocketBuilder { dscp: Some(codepoint), ..self }
    }

    /// Makes [`Datagram::arrived`](crate::net::Datagram::arrived) the time at which the kernel received
    /// the datagram, so that it stays accurate when the loop stalls. Changes to the wall clock do
    /// not affect it.
    ///
    /// Datagrams that the system has merged share one time. On Windows, making the socket fails
    /// with `Unsupported`.
    pub fn timestamps(self) -> UdpSocketBuilder {
        UdpSocketBuilder { timestamps: true, ..self }
    }

    /// Forbids IP fragmentation, so that a protocol can probe a path's MTU.
    ///
    /// A datagram that the system knows to be too large is not sent, and is reported to
    /// [`on_too_large`](UdpSocket::on_too_large). The system knows its own interfaces' limits from
    /// the start. It learns a router's limit only when that router drops a datagram and says so;
    /// that datagram is lost without a report, and the next is refused.
    pub fn dont_fragment(self) -> UdpSocketBuilder {
        UdpSocketBuilder { dont_fragment: true, ..self }
    }

    /// Sets `SO_SNDBUF`. The default is 4 MiB, or as much of that as the system allows.
    ///
    /// A small buffer makes [`on_drain`](UdpSocket::on_drain) follow the network more closely. But on
    /// Linux each peer on the LAN that stops answering can hold 208 KiB of it for seconds.
    ///
    /// A full buffer blocks sending to every peer, and it takes about 35 such peers at once to fill the
    /// default. Linux allows an unprivileged process up to `net.core.wmem_max`.
    pub fn send_buffer_size(self, bytes: usize) -> UdpSocketBuilder {
        UdpSocketBuilder { send_buffer: Some(bytes), ..self }
    }

    /// Sets `SO_RCVBUF`, which holds what arrives while the loop is busy. The default is 4 MiB.
    ///
    /// The system may allow less: on Linux, an unprivileged process gets up to `net.core.rmem_max`.
    ///
    /// On Linux, the default holds about 10,000 small datagrams, or 3,600 of full size.
    pub fn recv_buffer_size(self, bytes: usize) -> UdpSocketBuilder {
        UdpSocketBuilder { recv_buffer: Some(bytes), ..self }
    }

    /// Makes a socket on this loop, bound to the first of `addresses` that can be bound. A host
    /// name is resolved on this thread, which blocks.
    ///
    /// # Errors
    ///
    /// The system's, such as `AddrInUse`.
    pub fn bind(self, cx: &mut Context, addresses: impl ToAddresses) -> io::Result<UdpSocket> {
        self.attach(cx, self.open(addresses)?)
    }

    /// Puts a bound socket on this loop. A buffer size that it has been given stays, unless this
    /// builder sets another.
    ///
    /// # Errors
    ///
    /// The system's, or `InvalidInput` if it is too late for [`reuse_address`](Self::reuse_address).
    pub fn adopt(self, cx: &mut Context, socket: std::net::UdpSocket) -> io::Result<UdpSocket> {
        if self.reuse_address && !socket2::SockRef::from(&socket).reuse_address()? {
            return Err(too_late_to_reuse_address("the adopted socket was bound without it"));
        }
        self.attach(cx, Socket::adopt(socket))
    }

    fn attach(&self, cx: &mut Context, socket: Socket) -> io::Result<UdpSocket> {
        cx.handle().check_suits(socket.target())?;
        Ok(UdpSocket::attach(cx, self.prepare(socket)?, Arc::default()))
    }

    /// Binds a socket to the first of `addresses` that can be bound.
    pub(in crate::net::udp) fn open(&self, addresses: impl ToAddresses) -> io::Result<Socket> {
        let kind = if self.reuse_address { BindKind::SharedDatagram } else { BindKind::Datagram };
        open::bind_any(addresses, kind)
    }

    /// Sets these options on a bound socket.
    pub(in crate::net::udp) fn prepare(&self, socket: Socket) -> io::Result<PreparedSocket> {
        if let Some(codepoint) = self.dscp {
            set_dscp(&socket, codepoint).map_err(|error| explain(error, "set `dscp`"))?;
        }
        if self.timestamps {
            let started = socket.tune(datagram::start_stamping);
            started.map_err(|error| explain(error, "set `timestamps`"))?;
        }
        if self.dont_fragment {
            socket.forbid_fragmenting().map_err(|error| explain(error, "set `dont_fragment`"))?;
        }
        let (address, capabilities) =
            self.set_up(&socket).map_err(|error| explain(error, "set up a UDP socket"))?;
        Ok(PreparedSocket {
            socket: Arc::new(socket),
            address,
            shared_port: SharedPort::default(),
            capabilities,
            send_limit: self.send_limit,
            max_datagram_size: self.max_datagram_size,
            stamps_arrivals: self.timestamps,
        })
    }

    /// Does what every socket needs. Returns its local address, and what it can do.
    fn set_up(&self, socket: &Socket) -> io::Result<(SocketAddr, Capabilities)> {
        socket.set_nonblocking()?;
        let address = socket.local_ip()?;
        if let Ok(socket) = socket.system() {
            default_options::apply(socket);
            if address.ip().is_unspecified() {
                default_options::report_destinations(socket);
            }
        }
        self.set_buffer_sizes(socket)?;
        Ok((address, socket.prepare_for_datagrams()?))
    }

    fn set_buffer_sizes(&self, socket: &Socket) -> io::Result<()> {
        open::set_buffer_sizes(socket, self.send_buffer, self.recv_buffer)?;
        let sizes = [(Buffer::Send, self.send_buffer), (Buffer::Receive, self.recv_buffer)];
        for (buffer, size) in sizes {
            if let Some(size) = size {
                // Without the privilege for this, the size stays at the system's limit.
                _ = socket.tune(|it| datagram::force_buffer_size(it, buffer, size));
            }
        }
        Ok(())
    }
}

fn set_dscp(socket: &Socket, codepoint: u8) -> io::Result<()> {
    if codepoint > 63 {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, format!("{codepoint} is over 63")));
    }
    // The low two bits of the traffic class are the ECN mark.
    socket.set_traffic_class(codepoint << 2)
}

/// The error for `reuse_address` on a socket that is bound already.
pub(in crate::net::udp) fn too_late_to_reuse_address(why: &'static str) -> io::Error {
    explain(io::Error::new(io::ErrorKind::InvalidInput, why), "set `reuse_address`")
}
