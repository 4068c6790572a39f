//! A server's half of the opening handshake.

use punctual_websocket::http::header::{CONTENT_LENGTH, SET_COOKIE, WWW_AUTHENTICATE};
use punctual_websocket::http::{HeaderValue, StatusCode};
use punctual_websocket::{Answer, Message, WsServer};

use crate::probe::Probe;
use crate::rig::Rig;
use crate::wire::*;

fn with_header(line: &str) -> String {
    REQUEST.replace("\r\n\r\n", &format!("\r\n{line}\r\n\r\n"))
}

/// Returns the head of the response, and the session's reason.
fn refusal(probe: Probe, request: &str) -> (String, String) {
    let mut rig = Rig::server(WsServer::new(), probe);
    rig.send_raw(request);
    let head = rig.take_head();
    assert!(head.contains("Content-Length: 0\r\n") && rig.take_bytes().is_empty(), "{head}");
    assert!(rig.has_peer_ended(), "{request}");
    assert_eq!(rig.probe.events().len(), 1, "{request}");
    (head, rig.probe.reason().unwrap())
}

#[test]
fn the_rfcs_example_gets_the_rfcs_answer_however_it_is_cut() {
    let probe = Probe::new().open(|_, upgrade| {
        assert_eq!((upgrade.path(), upgrade.query()), ("/chat", Some("name=ada")));
        assert_eq!(upgrade.headers()["host"], "server");
        assert_eq!(upgrade.protocol(), None);
    });
    let mut rig = Rig::server(WsServer::new().upgrade_timeout(std::time::Duration::MAX), probe);
    for byte in REQUEST.bytes() {
        assert!(rig.probe.events().is_empty());
        rig.send_raw([byte]);
    }
    let expected = "HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\
        Connection: Upgrade\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n";
    assert_eq!(rig.take_head(), expected);
    assert_eq!(rig.probe.events(), ["open"]);
}

#[test]
fn other_spellings_are_accepted_and_a_frame_may_follow_at_once() {
    for request in [
        REQUEST.replace("Connection: Upgrade", "connection: keep-alive, upgrade"),
        REQUEST.replace("Connection: Upgrade", "Connection: keep-alive\r\nConnection: Upgrade"),
        REQUEST.replace("websocket", "WebSocket"),
        REQUEST.replace("/chat", "http://server/chat"),
        REQUEST.replace("dGhlIHNhbXBsZSBub25jZQ", "AQIDBAUGBwgJCgsMDQ4PEC"),
        REQUEST.replace("\r\n", "\n"),
        with_header("Sec-WebSocket-Extensions: permessage-deflate"),
    ] {
        let probe = Probe::new().open(|_, upgrade| assert_eq!(upgrade.path(), "/chat"));
        let mut rig = Rig::server(WsServer::new(), probe);
        rig.send_raw([request.as_bytes(), &text("early").masked()].concat());
        let head = rig.take_head();
        assert!(head.starts_with("HTTP/1.1 101 ") && !head.contains("Extensions"), "{request}");
        assert_eq!(rig.probe.messages(), [Message::text("early")]);
    }
}

#[test]
fn a_bad_request_gets_400_and_the_session_gets_the_cause() {
    for (request, cause) in [
        ("x".to_owned(), "well-formed"),
        (REQUEST.replace("GET", "POST"), "well-formed"),
        (REQUEST.replace("Host:", "Host :"), "well-formed"),
        (REQUEST.replace("1.1", "1.0"), "HTTP/1.1"),
        (REQUEST.replace("/chat?name=ada", "*"), "not a path"),
        (REQUEST.replace("Host", "Guest"), "Host"),
        (with_header("Host: other"), "Host"),
        (REQUEST.replace("websocket", "h2c"), "Upgrade: websocket"),
        (REQUEST.replace("Connection: Upgrade", "Connection: upgraded"), "Connection: Upgrade"),
        (REQUEST.replace("-Version", "-Edition"), "Version"),
        (REQUEST.replace("-Key", "-Lock"), "Key"),
        (REQUEST.replace("ZQ==", "ZQAA"), "Key"),
        (REQUEST.replace("ZQ==", "Z!=="), "Key"),
        (REQUEST.replace("dGhl", ""), "Key"),
        (with_header("Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ=="), "Key"),
    ] {
        let (head, reason) = refusal(Probe::new().request(|_| unreachable!()), &request);
        assert!(head.starts_with("HTTP/1.1 400 Bad Request\r\n"), "{request}: {head}");
        assert!(reason.contains(cause), "{request}: {reason}");
    }
}

#[test]
fn another_version_gets_426_and_the_version_to_use() {
    let (head, _) = refusal(Probe::new(), &REQUEST.replace(": 13", ": 8"));
    assert!(head.starts_with("HTTP/1.1 426 Upgrade Required\r\n"), "{head}");
    assert!(head.contains("\r\nSec-WebSocket-Version: 13\r\n"), "{head}");
    assert!(head.contains("\r\nUpgrade: websocket\r\n"), "{head}");
}

#[test]
fn a_head_may_have_16_kib_and_100_headers() {
    let of_size = |len| with_header(&format!("X: {}", "x".repeat(len - REQUEST.len() - 5)));
    let of_count = |count: usize| with_header(&vec!["X: x"; count - 5].join("\r\n"));
    for request in [of_size(16 << 10), of_count(100)] {
        let mut rig = Rig::server(WsServer::new(), Probe::new());
        rig.send_raw(request);
        assert_eq!(rig.probe.events(), ["open"]);
    }
    let endless = format!("GET /{}", "x".repeat(16 << 10));
    for request in [of_size((16 << 10) + 1), of_count(101), endless] {
        assert!(refusal(Probe::new(), &request).0.starts_with("HTTP/1.1 431 "));
    }
}

#[test]
fn a_session_can_refuse_with_headers_of_its_own() {
    let probe = Probe::new().request(|_| {
        Answer::refuse(StatusCode::UNAUTHORIZED)
            .header(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
    });
    let (head, reason) = refusal(probe, REQUEST);
    let expected = "HTTP/1.1 401 Unauthorized\r\nConnection: close\r\nContent-Length: 0\r\n\
        www-authenticate: Bearer\r\n\r\n";
    assert_eq!(head, expected);
    assert_eq!(reason, "the upgrade was refused: 401 Unauthorized");
}

#[test]
fn a_session_can_choose_an_offered_subprotocol() {
    let probe = Probe::new().request(|request| {
        assert!(request.offered_protocols().eq(["v3", "v2", "v1"]));
        Answer::accept_protocol("v2").header(SET_COOKIE, HeaderValue::from_static("a=b"))
    });
    let probe = probe.open(|_, upgrade| assert_eq!(upgrade.protocol(), Some("v2")));
    let mut rig = Rig::server(WsServer::new(), probe);
    rig.send_raw(with_header("Sec-WebSocket-Protocol: v3, v2\r\nSec-WebSocket-Protocol: v1"));
    assert!(rig.take_head().ends_with("Sec-WebSocket-Protocol: v2\r\nset-cookie: a=b\r\n\r\n"));
    assert_eq!(rig.probe.events(), ["open"]);
}

#[test]
fn an_answer_that_cannot_be_given_gets_500() {
    for answer in [
        Answer::accept_protocol("V1"),
        Answer::accept_protocol("v1\r\nSet-Cookie: stolen"),
        Answer::refuse(StatusCode::SWITCHING_PROTOCOLS),
        Answer::accept().header(CONTENT_LENGTH, HeaderValue::from_static("7")),
    ] {
        let probe = Probe::new().request(move |_| answer.clone());
        let (head, reason) = refusal(probe, &with_header("Sec-WebSocket-Protocol: v1"));
        assert!(head.starts_with("HTTP/1.1 500 ") && !head.contains("stolen"), "{head}");
        assert!(reason.contains("the session"), "{reason}");
    }
}
