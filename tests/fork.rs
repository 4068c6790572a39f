//! A forked child and the loops that it inherits. Each test runs in a process of its own.
#![cfg(target_os = "linux")]

mod common;

use std::io::{ErrorKind, Read, Write};
use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::Duration;

use common::*;
use punctual::{BlockingPool, Context, EventLoop, Interest};

/// Runs the test again alone, where no other test's thread can hold a lock at the fork.
fn alone(test: impl FnOnce()) {
    if run_in_a_new_process(thread::current().name().unwrap()).is_none() {
        test();
    }
}

fn fork() -> libc::pid_t {
    // SAFETY: the process's other threads are at rest, and the C library makes its heap safe to use.
    let child = unsafe { libc::fork() };
    assert!(child >= 0);
    if child == 0 {
        // SAFETY: the call takes no pointers. It ends a child that hangs.
        unsafe { libc::alarm(PATIENCE.as_secs() as u32) };
    }
    child
}

fn exit_after(f: impl FnOnce()) -> ! {
    let has_failed = panic::catch_unwind(AssertUnwindSafe(f)).is_err();
    // SAFETY: the call takes no pointers.
    unsafe { libc::_exit(has_failed.into()) }
}

#[track_caller]
fn wait_for(child: libc::pid_t) {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert_eq!(status, 0, "the child failed");
}

/// Gives a child its copy of `inherited`, waits for it to succeed, and returns the parent's.
#[track_caller]
fn in_a_child<T>(inherited: T, f: impl FnOnce(T)) -> T {
    match fork() {
        0 => exit_after(|| f(inherited)),
        child => wait_for(child),
    }
    inherited
}

fn watch_for_a_byte(cx: &mut Context, log: &Log) -> (punctual::WatchId, Stream) {
    let (near, far) = pair();
    let read = with!(log => move |_: &mut Context, mut near: &Stream, _| {
        near.read_exact(&mut [0]).unwrap();
        log.push("byte");
    });
    (cx.watch(near, Interest::READ, read).unwrap(), far)
}

#[test]
fn a_child_that_drops_a_loop_leaves_its_parent_the_watches_timers_and_posts() {
    alone(|| {
        let mut event_loop = real_loop();
        let log = Log::new();
        let [(first, mut a), (_, mut b)] =
            [(); 2].map(|()| watch_for_a_byte(&mut event_loop, &log));
        event_loop.run_after(20 * MS, log.record("timer"));
        event_loop.on_shutdown(log.record("hook"));
        event_loop.handle().post(log.record("post")).unwrap();

        let mut event_loop = in_a_child(event_loop, |mut event_loop| {
            assert!(event_loop.unwatch(first));
            drop(event_loop);
            assert_eq!(log.len(), 0, "the parent's work is not done twice");
        });
        a.write_all(b"x").and(b.write_all(b"x")).unwrap();
        run_until(&mut event_loop, || log.len() == 4);
    });
}

#[test]
fn using_an_inherited_loop_is_an_error_that_says_why() {
    alone(|| {
        let mut event_loop = real_loop();
        let log = Log::new();
        let (id, _far) = watch_for_a_byte(&mut event_loop, &log);
        in_a_child(event_loop, |mut event_loop| {
            let posted = event_loop.handle().post(|_| ()).unwrap_err();
            assert!(posted.to_string().contains("forked"), "{posted}");
            assert!(event_loop.handle().call(|_| ()).is_err());
            let errors = [
                event_loop.run().unwrap_err(),
                event_loop.run_once(None).unwrap_err(),
                event_loop.modify(id, Interest::NONE).unwrap_err(),
                event_loop.watch(pair().0, Interest::READ, |_, _, _| ()).unwrap_err(),
                event_loop.into_nested().unwrap_err(),
            ];
            for error in errors {
                assert_eq!(error.kind(), ErrorKind::Unsupported);
                assert!(error.to_string().contains("parent of this forked process"), "{error}");
            }
        });
    });
}

#[test]
fn a_child_forked_in_a_callback_does_none_of_the_rest_of_the_turn() {
    alone(|| {
        let mut event_loop = real_loop();
        let log = Log::new();
        let child = Log::new();
        event_loop.run_after(Duration::ZERO, with!(child => move |_| child.push(fork())));
        event_loop.run_after(Duration::ZERO, log.record("timer"));
        event_loop.run_after(Duration::ZERO, |cx| cx.stop());
        let result = event_loop.run();
        match child.entries()[0] {
            0 => exit_after(|| {
                drop(event_loop);
                assert_eq!((result.unwrap_err().kind(), log.len()), (ErrorKind::Unsupported, 0));
            }),
            child => wait_for(child),
        }
        assert!(result.is_ok() && log.len() == 1);
    });
}

#[test]
fn a_child_neither_stops_nor_wakes_nor_waits_for_its_parents_pool() {
    alone(|| {
        let pool = pool(1);
        let handle = pool.pick().clone();
        handle.call(|_| ()).unwrap();
        thread::sleep(10 * MS);
        wait_until(|| handle.busy_for().is_zero());
        let pool = in_a_child(pool, |pool| {
            pool.pick().stop();
            drop(pool);
        });
        assert_eq!(pool.pick().call(|_| 7).unwrap(), 7);
    });
}

fn run_a_job(event_loop: &mut EventLoop) {
    let log = Log::new();
    BlockingPool::shared().run(event_loop, || 7, with!(log => move |_, it| log.push(it.unwrap())));
    run_until(event_loop, || log.entries() == [7]);
}

#[test]
fn a_new_loop_in_a_child_and_a_grandchild_has_timers_pools_and_blocking_jobs() {
    fn work() {
        let mut event_loop = real_loop();
        run_for(&mut event_loop, MS);
        run_a_job(&mut event_loop);
        assert_eq!(pool(1).pick().call(|_| 7).unwrap(), 7);
    }
    alone(|| {
        work();
        in_a_child((), |()| {
            work();
            in_a_child((), |()| work());
        });
        work();
    });
}

#[test]
#[cfg(feature = "signal")]
fn a_childs_signal_is_not_reported_to_its_parent() {
    use punctual::signal::{self, Signal};

    fn raise() {
        // SAFETY: the call takes no pointers, and the signal has a handler.
        unsafe { libc::raise(libc::SIGUSR1) };
    }
    fn listen(log: &Log<()>) -> EventLoop {
        let mut event_loop = real_loop();
        signal::watch(&mut event_loop, Signal::User1, with!(log => move |_| log.push(()))).unwrap();
        event_loop
    }
    alone(|| {
        let log = Log::new();
        let mut event_loop = in_a_child(listen(&log), |_inherited| {
            let mut own = listen(&log);
            raise();
            run_until(&mut own, || log.len() == 1);
        });
        turns(&mut event_loop, 2);
        assert_eq!(log.len(), 0);
        raise();
        run_until(&mut event_loop, || log.len() == 1);
    });
}

#[cfg(feature = "net")]
mod sockets {
    use std::os::unix::net::UnixStream;

    use punctual::net::{Connection, Session, TcpServer, TcpServerBuilder, UdpSocket};

    use super::*;

    struct Echo;

    impl Session for Echo {
        fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
            conn.send(data);
            data.len()
        }
    }

    fn assert_echoes(event_loop: &mut EventLoop, mut peer: &UnixStream) {
        peer.set_nonblocking(true).and(peer.write_all(b"x")).unwrap();
        run_until(event_loop, || match peer.read(&mut [0]) {
            Ok(count) => {
                assert_eq!(count, 1);
                true
            }
            Err(_) => false,
        });
    }

    #[test]
    fn a_child_that_drops_a_server_leaves_its_socket_file_and_connections() {
        alone(|| {
            let path = std::env::temp_dir().join(format!("punctual-fork-{}", std::process::id()));
            let mut event_loop = real_loop();
            let server = TcpServer::bind_unix(&path).unwrap().serve_local(&mut event_loop, || Echo);
            let old = UnixStream::connect(&path).unwrap();
            assert_echoes(&mut event_loop, &old);

            let (server, mut event_loop) = in_a_child((server.unwrap(), event_loop), drop);
            assert_echoes(&mut event_loop, &old);
            assert_echoes(&mut event_loop, &UnixStream::connect(&path).unwrap());
            drop((server, event_loop));
            assert!(!path.exists());
        });
    }

    /// Runs `f` while a child that does nothing has a copy of every descriptor.
    fn beside_a_child(f: impl FnOnce()) {
        let (near, mut far) = UnixStream::pair().unwrap();
        let child = fork();
        if child == 0 {
            drop(near);
            exit_after(|| _ = far.read(&mut [0]));
        }
        f();
        drop(near);
        wait_for(child);
    }

    /// The time is shorter than a child can live.
    fn next_read(mut peer: &std::net::TcpStream) -> Result<usize, ErrorKind> {
        peer.set_read_timeout(Some(PATIENCE / 3)).unwrap();
        peer.read(&mut [0]).map_err(|error| error.kind())
    }

    /// What the peer reads, once `end` has ended its connection.
    fn end_beside_a_child(
        server: TcpServerBuilder,
        end: impl FnOnce(&mut Option<EventLoop>, &TcpServer, &std::net::TcpStream),
    ) -> Result<usize, ErrorKind> {
        let mut event_loop = virtual_loop();
        let server = server.serve_local(&mut event_loop, || Echo).unwrap();
        let peer = std::net::TcpStream::connect(server.local_addr()).unwrap();
        wait_until(|| {
            turns(&mut event_loop, 2);
            server.connections() == 1
        });
        let mut event_loop = Some(event_loop);
        let mut read = Ok(1);
        beside_a_child(|| {
            end(&mut event_loop, &server, &peer);
            if let Some(event_loop) = &mut event_loop {
                run_until(event_loop, || server.connections() == 0);
            }
            read = next_read(&peer);
        });
        read
    }

    fn listen() -> TcpServerBuilder {
        TcpServer::bind("127.0.0.1:0").unwrap()
    }

    #[test]
    fn a_peer_sees_each_kind_of_end_though_a_child_has_a_copy_of_the_socket() {
        alone(|| {
            let timed_out = end_beside_a_child(listen().idle_timeout(SECOND), |_, _, _| ());
            let half_closed = end_beside_a_child(listen(), |_, _, peer| {
                peer.shutdown(std::net::Shutdown::Write).unwrap();
            });
            let dropped = end_beside_a_child(listen(), |event_loop, _, _| *event_loop = None);
            assert_eq!([timed_out, half_closed, dropped], [Ok(0); 3]);
        });
    }

    #[test]
    fn a_peer_sees_a_reset_though_a_child_has_a_copy_of_the_socket() {
        struct Abort;
        impl Session for Abort {
            fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
                conn.abort();
                data.len()
            }
        }
        alone(|| {
            let mut event_loop = real_loop();
            let server = listen().serve_local(&mut event_loop, || Abort).unwrap();
            let mut peer = std::net::TcpStream::connect(server.local_addr()).unwrap();
            run_until(&mut event_loop, || server.connections() == 1);
            beside_a_child(|| {
                peer.write_all(b"x").unwrap();
                run_until(&mut event_loop, || server.connections() == 0);
                assert_eq!(next_read(&peer), Err(ErrorKind::ConnectionReset));
            });
        });
    }

    #[test]
    fn a_listener_stops_for_a_child_too_unless_the_child_could_serve_it() {
        fn is_listening_after_shutdown(server: TcpServerBuilder) -> bool {
            let mut event_loop = real_loop();
            let log = Log::new();
            let mut is_listening = false;
            let server = server.serve_local(&mut event_loop, || Echo).unwrap();
            server.on_done(&mut event_loop, log.record("done"));
            beside_a_child(|| {
                server.shutdown(SECOND);
                run_until(&mut event_loop, || log.len() == 1);
                let port = server.local_addr().as_ip().unwrap().port();
                let entry = format!("0100007F:{port:04X} 00000000:0000 0A");
                is_listening = std::fs::read_to_string("/proc/net/tcp").unwrap().contains(&entry);
            });
            is_listening
        }
        alone(|| {
            assert!(!is_listening_after_shutdown(listen()));
            let own = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            assert!(is_listening_after_shutdown(TcpServer::adopt(own)));
            assert!(is_listening_after_shutdown(in_a_child(listen(), drop)));
        });
    }

    #[test]
    #[cfg(feature = "task")]
    fn a_peer_sees_a_dropped_stream_end_though_a_child_has_a_copy_of_the_socket() {
        alone(|| {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let mut event_loop = real_loop();
            let connecting = punctual::task::TcpStream::connect(listener.local_addr().unwrap());
            let stream = event_loop.block_on(connecting).unwrap().unwrap();
            let peer = listener.accept().unwrap().0;
            beside_a_child(|| {
                drop(stream);
                assert_eq!(next_read(&peer), Ok(0));
            });
        });
    }

    #[test]
    fn a_child_does_not_wait_for_its_parents_server() {
        alone(|| {
            let pool = pool(1);
            let server = TcpServer::bind("127.0.0.1:0").unwrap().serve(&pool, || Echo).unwrap();
            pool.pick().call(|_| ()).unwrap();
            thread::sleep(10 * MS);
            in_a_child(server, |server| {
                assert!(matches!(server.wait(), Err(punctual::CallError::Closed)));
                let mut event_loop = real_loop();
                let log = Log::new();
                server.on_done(&mut event_loop, log.record("done"));
                run_until(&mut event_loop, || log.len() == 1);
            });
        });
    }

    #[test]
    fn children_serve_a_listener_that_their_parent_bound() {
        alone(|| {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let mut peer = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
            peer.write_all(b"x").and(peer.shutdown(std::net::Shutdown::Write)).unwrap();
            in_a_child(listener, |listener| {
                let mut event_loop = real_loop();
                let server = TcpServer::adopt(listener).serve_local(&mut event_loop, || Echo);
                let server = server.unwrap();
                run_until(&mut event_loop, || server.stats().bytes_sent == 1);
            });
            assert_eq!(peer.read(&mut [0; 2]).unwrap(), 1);
        });
    }

    #[test]
    fn a_datagram_that_was_queued_at_the_fork_is_sent_once() {
        alone(|| {
            let peer = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
            let mut event_loop = real_loop();
            let socket = UdpSocket::bind(&mut event_loop, "127.0.0.1:0").unwrap();
            assert!(socket.send(b"once", peer.local_addr().unwrap()) && socket.queued_bytes() > 0);
            let (socket, mut event_loop) = in_a_child((socket, event_loop), drop);
            socket.send(b"last", peer.local_addr().unwrap());
            run_until(&mut event_loop, || socket.queued_bytes() == 0);
            for expected in [b"once", b"last"] {
                let mut datagram = [0; 4];
                peer.recv(&mut datagram).unwrap();
                assert_eq!(&datagram, expected);
            }
        });
    }

    #[test]
    fn a_child_looks_up_names_after_its_parent_has() {
        fn look_up() {
            let mut event_loop = real_loop();
            let log = Log::new();
            let done =
                with!(log => move |_: &mut Context, it: std::io::Result<_>| log.push(it.is_ok()));
            punctual::net::resolve(&mut event_loop, "localhost:80", done);
            run_until(&mut event_loop, || log.entries() == [true]);
        }
        alone(|| {
            look_up();
            in_a_child((), |()| look_up());
        });
    }

    #[test]
    #[cfg(feature = "task")]
    fn a_child_that_drops_a_writing_half_does_not_end_the_stream() {
        use futures_lite::AsyncWriteExt;

        alone(|| {
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let mut event_loop = real_loop();
            let connecting = punctual::task::TcpStream::connect(listener.local_addr().unwrap());
            let halves = event_loop.block_on(connecting).unwrap().unwrap().into_split();
            let (mut halves, mut event_loop) = in_a_child((halves, event_loop), drop);
            event_loop.block_on(halves.1.write_all(b"x")).unwrap().unwrap();
        });
    }

    #[test]
    #[cfg(all(feature = "signal", feature = "task"))]
    fn every_descriptor_closes_on_exec() {
        use punctual::net::TcpClient;
        use punctual::task;

        fn open_descriptors() -> std::collections::BTreeSet<libc::c_int> {
            // SAFETY: the call takes no pointers, and only reads a flag.
            (0..256).filter(|&fd| unsafe { libc::fcntl(fd, libc::F_GETFD) } >= 0).collect()
        }
        alone(|| {
            let before = open_descriptors();
            let mut event_loop = real_loop();
            let pool = pool(2);
            let cx: &mut Context = &mut event_loop;
            let server = TcpServer::bind("127.0.0.1:0").unwrap().serve(&pool, || Echo).unwrap();
            let address = server.local_addr().as_ip().unwrap();
            let _client = TcpClient::to(address).connect(cx, || Echo);
            let _socket = UdpSocket::bind(cx, "127.0.0.1:0").unwrap();
            cx.run_at_system_time(cx.system_time() + PATIENCE, |_| ());
            punctual::signal::watch(cx, punctual::signal::Signal::User2, |_| ()).unwrap();
            let _nested = real_loop().into_nested();
            let streams = async {
                let listener = task::TcpListener::bind("127.0.0.1:0")?;
                let stream = task::TcpStream::connect(listener.local_addr()?).await?;
                std::io::Result::Ok((listener.accept().await?, stream, listener))
            };
            let _streams = event_loop.block_on(streams).unwrap().unwrap();
            run_until(&mut event_loop, || server.connections() == 1);

            let ours = &open_descriptors() - &before;
            assert!(ours.len() >= 15, "{ours:?}");
            for fd in ours {
                // SAFETY: as above.
                let flags = unsafe { libc::fcntl(fd, libc::F_GETFD) };
                let what = std::fs::read_link(format!("/proc/self/fd/{fd}"));
                assert!(flags & libc::FD_CLOEXEC != 0, "{what:?}");
            }
        });
    }
}
