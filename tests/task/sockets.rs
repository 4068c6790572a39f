//! TCP and UDP for futures.

use std::io::{self, ErrorKind};

use futures_lite::future::{poll_fn, zip};
use futures_lite::{AsyncReadExt, AsyncWriteExt, FutureExt};
use punctual::task::{self, TcpListener, TcpStream, UdpSocket};

use crate::common::*;

async fn connected() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (client, accepted) =
        zip(TcpStream::connect(listener.local_addr()?), listener.accept()).await;
    Ok((client?, accepted?.0))
}

/// Waits at every kind of await point that there is.
async fn exchange(data: &[u8]) -> io::Result<Vec<u8>> {
    let (client, server) = connected().await?;
    let mut echoed = Vec::new();
    task::sleep(US).await;
    let echo =
        async { futures_lite::io::copy(&server, &server).await.and((&server).close().await) };
    let send = async { (&client).write_all(data).await.and((&client).close().await) };
    // Not `read_to_end`, which zeroes all the spare room at every poll: quadratic in the size.
    let read = futures_lite::io::copy(&client, &mut echoed);
    let ((echo, send), read) = task::timeout(PATIENCE, zip(zip(echo, send), read)).await?;
    echo.and(send).and(read)?;
    task::interval(US).tick().await;
    Ok(task::spawn(async { echoed }).await?)
}

#[test]
fn tcp_carries_every_byte_and_a_half_close() {
    let data: Vec<u8> = (0..5_000_000u32).map(|i| (i % 251) as u8).collect();
    assert!(real_loop().block_on(exchange(&data)).unwrap().unwrap() == data);
}

#[test]
fn cancelling_at_each_await_point_leaves_nothing_behind() {
    let mut event_loop = real_loop();
    for allowed in 1..1_000 {
        let mut future = Box::pin(exchange(b"hello"));
        let mut polls = 0;
        let finished = event_loop.block_on(poll_fn(|task| {
            polls += 1;
            if polls > allowed {
                false.into()
            } else {
                future.poll(task).map(|it| it.unwrap() == b"hello")
            }
        }));
        drop(future);
        turns(&mut event_loop, 2);
        let stats = event_loop.handle().stats();
        assert_eq!((stats.watches, stats.timers), (0, 0), "after {allowed} polls");
        if finished.unwrap() {
            assert!(allowed > 3);
            return;
        }
    }
    panic!("it never finished");
}

#[test]
fn a_refused_connection_is_an_error_that_names_the_address() {
    let (_held, address) = refusing_port();
    let error = real_loop().block_on(TcpStream::connect(address)).unwrap().unwrap_err();
    assert!(
        error.kind() == ErrorKind::ConnectionRefused
            && error.to_string().contains(&address.to_string())
    );
}

/// Other systems' limits are the administrator's, and may be lower.
#[test]
#[cfg(windows)]
fn a_listeners_backlog_is_not_cut_to_200() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let mut waiting = Vec::new();
    for _ in 0..300 {
        waiting.push(std::net::TcpStream::connect_timeout(&address, PATIENCE).unwrap());
    }
}

#[test]
fn udp_sends_datagrams_and_is_a_reader_and_writer_once_connected() -> io::Result<()> {
    let mut near = UdpSocket::bind("127.0.0.1:0")?;
    let far = UdpSocket::bind("127.0.0.1:0")?;
    let mut buffer = [0; 9];
    near.get_ref().connect(far.local_addr()?)?;
    real_loop().block_on(async {
        let (received, written) = zip(far.recv_from(&mut buffer), near.write(b"ping")).await;
        let (len, from) = received?;
        assert_eq!((len, written?), (4, 4));
        far.send_to(b"", from).await?;
        far.send_to(b"pong!", from).await?;
        let len = near.read(&mut buffer).await?;
        assert_eq!(&buffer[..len], b"pong!");
        Ok(())
    })?
}

#[cfg(target_os = "linux")]
#[test]
fn tls_works_through_futures_rustls() -> Result<(), Box<dyn std::error::Error>> {
    use std::sync::Arc;

    use futures_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};
    use futures_rustls::{TlsAcceptor, TlsConnector};

    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let certificate = made.cert.der().clone();
    let key = made.signing_key.serialize_der().try_into()?;
    #[allow(deprecated, reason = "it lacks post-quantum algorithms, which this does not need")]
    let crypto = Arc::new(futures_rustls::rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone())?;
    let server = ServerConfig::builder_with_provider(Arc::clone(&crypto))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    let client = ClientConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let secret = vec![7; 1 << 20];
    let name = "localhost".try_into()?;

    let received = real_loop().block_on(async {
        let (near, far) = connected().await?;
        let server = task::spawn(async move {
            let mut stream = TlsAcceptor::from(Arc::new(server)).accept(far).await?;
            let mut received = Vec::new();
            futures_lite::io::copy(&mut stream, &mut received).await.map(|_| received)
        });
        let mut stream = TlsConnector::from(Arc::new(client)).connect(name, near).await?;
        stream.write_all(&secret).await?;
        stream.close().await?;
        server.await?
    })??;
    assert!(received == secret);
    Ok(())
}

#[test]
fn two_tasks_that_wait_to_write_on_one_stream_both_finish() -> io::Result<()> {
    real_loop().block_on(task::timeout(PATIENCE, async {
        let (near, mut far) = connected().await?;
        let near = std::rc::Rc::new(near);
        let writers = [(); 2].map(|()| {
            task::spawn(crate::with!(near => async move {
                (&*near).write_all(&vec![0; 8 << 20]).await
            }))
        });
        task::sleep(10 * MS).await;
        far.read_exact(&mut vec![0; 16 << 20]).await?;
        for writer in writers {
            writer.await??;
        }
        Ok(())
    }))??
}

#[test]
fn a_busy_branch_does_not_starve_those_after_it() -> io::Result<()> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let sink = UdpSocket::bind("127.0.0.1:0")?;
    let busy = async {
        while socket.send_to(b"x", sink.local_addr()?).await.is_ok() {}
        Err(ErrorKind::Other.into())
    };
    let others = async {
        task::sleep(MS).await;
        sink.recv_from(&mut [0]).await?;
        Ok(task::spawn(async {}).await?)
    };
    real_loop().block_on(task::timeout(PATIENCE, busy.or(others)))??
}

#[test]
fn a_dropped_listeners_address_is_free_after_a_yield() -> io::Result<()> {
    real_loop().block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let address = listener.local_addr()?;
        let _client = task::spawn(async move { std::net::TcpStream::connect(address) });
        let _accepted = listener.accept().await?;
        drop(listener);
        task::yield_now().await;
        TcpListener::bind(address).map(drop)
    })?
}

#[test]
fn a_crowd_of_readers_on_one_silent_stream_comes_to_rest() {
    let mut event_loop = real_loop();
    let (near, _far) = event_loop.block_on(connected()).unwrap().unwrap();
    let near = std::rc::Rc::new(near);
    let started = Log::new();
    for _ in 0..1_100 {
        event_loop.spawn(crate::with!(near, started => async move {
            started.push(());
            (&*near).read(&mut [0]).await
        }));
    }
    run_until(&mut event_loop, || started.len() == 1_100);
    turns(&mut event_loop, 50);
    let before = event_loop.handle().stats().turns;
    run_for(&mut event_loop, 20 * MS);
    assert!(event_loop.handle().stats().turns - before < 5);
}

/// Closing a socket with unread input resets it, and the system then drops what it has yet to send.
#[test]
#[cfg(target_os = "linux")]
fn what_was_written_arrives_though_the_stream_has_unread_input_and_its_loop_ends() {
    assert_all_arrives(|stream, event_loop| drop((stream, event_loop)));
}

#[test]
#[cfg(target_os = "linux")]
fn what_was_written_arrives_though_the_stream_outlives_its_loop() {
    assert_all_arrives(|stream, event_loop| drop((event_loop, stream)));
}

/// `end` is given a stream whose buffers are full, and whose peer reads on and talks.
#[cfg(target_os = "linux")]
fn assert_all_arrives(end: fn(TcpStream, punctual::EventLoop)) {
    use std::io::{Read, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut event_loop = options().drain_timeout(PATIENCE).build().unwrap();
    let connecting = TcpStream::connect(listener.local_addr().unwrap());
    let mut stream = event_loop.block_on(connecting).unwrap().unwrap();
    let mut peer = listener.accept().unwrap().0;
    peer.set_read_timeout(Some(PATIENCE)).unwrap();
    peer.write_all(b"unread").unwrap();
    let fill = async {
        let mut written = 0;
        while let Ok(len) = task::timeout(20 * MS, stream.write(&[0; 1 << 16])).await {
            written += len.unwrap();
        }
        written
    };
    let written = event_loop.block_on(fill).unwrap();

    let reading = std::thread::spawn(move || {
        let mut received = 0;
        while let Ok(len @ 1..) = peer.read(&mut [0; 1 << 16]) {
            received += len;
            _ = peer.write(b"more");
        }
        received
    });
    end(stream, event_loop);
    assert_eq!(reading.join().unwrap(), written);
}

#[test]
fn dropping_a_stream_leaves_the_connection_to_a_duplicate() {
    use std::io::Write;

    let received = real_loop().block_on(async {
        let (mut client, mut server) = connected().await?;
        let mut received = Vec::new();
        client.write_all(b"one ").await?;
        let mut duplicate = client.get_ref().try_clone()?;
        drop(client);
        duplicate.write_all(b"two")?;
        drop(duplicate);
        server.read_to_end(&mut received).await.map(|_| received)
    });
    assert_eq!(received.unwrap().unwrap(), b"one two");
}
