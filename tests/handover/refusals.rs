//! Who and what is refused, with nothing moved.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

use punctual::net::{Handover, TcpServer};

use crate::format::{self, FromNew, FromOld, ServerIndex};
use crate::rig::{Folder, Generation, Options};
use crate::wire;

/// Reads what the old process sends, up to its refusal, and returns its reason.
fn refusal(mut socket: &UnixStream) -> String {
    loop {
        if let FromOld::Refusal(why) = wire::receive(socket) {
            assert!(!matches!(socket.read(&mut [0]), Ok(1..)));
            return why;
        }
    }
}

#[test]
fn the_old_process_refuses_what_is_malformed_and_goes_on() {
    let folder = Folder::new();
    let old = folder.start(1);
    let (mut client, mut peer) = (old.client(), old.peer("key"));
    let greeted = |bytes: &[u8]| [&format::greeting()[..], bytes].concat();
    let framed = |message| greeted(&format::encode::<FromNew>(&message).unwrap());
    let cases = [
        (b"GET / HTTP/1.1\r\n".to_vec(), "does not speak the handover protocol"),
        (b"punctual\x02\0\0\0".to_vec(), "version 2"),
        (greeted(&[0xff; 4]), "over the limit"),
        (greeted(&[1, 0, 0, 0, 99]), "malformed"),
        (greeted(&[2, 0, 0, 0, 3, 0]), "bytes after its end"),
        (framed(FromNew::Taken), "out of turn"),
        (framed(FromNew::Ready { servers: vec![ServerIndex(7)] }), "not offered"),
    ];
    for (bytes, expected) in cases {
        let mut socket = wire::connect(&folder.path());
        socket.write_all(&bytes).unwrap();
        wire::receive_greeting(&socket).unwrap();
        let why = refusal(&socket);
        assert!(why.contains(expected), "{why}");
        assert_eq!((client.ask("where"), peer.ask("where")), (1, 1));
    }
    assert_eq!(old.events.try_iter().count(), 0);
    let _new = folder.start(2);
    assert_eq!((client.ask("where"), peer.ask("where")), (2, 2));
}

#[test]
fn the_new_process_refuses_an_unknown_version_before_it_asks_for_anything() {
    let folder = Folder::new();
    let listener = UnixListener::bind(folder.path()).unwrap();
    let old = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(b"punctual\x02\0\0\0").unwrap();
        socket.read(&mut [0]).unwrap()
    });
    let error = Handover::at(folder.path()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.to_string().contains("version 2"), "{error}");
    assert_eq!(old.join().unwrap(), 0);
}

#[test]
fn a_program_that_can_restore_none_of_one_servers_sessions_takes_nothing() {
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    // UDP sessions would go last.
    let mut peer = old.peer("key");
    peer.ask("poison");
    let new = Generation::begin(&folder.path(), 2, Options::default()).unwrap();

    let why = new.report().unwrap_err();
    assert!(why.contains("cannot restore a session: invalid digit"), "{why}");
    assert_eq!(new.wait().unwrap_err().to_string(), why);
    assert_eq!((client.ask("where"), peer.ask("where"), old.client().ask("where")), (1, 1, 1));
}

#[test]
fn a_socket_that_was_left_behind_is_replaced_but_no_other_file_is() {
    let folder = Folder::new();
    fs::write(folder.path(), "precious").unwrap();
    let error = Handover::at(folder.path()).unwrap_err();
    assert!(error.to_string().contains("is not a socket"), "{error}");
    assert_eq!(fs::read_to_string(folder.path()).unwrap(), "precious");

    fs::remove_file(folder.path()).unwrap();
    // It is bound and never listens, so no child of another test can be holding it open.
    let stale = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None).unwrap();
    stale.bind(&socket2::SockAddr::unix(folder.path()).unwrap()).unwrap();
    drop(stale);
    assert_eq!(folder.start(1).client().ask("where"), 1);
}

#[test]
fn servers_must_have_their_own_names_and_be_serving() {
    let folder = Folder::new();
    let bind = || TcpServer::bind("127.0.0.1:0");
    let mut handover = Handover::at(folder.path()).unwrap();
    let _never_served = handover.tcp("one", bind).unwrap();
    assert_eq!(handover.tcp("one", bind).unwrap_err().kind(), ErrorKind::InvalidInput);
    let error = handover.start(|_| unreachable!()).unwrap_err();
    assert_eq!(error.to_string(), r#"the server "one" is not serving"#);
    assert!(!folder.path().exists());
}

/// A thread's user is its own on Linux, if it is set by the system call.
#[test]
#[cfg(target_os = "linux")]
fn another_user_gets_no_socket() {
    use std::os::unix::fs::PermissionsExt;

    if !rustix::process::geteuid().is_root() {
        eprintln!("skipped: only root can become another user");
        return;
    }
    let folder = Folder::new();
    let old = folder.start(1);
    let mut client = old.client();
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let path = folder.path();
    let stranger = thread::spawn(move || {
        rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(65_534)).unwrap();
        Handover::at(path).unwrap_err().to_string()
    });
    let why = stranger.join().unwrap();
    assert!(why.contains("user 65534 may not ask"), "{why}");
    assert_eq!(client.ask("where"), 1);
}
