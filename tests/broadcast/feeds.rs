//! Subscriptions that belong to a connection.

use std::io::Read;
use std::sync::Arc;

use punctual::broadcast::{Channel, Delivery, Publisher, WhenSlow};
use punctual::net::Bytes;

use crate::common::*;
use crate::probe::*;
use crate::with;

const ITEM: usize = 10_000;

fn viewer(channel: Channel<Bytes>, when_slow: WhenSlow) -> Probe {
    Probe::new().open(move |conn| _ = channel.feed(conn, when_slow))
}

fn publish(publisher: &mut Publisher<Bytes>, bytes: &[u8]) {
    for item in bytes.chunks(ITEM) {
        publisher.send(Bytes::copy_from_slice(item));
    }
}

#[test]
fn it_pauses_while_the_connection_is_backed_up_and_closes_it_after_the_last_item() {
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let mut rig = Rig::on(virtual_loop(), listen_narrow(), viewer(channel.clone(), WhenSlow::Drop));
    let bytes = pattern(LOTS);
    publish(&mut publisher, &bytes);
    drop(publisher);
    turns(&mut rig.event_loop, 10);
    assert!(rig.conn(|conn| conn.is_backed_up() && conn.queued_bytes() <= (256 + 64) << 10));
    assert!(channel.worst_lag().bytes > 0);

    assert!(rig.peer_reads(ALL) == bytes);
    assert_eq!(rig.until_closed().last().unwrap(), "close Closed");
}

#[test]
fn a_viewer_that_is_dropped_for_its_lag_is_reset() {
    let mut publisher = Publisher::new();
    let mut rig = Rig::on(virtual_loop(), listen_narrow(), Probe::new());
    rig.conn(|conn| publisher.channel().feed(conn, WhenSlow::Drop).set_max_lag(conn, SECOND));
    publish(&mut publisher, &pattern(LOTS));
    run_for(&mut rig.event_loop, SECOND - MS);
    assert_eq!(rig.probe.count("close"), 0);
    run_for(&mut rig.event_loop, 10 * MS);
    assert_eq!(rig.probe.count("close Aborted"), 1);
    assert_reset(&rig.peer);
}

#[test]
fn it_ends_with_its_connection_or_when_it_is_stopped() {
    let mut publisher = Publisher::<Bytes>::new();
    let channel = publisher.channel();
    let mut rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let token = Arc::new(());
    let [stopped, _kept] = [b"stopped", b"kept..."].map(|name| {
        let token = Arc::clone(&token);
        rig.conn(|conn| {
            channel.feed_with(conn, WhenSlow::Skip, move |conn, _| {
                let _held = &token;
                conn.send(name);
            })
        })
    });
    rig.conn(|conn| stopped.stop(conn));
    assert_eq!((channel.subscribers(), Arc::strong_count(&token)), (1, 2));
    publisher.send(Bytes::new());
    assert_eq!(rig.peer_reads(7), b"kept...");

    rig.conn(|conn| conn.abort());
    rig.until_closed();
    assert_eq!((channel.subscribers(), Arc::strong_count(&token)), (0, 1));
}

#[test]
fn a_panic_in_its_callback_closes_the_connection() {
    let mut publisher = Publisher::new();
    let mut rig = Rig::on(forgiving_loop(), listen(), Probe::new());
    let fail = |_: &mut punctual::net::Connection<'_>, _: Delivery<'_, Bytes>| panic!("on purpose");
    rig.conn(|conn| publisher.channel().feed_with(conn, WhenSlow::Skip, fail));
    publisher.send(Bytes::from("item"));
    assert_eq!(rig.until_closed(), ["open", "close Panicked"]);
}

#[test]
fn it_follows_its_connection_with_no_gap_or_repeat_and_is_counted_all_the_while() {
    let pool = pool(2);
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let counts = Log::new();
    let loops = pool.handles().to_vec();
    let probe = Probe::new().open(with!(channel, counts => move |conn| {
        let mut moves = 0;
        channel.feed_with(conn, WhenSlow::Drop, with!(channel, counts, loops => move |conn, delivery| {
            let Delivery::<Bytes>::Item(item) = delivery else { return conn.close() };
            conn.send_bytes(item.clone());
            counts.push(channel.subscribers());
            moves += 1;
            conn.move_to::<Probe>(&loops[moves % 2]);
        }));
    }));
    let server = listen_narrow().serve(&pool, probe.maker()).unwrap();
    let mut peer = connect(&server);
    wait_until(|| channel.subscribers() == 1);
    let bytes = pattern(LOTS);
    for part in bytes.chunks(LOTS / 3) {
        for item in part.chunks(2 * ITEM) {
            publisher.send(Bytes::copy_from_slice(item));
            assert!(channel.subscribers() >= 1);
        }
        let mut received = vec![0; part.len()];
        peer.read_exact(&mut received).unwrap();
        assert!(received == part);
    }
    drop(publisher);
    assert!(read_all(peer).is_empty());
    assert!(probe.count("arrive") > 1 && counts.entries().iter().all(|&count| count == 1));
}

#[test]
fn it_reports_its_lag_and_skips_when_it_is_asked_to() {
    let mut publisher = Publisher::new();
    let mut rig = Rig::on(virtual_loop(), listen_narrow(), Probe::new());
    let feed = rig.conn(|conn| publisher.channel().feed(conn, WhenSlow::Drop));
    let stale = pattern(LOTS);
    publisher.send_key(Bytes::from(stale.clone()));
    publisher.send(Bytes::from("skipped"));
    publisher.send_key(Bytes::from("fresh"));
    turns(&mut rig.event_loop, 3);
    let lag = rig.conn(|conn| feed.lag(conn));
    assert_eq!((lag.items, lag.bytes), (2, 12));

    rig.conn(|conn| feed.skip_to_latest(conn));
    drop(publisher);
    assert!(rig.peer_reads(ALL) == [&stale[..], b"fresh"].concat());
}

#[test]
fn with_a_merge_delay_items_share_writes_and_a_short_backlog_does_not_make_the_viewer_slow() {
    let mut publisher = Publisher::with_limits(1_000, 0);
    let listener = listen().merge_delay(300 * MS).idle_timeout(100 * MS);
    let mut rig = Rig::on(virtual_loop(), listener, viewer(publisher.channel(), WhenSlow::Drop));
    let bytes = pattern(100 * 600);
    let mut written = Vec::new();
    for (published, item) in (1..).zip(bytes.chunks(600)) {
        publisher.send(Bytes::copy_from_slice(item));
        run_for(&mut rig.event_loop, 10 * MS);
        let items = rig.conn(|conn| conn.bytes_sent()) / 600;
        assert!(published - items < 30, "{items} of {published}");
        written.push(items);
    }
    written.dedup();
    assert!((3..=5).contains(&written.len()), "{written:?}");

    rig.server.shutdown(SECOND);
    assert!(rig.peer_reads(ALL) == bytes);
}

#[test]
fn its_work_counts_when_a_server_is_rebalanced() {
    let pool = pool(2);
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let first = pool.handles()[0].clone();
    let probe = Probe::new().open(move |conn| {
        conn.move_to::<Probe>(&first);
        channel.feed_with(conn, WhenSlow::Skip, |_, _: Delivery<'_, Bytes>| std::thread::sleep(MS));
    });
    let server = listen().serve_balanced(&pool, probe.maker()).unwrap();
    let _peers = [(); 8].map(|()| connect(&server));
    wait_until(|| probe.count("arrive") >= 8);
    wait_until(|| {
        if publisher.channel().worst_lag().items == 0 {
            publisher.send(Bytes::new());
        }
        probe.count("arrive punctual-1") > 0
    });
}
