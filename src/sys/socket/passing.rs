//! Passing descriptors to another process over a Unix socket, and learning whose process that is.

use std::io::{self, ErrorKind, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// Linux's `SCM_MAX_FD`, which is the least of any system's.
const MOST_DESCRIPTORS: usize = 253;
const CONTROL_SIZE: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

// Apple's systems have neither flag. There the standard library sets `SO_NOSIGPIPE` on each socket.
#[cfg(target_vendor = "apple")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());
#[cfg(not(target_vendor = "apple"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);

/// A user's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct User(pub(crate) u32);

/// What to wait for a socket to have.
#[derive(Clone, Copy)]
pub(crate) enum Awaited {
    Input,
    Room,
}

impl User {
    pub(crate) const ROOT: User = User(0);

    pub(crate) fn current() -> User {
        User(rustix::process::geteuid().as_raw())
    }

    /// The effective user of the process that connected to `socket`, or that listened for it.
    #[cfg(any(target_os = "linux", target_os = "android"))]
    pub(crate) fn of_peer(socket: &UnixStream) -> io::Result<User> {
        use std::os::fd::AsRawFd;

        // rustix's own call cannot hold the process id of zero that a peer in another namespace has.
        let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: libc::gid_t::MAX };
        let mut len = size_of_val(&peer) as libc::socklen_t;
        let (level, name) = (libc::SOL_SOCKET, libc::SO_PEERCRED);
        // SAFETY: `peer` has the length given, and both outlive the call.
        crate::sys::check(unsafe {
            libc::getsockopt(socket.as_raw_fd(), level, name, (&raw mut peer).cast(), &mut len)
        })?;
        Ok(User(peer.uid))
    }

    /// The effective user of the process that connected to `socket`, or that listened for it.
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    pub(crate) fn of_peer(socket: &UnixStream) -> io::Result<User> {
        use std::os::fd::AsRawFd;

        let mut user = libc::uid_t::MAX;
        let mut group = libc::gid_t::MAX;
        // SAFETY: both outlive the call.
        crate::sys::check(unsafe { libc::getpeereid(socket.as_raw_fd(), &mut user, &mut group) })?;
        Ok(User(user))
    }
}

/// Sends some of `bytes`, and returns how many. The descriptors go with the first of them.
pub(crate) fn send(
    socket: &UnixStream,
    bytes: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::new(ErrorKind::InvalidInput, "too many descriptors for a message"));
    }
    Ok(rustix::net::sendmsg(socket, &[IoSlice::new(bytes)], &mut control, FLAGS.0)?)
}

/// Receives into `buffer`, and adds the descriptors that came with those bytes to `descriptors`.
pub(crate) fn receive(
    socket: &UnixStream,
    buffer: &mut [u8],
    descriptors: &mut Vec<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); CONTROL_SIZE];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received =
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(buffer)], &mut control, FLAGS.1)?;
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            for descriptor in rights {
                #[cfg(target_vendor = "apple")]
                rustix::io::fcntl_setfd(&descriptor, rustix::io::FdFlags::CLOEXEC)?;
                descriptors.push(descriptor);
            }
        }
    }
    // There is room for any message's descriptors, so the system has dropped those that it could not open.
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(Errno::MFILE.into());
    }
    Ok(received.bytes)
}

/// Waits until one of `sockets` is ready, has ended or has failed, and returns the first that is. Returns
/// `None` once `timeout` has passed.
pub(crate) fn wait(
    sockets: &[BorrowedFd<'_>],
    awaited: Awaited,
    timeout: Option<Duration>,
) -> io::Result<Option<usize>> {
    let flags = match awaited {
        Awaited::Input => PollFlags::IN,
        Awaited::Room => PollFlags::OUT,
    };
    let mut polled: Vec<_> = sockets.iter().map(|socket| PollFd::new(socket, flags)).collect();
    let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, timeout.as_ref()))?;
    Ok(polled.iter().position(|socket| !socket.revents().is_empty()))
}

/// Grows the process's table of descriptors to have room for `count` beyond `latest`, which was opened last.
/// Fails with `EMFILE` if the process may not have that many.
///
/// Each doubling of the table stops the thread that causes it for milliseconds, on Linux.
pub(crate) fn reserve_descriptors(latest: impl AsFd, count: u32) -> io::Result<()> {
    use std::os::fd::AsRawFd;

    let highest = latest.as_fd().as_raw_fd().saturating_add_unsigned(count);
    match rustix::io::fcntl_dupfd_cloexec(latest, highest) {
        Ok(_) => Ok(()),
        Err(Errno::INVAL) => Err(Errno::MFILE.into()),
        Err(error) => Err(error.into()),
    }
}
