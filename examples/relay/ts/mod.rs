//! Just enough of MPEG-TS (ISO/IEC 13818-1) to find the keyframes, and the tables that go before one.

mod framer;
mod packet;
mod tables;
#[cfg(test)]
mod tests;

use framer::Framer;
use packet::Packet;
use tables::Tables;

#[derive(Default)]
pub(crate) struct Parser {
    framer: Framer,
    tables: Tables,
}

impl Parser {
    /// Calls `each` with every packet that this datagram completes, and with the tables too if the
    /// packet starts a keyframe.
    pub(crate) fn feed(&mut self, datagram: &[u8], mut each: impl FnMut(&[u8], Option<Vec<u8>>)) {
        self.framer.feed(datagram, |bytes| {
            if let Some(packet) = Packet::parse(bytes) {
                self.tables.learn(&packet);
                each(bytes, self.tables.starts_keyframe(&packet).then(|| self.tables.packets()));
            }
        });
    }
}

/// Whether this holds a programme association table with a good checksum, which garbage does not.
pub(crate) fn names_a_programme(datagram: &[u8]) -> bool {
    let mut parser = Parser::default();
    parser.feed(datagram, |_, _| ());
    parser.tables.has_programme()
}
