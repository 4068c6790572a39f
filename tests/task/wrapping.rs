//! Closing an `Async` as a writer.

use std::io::{Read, Write};

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::task::{self, Async};

use crate::common::*;

fn run<T>(future: impl Future<Output = T>) -> T {
    real_loop().block_on(task::timeout(PATIENCE, future)).unwrap().unwrap()
}

/// Asserts that `peer` gets "request" and then the end, and can still answer.
fn assert_is_half_closed(mut stream: Async<Stream>, mut peer: Stream) {
    let mut request = String::new();
    peer.set_nonblocking(false).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    peer.read_to_string(&mut request).unwrap();
    assert_eq!(request, "request");

    let mut reply = [0; 5];
    peer.write_all(b"reply").unwrap();
    run(stream.read_exact(&mut reply)).unwrap();
    assert_eq!(&reply, b"reply");
}

#[test]
fn closing_a_socket_ends_only_its_sending_side() {
    let (stream, peer) = pair();
    let mut stream = Async::new(stream);
    run(stream.write_all(b"request")).unwrap();
    run(stream.close()).unwrap();
    assert_is_half_closed(stream, peer);
}

#[test]
#[cfg(feature = "tokio")]
fn tokios_shutdown_does_the_same() {
    let (stream, peer) = pair();
    let mut stream = Async::new(stream);
    run(stream.write_all(b"request")).unwrap();
    let shut_down = std::future::poll_fn(|task| {
        tokio::io::AsyncWrite::poll_shutdown(std::pin::Pin::new(&mut stream), task)
    });
    run(shut_down).unwrap();
    assert_is_half_closed(stream, peer);
}

#[test]
fn closing_is_ok_once_the_connection_is_over() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.set_nonblocking(true).unwrap();
    let mut stream = Async::new(stream);
    run(stream.close()).unwrap();
    drop(listener.accept().unwrap());
    assert_eq!(run(stream.read(&mut [0])).unwrap(), 0);
    run(stream.close()).unwrap();
}

#[test]
#[cfg(unix)]
fn closing_is_ok_for_what_is_not_a_socket() {
    let (_reader, writer) = std::io::pipe().unwrap();
    run(Async::new(writer).close()).unwrap();
}
