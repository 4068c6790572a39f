//! The old process's side: sending a server's sessions away, and undoing that if the handover fails.

use std::collections::BTreeSet;
use std::io;
use std::mem;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use super::freezing::{self, Which};
use super::{ask, ask_all, holding};
use crate::collections::Deque;
use crate::net::sessions::Done;
use crate::net::transit::format::{self, KeyChange, Number, Offer};
use crate::net::udp::datagram::Datagram;
use crate::net::udp::server::directory::Directory;
use crate::net::udp::server::handle::UdpServer;
use crate::net::udp::server::id::LoopIndex;
use crate::net::udp::server::key::SessionKey;
use crate::net::udp::server::mailbox::Mail;
use crate::net::udp::server::parcel::Parcel;
use crate::net::udp::server::relay::Stray;
use crate::net::udp::server::shard::Shard;
use crate::net::udp::server::steering_rounds::begin_round_if_needed;
use crate::platform::Socket;
use crate::{Context, LoopGroup};

/// The loop that keeps the claims for steering.
const FIRST_LOOP: LoopIndex = LoopIndex(0);
const STEERING_CHECK: Duration = Duration::from_millis(2);

/// A server that is being handed over. Dropping this before [`complete`](Self::complete) puts it back to work.
pub(in crate::net) struct UdpDeparture {
    directory: Arc<Directory>,
    stage: Stage,
}

enum Stage {
    Serving,
    Holding,
    /// The loops have stopped reading, and this is what each had held.
    Stopped(Vec<(LoopIndex, Deque<Parcel>)>),
    Complete,
}

impl UdpServer {
    pub(in crate::net) fn done(&self) -> &Done {
        &self.done
    }

    pub(in crate::net) fn loops(&self) -> &LoopGroup {
        &self.directory.loops
    }

    /// Returns the sockets that receive, unless the server has begun to stop.
    pub(in crate::net) fn offer(&self) -> io::Result<Option<(Offer, Vec<Arc<Socket>>)>> {
        let directory = &self.directory;
        let is_receiving = ask_all(directory, |_, shard, answer| {
            _ = answer.send(shard.receiving.borrow().is_some());
        });
        let sockets: Vec<_> = directory.sockets().collect();
        if !is_receiving.contains(&true) || sockets.is_empty() {
            return Ok(None);
        }
        let count =
            u8::try_from(sockets.len()).map_err(|_| io::Error::other("too many sockets"))?;
        let can_steer = directory.steering.as_ref().is_some_and(|steering| !steering.has_ended());
        Ok(Some((Offer::Udp { sockets: count, can_steer }, sockets)))
    }

    pub(in crate::net) fn take_samples(&self) -> Vec<bytes::Bytes> {
        ask_all(&self.directory, freezing::take_samples).concat()
    }

    /// Delivers a datagram that the successor has relayed.
    pub(in crate::net) fn deliver_relayed(
        &self,
        key: &format::Key,
        datagram: &format::Datagram,
    ) -> io::Result<()> {
        let key = SessionKey::restore(key)?;
        let datagram = Datagram::restore(datagram);
        let directory = &self.directory;
        let is_taken = match directory.owner_of(key) {
            Some(mailbox) => directory
                .parcel(datagram, FIRST_LOOP, None)
                .is_some_and(|parcel| mailbox.push(Mail::Datagram(key, parcel)).is_ok()),
            None => directory.relay.handle_stray(key, datagram) == Stray::Relayed,
        };
        if !is_taken {
            directory.counters.refused.add(1);
        }
        Ok(())
    }

    /// Whether this process has a session, or relays for one before it.
    pub(in crate::net) fn is_needed(&self) -> bool {
        self.sessions() > 0 || self.directory.relay.predecessors_keys().next().is_some()
    }
}

impl UdpDeparture {
    /// Begins to empty the system's steering table, in the rounds that keep each peer's datagrams in order.
    /// The new process could not take the table over, since it would not know whose claims are in it.
    pub(in crate::net) fn begin(server: &UdpServer) -> UdpDeparture {
        let directory = Arc::clone(&server.directory);
        let released = ask(&directory, FIRST_LOOP, |cx, shard, done| {
            shard.claims.borrow_mut().refuses_claims = true;
            cx.run_in_steps(move |cx| {
                if shard.claims.borrow_mut().release_any() {
                    return ControlFlow::Continue(());
                }
                begin_round_if_needed(cx, &shard);
                _ = done.send(());
                ControlFlow::Break(())
            });
        });
        _ = released.recv();
        UdpDeparture { directory, stage: Stage::Serving }
    }

    pub(in crate::net) fn wait_for_steering(&self) {
        let is_in_round = || {
            let asked = ask(&self.directory, FIRST_LOOP, |_, shard, answer| {
                _ = answer.send(shard.claims.borrow().is_in_round);
            });
            asked.recv() == Ok(true)
        };
        while is_in_round() {
            std::thread::sleep(STEERING_CHECK);
        }
    }

    /// Has the loops hold the datagrams that they read.
    pub(in crate::net) fn hold(&mut self) {
        self.stage = Stage::Holding;
        ask_all(&self.directory, holding::hold);
    }

    /// Freezes the sessions that can go, apart from those `refused`, and gives each batch to `send`. Returns
    /// whether any that were passed over are worth trying again.
    pub(in crate::net) fn freeze_all(
        &self,
        refused: &BTreeSet<Number>,
        mut send: impl FnMut(Vec<format::Session>) -> io::Result<()>,
    ) -> io::Result<bool> {
        let refused = Arc::new(refused.clone());
        let freeze = |index, after| {
            let refused = Arc::clone(&refused);
            let asked = ask(&self.directory, index, move |cx, shard, answer| {
                freezing::freeze(cx, shard, after, refused, answer)
            });
            (index, asked)
        };
        // Each loop freezes its next batch while another's is being sent.
        let mut asked: Deque<_> = Deque::default();
        for index in self.directory.every_loop() {
            asked.push_back(freeze(index, None));
        }
        let mut has_busy = false;
        let mut result = Ok(());
        while let Some((index, answered)) = asked.pop_front() {
            let Ok(frozen) = answered.recv() else { continue };
            has_busy |= frozen.has_busy;
            if frozen.next_after.is_some() && result.is_ok() {
                asked.push_back(freeze(index, frozen.next_after));
            }
            // After a failure this still waits for each loop, so that none freezes a session after the thaw.
            if !frozen.sessions.is_empty() && result.is_ok() {
                result = send(frozen.sessions);
            }
        }
        result.map(|()| has_busy)
    }

    pub(in crate::net) fn session_count(&self) -> usize {
        self.directory.session_count()
    }

    pub(in crate::net) fn thaw(&self, numbers: &[Number]) {
        if !numbers.is_empty() {
            self.settle(Which::These(numbers.into()), Shard::thaw);
        }
    }

    /// Makes sure that the frozen sessions' states are final. Returns those that had to be thawed instead.
    pub(in crate::net) fn seal(&self) -> Vec<Number> {
        ask_all(&self.directory, freezing::seal).concat()
    }

    /// Returns the keys whose datagrams are still for this process. `send` is given each later change.
    pub(in crate::net) fn watch_keys(
        &self,
        send: impl Fn(KeyChange) + Send + 'static,
    ) -> Vec<KeyChange> {
        let relay = &self.directory.relay;
        relay.set_successor(Some(Box::new(send)));
        let own = ask_all(&self.directory, freezing::remaining_keys).into_iter().flatten();
        own.chain(relay.predecessors_keys()).map(|key| KeyChange::Added(key.save())).collect()
    }

    /// Stops the loops reading, and returns a copy of what each has held.
    pub(in crate::net) fn stop_reading(&mut self) -> Vec<(u32, Vec<format::Datagram>)> {
        let held = ask_all(&self.directory, holding::stop_reading);
        let copies = held.iter().map(|(index, parcels)| {
            (index.0 as u32, parcels.iter_from(0).map(|parcel| parcel.datagram().save()).collect())
        });
        let copies = copies.collect();
        self.stage = Stage::Stopped(held);
        copies
    }

    /// The new process has the sockets and the frozen sessions.
    pub(in crate::net) fn complete(mut self) {
        self.stage = Stage::Complete;
        self.directory.end_steering();
        self.directory.relay.note_replaced();
        self.settle(Which::All, Shard::release);
    }

    fn settle(&self, which: Which, settle: fn(&Shard, &mut Context, Number)) {
        ask_all(&self.directory, move |cx, shard, done| {
            freezing::settle_each(cx, shard, which, settle, done)
        });
    }
}

impl Drop for UdpDeparture {
    fn drop(&mut self) {
        let held = match mem::replace(&mut self.stage, Stage::Complete) {
            Stage::Complete => return,
            Stage::Serving => Vec::new(),
            Stage::Holding => {
                self.settle(Which::All, Shard::thaw);
                ask_all(&self.directory, holding::stop_reading)
            }
            Stage::Stopped(held) => {
                self.settle(Which::All, Shard::thaw);
                held
            }
        };
        self.directory.relay.set_successor(None);
        holding::deliver_and_read(&self.directory, held);
        ask::<()>(&self.directory, FIRST_LOOP, |_, shard, _| {
            shard.claims.borrow_mut().refuses_claims = false;
        });
    }
}
