//! The new process's side of the exchange.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use bytes::Bytes;

use super::channel::{ToOld, has_gone, out_of_turn};
use super::servers::{Server, Servers};
use super::token::Token;
use crate::net::UdpServer;
use crate::net::explain;
use crate::net::tcp::EnrolledTcp;
use crate::net::transit::Restored;
use crate::net::transit::format::{self, FromNew, FromOld, Offer, ServerIndex, malformed};
use crate::net::udp::UdpArrival;
use crate::sys::passing;

/// The most servers that a process may offer.
const MAX_SERVERS: usize = 4_096;

/// A server of the old process's.
#[derive(Debug)]
pub(super) struct Offered {
    pub(super) index: ServerIndex,
    pub(super) name: String,
    pub(super) offer: Offer,
    /// There is at least one.
    pub(super) sockets: Vec<OwnedFd>,
}

/// The servers that have the old process's sockets, while its sessions arrive.
pub(super) struct Takeover<'a> {
    channel: &'a ToOld,
    tcp: BTreeMap<ServerIndex, &'a EnrolledTcp>,
    udp: BTreeMap<ServerIndex, (&'a UdpServer, UdpArrival)>,
}

/// Answers the old process's greeting, and returns its servers.
pub(super) fn ask_for_servers(channel: &ToOld) -> io::Result<Vec<Offered>> {
    // If the old process has refused and gone, the next message says why.
    _ = channel.send_greeting();
    let mut offered = Vec::new();
    loop {
        match channel.receive()? {
            (FromOld::Server { name, offer }, sockets) => {
                if sockets.is_empty() || offered.len() == MAX_SERVERS {
                    return Err(malformed("a server has no socket, or there are too many"));
                }
                offered.push(Offered {
                    index: ServerIndex(offered.len() as u32),
                    name,
                    offer,
                    sockets,
                });
            }
            (FromOld::EndOfServers, _) => break,
            _ => return Err(out_of_turn()),
        }
    }
    make_room(&offered)?;
    Ok(offered)
}

/// Gets descriptors ready for all the connections, while no client is waiting for that.
fn make_room(offered: &[Offered]) -> io::Result<()> {
    let Some(latest) = offered.last().and_then(|server| server.sockets.last()) else {
        return Ok(());
    };
    let count = offered.iter().fold(0, |count: u32, server| match server.offer {
        Offer::Tcp { connections, .. } => count.saturating_add(connections),
        Offer::Udp { .. } => count,
    });
    passing::reserve_descriptors(latest, count)
        .map_err(|error| explain(error, format_args!("make room for {count} connections")))
}

impl<'a> Takeover<'a> {
    pub(super) fn new(channel: &'a ToOld, servers: &'a Servers) -> Takeover<'a> {
        let mut takeover = Takeover { channel, tcp: BTreeMap::new(), udp: BTreeMap::new() };
        for (index, _, server) in servers.inherited() {
            match server {
                Server::Tcp(tcp) => _ = takeover.tcp.insert(index, tcp),
                Server::Udp(udp) => _ = takeover.udp.insert(index, (udp, UdpArrival::new(udp))),
            }
        }
        takeover
    }

    /// Takes all that the old process has to give, and returns the listener at the path. After that,
    /// call [`start_udp`](Self::start_udp).
    pub(super) fn run(&mut self) -> io::Result<OwnedFd> {
        let result = self.take_sessions();
        if let Err(error) = &result {
            self.channel.refuse(&FromNew::Refusal(error.to_string()));
            self.channel.close();
            for (server, arrival) in self.udp.values_mut() {
                arrival.withdraw_all();
                server.stop_relaying();
            }
        }
        result
    }

    pub(super) fn start_udp(self) {
        for (_, arrival) in self.udp.into_values() {
            arrival.start();
        }
    }

    fn take_sessions(&mut self) -> io::Result<OwnedFd> {
        let servers = self.tcp.keys().chain(self.udp.keys()).copied().collect();
        self.answer(&FromNew::Ready { servers })?;
        loop {
            match self.channel.receive()? {
                (FromOld::Samples { server, states }, _) => self.try_samples(server, states)?,
                (FromOld::Connections { server, connections }, descriptors) => {
                    self.take_connections(server, connections, descriptors)?;
                }
                (FromOld::Sessions { server, sessions }, _) => {
                    let restored = self.udp(server)?.1.restore(sessions)?;
                    self.report(restored)?;
                }
                (FromOld::Withdraw { server, sessions }, _) => {
                    self.udp(server)?.1.withdraw(sessions)
                }
                (FromOld::Keys { server, changes }, _) => {
                    self.udp(server)?.0.change_relayed_keys(&changes)?;
                }
                (FromOld::Finish, descriptors) => {
                    let [token, listener] = descriptors.try_into().map_err(|_| out_of_turn())?;
                    self.take_token(token)?;
                    self.take_datagrams()?;
                    return Ok(listener);
                }
                _ => return Err(out_of_turn()),
            }
        }
    }

    fn take_connections(
        &mut self,
        server: ServerIndex,
        connections: Vec<format::Connection>,
        descriptors: Vec<OwnedFd>,
    ) -> io::Result<()> {
        let tcp = self.tcp.get(&server).ok_or_else(unknown_server)?;
        let (mut incoming, restored) = tcp.restore(connections, descriptors)?;
        self.report(restored)?;
        let (FromOld::Commit { withdrawn, late_output }, descriptors) = self.channel.receive()?
        else {
            return Err(out_of_turn());
        };
        incoming.amend(&withdrawn, late_output)?;
        let [token] = descriptors.try_into().map_err(|_| out_of_turn())?;
        self.take_token(token)?;
        incoming.serve();
        Ok(())
    }

    /// If no sample can be restored, the two programs do not agree on their states. Going on would cut all the
    /// server's clients off at the end of the grace period.
    fn try_samples(&mut self, server: ServerIndex, states: Vec<Bytes>) -> io::Result<()> {
        let tried = match self.tcp.get(&server) {
            Some(tcp) => tcp.try_samples(states),
            None => self.udp(server)?.0.try_samples(states),
        };
        tried.map_err(|error| explain(error, "restore a session"))?;
        self.report(Restored::default())
    }

    /// Tells the old process which sessions of a batch it must keep.
    fn report(&self, Restored { refused, error }: Restored) -> io::Result<()> {
        let count = refused.len();
        match error {
            Some(error) => tracing::warn!(%error, count, "sessions stay behind, unrestored"),
            None if count > 0 => tracing::warn!(count, "sessions stay behind, past a limit"),
            None => {}
        }
        self.answer(&FromNew::Restored { refused })
    }

    /// Once this has succeeded, what the token stands for is this process's.
    fn take_token(&self, token: OwnedFd) -> io::Result<()> {
        if !Token::from(token).take() {
            let why = "the old process has given up waiting for this one";
            return Err(io::Error::new(io::ErrorKind::TimedOut, why));
        }
        self.answer(&FromNew::Taken)
    }

    /// Gets what the old process has read from the UDP sockets, and tells it that this one is serving.
    fn take_datagrams(&mut self) -> io::Result<()> {
        // The sockets are this process's now, so it reads them even if the old one fails.
        while let Ok((FromOld::Datagrams { server, loop_index, datagrams }, _)) =
            self.channel.receive()
            && let Ok((_, arrival)) = self.udp(server)
        {
            arrival.hold(loop_index, &datagrams);
        }
        self.answer(&FromNew::Serving)
    }

    /// If the old process has gone, the next receive says so, or has that process's reason.
    fn answer(&self, message: &FromNew) -> io::Result<()> {
        match self.channel.send(message) {
            Err(error) if has_gone(&error) => Ok(()),
            result => result,
        }
    }

    fn udp(&mut self, server: ServerIndex) -> io::Result<&mut (&'a UdpServer, UdpArrival)> {
        self.udp.get_mut(&server).ok_or_else(unknown_server)
    }
}

pub(super) fn unknown_server() -> io::Error {
    malformed("a message is for a server that was not asked for")
}
