//! Cuts datagrams into packets. Unless it is told otherwise, ffmpeg splits packets across them.

use super::packet::{SIZE, SYNC};

#[derive(Default)]
pub(super) struct Framer {
    /// The start of a packet that the next datagram should finish.
    partial: Vec<u8>,
}

impl Framer {
    /// A datagram whose sync bytes are not where packets would have them is ignored.
    pub(super) fn feed(&mut self, datagram: &[u8], mut each: impl FnMut(&[u8])) {
        let in_step =
            |start: &usize| datagram.iter().skip(*start).step_by(SIZE).all(|&it| it == SYNC);
        let missing = (SIZE - self.partial.len()) % SIZE;
        let is_whole = datagram.len().is_multiple_of(SIZE) && in_step(&0);
        // After a loss, three sync bytes in step are too many to be chance.
        let regained = || (0..SIZE).filter(|start| start + 2 * SIZE < datagram.len()).find(in_step);

        let rest = if in_step(&missing) {
            let (end_of_partial, rest) = datagram.split_at(missing.min(datagram.len()));
            self.partial.extend_from_slice(end_of_partial);
            if self.partial.len() == SIZE {
                each(&std::mem::take(&mut self.partial));
            }
            rest
        } else if let Some(start) = is_whole.then_some(0).or_else(regained) {
            self.partial.clear();
            &datagram[start..]
        } else {
            return;
        };
        let packets = rest.chunks_exact(SIZE);
        self.partial.extend_from_slice(packets.remainder());
        packets.for_each(each);
    }
}
