//! Carrying datagrams to the UDP sessions that have stayed with the old process, for as long as it has any.

use std::collections::BTreeMap;
use std::io;
use std::sync::mpsc;
use std::thread;

use super::channel::{ToNew, ToOld, out_of_turn};
use super::take::unknown_server;
use crate::net::UdpServer;
use crate::net::transit::format::{FromNew, FromOld, ServerIndex};
use crate::net::udp::Relayed;

type UdpServers = BTreeMap<ServerIndex, UdpServer>;

/// Starts the new process's two threads, which end when the old process does.
pub(super) fn relay_to_old(channel: &ToOld, servers: UdpServers) -> io::Result<()> {
    if servers.is_empty() {
        return Ok(());
    }
    let (relay, relayed) = mpsc::channel();
    for (&index, server) in &servers {
        let relay = relay.clone();
        server.relay_to(move |datagram| _ = relay.send((index, datagram)));
    }
    let writer = channel.with_timeout(None);
    spawn(move || {
        for (server, relayed) in relayed {
            // The rest of `relayed` counts against the limit until the datagram has gone.
            let Relayed { key, datagram, .. } = relayed;
            if writer.send(&FromNew::Relay { server, key, datagram }).is_err() {
                break;
            }
        }
    })?;
    let reader = channel.with_timeout(None);
    spawn(move || {
        let error = follow_keys(&reader, &servers);
        tracing::debug!(%error, "no more datagrams are relayed to the old process");
        reader.close();
        servers.values().for_each(UdpServer::stop_relaying);
    })
}

/// Starts the old process's thread, which ends with the channel.
pub(super) fn receive_from_new(channel: &ToNew, servers: UdpServers) -> io::Result<()> {
    let reader = channel.with_timeout(None);
    spawn(move || {
        let error = deliver_relayed(&reader, &servers);
        tracing::debug!(%error, "no more datagrams are relayed by the new process");
    })
}

fn follow_keys(channel: &ToOld, servers: &UdpServers) -> io::Error {
    until_error(|| match channel.receive()? {
        (FromOld::Keys { server, changes }, _) => {
            servers.get(&server).ok_or_else(unknown_server)?.change_relayed_keys(&changes)
        }
        // These come late from a process that had stalled.
        (FromOld::Datagrams { .. } | FromOld::Released, _) => Ok(()),
        _ => Err(out_of_turn()),
    })
}

fn deliver_relayed(channel: &ToNew, servers: &UdpServers) -> io::Error {
    until_error(|| match channel.receive()? {
        (FromNew::Relay { server, key, datagram }, _) => {
            servers.get(&server).ok_or_else(unknown_server)?.deliver_relayed(&key, &datagram)
        }
        // These come late from a process that had stalled.
        (FromNew::Taken | FromNew::Serving, _) => Ok(()),
        _ => Err(out_of_turn()),
    })
}

fn until_error(mut step: impl FnMut() -> io::Result<()>) -> io::Error {
    loop {
        if let Err(error) = step() {
            return error;
        }
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().name("punctual-relay".into()).spawn(work).map(drop)
}
