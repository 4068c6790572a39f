//! Linux's error queue, which keeps a socket ready for as long as it has an entry.
#![cfg(target_os = "linux")]

use std::io::{self, ErrorKind, Write};
use std::net;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixDatagram;
use std::rc::Rc;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::EventLoop;
use punctual::task::{self, Async};
use socket2::SockRef;

use crate::common::*;
use crate::with;

/// Has each send put a timestamp on the socket's error queue.
fn stamp_sends(socket: &impl AsFd) {
    let flags = libc::SOF_TIMESTAMPING_TX_SOFTWARE | libc::SOF_TIMESTAMPING_SOFTWARE;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: `flags` has the length given, and outlives the call.
    let result = unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_TIMESTAMPING, (&raw const flags).cast(), 4)
    };
    assert_eq!(result, 0);
}

fn take_stamp(socket: &impl AsFd) -> io::Result<usize> {
    SockRef::from(socket).recv_with_flags(&mut [], libc::MSG_ERRQUEUE)
}

/// A non-blocking stream that has many entries on its error queue, and its peer.
fn stamped_stream() -> (net::TcpStream, net::TcpStream) {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut stream = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_nonblocking(true).unwrap();
    stamp_sends(&stream);
    for _ in 0..40 {
        stream.write_all(b"x").unwrap();
    }
    (stream, listener.accept().unwrap().0)
}

/// A socket whose sends are stamped, and the peer that it is connected to.
fn stamping_socket() -> (Async<net::UdpSocket>, net::UdpSocket) {
    let [socket, peer] = [(); 2].map(|()| net::UdpSocket::bind("127.0.0.1:0").unwrap());
    socket.connect(peer.local_addr().unwrap()).unwrap();
    socket.set_nonblocking(true).unwrap();
    stamp_sends(&socket);
    (Async::new(socket), peer)
}

#[track_caller]
fn assert_comes_to_rest(event_loop: &mut EventLoop) {
    turns(event_loop, 100);
    let before = event_loop.handle().stats().turns;
    run_for(event_loop, 100 * MS);
    let turns = event_loop.handle().stats().turns - before;
    assert!(turns < 20, "{turns} turns");
}

fn assert_reader_rests_and_then_reads(
    mut stream: impl AsyncReadExt + Unpin + 'static,
    mut peer: net::TcpStream,
) {
    let mut event_loop = real_loop();
    let reading = event_loop.spawn(async move { stream.read(&mut [0; 9]).await });
    assert_comes_to_rest(&mut event_loop);
    peer.write_all(b"late").unwrap();
    assert_eq!(event_loop.block_on(reading).unwrap().unwrap().unwrap(), 4);
}

#[test]
fn a_reader_of_any_socket_does_not_spin() {
    let (stream, peer) = stamped_stream();
    assert_reader_rests_and_then_reads(Async::new(stream), peer);
}

#[test]
#[cfg(feature = "net")]
fn a_reader_of_a_tcp_stream_does_not_spin() {
    let (stream, peer) = stamped_stream();
    assert_reader_rests_and_then_reads(task::TcpStream::try_from(stream).unwrap(), peer);
}

#[test]
fn a_blocked_writer_does_not_spin() {
    let mut event_loop = real_loop();
    let (stream, peer) = stamped_stream();
    SockRef::from(&stream).set_send_buffer_size(4_096).unwrap();
    SockRef::from(&peer).set_recv_buffer_size(4_096).unwrap();
    let mut stream = Async::new(stream);
    let fill = async { while task::timeout(50 * MS, stream.write(&[0; 4_096])).await.is_ok() {} };
    event_loop.block_on(fill).unwrap();
    event_loop.spawn(async move { stream.write_all(&vec![0; 1 << 20]).await });
    assert_comes_to_rest(&mut event_loop);
}

#[test]
#[cfg(feature = "net")]
fn a_dropped_stream_that_waits_for_its_peer_does_not_spin() {
    let mut event_loop = real_loop();
    let listener = task::TcpListener::bind("127.0.0.1:0").unwrap();
    // The stream inherits the option. Setting it through `get_ref` would change how the stream ends.
    stamp_sends(listener.get_ref());
    let _peer = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let fill_and_drop = async {
        let mut stream = listener.accept().await.unwrap().0;
        stream.write_all(b"x").await.unwrap();
        while let Some(written) = futures_lite::future::poll_once(stream.write(&[0; 1 << 16])).await
        {
            written.unwrap();
        }
    };
    event_loop.block_on(fill_and_drop).unwrap();
    assert_comes_to_rest(&mut event_loop);
}

#[test]
fn a_future_that_reads_the_queue_gets_every_entry_beside_a_blocked_writer() {
    let mut event_loop = real_loop();
    let (socket, _peer) = stamping_socket();
    let socket = Rc::new(socket);
    let never_room = |_: &net::UdpSocket| io::Result::<()>::Err(ErrorKind::WouldBlock.into());
    event_loop.spawn(with!(socket => async move { socket.write_with(never_room).await }));
    for _ in 0..50 {
        socket.get_ref().send(b"x").unwrap();
    }
    let take_each = async {
        for _ in 0..50 {
            socket.read_with(take_stamp).await.unwrap();
            task::yield_now().await;
        }
    };
    event_loop.block_on(task::timeout(PATIENCE, take_each)).unwrap().unwrap();
}

#[test]
fn a_future_that_only_waits_for_readiness_is_left_every_entry() {
    let (socket, _peer) = stamping_socket();
    let take_each = async {
        for _ in 0..50 {
            socket.get_ref().send(b"x").unwrap();
            socket.readable().await.unwrap();
            take_stamp(socket.get_ref()).unwrap();
        }
    };
    real_loop().block_on(task::timeout(PATIENCE, take_each)).unwrap().unwrap();
}

/// A Unix socket has no error queue, and gives up its input to a call that asks for that queue.
#[test]
fn an_error_on_a_unix_socket_costs_it_no_datagram() {
    let (socket, peer) = UnixDatagram::pair().unwrap();
    socket.set_nonblocking(true).unwrap();
    peer.send(b"kept").unwrap();
    // Linux tells a socket that its peer has disconnected with input unread, as a pending error.
    socket.send(b"unread").unwrap();
    // SAFETY: an address is integers, and zero makes its family `AF_UNSPEC`. It has the length given.
    let result = unsafe {
        let nowhere: libc::sockaddr = std::mem::zeroed();
        libc::connect(peer.as_raw_fd(), &nowhere, size_of_val(&nowhere) as _)
    };
    assert_eq!(result, 0);

    let socket = Async::new(socket);
    let mut refusals = 0..10;
    let put_off = socket.read_with(|_| match refusals.next() {
        Some(_) => Err(ErrorKind::WouldBlock.into()),
        None => Ok(()),
    });
    real_loop().block_on(task::timeout(PATIENCE, put_off)).unwrap().unwrap().unwrap();
    let receive = || socket.get_ref().recv(&mut [0; 9]).map_err(|error| error.kind());
    assert_eq!([receive(), receive()], [Err(ErrorKind::ConnectionReset), Ok(4)]);
}
