//! quinn at both ends, on loopback.

use std::future::poll_fn;
use std::io::IoSliceMut;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{block_on, poll_once, zip};
use punctual::{EventLoop, Handle, Pool, task};
use quinn::rustls::RootCertStore;
use quinn::udp::{RecvMeta, Transmit};
use quinn::{
    ClientConfig, Connection, ConnectionError, Endpoint, EndpointConfig, ServerConfig,
    TransportConfig,
};

const PATIENCE: Duration = Duration::from_secs(60);

fn endpoint(home: &Handle, config: Option<ServerConfig>) -> std::io::Result<Endpoint> {
    let (socket, runtime) =
        (UdpSocket::bind("127.0.0.1:0")?, punctual_quinn::runtime(home.clone()));
    Endpoint::new(EndpointConfig::default(), config, socket, runtime)
}

fn configs() -> (ServerConfig, ClientConfig) {
    let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let (certificate, mut roots) = (made.cert.der().clone(), RootCertStore::empty());
    roots.add(certificate.clone()).unwrap();
    let server = ServerConfig::with_single_cert(vec![certificate], made.signing_key.into());
    (server.unwrap(), ClientConfig::with_root_certificates(roots.into()).unwrap())
}

/// A socket, and the one that it is connected to. That is connected to itself, so the system answers
/// the first one's datagrams with "port unreachable".
fn refused_pair() -> (UdpSocket, UdpSocket) {
    let ours = UdpSocket::bind("127.0.0.1:0").unwrap();
    let theirs = UdpSocket::bind("127.0.0.1:0").unwrap();
    ours.connect(theirs.local_addr().unwrap()).unwrap();
    theirs.connect(theirs.local_addr().unwrap()).unwrap();
    (ours, theirs)
}

/// The client's end, and the server's.
async fn connect(
    homes: [&Handle; 2],
    via: impl FnOnce(SocketAddr) -> SocketAddr,
) -> (Connection, Connection) {
    let (server, client) = configs();
    let (ours, theirs) =
        (endpoint(homes[0], None).unwrap(), endpoint(homes[1], Some(server)).unwrap());
    let connecting =
        ours.connect_with(client, via(theirs.local_addr().unwrap()), "localhost").unwrap();
    let (client, server) = zip(connecting, async { theirs.accept().await.unwrap().await }).await;
    (client.unwrap(), server.unwrap())
}

async fn transfer(from: &Connection, to: &Connection, len: usize) {
    let sent: Vec<_> = (0..len).map(|at| (at % 251) as u8).collect();
    let send = async { from.open_uni().await.unwrap().write_all(&sent).await.unwrap() };
    let receive = async { to.accept_uni().await.unwrap().read_to_end(len).await.unwrap() };
    assert!(zip(send, receive).await.1 == sent);
}

#[test]
fn megabytes_cross_between_loops_in_segments_for_a_user_on_another_thread() {
    let pool = Pool::new(2).unwrap();
    block_on(async {
        let (client, server) = connect([&pool.handles()[0], &pool.handles()[1]], |it| it).await;
        transfer(&client, &server, 4 << 20).await;
        let sent = client.stats().udp_tx;
        assert!(!cfg!(target_os = "linux") || sent.ios < sent.datagrams, "{sent:?}");
    });
}

#[test]
fn losses_are_made_good_and_packets_are_marked() {
    let mut event_loop = EventLoop::new().unwrap();
    let (home, (marks, seen)) = (event_loop.handle(), std::sync::mpsc::channel());
    let lossy = |server: SocketAddr| {
        task::with_context(|cx| {
            let (relay, mut client, mut count) =
                (punctual::net::UdpSocket::bind(cx, "127.0.0.1:0").unwrap(), server, 0);
            let pass_on = move |_: &mut _,
                                relay: &punctual::net::UdpSocket,
                                it: punctual::net::Datagram<'_>| {
                let is_clients = it.route.peer != server;
                (client, count) = (if is_clients { it.route.peer } else { client }, count + 1);
                _ = marks.send(it.ecn);
                let to = punctual::net::Route::from(if is_clients { server } else { client });
                if count % 11 != 10 {
                    relay.send(it.data, to.marked(it.ecn));
                }
            };
            relay.receive(cx, pass_on).map(|()| relay.local_addr()).unwrap()
        })
    };
    let lost = event_loop.block_on(task::timeout(PATIENCE, async {
        let (client, server) = connect([&home, &home], lossy).await;
        transfer(&client, &server, 200_000).await;
        client.stats().path.lost_packets
    }));
    assert!(lost.unwrap().unwrap() > 0);
    // quinn stops marking unless its peer has seen the marks, and reported them.
    assert!(
        !cfg!(target_os = "linux")
            || seen.try_iter().skip(100).any(|it| it == punctual::net::Ecn::Ect0)
    );
}

#[test]
fn quinns_timers_are_the_loops_own_even_on_virtual_time() {
    let mut event_loop = EventLoop::builder().virtual_time().build().unwrap();
    let (silent, (_, mut config)) = (UdpSocket::bind("127.0.0.1:0").unwrap(), configs());
    let (mut transport, hour) = (TransportConfig::default(), Duration::from_secs(3_600));
    transport.max_idle_timeout(Some(hour.try_into().unwrap()));
    config.transport_config(Arc::new(transport));
    let (start, endpoint) = (event_loop.now(), endpoint(&event_loop.handle(), None).unwrap());
    let mut connecting =
        endpoint.connect_with(config, silent.local_addr().unwrap(), "localhost").unwrap();

    assert!(block_on(poll_once(&mut connecting)).is_none());
    assert_eq!(event_loop.block_on(connecting).unwrap().unwrap_err(), ConnectionError::TimedOut);
    assert_eq!(event_loop.now() - start, hour);
}

#[test]
fn a_loop_that_has_shut_down_is_refused() {
    let gone = EventLoop::new().unwrap().handle();
    assert!(endpoint(&gone, None).is_err());
}

#[test]
fn an_endpoint_outlives_an_icmp_error() {
    let mut event_loop = EventLoop::new().unwrap();
    let runtime = punctual_quinn::runtime(event_loop.handle());
    let (server_config, client_config) = configs();
    let (ours, theirs) = refused_pair();
    let (our_address, their_address) = (ours.local_addr().unwrap(), theirs.local_addr().unwrap());
    ours.send(b"refused").unwrap();
    let client = Endpoint::new(EndpointConfig::default(), None, ours, runtime.clone()).unwrap();

    let connected = event_loop.block_on(task::timeout(PATIENCE, async {
        // The endpoint's first receive finds the error.
        task::yield_now().await;
        theirs.connect(our_address).unwrap();
        let server = Endpoint::new(EndpointConfig::default(), Some(server_config), theirs, runtime);
        let server = server.unwrap();
        let connecting = client.connect_with(client_config, their_address, "localhost").unwrap();
        zip(connecting, async { server.accept().await.unwrap().await }).await
    }));

    let (client, server) = connected.unwrap().unwrap();
    assert!(client.is_ok() && server.is_ok(), "{client:?}, {server:?}");
}

#[test]
fn no_error_of_a_send_or_a_receive_reaches_quinn_or_hides_a_datagram() {
    let mut event_loop = EventLoop::new().unwrap();
    let (ours, theirs) = refused_pair();
    let (our_address, destination) = (ours.local_addr().unwrap(), theirs.local_addr().unwrap());
    let socket = punctual_quinn::runtime(event_loop.handle()).wrap_udp_socket(ours).unwrap();
    // The first is too large. The second is refused, which the third finds out, and the last is refused.
    for contents in [&[0; 70_000][..], b"1", b"2", b"3"] {
        let transmit =
            Transmit { destination, ecn: None, contents, segment_size: None, src_ip: None };
        socket.try_send(&transmit).unwrap();
    }
    theirs.connect(our_address).unwrap();
    theirs.send(b"behind the error").unwrap();

    let mut buffer = [0; 64];
    let mut metas = [RecvMeta::default()];
    let receive =
        poll_fn(|task| socket.poll_recv(task, &mut [IoSliceMut::new(&mut buffer)], &mut metas));
    let count = event_loop.block_on(task::timeout(PATIENCE, receive)).unwrap().unwrap();

    assert_eq!(count.unwrap(), 1);
    assert_eq!(&buffer[..metas[0].len], b"behind the error");
}
