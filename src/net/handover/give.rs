//! The old process's side of one attempt. Whatever fails, what the new process has not taken goes back to work
//! here as it is dropped.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::channel::{ToNew, has_gone, out_of_turn};
use super::rendezvous::Rendezvous;
use super::servers::{Server, Servers};
use super::token::Token;
use crate::net::UdpServer;
use crate::net::tcp::{Outgoing, TcpDeparture};
use crate::net::transit::Wave;
use crate::net::transit::format::{FromNew, FromOld, KeyChange, Number, ServerIndex, malformed};
use crate::net::udp::UdpDeparture;
use crate::sys::ForkMark;
use crate::sys::passing::User;

/// How long the new process has for each step. Some clients are waiting meanwhile.
const STEP_TIMEOUT: Duration = Duration::from_secs(2);
/// How long it has to start its servers. Only other attempts wait for that.
const START_TIMEOUT: Duration = Duration::from_secs(5);

/// The pause after each batch of connections. Without it, the two processes' loops keep the cores busy, and make
/// each other's timers late.
const REST: Duration = Duration::from_millis(1);

/// How long to go on trying connections that are busy, and how long to pause between tries.
const TCP_PATIENCE: Patience =
    Patience { limit: Duration::from_secs(1), pause: Duration::from_millis(5) };
/// All of a UDP server's peers wait for its busy sessions.
const UDP_PATIENCE: Patience =
    Patience { limit: Duration::from_millis(20), pause: Duration::from_millis(1) };

const MAX_SAMPLES: usize = 16;
const KEYS_IN_MESSAGE: usize = 4_096;

#[derive(Clone, Copy)]
struct Patience {
    limit: Duration,
    pause: Duration,
}

/// Where one TCP server's connections are going.
#[derive(Clone, Copy)]
struct Sending<'a> {
    channel: &'a ToNew,
    rendezvous: &'a Rendezvous,
    server: ServerIndex,
}

/// The process that has taken over.
pub(super) struct Successor {
    pub(super) channel: ToNew,
    /// The UDP servers whose sockets it reads.
    pub(super) udp: BTreeMap<ServerIndex, UdpServer>,
    /// Changes to their keys, which it has yet to be told.
    pub(super) key_changes: Receiver<(ServerIndex, KeyChange)>,
}

/// The servers that the new process has been offered, or has chosen.
#[derive(Default)]
struct Offered {
    tcp: BTreeMap<ServerIndex, TcpDeparture>,
    udp: BTreeMap<ServerIndex, UdpServer>,
}

/// Hands the servers to the process at the other end of `socket`. Returns `None` if that only wanted to know
/// whether this one is here.
pub(super) fn give(
    socket: UnixStream,
    servers: &Servers,
    rendezvous: &Rendezvous,
) -> io::Result<Option<Successor>> {
    let channel = ToNew::new(socket, STEP_TIMEOUT)?;
    let result = match greet(&channel) {
        Ok(()) => hand_over(&channel, servers, rendezvous).map(Some),
        Err(error) if has_gone(&error) => Ok(None),
        Err(error) => Err(error),
    };
    if let Err(error) = &result {
        channel.refuse(&FromOld::Refusal(error.to_string()));
        channel.close();
    }
    result
}

fn greet(channel: &ToNew) -> io::Result<()> {
    channel.send_greeting()?;
    let user = channel.peer_user()?;
    if user != User::current() && user != User::ROOT {
        let message = format!("user {} may not ask for a handover", user.0);
        return Err(io::Error::new(ErrorKind::PermissionDenied, message));
    }
    channel.receive_greeting()
}

fn hand_over(channel: &ToNew, servers: &Servers, rendezvous: &Rendezvous) -> io::Result<Successor> {
    let Offered { tcp, udp } = choose(channel, offer(channel, servers)?)?;
    for (&server, departure) in &tcp {
        send_samples(channel, server, departure.take_samples())?;
    }
    for (&server, udp) in &udp {
        send_samples(channel, server, udp.take_samples())?;
    }

    // A process that stalls keeps its copies of sockets that go back to work here.
    ForkMark::note_stray_copies();
    let mut departures: BTreeMap<_, _> =
        udp.iter().map(|(&index, server)| (index, UdpDeparture::begin(server))).collect();
    for departure in tcp.values() {
        departure.pause_accepting();
    }
    let mut refused = BTreeSet::new();
    for wave in [Wave::Unfed, Wave::Rest] {
        for (&server, departure) in &tcp {
            let sending = Sending { channel, rendezvous, server };
            sending.connections(departure, wave, &mut refused)?;
        }
    }

    for departure in departures.values() {
        departure.wait_for_steering();
    }
    let (key_changed, key_changes) = mpsc::channel();
    for (&server, departure) in &mut departures {
        departure.hold();
        send_sessions(channel, server, departure)?;
        let key_changed = key_changed.clone();
        let keys = departure.watch_keys(move |change| _ = key_changed.send((server, change)));
        send_keys(channel, server, keys)?;
    }
    finish(channel, rendezvous, &mut departures)?;

    tcp.into_values().for_each(TcpDeparture::complete);
    departures.into_values().for_each(UdpDeparture::complete);
    Ok(Successor { channel: channel.with_timeout(None), udp, key_changes })
}

/// Sends the sockets of each server that is still at work.
fn offer(channel: &ToNew, servers: &Servers) -> io::Result<Offered> {
    let mut offered = Offered::default();
    for (member, server) in servers.iter() {
        let index = ServerIndex((offered.tcp.len() + offered.udp.len()) as u32);
        let name = member.name.clone();
        match server {
            Server::Tcp(tcp) => {
                let Some((departure, offer)) = TcpDeparture::begin(&tcp.server) else { continue };
                channel.send_with(&FromOld::Server { name, offer }, &[departure.listener()?])?;
                offered.tcp.insert(index, departure);
            }
            Server::Udp(server) => {
                let Some((offer, sockets)) = server.offer()? else { continue };
                let sockets = sockets.iter().map(|socket| Ok(socket.system()?.as_fd()));
                let sockets = sockets.collect::<io::Result<Vec<_>>>()?;
                channel.send_with(&FromOld::Server { name, offer }, &sockets)?;
                offered.udp.insert(index, server.clone());
            }
        }
    }
    channel.send(&FromOld::EndOfServers)?;
    Ok(offered)
}

/// Waits until the new process is serving, and returns the servers that it wants.
fn choose(channel: &ToNew, mut offered: Offered) -> io::Result<Offered> {
    let (FromNew::Ready { servers }, _) = channel.with_timeout(Some(START_TIMEOUT)).receive()?
    else {
        return Err(out_of_turn());
    };
    let mut chosen = Offered::default();
    for index in servers {
        if let Some(departure) = offered.tcp.remove(&index) {
            chosen.tcp.insert(index, departure);
        } else if let Some(server) = offered.udp.remove(&index) {
            chosen.udp.insert(index, server);
        } else {
            return Err(malformed("the new process wants a server that it was not offered"));
        }
    }
    Ok(chosen)
}

fn send_samples(channel: &ToNew, server: ServerIndex, mut states: Vec<Bytes>) -> io::Result<()> {
    if !states.is_empty() {
        states.truncate(MAX_SAMPLES);
        channel.send(&FromOld::Samples { server, states })?;
        receive_refused(channel)?;
    }
    Ok(())
}

impl Sending<'_> {
    fn connections(
        self,
        departure: &TcpDeparture,
        wave: Wave,
        refused: &mut BTreeSet<Number>,
    ) -> io::Result<()> {
        let Sending { channel, server, .. } = self;
        TCP_PATIENCE.repeat(|| {
            let mut has_withdrawn = false;
            let has_busy = departure.freeze_all(wave, &refused.clone(), |mut batch| {
                let (connections, descriptors) = batch.save()?;
                channel.send_with(&FromOld::Connections { server, connections }, &descriptors)?;
                let newly_refused = receive_refused(channel)?;
                batch.keep(&newly_refused);
                refused.extend(newly_refused);
                has_withdrawn |= self.commit(batch)?;
                thread::sleep(REST);
                Ok(())
            })?;
            Ok(if has_busy || has_withdrawn { Remainder::Busy } else { Remainder::Unknown })
        })
    }

    /// Returns whether any of the batch had to be withdrawn.
    fn commit(self, mut batch: Outgoing<'_>) -> io::Result<bool> {
        let token = self.rendezvous.with_spare(Token::new)?;
        let (withdrawn, late_output) = batch.seal();
        let has_withdrawn = !withdrawn.is_empty();
        let answered =
            commit(self.channel, &FromOld::Commit { withdrawn, late_output }, token, None)?;
        batch.release();
        answered.map(|()| has_withdrawn)
    }
}

fn send_sessions(channel: &ToNew, server: ServerIndex, departure: &UdpDeparture) -> io::Result<()> {
    let mut refused = BTreeSet::new();
    let mut frozen = 0;
    UDP_PATIENCE.repeat(|| {
        let has_busy = departure.freeze_all(&refused.clone(), |sessions| {
            let count = sessions.len();
            channel.send(&FromOld::Sessions { server, sessions })?;
            let newly_refused = receive_refused(channel)?;
            departure.thaw(&newly_refused);
            frozen += count.saturating_sub(newly_refused.len());
            refused.extend(newly_refused);
            Ok(())
        })?;
        let withdrawn = departure.seal();
        if !withdrawn.is_empty() {
            frozen = frozen.saturating_sub(withdrawn.len());
            channel.send(&FromOld::Withdraw { server, sessions: withdrawn })?;
            return Ok(Remainder::Busy);
        }
        Ok(match has_busy {
            true => Remainder::Busy,
            false if frozen == departure.session_count() => Remainder::None,
            false => Remainder::Unknown,
        })
    })
}

pub(super) fn send_keys(
    channel: &ToNew,
    server: ServerIndex,
    changes: impl IntoIterator<Item = KeyChange>,
) -> io::Result<()> {
    let mut changes = changes.into_iter().peekable();
    while changes.peek().is_some() {
        let changes = changes.by_ref().take(KEYS_IN_MESSAGE).collect();
        channel.send(&FromOld::Keys { server, changes })?;
    }
    Ok(())
}

fn receive_refused(channel: &ToNew) -> io::Result<Vec<Number>> {
    match channel.receive()? {
        (FromNew::Restored { refused }, _) => Ok(refused),
        _ => Err(out_of_turn()),
    }
}

/// Gives the new process the UDP servers and the path. Fails only if that process is sure not to serve them.
fn finish(
    channel: &ToNew,
    rendezvous: &Rendezvous,
    departures: &mut BTreeMap<ServerIndex, UdpDeparture>,
) -> io::Result<()> {
    let token = rendezvous.with_spare(Token::new)?;
    // Whatever goes wrong from here on, the new process will serve unless it dies.
    _ = commit(channel, &FromOld::Finish, token, Some(rendezvous.as_fd()))?;
    let held: Vec<_> =
        departures.iter_mut().map(|(&server, it)| (server, it.stop_reading())).collect();
    let send_held = || {
        for (server, by_loop) in held {
            for (loop_index, datagrams) in by_loop {
                channel.send(&FromOld::Datagrams { server, loop_index, datagrams })?;
            }
        }
        channel.send(&FromOld::Released)
    };
    if send_held().is_err() {
        // A message has been cut short, so the channel is of no more use in this direction.
        channel.stop_sending();
    }
    loop {
        match channel.receive() {
            Ok((FromNew::Taken, _)) => {}
            // It says that it is serving before it begins to, so nothing has changed.
            Err(error) if has_gone(&error) => return Err(error),
            Ok(_) | Err(_) => return Ok(()),
        }
    }
}

/// Sends `message` with a token. Fails if the new process did not take that. If it did, the inner result says
/// whether it has answered too.
fn commit(
    channel: &ToNew,
    message: &FromOld,
    token: Token,
    also: Option<BorrowedFd<'_>>,
) -> io::Result<io::Result<()>> {
    let descriptors: Vec<_> = [token.as_fd()].into_iter().chain(also).collect();
    let answered =
        channel.send_with(message, &descriptors).and_then(|()| match channel.receive()? {
            (FromNew::Taken, _) => Ok(()),
            _ => Err(out_of_turn()),
        });
    match (answered, token.take()) {
        // It answers before it serves, so one that has gone without answering has changed nothing.
        (Err(error), is_ours) if is_ours || has_gone(&error) => Err(error),
        (Ok(()), true) => Err(malformed("the new process has not taken a token that it claims")),
        (answered, _) => Ok(answered),
    }
}

/// What a pass over a server's sessions has left behind.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Remainder {
    None,
    /// It may have missed one that was between two loops.
    Unknown,
    Busy,
}

impl Patience {
    fn repeat(self, mut pass: impl FnMut() -> io::Result<Remainder>) -> io::Result<()> {
        let mut remainder = pass()?;
        if remainder == Remainder::Unknown {
            remainder = pass()?;
        }
        let start = Instant::now();
        while remainder == Remainder::Busy && start.elapsed() < self.limit {
            thread::sleep(self.pause);
            remainder = pass()?;
        }
        Ok(())
    }
}
