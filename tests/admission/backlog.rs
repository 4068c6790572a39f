//! The listen backlog, on real sockets.

#[cfg(target_os = "linux")]
#[test]
fn a_tcp_listener_takes_the_backlog_and_an_adopted_one_otherwise_keeps_its_own() {
    use std::os::fd::AsRawFd;

    use punctual::net::TcpServer;

    use crate::rig::Rig;

    for (backlog, expected) in [(Some(7), 7), (Some(0), 1), (None, 20)] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&listener).listen(20).unwrap();
        let mut builder = TcpServer::adopt(listener.try_clone().unwrap());
        if let Some(backlog) = backlog {
            builder = builder.backlog(backlog);
        }
        let _rig = Rig::new(builder);

        // SAFETY: the struct is all integers, and `len` is its size.
        let info = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            let mut len = size_of_val(&info) as libc::socklen_t;
            let (socket, into) = (listener.as_raw_fd(), (&raw mut info).cast());
            assert_eq!(libc::getsockopt(socket, libc::SOL_TCP, libc::TCP_INFO, into, &mut len), 0);
            info
        };
        // An emulator passes on only the first four bytes. For a listener, this field is the backlog.
        if std::env::var_os("PUNCTUAL_TEST_EMULATOR").is_none() {
            assert_eq!(info.tcpi_sacked, expected);
        }
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_unix_listener_holds_no_more_than_its_backlog() {
    use socket2::{Domain, SockAddr, Socket, Type};

    let path = std::env::temp_dir().join(format!("punctual-backlog-{}.sock", std::process::id()));
    let _rig = crate::rig::Rig::new(punctual::net::TcpServer::bind_unix(&path).unwrap().backlog(3));
    let connect = |_| {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None).unwrap();
        socket.set_nonblocking(true).unwrap();
        socket.connect(&SockAddr::unix(&path).unwrap()).ok().map(|()| socket)
    };
    let waiting: Vec<_> = (0..10).filter_map(connect).collect();
    assert_eq!(waiting.len(), 3 + 1);
}

#[cfg(windows)]
#[test]
fn windows_refuses_a_backlog() {
    let builder = crate::rig::listen().backlog(3);
    let served = builder.serve_local(&mut crate::common::real_loop(), crate::rig::Witness::new);
    assert_eq!(served.unwrap_err().kind(), std::io::ErrorKind::Unsupported);
}
