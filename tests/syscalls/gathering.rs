//! How many writes a connection makes for many sends.

use std::io::Write;

use punctual::Context;
use punctual::net::{Bytes, ConnectionId};

use crate::common::*;
use crate::intercept::{Call, count};
use crate::probe::*;
use crate::with;

/// How many times this thread writes to a socket during `f`.
fn writes(f: impl FnOnce()) -> usize {
    let mut vectored = 0;
    count(Call::Send, || vectored = count(Call::SendMsg, f)) + vectored
}

fn open() -> (Rig, ConnectionId) {
    let rig = Rig::on(virtual_loop(), listen(), Probe::new());
    let id = rig.probe.ids.entries()[0];
    (rig, id)
}

#[track_caller]
fn assert_arrives(rig: &mut Rig, bytes: &[u8], expected_writes: usize) {
    assert_eq!(writes(|| assert!(rig.peer_reads(bytes.len()) == bytes)), expected_writes);
}

#[test]
fn the_first_send_of_a_batch_leaves_at_once_and_the_rest_share_a_write() {
    type Callback = Box<dyn FnOnce(&mut Context) + Send>;
    let sources: [fn(&mut Context, Callback); 2] =
        [|cx, f| _ = cx.run_at(cx.now(), f), |cx, f| cx.handle().post(f).unwrap()];
    for schedule in sources {
        let (mut rig, id) = open();
        let bytes = Bytes::from(pattern(50_000));
        // Each batch has a first send of its own.
        for _ in 0..2 {
            for number in 0..50 {
                let item = bytes.slice(1_000 * number..1_000 * (number + 1));
                let send = move |cx: &mut Context| {
                    let made = writes(|| match number % 2 {
                        0 => assert_eq!(id.with(cx, |conn| conn.send(&item)), Some(true)),
                        _ => assert_eq!(id.with(cx, |conn| conn.send_bytes(item)), Some(true)),
                    });
                    assert_eq!(made, usize::from(number == 0));
                };
                schedule(&mut rig.event_loop, Box::new(send));
            }
            assert_arrives(&mut rig, &bytes, 2);
        }
    }
}

#[test]
fn a_timer_amid_a_batch_does_not_wait_for_it_and_does_not_end_its_gathering() {
    let (mut rig, id) = open();
    let send = move |cx: &mut Context, byte| writes(|| _ = id.with(cx, |conn| conn.send(&[byte])));
    let log = Log::new();
    for byte in *b"abcd" {
        let task = with!(log => move |cx: &mut Context| {
            log.push(send(cx, byte));
            if byte == b'b' {
                cx.run_at(cx.now(), move |cx| log.push(send(cx, b'!')));
            } else if byte == b'c' {
                cx.run_at(cx.now(), |_| ());
            }
        });
        rig.event_loop.handle().post(task).unwrap();
    }
    assert_eq!(rig.peer_reads(5), b"ab!cd");
    assert_eq!(log.entries(), [1, 0, 1, 1, 0]);
}

#[test]
fn outside_a_turn_nothing_waits() {
    let (mut rig, _) = open();
    assert_eq!(writes(|| rig.conn(|conn| _ = (conn.send(b"a"), conn.send(b"b")))), 2);
}

#[test]
fn the_parts_of_one_reply_have_left_when_its_request_has_been_handled() {
    let probe = Probe::new().data(|conn, data| {
        for part in [&b"status "[..], b"header ", b"header ", b"body"] {
            conn.send(part);
        }
        let id = conn.id();
        conn.context().run_in_steps(move |cx| {
            assert_eq!(id.with(cx, |conn| conn.bytes_sent()), Some(25));
            std::ops::ControlFlow::Break(())
        });
        data.len()
    });
    let mut rig = Rig::on(virtual_loop(), listen(), probe);
    rig.peer.write_all(b"?").unwrap();
    assert_arrives(&mut rig, b"status header header body", 2);
}

#[test]
fn a_senders_data_shares_a_write_and_so_do_its_calls() {
    let (mut rig, _) = open();
    let sender = rig.conn(|conn| conn.sender());
    let bytes = Bytes::from(pattern(20_000));
    for item in bytes.chunks(200) {
        sender.send(item).unwrap();
    }
    assert_arrives(&mut rig, &bytes, 1);
    for item in bytes.chunks(200) {
        let item = bytes.slice_ref(item);
        sender.post(|conn| _ = conn.send_bytes(item)).unwrap();
    }
    assert_arrives(&mut rig, &bytes, 2);
}

#[cfg(feature = "broadcast")]
mod broadcast {
    use punctual::broadcast::{Delivery, Demand, Publisher, Subscription, WhenSlow};

    use super::*;

    /// Subscribes the connection by hand, with a header before each item.
    fn subscribe(
        rig: &mut Rig,
        publisher: &Publisher<Bytes>,
        header: Bytes,
    ) -> Subscription<Bytes> {
        let id = rig.probe.ids.entries()[0];
        publisher.channel().subscribe(&mut rig.event_loop, WhenSlow::Drop, move |cx, delivery| {
            if let Delivery::Item(item) = delivery {
                id.with(cx, |conn| conn.send(&header) && conn.send_bytes(item.clone()));
            }
            Demand::More
        })
    }

    #[test]
    fn a_joiners_150_cached_items_take_at_most_three_writes() {
        for (size, expected) in [(188, 1), (1_316, 3)] {
            let mut rig = Rig::on(virtual_loop(), listen().unsent_limit(1 << 20), Probe::new());
            let mut publisher = Publisher::new();
            let bytes = pattern(150 * size);
            for item in bytes.chunks(size) {
                publisher.send(Bytes::copy_from_slice(item));
            }
            let _subscription = subscribe(&mut rig, &publisher, Bytes::new());
            assert_arrives(&mut rig, &bytes, expected);
        }
    }

    #[test]
    fn waiting_items_take_one_write_with_their_headers() {
        let (mut rig, _) = open();
        let mut publisher = Publisher::new();
        let _subscription = subscribe(&mut rig, &publisher, Bytes::from("#"));
        turns(&mut rig.event_loop, 2);
        let mut expected = Vec::new();
        for size in [1_000, 20_000, 10, 5_000] {
            publisher.send(Bytes::from(pattern(size)));
            expected.extend([&b"#"[..], &pattern(size)].concat());
        }
        assert_arrives(&mut rig, &expected, 1);
    }

    #[test]
    fn a_lone_item_leaves_inside_its_callback_and_a_run_before_the_next_subscriber() {
        let (mut rig, id) = open();
        let mut publisher = Publisher::new();
        let log = Log::new();
        let _subscriptions = [true, false].map(|sends| {
            let deliver = with!(log => move |cx: &mut Context, _: Delivery<'_, Bytes>| {
                id.with(cx, |conn| {
                    if sends {
                        conn.send(b"x");
                    }
                    log.push(conn.bytes_sent());
                });
                Demand::More
            });
            publisher.channel().subscribe(&mut rig.event_loop, WhenSlow::Drop, deliver)
        });
        for waiting in [1, 2] {
            turns(&mut rig.event_loop, 2);
            for _ in 0..waiting {
                publisher.send(Bytes::new());
            }
        }
        turns(&mut rig.event_loop, 2);
        assert_eq!(log.entries(), [1, 1, 1, 1, 3, 3]);
    }
}
