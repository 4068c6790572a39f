//! Hellos that are split, large or wrong, at a server that looks its certificates up.

use std::io::{ErrorKind, Read, Write};
use std::sync::mpsc;

use punctual::net::{CloseReason, Decoded, Filter};
use punctual_rustls::TlsServer;
use rustls::AlertDescription;

use crate::rig::*;

const RECORD_HEADER: usize = 5;

/// Serves "localhost" to every client, and reports the names that it is asked for.
fn reporting_server() -> (TlsServer, mpsc::Receiver<String>) {
    let (names, asked) = mpsc::channel();
    let tls = TlsServer::with_look_up(move |hello| {
        _ = names.send(hello.server_name().unwrap_or_default().to_owned());
        Ok(Some(USUAL.server().into()))
    });
    (tls, asked)
}

/// Puts `message` in handshake records of up to `size` bytes each.
fn records(message: &[u8], size: usize) -> Vec<u8> {
    let mut records = Vec::new();
    for piece in message.chunks(size) {
        records.extend([22, 3, 1]);
        records.extend((piece.len() as u16).to_be_bytes());
        records.extend(piece);
    }
    records
}

/// The start of a hello that claims to have `claimed` bytes.
fn start_of_hello(claimed: u32, len: usize) -> Vec<u8> {
    let mut message = claimed.to_be_bytes().to_vec();
    message[0] = 1;
    message.resize(len, 0);
    message
}

#[test]
fn a_hello_is_looked_up_once_however_it_is_split_into_records() {
    let (tls, asked) = reporting_server();
    let rig = Rig::with(listen(), tls);
    for setup in SETUPS {
        for size in [1, 2, 3, 4, 5, 100] {
            let mut peer = rig.peer(setup.client());
            let hello = flight(&mut peer.conn);
            peer.sock.write_all(&records(&hello[RECORD_HEADER..], size)).unwrap();
            echo(&mut peer, b"x").unwrap();
            assert_eq!(asked.try_iter().collect::<Vec<_>>(), ["localhost"]);
        }
    }
}

#[test]
fn a_hello_that_arrives_a_byte_at_a_time_costs_no_job_until_it_is_whole() {
    let hello = flight(&mut client(USUAL.client()));
    let mut filter = reporting_server().0.accept();
    let mut input = Vec::new();
    for byte in records(&hello[RECORD_HEADER..], 100) {
        assert!(filter.offload(&input).unwrap().is_none());
        let used = filter.decode(&mut input, &mut Decoded::default()).unwrap();
        input.drain(..used);
        input.push(byte);
    }
    assert!(filter.offload(&input).unwrap().is_some());
}

#[test]
fn a_hello_of_nearly_the_largest_size_is_served() {
    let rig = Rig::with(listen(), reporting_server().0);
    let mut config = USUAL.client();
    config.alpn_protocols = vec![vec![b'x'; 250]; 250];
    let mut peer = rig.peer(config);
    let hello = flight(&mut peer.conn);
    assert!(hello.len() > 62 << 10);
    peer.sock.write_all(&hello).unwrap();
    echo(&mut peer, b"x").unwrap();
}

#[test]
fn what_is_no_valid_hello_gets_an_alert_and_no_look_up() {
    use AlertDescription::{DecodeError, IllegalParameter, UnexpectedMessage};

    let with_name = |name: &[u8; 9]| {
        let mut hello = flight(&mut client(USUAL.client()));
        let at = hello.windows(9).position(|it| it == b"localhost").unwrap();
        hello[at..at + 9].copy_from_slice(name);
        hello
    };
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), DecodeError, "which is not TLS"),
        (vec![23, 3, 3, 0, 1, 0], UnexpectedMessage, "another kind of TLS record"),
        (records(&start_of_hello(1, 5), 5), DecodeError, "corrupt message"),
        (records(&start_of_hello(1 << 16, 4), 4), DecodeError, "64 KiB"),
        (records(&start_of_hello(20_000, 11_000), 1), DecodeError, "64 KiB"),
        (with_name(b"../../etc"), IllegalParameter, "ServerName"),
        (with_name(b"/etc/keys"), IllegalParameter, "ServerName"),
        (with_name(b"..\\..\\etc"), IllegalParameter, "ServerName"),
        (with_name(b"c:secrets"), IllegalParameter, "ServerName"),
        (with_name(b".hidden.a"), IllegalParameter, "ServerName"),
        (with_name(b"two..dots"), IllegalParameter, "ServerName"),
        (with_name(b"nul\0.test"), IllegalParameter, "ServerName"),
    ];
    let (tls, asked) = reporting_server();
    let rig = Rig::with(listen(), tls);
    for (input, alert, cause) in cases {
        let mut socket = rig.socket();
        let mut answer = Vec::new();
        socket.write_all(&input).unwrap();
        socket.read_to_end(&mut answer).unwrap();
        let error = rig.events.failed_handshake();
        assert_eq!(answer, [21, 3, 3, 0, 2, 2, alert.into()], "{error}");
        assert_eq!(error.kind(), ErrorKind::InvalidData);
        assert!(error.to_string().contains(cause), "{error}");
        asked.try_recv().unwrap_err();
    }
}

#[test]
fn the_records_of_an_unfinished_hello_count_against_the_memory_budget() {
    let rig = Rig::with(listen().memory_budget(100_000), reporting_server().0);
    // Each record is used as it arrives, so only the filter holds these bytes.
    let start = records(&start_of_hello(60_000, 40_000), 500);
    let _sockets = [(); 3].map(|()| {
        let mut socket = rig.socket();
        socket.write_all(&start).unwrap();
        socket
    });
    assert!(matches!(rig.events.closed(), CloseReason::MemoryBudget));
}
