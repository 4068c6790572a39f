//! Runs [hyper] on a loop: HTTP/1 and HTTP/2, server and client, with no tokio runtime.
//!
//! The streams in [`task`](crate::task) have hyper's I/O traits, so they need no wrapper. Give hyper's builders
//! this module's [`Timer`] and [`Executor`].
//!
//! ```
//! use hyper::server::conn::http1;
//! use punctual::task::TcpStream;
//!
//! async fn serve(stream: TcpStream) -> hyper::Result<()> {
//!     let hello = hyper::service::service_fn(|_| async { hyper::Result::Ok(hyper::Response::new("hello".to_owned())) });
//!     http1::Builder::new().timer(punctual::hyper::Timer).serve_connection(stream, hello).await
//! }
//! ```

mod executor;
mod timer;

pub use executor::Executor;
pub use timer::Timer;
