//! What a look-up is told, and what comes of each of its answers.

use std::io::{self, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use punctual::net::{CloseReason, TcpClient, TcpServer};
use punctual::sim::Simulation;
use punctual_rustls::{LookUps, TlsClient, TlsServer};
use rustls::client::{ClientSessionMemoryCache, ClientSessionStore, Resumption};
use rustls::crypto::aws_lc_rs;
use rustls::{
    AlertDescription, ClientConfig, ClientConnection, HandshakeKind, ServerConfig, StreamOwned,
};

use crate::rig::*;

pub(crate) fn config_for(setup: Setup, name: &str) -> ServerConfig {
    let (chain, key) = identity(name);
    setup.server_builder().with_no_client_auth().with_single_cert(chain, key).unwrap()
}

pub(crate) fn peer_for(rig: &Rig, config: impl Into<Arc<ClientConfig>>, name: &str) -> Peer {
    let name = name.to_owned().try_into().unwrap();
    StreamOwned::new(ClientConnection::new(config.into(), name).unwrap(), rig.socket())
}

#[track_caller]
pub(crate) fn alert_for(mut peer: Peer) -> AlertDescription {
    match echo(&mut peer, b"x").unwrap_err().downcast() {
        Ok(rustls::Error::AlertReceived(alert)) => alert,
        other => panic!("{other:?}"),
    }
}

#[test]
fn each_client_gets_the_configuration_for_its_name_and_protocols() {
    for setup in SETUPS {
        let tls = TlsServer::with_look_up(move |hello| {
            let mut config = config_for(setup, hello.server_name().unwrap());
            config.alpn_protocols.extend(hello.alpn().unwrap().last().map(Vec::from));
            Ok(Some(config.into()))
        });
        let rig = Rig::with(listen(), tls);
        for (name, protocol) in [("one.test", "game"), ("Two.Test", "chat")] {
            let mut config = setup.client();
            config.alpn_protocols = vec![b"other".into(), protocol.into()];
            let mut peer = peer_for(&rig, config, name);
            echo(&mut peer, b"x").unwrap();
            part(peer);

            let agreed = rig.events.secured();
            assert_eq!(agreed.name, Some(name.to_lowercase()));
            assert_eq!(agreed.protocol, Some(protocol.into()));
            assert_eq!(agreed.version, Some(setup.version.version));
            rig.events.ended_cleanly();
        }
    }
}

#[test]
fn a_refusal_or_a_failure_gives_an_alert_and_the_cause() {
    let tls = TlsServer::with_look_up(|hello| match hello.server_name() {
        Some("broken.test") => Err(io::Error::new(ErrorKind::BrokenPipe, "the database is down")),
        _ => Ok(None),
    });
    let rig = Rig::with(listen(), tls);
    let cases = [
        ("unknown.test", AlertDescription::UnrecognisedName, ErrorKind::NotFound, "unknown.test"),
        // A client sends no name for an address.
        ("127.0.0.1", AlertDescription::UnrecognisedName, ErrorKind::NotFound, "no server name"),
        ("broken.test", AlertDescription::InternalError, ErrorKind::BrokenPipe, "is down"),
    ];
    for setup in SETUPS {
        for (name, alert, kind, cause) in cases {
            assert_eq!(alert_for(peer_for(&rig, setup.client(), name)), alert);
            let error = rig.events.failed_handshake();
            assert!(error.kind() == kind && error.to_string().contains(cause), "{error}");
        }
    }
}

#[test]
fn a_client_that_gives_no_name_can_be_served() {
    let tls = TlsServer::with_look_up(|hello| {
        Ok(hello.server_name().is_none().then(|| USUAL.server().into()))
    });
    let rig = Rig::with(listen(), tls);
    let mut config = USUAL.client();
    config.enable_sni = false;
    echo(&mut rig.peer(config), b"x").unwrap();
    assert_eq!(rig.events.secured().name, None);
}

#[test]
fn a_panic_closes_only_its_connection_and_gives_back_its_place() {
    let tls = TlsServer::with_look_up(|hello| {
        assert_eq!(hello.server_name(), Some("localhost"), "this panic is expected");
        Ok(Some(USUAL.server().into()))
    });
    let rig = Rig::with(listen(), tls.look_ups(LookUps::new(1, 0).unwrap()));
    let mut earlier = rig.peer(USUAL.client());
    echo(&mut earlier, b"x").unwrap();
    rig.events.secured();

    echo(&mut peer_for(&rig, USUAL.client(), "panic.test"), b"x").unwrap_err();
    assert!(matches!(rig.events.closed(), CloseReason::Panicked));
    echo(&mut earlier, b"x").unwrap();
    echo(&mut rig.peer(USUAL.client()), b"x").unwrap();
}

#[test]
fn a_retried_hello_is_not_looked_up_again() {
    // The client supports this group, but its first hello has no key share for it.
    let mut provider = aws_lc_rs::default_provider();
    provider.kx_groups = vec![aws_lc_rs::kx_group::SECP256R1];
    let builder = ServerConfig::builder_with_provider(provider.into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let (chain, key) = identity("localhost");
    let config = Arc::new(builder.with_single_cert(chain, key).unwrap());
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&calls);
    let tls = TlsServer::with_look_up(move |_| {
        counted.fetch_add(1, Relaxed);
        Ok(Some(Arc::clone(&config)))
    });
    let rig = Rig::with(listen(), tls);

    let mut peer = rig.peer(USUAL.client());
    echo(&mut peer, b"x").unwrap();
    assert_eq!(peer.conn.handshake_kind(), Some(HandshakeKind::FullWithHelloRetryRequest));
    assert_eq!(rig.events.secured().name.as_deref(), Some("localhost"));
    assert_eq!(calls.load(Relaxed), 1);
}

#[test]
fn a_session_resumes_only_while_its_name_is_still_served() {
    for setup in SETUPS {
        let config = Arc::new(setup.server());
        let is_served = Arc::new(AtomicBool::new(true));
        let serves = Arc::clone(&is_served);
        let tls =
            TlsServer::with_look_up(move |_| Ok(serves.load(Relaxed).then(|| Arc::clone(&config))));
        let rig = Rig::with(listen(), tls);
        let client = Arc::new(setup.client());
        for is_resumed in [false, true] {
            let mut peer = rig.peer(Arc::clone(&client));
            echo(&mut peer, b"x").unwrap();
            part(peer);
            assert_eq!(rig.events.secured().is_resumed, is_resumed);
            rig.events.ended_cleanly();
        }

        is_served.store(false, Relaxed);
        assert_eq!(alert_for(rig.peer(client)), AlertDescription::UnrecognisedName);
    }
}

#[test]
fn a_ticket_for_one_name_is_no_use_for_another() {
    let storage = USUAL.server().session_storage;
    let tls = TlsServer::with_look_up(move |hello| {
        let Some(name) = hello.server_name().filter(|&name| name != "refused.test") else {
            return Ok(None);
        };
        let mut config = config_for(USUAL, name);
        config.session_storage = Arc::clone(&storage);
        Ok(Some(config.into()))
    });
    let rig = Rig::with(listen(), tls);
    let tickets = Arc::new(ClientSessionMemoryCache::new(256));
    let mut client = USUAL.client();
    client.resumption = Resumption::store(tickets.clone());
    let client = Arc::new(client);
    let with_first_ticket = |name: &'static str| {
        let mut first = peer_for(&rig, Arc::clone(&client), "first.test");
        echo(&mut first, b"x").unwrap();
        part(first);
        rig.events.secured();
        rig.events.ended_cleanly();
        let ticket = tickets.take_tls13_ticket(&"first.test".try_into().unwrap()).unwrap();
        tickets.insert_tls13_ticket(name.try_into().unwrap(), ticket);
        peer_for(&rig, Arc::clone(&client), name)
    };

    for (name, is_resumed) in [("first.test", true), ("second.test", false)] {
        let mut peer = with_first_ticket(name);
        echo(&mut peer, b"x").unwrap();
        part(peer);
        assert_eq!(rig.events.secured().is_resumed, is_resumed);
        rig.events.ended_cleanly();
    }
    assert_eq!(alert_for(with_first_ticket("refused.test")), AlertDescription::UnrecognisedName);
}

#[test]
fn early_data_behind_the_hello_is_delivered() {
    let mut config = USUAL.server();
    config.max_early_data_size = 99;
    let config = Arc::new(config);
    let rig = Rig::with(listen(), TlsServer::with_look_up(move |_| Ok(Some(Arc::clone(&config)))));
    let mut client = USUAL.client();
    client.enable_early_data = true;
    let client = Arc::new(client);
    echo(&mut rig.peer(Arc::clone(&client)), b"for a ticket").unwrap();

    let mut peer = rig.peer(client);
    let mut reply = [0; 5];
    peer.conn.early_data().unwrap().write_all(b"early").unwrap();
    peer.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"early");
}

#[test]
fn a_fixed_configuration_replaces_a_look_up() {
    let tls = TlsServer::with_look_up(|_| Ok(None));
    let rig = Rig::with(listen(), tls.clone());
    assert_eq!(alert_for(rig.peer(USUAL.client())), AlertDescription::UnrecognisedName);
    tls.set_config(USUAL.server());
    echo(&mut rig.peer(USUAL.client()), b"x").unwrap();
}

#[test]
fn look_ups_work_in_a_simulation() {
    for seed in 0..10 {
        let (sender, asked) = mpsc::channel();
        let tls = TlsServer::with_look_up(move |hello| {
            sender.send(std::thread::current().id()).unwrap();
            Ok((hello.server_name() == Some("localhost")).then(|| USUAL.server().into()))
        });
        let mut sim = Simulation::new(seed);
        let (events, session) = Events::of_echo(None);
        let serve = move |cx: &mut _| {
            let (tls, session) = (tls.clone(), session.clone());
            let listener = TcpServer::bind("0.0.0.0:443")?.filter(move || tls.accept());
            listener.serve_local(cx, move || session.clone())
        };
        sim.host("server").start(serve).unwrap();
        let mut visit = |name: &str| {
            let tls = TlsClient::new(USUAL.client(), name).unwrap();
            let client = TcpClient::to("server:443").filter(move || tls.connect());
            let connect =
                move |cx: &mut _| Ok(client.clone().connect(cx, || Events::of_echo(None).1));
            sim.host(format!("client-of-{name}")).start(connect).unwrap();
            sim.run_for(Duration::from_secs(1)).unwrap();
        };

        visit("localhost");
        assert_eq!(events.secured().name.as_deref(), Some("localhost"));
        visit("unknown");
        assert_eq!(events.failed_handshake().kind(), ErrorKind::NotFound);
        assert_eq!(asked.try_iter().collect::<Vec<_>>(), [std::thread::current().id(); 2]);
    }
}
