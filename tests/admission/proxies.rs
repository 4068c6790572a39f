//! Which peers are taken for proxies.

use std::io::ErrorKind;

use punctual::net::TcpServer;

use crate::common::*;
use crate::rig::*;

#[test]
fn only_a_listed_peers_bytes_are_taken_as_a_header() {
    let cases: [(&str, &[&str], bool); 14] = [
        ("127.0.0.1:0", &["10.0.0.0/8", "127.0.0.0/31"], true),
        ("127.0.0.1:0", &["0.0.0.0/0"], true),
        ("127.0.0.1:0", &["::ffff:127.0.0.0/104"], true),
        ("127.0.0.1:0", &["127.0.0.2/31", "127.0.0.0", "unix"], false),
        ("127.0.0.1:0", &["::/0"], false),
        ("127.0.0.1:0", &[], false),
        ("[::1]:0", &["::1"], true),
        ("[::1]:0", &["::/0"], true),
        ("[::1]:0", &["::2/127"], false),
        ("[::1]:0", &["0.0.0.0/0"], false),
        ("[::]:0", &["127.0.0.1"], true),
        ("[::]:0", &["127.0.0.0/8"], true),
        ("[::]:0", &["::1"], false),
        ("[::]:0", &["::/0"], false),
    ];
    for (local, proxies, is_listed) in cases {
        let mut rig = Rig::new(TcpServer::bind(local).unwrap().proxy_protocol(proxies));
        let _peer = rig.open(&v1(CLIENT));
        assert_eq!(rig.saw.peers.entries() == [address(CLIENT)], is_listed, "{local} {proxies:?}");
        if !is_listed {
            rig.assert_input(&v1(CLIENT));
        }
    }
}

#[test]
fn a_bad_entry_is_an_error_that_names_it() {
    let mut event_loop = real_loop();
    for entry in
        ["", "localhost", "10.0.0.1:80", "10.0.0.0/", "10.0.0.0/33", "::/129", "10.0.0.1/8", "unix"]
    {
        let builder = listen().proxy_protocol([entry]);
        let error = builder.serve_local(&mut event_loop, Witness::new).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(entry == "unix" || error.to_string().contains(&format!("{entry:?}")), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn a_unix_listener_trusts_its_peers_only_if_it_is_told_to() {
    use std::io::Write;

    let path = std::env::temp_dir().join(format!("punctual-proxied-{}.sock", std::process::id()));
    let bind = || TcpServer::bind_unix(&path).unwrap();
    let error_of = |builder: punctual::net::TcpServerBuilder| {
        builder.serve_local(&mut real_loop(), Witness::new).unwrap_err().kind()
    };
    assert_eq!(error_of(bind().proxy_protocol(["127.0.0.1"])), ErrorKind::InvalidInput);
    assert_eq!(error_of(bind().max_connections_per_address(1)), ErrorKind::Unsupported);

    let mut rig = Rig::new(bind().proxy_protocol(["unix"]).max_connections_per_address(1));
    let mut proxies = [(); 2].map(|()| Stream::connect(&path).unwrap());
    for proxy in &mut proxies {
        proxy.write_all(&[v2(CLIENT, &[]), b"data".to_vec()].concat()).unwrap();
    }
    rig.until(|_, server| server.stats().refused == 1);
    rig.assert_input(b"data");
    assert_eq!(rig.saw.peers.entries(), [address(CLIENT)]);
}

#[test]
fn every_loop_of_a_pool_reads_headers() {
    use std::io::Write;

    let (pool, saw) = (pool(2), Witness::new());
    let server = behind_proxy().serve(&pool, saw.maker()).unwrap();
    let connect = |_| std::net::TcpStream::connect(server.local_addr()).unwrap();
    let mut proxies: Vec<_> = (0..20).map(connect).collect();
    wait_until(|| server.connections() == 20);
    for proxy in &mut proxies[..10] {
        proxy.write_all(&v1(CLIENT)).unwrap();
    }
    wait_until(|| saw.peers.entries() == vec![address(CLIENT); 10]);

    server.shutdown(std::time::Duration::MAX);
    wait_until(|| proxies.iter().all(has_ended));
    drop(proxies);
    server.wait().unwrap();
}
