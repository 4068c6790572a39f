//! What allocates, and how much, as seen by a counting allocator.

mod common;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::hint::black_box;

use common::*;
use punctual::{EventLoop, Interest};

struct Counting;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static BYTES_HELD: Cell<isize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        BYTES_HELD.set(BYTES_HELD.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        BYTES_HELD.set(BYTES_HELD.get() - layout.size() as isize);
        #[cfg(all(feature = "net", target_os = "linux"))]
        large_buffers::note_freed(pointer, layout.size());
        // SAFETY: likewise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[track_caller]
fn assert_steady(event_loop: &mut EventLoop, mut round: impl FnMut(&mut EventLoop)) {
    (0..5).for_each(|_| round(event_loop));
    let before = ALLOCATIONS.get();
    (0..20).for_each(|_| round(event_loop));
    assert_eq!(ALLOCATIONS.get() - before, 0);
}

#[test]
fn dispatch_and_deferring_allocate_nothing() {
    let mut event_loop = real_loop();
    let _peers = [(); 20].map(|()| {
        let (near, far) = ready_pair();
        event_loop.watch(near, Interest::READ, |cx, _, _| cx.defer(|_| ())).unwrap();
        far
    });
    assert_steady(&mut event_loop, turn);
}

#[test]
fn ticks_and_small_one_shot_timers_allocate_nothing() {
    for timers in [10, 2_000] {
        let mut event_loop = virtual_loop();
        for i in 0..timers {
            event_loop.run_after(50 * US * i, |cx| _ = cx.run_every(100 * MS, |_, _| ()));
        }
        assert_steady(&mut event_loop, |event_loop| run_for(event_loop, 200 * MS));
    }
}

#[test]
fn posts_of_up_to_24_bytes_allocate_nothing() {
    // On virtual time, each turn runs the same number of them.
    let mut event_loop = virtual_loop();
    let (handle, payload) = (event_loop.handle(), [7u64; 3]);
    assert_steady(&mut event_loop, |event_loop| {
        (0..3_000).for_each(|_| handle.post(move |_| _ = black_box(payload)).unwrap());
        turns(event_loop, 3);
    });
}

#[test]
fn a_timer_takes_at_most_80_bytes_with_its_id() {
    let (mut event_loop, before) = (virtual_loop(), BYTES_HELD.get());
    let ids: Vec<_> =
        (0..100_000).map(|i| event_loop.run_after(SECOND + 500 * US * i, |_| ())).collect();
    assert!((BYTES_HELD.get() - before) as usize <= 80 * ids.len());
}

#[test]
fn memory_follows_live_timers_not_those_ever_armed() {
    let mut event_loop = virtual_loop();
    let mut ids: Vec<_> = (0..1_000).map(|_| event_loop.run_after(SECOND, |_| ())).collect();
    let before = BYTES_HELD.get();
    for i in 0..300_000 {
        let id = event_loop.run_after(SECOND + MS * i, |_| ());
        assert!(event_loop.cancel(std::mem::replace(&mut ids[i as usize % 1_000], id)));
    }
    assert!(BYTES_HELD.get() - before < 200_000);
}

#[cfg(feature = "task")]
#[test]
fn sleeping_allocates_nothing() {
    let mut event_loop = virtual_loop();
    let sleep = || punctual::task::sleep(MS);
    let allocations = event_loop.block_on(async {
        for _ in 0..5 {
            sleep().await;
        }
        let before = ALLOCATIONS.get();
        for _ in 0..20 {
            sleep().await;
        }
        ALLOCATIONS.get() - before
    });
    assert_eq!(allocations.unwrap(), 0);
}

/// After `burst` and enough turns, the loop holds at most a tenth of what it did.
#[track_caller]
fn assert_given_back<T>(burst: impl FnOnce(&mut EventLoop) -> T) {
    let (mut event_loop, before) = (virtual_loop(), BYTES_HELD.get());
    event_loop.run_after(3_600 * SECOND, |_| ());
    let _kept = burst(&mut event_loop);
    let peak = BYTES_HELD.get() - before;
    turns(&mut event_loop, 300);
    let left = BYTES_HELD.get() - before;
    assert!(left < peak / 10, "{left} of {peak} bytes");
}

const BURST: usize = 200_000;

#[test]
fn what_a_burst_took_is_given_back() {
    assert_given_back(|cx| (0..BURST).for_each(|_| cx.defer(|_| ())));
    assert_given_back(|cx| (0..BURST).for_each(|_| cx.handle().post(|_| ()).unwrap()));
    assert_given_back(|cx| (0..BURST).for_each(|_| _ = cx.run_after(Default::default(), |_| ())));
    assert_given_back(|cx| {
        let ids: Vec<_> = (0..BURST).map(|_| cx.run_after(600 * SECOND, |_| ())).collect();
        cx.defer(move |cx| ids.into_iter().for_each(|id| assert!(cx.cancel(id))));
    });
    #[cfg(feature = "task")]
    assert_given_back(|cx| (0..BURST).for_each(|_| _ = cx.spawn(async {})));
    #[cfg(feature = "pace")]
    assert_given_back(|cx| {
        use punctual::pace::{Pacer, Rate};
        let pacer = Pacer::new(cx, Rate::UNLIMITED, |_, _: [u8; 1]| ());
        (0..BURST).for_each(|_| _ = pacer.send(cx, [0]));
        pacer
    });
    #[cfg(feature = "net")]
    assert_given_back(|cx| {
        let peer = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let socket = punctual::net::UdpSocket::bind(cx, "127.0.0.1:0").unwrap();
        // A queued datagram takes a few words, so this is as many bytes on any processor.
        let count = 2 * BURST / size_of::<usize>();
        (0..count).for_each(|_| _ = socket.send(b"x", peer.local_addr().unwrap()));
        (socket, peer)
    });
}

#[test]
fn diagnostics_allocate_nothing_for_an_event_a_timer_or_a_sleep() {
    let diagnostics =
        punctual::diagnose::Diagnostics::default().late_after(PATIENCE).recorder_size(64);
    let mut event_loop =
        options().diagnostics(diagnostics.watchdog(PATIENCE, |_| ())).build().unwrap();
    let (near, _far) = ready_pair();
    let ready = |cx: &mut punctual::Context, _: &_, _| cx.run_as("part", |cx| cx.defer(|_| ()));
    let watch = event_loop.watch(near, Interest::READ, ready).unwrap();
    assert_steady(&mut event_loop, turn);
    assert!(event_loop.unwatch(watch));
    // On Windows, `polling` allocates to wait for the system's timer.
    if !cfg!(windows) {
        assert_steady(&mut event_loop, |event_loop| run_for(event_loop, MS));
    }
}

/// Freeing a block takes time for each of its pages that is in memory. So does growing one, which
/// this allocator does by copying it and freeing it.
#[cfg(all(feature = "net", target_os = "linux"))]
mod large_buffers {
    use std::io::{self, Read, Write};
    use std::net::{Shutdown, TcpStream};
    use std::rc::Rc;
    use std::thread;
    use std::time::Instant;

    use punctual::net::{
        Bytes, Connection, ConnectionId, Decoded, Filter, Framing, Prefix, Session, TcpServer,
        TcpServerBuilder,
    };

    use super::*;

    const SIZE: usize = 16 << 20;
    /// Large blocks may be freed with their ends in memory, and an end may be a huge page.
    const MOST_RESIDENT: usize = 4 << 20;

    thread_local! {
        /// For each large block that this thread has freed, how much was in memory: the most of those.
        static MOST_FREED: Cell<Option<usize>> = const { Cell::new(None) };
    }

    pub(super) fn note_freed(block: *mut u8, size: usize) {
        if size <= MOST_RESIDENT {
            return;
        }
        // SAFETY: it takes no pointers.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let mut resident = 0;
        for offset in (block.align_offset(page)..size).step_by(page) {
            let mut state = 0;
            // SAFETY: it writes one byte for the one page, and does not touch that page.
            unsafe { libc::mincore(block.wrapping_add(offset).cast(), 1, &mut state) };
            resident += usize::from(state & 1) * page;
        }
        MOST_FREED.set(MOST_FREED.get().max(Some(resident)));
    }

    #[derive(Clone, Default)]
    struct Waiting {
        id: Rc<Cell<Option<ConnectionId>>>,
        messages: Rc<Cell<usize>>,
    }

    impl Session for Waiting {
        fn on_open(&mut self, conn: &mut Connection<'_>) {
            self.id.set(Some(conn.id()));
        }

        fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
            if data.len() < SIZE {
                return 0;
            }
            assert!(data[..SIZE].chunks(LETTERS.len()).all(|it| LETTERS.starts_with(it)));
            self.messages.set(self.messages.get() + 1);
            SIZE / 2 + 1
        }
    }

    /// Takes its input in records of this size, and changes nothing.
    struct Records(usize);

    impl Filter for Records {
        fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
            let record = input.get(..self.0).unwrap_or_default();
            out.data.extend_from_slice(record);
            Ok(record.len())
        }

        fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
            wire.extend_from_slice(data);
            Ok(())
        }
    }

    const LETTERS: &[u8] = b"the quick brown fox jumps over a lazy dog";

    fn message() -> Vec<u8> {
        let mut message = LETTERS.repeat(SIZE.div_ceil(LETTERS.len()));
        message.truncate(SIZE);
        message
    }

    /// Runs one connection to its end, with a timer always about to fire. Returns how many messages
    /// the session had.
    #[track_caller]
    fn assert_freed_in_steps(
        configure: impl FnOnce(TcpServerBuilder) -> TcpServerBuilder,
        start: impl FnOnce(&mut Connection<'_>),
        peer: impl FnOnce(&mut TcpStream) + Send,
    ) -> usize {
        let mut event_loop = virtual_loop();
        let session = Waiting::default();
        let options = configure(TcpServer::bind("127.0.0.1:0").unwrap());
        let make_session = with!(session => move || session.clone());
        let server = options.serve_local(&mut event_loop, make_session).unwrap();
        let mut client = TcpStream::connect(server.local_addr()).unwrap();
        client.set_read_timeout(Some(PATIENCE)).unwrap();
        client.set_write_timeout(Some(PATIENCE)).unwrap();
        run_until(&mut event_loop, || session.id.get().is_some());
        let id = session.id.get().unwrap();

        event_loop.run_after(US, |_| panic!("virtual time stands still"));
        MOST_FREED.set(None);
        id.with(&mut event_loop, start).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| {
                peer(&mut client);
                _ = client.shutdown(Shutdown::Write);
            });
            let started = Instant::now();
            while id.with(&mut event_loop, |_| ()).is_some() {
                assert!(started.elapsed() < PATIENCE, "the connection never closed");
                turn(&mut event_loop);
            }
        });
        turns(&mut event_loop, 10);
        let most = MOST_FREED.get().expect("a large buffer was freed");
        assert!(most <= MOST_RESIDENT, "{most} bytes were freed at once");
        session.messages.get()
    }

    fn writes(wire: Bytes) -> impl FnOnce(&mut TcpStream) + Send {
        move |client| client.write_all(&wire).unwrap()
    }

    fn reads_the_message(client: &mut TcpStream) {
        let mut received = vec![0; SIZE];
        client.read_exact(&mut received).unwrap();
        assert!(received == message());
    }

    #[test]
    fn a_framed_message_is_grown_and_freed_in_steps() {
        for framing in [Framing::lines(SIZE), Framing::length_prefixed(Prefix::U32Be, SIZE)] {
            let twice = framing.encode(&message()).unwrap().repeat(2);
            let peer = writes(twice.into());
            assert_eq!(assert_freed_in_steps(|it| it.framing(framing), |_| (), peer), 2);
        }
    }

    #[test]
    fn input_that_is_left_unused_is_freed_in_steps() {
        let peer = writes(message().into());
        assert_eq!(assert_freed_in_steps(|it| it.input_limit(SIZE), |_| (), peer), 1);
        let peer = writes(message().into());
        assert_eq!(assert_freed_in_steps(|it| it.framing(Framing::lines(SIZE)), |_| (), peer), 0);
    }

    #[test]
    fn filtered_input_is_freed_in_steps() {
        let small = |it: TcpServerBuilder| it.input_limit(SIZE).filter(|| Records(16 << 10));
        assert_eq!(assert_freed_in_steps(small, |_| (), writes(message().into())), 1);
        let endless = |it: TcpServerBuilder| it.input_limit(SIZE).filter(|| Records(SIZE));
        assert_eq!(assert_freed_in_steps(endless, |_| (), writes(vec![7; 6 << 20].into())), 0);
    }

    #[test]
    fn a_buffer_that_has_been_sent_is_freed_in_steps() {
        let sends: [fn(&mut Connection<'_>); 3] = [
            |conn| assert!(conn.send_bytes(message().into())),
            |conn| conn.sender().send_bytes(message().into()).unwrap(),
            |conn| {
                let mut rest = Bytes::from(message());
                let first = rest.split_to(SIZE - 1);
                assert!(conn.send_all([first, rest]));
            },
        ];
        for send in sends {
            assert_freed_in_steps(|it| it, send, reads_the_message);
            assert_freed_in_steps(|it| it.filter(|| Records(1)), send, reads_the_message);
        }
    }

    #[test]
    fn a_buffer_that_is_not_all_sent_is_freed_in_steps() {
        let sends: [fn(&mut Connection<'_>); 4] = [
            |conn| {
                let start = Bytes::from(message()).slice(..8 << 10);
                assert!(conn.send_bytes(start));
            },
            |conn| {
                assert!(conn.send_bytes(message().into()));
                conn.abort();
            },
            |conn| {
                conn.sender().send_bytes(message().into()).unwrap();
                conn.abort();
            },
            |conn| {
                conn.finish_sending();
                assert!(!conn.send_bytes(message().into()));
            },
        ];
        for send in sends {
            assert_freed_in_steps(|it| it, send, |_| ());
        }
    }
}
