//! What a UDP session takes with it, and how one that stays gets its datagrams.

use std::thread;

use punctual::net::{CloseReason, PeerSender};

use crate::client::UdpPeer;
use crate::common::{MS, SECOND};
use crate::format::FromOld;
use crate::probe::Event;
use crate::rig::{Folder, Generation, Options};
use crate::wire::{Step, Verdict, stand_between};

fn sender_of(generation: &Generation, peer: &mut UdpPeer) -> PeerSender {
    peer.ask("sender");
    generation.event(|event| if let Event::PeerSender(it) = event { Some(it) } else { None })
}

fn copy(peer: &UdpPeer) -> UdpPeer {
    UdpPeer { socket: peer.socket.try_clone().unwrap(), key: peer.key.clone(), count: 0 }
}

#[test]
fn sessions_go_on_whatever_the_numbers_of_loops() {
    let folder = Folder::new();
    let mut current = folder.start_with(1, Options { loops: 3, ..Options::default() });
    let mut peers: Vec<_> = (0..60).map(|key| current.peer(key)).collect();
    for (generation, loops) in [(2, 3), (3, 1), (4, 2), (5, 4), (6, 3)] {
        let next = folder.start_with(generation, Options { loops, ..Options::default() });
        std::mem::replace(&mut current, next).exit();
        assert!(peers.iter_mut().all(|peer| peer.ask("where") == generation));
        assert_eq!(current.udp.sessions(), 60);
    }
}

#[test]
fn a_session_leaves_and_closes_in_one_process_and_arrives_in_the_other() {
    let folder = Folder::new();
    let old = folder.start(1);
    let _peer = old.peer("key");
    let new = folder.start(2);
    old.wait().unwrap();

    let events: Vec<_> = old.events.try_iter().collect();
    assert!(
        matches!(events[..], [Event::Left, Event::Closed(CloseReason::HandedOver)]),
        "{events:?}"
    );
    // The first session only tried a state.
    assert!(matches!(new.next_close(), CloseReason::HandedOver));
    let events: Vec<_> = new.events.try_iter().collect();
    assert!(matches!(events[..], [Event::Restored, Event::Arrived]), "{events:?}");
}

#[test]
fn more_sessions_than_a_batch_go_along() {
    let folder = Folder::new();
    let old = folder.start_with(1, Options { loops: 1, ..Options::default() });
    let mut peer = old.peer(0);
    let mut ask_all = |count| {
        let mut ask = |key: usize| {
            (peer.key, peer.count) = (key.to_string(), count);
            peer.ask("where")
        };
        (1..2_500).map(&mut ask).min()
    };
    assert_eq!(ask_all(0), Some(1));
    let _new = folder.start(2);
    old.exit();
    assert_eq!(ask_all(1), Some(2));
}

#[test]
fn keys_and_the_standing_route_go_along() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut first = old.peer("first");
    first.ask("key second");
    let mut second = UdpPeer { count: first.count, ..UdpPeer::new(old.udp.local_addr(), "second") };
    second.ask("route");
    let new = folder.start(2);
    old.exit();

    first.count = second.count;
    sender_of(&new, &mut first).send(b"by the standing route").unwrap();
    assert_eq!(second.receive(), "by the standing route");
    second.count = first.count;
    assert_eq!(second.ask("where"), 2);
    assert_eq!(new.udp.sessions(), 1);
}

#[test]
fn the_idle_timeout_counts_from_before_the_handover() {
    let folder = Folder::new();
    let old = folder.start(1);
    let _silent = old.peer("silent");
    thread::sleep(2 * SECOND);
    let mut lively = old.peer("lively");
    let new = folder
        .start_with(2, Options { udp: |it| it.idle_timeout(2 * SECOND), ..Options::default() });

    assert!(matches!(new.next_real_close(), CloseReason::IdleTimeout));
    thread::sleep(100 * MS);
    assert_eq!(lively.ask("still here"), 2);
}

#[test]
fn a_session_that_stays_gets_its_datagrams_through_later_processes() {
    let folder = Folder::new();
    let first = folder.start(1);
    let mut peer = first.peer("old");
    peer.ask("stay");
    let second = folder.start(2);
    assert_eq!(peer.ask("where"), 1);
    let third = folder.start(3);
    assert_eq!(peer.ask("where"), 1);

    // A key that it adds now is its own too, once the news has got through.
    peer.ask("key added");
    thread::sleep(200 * MS);
    peer.key = "added".into();
    assert_eq!(peer.ask("close"), 1);
    first.exit();
    second.exit();
    thread::sleep(200 * MS);
    peer.count = 0;
    assert_eq!(peer.ask("afresh"), 3);
    assert_eq!(third.udp.stats().refused, 0);
}

#[test]
fn a_session_that_stays_is_shut_down_after_the_grace_period() {
    let folder = Folder::new();
    let old = folder.start_with(1, Options { grace: 100 * MS, ..Options::default() });
    old.peer("old").ask("stay");
    let _new = folder.start(2);
    assert!(matches!(old.next_close(), CloseReason::Shutdown));
    old.exit();
}

#[test]
fn sessions_past_the_new_servers_limit_or_that_cannot_be_restored_stay() {
    let folder = Folder::new();
    let old = folder.start_with(1, Options { loops: 1, ..Options::default() });
    let mut peers: Vec<_> = (0..5).map(|key| old.peer(key)).collect();
    peers[1].ask("poison");
    let new = folder.start_with(2, Options { udp: |it| it.max_sessions(3), ..Options::default() });

    let generations: Vec<_> = peers.iter_mut().map(|peer| peer.ask("where")).collect();
    assert_eq!(generations, [2, 1, 2, 1, 1]);
    assert_eq!(new.udp.sessions(), 2);
}

#[test]
fn datagrams_that_come_during_the_exchange_are_delivered_in_order() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut known = old.peer("known");
    let mut stranger = UdpPeer::new(old.udp.local_addr(), "stranger");
    let senders = [copy(&known), copy(&stranger)];
    stand_between(&folder.file("near"), folder.path(), move |step| {
        let request = match step {
            Step::Old(FromOld::Sessions { .. }) => "frozen",
            Step::Old(FromOld::Finish) => "held",
            Step::Old(FromOld::Released) => "unread",
            _ => return Verdict::Pass,
        };
        senders.iter().for_each(|peer| peer.send(request));
        Verdict::Pass
    });
    let _new = Generation::begin(&folder.file("near"), 2, Options::default()).unwrap();

    for peer in [&mut known, &mut stranger] {
        assert_eq!(["frozen", "held", "unread"].map(|request| peer.expect(request)), [2; 3]);
    }
}

#[test]
fn datagrams_stay_in_order_when_sockets_that_shared_a_loop_get_one_each() {
    let folder = Folder::new();
    let first = folder.start_with(1, Options { loops: 3, ..Options::default() });
    let old = folder.start_with(2, Options { loops: 1, ..Options::default() });
    first.exit();
    let mut peers: Vec<_> = (0..20).map(|key| old.peer(key)).collect();
    let senders: Vec<_> = peers.iter().map(copy).collect();
    stand_between(&folder.file("near"), folder.path(), move |step| {
        let requests: &[&str] = match step {
            Step::Old(FromOld::Sessions { .. }) => &["slow"; 3],
            Step::Old(FromOld::Released) => &["unread"],
            _ => return Verdict::Pass,
        };
        for peer in &senders {
            requests.iter().for_each(|request| peer.send(request));
        }
        Verdict::Pass
    });
    let options = Options { loops: 3, ..Options::default() };
    let _new = Generation::begin(&folder.file("near"), 3, options).unwrap();

    for peer in &mut peers {
        let requests = ["slow", "slow", "slow", "unread"];
        assert_eq!(requests.map(|request| peer.expect(request)), [3; 4]);
    }
}

#[test]
fn what_a_sender_asks_for_while_its_session_is_away_is_done() {
    let folder = Folder::new();
    let old = folder.start_with(1, Options { loops: 1, ..Options::default() });
    let (mut sent_to, mut called) = (old.peer("sent to"), old.peer("called"));
    let mut senders = Some((sender_of(&old, &mut sent_to), sender_of(&old, &mut called)));
    stand_between(&folder.file("near"), folder.path(), move |step| {
        if let Step::Old(FromOld::Sessions { .. }) = step
            && let Some((sent_to, called)) = senders.take()
        {
            sent_to.send(b"late").unwrap();
            called.post(|peer| _ = peer.send(b"called")).unwrap();
        }
        Verdict::Pass
    });
    let new = Generation::begin(&folder.file("near"), 2, Options::default()).unwrap();
    new.report().unwrap();

    assert_eq!((sent_to.receive(), called.receive()), ("late".into(), "called".into()));
    assert_eq!((sent_to.ask("where"), called.ask("where")), (2, 2));
    old.exit();
}

#[test]
#[cfg(all(target_os = "linux", not(punctual_portable)))]
fn steered_peers_are_steered_again_by_the_new_process() {
    use crate::common::wait_until;
    use crate::probe::Probe;

    let on_the_second_loop = |generation: &Generation| {
        let to = generation.pool.handles()[1].clone();
        generation.udp.for_each_session(move |_: &mut Probe, peer| peer.move_to::<Probe>(&to));
    };
    let folder = Folder::new();
    let old = folder.start(1);
    let mut peers: Vec<_> = (0..40).map(|key| old.peer(key)).collect();
    on_the_second_loop(&old);
    wait_until(|| old.udp.stats().steered > 0);
    let new = folder.start(2);
    assert_eq!(old.udp.stats().steered, 0);
    old.exit();

    wait_until(|| {
        let before = new.udp.stats().forwarded;
        assert!(peers.iter_mut().all(|peer| peer.ask("where") == 2));
        new.udp.stats().forwarded == before
    });
    assert!(new.udp.stats().steered > 0);
}
