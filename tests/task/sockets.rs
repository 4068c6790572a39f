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
    let ((client, server), mut echoed) = (connected().await?, Vec::new());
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
        let (mut future, mut polls) = (Box::pin(exchange(b"hello")), 0);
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
            return assert!(allowed > 3);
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

#[test]
fn udp_sends_datagrams_and_is_a_reader_and_writer_once_connected() -> io::Result<()> {
    let (mut near, far, mut buffer) =
        (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?, [0; 9]);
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
    let (certificate, key) =
        (made.cert.der().clone(), made.signing_key.serialize_der().try_into()?);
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
    let (secret, name) = (vec![7; 1 << 20], "localhost".try_into()?);

    let received = real_loop().block_on(async {
        let (near, far) = connected().await?;
        let server = task::spawn(async move {
            let (mut stream, mut received) =
                (TlsAcceptor::from(Arc::new(server)).accept(far).await?, Vec::new());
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
    let (socket, sink) = (UdpSocket::bind("127.0.0.1:0")?, UdpSocket::bind("127.0.0.1:0")?);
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
    for _ in 0..1_100 {
        event_loop.spawn(crate::with!(near => async move { (&*near).read(&mut [0]).await }));
    }
    turns(&mut event_loop, 50);
    let before = event_loop.handle().stats().turns;
    run_for(&mut event_loop, 20 * MS);
    assert!(event_loop.handle().stats().turns - before < 5);
}
