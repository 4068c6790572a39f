//! Collecting the records of a client's hello, and parsing them, before there is an engine.

use std::io::{self, ErrorKind};

use rustls::AlertDescription;
use rustls::server::{Accepted, Acceptor};

use crate::engine::{extend_sparingly, invalid};
use crate::record;

/// A handshake message starts with its type, and three bytes of length.
const MESSAGE_HEADER: usize = 4;
/// The most bytes of records that rustls's `Acceptor` holds.
const LONGEST: usize = 0xffff;

/// The records of a hello that have arrived. It reads only lengths, so it is quick enough for the loop.
#[derive(Default)]
pub(crate) struct Hello {
    records: Vec<u8>,
    /// The message's header, which may itself be split over records.
    header: Vec<u8>,
    /// How much of the message the records hold, with its header.
    received: usize,
}

impl Hello {
    /// Whether `record` can be added, and holds all the rest of the message.
    pub(crate) fn is_completed_by(&self, record: &[u8]) -> bool {
        let body = record::body(record);
        self.check(record).is_ok()
            && self.message_len(body).is_some_and(|len| len <= self.received + body.len())
    }

    /// Adds a whole record. If that cannot be part of a hello, this appends an alert to `reply`.
    pub(crate) fn push(&mut self, record: &[u8], reply: &mut Vec<u8>) -> io::Result<()> {
        if let Err((alert, message)) = self.check(record) {
            record::append_alert(reply, alert);
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        let body = record::body(record);
        self.header.extend(body.iter().take(MESSAGE_HEADER - self.header.len()));
        self.received += body.len();
        extend_sparingly(&mut self.records, record);
        Ok(())
    }

    pub(crate) fn records(&self) -> &[u8] {
        &self.records
    }

    pub(crate) fn take_records(&mut self) -> Vec<u8> {
        std::mem::take(self).records
    }

    pub(crate) fn held(&self) -> usize {
        self.records.capacity()
    }

    fn check(&self, record: &[u8]) -> Result<(), (AlertDescription, &'static str)> {
        if !record::is_handshake(record) {
            let message = "the peer sent another kind of TLS record where its hello should be";
            return Err((AlertDescription::UnexpectedMessage, message));
        }
        let announced = self.message_len(record::body(record)).unwrap_or(0);
        if announced > LONGEST || self.records.len() + record.len() > LONGEST {
            return Err((
                AlertDescription::DecodeError,
                "the peer's TLS hello takes 64 KiB or more",
            ));
        }
        Ok(())
    }

    /// The length of the whole message, if its header is complete once `body` is added.
    fn message_len(&self, body: &[u8]) -> Option<usize> {
        let mut length = self.header.iter().chain(body).skip(1).copied();
        let length = [0, length.next()?, length.next()?, length.next()?];
        Some(MESSAGE_HEADER + u32::from_be_bytes(length) as usize)
    }
}

/// Parses the records of a whole hello. If they are not valid, this appends an alert to `reply`.
pub(crate) fn parse(mut records: &[u8], reply: &mut Vec<u8>) -> io::Result<Accepted> {
    let mut acceptor = Acceptor::default();
    while let Ok(1..) = acceptor.read_tls(&mut records) {
        match acceptor.accept() {
            Ok(Some(accepted)) => return Ok(accepted),
            Ok(None) => {}
            Err((error, mut alert)) => {
                // rustls has no alert for an error in the records' framing.
                if alert.write(reply)? == 0 {
                    record::append_alert(reply, AlertDescription::DecodeError);
                }
                return Err(invalid(error));
            }
        }
    }
    record::append_alert(reply, AlertDescription::DecodeError);
    Err(io::Error::new(ErrorKind::InvalidData, "the peer's TLS hello is incomplete"))
}
