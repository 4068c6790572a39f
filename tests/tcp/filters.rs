//! Filters, with toy protocols in place of TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use punctual::BlockingPool;
use punctual::net::{Bytes, Connection, Decoded, Filter, Framing, Session, TcpClient};

use crate::common::*;
use crate::probe::*;
use crate::with;

/// A protocol that begins with a greeting each way. Each record is then a length and that many bytes, with
/// `key` added to each byte. An empty record is the end marker.
#[derive(Clone, Default)]
struct Toy {
    key: u8,
    has_spoken: bool,
    has_heard: bool,
    /// If set, decoding runs on this pool, and first takes this lock.
    offload: Option<(BlockingPool, Arc<Mutex<()>>)>,
    held_input: usize,
    held_output: usize,
    /// Logs the size of each call of `encode`.
    encoded: Option<Log<usize>>,
}

const HELLO: &[u8] = b"hi!";
const END: &[u8] = &[0];

fn toy(key: u8) -> Toy {
    Toy { key, ..Toy::default() }
}

fn records(key: u8, data: &[u8]) -> Vec<u8> {
    let mut wire = Vec::new();
    for record in data.chunks(255) {
        wire.push(record.len() as u8);
        wire.extend(record.iter().map(|byte| byte.wrapping_add(key)));
    }
    wire
}

/// Decodes a whole stream of `Toy`'s protocol.
fn plain(key: u8, wire: &[u8]) -> Vec<u8> {
    let mut filter = toy(key);
    let mut out = Decoded::default();
    let mut wire = wire.to_vec();
    let mut rest = &mut wire[..];
    while !out.is_last {
        let used = filter.decode(rest, &mut out).unwrap();
        assert!(used > 0, "it was truncated");
        rest = &mut rest[used..];
    }
    assert!(rest.is_empty());
    out.data
}

impl Filter for Toy {
    fn decode(&mut self, input: &mut [u8], out: &mut Decoded) -> io::Result<usize> {
        if let Some((_, gate)) = &self.offload {
            assert_eq!(thread::current().name(), Some("punctual-block"));
            drop(gate.lock());
        }
        if !std::mem::replace(&mut self.has_spoken, true) {
            out.reply.extend(HELLO);
        }
        if !self.has_heard && input.len() >= HELLO.len() {
            assert!(!input.starts_with(b"die"), "as asked");
            self.has_heard = input.starts_with(HELLO);
            if !self.has_heard {
                out.reply.extend(b"what?");
                return Err(io::Error::new(ErrorKind::InvalidData, "no greeting"));
            }
            return Ok(HELLO.len());
        }
        let record = input.split_first().and_then(|(&len, rest)| rest.get(..len.into()));
        let Some(record) = record.filter(|_| self.has_heard) else { return Ok(0) };
        out.data.extend(record.iter().map(|byte| byte.wrapping_sub(self.key)));
        out.is_last = record.is_empty();
        Ok(1 + record.len())
    }

    fn encode(&mut self, data: &[u8], wire: &mut Vec<u8>) -> io::Result<()> {
        assert!(self.has_heard && (1..=16 << 10).contains(&data.len()));
        if let Some(log) = &self.encoded {
            log.push(data.len());
        }
        wire.extend(records(self.key, data));
        Ok(())
    }

    fn finish(&mut self, wire: &mut Vec<u8>) -> io::Result<()> {
        wire.extend(END);
        Ok(())
    }

    fn is_handshaking(&self) -> bool {
        !self.has_heard
    }

    fn offload(&mut self, _: &[u8]) -> io::Result<Option<BlockingPool>> {
        Ok(self.offload.as_ref().map(|(pool, _)| pool.clone()))
    }

    fn held_input(&self) -> usize {
        self.held_input
    }

    fn held_output(&self) -> usize {
        self.held_output
    }
}

fn offloaded(key: u8) -> (Toy, Arc<Mutex<()>>) {
    let gate = Arc::default();
    let offload = Some((BlockingPool::background(1, 99).unwrap(), Arc::clone(&gate)));
    (Toy { offload, ..toy(key) }, gate)
}

/// A connection whose peer has yet to say anything.
fn unopened(
    mut event_loop: punctual::EventLoop,
    listener: punctual::net::TcpServerBuilder,
    probe: Probe,
) -> Rig {
    let server = listener.serve_local(&mut event_loop, probe.maker()).unwrap();
    let mut rig = Rig { peer: connect(&server), event_loop, server, probe };
    assert_eq!(rig.peer_reads(HELLO.len()), HELLO);
    rig
}

fn opened(listener: punctual::net::TcpServerBuilder, filter: Toy, probe: Probe) -> Rig {
    let mut rig = unopened(real_loop(), listener.filter(move || filter.clone()), probe);
    assert_eq!(rig.probe.count("open"), 0);
    rig.peer.write_all(HELLO).unwrap();
    rig.until(|probe| probe.count("open") == 1);
    rig
}

fn rest_of_stream(rig: &mut Rig, key: u8) -> Vec<u8> {
    plain(key, &[HELLO, &rig.peer_reads(ALL)].concat())
}

#[test]
fn every_way_of_sending_goes_through_the_filter_in_order() {
    let path = std::env::temp_dir().join(format!("punctual-filtered-{}", std::process::id()));
    std::fs::write(&path, pattern(LOTS)).unwrap();
    let file = std::fs::File::open(&path).unwrap();
    let mut rig = opened(listen_narrow(), toy(1), Probe::new());
    rig.conn(|conn| {
        conn.send(b"copied");
        conn.send_bytes(pattern(LOTS + 1).into());
        conn.send_all([Bytes::from("a"), Bytes::from("b")]);
        conn.send_file(file, 0..LOTS as u64);
        conn.sender().send(b"mailed").unwrap();
        conn.close();
    });
    let expected = [b"copied", &pattern(LOTS + 1)[..], b"ab", &pattern(LOTS), b"mailed"].concat();
    assert!(rest_of_stream(&mut rig, 1) == expected);
    assert_eq!(rig.until_closed(), ["open", "close Closed"]);
    std::fs::remove_file(path).unwrap();
}

/// Two filters, the second added to the live connection. Either may be offloaded.
#[test]
fn an_echo_survives_any_cuts_pauses_and_timers() {
    for seed in 0..12_u64 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [lower, upper] =
            [1, 2].map(|key| if seed & key > 0 { offloaded(key as u8).0 } else { toy(key as u8) });
        let bites = Mutex::new(random.fork());
        let probe = Probe::new().data(move |conn, data| {
            if data[0] == b'!' && conn.filter::<Toy>().is_none_or(|it| it.key == 1) {
                conn.send(b"switch");
                conn.add_filter(upper.clone());
                return 1;
            }
            let mut bites = bites.lock().unwrap();
            let len = bites.usize(1..3_000).min(data.len());
            conn.send(&data[..len]);
            match bites.u8(..8) {
                0 => conn.pause_reading(),
                1 => _ = conn.context().run_after(Duration::ZERO, |_| ()),
                _ => {}
            }
            len
        });
        let mut rig = opened(listen_narrow(), lower, probe);
        let body: Vec<u8> = pattern(200_000).iter().map(|it| it | 0x80).collect();
        let inner = [b"!", HELLO, &records(2, &body), END].concat();
        let wire = records(1, &inner);
        let mut writer = rig.peer.try_clone().unwrap();
        let mut reader = rig.peer.try_clone().unwrap();
        let writing = thread::spawn(move || {
            let mut rest = &wire[..];
            while !rest.is_empty() {
                let most = [3, 300, 30_000][random.usize(..3)];
                writer
                    .write_all(rest.split_off(..random.usize(1..most).min(rest.len())).unwrap())
                    .unwrap();
            }
        });
        let reading = thread::spawn(move || read_all(&mut reader));
        let id = rig.probe.ids.entries()[0];
        wait_until(|| {
            turns(&mut rig.event_loop, 20);
            id.with(&mut rig.event_loop, |conn| conn.resume_reading());
            reading.is_finished()
        });
        writing.join().unwrap();
        let outer = plain(1, &[HELLO, &reading.join().unwrap()].concat());
        assert!(plain(2, outer.strip_prefix(b"switch").unwrap()) == body, "seed {seed}");
        assert_eq!(rig.until_closed(), ["open", "eof", "close PeerClosed"]);
    }
}

#[test]
fn a_builders_filters_make_their_handshakes_one_through_the_other() {
    let listener = listen().filter(|| toy(1)).filter(|| toy(2));
    let mut rig = unopened(real_loop(), listener, Probe::echo());
    rig.peer.write_all(HELLO).unwrap();
    assert_eq!(rig.peer_reads(1 + HELLO.len()), records(1, HELLO));
    assert_eq!(rig.probe.count("open"), 0);
    rig.peer.write_all(&records(1, &[HELLO, &records(2, b"x"), END].concat())).unwrap();
    assert_eq!(rest_of_stream(&mut rig, 1), [&records(2, b"x"), END].concat());
}

struct Upgrader(Log<String>);

impl Session for Upgrader {
    fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
        self.0.push(String::from_utf8_lossy(line).into());
        if line == b"START" {
            conn.send(&pattern(LOTS));
            conn.add_filter(toy(1));
            conn.send(b"secret");
        }
        line.len()
    }

    fn on_handshake(&mut self, conn: &mut Connection<'_>) {
        self.0.push(format!("key {}", conn.filter::<Toy>().unwrap().key));
    }

    fn on_close(&mut self, _: &mut punctual::Context, why: punctual::net::CloseReason) {
        self.0.push(why.to_string());
    }
}

fn upgrade(input: &[u8]) -> (Vec<String>, io::Result<Vec<u8>>) {
    let pool = pool(1);
    let log = Log::new();
    let listener = listen_narrow().framing(Framing::lines(99));
    let server = listener.serve(&pool, with!(log => move || Upgrader(log.clone()))).unwrap();
    let mut peer = connect(&server);
    let mut output = Vec::new();
    peer.write_all(input).unwrap();
    let output = peer.read_to_end(&mut output).map(|_| output);
    drop(peer);
    wait_until(|| server.connections() == 0);
    (log.entries(), output)
}

#[test]
fn an_added_filter_has_only_what_is_sent_and_used_after_it() {
    let (log, output) = upgrade(&[b"START\n", HELLO, &records(1, b"hidden\n"), END].concat());
    assert_eq!(log, ["START", "key 1", "hidden", "closed by the peer"]);
    assert!(output.unwrap() == [&pattern(LOTS), HELLO, &records(1, b"secret"), END].concat());
}

#[test]
fn a_command_slipped_in_behind_the_switch_never_reaches_the_session() {
    let (log, _) = upgrade(b"START\nEVIL\n");
    assert_eq!(log, ["START", "the handshake failed: no greeting"]);
}

#[test]
fn a_failed_handshake_tells_the_peer_and_never_opens_the_session() {
    for filter in [toy(1), offloaded(1).0] {
        let mut rig = unopened(real_loop(), listen().filter(move || filter.clone()), Probe::new());
        rig.peer.write_all(b"GET").unwrap();
        assert_eq!(rig.peer_reads(ALL), b"what?");
        assert_eq!(rig.until_closed(), ["close HandshakeFailed InvalidData"]);
    }
}

#[test]
fn a_peer_that_leaves_or_a_shutdown_ends_a_handshake() {
    let mut rig = unopened(real_loop(), listen().filter(|| toy(1)), Probe::new());
    rig.peer.shutdown(Shutdown::Write).unwrap();
    assert_eq!(rig.until_closed(), ["close HandshakeFailed UnexpectedEof"]);

    let mut rig = unopened(real_loop(), listen().filter(|| toy(1)), Probe::new());
    rig.server.shutdown(2 * PATIENCE);
    assert_eq!(rig.until_closed(), ["close Shutdown"]);
}

#[test]
fn a_filters_panic_closes_only_its_connection() {
    for filter in [toy(1), offloaded(1).0] {
        let event_loop = punctual::EventLoop::new().unwrap();
        let mut rig = unopened(event_loop, listen().filter(move || filter.clone()), Probe::new());
        rig.peer.write_all(b"die").unwrap();
        assert_eq!(rig.until_closed(), ["close Panicked"]);
    }
}

#[test]
fn an_end_in_mid_record_is_a_truncation_and_what_was_queued_still_goes() {
    for has_finished in [false, true] {
        let probe = Probe::new().data(move |conn, data| {
            conn.send(&pattern(LOTS));
            if has_finished {
                conn.finish_sending();
            }
            data.len()
        });
        let mut rig = opened(listen_narrow(), toy(1), probe);
        rig.peer.write_all(&[&records(1, b"whole")[..], b"\x09part"].concat()).unwrap();
        rig.peer.shutdown(Shutdown::Write).unwrap();
        let wire = [HELLO, &rig.peer_reads(ALL), if has_finished { &[] } else { END }].concat();
        assert!(plain(1, &wire) == pattern(LOTS));
        assert_eq!(rig.until_closed(), ["open", "close Truncated"]);
        assert_eq!(rig.probe.received(), b"whole");
    }
}

#[test]
fn what_came_before_a_reset_is_delivered_though_the_filter_was_offloaded() {
    let (filter, gate) = offloaded(1);
    let Rig { mut event_loop, probe, mut peer, .. } = opened(listen(), filter, Probe::new());
    let shut = gate.lock().unwrap();
    peer.write_all(&records(1, b"last words")).unwrap();
    run_for(&mut event_loop, 5 * MS);
    socket2::SockRef::from(&peer).set_linger(Some(Duration::ZERO)).unwrap();
    drop(peer);
    let before = event_loop.handle().stats().turns;
    run_for(&mut event_loop, 20 * MS);
    assert!(event_loop.handle().stats().turns - before < 20, "it spins");
    drop(shut);
    run_until(&mut event_loop, || probe.count("close") == 1);
    assert_eq!(probe.received(), b"last words");
}

#[test]
fn what_a_filter_holds_counts_for_the_water_marks_the_limits_and_the_budget() {
    let holding = |held_input, held_output| Toy { held_input, held_output, ..toy(1) };
    let mut rig =
        opened(listen().water_marks(10, 999).send_limit(5_000), holding(0, 1_000), Probe::new());
    rig.conn(|conn| {
        conn.send(b"x");
        assert_eq!((conn.queued_bytes(), conn.is_backed_up()), (1_000, true));
    });

    let limited = [
        (listen().send_limit(999), holding(0, 1_000), "close SendLimit"),
        (listen().input_limit(999), holding(1 << 20, 0), "close InputLimit"),
        (listen().memory_budget(9_999), holding(5_000, 5_000), "close MemoryBudget"),
    ];
    for (listener, filter, reason) in limited {
        let mut event_loop = real_loop();
        let probe = Probe::new();
        let listener = listener.filter(move || filter.clone());
        let _peer = connect(&listener.serve_local(&mut event_loop, probe.maker()).unwrap());
        run_until(&mut event_loop, || probe.count("close") > 0);
        assert_eq!(probe.events.entries(), [reason]);
    }
}

#[test]
fn encoding_a_large_send_stops_for_a_timer() {
    let encoded = Log::new();
    let mut rig = opened(listen(), Toy { encoded: Some(encoded.clone()), ..toy(1) }, Probe::new());
    let by_then = Log::new();
    rig.conn(|conn| {
        let encoded = encoded.clone();
        let by_then = by_then.clone();
        conn.context().run_after(Duration::ZERO, move |_| by_then.push(encoded.len()));
        conn.send(&pattern(LOTS));
        conn.close();
    });
    assert!(rest_of_stream(&mut rig, 1) == pattern(LOTS));
    assert_eq!(by_then.entries(), [1]);
}

#[test]
fn a_connection_moves_with_its_filter_even_one_that_is_offloaded() {
    let pool = pool(2);
    let (filter, gate) = offloaded(1);
    let probe = Probe::echo();
    let (tell, told) = mpsc::channel();
    let probe = probe.open(move |conn| tell.send(conn.sender()).unwrap());
    let listener = listen().filter(move || filter.clone());
    let mut peer = connect(&listener.serve(&pool.handles()[0], probe.maker()).unwrap());
    peer.write_all(HELLO).unwrap();
    let sender = told.recv_timeout(PATIENCE).unwrap();
    let there = pool.handles()[1].clone();

    let shut = gate.lock().unwrap();
    let is_offloaded = Log::new();
    peer.write_all(&[&records(1, b"across"), END].concat()).unwrap();
    wait_until(|| {
        let is_offloaded_too = is_offloaded.clone();
        let there = there.clone();
        let ask = move |conn: &mut Connection<'_>| {
            if conn.filter::<Toy>().is_none() {
                conn.move_to::<Probe>(&there);
                is_offloaded_too.push(());
            }
        };
        sender.post(ask).unwrap();
        pool.handles()[0].call(|_| ()).unwrap();
        is_offloaded.len() > 0
    });
    drop(shut);
    assert_eq!(plain(1, &read_all(&peer)), b"across");
    assert_eq!(
        probe.events.entries()[..4],
        ["open", "leave punctual-0", "arrive punctual-1", "eof"]
    );
}

#[test]
fn a_client_is_not_connected_until_its_handshake_is_over() {
    let mut event_loop = real_loop();
    let probe = Probe::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = TcpClient::to_addresses([listener.local_addr().unwrap()]).reconnect(MS, MS);
    let client = builder.filter(|| toy(1)).connect(&mut event_loop, probe.maker());
    let (answer, answers) = mpsc::channel::<&[u8]>();
    let (heard, greeted) = mpsc::channel();
    thread::spawn(move || {
        let greet = |stream: io::Result<std::net::TcpStream>| {
            let mut stream = stream.ok()?;
            stream.read_exact(&mut [0; 3]).ok()?;
            heard.send(()).ok()?;
            stream.write_all(answers.recv().ok()?).ok()?;
            Some(stream)
        };
        listener.incoming().take(3).map_while(greet).collect::<Vec<_>>()
    });
    for (count, greeting) in [(1, &b"no!"[..]), (2, HELLO)] {
        run_until(&mut event_loop, || greeted.try_recv().is_ok());
        assert!(client.sender().is_none());
        answer.send(greeting).unwrap();
        run_until(&mut event_loop, || probe.events.len() == count);
    }
    assert_eq!(probe.events.entries(), ["close ConnectFailed InvalidData", "open"]);
    assert!(client.sender().is_some());
}
