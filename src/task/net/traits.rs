//! Gives the public streams and their halves the I/O traits of `futures-io`, tokio and hyper.

/// Gives a public stream of the form `struct S(Stream<$system>)` its halves, and gives all three their traits.
/// The caller imports `Stream`, `ReadHalf` and `WriteHalf`.
macro_rules! impl_stream {
    ($stream:ident, $system:ty) => {
        impl $stream {
            /// Splits it into a half for reading and a half for writing, which own it together.
            pub fn into_split(self) -> (ReadHalf<$stream>, WriteHalf<$stream>) {
                // A failure means that the peer has gone, which the reader finds out.
                super::halves::split(self, |stream| _ = stream.inner().end_writing())
            }

            fn inner(&self) -> &Stream<$system> {
                &self.0
            }
        }

        impl Drop for $stream {
            fn drop(&mut self) {
                self.inner().close();
            }
        }

        impl ReadHalf<$stream> {
            fn inner(&self) -> &Stream<$system> {
                self.stream().inner()
            }
        }

        impl WriteHalf<$stream> {
            fn inner(&self) -> &Stream<$system> {
                self.stream().inner()
            }
        }

        super::traits::impl_read_traits!($stream, &$stream, ReadHalf<$stream>);
        super::traits::impl_write_traits!($stream, &$stream, WriteHalf<$stream>);
    };
}

/// Implements every reading trait for types that have `fn inner(&self) -> &Stream<_>`.
macro_rules! impl_read_traits {
    ($($stream:ty),*) => {$(const _: () = {
        use std::task::{Context, Poll};
        use std::{io, pin::Pin};

        impl futures_io::AsyncRead for $stream {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
                self.inner().poll_read(task, buffer)
            }
        }

        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncRead for $stream {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, task: &mut Context<'_>, buffer: &mut tokio::io::ReadBuf<'_>) -> Poll<io::Result<()>> {
                self.inner().poll_fill(task, buffer)
            }
        }

        #[cfg(feature = "hyper")]
        impl hyper::rt::Read for $stream {
            #[inline]
            fn poll_read(self: Pin<&mut Self>, task: &mut Context<'_>, mut buffer: hyper::rt::ReadBufCursor<'_>) -> Poll<io::Result<()>> {
                self.inner().poll_fill(task, &mut buffer)
            }
        }
    };)*};
}

/// Implements every writing trait for types that have `fn inner(&self) -> &Stream<_>`.
macro_rules! impl_write_traits {
    ($($stream:ty),*) => {$(const _: () = {
        use std::io::{self, IoSlice};
        use std::pin::Pin;
        use std::task::{Context, Poll};

        impl futures_io::AsyncWrite for $stream {
            #[inline]
            fn poll_write(self: Pin<&mut Self>, task: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
                self.inner().poll_write(task, bytes)
            }

            #[inline]
            fn poll_write_vectored(self: Pin<&mut Self>, task: &mut Context<'_>, buffers: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
                self.inner().poll_write_vectored(task, buffers)
            }

            #[inline]
            fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
                Poll::Ready(self.inner().end_writing())
            }
        }

        #[cfg(feature = "tokio")]
        impl tokio::io::AsyncWrite for $stream {
            $crate::task::write_traits::forward_to_futures_io!();
        }

        #[cfg(feature = "hyper")]
        impl hyper::rt::Write for $stream {
            $crate::task::write_traits::forward_to_futures_io!();
        }
    };)*};
}

pub(super) use {impl_read_traits, impl_stream, impl_write_traits};
