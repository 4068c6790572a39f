//! An echo server in each library. Each runs on the calling thread until the process ends.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpListener;

use anyhow::Result;
use punctual::EventLoop;
use punctual::net::{Connection, Session, TcpServer};
use rustix::event::epoll::EventFlags;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::bare::Epoll;
use super::{tokio_runtime, uring};

const BUFFER: usize = 64 << 10;

pub type Serve = fn(TcpListener) -> Result<()>;

pub const SERVERS: &[(&str, Serve)] = &[
    ("punctual", |listener| punctual(listener, EventLoop::builder())),
    ("bare", bare),
    ("tokio", |listener| tokio(listener, with_own_buffer::<BUFFER>)),
    #[cfg(feature = "c-peers")]
    ("libuv", libuv),
];

/// These are only in the rows that echo on lasting connections.
pub const MORE_SERVERS: &[(&str, Serve)] = &[
    #[cfg(feature = "c-peers")]
    ("Asio", |listener| super::native::echo_on_asio(listener, None).map(super::native::Loop::run)),
    (uring::COMPIO, |listener| {
        compio::runtime::Runtime::new()?.block_on(uring::echo(listener, BUFFER, || ()))
    }),
];

pub const DIAGNOSED: Serve =
    |listener| punctual(listener, super::with_diagnostics(EventLoop::builder()));

/// Reading only once the socket is ready spares an idle task its buffer.
pub const FRUGAL_TOKIO: Serve = |listener| tokio(listener, with_no_buffer);

/// A short-lived connection does better with a buffer that is quick to make.
pub const SMALL_TOKIO: Serve = |listener| tokio(listener, with_own_buffer::<1_024>);

fn punctual(listener: TcpListener, options: punctual::Builder) -> Result<()> {
    struct Echo;

    impl Session for Echo {
        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            conn.send(data);
            data.len()
        }
    }

    let mut event_loop = options.build()?;
    TcpServer::adopt(listener).serve_local(&mut event_loop, || Echo)?;
    Ok(event_loop.run()?)
}

/// Its sockets block, so it needs no queue. The load never lets a write wait.
fn bare(listener: TcpListener) -> Result<()> {
    const LISTENER: usize = usize::MAX;
    let (epoll, mut events, mut buffer) = (Epoll::new()?, Vec::new(), vec![0; BUFFER]);
    let mut streams = Vec::new();
    epoll.add(&listener, LISTENER, EventFlags::IN)?;
    loop {
        for token in epoll.wait(&mut events)? {
            if token == LISTENER {
                let (stream, _) = listener.accept()?;
                stream.set_nodelay(true)?;
                epoll.add(&stream, streams.len(), EventFlags::IN)?;
                streams.push(stream);
                continue;
            }
            match streams[token].read(&mut buffer)? {
                0 => return Ok(()),
                len => streams[token].write_all(&buffer[..len])?,
            }
        }
    }
}

pub async fn accept_each<F>(
    listener: TcpListener,
    serve: impl Fn(tokio::net::TcpStream) -> F,
) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    loop {
        let (stream, _) = listener.accept().await?;
        stream.set_nodelay(true)?;
        tokio::spawn(serve(stream));
    }
}

fn tokio<F>(listener: TcpListener, serve: fn(tokio::net::TcpStream) -> F) -> Result<()>
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    tokio_runtime()?.block_on(accept_each(listener, serve))
}

async fn with_own_buffer<const SIZE: usize>(mut stream: tokio::net::TcpStream) -> Result<()> {
    let mut buffer = vec![0; SIZE];
    while let len @ 1.. = stream.read(&mut buffer).await? {
        stream.write_all(&buffer[..len]).await?;
    }
    Ok(())
}

async fn with_no_buffer(mut stream: tokio::net::TcpStream) -> Result<()> {
    loop {
        stream.readable().await?;
        let mut buffer = Vec::with_capacity(BUFFER);
        match stream.try_read_buf(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(_) => stream.write_all(&buffer).await?,
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(error) => return Err(error.into()),
        }
    }
}

#[cfg(feature = "c-peers")]
fn libuv(listener: TcpListener) -> Result<()> {
    unsafe extern "C" {
        safe fn libuv_echo(listener: std::os::fd::OwnedFd) -> std::ffi::c_int;
    }
    anyhow::bail!("libuv ended with {}", libuv_echo(listener.into()))
}
