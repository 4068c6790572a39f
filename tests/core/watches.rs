use std::cell::RefCell;
use std::io::{ErrorKind, Read, Write};
use std::rc::Rc;

use punctual::{Context, EventLoop, Interest, WatchId};

use crate::common::*;
use crate::with;

fn count_events(event_loop: &mut EventLoop, io: Stream, interest: Interest) -> (WatchId, Log<()>) {
    let log = Log::new();
    (event_loop.watch(io, interest, with!(log => move |_, _, _| log.push(()))).unwrap(), log)
}

/// Makes two watches ready in one batch. Whichever runs first does `act` to the other.
fn callbacks_when_one_acts_on_the_other(act: fn(&mut Context, WatchId, &Log)) -> Vec<&'static str> {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let ids = Log::new();
    let _peers = [1, 0].map(|other| {
        let (near, far) = ready_pair();
        let id = event_loop.watch(
            near,
            Interest::READ.oneshot(),
            with!(log, ids => move |cx, _, _| {
                log.push("ready");
                act(cx, ids.entries()[other], &log);
            }),
        );
        ids.push(id.unwrap());
        far
    });
    turns(&mut event_loop, 3);
    log.entries()
}

#[test]
fn an_event_collected_for_a_closed_socket_reaches_neither_it_nor_its_successor() {
    let log = callbacks_when_one_acts_on_the_other(|cx, other, log| {
        assert!(cx.unwatch(other));
        // The system hands out the lowest free number, and the loop the slot just freed.
        let (near, far) = pair();
        let log = log.clone();
        let on_ready = move |_: &mut _, _: &_, _| _ = (&far, log.push("successor"));
        cx.watch(near, Interest::READ, on_ready).unwrap();
    });
    assert_eq!(log, ["ready"]);
}

#[test]
fn pausing_holds_for_an_event_already_collected() {
    let log = callbacks_when_one_acts_on_the_other(|cx, other, _| {
        cx.modify(other, Interest::NONE).unwrap()
    });
    assert_eq!(log, ["ready"]);
}

#[test]
fn a_level_watch_fires_every_turn_while_ready() {
    let mut event_loop = virtual_loop();
    let (near, _far) = ready_pair();
    let (_, events) = count_events(&mut event_loop, near, Interest::READ);
    turns(&mut event_loop, 3);
    assert_eq!(events.len(), 3);
}

#[cfg(any(windows, polling_test_poll_backend))]
#[test]
fn edge_triggering_is_refused_where_the_system_has_none() {
    let mut event_loop = virtual_loop();
    let (near, _far) = ready_pair();
    let refused = event_loop.try_watch(near, Interest::READ.edge(), |_, _, _| ()).unwrap_err();
    assert_eq!(refused.error.kind(), ErrorKind::Unsupported);

    let (id, events) = count_events(&mut event_loop, refused.io, Interest::READ);
    let refused = event_loop.modify(id, Interest::READ.edge()).unwrap_err();
    turns(&mut event_loop, 2);
    assert_eq!((refused.kind(), events.len()), (ErrorKind::Unsupported, 2));
}

#[cfg(not(any(windows, polling_test_poll_backend)))]
#[test]
fn an_edge_watch_fires_for_each_arrival_and_each_modify() {
    let mut event_loop = virtual_loop();
    let (near, mut far) = ready_pair();
    let (id, events) = count_events(&mut event_loop, near, Interest::READ.edge());
    turns(&mut event_loop, 3);
    assert_eq!(events.len(), 1);
    far.write_all(b"y").unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(events.len(), 2);
    event_loop.modify(id, Interest::READ.edge()).unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(events.len(), 3);
    event_loop.modify(id, Interest::READ).unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(events.len(), 6);
}

#[test]
fn a_one_shot_watch_that_has_fired_takes_no_turns_even_after_a_hang_up() {
    let mut event_loop = real_loop();
    let (near, far) = ready_pair();
    let (_, events) =
        count_events(&mut event_loop, near, (Interest::READ | Interest::WRITE).oneshot());
    drop(far);
    run_for(&mut event_loop, 20 * MS);
    assert_eq!(events.len(), 1);
    assert!(event_loop.handle().stats().turns <= 2);
}

#[test]
fn a_one_shot_watch_fires_once_for_each_arming() {
    let mut event_loop = virtual_loop();
    let (near, mut far) = ready_pair();
    let (id, events) = count_events(&mut event_loop, near, Interest::READ.oneshot());
    turns(&mut event_loop, 2);
    far.write_all(b"y").unwrap();
    turns(&mut event_loop, 2);
    assert_eq!(events.len(), 1);
    event_loop.modify(id, Interest::READ.oneshot()).unwrap();
    turns(&mut event_loop, 3);
    assert_eq!(events.len(), 2);
}

#[test]
fn a_paused_watch_takes_no_turns_even_after_a_hang_up() {
    let mut event_loop = real_loop();
    let (near, far) = ready_pair();
    let (id, events) = count_events(&mut event_loop, near, Interest::NONE);
    drop(far);
    run_for(&mut event_loop, 20 * MS);
    assert_eq!(events.len(), 0);
    assert!(event_loop.handle().stats().turns <= 2);

    event_loop.modify(id, Interest::READ).unwrap();
    run_until(&mut event_loop, || events.len() == 1);
}

#[test]
fn an_event_says_only_what_was_asked() {
    for interest in [Interest::READ, Interest::WRITE, Interest::READ | Interest::WRITE] {
        let mut event_loop = virtual_loop();
        let log = Log::new();
        let (near, _far) = ready_pair();
        let id = event_loop.watch(near, interest, with!(log => move |_, _, event| log.push(event)));
        turn(&mut event_loop);
        let event = log.entries()[0];
        assert_eq!(event.id(), id.unwrap());
        assert_eq!(event.is_readable(), interest.is_readable());
        assert_eq!(event.is_writable(), interest.is_writable());
        assert!(!event.is_hangup() && !event.is_error());
    }
}

#[cfg(unix)]
#[test]
fn a_hang_up_or_error_counts_as_ready_for_what_was_asked() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let (reader, _) = std::io::pipe().unwrap();
    let (_, writer) = std::io::pipe().unwrap();
    event_loop
        .watch(
            reader,
            Interest::READ,
            with!(log => move |_, mut pipe, event| {
                assert!(event.is_readable() && !event.is_writable());
                assert_eq!(pipe.read(&mut [0]).unwrap(), 0);
                log.push("end of file");
            }),
        )
        .unwrap();
    event_loop
        .watch(
            writer,
            Interest::WRITE,
            with!(log => move |_, mut pipe, event| {
                assert!(event.is_writable() && !event.is_readable());
                assert_eq!(pipe.write(&[0]).unwrap_err().kind(), ErrorKind::BrokenPipe);
                log.push("broken pipe");
            }),
        )
        .unwrap();
    turn(&mut event_loop);
    assert_eq!(log.len(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_can_be_watched() {
    let mut event_loop = real_loop();
    let log = Log::new();
    let terminal = std::fs::File::options().read(true).write(true).open("/dev/ptmx").unwrap();
    (&terminal).write_all(b"k").unwrap();
    event_loop
        .watch(
            terminal,
            Interest::READ.oneshot(),
            with!(log => move |_, mut terminal, _| {
                let mut echo = [0];
                terminal.read_exact(&mut echo).unwrap();
                log.push(echo);
            }),
        )
        .unwrap();
    run_until(&mut event_loop, || log.entries() == [*b"k"]);
}

#[test]
fn a_callback_that_unwatches_itself_keeps_its_object_until_it_returns() {
    let mut event_loop = real_loop();
    let (near, mut far) = ready_pair();
    event_loop
        .watch(near, Interest::READ, |cx, mut near, event| {
            assert!(cx.unwatch(event.id()) && !cx.unwatch(event.id()));
            near.read_exact(&mut [0]).unwrap();
            near.write_all(b"bye").unwrap();
        })
        .unwrap();
    turn(&mut event_loop);

    let mut received = Vec::new();
    far.set_nonblocking(false).unwrap();
    far.read_to_end(&mut received).unwrap();
    assert_eq!(received, b"bye");
}

#[test]
fn the_loop_deregisters_before_it_drops_the_object() {
    let mut event_loop = real_loop();
    let (near, _far) = ready_pair();
    // The system keeps a registration for as long as any duplicate is open.
    let _duplicate = near.try_clone().unwrap();
    let (id, _) = count_events(&mut event_loop, near, Interest::READ);
    event_loop.unwatch(id);
    run_for(&mut event_loop, 20 * MS);
    assert_eq!(event_loop.handle().stats().turns, 1);
}

#[test]
fn a_second_watch_on_a_descriptor_fails_and_hands_the_object_back() {
    let mut event_loop = virtual_loop();
    let log = Log::new();
    let (near, _far) = ready_pair();
    let near = Rc::new(near);
    let id =
        event_loop.watch(near.clone(), Interest::NONE, with!(log => move |_, _, _| log.push(())));

    let refused =
        event_loop.try_watch(near.clone(), Interest::READ, |_, _, _| panic!()).unwrap_err();

    assert_eq!(refused.error.kind(), ErrorKind::AlreadyExists);
    assert!(Rc::ptr_eq(&refused.io, &near));
    event_loop.modify(id.unwrap(), Interest::READ).unwrap();
    turn(&mut event_loop);
    assert_eq!((log.len(), event_loop.handle().stats().watches), (1, 1));
}

#[test]
fn a_spent_or_foreign_watch_id_reaches_no_watch() {
    let mut ours = virtual_loop();
    let mut theirs = virtual_loop();
    let (near, _far) = ready_pair();
    let (foreign, _) = count_events(&mut theirs, pair().0, Interest::READ);
    let (spent, _) = count_events(&mut ours, pair().0, Interest::READ);
    ours.unwatch(spent);
    let (_, events) = count_events(&mut ours, near, Interest::READ);

    for id in [foreign, spent] {
        assert_eq!(ours.modify(id, Interest::NONE).unwrap_err().kind(), ErrorKind::NotFound);
        assert!(!ours.unwatch(id) && ours.take_watched::<Stream>(id).is_none());
    }
    turn(&mut ours);
    assert_eq!(events.len(), 1);
}

#[test]
fn a_watched_object_can_be_taken_back_once_its_callback_has_returned() {
    let mut event_loop = virtual_loop();
    let (near, _far) = ready_pair();
    let taken = Rc::new(RefCell::new(None));
    event_loop
        .watch(
            near,
            Interest::READ,
            with!(taken => move |cx, _, event| {
                assert!(cx.take_watched::<Stream>(event.id()).is_none());
                cx.defer(with!(taken => move |cx| {
                    assert!(cx.take_watched::<std::fs::File>(event.id()).is_none());
                    taken.replace(cx.take_watched::<Stream>(event.id()));
                }));
            }),
        )
        .unwrap();
    turns(&mut event_loop, 2);

    let (_, events) = count_events(&mut event_loop, taken.take().unwrap(), Interest::READ);
    turn(&mut event_loop);
    assert_eq!(events.len(), 1);
}
