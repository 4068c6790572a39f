//! Our client, against a tokio-rustls server.

use std::sync::Arc;

use punctual::Pool;
use punctual::net::{CloseReason, TcpClient};
use punctual_rustls::TlsClient;
use rustls::{CertificateError, ServerConfig};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::rig::*;

/// Our side echoes.
async fn be_called_by(pool: &Pool, tls: &TlsClient) -> (TcpStream, Events) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (tls, (events, echo)) = (tls.clone(), Events::of_echo(None));
    let client = TcpClient::to_addresses(listener.local_addr()).filter(move || tls.connect());
    pool.pick().call(move |cx| _ = client.connect(cx, move || echo.clone())).unwrap();
    (listener.accept().await.unwrap().0, events)
}

fn acceptor(setup: Setup, change: impl FnOnce(&mut ServerConfig)) -> TlsAcceptor {
    let mut config = setup.server();
    change(&mut config);
    Arc::new(config).into()
}

#[test]
fn a_client_negotiates_resumes_and_ends_cleanly() {
    for setup in SETUPS {
        // The small records spread the tickets, which follow the handshake, over several.
        let acceptor = acceptor(setup, |it| {
            (it.alpn_protocols, it.max_fragment_size) = (vec![b"game".into()], Some(32))
        });
        let (pool, mut config) = (pool(), setup.client());
        config.alpn_protocols = vec![b"game".into()];
        let tls = TlsClient::new(config, "localhost").unwrap();
        for is_resumed in [false, true] {
            let events = block_on(async {
                let (socket, events) = be_called_by(&pool, &tls).await;
                let (mut stream, mut echoed) = (acceptor.accept(socket).await.unwrap(), Vec::new());
                assert_eq!(stream.get_ref().1.server_name(), Some("localhost"));
                stream.write_all(&pattern(9_000)).await.and(stream.shutdown().await).unwrap();
                stream.read_to_end(&mut echoed).await.unwrap();
                assert!(echoed == pattern(9_000));
                events
            });
            let agreed = events.secured();
            assert_eq!((agreed.protocol, agreed.is_resumed), (Some(b"game".into()), is_resumed));
            assert_eq!(agreed.certificates.len(), 1);
            events.ended_cleanly();
        }
    }
}

#[test]
fn a_certificate_for_another_name_fails_the_connect() {
    let (pool, tls) = (pool(), TlsClient::new(USUAL.client(), "elsewhere.test").unwrap());
    let events = block_on(async {
        let (socket, events) = be_called_by(&pool, &tls).await;
        let refusal = acceptor(USUAL, |_| ()).accept(socket).await.unwrap_err();
        assert!(refusal.to_string().contains("BadCertificate"), "{refusal}");
        events
    });
    let CloseReason::ConnectFailed(error) = events.closed() else { panic!() };
    assert!(matches!(
        error.downcast(),
        Ok(rustls::Error::InvalidCertificate(CertificateError::NotValidForNameContext { .. }))
    ));
}
