//! Reading into other crates' buffers, without first zeroing them.

use std::io;

use socket2::Socket;

/// A buffer whose free part may be uninitialised.
pub(crate) trait Unfilled {
    /// How many more bytes fit.
    fn room(&self) -> usize;

    /// Reads up to `most` bytes, which is no more than `room`.
    fn receive(&mut self, socket: &Socket, most: usize) -> io::Result<usize>;

    /// Appends bytes that have been read elsewhere. They must fit.
    #[cfg(feature = "sim")]
    fn put(&mut self, bytes: &[u8]);
}

#[cfg(feature = "tokio")]
impl Unfilled for tokio::io::ReadBuf<'_> {
    #[inline]
    fn room(&self) -> usize {
        self.remaining()
    }

    #[cfg(feature = "sim")]
    fn put(&mut self, bytes: &[u8]) {
        self.put_slice(bytes);
    }

    #[inline]
    fn receive(&mut self, socket: &Socket, most: usize) -> io::Result<usize> {
        // SAFETY: `recv` writes only bytes that it has read, and has written as many as it returns.
        let len = unsafe {
            let len = socket.recv(&mut self.unfilled_mut()[..most])?;
            self.assume_init(len);
            len
        };
        self.advance(len);
        Ok(len)
    }
}

#[cfg(feature = "hyper")]
impl Unfilled for hyper::rt::ReadBufCursor<'_> {
    #[inline]
    fn room(&self) -> usize {
        self.remaining()
    }

    #[cfg(feature = "sim")]
    fn put(&mut self, bytes: &[u8]) {
        self.put_slice(bytes);
    }

    #[inline]
    fn receive(&mut self, socket: &Socket, most: usize) -> io::Result<usize> {
        // SAFETY: `recv` writes only bytes that it has read, and has written as many as it returns.
        unsafe {
            let len = socket.recv(&mut self.as_mut()[..most])?;
            self.advance(len);
            Ok(len)
        }
    }
}
