//! A process's whole part, which one thread plays: taking over, waiting for a successor, and retiring.

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc::RecvTimeoutError;
use std::thread;
use std::time::{Duration, Instant};

use super::channel::ToOld;
use super::give::{self, Successor};
use super::relaying;
use super::rendezvous::{Rendezvous, find_old_process};
use super::servers::{Server, Servers};
use super::take::Takeover;
use crate::net::{explain, is_transient};

/// How long the connections that outlast the grace period then have, to say goodbye.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// How often a process that has been replaced looks whether it is still needed.
const RETIREMENT_CHECK: Duration = Duration::from_millis(10);
/// How long to wait after failing to accept at the path, as for want of descriptors.
const BACK_OFF: Duration = Duration::from_millis(100);

/// How a process comes by the path.
pub(super) enum Origin {
    /// No other process was serving there.
    First(Rendezvous),
    Successor(ToOld),
}

pub(super) struct Life {
    pub(super) path: PathBuf,
    pub(super) servers: Servers,
    pub(super) grace: Duration,
}

impl Life {
    /// Returns when all the servers are done. `report` is told how taking over went.
    pub(super) fn run(
        &self,
        origin: Origin,
        report: impl FnOnce(Result<(), &io::Error>),
    ) -> io::Result<()> {
        let taken = match origin {
            Origin::First(rendezvous) => Ok(rendezvous),
            Origin::Successor(channel) => self.take_over(&channel),
        };
        match taken.map_err(|error| cannot_take_over(error, &self.path)) {
            Ok(rendezvous) => {
                report(Ok(()));
                self.serve(rendezvous)
            }
            Err(error) => {
                self.stand_down();
                report(Err(&error));
                self.servers.wait_until_done(None)?;
                Err(error)
            }
        }
    }

    fn take_over(&self, channel: &ToOld) -> io::Result<Rendezvous> {
        let mut takeover = Takeover::new(channel, &self.servers);
        let rendezvous = match takeover.run() {
            Ok(listener) => {
                self.start_relaying(channel);
                Rendezvous::inherit(listener, &self.path)
            }
            // This process has the old one's sockets, and nobody else is left to serve them.
            Err(error) if matches!(find_old_process(&self.path), Ok(None)) => {
                tracing::warn!(%error, "the old process has ended in the middle of a handover");
                Rendezvous::bind(&self.path)?
            }
            Err(error) => return Err(error),
        };
        takeover.start_udp();
        for (_, offer, server) in self.servers.inherited() {
            if let Server::Tcp(tcp) = server {
                tcp.own_listener(offer);
            }
        }
        Ok(rendezvous)
    }

    fn start_relaying(&self, channel: &ToOld) {
        let udp = self.servers.inherited().filter_map(|(index, _, server)| match server {
            Server::Udp(server) => Some((index, server.clone())),
            Server::Tcp(_) => None,
        });
        if let Err(error) = relaying::relay_to_old(channel, udp.collect()) {
            tracing::error!(%error, "cannot relay datagrams to the old process's sessions");
        }
    }

    /// Leaves new clients to the old process. The connections that this one has go on until they end.
    fn stand_down(&self) {
        for (_, server) in self.servers.iter() {
            match server {
                Server::Tcp(tcp) => tcp.server.close_listener(),
                Server::Udp(server) => server.shutdown(),
            }
        }
    }

    /// Answers each process that asks, until one has taken over or the servers are done.
    fn serve(&self, rendezvous: Rendezvous) -> io::Result<()> {
        loop {
            rendezvous.replace_spares();
            if !self.servers.wait_for(rendezvous.as_fd())? {
                return Ok(());
            }
            let socket = match rendezvous.accept() {
                Ok(socket) => socket,
                Err(error) if is_transient(&error) => continue,
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a new process; pausing for {BACK_OFF:?}");
                    thread::sleep(BACK_OFF);
                    continue;
                }
            };
            match give::give(socket, &self.servers, &rendezvous) {
                Ok(None) => {}
                Ok(Some(successor)) => {
                    tracing::info!("a new process has taken over");
                    rendezvous.leave();
                    return self.retire(&successor);
                }
                Err(error) => tracing::warn!(%error, "a handover has failed"),
            }
        }
    }

    /// Serves the sessions that have stayed, until they end or the grace period does.
    fn retire(&self, successor: &Successor) -> io::Result<()> {
        if let Err(error) = relaying::receive_from_new(&successor.channel, successor.udp.clone()) {
            tracing::error!(%error, "cannot receive datagrams from the new process");
        }
        let start = Instant::now();
        loop {
            let is_overdue = start.elapsed() >= self.grace;
            for (_, server) in self.servers.iter() {
                match server {
                    Server::Tcp(tcp) if is_overdue => tcp.server.shutdown(LAST_WORDS),
                    Server::Tcp(tcp) => tcp.server.close_listener(),
                    Server::Udp(server) if is_overdue || !server.is_needed() => server.shutdown(),
                    Server::Udp(_) => {}
                }
            }
            if is_overdue || self.servers.wait_until_done(Some(Duration::ZERO))? {
                break;
            }
            report_key_changes(successor);
        }
        // From now on the new process starts a session for any datagram.
        successor.channel.close();
        self.servers.wait_until_done(None).map(drop)
    }
}

/// Tells the successor of changes to the keys as they come, for a [`RETIREMENT_CHECK`].
fn report_key_changes(successor: &Successor) {
    let end = Instant::now() + RETIREMENT_CHECK;
    let channel = successor.channel.with_timeout(Some(LAST_WORDS));
    while let Some(left) = end.checked_duration_since(Instant::now()) {
        match successor.key_changes.recv_timeout(left) {
            Ok((server, change)) => {
                if give::send_keys(&channel, server, [change]).is_err() {
                    channel.stop_sending();
                }
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => thread::sleep(left),
        }
    }
}

pub(super) fn cannot_take_over(error: io::Error, path: &Path) -> io::Error {
    explain(error, format_args!("take over from the process at {}", path.display()))
}
