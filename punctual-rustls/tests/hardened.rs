//! A program with default settings, under the seccomp filter of a hardened systemd service:
//!
//! ```text
//! SystemCallFilter=@system-service
//! SystemCallFilter=~@privileged @resources
//! RestrictRealtime=yes
//! RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX
//! MemoryDenyWriteExecute=yes
//! ```
//!
//! A banned call kills the process with `SIGSYS`, and `strace -f` shows which it was. That is why this
//! test has a process to itself.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::io::{self, Write};
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, SystemTime};

use futures_lite::{AsyncReadExt, AsyncWriteExt};
use punctual::broadcast::{Demand, Publisher, WhenSlow};
use punctual::diagnose::Diagnostics;
use punctual::net::{
    Bytes, Connection, Peer, Session, TcpClient, TcpServer, UdpServer, UdpSession, UdpSocket,
};
use punctual::pace::{Pacer, Rate};
use punctual::signal::{self, Signal};
use punctual::{BlockingPool, Context, EventLoop, Pool, Precision, task};
use punctual_rustls::{TlsClient, TlsServer};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};

const PATIENCE: Duration = Duration::from_secs(30);
const MS: Duration = Duration::from_millis(1);

/// Part of what those settings allow. Before adding a call, find it in `systemd-analyze
/// syscall-filter`: it must be under `@system-service`, and not `@privileged` or `@resources`.
#[rustfmt::skip]
const ALLOWED: &[libc::c_long] = {
    use libc::*;
    &[
        // @default
        SYS_brk, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_exit, SYS_exit_group,
        SYS_futex, SYS_getegid, SYS_geteuid, SYS_getgid, SYS_getpid, SYS_getrandom, SYS_getrlimit,
        SYS_gettid, SYS_gettimeofday, SYS_getuid, SYS_membarrier, SYS_mmap, SYS_mprotect, SYS_munmap,
        SYS_nanosleep, SYS_prlimit64, SYS_restart_syscall, SYS_rseq, SYS_rt_sigreturn,
        SYS_sched_getaffinity, SYS_sched_yield, SYS_set_robust_list,
        // @basic-io
        SYS_close, SYS_dup, SYS_dup3, SYS_lseek, SYS_pread64, SYS_read, SYS_readv, SYS_write, SYS_writev,
        // @file-system
        SYS_access, SYS_fcntl, SYS_fstat, SYS_getcwd, SYS_getdents64, SYS_lstat, SYS_mkdir,
        SYS_newfstatat, SYS_open, SYS_openat, SYS_readlink, SYS_rmdir, SYS_stat, SYS_statfs, SYS_statx,
        SYS_unlink, SYS_unlinkat,
        // @io-event
        SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2, SYS_epoll_wait,
        SYS_eventfd2, SYS_poll, SYS_ppoll,
        // @network-io
        SYS_accept4, SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_getsockopt,
        SYS_listen, SYS_recvfrom, SYS_recvmmsg, SYS_recvmsg, SYS_sendmmsg, SYS_sendmsg, SYS_sendto,
        SYS_setsockopt, SYS_shutdown, SYS_socket, SYS_socketpair,
        // @ipc, @process, @signal and @timer
        SYS_pipe2, SYS_clone, SYS_clone3, SYS_getrusage, SYS_kill, SYS_prctl, SYS_tgkill,
        SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sigaltstack, SYS_timerfd_create, SYS_timerfd_settime,
        // @system-service itself
        SYS_getcpu, SYS_ioctl, SYS_madvise, SYS_mremap, SYS_sched_getattr, SYS_sendfile, SYS_sysinfo,
        SYS_uname,
    ]
};

#[test]
fn a_default_program_makes_no_banned_call() -> io::Result<()> {
    harden();
    let (pool, mut event_loop) = (Pool::builder().build()?, EventLoop::new()?);
    let (done, finished) = mpsc::channel();
    start_timers_and_jobs(&mut event_loop, &done)?;
    let servers = start_tcp(&mut event_loop, &pool, &done)?;
    let udp_server = start_udp(&mut event_loop, &pool, &done)?;

    let mut waiting =
        vec!["timer", "date", "job", "background", "signal", "tls", "unix", "udp", "broadcast"];
    let deadline = Instant::now() + PATIENCE;
    while !waiting.is_empty() {
        assert!(Instant::now() < deadline, "{waiting:?} never finished");
        event_loop.run_once(Some(10 * MS))?;
        for part in finished.try_iter() {
            waiting.retain(|it| *it != part);
        }
    }
    event_loop.block_on(use_futures())??;
    use_diagnostics()?;

    udp_server.shutdown();
    for server in servers {
        server.shutdown(Duration::ZERO);
        server.wait()?;
    }
    Ok(())
}

/// Restricts this thread, and those that it starts.
fn harden() {
    let condition = |index, comparison, value: libc::c_int| {
        SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64).unwrap()
    };
    let has_bits = |bits: libc::c_int| condition(2, SeccompCmpOp::MaskedEq(bits as u64), bits);
    let families = [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX, libc::AF_NETLINK];
    let other_family = families.map(|family| condition(0, SeccompCmpOp::Ne, family));
    let banned = [
        (libc::SYS_socket, other_family.into()),
        (libc::SYS_mmap, vec![has_bits(libc::PROT_WRITE | libc::PROT_EXEC)]),
        (libc::SYS_mprotect, vec![has_bits(libc::PROT_EXEC)]),
    ];
    install(banned, SeccompAction::KillProcess, SeccompAction::Allow);

    // The C library's resolver asks for this family, and does without it.
    let netlink = [(libc::SYS_socket, vec![condition(0, SeccompCmpOp::Eq, libc::AF_NETLINK)])];
    install(netlink, SeccompAction::Errno(libc::EAFNOSUPPORT as u32), SeccompAction::Allow);

    // This comes last, since it bans the call that installs a filter.
    let allowed = ALLOWED.iter().map(|&call| (call, Vec::new()));
    install(allowed, SeccompAction::Allow, SeccompAction::KillProcess);
}

/// A call matches if it is listed, and meets all of its conditions.
fn install(
    calls: impl IntoIterator<Item = (libc::c_long, Vec<SeccompCondition>)>,
    if_matched: SeccompAction,
    otherwise: SeccompAction,
) {
    let rules = calls.into_iter().map(|(call, conditions)| {
        let rule = (!conditions.is_empty()).then(|| SeccompRule::new(conditions).unwrap());
        (call, Vec::from_iter(rule))
    });
    let filter = SeccompFilter::new(rules.collect(), otherwise, if_matched, TargetArch::x86_64);
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Each part of the program sends its name when it has worked.
type Done = mpsc::Sender<&'static str>;

fn reporter(done: &Done, part: &'static str) -> impl Fn() + Clone + Send + use<> {
    let done = done.clone();
    move || _ = done.send(part)
}

#[allow(clippy::disallowed_methods, reason = "one timer asks for a date")]
fn start_timers_and_jobs(cx: &mut Context, done: &Done) -> io::Result<()> {
    let report = reporter(done, "timer");
    cx.timer().precision(Precision::Exact).after(MS, move |_| report());
    let report = reporter(done, "date");
    cx.run_at_system_time(SystemTime::now() + MS, move |_| report());

    BlockingPool::shared().run(cx, reporter(done, "job"), |_, _| ());
    BlockingPool::background(1, 1)?.run(cx, reporter(done, "background"), |_, _| ());
    punctual::unpinned(|| std::thread::spawn(|| ())).join().unwrap();

    let report = reporter(done, "signal");
    signal::watch(cx, Signal::User1, move |_| report())?;
    // SAFETY: it takes no pointers, and the signal has a handler.
    assert_eq!(unsafe { libc::raise(libc::SIGUSR1) }, 0);

    let (mut publisher, report) = (Publisher::new(), reporter(done, "broadcast"));
    publisher.send_key(Bytes::from("news"));
    let subscription = publisher.channel().subscribe(cx, WhenSlow::Skip, move |_, _| {
        report();
        Demand::More
    });
    cx.on_shutdown(move |_| drop((subscription, publisher)));
    Ok(())
}

/// Sends a file, and closes.
struct FileServer(Arc<std::fs::File>);

const FILE_LEN: usize = 4 << 20;

impl Session for FileServer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.send_file(Arc::clone(&self.0), 0..FILE_LEN as u64);
        conn.close();
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }
}

/// Leaves its input unused until the end, so that a large buffer grows and is freed.
struct Download<F>(F);

impl<F: Fn() + 'static> Session for Download<F> {
    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        if data.len() < FILE_LEN {
            return 0;
        }
        (self.0)();
        data.len()
    }
}

fn start_tcp(cx: &mut Context, pool: &Pool, done: &Done) -> io::Result<[TcpServer; 2]> {
    let mut file = tempfile::tempfile()?;
    file.write_all(&vec![0; FILE_LEN])?;
    let file = Arc::new(file);
    let serve_file = move || FileServer(Arc::clone(&file));

    let (accepting, connecting) = tls_ends().map_err(io::Error::other)?;
    let listener = TcpServer::bind("127.0.0.1:0")?.filter(move || accepting.accept());
    let tls_server = listener.serve_balanced(pool, serve_file.clone())?;
    let (port, report) = (tls_server.local_addr().as_ip().unwrap().port(), reporter(done, "tls"));
    TcpClient::to(format!("localhost:{port}"))
        .input_limit(FILE_LEN)
        .filter(move || connecting.connect())
        .connect(cx, move || Download(report.clone()));

    let folder = tempfile::tempdir()?;
    let path = folder.path().join("socket");
    let unix_server = TcpServer::bind_unix(&path)?.serve(pool, serve_file)?;
    let report = reporter(done, "unix");
    TcpClient::adopt_unix(std::os::unix::net::UnixStream::connect(path)?)
        .input_limit(FILE_LEN)
        .connect(cx, move || Download(report.clone()));
    Ok([tls_server, unix_server])
}

fn tls_ends() -> Result<(TlsServer, TlsClient), Box<dyn std::error::Error + Send + Sync>> {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let server = rustls::ServerConfig::builder_with_provider(Arc::clone(&provider))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into())?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(identity.cert.der().clone())?;
    let client = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok((TlsServer::new(server), TlsClient::new(client, "localhost")?))
}

struct UdpEcho;

impl UdpSession for UdpEcho {
    fn on_datagram(&mut self, peer: &mut Peer<'_>, data: &[u8]) {
        peer.send(data);
    }
}

fn start_udp(cx: &mut Context, pool: &Pool, done: &Done) -> io::Result<UdpServer> {
    let server = UdpServer::bind("127.0.0.1:0")?.serve(pool, || UdpEcho)?;
    let (socket, to) = (UdpSocket::bind(cx, "127.0.0.1:0")?, server.local_addr());
    let report = reporter(done, "udp");
    socket.receive(cx, move |_, _, _| report())?;
    socket.warm_up(cx, to);
    socket.send_at(cx, Instant::now() + MS, Bytes::from("timed"), to);
    let pacer = Pacer::builder(Rate::bits_per_second(8_000_000))
        .build(cx, move |_, packet| _ = socket.send_bytes(packet, to));
    pacer.send(cx, Bytes::from("paced"));
    Ok(server)
}

async fn use_futures() -> io::Result<()> {
    let listener = task::TcpListener::bind("127.0.0.1:0")?;
    let mut near = task::TcpStream::connect(listener.local_addr()?).await?;
    let (mut far, _) = listener.accept().await?;
    near.write_all(b"x").await?;
    near.close().await?;
    far.read_to_end(&mut Vec::new()).await?;

    let socket = task::UdpSocket::bind("127.0.0.1:0")?;
    let itself: SocketAddr = socket.local_addr()?;
    socket.send_to(b"x", itself).await?;
    socket.recv_from(&mut [0]).await.map(drop)
}

/// Makes a timer late, and waits for the recording of that.
fn use_diagnostics() -> io::Result<()> {
    let (recorded, recordings) = mpsc::channel();
    let diagnostics = Diagnostics::default()
        .watchdog(PATIENCE, |_| ())
        .on_recording(move |_, recording| _ = recorded.send(recording.write_json(io::sink())));
    let mut event_loop = EventLoop::builder().diagnostics(diagnostics).build()?;
    event_loop.run_after(Duration::ZERO, |cx| {
        cx.run_after(MS, |cx| cx.stop());
        std::thread::sleep(20 * MS);
    });
    event_loop.run()?;
    recordings.recv_timeout(PATIENCE).unwrap()
}
