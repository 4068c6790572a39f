//! Both ends against tokio-tungstenite, on real sockets, with and without TLS.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use punctual::Pool;
use punctual::net::{TcpClient, TcpServer};
use punctual_rustls::{Tls, TlsClient, TlsServer};
use punctual_websocket::{CloseCode, Message, WsClient, WsServer};
use rustls::version::{TLS12, TLS13};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use tokio_tungstenite::{accept_async, client_async};
use tungstenite::Message as Theirs;

use crate::configs;
use crate::probe::Probe;
use crate::wire::pattern;

const PATIENCE: Duration = Duration::from_secs(120);
const LENGTHS: [usize; 5] = [0, 125, 126, 65_536, 1 << 20];

trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<S: AsyncRead + AsyncWrite + Unpin> Stream for S {}

async fn in_time<T>(test: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, test).await.expect("it took too long")
}

async fn reason_of(probe: &Probe) -> String {
    loop {
        match probe.reason() {
            Some(reason) => return reason,
            None => tokio::time::sleep(Duration::from_millis(2)).await,
        }
    }
}

#[tokio::test]
async fn a_server_echoes_their_client() {
    for version in [None, Some(&TLS12), Some(&TLS13)] {
        let pool = Pool::new(2).unwrap();
        let probe = Probe::echo().open(move |ws, _| {
            assert_eq!(ws.connection().filter::<Tls>().is_some(), version.is_some());
        });
        let mut builder = TcpServer::bind("127.0.0.1:0").unwrap();
        if version.is_some() {
            let tls = TlsServer::new(configs::server());
            builder = builder.filter(move || tls.accept());
        }
        let session = probe.clone();
        let server = builder.serve(&pool, move || WsServer::new().accept(session.clone())).unwrap();

        in_time(async {
            let socket = TcpStream::connect(server.local_addr().to_string()).await.unwrap();
            let stream: Box<dyn Stream> = match version.map(configs::client) {
                None => Box::new(socket),
                Some(config) => {
                    let connector = TlsConnector::from(Arc::new(config));
                    Box::new(connector.connect("server".try_into().unwrap(), socket).await.unwrap())
                }
            };
            let (mut ws, _) = client_async("ws://server/", stream).await.unwrap();
            for len in LENGTHS {
                for sent in [Theirs::binary(pattern(len)), Theirs::text("é".repeat(len / 2))] {
                    ws.send(sent.clone()).await.unwrap();
                    assert!(ws.next().await.unwrap().unwrap() == sent);
                }
            }
            ws.send(Theirs::Ping("there?".into())).await.unwrap();
            assert_eq!(ws.next().await.unwrap().unwrap(), Theirs::Pong("there?".into()));
            ws.close(None).await.unwrap();
            assert_eq!(ws.next().await.unwrap().unwrap(), Theirs::Close(None));
            assert!(ws.next().await.is_none());
            assert_eq!(reason_of(&probe).await, "closed by the peer");
        })
        .await;
    }
}

#[tokio::test]
async fn a_client_is_echoed_by_their_server() {
    for version in [None, Some(&TLS12), Some(&TLS13)] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut builder = TcpClient::to(listener.local_addr().unwrap());
        if let Some(version) = version {
            let tls = TlsClient::new(configs::client(version), "server").unwrap();
            builder = builder.filter(move || tls.connect());
        }
        let mut messages = LENGTHS.map(|len| Message::binary(pattern(len))).to_vec();
        messages.push(Message::text("last"));
        let sent = messages.clone();
        let probe = Probe::new().open(move |ws, _| sent.iter().for_each(|it| assert!(ws.send(it))));
        let probe = probe.message(|ws, message| {
            if message.is_text() {
                ws.close(CloseCode::NORMAL, "");
            }
        });
        let (pool, session) = (Pool::new(1).unwrap(), probe.clone());
        let settings = WsClient::new("server", "/").unwrap().upgrade_timeout(PATIENCE);
        let make = move || settings.clone().close_timeout(PATIENCE).connect(session.clone());
        pool.pick().call(|cx| _ = builder.connect(cx, make)).unwrap();

        in_time(async {
            let (socket, _) = listener.accept().await.unwrap();
            let stream: Box<dyn Stream> = match version {
                None => Box::new(socket),
                Some(_) => {
                    let acceptor = TlsAcceptor::from(Arc::new(configs::server()));
                    Box::new(acceptor.accept(socket).await.unwrap())
                }
            };
            let mut ws = accept_async(stream).await.unwrap();
            while let Some(message) = ws.next().await.transpose().unwrap() {
                if !message.is_close() {
                    ws.send(message).await.unwrap();
                }
            }
            drop(ws);
            assert_eq!(reason_of(&probe).await, "closed by this side, with code 1000");
            assert!(probe.messages() == messages);
        })
        .await;
    }
}

#[tokio::test]
async fn a_close_that_races_other_threads_comes_after_all_that_they_had_accepted() {
    const THREADS: usize = 2;
    const MOST: usize = 20_000;
    let pool = Pool::new(1).unwrap();
    let probe = Probe::new().message(|ws, message| match message.as_text() {
        Some("close") => ws.close(CloseCode::NORMAL, ""),
        _ => assert!(ws.send(message)),
    });
    let (probe, sender) = probe.with_sender();
    let make = move || WsServer::new().close_timeout(PATIENCE).accept(probe.clone());
    let server = TcpServer::bind("127.0.0.1:0").unwrap().serve(&pool, make).unwrap();

    in_time(async {
        let socket = TcpStream::connect(server.local_addr().to_string()).await.unwrap();
        let (mut ws, _) = client_async("ws://server/", socket).await.unwrap();
        ws.send(Theirs::text("open?")).await.unwrap();
        ws.next().await.unwrap().unwrap();
        let start = Arc::new(Barrier::new(THREADS + 1));
        let threads = [(); THREADS].map(|()| {
            let (sender, start) = (sender(), Arc::clone(&start));
            thread::spawn(move || {
                start.wait();
                (0..MOST).take_while(|_| sender.send(&Message::text("mail")).is_ok()).count()
            })
        });
        start.wait();
        ws.send(Theirs::text("close")).await.unwrap();
        let mut received = 0;
        while !ws.next().await.unwrap().unwrap().is_close() {
            received += 1;
        }
        assert!(ws.next().await.is_none());
        assert_eq!(threads.map(|it| it.join().unwrap()).iter().sum::<usize>(), received);
    })
    .await;
}
