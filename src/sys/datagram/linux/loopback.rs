//! A private pair of sockets, for sends that nobody else may see.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{IpAddr, SocketAddr};

use socket2::{Domain, SockFilter, Socket, Type};

use super::send::send_with_flags;
use crate::sys::datagram::Message;

/// Makes a send stop once it has found its route. The C library calls this bit `MSG_PROXY`.
const MSG_PROBE: libc::c_int = 0x10;
/// A packet filter that keeps none of any packet.
const REFUSE_ALL: SockFilter = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);

/// Two UDP sockets on the loopback device, neither of which takes a stranger's datagrams.
pub(crate) struct Loopback {
    /// This socket is not connected, because most senders are not, and the system runs other code
    /// for those.
    sender: Socket,
    /// This socket is connected to `sender`.
    receiver: Socket,
    /// One plain datagram for `receiver`.
    message: Message,
    /// Whether `MSG_PROBE` works. A system that only imitates Linux may ignore it, and send the
    /// datagram.
    can_probe: bool,
}

impl Loopback {
    /// `ip` is a loopback address.
    pub(crate) fn open(ip: IpAddr) -> io::Result<Loopback> {
        let any_port = SocketAddr::new(ip, 0);
        let sender = on_loopback_device(any_port)?;
        sender.attach_filter(&[REFUSE_ALL])?;
        sender.bind(&any_port.into())?;
        let receiver = on_loopback_device(any_port)?;
        receiver.bind(&any_port.into())?;
        receiver.connect(&sender.local_addr()?)?;

        let message = Message {
            to: receiver.local_addr()?.as_socket().ok_or(io::ErrorKind::InvalidInput)?,
            from: None,
            interface: None,
            traffic_class: None,
            datagrams: 1,
            stamp_number: None,
        };
        let mut loopback = Loopback { sender, receiver, message, can_probe: false };
        // Until the receiver was connected, anyone could send to it.
        loopback.discard_all();
        loopback.can_probe = loopback.probes_send_nothing()?;
        Ok(loopback)
    }

    /// Sends `payload`, and takes a datagram out again, so that the receiver never fills up.
    pub(crate) fn echo(&self, payload: &[u8]) -> io::Result<()> {
        self.send(payload, 0)?;
        // If another processor delivers the datagram, a later call takes it.
        _ = self.take();
        Ok(())
    }

    /// Runs the first part of a send on `socket`, as far as finding the route. Nothing is sent, no
    /// timestamp is made, and an error that is pending on the socket stays there.
    pub(crate) fn probe(
        &self,
        socket: &Socket,
        messages: &[Message],
        payloads: &[IoSlice<'_>],
    ) -> io::Result<usize> {
        if !self.can_probe {
            return Err(io::ErrorKind::Unsupported.into());
        }
        send_with_flags(socket, messages, payloads, MSG_PROBE)
    }

    /// The sender, and the address that it may send to.
    pub(super) fn sender(&self) -> (&Socket, SocketAddr) {
        (&self.sender, self.message.to)
    }

    /// Sends an empty probe and then one byte, and sees which arrives first.
    fn probes_send_nothing(&self) -> io::Result<bool> {
        let is_accepted = self.send(&[], MSG_PROBE).is_ok();
        self.send(&[0], 0)?;
        let first = self.take();
        self.discard_all();
        Ok(is_accepted && matches!(first, Ok(1)))
    }

    fn send(&self, payload: &[u8], flags: libc::c_int) -> io::Result<usize> {
        send_with_flags(&self.sender, &[self.message], &[IoSlice::new(payload)], flags)
    }

    fn discard_all(&self) {
        while self.take().is_ok() {}
    }

    /// Removes a datagram from the receiver. Returns 0 if it was empty, and otherwise 1.
    fn take(&self) -> io::Result<usize> {
        self.receiver.recv(&mut [MaybeUninit::uninit()])
    }
}

fn on_loopback_device(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    // Otherwise a default route could carry its datagrams away while the device is down.
    socket.bind_device(Some(b"lo"))?;
    Ok(socket)
}
