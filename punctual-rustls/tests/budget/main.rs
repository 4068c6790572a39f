//! The budget is true: whatever peers and sessions do, a server's heap stays within the manual's bounds.
//!
//! For each seed, a crowd of peers all do the same few things, so that whatever one connection holds
//! uncounted adds up. `SEEDS=1000..5000` chooses the seeds. The allocator counts for the whole process,
//! so this is the program's only test.

#[path = "../common/configs.rs"]
mod configs;
mod heap;
mod peer;
#[path = "../common/seeds.rs"]
mod seeds;
mod session;

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use punctual::EventLoop;
use punctual::net::{Framing, TcpServer};
use punctual_rustls::TlsServer;

use crate::heap::{Meter, uncounted};
use crate::peer::Peer;
use crate::session::{LARGEST_SEND, Obliging, Request};

const PEERS: usize = 48;
/// How long the server has to free what it has evicted.
const PATIENCE: Duration = Duration::from_secs(30);

// The amounts that the manual states beyond the budget.
const FOR_EACH_CONNECTION: usize = 3 << 10;
const FOR_EACH_TLS_CONNECTION: usize = 16 << 10;
const FOR_A_LOOP: usize = 320 << 10;
const FOR_A_LOOP_WITH_TIMERS: usize = FOR_A_LOOP + (1 << 20);
const FOR_READING_FILES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Transport {
    Plain,
    Tls,
    /// The peers send this much of a hello of 64 KiB, and never finish it.
    UnfinishedHello(usize),
}

/// What every peer does.
#[derive(Clone, Copy, Debug)]
enum Action {
    Ask {
        request: Request,
        len: usize,
        times: usize,
    },
    /// Sends part of a line that the session ignores.
    Pad(usize),
    /// Ends that line, and sends one byte of the next.
    EndLine,
    Read(usize),
}

impl Action {
    /// The memory of the closures and the shared buffers that this makes one session queue.
    fn users_memory(self) -> usize {
        match self {
            Action::Ask { request, len, times } if request.queues_users_values() => len * times,
            _ => 0,
        }
    }
}

#[derive(Debug)]
struct Plan {
    budget: usize,
    transport: Transport,
    has_timer: bool,
    /// Each line of requests is followed by a byte of padding, which the connection must keep.
    leaves_a_byte: bool,
    /// The peers all act before the server's next turn. Otherwise each may fit in the budget by itself.
    act_together: bool,
    actions: Vec<Action>,
}

impl Plan {
    fn random(random: &mut Rng) -> Plan {
        let transport = match random.u8(..16) {
            0 => Transport::UnfinishedHello(random.usize(1..65_000)),
            1..5 => Transport::Tls,
            _ => Transport::Plain,
        };
        let mut actions = Vec::new();
        while actions.len() < 4 && !matches!(transport, Transport::UnfinishedHello(_)) {
            let size = random.choice([10, 3_000, 20_000, 125_000, 190_000, LARGEST_SEND]).unwrap();
            let len = random.usize(size * 3 / 4..=size);
            match random.u8(..8) {
                0 => actions.push(Action::Pad(len)),
                1 => actions.extend([Action::Pad(len), Action::EndLine]),
                _ => {
                    let is_usual = random.u8(..4) == 0;
                    let request =
                        if is_usual { Request::Copy } else { random.choice(Request::ALL).unwrap() };
                    let times = if len < 4_000 { random.usize(1..12) } else { 1 };
                    let reply = random.choice([0, len / 2, usize::MAX, usize::MAX]).unwrap();
                    actions.extend([Action::Read(reply), Action::Ask { request, len, times }]);
                }
            }
        }
        Plan {
            budget: random.choice([100 << 10, 500 << 10, 2 << 20]).unwrap(),
            transport,
            has_timer: random.u8(..4) == 0,
            leaves_a_byte: random.u8(..4) > 0,
            act_together: random.bool(),
            actions,
        }
    }

    /// The most memory of closed connections that the manual says must wait to be freed.
    fn may_wait(&self) -> usize {
        match self.transport {
            Transport::Plain if !self.act_together => 0,
            // A handshake's job has the hello, and the engine's copy of it, until a thread has run it.
            Transport::UnfinishedHello(len) => PEERS * 2 * len,
            // Every peer's requests come in one turn, as they may when handshakes end together.
            _ => self.actions.iter().map(|action| PEERS * action.users_memory()).sum(),
        }
    }

    fn reads_files(&self) -> bool {
        self.actions.iter().any(|it| matches!(it, Action::Ask { request: Request::File, .. }))
    }
}

struct Rig<'a> {
    plan: &'a Plan,
    /// These are dropped first, so that the loop has no output to wait for.
    peers: Vec<Peer>,
    event_loop: EventLoop,
    server: TcpServer,
    meter: Meter,
}

impl Rig<'_> {
    fn new<'a>(plan: &'a Plan, tls: &TlsServer, file: &Arc<File>) -> Rig<'a> {
        let mut event_loop = EventLoop::new().unwrap();
        if plan.has_timer {
            // Work gives way to it, and takes over buffers to do that.
            event_loop.run_every(Duration::from_micros(200), |_, _| ());
        }
        let mut builder = TcpServer::bind("127.0.0.1:0").unwrap();
        builder = builder.memory_budget(plan.budget).send_buffer_size(8 << 10);
        builder = builder.framing(Framing::lines(4 << 20)).handshake_timeout(Duration::MAX);
        if plan.transport != Transport::Plain {
            let tls = tls.clone();
            builder = builder.filter(move || tls.accept());
        }
        let session = Obliging { everyone: Default::default(), file: Arc::clone(file) };
        let server = builder.serve_local(&mut event_loop, move || session.clone()).unwrap();
        Rig { plan, event_loop, server, peers: Vec::new(), meter: Meter::start() }
    }

    fn connect(&mut self) {
        let address = self.server.local_addr().as_ip().unwrap();
        for index in 0..PEERS {
            uncounted(|| {
                self.peers.push(match self.plan.transport {
                    Transport::Plain => Peer::plain(address),
                    Transport::Tls => Peer::secure(address),
                    Transport::UnfinishedHello(len) => {
                        let mut peer = Peer::plain(address);
                        peer.send(&unfinished_hello(len));
                        peer
                    }
                });
            });
            self.serve(index);
        }
        while self.peers.iter().any(Peer::is_handshaking) {
            self.event_loop.run_once(Some(Duration::from_millis(1))).unwrap();
            self.poll_everyone();
        }
    }

    fn perform(&mut self, action: Action) {
        let is_broadcast = matches!(action, Action::Ask { request, .. } if request.is_broadcast());
        for index in 0..if is_broadcast { 1 } else { PEERS } {
            let peer = &mut self.peers[index];
            uncounted(|| match action {
                Action::Ask { request, len, times } => {
                    let tail = if self.plan.leaves_a_byte { "." } else { "" };
                    peer.send(format!("\n{}{tail}", request.line(len).repeat(times)).as_bytes());
                }
                Action::Pad(len) => peer.send(&vec![b'.'; len]),
                Action::EndLine => peer.send(b"\n."),
                Action::Read(len) => peer.appetite = len,
            });
            if self.plan.act_together {
                uncounted(|| peer.poll());
            } else {
                self.serve(index);
            }
        }
        self.serve(0);
        while self.poll_everyone() {
            self.event_loop.run_once(Some(Duration::ZERO)).unwrap();
        }
    }

    /// Runs until no byte moves between this peer and the server.
    fn serve(&mut self, index: usize) {
        let mut quiet_turns = 0;
        while quiet_turns < 3 {
            let has_moved = uncounted(|| self.peers[index].poll());
            quiet_turns = if has_moved { 0 } else { quiet_turns + 1 };
            self.event_loop.run_once(Some(Duration::ZERO)).unwrap();
        }
    }

    fn poll_everyone(&mut self) -> bool {
        uncounted(|| {
            self.peers.iter_mut().map(Peer::poll).filter(|&has_moved| has_moved).count() > 0
        })
    }

    fn allowance(&self, connections: usize) -> usize {
        let for_each = match self.plan.transport {
            Transport::Plain => FOR_EACH_CONNECTION,
            _ => FOR_EACH_TLS_CONNECTION,
        };
        let for_loop = if self.plan.has_timer { FOR_A_LOOP_WITH_TIMERS } else { FOR_A_LOOP };
        for_loop + connections * for_each
    }

    fn check(&mut self) -> Result<(), String> {
        let budget = self.plan.budget;
        let give_up = Instant::now() + PATIENCE;
        loop {
            self.event_loop.run_once(Some(Duration::from_millis(1))).unwrap();
            let connections = self.server.connections();
            let held = self.meter.held();
            if held <= budget + self.allowance(connections) {
                break;
            }
            if Instant::now() > give_up {
                return Err(format!("{connections} connections hold {held} bytes"));
            }
        }

        let peak = self.meter.peak();
        let for_files = if self.plan.reads_files() { FOR_READING_FILES } else { 0 };
        let unfreed = budget + 2 * LARGEST_SEND + self.plan.may_wait();
        if peak > budget + unfreed + for_files + self.allowance(PEERS) {
            return Err(format!("the server held {peak} bytes for a moment"));
        }
        // Reads of files count from when they are asked for, and buffers from when they are queued.
        let has_evicted = self.server.stats().closes.iter().any(|(why, _)| why == "memory_budget");
        if has_evicted && peak < budget / 3 && !self.plan.reads_files() {
            return Err(format!("it evicted, though it never held more than {peak} bytes"));
        }
        Ok(())
    }
}

/// The records of the first `len` bytes of a client's hello.
fn unfinished_hello(len: usize) -> Vec<u8> {
    let mut message = vec![1, 0, 0xff, 0];
    message.resize(len, 0);
    let mut records = Vec::new();
    for piece in message.chunks(5_000) {
        records.extend([22, 3, 1]);
        records.extend((piece.len() as u16).to_be_bytes());
        records.extend(piece);
    }
    records
}

fn follow(plan: &Plan, tls: &TlsServer, file: &Arc<File>) -> Result<(), String> {
    let mut rig = Rig::new(plan, tls, file);
    rig.connect();
    rig.check()?;
    for &action in &plan.actions {
        rig.perform(action);
        rig.check().map_err(|fault| format!("after {action:?}, {fault}"))?;
    }
    Ok(())
}

#[test]
fn a_server_holds_no_more_than_its_budget_and_the_stated_amounts() {
    let tls = TlsServer::new(configs::server());
    let file = Arc::new(tempfile::tempfile().unwrap());
    file.set_len(2 * LARGEST_SEND as u64).unwrap();
    for seed in seeds::seeds(0..60) {
        let plan = Plan::random(&mut Rng::with_seed(seed));
        if let Err(fault) = follow(&plan, &tls, &file) {
            panic!("seed {seed}: {fault}\n{plan:?}");
        }
        // A read that is still queued would count towards the next seed.
        let give_up = Instant::now() + PATIENCE;
        while Arc::strong_count(&file) > 1 {
            assert!(Instant::now() < give_up, "seed {seed}: the file is still held");
            std::thread::yield_now();
        }
    }
}
