//! The filters that a stack is made of.

use std::io;
use std::sync::LazyLock;

use punctual::BlockingPool;
use punctual::net::{Decoded, Filter};
use punctual_rustls::{TlsClient, TlsServer};
use rustls::version::{TLS12, TLS13};

use crate::configs;
use crate::same::Same;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Side {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layer {
    /// Changes nothing, and has neither a handshake nor an end marker.
    Same,
    Tls13,
    Tls12,
    /// Short records, with a handshake and an end marker.
    Records,
    /// The same, and every record is decoded off the loop.
    OffloadedRecords,
}

/// A connection's filters, with the first nearest the peer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Stack {
    pub(crate) layers: Vec<Layer>,
    /// The session adds them, instead of the builder.
    pub(crate) is_added_later: bool,
}

impl Stack {
    pub(crate) fn of(layer: Layer) -> Stack {
        Stack { layers: vec![layer], is_added_later: false }
    }

    pub(crate) fn random(random: &mut fastrand::Rng) -> Stack {
        use Layer::{OffloadedRecords, Records, Same, Tls12, Tls13};
        let choices = [Same, Same, Tls13, Tls12, Records, Records, OffloadedRecords];
        let depth = random.usize(1..=3);
        let layers = (0..depth).map(|_| random.choice(choices).unwrap()).collect();
        Stack { layers, is_added_later: random.u8(..4) == 0 }
    }

    pub(crate) fn offloads_records(&self) -> bool {
        self.layers.contains(&Layer::OffloadedRecords)
    }

    pub(crate) fn has_end_marker(&self) -> bool {
        self.layers.iter().any(|&layer| layer != Layer::Same)
    }
}

impl Side {
    pub(crate) fn other(self) -> Side {
        match self {
            Side::Server => Side::Client,
            Side::Client => Side::Server,
        }
    }
}

impl Layer {
    pub(crate) fn filter(self, side: Side) -> AnyFilter {
        static SERVER: LazyLock<TlsServer> = LazyLock::new(|| TlsServer::new(configs::server()));
        static CLIENTS: LazyLock<[TlsClient; 2]> = LazyLock::new(|| {
            [&TLS13, &TLS12].map(|it| TlsClient::new(configs::client(it), "server").unwrap())
        });
        AnyFilter(match (self, side) {
            (Layer::Same, _) => Box::new(Same),
            (Layer::Tls13 | Layer::Tls12, Side::Server) => Box::new(SERVER.accept()),
            (Layer::Tls13, Side::Client) => Box::new(CLIENTS[0].connect()),
            (Layer::Tls12, Side::Client) => Box::new(CLIENTS[1].connect()),
            (Layer::Records, _) => Box::new(Records::default()),
            (Layer::OffloadedRecords, _) => {
                Box::new(Records { offloads: true, ..Records::default() })
            }
        })
    }
}

/// A record is its kind, two bytes of length, and its data. Each side answers `HELLO` with `READY`.
#[derive(Default)]
struct Records {
    offloads: bool,
    has_said_hello: bool,
    is_ready: bool,
}

impl Records {
    const HELLO: u8 = 1;
    const READY: u8 = 2;
    const DATA: u8 = 3;
    const END: u8 = 4;
    const HEADER: usize = 3;
    const LONGEST: usize = 5_000;

    fn write(kind: u8, data: &[u8], wire: &mut Vec<u8>) {
        wire.push(kind);
        wire.extend((data.len() as u16).to_be_bytes());
        wire.extend_from_slice(data);
    }

    fn first(input: &[u8]) -> Option<(u8, &[u8])> {
        let (&[kind, high, low], rest) = input.split_first_chunk()?;
        Some((kind, rest.get(..u16::from_be_bytes([high, low]).into())?))
    }
}

impl Filter for Records {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        if !self.has_said_hello {
            self.has_said_hello = true;
            Records::write(Records::HELLO, &[], &mut out.reply);
        }
        let Some((kind, data)) = Records::first(input) else { return Ok(0) };
        match kind {
            Records::HELLO => Records::write(Records::READY, &[], &mut out.reply),
            Records::READY => self.is_ready = true,
            Records::DATA => out.data.extend_from_slice(data),
            Records::END => out.is_last = true,
            _ => panic!("a record of the kind {kind}"),
        }
        Ok(Records::HEADER + data.len())
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        assert!(self.is_ready, "`encode` was called during the handshake");
        for piece in data.chunks(Records::LONGEST) {
            Records::write(Records::DATA, piece, wire);
        }
        Ok(())
    }

    fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        Records::write(Records::END, &[], wire);
        Ok(())
    }

    fn may_end(&self, _: &[u8]) -> bool {
        false
    }

    fn is_handshaking(&self) -> bool {
        !self.is_ready
    }

    fn offload(&mut self, input: &[u8]) -> io::Result<Option<BlockingPool>> {
        let has_work = self.offloads && Records::first(input).is_some();
        Ok(has_work.then(|| BlockingPool::shared().clone()))
    }
}

/// Gives all the filters one type.
pub(crate) struct AnyFilter(Box<dyn Filter>);

impl Filter for AnyFilter {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        self.0.decode(input, out)
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        self.0.encode(data, wire)
    }

    fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        self.0.finish(wire)
    }

    fn may_end(&self, unused: &[u8]) -> bool {
        self.0.may_end(unused)
    }

    fn is_handshaking(&self) -> bool {
        self.0.is_handshaking()
    }

    fn offload(&mut self, input: &[u8]) -> io::Result<Option<BlockingPool>> {
        self.0.offload(input)
    }

    fn held_input(&self) -> usize {
        self.0.held_input()
    }

    fn held_output(&self) -> usize {
        self.0.held_output()
    }
}
