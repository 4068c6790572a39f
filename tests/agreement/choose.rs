//! Picks each call of a script at random, from those that suit the sockets that there are.

use std::collections::BTreeMap;
use std::net::IpAddr;

use fastrand::Rng;

use crate::ownership::{is_held_by_a_stream, may_send};
use crate::script::{Address, Call, Id, Kind, Observation, Outcome, Port, Protocol, Sharing};

/// The forms of this machine's own address.
const OWN_IPS: &[&str] = &[
    "127.0.0.1",
    "127.0.0.2",
    "0.0.0.0",
    "::1",
    "::",
    "::ffff:127.0.0.1",
    "::ffff:127.0.0.2",
    "::ffff:0.0.0.0",
];
/// Addresses that are bound, or asked for as a source, but never sent to: those that are reserved
/// for documentation, groups, and the broadcast address.
const OTHER_IPS: &[&str] = &[
    "203.0.113.1",
    "::ffff:203.0.113.1",
    "2001:db8::1",
    "239.1.2.3",
    "::ffff:239.1.2.3",
    "ff0e::123",
    "ff02::123",
    "fe80::123",
    "255.255.255.255",
];
/// The largest datagram over IPv4 and over IPv6, and one byte more.
const LARGEST_DATAGRAMS: &[usize] = &[65_507, 65_508, 65_527, 65_528];

/// Linux sends ten segments before it waits for an acknowledgement, which it may delay.
const MAX_WRITES: usize = 8;
/// So that no receive buffer overflows, even where Linux allows only its smallest default.
const MAX_LARGE_DATAGRAMS: usize = 2;

const STREAMS: &[Kind] = &[Kind::Dialled, Kind::Accepted];
const WRITERS: &[Kind] = &[Kind::Dialled, Kind::Accepted, Kind::Session];

pub(crate) struct Chooser {
    random: Rng,
    /// A script that keeps to one protocol gets further with it.
    protocols: &'static [Protocol],
    last_call: Option<Call>,
    /// The ports that were picked for a bind, and not for a connect.
    bindable: Vec<(Protocol, Port)>,
    udp_peers: BTreeMap<Id, Address>,
    writes: BTreeMap<Id, usize>,
    large_datagrams: usize,
}

impl Chooser {
    pub(crate) fn new(seed: u64) -> Chooser {
        let mut random = Rng::with_seed(seed).fork();
        let protocols: &[Protocol] = match random.u8(..5) {
            0 | 1 => &[Protocol::Tcp],
            2 | 3 => &[Protocol::Udp],
            _ => &[Protocol::Tcp, Protocol::Udp],
        };
        Chooser {
            random,
            protocols,
            last_call: None,
            bindable: Vec::new(),
            udp_peers: BTreeMap::new(),
            writes: BTreeMap::new(),
            large_datagrams: 0,
        }
    }

    /// `state` is what the last call left.
    pub(crate) fn next_call(&mut self, state: &Observation) -> Call {
        self.learn_from(state);
        loop {
            let call = match self.pick(self.protocols) {
                Protocol::Tcp => self.tcp_call(state),
                Protocol::Udp => self.udp_call(state),
            };
            if let Some(call) = call {
                self.last_call = Some(call);
                return call;
            }
        }
    }

    fn learn_from(&mut self, state: &Observation) {
        match (self.last_call, &state.outcome) {
            (Some(Call::FindPort(protocol)), &Outcome::Found(port)) => {
                self.bindable.push((protocol, port));
            }
            (Some(Call::Listen(at) | Call::BindUdp(at)), Outcome::Made(id))
                if at.port == Port::Zero =>
            {
                let socket = &state.sockets[id];
                self.bindable.extend(socket.local.map(|it| (socket.kind.protocol(), it.port)));
            }
            (Some(Call::ConnectUdp(socket, peer)), Outcome::Done) => {
                self.udp_peers.insert(socket, peer);
            }
            _ => {}
        }
    }

    /// Returns `None` if the call that it thought of has no socket to act on.
    fn tcp_call(&mut self, state: &Observation) -> Option<Call> {
        Some(match self.random.u8(..100) {
            0..1 => Call::FindPort(Protocol::Tcp),
            1..5 => Call::Listen(self.address_to_bind(state, Protocol::Tcp)),
            5..15 => Call::Connect(self.destination(state, Protocol::Tcp, &[])?),
            15..19 => Call::ConnectSession(self.destination(state, Protocol::Tcp, &[])?),
            19..31 => Call::Accept(self.socket(state, &[Kind::Listener])?),
            31..51 => Call::Read { stream: self.socket(state, STREAMS)?, room: self.room() },
            51..57 => Call::Peek { stream: self.socket(state, STREAMS)?, room: self.room() },
            57..80 => self.write(state)?,
            80..90 => Call::EndWriting(self.socket(state, WRITERS)?),
            90..98 => Call::Close(self.socket(state, WRITERS)?),
            _ => Call::Close(self.socket(state, &[Kind::Listener])?),
        })
    }

    fn udp_call(&mut self, state: &Observation) -> Option<Call> {
        Some(match self.random.u8(..100) {
            0..1 => Call::FindPort(Protocol::Udp),
            1..7 => Call::BindUdp(self.address_to_bind(state, Protocol::Udp)),
            7..13 => {
                let at = self.address_to_bind(state, Protocol::Udp);
                // With port zero, Linux may pick one that another program is sharing.
                let shares = at.port != Port::Zero && self.random.u8(..4) > 0;
                let sharing = if shares { Sharing::ReuseAddress } else { Sharing::Exclusive };
                Call::BindCallbackUdp(at, sharing)
            }
            13..23 => {
                let socket = self.socket(state, &[Kind::Udp])?;
                Call::ConnectUdp(socket, self.datagram_destination(state, socket, None)?)
            }
            23..36 => self.send(state)?,
            36..58 => {
                let socket = self.socket(state, &[Kind::Udp])?;
                let to = self.datagram_destination(state, socket, None)?;
                Call::SendTo { socket, len: self.datagram_len(), to }
            }
            58..74 => {
                let socket = self.socket(state, &[Kind::CallbackUdp])?;
                let from = self.random.bool().then(|| self.any_ip());
                let to = self.datagram_destination(state, socket, from)?;
                Call::SendByRoute { socket, len: self.datagram_len(), to, from }
            }
            74..92 => {
                Call::Receive { socket: self.socket(state, &[Kind::Udp])?, room: self.room() }
            }
            92..96 => {
                Call::PeekDatagram { socket: self.socket(state, &[Kind::Udp])?, room: self.room() }
            }
            _ => Call::Close(self.socket(state, &[Kind::Udp, Kind::CallbackUdp])?),
        })
    }

    fn write(&mut self, state: &Observation) -> Option<Call> {
        let stream = self.socket(state, WRITERS)?;
        let writes = self.writes.entry(stream).or_default();
        if *writes == MAX_WRITES {
            return None;
        }
        *writes += 1;
        Some(Call::Write { stream, len: self.pick(&[0, 1, 5, 100, 3_000]) })
    }

    /// A send with no address. Where there is no peer, it goes nowhere.
    fn send(&mut self, state: &Observation) -> Option<Call> {
        let socket = self.socket(state, &[Kind::Udp])?;
        let is_allowed = match self.udp_peers.get(&socket) {
            Some(&peer) => {
                may_send(state, Protocol::Udp, &[state.sockets[&socket].local?.ip], peer)
            }
            None => self.random.u8(..4) == 0,
        };
        is_allowed.then(|| Call::Send { socket, len: self.datagram_len() })
    }

    fn socket(&mut self, state: &Observation, kinds: &[Kind]) -> Option<Id> {
        let suitable = state.sockets.iter().filter(|(_, socket)| kinds.contains(&socket.kind));
        let ids: Vec<Id> = suitable.map(|(&id, _)| id).collect();
        self.random.choice(ids)
    }

    fn address_to_bind(&mut self, state: &Observation, protocol: Protocol) -> Address {
        let bindable = self.bindable.iter().filter(|(of, _)| *of == protocol);
        let mut ports: Vec<Port> = bindable.map(|&(_, port)| port).collect();
        if protocol == Protocol::Tcp {
            // Once a stream has ended, Linux may hold its port in TIME_WAIT. The simulation does not.
            let in_use = ports_in_use(state, protocol);
            ports.extend(in_use.into_iter().filter(|&port| is_held_by_a_stream(state, port)));
        }
        let port = self.random.choice(ports).filter(|_| self.random.u8(..3) > 0);
        Address { ip: self.any_ip(), port: port.unwrap_or(Port::Zero) }
    }

    fn destination(
        &mut self,
        state: &Observation,
        protocol: Protocol,
        sources: &[IpAddr],
    ) -> Option<Address> {
        let port = self.random.choice(ports_in_use(state, protocol))?;
        let mut addresses = Vec::new();
        for ip in OWN_IPS {
            addresses.push(Address { ip: ip.parse().unwrap(), port });
        }
        addresses.retain(|&to| may_send(state, protocol, sources, to));
        self.random.choice(addresses)
    }

    /// At times this has port zero, which Linux refuses before it sends anything.
    fn datagram_destination(
        &mut self,
        state: &Observation,
        socket: Id,
        from: Option<IpAddr>,
    ) -> Option<Address> {
        let mut sources = vec![state.sockets[&socket].local?.ip];
        sources.extend(from);
        let to = self.destination(state, Protocol::Udp, &sources)?;
        let port = if self.random.u8(..20) == 0 { Port::Zero } else { to.port };
        Some(Address { port, ..to })
    }

    fn any_ip(&mut self) -> IpAddr {
        let ips = if self.random.u8(..8) == 0 { OTHER_IPS } else { OWN_IPS };
        self.pick(ips).parse().unwrap()
    }

    fn datagram_len(&mut self) -> usize {
        if self.large_datagrams < MAX_LARGE_DATAGRAMS && self.random.u8(..10) == 0 {
            self.large_datagrams += 1;
            return self.pick(LARGEST_DATAGRAMS);
        }
        self.pick(&[0, 1, 5, 100, 1_200])
    }

    fn room(&mut self) -> usize {
        self.pick(&[0, 1, 50, 70_000, 70_000, 70_000])
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }
}

/// A port is listed once for each socket that has it.
fn ports_in_use(state: &Observation, protocol: Protocol) -> Vec<Port> {
    let sockets = state.sockets.values().filter(|socket| socket.kind.protocol() == protocol);
    sockets.filter_map(|socket| Some(socket.local?.port)).collect()
}
