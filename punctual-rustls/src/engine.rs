//! A rustls connection, fed one record at a time.
//!
//! It uses rustls's unbuffered interface, so records are decrypted where they were read, and an idle
//! connection owns no buffer.

use std::io::{self, ErrorKind};
use std::mem;

use punctual::net::Decoded;
use rustls::client::UnbufferedClientConnection;
use rustls::server::{ServerConnectionData, UnbufferedServerConnection};
use rustls::unbuffered::{
    ConnectionState, EncodeError, EncryptError, InsufficientSizeError, UnbufferedStatus,
};
use rustls::{CommonState, Error, ProtocolVersion};

use crate::record;

/// More than encryption adds to a record.
const OVERHEAD: usize = 64;
/// rustls limits a handshake message to 64 KiB, but not the records that it is spread over.
const MOST_FRAGMENTS: usize = 128 << 10;

pub(crate) struct Engine {
    side: Side,
    /// The records of a handshake message that is not whole yet. rustls remembers where they are,
    /// so each call must be given them, even one that only sends.
    fragments: Vec<u8>,
    /// A TLS 1.3 server's session tickets, until it has something else to send. A client that only
    /// writes would leave them unread, so its close would be a reset, which drops its unsent data.
    tickets: Vec<u8>,
    has_sent_close_notify: bool,
}

#[allow(clippy::large_enum_variant, reason = "a filter is boxed already")]
pub(crate) enum Side {
    Client(UnbufferedClientConnection),
    Server(UnbufferedServerConnection),
}

/// What to do once rustls has no more use for its input.
#[derive(Clone, Copy)]
pub(crate) enum Then<'a> {
    Stop,
    Encrypt(&'a [u8]),
    SendCloseNotify,
}

/// Where rustls's output goes.
struct Sinks<'a> {
    data: &'a mut Vec<u8>,
    wire: &'a mut Vec<u8>,
    is_last: &'a mut bool,
}

enum Outcome {
    Continue,
    Done,
}

impl Engine {
    pub(crate) fn new(side: Side) -> Engine {
        Engine { side, fragments: Vec::new(), tickets: Vec::new(), has_sent_close_notify: false }
    }

    #[inline]
    pub(crate) fn state(&self) -> &CommonState {
        match &self.side {
            Side::Client(client) => client,
            Side::Server(server) => server,
        }
    }

    pub(crate) fn has_sent_close_notify(&self) -> bool {
        self.has_sent_close_notify
    }

    pub(crate) fn held(&self) -> usize {
        self.fragments.capacity()
    }

    /// `record` is one whole record, or is empty for a client's first message.
    pub(crate) fn receive_handshake(
        &mut self,
        record: &mut [u8],
        out: &mut Decoded,
    ) -> io::Result<()> {
        let start = out.reply.len();
        self.process_record(record, out)?;
        let is_tls13 = self.state().protocol_version() == Some(ProtocolVersion::TLSv1_3);
        if is_tls13 && matches!(self.side, Side::Server(_)) && !self.state().is_handshaking() {
            // The tickets are all that answers the client's `Finished`.
            self.tickets = out.reply.drain(start..).collect();
        }
        Ok(())
    }

    /// `record` is one whole record, from after the handshake.
    #[inline]
    pub(crate) fn receive(&mut self, record: &mut [u8], out: &mut Decoded) -> io::Result<()> {
        let start = out.reply.len();
        let result = self.process_record(record, out);
        if out.reply.len() > start {
            // Records must leave in the order in which they were encrypted.
            out.reply.splice(start..start, mem::take(&mut self.tickets));
        }
        result
    }

    #[inline]
    fn process_record(&mut self, record: &mut [u8], out: &mut Decoded) -> io::Result<()> {
        let Decoded { data, reply: wire, is_last, .. } = out;
        let sinks = &mut Sinks { data, wire, is_last };
        if self.fragments.is_empty() {
            let used = self.side.process(record, sinks, Then::Stop)?;
            // rustls skips early data that it has declined, but does not report it as used. Given the same
            // record again, it would count it against the limit again.
            if used < record.len() && !record::is_wiped(&record[used..]) {
                self.fragments = record[used..].to_vec();
            }
            return Ok(());
        }
        if self.fragments.len() + record.len() > MOST_FRAGMENTS {
            let message = "the peer spread a TLS handshake message over too many records";
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        extend_sparingly(&mut self.fragments, record);
        let used = self.side.process(&mut self.fragments, sinks, Then::Stop)?;
        if used > 0 {
            self.fragments = self.fragments.split_off(used);
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn send(&mut self, then: Then<'_>, wire: &mut Vec<u8>) -> io::Result<()> {
        self.has_sent_close_notify |= matches!(then, Then::SendCloseNotify);
        if !self.tickets.is_empty() {
            wire.extend(mem::take(&mut self.tickets));
        }
        let sinks = &mut Sinks { data: &mut Vec::new(), wire, is_last: &mut false };
        self.side.process(&mut self.fragments, sinks, then).map(drop)
    }
}

impl Side {
    /// Returns how much of `input` rustls has finished with.
    #[inline]
    fn process(&mut self, input: &mut [u8], sinks: &mut Sinks, then: Then) -> io::Result<usize> {
        let mut used = 0;
        loop {
            match self.advance(&mut input[used..], &mut used, sinks, then) {
                Ok(Outcome::Done) => return Ok(used),
                Ok(Outcome::Continue) => {}
                Err(error) => {
                    self.write_alert(sinks);
                    return Err(error);
                }
            }
        }
    }

    /// After an error, writes the alert that tells the peer why.
    #[cold]
    fn write_alert(&mut self, sinks: &mut Sinks) {
        while self.wants_write() {
            if self.advance(&mut [], &mut 0, sinks, Then::Stop).is_err() {
                break;
            }
        }
    }

    #[inline]
    fn advance(
        &mut self,
        input: &mut [u8],
        used: &mut usize,
        sinks: &mut Sinks,
        then: Then,
    ) -> io::Result<Outcome> {
        match self {
            Side::Client(client) => act(client.process_tls_records(input), used, sinks, then),
            Side::Server(server) => match server.process_tls_records(input) {
                status @ UnbufferedStatus {
                    state: Ok(ConnectionState::ReadEarlyData(_)), ..
                } => read_early_data(status, used, sinks),
                status => act(status, used, sinks, then),
            },
        }
    }

    fn wants_write(&self) -> bool {
        match self {
            Side::Client(client) => client.wants_write(),
            Side::Server(server) => server.wants_write(),
        }
    }
}

#[inline]
fn act<Data>(
    status: UnbufferedStatus<'_, '_, Data>,
    used: &mut usize,
    sinks: &mut Sinks,
    then: Then,
) -> io::Result<Outcome> {
    *used += status.discard;
    match (status.state.map_err(invalid)?, then) {
        (ConnectionState::ReadTraffic(mut traffic), _) => {
            while let Some(record) = traffic.next_record() {
                let record = record.map_err(invalid)?;
                *used += record.discard;
                sinks.data.extend_from_slice(record.payload);
            }
        }
        (ConnectionState::EncodeTlsData(mut message), _) => append(sinks.wire, 0, |room| {
            message.encode(room).map_err(|error| match error {
                EncodeError::InsufficientSize(needs) => Ok(needs),
                error => Err(io::Error::other(error)),
            })
        })?,
        (ConnectionState::TransmitTlsData(encoded), _) => encoded.done(),
        (ConnectionState::PeerClosed, _) => *sinks.is_last = true,
        (ConnectionState::WriteTraffic(mut traffic), Then::Encrypt(data)) => {
            append(sinks.wire, data.len() + OVERHEAD, |room| {
                traffic.encrypt(data, room).map_err(needed_size)
            })?;
            return Ok(Outcome::Done);
        }
        (ConnectionState::WriteTraffic(mut traffic), Then::SendCloseNotify) => {
            append(sinks.wire, OVERHEAD, |room| {
                traffic.queue_close_notify(room).map_err(needed_size)
            })?;
            return Ok(Outcome::Done);
        }
        (_, Then::Encrypt(_)) => return Err(invalid(Error::EncryptError)),
        (_, Then::Stop | Then::SendCloseNotify) => return Ok(Outcome::Done),
    }
    Ok(Outcome::Continue)
}

/// The session is offered this only after the handshake, so it cannot be a replay.
fn read_early_data(
    status: UnbufferedStatus<'_, '_, ServerConnectionData>,
    used: &mut usize,
    sinks: &mut Sinks,
) -> io::Result<Outcome> {
    *used += status.discard;
    if let Ok(ConnectionState::ReadEarlyData(mut early)) = status.state {
        while let Some(record) = early.next_record() {
            let record = record.map_err(invalid)?;
            *used += record.discard;
            sinks.data.extend_from_slice(record.payload);
        }
    }
    Ok(Outcome::Continue)
}

/// Gives `write` room at the end of `wire`: `guess` bytes, and then as many as it says it needs.
#[inline]
fn append(
    wire: &mut Vec<u8>,
    mut guess: usize,
    mut write: impl FnMut(&mut [u8]) -> Result<usize, io::Result<InsufficientSizeError>>,
) -> io::Result<()> {
    let start = wire.len();
    loop {
        wire.resize(start + guess, 0);
        let written = write(&mut wire[start..]);
        wire.truncate(start + *written.as_ref().unwrap_or(&0));
        match written {
            Ok(_) => return Ok(()),
            Err(shortage) => guess = shortage?.required_size,
        }
    }
}

/// The room that rustls asks for, or the error if more room would not help.
fn needed_size(error: EncryptError) -> io::Result<InsufficientSizeError> {
    match error {
        EncryptError::InsufficientSize(needs) => Ok(needs),
        error => Err(io::Error::other(error)),
    }
}

/// Appends `bytes` without doubling the capacity, which counts against the connection's input limit.
pub(crate) fn extend_sparingly(buffer: &mut Vec<u8>, bytes: &[u8]) {
    if buffer.capacity() - buffer.len() < bytes.len() {
        buffer.reserve_exact(bytes.len().max(buffer.len() / 16));
    }
    buffer.extend_from_slice(bytes);
}

pub(crate) fn invalid(error: Error) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, error)
}
