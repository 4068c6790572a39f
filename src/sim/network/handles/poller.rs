//! A simulated loop's poller. It never waits: the scheduler gives a loop a turn when it has work.

use std::io;

use super::network::Network;
use crate::platform::simulated::{self, SocketId};
use crate::sim::network::kernel::PollerId;
use crate::sys::{Interest, Readiness, Token};

pub(in crate::sim) struct Poller {
    network: Network,
    id: PollerId,
    /// The events that were last collected.
    events: Vec<(Token, Readiness)>,
}

struct Waker {
    network: Network,
    poller: PollerId,
}

impl Poller {
    pub(in crate::sim) fn new(network: &Network) -> Poller {
        let id = network.kernel().add_poller();
        Poller { network: network.clone(), id, events: Vec::new() }
    }

    pub(in crate::sim) fn id(&self) -> PollerId {
        self.id
    }
}

impl simulated::Poller for Poller {
    fn waker(&self) -> Box<dyn simulated::Waker> {
        Box::new(Waker { network: self.network.clone(), poller: self.id })
    }

    fn add(&mut self, socket: SocketId, token: Token, interest: Interest) -> io::Result<()> {
        self.network.kernel().add_watch(self.id, socket, token, interest)
    }

    fn modify(&mut self, socket: SocketId, token: Token, interest: Interest) -> io::Result<()> {
        self.network.kernel().modify_watch(self.id, socket, token, interest)
    }

    fn delete(&mut self, socket: SocketId) {
        self.network.kernel().remove_watch(self.id, socket);
    }

    fn collect(&mut self) -> usize {
        self.events.clear();
        self.network.kernel().collect_events(self.id, &mut self.events);
        self.events.len()
    }

    fn event(&self, index: usize) -> (Token, Readiness) {
        self.events[index]
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.network.kernel().remove_poller(self.id);
    }
}

impl simulated::Waker for Waker {
    fn wake(&self) {
        self.network.kernel().woken_pollers.push(self.poller);
    }
}
