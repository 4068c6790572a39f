//! tokio's and hyper's traits for writing, in terms of `futures-io`'s.

/// Writes the methods of tokio's `AsyncWrite` or hyper's `Write`, which are the same, for a type that has
/// `futures-io`'s `AsyncWrite`. The caller imports `io`, `IoSlice`, `Pin`, `Context` and `Poll`.
macro_rules! forward_to_futures_io {
    () => {
        #[inline]
        fn poll_write(
            self: Pin<&mut Self>,
            task: &mut Context<'_>,
            bytes: &[u8],
        ) -> Poll<io::Result<usize>> {
            futures_io::AsyncWrite::poll_write(self, task, bytes)
        }

        #[inline]
        fn poll_write_vectored(
            self: Pin<&mut Self>,
            task: &mut Context<'_>,
            buffers: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            futures_io::AsyncWrite::poll_write_vectored(self, task, buffers)
        }

        fn is_write_vectored(&self) -> bool {
            true
        }

        #[inline]
        fn poll_flush(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
            futures_io::AsyncWrite::poll_flush(self, task)
        }

        fn poll_shutdown(self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<io::Result<()>> {
            futures_io::AsyncWrite::poll_close(self, task)
        }
    };
}

pub(super) use forward_to_futures_io;
