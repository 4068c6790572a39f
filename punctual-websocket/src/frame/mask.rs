//! The XOR that hides a client's payloads (RFC 6455, section 5.3).

/// A masking key, turned so that its first byte is for the next byte of the payload.
#[derive(Clone, Copy)]
pub(super) struct Mask(pub(super) [u8; 4]);

impl Mask {
    /// Masks or unmasks the next bytes of a payload.
    #[inline]
    pub(super) fn apply(&mut self, bytes: &mut [u8]) {
        // The compiler turns the loop over words into vector instructions.
        let key = u32::from_ne_bytes(self.0);
        let (words, rest) = bytes.as_chunks_mut::<4>();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ key).to_ne_bytes();
        }
        for (byte, key) in rest.iter_mut().zip(self.0) {
            *byte ^= key;
        }
        self.0 = u32::from_le_bytes(self.0).rotate_right(8 * rest.len() as u32).to_le_bytes();
    }
}
