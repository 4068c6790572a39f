//! An exchange in version 1 of the format, as it was recorded. Every later release must take over from it.
//!
//! `version-1.txt` has a frame on each line: who sends it, and its bytes. It must never change.

use std::fs::File;
use std::io::Write;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, thread};

use bytes::Bytes;

use crate::client::{Client, UdpPeer};
use crate::common::PATIENCE;
use crate::format::{
    self, Closing, Connection, Datagram, Framing, FromNew, FromOld, Key, KeyChange, Number, Offer,
    Peer, Prefix, QueuedFile, Reading, Route, ServerIndex, Session, Stream, Timeouts, Writing,
};
use crate::rig::{Folder, Generation, Options};
use crate::wire::{self, Step};

const RECORDING: &str = include_str!("version-1.txt");
const TCP: ServerIndex = ServerIndex(0);
const UDP: ServerIndex = ServerIndex(1);

fn address(text: &str) -> format::Address {
    text.parse::<std::net::SocketAddr>().unwrap().into()
}

fn key(text: &'static str) -> Key {
    Key::Bytes(text.into())
}

fn connection(number: u64, change: impl FnOnce(&mut Stream)) -> Connection {
    let mut stream = Stream {
        input: Bytes::new(),
        reading: Reading::Open,
        output: Bytes::new(),
        files: Vec::new(),
        writing: Writing::Open,
        is_backed_up: false,
        closing: Closing::No,
        timeouts: Timeouts {
            idle_timeout: Some(Duration::from_secs(600)),
            since_traffic: Some(Duration::from_millis(1)),
            since_input: Some(Duration::from_millis(2)),
            since_progress: None,
            unacknowledged: Some(3),
        },
        framing: None,
        merge_delay: None,
        bits_per_second: None,
    };
    change(&mut stream);
    let peer = Peer::Ip(address("[fe80::1%3]:4000"));
    Connection {
        number: Number(number),
        peer,
        state: "41".into(),
        bytes_received: 300,
        bytes_sent: 7,
        is_caught_up: false,
        stream,
    }
}

/// What the recording says.
fn exchange() -> Vec<Step> {
    // Nothing can be sent to port 0, so no reply leaves the test.
    let route = || Route { peer: address("127.0.0.1:0"), local: None, interface: 0, mark: 2 };
    let session = |number, name| Session {
        number: Number(number),
        loop_index: 5,
        state: "41".into(),
        first_key: Key::Address(address("192.0.2.1:5")),
        keys: vec![key(name)],
        route: route(),
        since_heard: Duration::from_secs(1),
        ecn: 1,
    };
    let connections = vec![
        connection(1, |stream| stream.input = "who".into()),
        connection(2, |stream| {
            stream.reading = Reading::Ended;
            stream.output = "before, ".into();
            stream.files = vec![QueuedFile { start: 2, len: 6, after: "after".into() }];
            stream.writing = Writing::Ending;
            stream.closing = Closing::PeerClosed;
        }),
        connection(3, |stream| {
            stream.framing = Some(Framing::Prefixed { prefix: Prefix::U16Be, limit: 99 });
            stream.merge_delay = Some(Duration::from_millis(1));
            stream.bits_per_second = Some(1_000_000);
        }),
        connection(4, |_| {}),
    ];
    let tcp = Offer::Tcp { connections: 4, file: None, is_exclusive: true };
    let late_output = vec![(Number(3), "late\n".into())];
    let held = Datagram { route: route(), ecn: 0, age: Duration::ZERO, data: "kept:held".into() };
    let changes = vec![KeyChange::Added(key("stays")), KeyChange::Removed(key("left"))];
    vec![
        Step::Old(FromOld::Server { name: "probe".into(), offer: tcp }),
        Step::Old(FromOld::Server {
            name: "probe".into(),
            offer: Offer::Udp { sockets: 1, can_steer: false },
        }),
        Step::Old(FromOld::EndOfServers),
        Step::New(FromNew::Ready { servers: vec![TCP, UDP] }),
        Step::Old(FromOld::Samples { server: UDP, states: vec!["41".into()] }),
        Step::New(FromNew::Restored { refused: Vec::new() }),
        Step::Old(FromOld::Connections { server: TCP, connections }),
        Step::New(FromNew::Restored { refused: Vec::new() }),
        Step::Old(FromOld::Commit { withdrawn: vec![Number(4)], late_output }),
        Step::New(FromNew::Taken),
        Step::Old(FromOld::Sessions {
            server: UDP,
            sessions: vec![session(8, "kept"), session(9, "stays")],
        }),
        Step::New(FromNew::Restored { refused: Vec::new() }),
        Step::Old(FromOld::Withdraw { server: UDP, sessions: vec![Number(9)] }),
        Step::Old(FromOld::Keys { server: UDP, changes }),
        Step::Old(FromOld::Finish),
        Step::New(FromNew::Taken),
        Step::Old(FromOld::Datagrams { server: UDP, loop_index: 0, datagrams: vec![held] }),
        Step::Old(FromOld::Released),
        Step::New(FromNew::Serving),
    ]
}

fn line(sender: &str, bytes: &[u8]) -> String {
    let hex: Vec<_> = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    format!("{sender} {}\n", hex.concat())
}

fn token() -> OwnedFd {
    let (mut writer, reader) = UnixStream::pair().unwrap();
    writer.write_all(&[1]).unwrap();
    reader.into()
}

#[test]
fn messages_are_written_as_they_were_recorded() {
    let mut written = line("old", &format::greeting()) + &line("new", &format::greeting());
    for step in exchange() {
        written += &match step {
            Step::Old(message) => line("old", &format::encode(&message).unwrap()),
            Step::New(message) => line("new", &format::encode(&message).unwrap()),
            Step::Greeting => unreachable!(),
        };
    }
    assert!(written.lines().eq(RECORDING.lines()), "the format has changed:\n{written}");
}

fn bytes_of(hex: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// Plays the old process, with the clients of its first three connections. `alter` may change each frame that
/// it sends. The thread returns what the new process answered, as far as it did.
fn play_old_process(
    folder: &Folder,
    mut alter: impl FnMut(&mut Vec<u8>) + Send + 'static,
) -> ([Client; 3], JoinHandle<(UnixStream, Vec<String>)>) {
    let rendezvous = UnixListener::bind(folder.path()).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = |()| {
        let client = Client::of(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let (accepted, _) = listener.accept().unwrap();
        accepted.set_nonblocking(true).unwrap();
        (Client { count: 41, ..client }, OwnedFd::from(accepted))
    };
    let [(partial, first), (closing, second), (framed, third), (_, fourth)] = [(); 4].map(connect);
    fs::write(folder.file("file"), "a file, of which a part").unwrap();
    let file = File::open(folder.file("file")).unwrap();
    // These go with the old process's lines, in order.
    let mut descriptors = [
        vec![],
        vec![listener.into()],
        vec![UdpSocket::bind("127.0.0.1:0").unwrap().into()],
        vec![],
        vec![],
        vec![first, second, file.into(), third, fourth],
        vec![token()],
        vec![],
        vec![],
        vec![],
        vec![token(), rendezvous.try_clone().unwrap().into()],
    ]
    .into_iter();
    let path = folder.path();
    let old = thread::spawn(move || {
        let (socket, _) = rendezvous.accept().unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        // A new process that fails finds nobody here, and so does not wait for another greeting.
        fs::remove_file(path).unwrap();
        let mut answers = Vec::new();
        for recorded in RECORDING.lines() {
            if let Some(hex) = recorded.strip_prefix("old ") {
                let mut bytes = bytes_of(hex);
                alter(&mut bytes);
                let descriptors = descriptors.next().unwrap_or_default();
                let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
                _ = wire::send(&socket, &bytes, &descriptors);
                continue;
            }
            let receive =
                if answers.is_empty() { wire::receive_greeting } else { wire::receive_frame };
            let Ok(frame) = receive(&socket) else { break };
            answers.push(line("new", &frame.bytes).trim_end().to_owned());
        }
        (socket, answers)
    });
    ([partial, closing, framed], old)
}

#[test]
fn damaged_connections_are_refused_or_served_and_nothing_panics() {
    const CONNECTIONS: u8 = 4;
    const COMMIT: u8 = 5;
    let mut refusals = 0;
    for seed in 0..200 {
        let folder = Folder::new();
        let mut random = fastrand::Rng::with_seed(seed);
        // A damaged UDP route could name another host, so those messages are left to the fuzzer.
        let (clients, old) = play_old_process(&folder, move |frame| {
            if frame[4] == CONNECTIONS || (frame[4] == COMMIT && random.u8(..4) == 0) {
                let at = random.usize(5..frame.len());
                frame[at] = if random.bool() { random.u8(..4) } else { random.u8(..) };
            }
        });
        let new = Generation::begin(&folder.path(), 2, Options::default()).unwrap();
        let (_socket, answers) = old.join().unwrap();
        refusals += usize::from(answers.iter().any(|answer| answer[12..].starts_with("00")));
        new.report().unwrap();
        new.client();
        drop(clients);
        new.tcp.shutdown(Duration::ZERO);
        new.udp.shutdown();
        new.exit();
    }
    assert!((20..180).contains(&refusals), "{refusals} were refused");
}

#[test]
fn a_process_takes_over_from_the_recording() {
    let folder = Folder::new();
    let ([mut partial, mut closing, mut framed], old) = play_old_process(&folder, |_| {});
    let new = Generation::begin(&folder.path(), 2, Options::default()).unwrap();
    let (socket, answers) = old.join().unwrap();
    assert!(answers.iter().eq(RECORDING.lines().filter(|line| line.starts_with("new "))));
    new.report().unwrap();

    partial.write("ami\n");
    partial.expect("whoami");
    assert_eq!(partial.line().unwrap(), "[fe80::1%3]:4000 304");
    closing.expect_bytes(b"before, file, after");
    closing.expect_end();
    assert_eq!(framed.line().unwrap(), "late");
    framed.write(b"\0\x02hi");
    framed.expect("hi");
    UdpPeer { count: 42, ..UdpPeer::new(new.udp.local_addr(), "kept") }.ask("again");
    UdpPeer::new(new.udp.local_addr(), "stays").send("relayed");
    let FromNew::Relay { server: UDP, key: relayed, datagram } = wire::receive(&socket) else {
        panic!("the datagram was not relayed");
    };
    assert_eq!((relayed, datagram.data), (key("stays"), "stays:relayed".into()));
}
