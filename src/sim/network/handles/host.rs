//! A simulated host, as the code that runs on it sees it.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::network::Network;
use super::socket::Socket;
use crate::platform::BindKind;
use crate::platform::simulated::{self, SimulatedHost};
use crate::sim::network::hosts::HostId;
use crate::sys::Families;

struct HostHandle {
    network: Network,
    id: HostId,
}

impl Network {
    /// What the code of the host `id` calls in place of the system.
    pub(in crate::sim) fn host(&self, id: HostId) -> SimulatedHost {
        SimulatedHost::new(HostHandle { network: self.clone(), id })
    }
}

impl simulated::Host for HostHandle {
    fn origin(&self) -> Instant {
        self.network.origin()
    }

    fn elapsed(&self) -> Duration {
        self.network.elapsed()
    }

    fn date(&self) -> Duration {
        self.network.kernel().date(self.id)
    }

    fn next_id(&self) -> u64 {
        self.network.next_id()
    }

    fn random(&self) -> fastrand::Rng {
        self.network.kernel().random.fork()
    }

    fn look_up(&self, name: &str, port: u16, families: Families) -> io::Result<Vec<SocketAddr>> {
        self.network.kernel().look_up(self.id, name, port, families)
    }

    fn look_up_delay(&self, name: &str, families: Families) -> Duration {
        self.network.kernel().hosts.look_up_delay(name, families)
    }

    fn note(&self, text: &str) {
        self.network.kernel().note_on(self.id, text);
    }

    fn note_panic(&self, message: &str) {
        self.network.kernel().note_panic(self.id, message);
    }

    fn admits_this_thread(&self, action: &dyn Fn() -> String) -> bool {
        self.network.check_thread(action)
    }

    fn bind(&self, address: SocketAddr, kind: BindKind) -> io::Result<Box<dyn simulated::Socket>> {
        Ok(Box::new(Socket::bind(&self.network, self.id, address, kind)?))
    }

    fn socket_for_connecting(&self, to: SocketAddr) -> io::Result<Box<dyn simulated::Socket>> {
        Ok(Box::new(Socket::for_connecting(&self.network, self.id, to)?))
    }
}
