//! What a connection takes with it, and which connections stay.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use punctual::net::{CloseReason, Framing, Handover, Rate, Sender, TcpServer};

use crate::client::Client;
use crate::common::{MS, PATIENCE, SECOND, pool, real_loop, run_until, wait_until};
use crate::format::FromOld;
use crate::probe::{Event, Probe, pattern};
use crate::rig::{Folder, Generation, Options};
use crate::wire::{Step, Verdict, stand_between};

/// More than the kernel's buffers take.
const BULK: usize = 12 << 20;

fn sender_of(generation: &Generation, client: &mut Client) -> Sender {
    client.ask("sender");
    generation.event(|event| match event {
        Event::Sender(sender) => Some(sender),
        _ => None,
    })
}

#[test]
fn connections_go_on_in_the_new_process_and_count_there() {
    let folder = Folder::new();
    let old = folder.start(1);
    // These take several batches.
    let mut clients: Vec<_> = (0..400).map(|_| old.client()).collect();
    let new = folder.start_with(2, Options { loops: 3, ..Options::default() });
    old.wait().unwrap();

    assert!(clients.iter_mut().all(|client| client.ask("again") == 2));
    assert_eq!(Client::connect(old.address()).ask("first"), 2);
    assert_eq!(old.tcp.stats().closes.iter().collect::<Vec<_>>(), [("handed_over", 400)]);
    assert_eq!(new.tcp.stats().accepted, 401);
    drop(clients);
    wait_until(|| new.tcp.connections() == 0);
}

#[test]
fn a_session_leaves_and_closes_in_one_process_and_arrives_in_the_other() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    let new = folder.start(2);
    old.wait().unwrap();
    client.ask("whoami");

    let events: Vec<_> = old.events.try_iter().collect();
    assert!(
        matches!(events[..], [Event::Left, Event::Closed(CloseReason::HandedOver)]),
        "{events:?}"
    );
    // The first session only tried a state.
    assert!(matches!(new.next_close(), CloseReason::HandedOver));
    let events: Vec<_> = new.events.try_iter().collect();
    assert!(matches!(events[..], [Event::Restored, Event::Arrived]), "{events:?}");
    let own_address = client.stream.get_ref().local_addr().unwrap();
    assert_eq!(client.line().unwrap(), format!("{own_address} {}", "hello\nwhoami\n".len()));
}

#[test]
fn unused_input_goes_along() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    let long = "x".repeat(500_000);
    client.write(&long);
    wait_until(|| old.tcp.stats().bytes_received == ("hello\n".len() + long.len()) as u64);
    let _new = folder.start(2);
    old.exit();

    client.write("y\n");
    assert_eq!(client.expect(&(long + "y")), 2);
}

#[test]
fn unsent_bytes_and_files_go_along_in_order() {
    let folder = Folder::new();
    let file = folder.file("file");
    fs::write(&file, pattern(1 << 20)).unwrap();
    let old = folder.start(1);
    let mut client = old.client();
    let requests = [format!("bulk {BULK}"), format!("file {}", file.display()), "sender".into()];
    client.write(requests.join("\n") + "\n");
    old.event(|event| matches!(event, Event::Sender(_)).then_some(()));
    fs::remove_file(&file).unwrap();
    let new = folder.start(2);
    old.exit();
    wait_until(|| new.tcp.stats().queued_bytes > BULK / 2);

    assert_eq!(client.expect(&requests[0]), 1);
    client.expect_bytes(&pattern(BULK));
    assert_eq!(client.expect(&requests[1]), 1);
    client.expect_bytes(&pattern(1 << 20)[1..]);
    assert_eq!(client.expect("sender"), 1);
    assert_eq!(client.ask("more"), 2);
}

#[test]
fn a_connection_whose_peer_has_finished_sends_the_rest_and_ends() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    let sender = sender_of(&old, &mut client);
    client.ask(&format!("bulk {BULK}"));
    client.stream.get_ref().shutdown(Shutdown::Write).unwrap();
    wait_until(|| sender.is_closed());
    let new = folder.start(2);
    old.exit();

    client.expect_bytes(&pattern(BULK));
    client.expect_end();
    assert!(matches!(new.next_real_close(), CloseReason::PeerClosed));
}

#[test]
fn a_connection_that_has_finished_sending_still_receives() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    client.ask("finish");
    client.expect_end();
    let new = folder.start(2);
    old.exit();

    let sender = {
        client.write("sender\n");
        new.event(|event| if let Event::Sender(sender) = event { Some(sender) } else { None })
    };
    assert!(sender.send(b"late").is_err());
    drop(client);
    assert!(matches!(new.next_real_close(), CloseReason::PeerClosed));
}

#[test]
fn a_sessions_own_settings_go_along() {
    let folder = Folder::new();
    let old = folder.start(1);
    let [mut framed, mut paused, mut halted] = [(); 3].map(|()| old.client());
    framed.ask("prefixed");
    paused.ask("pause");
    paused.write("unread\n");
    halted.ask("halt");
    halted.write("held\n");
    wait_until(|| old.tcp.stats().queued_bytes > 0);
    let new = folder.start(2);
    old.exit();

    framed.write(b"\x02\x00hi");
    assert_eq!(framed.expect("hi"), 2);
    assert_eq!(new.tcp.stats().bytes_received, 4);
    assert_eq!(new.tcp.stats().queued_bytes, "1 3 held\n".len());
    new.tcp.for_each_session(|_: &mut Probe, conn| {
        conn.resume_reading();
        conn.set_rate_limit(Rate::UNLIMITED);
    });
    assert_eq!((paused.expect("unread"), halted.expect("held")), (2, 1));
}

#[test]
fn a_timeout_counts_from_before_the_handover() {
    let folder = Folder::new();
    let hour = |tcp: punctual::net::TcpServerBuilder| tcp.receive_timeout(3_600 * SECOND);
    let old = folder.start_with(1, Options { tcp: hour, ..Options::default() });
    let _silent = old.client();
    thread::sleep(2 * SECOND);
    let mut lively = old.client();
    let _new = {
        let new = folder.start_with(
            2,
            Options { tcp: |it| it.receive_timeout(2 * SECOND), ..Options::default() },
        );
        assert!(matches!(new.next_real_close(), CloseReason::ReceiveTimeout));
        new
    };
    // Had the timeouts started afresh, both would have passed together.
    thread::sleep(100 * MS);
    assert_eq!(lively.ask("still here"), 2);
}

#[test]
fn a_sessions_own_idle_timeout_goes_along() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    client.ask("idle 3000");
    let new = folder.start(2);
    assert!(matches!(new.next_real_close(), CloseReason::IdleTimeout));
    client.expect_end();
}

#[test]
fn sessions_that_cannot_go_stay_until_they_end() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut staying = ["stay", "filter", "poison"].map(|request| {
        let mut client = old.client();
        client.ask(request);
        client
    });
    let mut going = old.client();
    let new = folder.start(2);

    assert_eq!(going.ask("where"), 2);
    assert!(staying.iter_mut().all(|client| client.ask("where") == 1));
    assert_eq!(new.client().ask("where"), 2);
    drop(staying);
    old.exit();
}

#[test]
fn a_batch_in_which_no_session_can_be_restored_does_not_stop_the_rest() {
    let folder = Folder::new();
    let old = folder.start_with(1, Options { loops: 1, ..Options::default() });
    let _sampled = old.client();
    let mut poisoned: Vec<_> = (0..400).map(|_| old.client()).collect();
    poisoned.iter_mut().for_each(|client| _ = client.ask("poison"));
    let mut sound = old.client();
    let _new = folder.start(2);
    assert_eq!((poisoned[0].ask("where"), sound.ask("where")), (1, 2));
}

#[test]
fn sessions_that_stay_are_shut_down_after_the_grace_period() {
    let folder = Folder::new();
    let old = folder.start_with(1, Options { grace: 200 * MS, ..Options::default() });
    let mut client = old.client();
    client.ask("stay");
    let before = Instant::now();
    let _new = folder.start(2);

    client.expect_end();
    assert!(before.elapsed() >= 200 * MS);
    assert!(matches!(old.next_close(), CloseReason::Shutdown));
    old.exit();
}

#[test]
fn connections_past_the_new_servers_limits_stay() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut backed_up = old.client();
    backed_up.ask(&format!("bulk {BULK}"));
    let mut clients: Vec<_> = (0..5).map(|_| old.client()).collect();
    let limits = |tcp: punctual::net::TcpServerBuilder| tcp.max_connections(3).send_limit(1 << 20);
    let new = folder.start_with(2, Options { tcp: limits, ..Options::default() });

    let mut generations: Vec<_> = clients.iter_mut().map(|client| client.ask("where")).collect();
    generations.sort();
    assert_eq!(generations, [1, 1, 2, 2, 2]);
    assert_eq!(new.tcp.connections(), 3);
    backed_up.expect_bytes(&pattern(BULK));
    assert_eq!(backed_up.ask("where"), 1);
}

#[test]
fn a_session_goes_once_its_work_is_done() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut busy = old.client();
    busy.ask("work");
    let working = old.event(|event| if let Event::Working(it) = event { Some(it) } else { None });
    let _idle = old.client();
    let new = Generation::begin(&folder.path(), 2, Options::default()).unwrap();
    new.event(|event| matches!(event, Event::Arrived).then_some(()));
    drop(working);

    assert_eq!(busy.line().unwrap(), "done");
    new.report().unwrap();
    assert_eq!(busy.ask("where"), 2);
}

#[test]
fn a_connection_that_is_being_kept_open_stays() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    client.ask("guard");
    let _guard = old.event(|event| if let Event::Guard(it) = event { Some(it) } else { None });
    let _new = folder.start(2);
    assert_eq!(client.ask("where"), 1);
}

/// Runs `meanwhile` once, while a batch is on its way.
fn hand_over_around(folder: &Folder, meanwhile: impl FnOnce() + Send + 'static) -> Generation {
    let mut meanwhile = Some(meanwhile);
    stand_between(&folder.file("near"), folder.path(), move |step| {
        if let Step::Old(FromOld::Connections { .. }) = step
            && let Some(meanwhile) = meanwhile.take()
        {
            meanwhile();
        }
        Verdict::Pass
    });
    let new = Generation::begin(&folder.file("near"), 2, Options::default()).unwrap();
    new.report().unwrap();
    new
}

#[test]
fn what_a_sender_sends_while_its_connection_is_away_follows_it() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    let sender = sender_of(&old, &mut client);
    let late = sender.clone();
    let _new = hand_over_around(&folder, move || late.send(b"late\n").unwrap());

    assert!(sender.send(b"too late\n").is_err());
    assert_eq!(client.line().unwrap(), "late");
    assert_eq!(client.ask("where"), 2);
}

#[test]
fn a_call_that_is_posted_while_its_connection_is_away_runs_before_that_goes() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    let sender = sender_of(&old, &mut client);
    let call = move || sender.post(|conn| _ = conn.send(b"called\n")).unwrap();
    let _new = hand_over_around(&folder, call);

    assert_eq!(client.line().unwrap(), "called");
    assert_eq!(client.ask("where"), 2);
    old.exit();
}

#[test]
fn busy_clients_notice_nothing_of_several_handovers() {
    let folder = Folder::new();
    let mut current = folder.start(1);
    let (address, udp_address) = (current.address(), current.udp.local_addr());
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        let mut clients: Vec<_> = (0..20).map(|_| current.client()).collect();
        let mut peers: Vec<_> = (0..20).map(|key| current.peer(key)).collect();
        let is_over = &is_over;
        scope.spawn(move || {
            while !is_over.load(Relaxed) {
                clients.iter_mut().for_each(|client| client.write("one\ntwo\nthr"));
                peers.iter().for_each(|peer| _ = ["one", "two"].map(|it| peer.send(it)));
                for client in &mut clients {
                    client.write("ee\n");
                    _ = ["one", "two", "three"].map(|request| client.expect(request));
                }
                peers.iter_mut().for_each(|peer| _ = ["one", "two"].map(|it| peer.expect(it)));
            }
        });
        scope.spawn(move || {
            for key in (100..3_000).take_while(|_| !is_over.load(Relaxed)) {
                Client::connect(address).ask("new");
                crate::client::UdpPeer::new(udp_address, key).ask("new");
                thread::sleep(MS);
            }
        });
        let _end = crate::common::OnDrop(Some(|| is_over.store(true, Relaxed)));
        for (generation, loops) in [(2, 2), (3, 1), (4, 3), (5, 2), (6, 2)] {
            thread::sleep(Duration::from_millis(50));
            let next = folder.start_with(generation, Options { loops, ..Options::default() });
            std::mem::replace(&mut current, next).exit();
        }
    });
}

#[test]
fn a_server_on_the_programs_own_loop_takes_over() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();

    let mut event_loop = real_loop();
    let (tell, events) = mpsc::channel();
    let mut handover = Handover::at(folder.path()).unwrap();
    let builder = handover.tcp("probe", || unreachable!()).unwrap().framing(Framing::lines(99));
    let server = builder.serve_local(&mut event_loop, move || Probe::new(2, tell.clone())).unwrap();
    let handover = handover.start(|result| result.unwrap()).unwrap();
    assert!(handover.wait().is_err(), "waiting on the loop's own thread would never end");
    client.write("half");
    run_until(&mut event_loop, || matches!(events.try_recv(), Ok(Event::Arrived)));
    client.write(" a line\n");
    run_until(&mut event_loop, || server.stats().bytes_sent > 0);
    assert_eq!(client.expect("half a line"), 2);
    // The UDP server has no successor, and ends as it has no session.
    old.exit();

    let (done, is_done) = mpsc::channel();
    handover.on_done(&mut event_loop, move |_, result| done.send(result).unwrap());
    server.shutdown(Duration::ZERO);
    run_until(&mut event_loop, || is_done.try_recv().is_ok_and(|result| result.is_ok()));
    assert!(!folder.path().exists());
}

#[test]
fn a_unix_sockets_file_is_removed_by_the_last_process_only() {
    let folder = Folder::new();
    let file = folder.file("server");
    let start = |generation| {
        let pool = pool(1);
        let mut handover = Handover::at(folder.path()).unwrap();
        let builder = handover.tcp("unix", || TcpServer::bind_unix(&file)).unwrap();
        let probe = move || Probe::new(generation, mpsc::channel().0);
        let server = builder.framing(Framing::lines(99)).serve(&pool, probe).unwrap();
        let (report, reported) = mpsc::channel();
        let handover = handover.start(move |result| report.send(result.is_ok()).unwrap()).unwrap();
        assert!(reported.recv_timeout(PATIENCE).unwrap());
        (pool, server, handover)
    };
    let ask = |client: &mut UnixStream| {
        let mut answer = [0; 6];
        client.write_all(b"?\n").and_then(|()| client.read_exact(&mut answer)).unwrap();
        answer
    };
    let (_old_pool, _, old) = start(1);
    let mut client = UnixStream::connect(&file).unwrap();
    assert_eq!(&ask(&mut client), b"1 1 ?\n");
    let (_new_pool, server, new) = start(2);
    old.wait().unwrap();

    assert_eq!(&ask(&mut client), b"2 2 ?\n");
    assert_eq!(&ask(&mut UnixStream::connect(&file).unwrap()), b"2 1 ?\n");
    server.shutdown(Duration::ZERO);
    new.wait().unwrap();
    assert!(!file.exists());
}
