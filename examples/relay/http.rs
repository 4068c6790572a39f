//! Just enough HTTP for a player.

pub(crate) const LONGEST_REQUEST: usize = 16 << 10;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The request is not all here yet.
    Wait,
    /// Send this, then the stream.
    Stream(String),
    /// Send this, then close.
    Only(String),
}

pub(crate) fn answer(bytes: &[u8]) -> Answer {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) => return Answer::Wait,
        Err(_) => return refusal("400 Bad Request"),
    }
    let live = || head("200 OK", "Content-Type: video/mp2t\r\nCache-Control: no-store");
    match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET"), Some("/live.ts")) => Answer::Stream(live()),
        (Some("HEAD"), Some("/live.ts")) => Answer::Only(live()),
        (_, Some("/live.ts")) => refusal("405 Method Not Allowed"),
        _ => refusal("404 Not Found"),
    }
}

fn refusal(status: &str) -> Answer {
    Answer::Only(head(status, "Allow: GET, HEAD\r\nContent-Length: 0"))
}

fn head(status: &str, headers: &str) -> String {
    format!("HTTP/1.1 {status}\r\n{headers}\r\nConnection: close\r\n\r\n")
}

#[test]
fn each_kind_of_request_gets_its_answer() {
    let status = |request: &str| match answer(request.as_bytes()) {
        Answer::Wait => "wait".to_owned(),
        Answer::Stream(_) => "stream".to_owned(),
        Answer::Only(head) => head[9..12].to_owned(),
    };
    assert_eq!(status("GET /live.ts?t=1 HTTP/1.1\r\nHost: a\r\n\r\n"), "stream");
    assert_eq!(status("GET /live.ts HTTP/1.1\r\nHo"), "wait");
    assert_eq!(status("HEAD /live.ts HTTP/1.0\r\n\r\n"), "200");
    assert_eq!(status("PUT /live.ts HTTP/1.1\r\n\r\n"), "405");
    assert_eq!(status("GET / HTTP/1.1\r\n\r\n"), "404");
    assert_eq!(status("\x00\x01"), "400");
}
