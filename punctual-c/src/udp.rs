//! UDP sockets.

use std::ffi::{c_char, c_int, c_void};
use std::rc::Rc;

use punctual::Context;
use punctual::net::{Bytes, Datagram, UdpSocket, UdpSocketBuilder};

use crate::access::{FailureEnds, local, pn_loop};
use crate::address::pn_address;
use crate::arguments::{self, Growable, bytes, c_str, place, required, unknown, unless_zero, utf8};
use crate::error::{Error, Result, or_zero, status};
use crate::table::{Entry, Id};
use crate::time::{instant, time_of};
use crate::user::{User, pn_callback};

/// The id of a UDP socket.
pub type pn_udp = u64;

/// A flag for a UDP socket: a datagram's `arrived` is when the system received it.
pub const PN_TIMESTAMPS: u32 = 0x2000;
/// A flag for a UDP socket: a datagram that is too large for its path fails, and is not split.
pub const PN_DONT_FRAGMENT: u32 = 0x4000;

/// A datagram that has arrived.
#[repr(C)]
pub struct pn_datagram {
    /// The socket that it came to.
    pub udp: pn_udp,
    /// The payload, which may be empty.
    pub data: *const u8,
    /// Its size.
    pub len: usize,
    /// When the loop took it from the system.
    pub arrived: u64,
    /// Send to this to reply.
    pub from: pn_address,
}

/// The callback of a UDP socket.
pub type pn_datagram_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, datagram: *const pn_datagram)>;

/// The options of a UDP socket.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_udp_options {
    /// `sizeof(pn_udp_options)`.
    pub size: usize,
    /// Any of `PN_TIMESTAMPS` and `PN_DONT_FRAGMENT`.
    pub flags: u32,
    /// The DSCP codepoint to send with, up to 63.
    pub dscp: u32,
    /// How many bytes may wait to be sent. The default is 16 MiB.
    pub send_limit: usize,
    /// `SO_SNDBUF`. The default is 4 MiB, or what the system allows.
    pub send_buffer_size: usize,
    /// `SO_RCVBUF`, likewise.
    pub recv_buffer_size: usize,
}

/// A UDP socket's figures.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_udp_stats {
    /// `sizeof(pn_udp_stats)`.
    pub size: usize,
    /// Datagrams that the system has taken.
    pub sent: u64,
    /// Those that were refused, because the queue was full.
    pub send_dropped: u64,
    /// Those that the system refused.
    pub send_failed: u64,
    /// Datagrams that have been delivered.
    pub received: u64,
    /// Those that the system had no room for, where it counts them.
    pub overflowed: u64,
    /// The bytes that wait to be sent.
    pub queued_bytes: u64,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_udp_options {}
// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_udp_stats {}

impl pn_udp_options {
    fn builder(&self) -> Result<UdpSocketBuilder> {
        if self.flags & !(PN_TIMESTAMPS | PN_DONT_FRAGMENT) != 0 {
            return Err(unknown("flags", self.flags));
        }
        let dscp = u8::try_from(self.dscp).map_err(|_| unknown("dscp", self.dscp))?;
        let mut builder = unless_zero(UdpSocket::builder(), dscp, UdpSocketBuilder::dscp);
        builder = unless_zero(builder, self.flags & PN_TIMESTAMPS, |it, _| it.timestamps());
        builder = unless_zero(builder, self.flags & PN_DONT_FRAGMENT, |it, _| it.dont_fragment());
        builder = unless_zero(builder, self.send_limit, UdpSocketBuilder::send_limit);
        builder = unless_zero(builder, self.send_buffer_size, UdpSocketBuilder::send_buffer_size);
        Ok(unless_zero(builder, self.recv_buffer_size, UdpSocketBuilder::recv_buffer_size))
    }
}

/// Binds a socket to an address such as `0.0.0.0:5004`, and calls `f` with each datagram. With port 0, the system
/// chooses. `f` may be null for a socket that only sends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_udp_open(
    r#loop: *mut pn_loop,
    address: *const c_char,
    options: *const pn_udp_options,
    f: pn_datagram_callback,
    user: *mut c_void,
    release: pn_callback,
) -> pn_udp {
    let user = Rc::new(User::new(user, release));
    // SAFETY: the header's rule for pointers.
    let (local, address, options) =
        unsafe { (local(r#loop), c_str(address), arguments::read(options)) };
    or_zero(move || {
        let user = user;
        let (local, address, builder) = (local?, utf8(address, "address")?, options?.builder()?);
        let open = |cx: &mut Context, id: Id| {
            let socket = builder.bind(cx, address)?;
            let Some(f) = f else { return Ok(socket) };
            socket.receive(cx, move |cx, _, Datagram { data, route, arrived, .. }| {
                let datagram = pn_datagram {
                    udp: id.0,
                    data: data.as_ptr(),
                    len: data.len(),
                    arrived: time_of(arrived),
                    from: route.into(),
                };
                // SAFETY: the program gave `f` and `user` together, and `datagram` outlives the call.
                local.call_entry(cx, id, FailureEnds::Call, |user| unsafe { f(user, &datagram) });
            })?;
            Ok(socket)
        };
        local.add(user, open, Entry::Udp)
    })
}

/// Queues a copy of a datagram. Those of one batch of callbacks leave together when it ends. `ENOBUFS` if the
/// queue is full. A later failure is counted in the socket's figures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_udp_send(
    r#loop: *mut pn_loop,
    udp: pn_udp,
    data: *const c_void,
    len: usize,
    to: *const pn_address,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (local, data, to) = unsafe { (local(r#loop), bytes(data, len), to.as_ref()) };
    status(|| {
        let (local, data, to) = (local?, data?, required(to, "to")?.route()?);
        local.enter(|_| accepted(local.find(Id(udp), socket_of)?.send(data, to)))
    })
}

/// Like `pn_udp_send`, but the datagram leaves at a point in time. That is more exact than sending from a timer.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_udp_send_at(
    r#loop: *mut pn_loop,
    udp: pn_udp,
    when: u64,
    data: *const c_void,
    len: usize,
    to: *const pn_address,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (local, data, to) = unsafe { (local(r#loop), bytes(data, len), to.as_ref()) };
    status(|| {
        let (local, data, to) = (local?, data?, required(to, "to")?.route()?);
        local.enter(|cx| {
            let socket = local.find(Id(udp), socket_of)?;
            accepted(socket.send_at(cx, instant(when), Bytes::copy_from_slice(data), to))
        })
    })
}

/// Gives the address that the socket is bound to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_udp_get_address(
    r#loop: *mut pn_loop,
    udp: pn_udp,
    out: *mut pn_address,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (local, out) = unsafe { (local(r#loop), place(out)) };
    status(|| {
        let local = local?;
        out?.write(local.enter(|_| Ok(local.find(Id(udp), socket_of)?.local_addr()))?.into());
        Ok(())
    })
}

/// Fills in the socket's figures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_udp_get_stats(
    r#loop: *mut pn_loop,
    udp: pn_udp,
    out: *mut pn_udp_stats,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    status(|| {
        let local = local?;
        let stats = local.enter(|_| Ok(local.find(Id(udp), socket_of)?.stats()))?;
        let stats = pn_udp_stats {
            size: 0,
            sent: stats.sent,
            send_dropped: stats.send_dropped,
            send_failed: stats.send_failed,
            received: stats.received,
            overflowed: stats.overflowed.unwrap_or(0),
            queued_bytes: stats.queued_bytes as u64,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { arguments::write(out, stats) }
    })
}

/// Closes a socket, whose callback is not called again. What it has queued still leaves, at its time. Returns
/// false if it was closed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_udp_close(r#loop: *mut pn_loop, udp: pn_udp) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| {
        local?.remove(Id(udp), socket_of, |cx, socket| socket.stop_receiving(cx))?;
        Ok(true)
    })
}

fn socket_of(entry: &Entry) -> Option<UdpSocket> {
    match entry {
        Entry::Udp(socket, _) => Some(socket.clone()),
        _ => None,
    }
}

fn accepted(is_accepted: bool) -> Result<()> {
    if is_accepted { Ok(()) } else { Err(Error::new(libc::ENOBUFS, "the socket's queue is full")) }
}
