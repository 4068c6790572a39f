//! The datagram that goes both ways.

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Message {
    pub(super) key: u64,
    pub(super) number: u64,
    /// The session closes when it has sent this many answers.
    pub(super) total: u64,
}

impl Message {
    pub(super) fn bytes(self) -> Vec<u8> {
        [self.key, self.number, self.total].map(u64::to_le_bytes).concat()
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Message> {
        let (&[key, number, total], []) = bytes.as_chunks() else { return None };
        let [key, number, total] = [key, number, total].map(u64::from_le_bytes);
        Some(Message { key, number, total })
    }
}
