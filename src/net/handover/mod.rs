//! Handing a process's servers, with their connections and sessions, to the process that replaces it.
//!
//! The exchange runs on a thread of its own, with blocking calls. A loop does only what touches a session, one
//! session in each step. `docs/upgrading.md` describes the messages, which are in `transit/format.rs`.

// Each module imports only from the groups above its own.

mod channel;
mod servers;
mod token;

mod rendezvous;
mod take;

mod give;
mod relaying;

mod life;

use std::io::{self, ErrorKind};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, thread};

use self::life::{Life, Origin, cannot_take_over};
use self::rendezvous::{Rendezvous, find_old_process};
use self::servers::{Member, Server, Servers, Slot};
use self::take::Offered;
use crate::net::sessions::Done;
use crate::net::transit::format::{FromNew, Offer};
use crate::net::{TcpServerBuilder, UdpServerBuilder};
use crate::{Context, LoopGroup, unpinned};

/// Lets a new process replace this one, and keep its clients.
///
/// Each version of a program does the same three things. It calls [`at`](Self::at) with a path, gets its
/// servers' builders from the result, and calls [`start`](HandoverBuilder::start) once they are serving. If a
/// process is at that path already, this one gets its listeners, and every connection and UDP session that
/// can be [saved](super::Session::save). It then waits at the path for its own successor.
///
/// If the new process dies, stalls or refuses, the old one goes on with whatever that had not taken.
///
/// This value is only a handle, which can be cloned and sent to any thread. Dropping it changes nothing.
///
/// Both processes work in steps, so their timers stay on time as long as they are not waiting for each
/// other's cores.
///
/// # What goes along
///
/// A connection takes:
///
/// - its unused input, and its unsent bytes and files, with what its `Sender`s had accepted;
/// - a pause, a half-close or a close that is under way, and how far each timeout has run;
/// - the peer's address, and its byte counts;
/// - a framing, idle timeout, merge delay or rate limit that the session has set.
///
/// Its id, timers, `Sender`s, feeds and session memory do not go. One that has sent half of a PROXY header
/// stays with the old process.
///
/// A UDP session takes its keys, its standing route, how long it has been idle, and the datagrams that came
/// meanwhile. Its id, timers and `PeerSender`s do not go, and datagrams that wait for `send_at` leave from
/// the old process. Child processes do not go either, and their output and status are lost when the old
/// process exits.
///
/// All other options are the new server's, and the sessions count in its stats and limits. `admit` is not
/// asked again. A server that the new process does not name closes. A UDP server keeps the sockets that it
/// was given, so one that is upgraded to more loops passes datagrams to them from the others.
///
/// # The order
///
/// The new process accepts as soon as its server is serving. Connections go first, in batches, each of
/// which waits only for its own turn. Then go those that are fed from a channel, which get no items from when
/// their publisher goes until they do. Last go all the UDP sessions together.
///
/// The old process first gives a fed connection what its channel has, so a feed that is made in
/// `on_restored` starts at the new channel's first item, and not at its latest key. The old publisher may
/// be dropped when it leaves, and its feeds do not end until the handover is over. If fed connections
/// publish too, each misses what is published in the old process after it has gone.
///
/// # Platforms
///
/// It is for Unix, and is `Unsupported` in a simulation.
///
/// # Examples
///
/// ```no_run
/// use std::io;
/// use punctual::net::{Connection, Handover, Session, TcpServer};
///
/// /// Tells its peer how many bytes that has sent.
/// struct Total(u64);
///
/// impl Session for Total {
///     fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
///         self.0 += data.len() as u64;
///         conn.send(format!("{}\n", self.0).as_bytes());
///         data.len()
///     }
///
///     fn save(&self, _: &mut Connection<'_>) -> Option<Vec<u8>> {
///         Some(self.0.to_le_bytes().to_vec())
///     }
///
///     fn restore(&mut self, state: &[u8]) -> io::Result<()> {
///         self.0 = u64::from_le_bytes(state.try_into().map_err(io::Error::other)?);
///         Ok(())
///     }
/// }
///
/// let pool = punctual::Pool::new(2)?;
/// let mut handover = Handover::at("/run/total/handover")?;
/// handover.tcp("total", || TcpServer::bind("0.0.0.0:7000"))?.serve(&pool, || Total(0))?;
/// let handover = handover.start(|result| match result {
///     Ok(()) => println!("serving"),
///     Err(error) => eprintln!("{error}"),
/// })?;
/// // This returns once the next process has taken over.
/// handover.wait()?;
/// # Ok::<(), io::Error>(())
/// ```
#[derive(Clone)]
pub struct Handover {
    done: Done,
    /// The loops of all the servers.
    loops: LoopGroup,
    failure: Arc<OnceLock<Arc<io::Error>>>,
}

/// The servers of a [`Handover`], while they are being set up. Finish with [`start`](Self::start).
///
/// The old process, if there is one, goes on serving meanwhile. It waits 5 s for `start`, so do any slow
/// preparation before [`Handover::at`].
#[must_use = "no session is handed over until it is started"]
pub struct HandoverBuilder {
    path: PathBuf,
    origin: Origin,
    /// The old process's servers that have not been asked for.
    offered: Vec<Offered>,
    members: Vec<Member>,
    grace: Duration,
}

impl Handover {
    /// Asks the process at `path` for its listeners, or else makes a Unix socket there. This blocks.
    ///
    /// # Errors
    ///
    /// | kind | cause |
    /// | --- | --- |
    /// | `Unsupported` | the old process speaks a version of the exchange that this one does not know |
    /// | `TimedOut` | it has not answered for 30 s |
    /// | `InvalidData` | something else listens at `path` |
    /// | `AddrInUse` | `path` is a file that is not a socket |
    ///
    /// It also fails if the old process refuses this one's user, or has more connections than this one may
    /// have open files. Nothing has moved then.
    pub fn at(path: impl AsRef<Path>) -> io::Result<HandoverBuilder> {
        crate::platform::refuse_in_simulation("a handover")?;
        let path = path.as_ref();
        let ask = || {
            let Some(channel) = find_old_process(path)? else { return Ok(None) };
            match take::ask_for_servers(&channel) {
                Ok(offered) => Ok(Some((Origin::Successor(channel), offered))),
                Err(error) => {
                    channel.refuse(&FromNew::Refusal(error.to_string()));
                    Err(error)
                }
            }
        };
        let (origin, offered) = match ask().map_err(|error| cannot_take_over(error, path))? {
            Some(asked) => asked,
            None => (Origin::First(Rendezvous::bind(path)?), Vec::new()),
        };
        let grace = Duration::from_secs(60);
        Ok(HandoverBuilder { path: path.into(), origin, offered, members: Vec::new(), grace })
    }

    /// Blocks until all the servers are done. That is when a new process has taken over and the sessions that
    /// stayed have ended, or when you have shut the servers down.
    ///
    /// # Errors
    ///
    /// If this process failed to take over, it returns that error, once the connections that it did take
    /// have ended. It fails at once where [`TcpServer::wait`](super::TcpServer::wait) would.
    pub fn wait(&self) -> io::Result<()> {
        self.done.wait(&self.loops)?;
        self.result()
    }

    /// Runs `f` on the loop of `cx` with what [`wait`](Self::wait) would return, when it would return or when
    /// that loop shuts down.
    pub fn on_done(
        &self,
        cx: &mut Context,
        f: impl FnOnce(&mut Context, io::Result<()>) + 'static,
    ) {
        let this = self.clone();
        self.done.then(cx, move |cx| f(cx, this.result()));
    }

    fn result(&self) -> io::Result<()> {
        match self.failure.get() {
            Some(error) => Err(io::Error::new(error.kind(), Arc::clone(error))),
            None => Ok(()),
        }
    }
}

impl HandoverBuilder {
    /// Returns a builder for the TCP or Unix socket server called `name`, to set up and serve as usual. It has
    /// the listener of the old process's server of that name, if there is one. If not, `bind` makes it.
    ///
    /// So to move a server to another address, give it another name.
    ///
    /// # Errors
    ///
    /// The error from `bind`, or `InvalidInput` if a TCP server has that name already.
    pub fn tcp(
        &mut self,
        name: &str,
        bind: impl FnOnce() -> io::Result<TcpServerBuilder>,
    ) -> io::Result<TcpServerBuilder> {
        let slot = Arc::default();
        let builder = self.add(name, Slot::Tcp(Arc::clone(&slot)), bind, |offered| {
            TcpServerBuilder::inherit(offered.sockets.swap_remove(0))
        })?;
        Ok(builder.enrol(slot))
    }

    /// Like [`tcp`](Self::tcp), for a UDP server. It may have the same name as a TCP server.
    ///
    /// # Errors
    ///
    /// As for `tcp`.
    pub fn udp(
        &mut self,
        name: &str,
        bind: impl FnOnce() -> io::Result<UdpServerBuilder>,
    ) -> io::Result<UdpServerBuilder> {
        let slot = Arc::default();
        let builder = self.add(name, Slot::Udp(Arc::clone(&slot)), bind, |offered| {
            UdpServerBuilder::inherit(std::mem::take(&mut offered.sockets), &offered.offer)
        })?;
        Ok(builder.enrol(slot))
    }

    /// Sets how long this process goes on serving the sessions that its successor has not taken, such as those
    /// with TLS. Their servers are then shut down. The default is 60 s, and `Duration::MAX` means no limit.
    ///
    /// Until then the successor relays the datagrams of UDP sessions that have stayed. It hears of a key
    /// that such a session adds or frees a moment later. If the successor is replaced meanwhile, it lives
    /// on to relay them.
    pub fn grace(self, grace: Duration) -> HandoverBuilder {
        HandoverBuilder { grace, ..self }
    }

    /// Begins to take the old process's sessions, if there is one, and returns at once.
    ///
    /// `report` is called on another thread, when this process is serving everything or has failed to take
    /// over. After a failure it accepts no more clients, and serves those that it has until they leave. So
    /// do not exit there: [`wait`](Handover::wait) returns the same error when that is safe.
    ///
    /// # Errors
    ///
    /// `InvalidInput` if there is no server, or one has not been told to serve.
    pub fn start(
        self,
        report: impl FnOnce(Result<(), &io::Error>) + Send + 'static,
    ) -> io::Result<Handover> {
        let HandoverBuilder { path, origin, offered, members, grace } = self;
        let servers = Servers::new(members)?;
        for Offered { name, .. } in offered {
            tracing::warn!(name, "a server of the old process's is not taken over, and will close");
        }
        let loops = LoopGroup::new(servers.iter().flat_map(|(_, server)| match server {
            Server::Tcp(tcp) => tcp.server.loops().handles().to_vec(),
            Server::Udp(server) => server.loops().handles().to_vec(),
        }))?;
        let (done, busy) = Done::new();
        let handover = Handover { done, loops, failure: Arc::default() };
        let failure = Arc::clone(&handover.failure);
        let live = move || {
            // The panic has been printed, and must not cost the process its successor.
            let report = |result: Result<(), &io::Error>| {
                _ = panic::catch_unwind(AssertUnwindSafe(|| report(result)));
            };
            if let Err(error) = (Life { path, servers, grace }).run(origin, report) {
                _ = failure.set(Arc::new(error));
            }
            drop(busy);
        };
        unpinned(|| thread::Builder::new().name("punctual-handover".into()).spawn(live))?;
        Ok(handover)
    }

    /// Names a server, and makes its builder from the old process's sockets or else with `bind`.
    fn add<B>(
        &mut self,
        name: &str,
        slot: Slot,
        bind: impl FnOnce() -> io::Result<B>,
        inherit: impl FnOnce(&mut Offered) -> B,
    ) -> io::Result<B> {
        let is_tcp = matches!(slot, Slot::Tcp(_));
        if self
            .members
            .iter()
            .any(|it| it.name == name && matches!(it.slot, Slot::Tcp(_)) == is_tcp)
        {
            let message = format!("two servers are called {name:?}");
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let is_it =
            |it: &Offered| it.name == name && matches!(it.offer, Offer::Tcp { .. }) == is_tcp;
        let (builder, inherited) = match self.offered.iter().position(is_it) {
            Some(position) => {
                let mut offered = self.offered.swap_remove(position);
                (inherit(&mut offered), Some((offered.index, offered.offer)))
            }
            None => (bind()?, None),
        };
        self.members.push(Member { name: name.into(), slot, inherited });
        Ok(builder)
    }
}

impl fmt::Debug for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handover").finish_non_exhaustive()
    }
}

impl fmt::Debug for HandoverBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandoverBuilder").field("path", &self.path).finish_non_exhaustive()
    }
}
