//! Compares what the client and the server each say of a stream.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use punctual::net::CloseReason;

use crate::ledger::{Fact, Ledger};

/// What each end says of each stream, by its seed.
#[derive(Clone, Default)]
pub(crate) struct Streams(Arc<Mutex<HashMap<u64, Stream>>>);

#[derive(Debug, Default)]
pub(super) struct Stream {
    pub(super) written: usize,
    /// How many bytes the server's `send` accepted.
    pub(super) accepted: usize,
    pub(super) read: usize,
    /// The client read to an orderly end, and met no error.
    pub(super) ended_in_order: bool,
    /// The client ended a TLS stream without `close_notify`.
    pub(super) was_truncated: bool,
    pub(super) reason: Option<CloseReason>,
    pub(super) is_tls: bool,
    pub(super) is_upgraded: bool,
}

impl Streams {
    pub(super) fn update(&self, seed: u64, f: impl FnOnce(&mut Stream)) {
        f(self.0.lock().unwrap().entry(seed).or_default());
    }

    pub(crate) fn assert_accounted(&self, ledger: &Ledger) {
        for stream in self.0.lock().unwrap().values() {
            assert!(stream.read <= stream.accepted, "{stream:?}");
            let peer_closed = matches!(stream.reason, Some(CloseReason::PeerClosed));
            assert!(!(stream.was_truncated && peer_closed), "a truncation passed: {stream:?}");
            if stream.ended_in_order {
                assert_eq!(stream.read, stream.accepted, "a cut stream looked whole: {stream:?}");
                if peer_closed {
                    assert_eq!(stream.read, stream.written, "{stream:?}");
                    ledger.note(Fact::StreamWhole);
                    ledger.note_if(Fact::TlsStreamWhole, stream.is_tls);
                    ledger.note_if(Fact::UpgradedStreamWhole, stream.is_upgraded);
                }
            }
            ledger.note_many(Fact::ByteEchoed, stream.read);
        }
    }
}
