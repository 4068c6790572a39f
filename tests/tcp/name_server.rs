//! Connecting by name through the system's own resolver.
//!
//! `.ci/resolver` runs these in namespaces of their own, where the only name server is the one here.
//! Each has a process to itself, because look-ups that hang keep their threads.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::sync::Once;
use std::{fs, thread};

use punctual::EventLoop;
use punctual::net::{TcpClient, resolve};

use crate::common::*;
use crate::probe::*;
use crate::with;

const V4: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const V6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);
/// The types of record.
const A: u16 = 1;
const AAAA: u16 = 28;

/// The zone, in which every name has both addresses. `None` if the query is dropped.
fn address_of(name: &str, record: u16) -> Option<Vec<u8>> {
    match (name, record) {
        ("noipv6.test", AAAA) | ("noipv4.test", A) => None,
        (_, A) => Some(Ipv4Addr::LOCALHOST.octets().to_vec()),
        _ => Some(Ipv6Addr::LOCALHOST.octets().to_vec()),
    }
}

/// The reply to a query, in the format of RFC 1035.
fn reply_to(query: &[u8]) -> Option<Vec<u8>> {
    const HEADER_LEN: usize = 12;
    let mut labels = Vec::new();
    let mut at = HEADER_LEN;
    while query[at] != 0 {
        let end = at + 1 + usize::from(query[at]);
        labels.push(str::from_utf8(&query[at + 1..end]).unwrap());
        at = end;
    }
    let type_and_class = &query[at + 1..at + 5];
    let record = u16::from_be_bytes([type_and_class[0], type_and_class[1]]);
    let address = address_of(&labels.join("."), record)?;

    let mut reply = query[..2].to_vec();
    // A recursive reply without an error, which has one question and one answer.
    reply.extend([0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0]);
    reply.extend(&query[HEADER_LEN..at + 5]);
    // The answer's name is a pointer to the question's.
    reply.extend([0xc0, HEADER_LEN as u8]);
    reply.extend(type_and_class);
    // No time to live, and the length of the address.
    reply.extend([0, 0, 0, 0, 0, address.len() as u8]);
    reply.extend(address);
    Some(reply)
}

fn start_name_server() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let hosts = fs::read_to_string("/etc/hosts").unwrap();
        assert!(hosts.contains("pinned.test"), "only .ci/resolver may run this test");
        let socket = UdpSocket::bind((V4, 53)).unwrap();
        thread::spawn(move || {
            let mut query = [0; 512];
            while let Ok((len, from)) = socket.recv_from(&mut query) {
                if let Some(reply) = reply_to(&query[..len]) {
                    socket.send_to(&reply, from).unwrap();
                }
            }
        });
    });
}

/// Connects to `host`, on a port that listens for both families. Returns the address that was reached.
fn reach(event_loop: &mut EventLoop, host: &str) -> IpAddr {
    start_name_server();
    let listener = TcpListener::bind("[::]:0").unwrap();
    let peers = Log::new();
    let probe = Probe::new().open(with!(peers => move |conn| {
        peers.push(conn.peer_addr().as_ip().unwrap().ip());
        conn.abort();
    }));
    TcpClient::to((host, listener.local_addr().unwrap().port())).connect(event_loop, probe.maker());
    run_until(event_loop, || probe.count("close") == 1);
    assert_eq!(probe.events.entries(), ["open", "close Aborted"], "{host}");
    peers.entries()[0]
}

#[test]
#[ignore = "needs .ci/resolver"]
fn a_client_connects_though_one_family_gets_no_answer() {
    assert_eq!(reach(&mut real_loop(), "noipv6.test"), V4);
    assert_eq!(reach(&mut real_loop(), "noipv4.test"), V6);
}

#[cfg(feature = "task")]
#[test]
#[ignore = "needs .ci/resolver"]
fn a_future_connects_though_ipv6_gets_no_answer() {
    start_name_server();
    let listener = TcpListener::bind("[::]:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let connecting = punctual::task::TcpStream::connect(("noipv6.test", port));
    let stream = real_loop().block_on(punctual::task::timeout(PATIENCE, connecting));
    assert_eq!(stream.unwrap().unwrap().unwrap().peer_addr().unwrap().ip(), V4);
}

/// The hosts file gives this name only IPv4, and the name server gives it IPv6 too.
#[test]
#[ignore = "needs .ci/resolver"]
fn the_hosts_file_decides_even_when_each_family_is_looked_up_alone() {
    let mut event_loop = real_loop();
    assert_eq!(reach(&mut event_loop, "pinned.test"), V4);

    // These occupy every thread for look-ups of both families.
    for _ in 0..64 {
        resolve(&mut event_loop, "noipv4.test:80", |_, _| ());
    }
    assert_eq!(reach(&mut event_loop, "pinned.test"), V4);
}
