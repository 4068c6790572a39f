//! The servers that a process has named for handovers.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use crate::net::UdpServer;
use crate::net::tcp::EnrolledTcp;
use crate::net::tcp::TcpSlot;
use crate::net::transit::format::{Offer, ServerIndex};
use crate::net::udp::UdpSlot;
use crate::sys::passing::{self, Awaited};

/// A server, or the place where its builder will leave it.
#[derive(Debug)]
pub(super) enum Slot {
    Tcp(TcpSlot),
    Udp(UdpSlot),
}

#[derive(Clone, Copy)]
pub(super) enum Server<'a> {
    Tcp(&'a EnrolledTcp),
    Udp(&'a UdpServer),
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) name: String,
    pub(super) slot: Slot,
    /// What the old process offered, if the server has its sockets.
    pub(super) inherited: Option<(ServerIndex, Offer)>,
}

/// Servers that are all serving.
pub(super) struct Servers {
    members: Vec<Member>,
    /// Each server keeps the other end open until it is done.
    all_done: UnixStream,
}

impl Member {
    fn server(&self) -> Option<Server<'_>> {
        match &self.slot {
            Slot::Tcp(slot) => slot.get().map(Server::Tcp),
            Slot::Udp(slot) => slot.get().map(Server::Udp),
        }
    }
}

impl Servers {
    /// Fails if one of the builders has not been told to serve.
    pub(super) fn new(members: Vec<Member>) -> io::Result<Servers> {
        let refuse = |why: String| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        if members.is_empty() {
            return refuse("a handover has no server".into());
        }
        let (all_done, busy) = UnixStream::pair()?;
        let busy = Arc::new(EndOnDrop(busy));
        for member in &members {
            match member.server() {
                Some(Server::Tcp(tcp)) => tcp.server.done().keep_until_done(Arc::clone(&busy)),
                Some(Server::Udp(server)) => server.done().keep_until_done(Arc::clone(&busy)),
                None => return refuse(format!("the server {:?} is not serving", member.name)),
            }
        }
        Ok(Servers { members, all_done })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&Member, Server<'_>)> {
        self.members.iter().filter_map(|member| Some((member, member.server()?)))
    }

    /// Those that have the old process's sockets.
    pub(super) fn inherited(&self) -> impl Iterator<Item = (ServerIndex, &Offer, Server<'_>)> {
        self.iter().filter_map(|(member, server)| {
            let (index, offer) = member.inherited.as_ref()?;
            Some((*index, offer, server))
        })
    }

    /// Returns whether all the servers are done, after waiting up to `timeout` for that.
    pub(super) fn wait_until_done(&self, timeout: Option<Duration>) -> io::Result<bool> {
        Ok(passing::wait(&[self.all_done.as_fd()], Awaited::Input, timeout)?.is_some())
    }

    /// Waits until `socket` is readable. Returns `false` if all the servers are done first.
    pub(super) fn wait_for(&self, socket: BorrowedFd<'_>) -> io::Result<bool> {
        Ok(passing::wait(&[self.all_done.as_fd(), socket], Awaited::Input, None)? != Some(0))
    }
}

/// A socket whose peer sees the end when this is dropped, even if a forked child has a copy.
struct EndOnDrop(UnixStream);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        _ = self.0.shutdown(std::net::Shutdown::Both);
    }
}
