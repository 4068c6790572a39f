//! A client's half of the handshakes, its masking, and both ends together in a simulation.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::time::Duration;

use punctual::Pool;
use punctual::net::{TcpClient, TcpServer};
use punctual::sim::{Link, Simulation};
use punctual_rustls::{TlsClient, TlsServer};
use punctual_websocket::{CloseCode, Message, WsClient, WsServer};
use tungstenite::handshake::derive_accept_key;

use crate::configs;
use crate::probe::Probe;
use crate::rig::{MOMENT, Rig, SECOND};
use crate::wire::*;

fn client() -> WsClient {
    WsClient::new("peer:80", "/chat?a=b").unwrap()
}

/// The right response to `request`, with `extra` lines.
fn response_to(request: &str, extra: &str) -> String {
    let key = request.lines().find_map(|line| line.strip_prefix("Sec-WebSocket-Key: ")).unwrap();
    format!(
        "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
         Sec-WebSocket-Accept: {}\r\n{extra}\r\n",
        derive_accept_key(key.as_bytes())
    )
}

fn opened(probe: Probe) -> Rig {
    let mut rig = Rig::client(client(), probe);
    let response = response_to(&rig.take_head(), "");
    rig.send_raw(response);
    rig
}

#[test]
fn the_request_has_the_path_the_subprotocols_and_the_headers() {
    let settings = client().offer_protocol("v2").unwrap().offer_protocol("v1").unwrap();
    let probe = Probe::new().open(|_, upgrade| {
        assert_eq!((upgrade.path(), upgrade.protocol()), ("/chat", Some("v1")));
        assert_eq!(upgrade.headers()["server"], "peer");
    });
    let mut rig = Rig::client(settings.header("Origin", "https://peer").unwrap(), probe);
    let request = rig.take_head();
    assert!(request.starts_with("GET /chat?a=b HTTP/1.1\r\nHost: peer:80\r\n"), "{request}");
    assert!(request.ends_with("Sec-WebSocket-Protocol: v2, v1\r\norigin: https://peer\r\n\r\n"));

    let response = response_to(&request, "Sec-WebSocket-Protocol: v1\r\nServer: peer\r\n");
    rig.send_raw([response.as_bytes(), &text("early").unmasked()].concat());
    assert_eq!(rig.probe.messages(), [Message::text("early")]);
}

#[test]
fn text_that_would_change_the_request_is_refused() {
    for result in [
        WsClient::new("peer\r\nX: x", "/"),
        WsClient::new("ada@peer", "/"),
        WsClient::new("", "/"),
        WsClient::new("peer", "/ HTTP/1.1\r\nX: x"),
        WsClient::new("peer", "/a b"),
        WsClient::new("peer", "/#\r\n"),
        WsClient::new("peer", "chat"),
        client().offer_protocol("a, b"),
        client().offer_protocol(""),
        client().header("X\r\nY", "x"),
        client().header("X", "x\r\nY: y"),
        client().header("Sec-WebSocket-Extensions", "permessage-deflate"),
        client().header("HOST", "other"),
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn a_wrong_response_opens_nothing() {
    let long = format!("X: {}\r\nUpgrade:", "x".repeat(16 << 10));
    for (from, to, cause) in [
        ("101 Switching Protocols", "403 Forbidden", "refused: 403"),
        ("HTTP/1.1", "SSH-2.0", "not well-formed"),
        ("websocket", "h2c", "Upgrade: websocket"),
        ("Connection: Upgrade", "Connection: close", "Connection: Upgrade"),
        ("Accept: ", "Accept: A", "does not match"),
        ("Upgrade:", "Sec-WebSocket-Protocol: v1\r\nUpgrade:", "subprotocol"),
        ("Upgrade:", "Sec-WebSocket-Extensions: permessage-deflate\r\nUpgrade:", "extension"),
        ("Upgrade:", &long, "16 KiB"),
    ] {
        let mut rig = Rig::client(client(), Probe::new());
        let response = response_to(&rig.take_head(), "").replace(from, to);
        rig.send_raw(response);
        let [event] = rig.probe.events().try_into().unwrap();
        assert!(event.contains(cause) && rig.has_peer_ended(), "{event}");
    }
}

#[test]
fn a_server_that_does_not_respond_is_given_up() {
    let mut rig = Rig::client(client().upgrade_timeout(SECOND), Probe::new());
    rig.run(SECOND);
    assert_eq!(rig.probe.events(), ["close: the upgrade took too long"]);
}

#[test]
fn every_frame_has_a_key_of_its_own_however_it_was_sent() {
    let lens = || [0, 1, 126, 16_379, 70_000, 5].into_iter().cycle().take(30);
    let mut rig = opened(Probe::new().open(move |ws, _| {
        for len in lens() {
            ws.send(&Message::binary(pattern(len)));
        }
        ws.sender().send(&Message::text("mail")).unwrap();
    }));
    rig.send_raw(frame(PING, "ping").unmasked());
    let (frames, keys): (Vec<_>, HashSet<_>) = parse(&rig.take_bytes()).into_iter().unzip();
    let direct = lens().map(|len| frame(FINAL | BINARY, pattern(len)));
    assert!(frames.into_iter().eq(direct.chain([text("mail"), frame(PONG, "ping")])));
    assert!(keys.len() > 30 && keys.iter().all(|key| key.len() == 4));
}

#[test]
fn a_masked_frame_from_the_server_is_a_protocol_error() {
    let mut rig = opened(Probe::new());
    rig.send([text("masked")]);
    assert_eq!(parse(&rig.take_bytes())[0].0.close_code(), 1002);
    assert_eq!(rig.probe.reason().unwrap(), "the peer sent a masked frame");
}

#[test]
fn after_the_close_frames_a_client_gives_the_server_time_to_close_first() {
    let mut rig = opened(Probe::new());
    rig.send_raw(close(1000, "").unmasked());
    assert_eq!(parse(&rig.take_bytes())[0].0, close(1000, ""));
    rig.run(4 * SECOND);
    assert!(!rig.has_peer_ended());
    rig.run(SECOND + MOMENT);
    assert!(rig.has_peer_ended());
    assert!(rig.probe.reason().unwrap().starts_with("closed by the peer, with code 1000"));
}

/// Has messages echoed over TLS and a lossy link, by a session that moves after each. Returns the digest.
fn converse(seed: u64) -> u64 {
    let mut sim = Simulation::new(seed);
    sim.set_default_link(Link::default().jitter(Duration::from_millis(3)).loss(0.02));
    let serve = |_: &mut _| {
        let pool = Pool::new(2)?;
        let loops = pool.handles().to_vec();
        let echo = Probe::new().message(move |ws, message| {
            ws.send(message);
            ws.move_to::<Probe>(&loops[message.as_bytes().len() % 2]);
        });
        let tls = TlsServer::new(configs::server());
        let builder = TcpServer::bind("0.0.0.0:443")?.filter(move || tls.accept());
        builder.serve(&pool, move || WsServer::new().accept(echo.clone()))?;
        Ok(pool)
    };
    sim.host("server").start(serve).unwrap();

    let mut random = fastrand::Rng::with_seed(seed);
    let mut messages: Vec<_> =
        (0..12).map(|power| Message::binary(pattern(random.usize(..64 << power)))).collect();
    messages.push(Message::text("last"));
    let sent = messages.clone();
    let probe = Probe::new().open(move |ws, _| sent.iter().for_each(|it| assert!(ws.send(it))));
    let probe = probe.message(|ws, message| {
        if message.is_text() {
            ws.close(CloseCode::NORMAL, "");
        }
    });
    let session = probe.clone();
    let tls = TlsClient::new(configs::client(&rustls::version::TLS13), "server").unwrap();
    let builder = TcpClient::to("server:443").filter(move || tls.connect());
    let host = sim.host("client").start(|_| Ok(())).unwrap();
    sim.call(host, |cx| builder.connect(cx, move || client().connect(session.clone()))).unwrap();

    sim.run_until_idle(120 * SECOND).unwrap();
    assert!(probe.messages() == messages, "seed {seed}");
    assert_eq!(probe.reason().unwrap(), "closed by this side, with code 1000", "seed {seed}");
    sim.digest()
}

#[test]
fn a_seed_gives_the_same_run_although_the_masking_keys_are_random() {
    for seed in 0..5 {
        assert_eq!(converse(seed), converse(seed));
    }
}
