//! When the descriptor wakes its host. The host here is edge-triggered, which forgives the least.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use punctual::{EventLoop, Interest, NestedLoop};

use crate::common::*;
use crate::with;

struct Host {
    outer: EventLoop,
    edges: Log<()>,
    nested: NestedLoop,
}

impl Host {
    fn of(event_loop: EventLoop) -> Host {
        let mut outer = real_loop();
        let edges = Log::new();
        let nested = event_loop.into_nested().unwrap();
        let descriptor = nested.as_fd().try_clone_to_owned().unwrap();
        let note = with!(edges => move |_: &mut _, _: &_, _| edges.push(()));
        outer.watch(descriptor, Interest::READ.edge(), note).unwrap();
        Host { outer, edges, nested }
    }

    fn new() -> Host {
        Host::of(real_loop())
    }

    fn is_woken_within(&mut self, wait: std::time::Duration) -> bool {
        let before = self.edges.len();
        self.outer.run_once(Some(wait)).unwrap();
        self.edges.len() > before
    }

    #[track_caller]
    fn run_until(&mut self, done: impl Fn() -> bool) {
        while !done() {
            assert!(self.is_woken_within(PATIENCE), "the host was left asleep");
            _ = self.nested.turn().unwrap();
        }
    }

    /// Turns it while it asks, which must end. Then a level-triggered host must be at rest too.
    #[track_caller]
    fn settle(&mut self) {
        let turn_if_woken = |_| self.is_woken_within(MS) && self.nested.turn().is_ok();
        assert!(!(0..100).all(turn_if_woken), "it never came to rest");
        let mut level = real_loop();
        let descriptor = self.nested.as_fd().try_clone_to_owned();
        level.watch(descriptor.unwrap(), Interest::READ, |_, _, _| panic!("readable")).unwrap();
        turn(&mut level);
    }
}

#[test]
fn what_is_added_between_turns_wakes_the_host_which_then_rests() {
    let mut host = Host::new();
    let log = Log::new();
    let handle = host.nested.handle();
    let local = host.nested.local_handle();
    let additions: [&dyn Fn(&mut NestedLoop); 6] = [
        &|_| handle.post(log.record(())).unwrap(),
        &|_| _ = handle.run_after(MS, log.record(())).unwrap(),
        &|_| local.defer(log.record(())).unwrap(),
        &|nested| nested.defer(log.record(())),
        &|nested| _ = nested.run_after(MS, log.record(())),
        &|nested| _ = nested.run_at_system_time(handle.system_time() + MS, log.record(())),
    ];
    for (add, count) in additions.into_iter().cycle().zip(1..=12) {
        host.settle();
        add(&mut host.nested);
        host.run_until(|| log.len() == count);
    }
}

#[test]
fn work_that_a_loop_had_before_it_was_nested_is_kept() {
    let mut event_loop = real_loop();
    let log = Log::new();
    event_loop.run_after(2 * MS, log.record("timer"));
    event_loop.handle().post(log.record("post")).unwrap();
    Host::of(event_loop).run_until(|| log.len() == 2);
}

#[test]
fn a_turn_does_not_wait_for_a_timer() {
    let mut nested = real_loop().into_nested().unwrap();
    for precision in [punctual::Precision::Standard, punctual::Precision::Exact] {
        nested.timer().precision(precision).after(PATIENCE, |_| panic!("it waited"));
        assert!(nested.turn().unwrap().is_continue());
    }
}

#[test]
fn a_periodic_timer_is_never_early_and_a_cancelled_one_wakes_nobody() {
    let mut host = Host::new();
    let log = Log::new();
    let start = Instant::now();
    let id = host.nested.run_every(10 * MS, with!(log => move |_, _| log.push(start.elapsed())));
    host.run_until(|| log.len() >= 3);
    assert!(log.entries().into_iter().zip(1..).all(|(at, count)| at >= 10 * MS * count));
    host.nested.cancel(id);
    host.settle();
    assert!(!host.is_woken_within(30 * MS));
}

#[test]
fn a_socket_that_is_left_ready_makes_a_new_edge() {
    let mut host = Host::new();
    let log = Log::new();
    let (near, mut far) = pair();
    let read_one = with!(log => move |_: &mut _, mut near: &Stream, _| {
        log.push(near.read(&mut [0]).unwrap());
    });
    host.nested.watch(near, Interest::READ, read_one).unwrap();
    host.settle();
    far.write_all(b"abcde").unwrap();
    host.run_until(|| log.len() == 5);
    host.settle();
}

#[test]
fn work_that_takes_many_turns_asks_for_each() {
    fn again(cx: &mut punctual::Context, log: Log<()>) {
        log.push(());
        if log.len() < 50 {
            cx.handle().post(move |cx| again(cx, log)).unwrap();
        }
    }
    let mut host = Host::new();
    let log = Log::new();
    again(&mut host.nested, log.clone());
    host.run_until(|| log.len() == 50);
    host.settle();
}

#[test]
fn a_stop_from_another_thread_is_reported_once() {
    let mut host = Host::new();
    host.settle();
    let handle = host.nested.handle();
    std::thread::spawn(move || handle.stop()).join().unwrap();
    assert!(host.is_woken_within(PATIENCE) && host.nested.turn().unwrap().is_break());
    assert!(host.nested.turn().unwrap().is_continue());
    host.settle();
}

#[test]
fn the_work_that_a_panic_leaves_wakes_the_host_again() {
    let mut host = Host::new();
    let log = Log::new();
    host.nested.defer(with!(log => move |cx| {
        cx.run_after(MS, log.record(()));
        panic!("planned");
    }));
    assert!(host.is_woken_within(PATIENCE));
    assert!(panic::catch_unwind(AssertUnwindSafe(|| host.nested.turn())).is_err());
    host.run_until(|| log.len() == 1);
}

#[test]
#[cfg(feature = "net")]
fn sessions_are_served_and_time_out() {
    use punctual::net::{Connection, Session, TcpServer};

    struct Echo;
    impl Session for Echo {
        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            conn.send(data);
            conn.set_idle_timeout(5 * MS);
            data.len()
        }
    }
    let mut host = Host::new();
    let server = TcpServer::bind("127.0.0.1:0").unwrap();
    let server = server.serve_local(&mut host.nested, || Echo).unwrap();
    let mut peer = std::net::TcpStream::connect(server.local_addr().as_ip().unwrap()).unwrap();
    peer.write_all(b"hello").unwrap();
    host.run_until(|| server.connections() == 1);
    host.run_until(|| server.connections() == 0);
    let mut echoed = [0; 5];
    peer.read_exact(&mut echoed).unwrap();
    assert_eq!(&echoed, b"hello");
}

#[test]
#[cfg(feature = "task")]
fn a_future_that_the_host_wakes_is_polled() {
    let mut host = Host::new();
    let log = Log::new();
    let (send, receive) = tokio::sync::oneshot::channel();
    host.nested.spawn(with!(log => async move { log.push(receive.await.unwrap()) }));
    host.settle();
    send.send(7).unwrap();
    host.run_until(|| log.entries() == [7]);
}
