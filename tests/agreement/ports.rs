//! Names for the ports that the system picks, since their numbers differ from run to run.

use std::net::SocketAddr;

use crate::script::{Address, Port, Protocol};

#[derive(Default)]
pub(crate) struct Ports {
    picked: Vec<(Protocol, u16)>,
    has_repeated: bool,
}

impl Ports {
    /// Names a port that the system has just picked.
    pub(crate) fn add(&mut self, protocol: Protocol, number: u16) -> Port {
        self.has_repeated |= self.picked.contains(&(protocol, number));
        self.picked.push((protocol, number));
        Port::Picked(self.picked.len() - 1)
    }

    pub(crate) fn has_repeated(&self) -> bool {
        self.has_repeated
    }

    pub(crate) fn name(&self, protocol: Protocol, address: SocketAddr) -> Address {
        let port = match self.picked.iter().position(|&it| it == (protocol, address.port())) {
            Some(index) => Port::Picked(index),
            None if address.port() == 0 => Port::Zero,
            None => Port::Unknown,
        };
        Address { ip: address.ip(), port }
    }

    pub(crate) fn resolve(&self, address: Address) -> SocketAddr {
        let number = match address.port {
            Port::Zero => 0,
            Port::Picked(index) => self.picked[index].1,
            Port::Unknown => unreachable!("a script uses only the ports that it was given"),
        };
        SocketAddr::new(address.ip, number)
    }
}
