//! What a server negotiates, and how its handshakes fail.

use std::io::{ErrorKind, Read, Write};
use std::sync::{Arc, Mutex, mpsc};

use punctual_rustls::{Handshakes, TlsServer};
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;

use crate::rig::*;

#[test]
fn the_session_reads_the_name_the_protocol_and_the_clients_certificate() {
    for setup in SETUPS {
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots(), (setup.provider)().into());
        let verifier = verifier.build().unwrap();
        let ((chain, key), (certificates, client_key)) =
            (identity("localhost"), identity("player"));
        let builder = setup.server_builder().with_client_cert_verifier(verifier);
        let mut config = builder.with_single_cert(chain, key).unwrap();
        config.alpn_protocols = vec![b"game".into()];
        let rig = Rig::new(config);

        let builder = setup.client_builder();
        let mut config = builder.with_client_auth_cert(certificates.clone(), client_key).unwrap();
        config.alpn_protocols = vec![b"other".into(), b"game".into()];
        let config = Arc::new(config);
        for is_resumed in [false, true] {
            let mut peer = rig.peer(Arc::clone(&config));
            echo(&mut peer, b"x").unwrap();
            part(peer);
            let (name, protocol) = (Some("localhost".into()), Some(b"game".into()));
            let (version, certificates) = (Some(setup.version.version), certificates.clone());
            assert_eq!(
                rig.events.secured(),
                Agreed { name, protocol, version, certificates, is_resumed }
            );
            rig.events.ended_cleanly();
        }

        let refusal = echo(&mut rig.peer(setup.client()), b"x").unwrap_err();
        assert!(refusal.to_string().contains("CertificateRequired"), "{refusal}");
        let cause = rig.events.failed_handshake().downcast::<rustls::Error>();
        assert_eq!(cause.unwrap(), rustls::Error::NoCertificatesPresented);
    }
}

#[test]
fn early_data_is_delivered_after_the_handshake() {
    let (mut server, mut config) = (USUAL.server(), USUAL.client());
    (server.max_early_data_size, config.enable_early_data) = (99, true);
    let (rig, config) = (Rig::new(server), Arc::new(config));
    echo(&mut rig.peer(Arc::clone(&config)), b"for a ticket").unwrap();

    let (mut peer, mut reply) = (rig.peer(config), [0; 5]);
    peer.conn.early_data().unwrap().write_all(b"early").unwrap();
    peer.read_exact(&mut reply).unwrap();
    assert_eq!((&reply, peer.conn.is_early_data_accepted()), (b"early", true));
}

#[test]
fn a_certificate_is_replaced_for_new_connections_only() {
    let tls = TlsServer::new(USUAL.server());
    let rig = Rig::with(listen(), tls.clone());
    let mut old = rig.peer(USUAL.client());
    echo(&mut old, b"before").unwrap();

    let (chain, key) = identity("localhost");
    let builder = USUAL.server_builder().with_no_client_auth();
    tls.set_config(builder.with_single_cert(chain.clone(), key).unwrap());
    let mut new = rig.peer(USUAL.client());
    echo(&mut new, b"new").and(echo(&mut old, b"after")).unwrap();
    assert_eq!(new.conn.peer_certificates().unwrap(), chain);
}

#[test]
fn plain_http_and_other_rubbish_are_refused_with_the_cause() {
    let rig = Rig::new(USUAL.server());
    let inputs: [(&[u8], &str); 3] = [
        (b"GET / HTTP/1.1\r\n\r\n", "\"GET \", which is not TLS"),
        (b"\x16\x03\x01\xff\xff", "excess record size"),
        (b"\x16\x03\x01\x00\x05\x01\x00\x00\x01x", "corrupt message"),
    ];
    for (input, cause) in inputs {
        let mut socket = rig.socket();
        socket.write_all(input).and(socket.read_to_end(&mut Vec::new())).unwrap();
        let error = rig.events.failed_handshake();
        assert!(
            error.kind() == ErrorKind::InvalidData && error.to_string().contains(cause),
            "{error}"
        );
    }
}

/// Holds up each handshake where it would sign, until it is let go.
#[derive(Debug)]
struct Gate {
    inner: Arc<dyn ResolvesServerCert>,
    entered: mpsc::Sender<()>,
    released: Mutex<mpsc::Receiver<()>>,
}

impl ResolvesServerCert for Gate {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        _ = self.entered.send(());
        _ = self.released.lock().unwrap().recv_timeout(PATIENCE);
        self.inner.resolve(hello)
    }
}

#[test]
fn handshakes_run_off_the_loop_and_only_new_ones_are_refused_past_the_limit() {
    let ((entered, has_entered), (release, released)) = (mpsc::channel(), mpsc::channel());
    let mut config = USUAL.server();
    config.cert_resolver =
        Arc::new(Gate { inner: config.cert_resolver, entered, released: released.into() });
    let rig =
        Rig::with(listen(), TlsServer::new(config).handshakes(Handshakes::new(1, 0).unwrap()));
    let begin = || {
        let mut peer = rig.peer(USUAL.client());
        peer.sock.write_all(&flight(&mut peer.conn)).unwrap();
        peer
    };

    release.send(()).unwrap();
    let mut answered = begin();
    answered.sock.peek(&mut [0]).unwrap();
    let mut held_up = begin();
    (0..2).for_each(|_| has_entered.recv_timeout(PATIENCE).unwrap());
    answered.conn.complete_io(&mut answered.sock).unwrap();

    assert!(echo(&mut begin(), b"refused").is_err());
    assert_eq!(rig.events.failed_handshake().kind(), ErrorKind::WouldBlock);
    drop(release);
    echo(&mut answered, b"x").and(echo(&mut held_up, b"x")).and(echo(&mut begin(), b"x")).unwrap();
}

#[test]
fn a_handshake_survives_as_much_declined_early_data_as_was_allowed() {
    for setup in SETUPS.into_iter().filter(|it| it.version == &rustls::version::TLS13) {
        for (count, len) in [(20, 100), (4, 1_200), (150, 1_000)] {
            let forgetful = || {
                let mut config = setup.server();
                config.max_early_data_size = (count * (len + 100)) as u32;
                config
            };
            let tls = TlsServer::new(forgetful());
            let rig = Rig::with(listen(), tls.clone());
            let mut config = setup.client();
            config.enable_early_data = true;
            let config = Arc::new(config);
            echo(&mut rig.peer(Arc::clone(&config)), b"for a ticket").unwrap();

            tls.set_config(forgetful());
            let mut peer = rig.peer(config);
            peer.conn.set_buffer_limit(None);
            for _ in 0..count {
                peer.conn.early_data().unwrap().write_all(&vec![0; len]).unwrap();
            }
            echo(&mut peer, b"late").unwrap();
            assert!(!peer.conn.is_early_data_accepted());
        }
    }
}

#[test]
fn a_bad_record_header_is_answered_with_an_alert() {
    let rig = Rig::new(USUAL.server());
    for header in [[23, 3, 3, 0x50, 0], [99, 3, 3, 0, 1]] {
        let mut peer = rig.peer(USUAL.client());
        echo(&mut peer, b"x").unwrap();
        peer.sock.write_all(&header).unwrap();
        let error = peer.read(&mut [0]).unwrap_err();
        assert!(matches!(error.downcast(), Ok(rustls::Error::AlertReceived(_))));

        let mut socket = rig.socket();
        let mut answer = Vec::new();
        socket.write_all(&header).unwrap();
        socket.read_to_end(&mut answer).unwrap();
        assert_eq!(answer.first(), Some(&21), "the first record is no alert");
    }
}

#[test]
fn the_name_is_read_from_a_hello_that_is_spread_over_records() {
    let rig = Rig::new(USUAL.server());
    let mut config = USUAL.client();
    config.max_fragment_size = Some(64);
    echo(&mut rig.peer(config), b"x").unwrap();
    assert_eq!(rig.events.secured().name.as_deref(), Some("localhost"));
}
