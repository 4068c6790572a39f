//! Send timestamps: `SO_TIMESTAMPING`, and the error queue on which they arrive.

use std::io::{self, IoSlice};
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;
use std::time::Duration;
use std::{mem, ptr};

use libc::c_uint;
use socket2::{MsgHdr, Socket};

use super::loopback::Loopback;
use super::send::STAMP_NUMBER;
use crate::sys::check;
use crate::sys::datagram::control::{self, ControlBuffer, OutgoingControl};
use crate::sys::datagram::layout::ControlKind;
use crate::sys::datagram::{MAX_REPORTS, Numbering, Report};
use crate::sys::socket::set_option;

/// The socket option, and the control message that has the time.
const TIMESTAMPING: ControlKind = (libc::SOL_SOCKET, libc::SO_TIMESTAMPING);
/// The control messages that say what an entry of the error queue is.
const ERRORS: [ControlKind; 2] =
    [(libc::IPPROTO_IP, libc::IP_RECVERR), (libc::IPPROTO_IPV6, libc::IPV6_RECVERR)];
/// The kind of stamp that a driver makes as it takes a packet.
const SCM_TSTAMP_SND: u32 = 0;

/// The flags with which a socket makes no new stamps, but still gives the times of those that are
/// on their way. Without `OPT_TSONLY`, each would hold its whole packet in the receive buffer.
const PAUSED: c_uint = libc::SOF_TIMESTAMPING_SOFTWARE | libc::SOF_TIMESTAMPING_OPT_TSONLY;
/// The flags with which a socket stamps and numbers each message.
const STAMPING: c_uint =
    PAUSED | libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_OPT_ID;

pub(crate) fn start_send_stamps(socket: &Socket) -> io::Result<Numbering> {
    // The system starts its count of messages again only if numbering was off.
    pause_send_stamps(socket)?;
    resume_send_stamps(socket)?;
    if !is_stamping(socket) {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "the system ignores the option"));
    }
    Ok(if try_numbering().is_ok() { Numbering::Chosen } else { Numbering::Counted })
}

pub(crate) fn pause_send_stamps(socket: &Socket) -> io::Result<()> {
    set_option(socket, TIMESTAMPING, PAUSED)
}

pub(crate) fn resume_send_stamps(socket: &Socket) -> io::Result<()> {
    set_option(socket, TIMESTAMPING, STAMPING)
}

/// Reads the option back, since a system that only imitates Linux may accept one that it does not
/// have.
fn is_stamping(socket: &Socket) -> bool {
    let (level, name) = TIMESTAMPING;
    let mut flags: c_uint = 0;
    let mut len = size_of_val(&flags) as libc::socklen_t;
    // SAFETY: `flags` has the length given, and both outlive the call.
    let result = unsafe {
        libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut flags).cast(), &mut len)
    };
    result == 0 && flags == STAMPING
}

/// Fails if the system does not know `STAMP_NUMBER`. Only a send can show that.
fn try_numbering() -> io::Result<()> {
    let loopback = Loopback::open(Ipv4Addr::LOCALHOST.into())?;
    let (socket, to) = loopback.sender();
    set_option(socket, TIMESTAMPING, libc::SOF_TIMESTAMPING_OPT_ID)?;
    let mut control = OutgoingControl::EMPTY;
    let len = control.put(0, STAMP_NUMBER, &0_u32.to_ne_bytes());
    let payload = [IoSlice::new(&[])];
    let to = to.into();
    let message =
        MsgHdr::new().with_addr(&to).with_buffers(&payload).with_control(&control.bytes[..len]);
    socket.sendmsg(&message, 0)?;
    Ok(())
}

pub(crate) fn take_reports(socket: &Socket, mut f: impl FnMut(Report)) -> io::Result<usize> {
    // A stamp's control messages take up to 160 bytes.
    let mut controls = [ControlBuffer::<256>::EMPTY; MAX_REPORTS];
    // SAFETY: a header is integers and pointers, so zero is valid.
    let mut headers: [libc::mmsghdr; MAX_REPORTS] = unsafe { mem::zeroed() };
    for (header, control) in headers.iter_mut().zip(&mut controls) {
        header.msg_hdr.msg_controllen = size_of_val(control) as _;
        header.msg_hdr.msg_control = ptr::from_mut(control).cast();
    }
    let fd = socket.as_raw_fd();
    let flags = libc::MSG_ERRQUEUE | libc::MSG_DONTWAIT;
    // SAFETY: each header points only at a buffer of the size that it gives, which outlives the call.
    let count = check(unsafe {
        libc::recvmmsg(fd, headers.as_mut_ptr(), MAX_REPORTS as _, flags as _, ptr::null_mut())
    })? as usize;

    for (header, control) in headers[..count].iter().zip(&controls) {
        if let Some(report) = parse_report(&control.bytes[..header.msg_hdr.msg_controllen as _]) {
            f(report);
        }
    }
    Ok(count)
}

/// Returns `None` for what only a user's own options can put on the queue, such as other stamps.
fn parse_report(control: &[u8]) -> Option<Report> {
    let (_, data) = control::messages(control).find(|(kind, _)| ERRORS.contains(kind))?;
    let data = data.get(..size_of::<libc::sock_extended_err>())?;
    // SAFETY: the type is integers, and `data` has its size.
    let entry = unsafe { data.as_ptr().cast::<libc::sock_extended_err>().read_unaligned() };
    match entry.ee_origin {
        libc::SO_EE_ORIGIN_TIMESTAMPING if entry.ee_info == SCM_TSTAMP_SND => {
            Some(Report::Stamp { number: entry.ee_data, date: software_time(control)? })
        }
        libc::SO_EE_ORIGIN_LOCAL | libc::SO_EE_ORIGIN_ICMP | libc::SO_EE_ORIGIN_ICMP6 => {
            Some(Report::Error(io::Error::from_raw_os_error(entry.ee_errno as i32)))
        }
        _ => None,
    }
}

/// The time of a stamp that the kernel made. That is the first of the control message's three
/// times, and is zero if the hardware made the stamp.
fn software_time(control: &[u8]) -> Option<Duration> {
    let (_, data) = control::messages(control).find(|(kind, _)| *kind == TIMESTAMPING)?;
    let data = data.get(..size_of::<libc::timespec>())?;
    // SAFETY: the type is integers, and `data` has its size.
    let time = unsafe { data.as_ptr().cast::<libc::timespec>().read_unaligned() };
    let date = Duration::new(time.tv_sec.try_into().ok()?, time.tv_nsec.try_into().ok()?);
    (!date.is_zero()).then_some(date)
}
