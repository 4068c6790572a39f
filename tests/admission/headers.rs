//! What a header may be, and how it may arrive.

use std::io::{self, Write};

use punctual::net::{Address, Decoded, Filter};

use crate::common::*;
use crate::rig::*;
use crate::with;

const CLIENT6: &str = "[2001:db8::1]:5000";

#[test]
fn the_peer_is_the_client_and_the_input_is_exactly_what_follows_the_header() {
    let largest = v2(CLIENT, &padding(4_096 - 28));
    assert_eq!(largest.len(), 4_096);
    let cases = [
        (v1(CLIENT), CLIENT),
        (v1(CLIENT6), CLIENT6),
        (v2(CLIENT, &[]), CLIENT),
        (v2(CLIENT6, &padding(40)), CLIENT6),
        (largest, CLIENT),
    ];
    for (header, client) in cases {
        let mut rig = Rig::new(behind_proxy());
        // A client's own header is only data.
        let data = v1("192.0.2.66:1");
        let _proxy = rig.open(&[header, data.clone()].concat());
        rig.assert_input(&data);
        assert_eq!(rig.saw.peers.entries(), [address(client)]);
        let stats = rig.server.stats();
        assert_eq!((stats.accepted, stats.bytes_received), (1, data.len() as u64));
    }
}

#[test]
fn a_header_may_be_split_anywhere() {
    for header in [v1(CLIENT), v2(CLIENT, &padding(8))] {
        for split in 0..header.len() {
            let mut rig = Rig::new(behind_proxy());
            let mut proxy = rig.start_waiting(&header[..split]);
            assert_eq!(rig.saw.peers.len(), 0);
            proxy.write_all(&[&header[split..], b"data"].concat()).unwrap();
            rig.assert_input(b"data");
            assert_eq!(rig.saw.peers.entries(), [address(CLIENT)]);
        }
    }
}

#[test]
fn a_header_may_come_a_byte_at_a_time() {
    for header in [v1(CLIENT6), v2(CLIENT6, &padding(8))] {
        let mut rig = Rig::new(behind_proxy());
        let mut proxy = rig.start_waiting(b"");
        for byte in header {
            proxy.write_all(&[byte]).unwrap();
            turns(&mut rig.event_loop, 2);
        }
        rig.until(|saw, _| saw.peers.entries() == [address(CLIENT6)]);
    }
}

#[test]
fn a_header_that_names_no_client_is_the_proxys_own_connection() {
    let headers = [
        b"PROXY UNKNOWN\r\n".to_vec(),
        format!("{:<105}\r\n", "PROXY UNKNOWN ::1 ::1 1 2").into_bytes(),
        v2_of(LOCAL, 0, &[]),
        v2_of(LOCAL, 0x11, &[1; 12]),
        v2_of(PROXY, 0, &padding(9)),
        v2_of(PROXY, 0x31, &[0; 216]),
    ];
    for header in headers {
        let mut rig = Rig::new(behind_proxy());
        let proxy = rig.open(&[&header, b"check".as_slice()].concat());
        rig.assert_input(b"check");
        assert_eq!(rig.saw.peers.entries(), [Address::Ip(proxy.local_addr().unwrap())]);
    }
}

#[test]
fn a_bad_header_is_closed_and_counted_without_waiting_for_more() {
    let headers = [
        b"G".to_vec(),
        b"PING\r\n".to_vec(),
        b"\x16\x03\x01".to_vec(),
        b"PROXY-TCP4 192.0.2.1 192.0.2.2 1 2\r\n".to_vec(),
        b"PROXY TCP4 192.0.2.1\r\n".to_vec(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 1 2\n".to_vec(),
        b"PROXY TCP4 192.0.2.1 192.0.2.2 65536 2\r\n".to_vec(),
        b"PROXY TCP4 ::1 ::1 1 2\r\n".to_vec(),
        format!("{:<106}\r\n", "PROXY UNKNOWN").into_bytes(),
        v2_of(0x31, 0x11, &[1; 12]),
        v2_of(PROXY, 0x41, &[1; 12]),
        v2_of(PROXY, 0x21, &[1; 12]),
        v2(CLIENT, &padding(4_097 - 28))[..16].to_vec(),
    ];
    let mut rig = Rig::new(behind_proxy());
    for header in &headers {
        rig.assert_turned_away(header);
    }
    let stats = rig.server.stats();
    assert_eq!(stats.bad_proxy_headers, headers.len() as u64);
    assert_eq!((stats.connections, stats.accepted, stats.refused), (0, 0, 0));
}

struct Shout;

impl Filter for Shout {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        out.data.extend(input.to_ascii_uppercase());
        Ok(input.len())
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        wire.extend(data);
        Ok(())
    }
}

#[test]
fn a_filter_is_made_only_for_an_admitted_client_and_sees_none_of_the_header() {
    let made = Log::new();
    let builder = behind_proxy().admit(|peer| *peer == address(CLIENT));
    let mut rig = Rig::new(builder.filter(with!(made => move || {
        made.push(());
        Shout
    })));
    let _silent = rig.start_waiting(b"");
    rig.assert_turned_away(b"hello");
    rig.assert_turned_away(&v1(CLIENT6));
    assert_eq!(made.len(), 0);
    let _proxy = rig.open(&[v2(CLIENT, &[]), b"hello".to_vec()].concat());
    rig.assert_input(b"HELLO");
}
