//! Streams at their edges, their halves, and sockets that change loops.

use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net;

use futures_lite::future::{self, poll_once};
use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::Handle;
use punctual::task::{self, TcpStream, UdpSocket};

use crate::common::*;

fn pair() -> (TcpStream, net::TcpStream) {
    let listener = net::TcpListener::bind("127.0.0.1:0").unwrap();
    let peer = net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    (listener.accept().unwrap().0.try_into().unwrap(), peer)
}

fn run<T>(future: impl Future<Output = T>) -> T {
    real_loop().block_on(task::timeout(PATIENCE, future)).unwrap().unwrap()
}

fn on<T: Send + 'static>(home: &Handle, future: impl Future<Output = T> + Send + 'static) -> T {
    future::block_on(home.spawn(task::timeout(PATIENCE, future)).unwrap()).unwrap().unwrap()
}

#[test]
fn closing_is_ok_twice_and_after_the_peer_has_gone() {
    run(async {
        let (mut stream, peer) = pair();
        stream.close().await.unwrap();
        drop(peer);
        assert_eq!(stream.read(&mut [0]).await.unwrap(), 0);
        stream.close().await.unwrap();

        let (mut stream, peer) = pair();
        socket2::SockRef::from(&peer).set_linger(Some(std::time::Duration::ZERO)).unwrap();
        drop(peer);
        _ = stream.read(&mut [0]).await;
        stream.close().await.unwrap();
    });
}

#[test]
fn an_empty_buffer_is_done_with_at_once_even_on_a_full_or_silent_stream() {
    run(async {
        let (mut stream, _peer) = pair();
        assert!(poll_once(stream.read(&mut [0])).await.is_none());
        while task::timeout(20 * MS, stream.write(&[0; 60_000])).await.is_ok() {}
        let results = [
            poll_once(stream.read(&mut [])).await,
            poll_once(stream.peek(&mut [])).await,
            poll_once(stream.write(&[])).await,
            poll_once(stream.write_vectored(&[IoSlice::new(&[]); 2])).await,
        ];
        assert!(results.iter().all(|it| matches!(it, Some(Ok(0)))), "{results:?}");
    });
}

#[test]
fn a_peek_waits_and_leaves_the_bytes() {
    run(async {
        let (mut stream, mut peer) = pair();
        let mut seen = [0; 9];
        assert!(poll_once(stream.peek(&mut seen)).await.is_none());
        peer.write_all(b"hi").unwrap();
        for _ in 0..2 {
            assert_eq!(stream.peek(&mut seen).await.unwrap(), 2);
        }
        assert_eq!((stream.read(&mut seen[2..]).await.unwrap(), &seen[..4]), (2, &b"hihi"[..]));
    });
}

#[test]
fn a_connected_udp_socket_hears_only_its_peer() {
    run(async {
        let [ours, peer, stranger] = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        let address = ours.local_addr().unwrap();
        let mut seen = [0; 9];
        ours.connect(peer.local_addr().unwrap()).unwrap();
        stranger.send_to(b"no", address).await.unwrap();
        peer.send_to(b"yes", address).await.unwrap();
        assert_eq!(
            (ours.peek_from(&mut seen).await.unwrap().0, ours.recv(&mut seen).await.unwrap()),
            (3, 3)
        );
        ours.send(b"back").await.unwrap();
        assert_eq!(peer.recv_from(&mut seen).await.unwrap(), (4, address));
    });
}

#[test]
#[cfg(unix)]
fn unix_streams_connect_split_and_half_close() {
    let path = std::env::temp_dir().join(format!("punctual-async-{}", std::process::id()));
    run(async {
        let missing = task::UnixStream::connect(&path).await.unwrap_err();
        let listener = task::UnixListener::bind(&path).unwrap();
        assert_eq!(
            (missing.kind(), task::UnixListener::bind(&path).unwrap_err().kind()),
            (ErrorKind::NotFound, ErrorKind::AddrInUse)
        );
        let (mut reader, mut writer) = task::UnixStream::connect(&path).await.unwrap().into_split();
        let accepted = listener.accept().await.unwrap().0;
        let mut text = String::new();
        task::spawn(async move { futures_lite::io::copy(&accepted, &accepted).await });
        writer.write_all(b"echo").await.unwrap();
        drop(writer);
        reader.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "echo");
    });
    std::fs::remove_file(path).unwrap();
}

/// Waits for one byte, which the peer sends only then.
async fn wait_for_byte(mut stream: impl AsyncReadExt + Unpin, peer: &mut net::TcpStream) {
    assert!(poll_once(stream.read(&mut [0])).await.is_none());
    peer.write_all(b"x").unwrap();
    stream.read_exact(&mut [0]).await.unwrap();
}

#[test]
fn a_stream_follows_its_future_and_needs_no_loop_that_it_has_left() {
    let pool = pool(2);
    let (mut stream, mut peer) = pair();
    for (here, there) in [(0, 1), (1, 0), (0, 1)] {
        let here = &pool.handles()[here];
        let there = &pool.handles()[there];
        let stalled = block(there);
        (stream, peer) = on(here, async move {
            wait_for_byte(&stream, &mut peer).await;
            // A wait that is given up leaves its waker behind.
            assert!(poll_once(stream.read(&mut [0])).await.is_none());
            (stream, peer)
        });
        drop(stalled);
        wait_until(|| here.stats().watches == 1 && there.stats().watches == 0);
    }
    drop(stream);
    assert_eq!(peer.read(&mut [0]).unwrap(), 0);
}

#[test]
fn halves_on_two_loops_each_need_only_their_own() {
    let pool = pool(2);
    let (stream, mut peer) = pair();
    let first = &pool.handles()[0];
    let second = &pool.handles()[1];
    let (mut reader, mut writer) = stream.into_split();
    let reading = first.spawn(async move { reader.read(&mut [0]).await }).unwrap();
    wait_until(|| first.stats().watches == 1);

    let stalled = block(first);
    let writing = second.spawn(async move { writer.write_all(&vec![0; 20 << 20]).await }).unwrap();
    wait_until(|| second.stats().watches == 1 || writing.is_finished());
    assert_eq!(std::io::copy(&mut peer, &mut std::io::sink()).unwrap(), 20 << 20);
    drop(stalled);

    let _stalled = block(second);
    peer.write_all(b"x").unwrap();
    assert_eq!(future::block_on(reading).unwrap().unwrap(), 1);
}

#[test]
fn another_runtime_can_be_the_first_to_wait_on_a_stream_that_a_loop_has_used() {
    let pool = pool(1);
    let (mut stream, mut peer) = pair();
    let refused = future::block_on(stream.read(&mut [0])).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Other);
    let mut stream =
        on(pool.pick(), async { stream.write_all(b"x").await.map(|()| stream) }).unwrap();
    future::block_on(wait_for_byte(&mut stream, &mut peer));
}
