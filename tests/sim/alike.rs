//! Behaviours that must be the same on the kernel's sockets and on the simulation's.
//!
//! Each is one program, which is run on Linux's loopback, and on a simulated host for several seeds.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::Pool;
use punctual::net::{
    self, Connection, Ecn, Peer, Session, TcpClient, TcpServer, UdpServer, UdpSession,
};
use punctual::task::{self, TcpListener, TcpStream, UdpSocket, with_context};

use crate::common::*;
use crate::rig::pattern;
use crate::with;

/// Makes a `real` and a `simulated` test of each of the async functions below.
macro_rules! alike {
    ($($name:ident)*) => {$(
        mod $name {
            #[cfg(target_os = "linux")]
            #[test]
            fn real() {
                let limited = punctual::task::timeout(super::PATIENCE, super::$name());
                super::real_loop().block_on(limited).unwrap().unwrap().unwrap();
            }

            #[test]
            fn simulated() {
                punctual::sim::for_seeds(0..8, |sim| {
                    let host = sim.host("here").start(|_| Ok(()))?;
                    sim.block_on(host, super::PATIENCE, super::$name())?
                });
            }
        }
    )*};
}

alike! {
    a_port_is_taken_until_its_socket_closes
    a_port_that_nobody_listens_on_refuses
    each_end_knows_both_addresses
    a_half_closed_stream_still_carries_bytes_the_other_way
    closing_with_input_unread_resets
    unread_input_does_not_reset_a_stream_that_has_written
    what_was_sent_before_a_reset_is_read_first
    writing_to_a_peer_that_has_closed_breaks_the_pipe
    closing_a_listener_resets_those_that_it_had_not_accepted
    a_writer_is_held_back_until_its_peer_reads_and_a_close_loses_nothing
    a_dual_stack_socket_sees_ipv4_peers_as_mapped
    datagrams_keep_their_bounds_and_lose_what_does_not_fit
    a_connected_datagram_socket_hears_only_its_peer_and_of_refusals
    a_datagram_for_the_wildcard_address_reaches_this_host
    the_default_receive_buffer_holds_a_hitch
    a_full_receive_buffer_drops_and_counts
    marks_local_addresses_and_times_of_arrival_come_with_a_datagram
    a_udp_server_on_a_pool_keeps_one_session_for_each_peer
    a_session_that_aborts_resets_and_one_that_closes_does_not
    a_paused_session_hears_of_a_reset_and_keeps_the_input
}

const ANY_PORT: &str = "127.0.0.1:0";

fn kind<T>(result: io::Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

async fn until(mut done: impl FnMut() -> bool) {
    while !done() {
        task::sleep(MS).await;
    }
}

/// The end that connected, and the end that was accepted.
async fn streams() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind(ANY_PORT)?;
    Ok((TcpStream::connect(listener.local_addr()?).await?, listener.accept().await?.0))
}

/// Reads to the end. Returns the bytes, and the error that ended the stream, if any did.
async fn rest_of(mut stream: &TcpStream) -> (Vec<u8>, Option<ErrorKind>) {
    let mut bytes = Vec::new();
    let end = kind(stream.read_to_end(&mut bytes).await);
    (bytes, end)
}

/// An address of loopback that no other test has, so that nobody takes its ports once they are free.
fn own_address(last: u8) -> SocketAddr {
    let [.., high, low] = std::process::id().to_be_bytes();
    ([127, high | 0x80, low, last], 0).into()
}

async fn a_port_is_taken_until_its_socket_closes() -> io::Result<()> {
    let listener = TcpListener::bind(own_address(1))?;
    let address = listener.local_addr()?;
    assert_eq!(kind(TcpListener::bind(address)), Some(ErrorKind::AddrInUse));
    assert_eq!(kind(TcpListener::bind(("0.0.0.0", address.port()))), Some(ErrorKind::AddrInUse));
    let datagrams = UdpSocket::bind(own_address(1))?;
    assert_eq!(kind(UdpSocket::bind(datagrams.local_addr()?)), Some(ErrorKind::AddrInUse));
    assert_eq!(kind(TcpListener::bind("192.0.2.1:0")), Some(ErrorKind::AddrNotAvailable));
    drop(listener);
    // Another test may be starting a process, which holds every descriptor for a moment.
    until(|| TcpListener::bind(address).is_ok()).await;
    Ok(())
}

async fn a_port_that_nobody_listens_on_refuses() -> io::Result<()> {
    let (near, _far) = streams().await?;
    assert_eq!(
        kind(TcpStream::connect(near.local_addr()?).await),
        Some(ErrorKind::ConnectionRefused)
    );
    Ok(())
}

async fn each_end_knows_both_addresses() -> io::Result<()> {
    let (near, far) = streams().await?;
    assert_eq!((near.local_addr()?, near.peer_addr()?), (far.peer_addr()?, far.local_addr()?));
    assert!(near.local_addr()?.ip().is_loopback() && near.local_addr()? != far.local_addr()?);
    Ok(())
}

async fn a_half_closed_stream_still_carries_bytes_the_other_way() -> io::Result<()> {
    let (mut near, mut far) = streams().await?;
    near.write_all(b"question").await?;
    near.close().await?;
    assert_eq!(kind(near.write(b"more").await), Some(ErrorKind::BrokenPipe));
    let mut first = [0];
    assert_eq!((far.peek(&mut first).await?, first), (1, *b"q"));
    assert_eq!(rest_of(&far).await, (b"question".into(), None));
    assert_eq!(rest_of(&far).await, (Vec::new(), None));
    far.write_all(b"answer").await?;
    drop(far);
    assert_eq!(rest_of(&near).await, (b"answer".into(), None));
    Ok(())
}

async fn closing_with_input_unread_resets() -> io::Result<()> {
    let (mut near, far) = streams().await?;
    near.write_all(b"unread").await?;
    far.peek(&mut [0]).await?;
    drop(far);
    until(|| kind(near.peer_addr()) == Some(ErrorKind::NotConnected)).await;
    assert_eq!(rest_of(&near).await, (Vec::new(), Some(ErrorKind::ConnectionReset)));
    assert_eq!(rest_of(&near).await, (Vec::new(), None), "the error is given once");
    assert_eq!(kind(near.write(b"x").await), Some(ErrorKind::BrokenPipe));
    Ok(())
}

async fn unread_input_does_not_reset_a_stream_that_has_written() -> io::Result<()> {
    let (mut near, mut far) = streams().await?;
    near.write_all(b"unread").await?;
    far.peek(&mut [0]).await?;
    far.write_all(b"last words").await?;
    drop(far);
    assert_eq!(rest_of(&near).await, (b"last words".into(), None));
    Ok(())
}

async fn what_was_sent_before_a_reset_is_read_first() -> io::Result<()> {
    struct Curt;

    impl Session for Curt {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            conn.send(b"last words");
        }

        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            conn.abort();
            data.len()
        }
    }

    let pool = Pool::new(1)?;
    let server = TcpServer::bind(ANY_PORT)?.serve(&pool, || Curt)?;
    let mut stream = TcpStream::connect(server.local_addr()).await?;
    stream.peek(&mut [0]).await?;
    stream.write_all(b"x").await?;
    until(|| kind(stream.peer_addr()) == Some(ErrorKind::NotConnected)).await;
    assert_eq!(rest_of(&stream).await, (b"last words".into(), Some(ErrorKind::ConnectionReset)));
    Ok(())
}

async fn writing_to_a_peer_that_has_closed_breaks_the_pipe() -> io::Result<()> {
    let (mut near, far) = streams().await?;
    drop(far);
    assert_eq!(rest_of(&near).await, (Vec::new(), None));
    assert_eq!(near.write(b"x").await?, 1);
    until(|| near.peer_addr().is_err()).await;
    assert_eq!(rest_of(&near).await, (Vec::new(), None));
    assert_eq!(kind(near.write(b"x").await), Some(ErrorKind::BrokenPipe));
    Ok(())
}

async fn closing_a_listener_resets_those_that_it_had_not_accepted() -> io::Result<()> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let stream = TcpStream::connect(listener.local_addr()?).await?;
    drop(listener);
    assert_eq!(rest_of(&stream).await, (Vec::new(), Some(ErrorKind::ConnectionReset)));
    Ok(())
}

async fn a_writer_is_held_back_until_its_peer_reads_and_a_close_loses_nothing() -> io::Result<()> {
    let (mut near, far) = streams().await?;
    let block = pattern(50_000);
    let mut written = 0;
    while let Ok(len) = task::timeout(20 * MS, near.write(&block[written % block.len()..])).await {
        written += len?;
        assert!(written < 100 << 20, "it is never held back");
    }
    drop(near);
    let (bytes, end) = rest_of(&far).await;
    assert_eq!((bytes.len(), end), (written, None));
    assert!(bytes.chunks(block.len()).all(|it| block.starts_with(it)));
    Ok(())
}

async fn a_dual_stack_socket_sees_ipv4_peers_as_mapped() -> io::Result<()> {
    let listener = TcpListener::bind("[::]:0")?;
    let datagrams = UdpSocket::bind("[::]:0")?;
    let to = |bound: SocketAddr| SocketAddr::from(([127, 0, 0, 1], bound.port()));
    let _near = TcpStream::connect(to(listener.local_addr()?)).await?;
    let (far, peer) = listener.accept().await?;
    let sender = UdpSocket::bind(ANY_PORT)?;
    sender.send_to(b"x", to(datagrams.local_addr()?)).await?;
    let from = datagrams.recv_from(&mut [0]).await?.1;
    assert_eq!(
        [peer, far.local_addr()?, from].map(|it| it.ip().to_string()),
        ["::ffff:127.0.0.1"; 3]
    );
    datagrams.send_to(b"y", from).await?;
    assert_eq!(sender.recv_from(&mut [0]).await?.1, to(datagrams.local_addr()?));
    Ok(())
}

async fn datagrams_keep_their_bounds_and_lose_what_does_not_fit() -> io::Result<()> {
    let socket = UdpSocket::bind(ANY_PORT)?;
    let mut buffer = [0; 4];
    let address = socket.local_addr()?;
    for data in [&b"ab"[..], b"", b"too long", &[7; 65_507]] {
        assert_eq!(socket.send_to(data, address).await?, data.len());
    }
    let too_large = socket.send_to(&[0; 65_508], address).await.unwrap_err();
    // glibc says "too long", and musl "too large".
    assert!(cfg!(not(target_os = "linux")) || too_large.to_string().starts_with("Message too l"));
    assert_eq!(
        kind(socket.send_to(b"x", ([127, 0, 0, 1], 0).into()).await),
        Some(ErrorKind::InvalidInput)
    );
    assert_eq!(socket.peek_from(&mut buffer).await?, (2, address));
    for expected in [&b"ab"[..], b"", b"too ", &[7; 4]] {
        let (len, from) = socket.recv_from(&mut buffer).await?;
        assert_eq!((&buffer[..len], from), (expected, address));
    }
    Ok(())
}

async fn a_connected_datagram_socket_hears_only_its_peer_and_of_refusals() -> io::Result<()> {
    let [socket, friend, stranger] = [(); 3].map(|()| UdpSocket::bind(own_address(2)).unwrap());
    socket.connect(friend.local_addr()?)?;
    stranger.send_to(b"s", socket.local_addr()?).await?;
    friend.send_to(b"f", socket.local_addr()?).await?;
    let mut buffer = [0];
    assert_eq!((socket.recv(&mut buffer).await?, buffer), (1, *b"f"));

    // A connected socket takes nothing from anyone else, as if its port were closed.
    stranger.connect(socket.local_addr()?)?;
    stranger.send(b"s").await?;
    assert_eq!(kind(stranger.recv(&mut buffer).await), Some(ErrorKind::ConnectionRefused));
    Ok(())
}

async fn a_datagram_for_the_wildcard_address_reaches_this_host() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let wildcard = socket.local_addr()?;
    socket.send_to(b"self", wildcard).await?;
    let loopback = SocketAddr::from(([127, 0, 0, 1], wildcard.port()));
    assert_eq!(socket.recv_from(&mut [0; 8]).await?, (4, loopback));
    Ok(())
}

async fn the_default_receive_buffer_holds_a_hitch() -> io::Result<()> {
    let socket = with_context(|cx| net::UdpSocket::bind(cx, ANY_PORT))?;
    let sender = UdpSocket::bind(ANY_PORT)?;
    for _ in 0..400 {
        sender.send_to(&[0; 14], socket.local_addr()).await?;
    }
    task::sleep(MS).await;
    assert_eq!(socket.stats().overflowed.unwrap_or(0), 0);
    with_context(|cx| socket.receive(cx, |_, _, _| ()))?;
    until(|| socket.stats().received == 400).await;
    Ok(())
}

async fn a_full_receive_buffer_drops_and_counts() -> io::Result<()> {
    let narrow = net::UdpSocket::builder().recv_buffer_size(4_096);
    let socket = with_context(|cx| narrow.bind(cx, ANY_PORT))?;
    let sender = UdpSocket::bind(ANY_PORT)?;
    let heard = Log::new();
    for number in 0..50 {
        sender.send_to(&[number; 500], socket.local_addr()).await?;
    }
    task::sleep(MS).await;
    with_context(|cx| socket.receive(cx, with!(heard => move |_, _, it| heard.push(it.data[0]))))?;
    // The portable backend does not say how many.
    until(|| {
        heard.len() > 1 && socket.stats().overflowed.is_none_or(|it| it + heard.len() as u64 == 50)
    })
    .await;
    assert!((2..20).contains(&heard.len()) && heard.entries().into_iter().eq(0..heard.len() as u8));
    Ok(())
}

async fn marks_local_addresses_and_times_of_arrival_come_with_a_datagram() -> io::Result<()> {
    let heard = Log::new();
    let options = net::UdpSocket::builder().timestamps().dscp(46);
    let socket = with_context(|cx| options.bind(cx, "0.0.0.0:0"))?;
    let to = SocketAddr::from(([127, 0, 0, 9], socket.local_addr().port()));
    let before = task::now();
    socket.send(b"x", net::Route::from(to).marked(Ecn::Ect1));
    task::sleep(MS).await;
    let note = with!(heard => move |_: &mut _, _: &_, datagram: net::Datagram<'_>| {
        heard.push((datagram.ecn, datagram.route.local, datagram.arrived));
    });
    with_context(|cx| socket.receive(cx, note))?;
    until(|| heard.len() == 1).await;
    let (ecn, local, arrived) = heard.entries()[0];
    assert_eq!((ecn, local), (Ecn::Ect1, Some(to.ip())));
    assert!((before - MS..=task::now()).contains(&arrived));
    Ok(())
}

async fn a_udp_server_on_a_pool_keeps_one_session_for_each_peer() -> io::Result<()> {
    struct Counter(u8);

    impl UdpSession for Counter {
        fn on_datagram(&mut self, peer: &mut Peer<'_>, _: &[u8]) {
            self.0 += 1;
            peer.send(&[self.0]);
        }
    }

    let pool = Pool::new(3)?;
    let server = UdpServer::bind(ANY_PORT)?.serve(&pool, || Counter(0))?;
    let peers = [(); 8].map(|()| UdpSocket::bind(ANY_PORT).unwrap());
    let mut count = [0];
    for round in 1..=3 {
        for peer in &peers {
            peer.send_to(b"next", server.local_addr()).await?;
            let (_, from) = peer.recv_from(&mut count).await?;
            assert_eq!((from, count), (server.local_addr(), [round]));
        }
    }
    assert_eq!(server.sessions(), 8);
    Ok(())
}

/// A session that takes its input a byte at a time, runs `on_input` for each, and logs what
/// happens.
struct Scripted {
    log: Log<String>,
    on_input: fn(&mut Connection<'_>),
}

impl Session for Scripted {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        self.log.push(String::from_utf8_lossy(&data[..1]).into_owned());
        (self.on_input)(conn);
        1
    }

    fn on_timeout(
        &mut self,
        conn: &mut Connection<'_>,
        kind: net::TimeoutKind,
    ) -> net::AfterTimeout {
        self.log.push(format!("{kind:?}"));
        conn.resume_reading();
        net::AfterTimeout::Wait
    }

    fn on_close(&mut self, _: &mut punctual::Context, why: net::CloseReason) {
        self.log.push(format!("{:?}", io::Error::from(why).kind()));
    }
}

async fn a_session_that_aborts_resets_and_one_that_closes_does_not() -> io::Result<()> {
    let scripts: [(fn(&mut Connection<'_>), _); 2] =
        [(|conn| conn.abort(), Some(ErrorKind::ConnectionReset)), (|conn| conn.close(), None)];
    for (script, end) in scripts {
        let pool = Pool::new(2)?;
        let server = TcpServer::bind(ANY_PORT)?
            .serve(&pool, move || Scripted { log: Log::new(), on_input: script })?;
        let mut stream = TcpStream::connect(server.local_addr()).await?;
        stream.write_all(b"more than it takes").await?;
        assert_eq!(rest_of(&stream).await, (Vec::new(), end));
        drop(stream);
        until(|| server.connections() == 0).await;
    }
    Ok(())
}

async fn a_paused_session_hears_of_a_reset_and_keeps_the_input() -> io::Result<()> {
    let listener = TcpListener::bind(ANY_PORT)?;
    let log = Log::new();
    let on_input = |conn: &mut Connection<'_>| {
        conn.send(b"unread");
        conn.pause_reading();
    };
    let session = with!(log => move || Scripted { log: log.clone(), on_input });
    let client = TcpClient::to(listener.local_addr()?);
    let client = with_context(|cx| client.connect(cx, session));
    let mut far = listener.accept().await?.0;
    far.write_all(b"a").await?;
    far.peek(&mut [0]).await?;
    far.write_all(b"b").await?;
    drop(far);
    let sender = client.sender().unwrap();
    // Where there is no edge triggering, a write is what finds the reset.
    until(|| sender.send(b"x").is_err()).await;
    until(|| log.len() >= 4).await;
    assert_eq!(log.entries()[..3], ["a", "PausedAfterReset", "b"]);
    Ok(())
}
