//! The size of what is paced or broadcast.

/// Anything with a size in bytes. Every `AsRef<[u8]>` is one; implement it for other packets.
pub trait Payload {
    /// How many bytes this counts for, against a rate or a limit.
    fn size(&self) -> usize;
}

impl<T: AsRef<[u8]>> Payload for T {
    fn size(&self) -> usize {
        self.as_ref().len()
    }
}
