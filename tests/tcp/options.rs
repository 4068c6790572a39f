//! Each option takes effect or is refused, and what the defaults are.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use punctual::net::{TcpClient, TcpClientBuilder};

use crate::common::*;
use crate::probe::*;

#[track_caller]
fn assert_refused_once(client: TcpClientBuilder, kind: ErrorKind) {
    let mut event_loop = virtual_loop();
    let probe = Probe::new();
    let client = client.connect(&mut event_loop, probe.maker());
    client.on_done(&mut event_loop, probe.events.record("done".to_owned()));
    run_for(&mut event_loop, 10 * SECOND);
    assert_eq!(probe.events.entries(), [format!("close ConnectFailed {kind:?}"), "done".into()]);
}

#[test]
fn a_client_that_could_never_work_says_so_once_and_makes_no_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    for client in [
        TcpClient::to(address).water_marks(2, 1),
        TcpClient::to(address).keepalive(Duration::MAX).keepalive_probes(SECOND, 1),
        TcpClient::to("no port here"),
        TcpClient::to_addresses([address; 0]),
    ] {
        assert_refused_once(client.reconnect(SECOND, SECOND), ErrorKind::InvalidInput);
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn an_adopted_stream_refuses_a_hook_that_would_never_run() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpClient::adopt(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
    assert_refused_once(client.before_connect(|_, _| Ok(())), ErrorKind::InvalidInput);
}

#[cfg(unix)]
#[test]
fn a_unix_socket_refuses_what_only_tcp_can_do() {
    use punctual::net::{Address, TcpServer};

    let path = std::env::temp_dir().join(format!("punctual-options-{}.sock", std::process::id()));
    let mut event_loop = virtual_loop();
    let server = || TcpServer::bind_unix(&path).unwrap();
    let error = server().keepalive(SECOND).serve_local(&mut event_loop, Probe::new).unwrap_err();
    assert_eq!(error.to_string(), "`keepalive` is for TCP, and this is a Unix socket");
    let harmless = server().nodelay(true).keepalive(Duration::MAX);
    harmless.serve_local(&mut event_loop, Probe::new).unwrap();

    let client = || TcpClient::to(Address::Unix(Some(path.clone()))).reconnect(SECOND, SECOND);
    assert_refused_once(client().nodelay(false), ErrorKind::Unsupported);
    assert_refused_once(client().unsent_limit(1 << 20), ErrorKind::Unsupported);
    assert_refused_once(client().keepalive_probes(SECOND, 1), ErrorKind::Unsupported);
    assert_refused_once(TcpClient::adopt_unix(pair().0).keepalive(SECOND), ErrorKind::Unsupported);
    let unnamed = TcpClient::adopt_unix(pair().0);
    assert_refused_once(unnamed.reconnect(SECOND, SECOND), ErrorKind::InvalidInput);
}

#[cfg(target_os = "linux")]
mod unsent_limit {
    use punctual::net::{TcpServer, TcpServerBuilder};
    use socket2::SockRef;

    use super::*;

    const DEFAULT: u32 = 128 << 10;

    fn of_server(server: TcpServerBuilder) -> u32 {
        Rig::new(server, Probe::new())
            .conn(|conn| SockRef::from(&conn.socket().unwrap()).tcp_notsent_lowat().unwrap())
    }

    #[test]
    fn it_is_the_default_unless_the_user_has_chosen_otherwise() {
        let own = || {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            SockRef::from(&listener).set_tcp_notsent_lowat(99_000).unwrap();
            TcpServer::adopt(listener)
        };
        assert_eq!(of_server(listen()), DEFAULT);
        assert_eq!(of_server(listen().unsent_limit(5_000)), 5_000);
        assert_eq!(of_server(own()), 99_000);
        assert_eq!(of_server(own().unsent_limit(usize::MAX)), i32::MAX as u32);
    }

    #[cfg(feature = "task")]
    #[test]
    fn futures_have_it_too() {
        use punctual::task;

        let streams = async {
            let listener = task::TcpListener::bind("127.0.0.1:0")?;
            let client = task::TcpStream::connect(listener.local_addr()?).await?;
            std::io::Result::Ok([client, listener.accept().await?.0])
        };
        let streams = real_loop().block_on(task::timeout(PATIENCE, streams));
        for stream in streams.unwrap().unwrap().unwrap() {
            assert_eq!(SockRef::from(stream.get_ref()).tcp_notsent_lowat().unwrap(), DEFAULT);
        }
    }

    #[test]
    fn a_stalled_peer_holds_little_in_the_kernel_and_still_gets_everything() {
        let mut rig = Rig::new(listen(), Probe::new());
        SockRef::from(&rig.peer).set_recv_buffer_size(64 << 10).unwrap();
        let bytes = pattern(LOTS);
        for item in bytes.chunks(1_316) {
            assert!(rig.conn(|conn| conn.send(item)));
        }
        run_for(&mut rig.event_loop, 20 * MS);
        assert!(rig.conn(|conn| conn.bytes_sent()) <= 512 << 10);
        assert!(rig.peer_reads(LOTS) == bytes);
    }
}

#[cfg(target_os = "linux")]
mod keep_alive {
    use std::os::fd::AsFd;

    use punctual::net::{TcpServer, TcpServerBuilder};
    use socket2::{SockRef, TcpKeepalive};

    use super::*;

    const DEFAULT: Option<u64> = Some(240);
    const OWN: Option<u64> = Some(1_020);

    fn set_own(socket: &impl AsFd) {
        let own = TcpKeepalive::new().with_time(1_000 * SECOND).with_interval(10 * SECOND);
        SockRef::from(socket).set_tcp_keepalive(&own.with_retries(2)).unwrap();
    }

    fn seconds_to_give_up(socket: &impl AsFd) -> Option<u64> {
        let socket = SockRef::from(socket);
        let probing =
            socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        let time = socket.tcp_keepalive_time().unwrap() + probing;
        socket.keepalive().unwrap().then_some(time.as_secs())
    }

    fn of_server(server: TcpServerBuilder) -> Option<u64> {
        Rig::new(server, Probe::new()).conn(|conn| seconds_to_give_up(&conn.socket().unwrap()))
    }

    fn of_client(client: TcpClientBuilder) -> Option<u64> {
        let mut event_loop = real_loop();
        let probe = Probe::new();
        client.connect(&mut event_loop, probe.maker());
        run_until(&mut event_loop, || probe.count("open") == 1);
        let id = probe.ids.entries()[0];
        id.with(&mut event_loop, |conn| seconds_to_give_up(&conn.socket().unwrap())).unwrap()
    }

    #[test]
    fn it_is_on_for_servers_unless_the_user_has_chosen_otherwise() {
        let own = || {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            set_own(&listener);
            TcpServer::adopt(listener)
        };
        assert_eq!(of_server(listen()), DEFAULT);
        assert_eq!(of_server(listen().keepalive(10 * SECOND)), Some(130));
        assert_eq!(of_server(listen().keepalive_probes(SECOND, 3)), Some(123));
        assert_eq!(of_server(own()), OWN);
        assert_eq!(of_server(own().keepalive(Duration::MAX)), None);
    }

    #[test]
    fn it_is_on_for_clients_unless_the_user_has_chosen_otherwise() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let [plain, own] = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        set_own(&own);
        assert_eq!(of_client(TcpClient::to(address)), DEFAULT);
        assert_eq!(of_client(TcpClient::to(address).keepalive(Duration::MAX)), None);
        assert_eq!(of_client(TcpClient::adopt(plain)), DEFAULT);
        assert_eq!(of_client(TcpClient::adopt(own)), OWN);
    }

    #[cfg(feature = "task")]
    #[test]
    fn it_is_on_for_futures_unless_the_user_has_chosen_otherwise() {
        use punctual::task;

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let [plain, own] = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        set_own(&own);
        let listener = task::TcpListener::try_from(listener).unwrap();
        let streams = async {
            let mut streams = vec![own.try_into()?, plain.try_into()?];
            streams.push(task::TcpStream::connect(address).await?);
            // Two of these were waiting before the listener had its options.
            for _ in 0..3 {
                streams.push(listener.accept().await?.0);
            }
            std::io::Result::Ok(streams)
        };
        let streams = real_loop().block_on(task::timeout(PATIENCE, streams));
        let streams = streams.unwrap().unwrap().unwrap();
        let times: Vec<_> = streams.iter().map(|it| seconds_to_give_up(it.get_ref())).collect();
        assert_eq!(times, [OWN, DEFAULT, DEFAULT, DEFAULT, DEFAULT, DEFAULT]);
    }
}
