//! Which system calls a connection makes, and what happens when they fail.

use std::io::Write;

use punctual::net::Bytes;

use crate::common::*;
use crate::intercept::{Call, count, fail};
use crate::probe::*;

#[test]
fn a_failing_accept_backs_off_without_spinning_and_recovers() {
    for errno in [libc::EMFILE, libc::ENFILE, libc::ENOMEM, libc::ENETDOWN] {
        let mut event_loop = virtual_loop();
        let probe = Probe::new();
        let _peer = connect(&listen().serve_local(&mut event_loop, probe.maker()).unwrap());
        fail(Call::Accept, errno, usize::MAX);
        assert!((9..=11).contains(&count(Call::Accept, || run_for(&mut event_loop, SECOND))));

        fail(Call::Accept, errno, 0);
        run_for(&mut event_loop, 200 * MS);
        assert_eq!(probe.count("open"), 1);
    }
}

#[test]
fn a_message_costs_one_read_and_one_write() {
    let mut rig = Rig::new(listen(), Probe::echo());
    for (call, expected) in [(Call::Recv, 1), (Call::Send, 1), (Call::EpollCtl, 0)] {
        rig.peer.write_all(b"ping").unwrap();
        let used = rig.probe.used.len();
        assert_eq!(
            count(call, || rig.until(|probe| probe.used.len() > used)),
            expected,
            "{call:?}"
        );
    }
}

#[test]
fn a_write_to_a_closed_peer_is_an_error_even_if_sigpipe_would_kill() {
    for vectored in [false, true] {
        let Rig { mut event_loop, probe, peer, .. } = Rig::new(listen(), Probe::new());
        let id = probe.ids.entries()[0];
        drop(peer);
        // SAFETY: the default action needs no handler. No other test here writes to a closed pipe.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        id.with(&mut event_loop, |conn| {
            wait_until(|| {
                let is_sent =
                    if vectored { conn.send_all([Bytes::from("x")]) } else { conn.send(b"x") };
                !is_sent
            });
        });
        turns(&mut event_loop, 2);
        assert_eq!(probe.events.entries(), ["open", "close Error"]);
    }
}

#[test]
fn interrupted_and_short_calls_lose_nothing() {
    let mut rig = Rig::new(listen(), Probe::echo());
    let data = pattern(20_000);
    rig.peer.write_all(&data).unwrap();
    fail(Call::Recv, libc::EINTR, 3);
    fail(Call::Send, libc::EINTR, 1);
    fail(Call::SendMsg, libc::EINTR, 3);
    rig.until(|probe| probe.received().len() == data.len());
    assert!(rig.peer_reads(data.len()) == data);

    crate::intercept::shorten_next_send(7);
    assert_eq!(rig.conn(|conn| (conn.send(&data), conn.queued_bytes())), (true, data.len() - 7));
    assert!(rig.peer_reads(data.len()) == data);
}

#[test]
fn any_other_failure_closes_the_connection_with_the_error() {
    for call in [Call::Recv, Call::Send, Call::EpollCtl] {
        let mut rig = Rig::new(
            listen(),
            Probe::new().data(|conn, data| {
                conn.send(data);
                conn.pause_reading();
                data.len()
            }),
        );
        rig.peer.write_all(b"ping").unwrap();
        fail(call, libc::ENOMEM, 1);
        assert_eq!(rig.until_closed(), ["open", "close Error"], "{call:?}");
    }
}

#[test]
fn a_listener_or_connection_that_cannot_be_watched_is_retried_or_closed() {
    let mut event_loop = virtual_loop();
    let probe = Probe::new();
    fail(Call::EpollCtl, libc::ENOSPC, 2);
    let server = listen().serve_local(&mut event_loop, probe.maker()).unwrap();
    run_for(&mut event_loop, SECOND);

    let _peer = connect(&server);
    fail(Call::EpollCtl, libc::ENOSPC, 1);
    run_until(&mut event_loop, || probe.count("close") == 1);
    assert_eq!(probe.events.entries(), ["open", "close Error"]);
    assert_eq!(server.connections(), 0);
}

#[test]
fn an_error_that_belongs_to_one_new_connection_does_not_pause_the_listener() {
    use libc::{
        EHOSTDOWN, EHOSTUNREACH, ENETDOWN, ENETUNREACH, ENONET, ENOPROTOOPT, EOPNOTSUPP, EPROTO,
    };
    for errno in
        [ENETDOWN, EPROTO, ENOPROTOOPT, EHOSTDOWN, ENONET, EHOSTUNREACH, EOPNOTSUPP, ENETUNREACH]
    {
        let mut event_loop = virtual_loop();
        let probe = Probe::new();
        let _peer = connect(&listen().serve_local(&mut event_loop, probe.maker()).unwrap());
        fail(Call::Accept, errno, if errno == ENETDOWN { 1 } else { 20 });
        turns(&mut event_loop, 5);
        assert_eq!(probe.count("open"), 1, "{errno}");
    }
}

#[test]
fn pipelined_replies_share_a_write_and_a_timers_send_does_not_wait() {
    let probe = Probe::new().data(|conn, data| {
        conn.send(&data[..1]);
        let timer = |_: &mut Probe, conn: &mut punctual::net::Connection<'_>| {
            assert_eq!(count(Call::SendMsg, || assert!(conn.send(b"!"))), 1);
        };
        if data[0] == b'T' {
            conn.run_after(std::time::Duration::ZERO, timer);
        }
        1
    });
    let mut rig = Rig::on(virtual_loop(), listen(), probe);
    for (requests, replies, writes) in
        [("abcdef", "abcdef", 2), ("abcdef", "abcdef", 1), ("abTcd", "abT!cd", 1)]
    {
        rig.peer.write_all(requests.as_bytes()).unwrap();
        let exchange = || assert_eq!(rig.peer_reads(replies.len()), replies.as_bytes());
        assert_eq!(count(Call::Send, exchange), writes);
    }
}
