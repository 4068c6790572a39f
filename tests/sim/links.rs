//! What a link does to datagrams and to streams.

use punctual::net::{Ecn, TcpClient, UdpSocket};
use punctual::sim::{Link, for_seeds};

use crate::common::*;
use crate::rig::*;
use crate::with;

/// Sends that many datagrams at once, and returns those that arrive.
fn burst(link: Link, count: u32, size: usize) -> Vec<Heard> {
    let mut sim = simulation(1, link);
    let rig = UdpPair::new(&mut sim, UdpSocket::builder());
    rig.send(&mut sim, count, size, Ecn::Ect0);
    sim.run_until_idle(HOUR).unwrap();
    rig.heard.entries()
}

#[test]
fn a_datagram_arrives_after_its_time_on_the_wire_and_the_latency_to_the_nanosecond() {
    let link = Link::default().latency(20 * MS + US / 1_000).bandwidth(8_000_000);
    let times: Vec<_> = burst(link, 3, 972).iter().map(|it| it.at).collect();
    assert_eq!(times, [21, 22, 23].map(|ms| ms * MS + US / 1_000));
}

#[test]
fn jitter_stays_within_its_bound_and_keeps_the_order() {
    let heard = burst(Link::default().latency(10 * MS).jitter(5 * MS), 500, 4);
    assert!(heard.iter().map(|it| it.number).eq(0..500));
    assert!(10 * MS <= heard[0].at && heard[0].at < heard[499].at && heard[499].at <= 15 * MS);
}

#[test]
fn a_full_queue_drops_and_a_half_full_one_marks() {
    let heard = burst(Link::default().bandwidth(8_000_000).queue(10_000), 50, 972);
    assert!(heard.iter().map(|it| it.number).eq(0..10));
    assert!(heard.iter().map(|it| it.ecn).eq([Ecn::Ect0; 6].into_iter().chain([Ecn::Ce; 4])));
}

#[test]
fn datagrams_are_lost_doubled_and_reordered_in_the_shares_given() {
    assert!((1_700..1_900).contains(&burst(Link::default().loss(0.1), 2_000, 4).len()));
    assert!((2_100..2_300).contains(&burst(Link::default().duplication(0.1), 2_000, 4).len()));
    let heard = burst(Link::default().reordering(0.1), 2_000, 4);
    assert!((100..300).contains(&heard.iter().filter(|it| it.at > MS).count()));
    assert!(heard.len() == 2_000 && !heard.is_sorted_by_key(|it| it.number));
}

#[test]
fn a_datagram_over_the_mtu_is_lost_with_any_fragment_or_refused_if_it_may_not_be_cut() {
    let link = Link::default().mtu(1_280);
    assert!((200..400).contains(&burst(link.loss(0.1), 500, 6_000).len()));

    let mut sim = simulation(1, link);
    let refused = Log::new();
    let rig = UdpPair::new(&mut sim, UdpSocket::builder().dont_fragment());
    let listen = |cx: &mut _| {
        rig.socket.on_too_large(cx, with!(refused => move |_, _, it| refused.push(it.size)))
    };
    sim.call(rig.sender, listen).unwrap();
    for size in [1_253, 1_252] {
        rig.send(&mut sim, 1, size, Ecn::NotEct);
    }
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!((refused.entries(), rig.heard.len()), (vec![1_253], 1));
}

#[test]
fn a_small_send_buffer_holds_a_sender_to_the_links_rate_and_loses_nothing() {
    let mut sim = simulation(1, Link::default().bandwidth(8_000_000).queue(10_000));
    let rig = UdpPair::new(&mut sim, UdpSocket::builder().send_buffer_size(5_000));
    rig.send(&mut sim, 50, 972, Ecn::NotEct);
    sim.run_for(20 * MS).unwrap();
    assert!(rig.socket.queued_bytes() > 20_000);
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!((rig.numbers(), sim.elapsed()), ((0..50).collect(), 51 * MS));
}

#[test]
fn each_direction_can_have_its_own_link() {
    let mut sim = simulation(1, Link::default().latency(10 * MS));
    let server = Endpoint::serve(&mut sim, |it| it);
    let client = Endpoint::connect(&mut sim, TcpClient::to(SERVER));
    sim.set_link(server.host, client.host, Link::default().latency(3 * MS));
    sim.run_until_idle(HOUR).unwrap();
    assert_eq!([client, server].map(|end| end.saw.last_time()), [13 * MS, 23 * MS]);
}

#[test]
fn a_stream_keeps_its_order_on_any_link_and_goes_no_faster_than_it() {
    let bytes = pattern(100_000);
    let link = Link::default().jitter(9 * MS).bandwidth(800_000).queue(4_000);
    for_seeds(0..20, |sim| {
        sim.set_default_link(link.loss(0.2).duplication(0.2).reordering(0.2).mtu(576));
        let (server, client) = connected(sim);
        let began = sim.elapsed();
        client.conn(sim, |conn| {
            conn.send(&bytes);
            conn.close();
        });
        sim.run_until_idle(HOUR)?;
        assert!(server.saw.received() == bytes);
        let (at, why) = server.saw.last();
        assert_eq!(why, "PeerClosed");
        assert!(at > began + SECOND);
        Ok(())
    });
}

#[test]
fn a_message_arrives_cut_at_every_byte_in_some_run() {
    let mut first_pieces = std::collections::BTreeSet::new();
    for_seeds(0..300, |sim| {
        let (server, client) = connected(sim);
        client.conn(sim, |conn| conn.send(b"hello"));
        sim.run_until_idle(HOUR)?;
        let (_, first) = server.saw.pieces.entries().remove(0);
        first_pieces.insert(first.len());
        Ok(())
    });
    assert!(first_pieces.into_iter().eq(1..=5));
}

#[test]
fn a_full_window_pushes_back_for_as_long_as_the_reader_pauses() {
    let mut sim = simulation(1, Link::default());
    let bytes = pattern(1_000_000);
    let server = Endpoint::serve(&mut sim, |it| it.recv_buffer_size(10_000));
    let client = Endpoint::connect(
        &mut sim,
        TcpClient::to(SERVER).send_buffer_size(5_000).send_timeout(2 * HOUR),
    );
    sim.run_for(SECOND).unwrap();
    server.conn(&mut sim, |conn| conn.pause_reading());
    client.conn(&mut sim, |conn| conn.send(&bytes));
    sim.run_for(HOUR).unwrap();
    assert_eq!(client.conn(&mut sim, |conn| conn.queued_bytes()), 985_000);

    server.conn(&mut sim, |conn| conn.resume_reading());
    sim.run_for(SECOND).unwrap();
    assert!(server.saw.received() == bytes);
}

#[test]
fn a_group_reaches_its_members_on_every_host_and_only_from_the_source_that_they_ask_for() {
    let mut sim = simulation(1, Link::default());
    let heard = Log::new();
    let group = [239, 1, 1, 1].into();
    let any = [0; 4].into();
    // `Some(None)` joins for any source, and `Some(Some(n))` for 10.0.0.n alone. The sender is
    // 10.0.0.5.
    for (name, source) in
        [("all", Some(None)), ("ours", Some(Some(5))), ("theirs", Some(Some(9))), ("none", None)]
    {
        let main = with!(heard => move |cx: &mut _| {
            let socket = UdpSocket::bind(cx, "0.0.0.0:5004")?;
            match source {
                Some(Some(last)) => socket.join_source_v4(group, [10, 0, 0, last].into(), any)?,
                Some(None) => socket.join_multicast_v4(group, any)?,
                None => {}
            }
            socket.receive(cx, with!(heard => move |_, _, _| heard.push(name)))
        });
        sim.host(name).start(main).unwrap();
    }
    let to = std::net::SocketAddr::from((group, 5004));
    sim.host("source")
        .start(move |cx| Ok(UdpSocket::bind(cx, "0.0.0.0:0")?.send(b"x", to)))
        .unwrap();
    sim.run_until_idle(HOUR).unwrap();
    let mut heard = heard.entries();
    heard.sort();
    assert_eq!(heard, ["all", "ours"]);
}
