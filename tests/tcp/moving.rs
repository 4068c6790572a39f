//! Moving connections between loops, by request and by the rebalancer.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use punctual::net::{Bytes, Connection, Session};
use punctual::{EventLoop, Handle};

use crate::common::*;
use crate::probe::*;
use crate::with;

fn named(name: &str) -> EventLoop {
    options().name(name).build().unwrap()
}

#[test]
fn a_connection_moves_with_its_input_output_and_id() {
    let probe = Probe::new().data(|_, data| if data.ends_with(b"\n") { data.len() } else { 0 });
    let mut rig = Rig::on(named("a"), listen_narrow(), probe);
    let target = named("b");
    let data = pattern(LOTS);
    rig.peer.write_all(b"half a ").unwrap();
    rig.until(|probe| probe.used.len() > 0);
    let sender = rig.conn(|conn| {
        conn.send(&data);
        conn.move_to::<Probe>(&target.handle());
        conn.sender()
    });
    turn(&mut rig.event_loop);
    sender.send(b"in transit").unwrap();
    drop(std::mem::replace(&mut rig.event_loop, target));

    rig.peer.write_all(b"line\n").unwrap();
    assert!(rig.peer_reads(LOTS + 10) == [&data[..], b"in transit"].concat());
    assert_eq!(rig.probe.received(), b"half a line\n");
    assert_eq!(rig.conn(|conn| conn.id()), sender.id());
    assert_eq!(rig.probe.events.entries(), ["open", "leave a", "arrive b", "drain"]);
}

#[test]
fn timeouts_and_a_shutdown_follow_a_connection() {
    for (shut_down, reason) in [(false, "close IdleTimeout"), (true, "close Shutdown")] {
        let mut rig = Rig::on(named("a"), listen(), Probe::new());
        let target = named("b");
        rig.conn(|conn| {
            conn.set_idle_timeout(if shut_down { PATIENCE } else { 20 * MS });
            conn.move_to::<Probe>(&target.handle());
        });
        turn(&mut rig.event_loop);
        if shut_down {
            rig.server.shutdown(PATIENCE);
        }
        rig.event_loop = target;
        assert_eq!(rig.until_closed(), ["open", "leave a", "arrive b", reason]);
    }
}

#[test]
fn a_connection_stays_when_its_target_has_shut_down() {
    let mut rig = Rig::on(named("a"), listen(), Probe::echo());
    let gone = named("b").handle();
    rig.conn(|conn| conn.move_to::<Probe>(&gone));
    rig.peer.write_all(b"ping").unwrap();
    assert_eq!(rig.peer_reads(4), b"ping");
    assert_eq!(rig.probe.events.entries(), ["open", "leave a", "arrive a"]);
}

#[test]
fn a_target_that_shuts_down_during_the_move_closes_the_connection() {
    let mut rig = Rig::on(named("a"), listen(), Probe::new());
    let target = named("b");
    rig.conn(|conn| conn.move_to::<Probe>(&target.handle()));
    turn(&mut rig.event_loop);
    drop(target);
    assert_eq!(rig.probe.events.entries(), ["open", "leave a", "arrive b", "close Shutdown"]);
}

/// Echoes in random pieces, and pauses and moves at random.
struct Restless {
    random: fastrand::Rng,
    loops: Vec<Handle>,
    moves: Log<()>,
}

impl Session for Restless {
    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let piece = &data[..self.random.usize(1..=data.len())];
        assert!(if self.random.bool() {
            conn.send(piece)
        } else {
            conn.send_bytes(Bytes::copy_from_slice(piece))
        });
        match self.random.u8(..8) {
            0 | 1 => conn.move_to::<Self>(self.random.choice(&self.loops).unwrap()),
            2 => {
                conn.pause_reading();
                let sender = conn.sender();
                let delay = self.random.u32(..300) * US;
                conn.context()
                    .run_after(delay, move |_| _ = sender.post(|conn| conn.resume_reading()));
            }
            _ => {}
        }
        piece.len()
    }

    fn on_arrive(&mut self, _: &mut Connection<'_>) {
        self.moves.push(());
    }
}

#[test]
fn random_writes_pauses_and_moves_keep_every_byte_in_order() {
    let pool = pool(3);
    let moves = Log::new();
    for seed in 0..6 {
        let loops = pool.handles().to_vec();
        let moves = moves.clone();
        let make = move || Restless {
            random: fastrand::Rng::with_seed(seed),
            loops: loops.clone(),
            moves: moves.clone(),
        };
        let peer = connect(&listen_narrow().serve(&pool, make).unwrap());
        let data = pattern(LOTS + seed as usize);
        thread::scope(|scope| {
            scope.spawn(|| {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut rest = &data[..];
                while !rest.is_empty() {
                    let len = random.usize(1..=rest.len().min(30_000));
                    (&peer).write_all(rest.split_off(..len).unwrap()).unwrap();
                }
                peer.shutdown(Shutdown::Write).unwrap();
            });
            thread::sleep(5 * MS * seed as u32);
            assert!(read_all(&peer) == data, "seed {seed}");
        });
    }
    assert!(moves.len() > 50);
}

#[test]
fn senders_on_other_threads_keep_their_order_across_moves() {
    let pool = pool(3);
    let senders = Log::new();
    let probe = Probe::new().open(with!(senders => move |conn| senders.push(conn.sender())));
    let peer = connect(&listen().serve(&pool, probe.maker()).unwrap());
    wait_until(|| senders.len() == 1);
    let sender = senders.entries().remove(0);
    thread::scope(|scope| {
        for name in 0..2u8 {
            let sender = &sender;
            let pool = &pool;
            scope.spawn(move || {
                for i in 0..10_000u16 {
                    sender.send(&[&[name][..], &i.to_be_bytes()].concat()).unwrap();
                    if i % 100 == 0 {
                        let target = pool.handles()[usize::from(i) / 100 % 3].clone();
                        sender.post(move |conn| conn.move_to::<Probe>(&target)).unwrap();
                        thread::sleep(100 * US);
                    }
                }
            });
        }
    });
    wait_until(|| probe.count("arrive") > 0);
    sender.close();

    let received = read_all(peer);
    for name in 0..2 {
        let own = received.chunks(3).filter(|record| record[0] == name);
        assert!(own.map(|record| u16::from_be_bytes([record[1], record[2]])).eq(0..10_000));
    }
}

#[test]
fn the_rebalancer_moves_some_connections_off_a_hot_loop() {
    let pool = pool(2);
    let homes = Log::new();
    let done = Arc::new(AtomicBool::new(false));
    let first = pool.handles()[0].clone();
    let probe = Probe::new().open(move |conn| conn.move_to::<Probe>(&first)).data(
        with!(homes => move |conn, data| {
            let start = Instant::now();
            while start.elapsed() < Duration::from_micros(500) {}
            homes.push(conn.context().handle());
            conn.send(data);
            data.len()
        }),
    );
    let server = listen().serve_balanced(&pool, probe.maker()).unwrap();
    let peers: Vec<_> = (0..8).map(|_| connect(&server)).collect();
    let load = thread::spawn(with!(done => move || {
        while !done.load(Relaxed) {
            for mut peer in &peers {
                peer.write_all(b"x").unwrap();
            }
            for mut peer in &peers {
                peer.read_exact(&mut [0]).unwrap();
            }
        }
    }));

    wait_until(|| {
        let recent = homes.entries().into_iter().rev().take(80);
        homes.len() > 200
            && (20..=60).contains(&recent.filter(|home| *home == pool.handles()[1]).count())
    });
    done.store(true, Relaxed);
    load.join().unwrap();
}
