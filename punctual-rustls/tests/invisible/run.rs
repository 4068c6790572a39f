//! Running a script in a simulation, and checking the promises that hold for each run by itself.

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use punctual::net::{Framing, TcpClient, TcpServer};
use punctual::sim::{Host, Link, Simulation};
use punctual::{Context, Pool};

use crate::layers::{Side, Stack};
use crate::ledger::Ledger;
use crate::outcome::Outcome;
use crate::peer::Peer;
use crate::script::{Command, HANDSHAKE_TIMEOUT, LOOPS, PeerCommand, Script, Step};
use crate::session::Scripted;

const SECOND: Duration = Duration::from_secs(1);
/// How late a timeout may be, since timeouts share wake-ups.
const SLACK: Duration = Duration::from_millis(10);

/// What a run depends on, apart from its script and its filters.
#[derive(Clone, Copy)]
pub(crate) struct Conditions {
    /// It decides where the streams are split, and how long jobs take.
    pub(crate) seed: u64,
    pub(crate) link: Link,
    pub(crate) socket_buffers: usize,
    /// How long the peer waits before its first commands.
    pub(crate) peer_delay: Duration,
}

struct Run {
    sim: Simulation,
    host: Host,
    script: Arc<Script>,
    ledger: Ledger,
    /// When the last stall is over.
    stalled_until: Instant,
    /// When the server must be done.
    grace_ends: Option<Instant>,
    has_ended_program: bool,
}

/// Returns the outcome, or the promise that was broken.
pub(crate) fn run(
    script: &Script,
    stack: &Stack,
    conditions: Conditions,
) -> Result<Outcome, String> {
    let mut run = Run::start(script, stack, conditions).unwrap();
    run.follow_script().unwrap();
    run.wind_down().unwrap();
    run.check(stack)
}

impl Run {
    fn start(script: &Script, stack: &Stack, conditions: Conditions) -> io::Result<Run> {
        let mut sim = Simulation::new(conditions.seed);
        sim.set_default_link(conditions.link);
        let script = Arc::new(script.clone());
        let ledger = Ledger::default();
        let program = Program {
            script: Arc::clone(&script),
            stack: stack.clone(),
            ledger: ledger.clone(),
            conditions,
        };
        let peer = program.clone();
        let start_session = move |cx: &mut Context| program.start_session(cx);
        let start_peer = move |cx: &mut Context| peer.start_peer(cx);
        let host = match script.settings.side {
            Side::Server => {
                let host = sim.host("server").start(start_session)?;
                sim.host("client").start(start_peer)?;
                host
            }
            Side::Client => {
                sim.host("server").start(start_peer)?;
                sim.host("client").start(start_session)?
            }
        };
        ledger.entries().loops = sim.loops(host);
        let stalled_until = sim.now();
        Ok(Run {
            sim,
            host,
            script,
            ledger,
            stalled_until,
            grace_ends: None,
            has_ended_program: false,
        })
    }

    fn follow_script(&mut self) -> io::Result<()> {
        if let Some(delay) = self.script.early_stall {
            self.sim.run_for(delay)?;
            self.stall(0, HANDSHAKE_TIMEOUT + SECOND);
            self.sim.run_for(HANDSHAKE_TIMEOUT + SECOND)?;
        }
        for step in &Arc::clone(&self.script).steps {
            self.pass_a_second()?;
            self.take(step);
        }
        self.pass_a_second()
    }

    /// Has both sides read all that is left, and finish.
    fn wind_down(&mut self) -> io::Result<()> {
        while self.sim.now() < self.stalled_until {
            self.pass_a_second()?;
        }
        let steps = [
            Step::Peer(vec![PeerCommand::Resume]),
            Step::Session(vec![Command::Resume]),
            Step::Peer(vec![PeerCommand::Finish]),
            Step::Session(vec![Command::Close]),
        ];
        for step in &steps {
            self.take(step);
            self.pass_a_second()?;
        }
        self.sim.run_until_idle(3_600 * SECOND)
    }

    fn take(&mut self, step: &Step) {
        match step.clone() {
            Step::Nothing => {}
            Step::Session(commands) => {
                let session = self.ledger.entries().session.clone();
                if let Some(session) = session {
                    _ = session
                        .post_session(move |it: &mut Scripted, conn| it.obey_all(conn, &commands));
                }
            }
            Step::Peer(commands) => {
                let peer = self.ledger.entries().peer.clone();
                if let Some(peer) = peer {
                    _ = peer.post_session(move |it: &mut Peer, conn| it.obey_all(conn, &commands));
                }
            }
            Step::Stall { of_loop, time } => self.stall(of_loop, time),
            Step::Shutdown { grace } => self.shut_down(grace),
            Step::EndProgram => {
                self.has_ended_program = true;
                let first = self.ledger.entries().loops[0].clone();
                _ = first.post(|cx| cx.stop());
            }
        }
    }

    fn stall(&mut self, of_loop: usize, time: Duration) {
        let handle = self.ledger.entries().loops[of_loop].clone();
        // This fails once the program has ended.
        if self.sim.stall(&handle, time).is_ok() {
            self.stalled_until = self.stalled_until.max(self.sim.now() + time);
        }
    }

    fn shut_down(&mut self, grace: Duration) {
        if self.script.settings.side == Side::Client || self.has_ended_program {
            return;
        }
        let ends = self.sim.now() + grace;
        self.grace_ends = Some(self.grace_ends.map_or(ends, |earlier| earlier.min(ends)));
        let shut_down = |cx: &mut Context| cx.storage().get::<TcpServer>().unwrap().shutdown(grace);
        self.sim.call(self.host, shut_down).unwrap();
    }

    /// Then checks that no time limit has been overrun.
    fn pass_a_second(&mut self) -> io::Result<()> {
        self.sim.run_for(SECOND)?;
        let now = self.sim.now();
        if now < self.stalled_until + SLACK || self.has_ended_program {
            return Ok(());
        }
        let mut entries = self.ledger.entries();
        if self.grace_ends.is_some_and(|ends| ends + SLACK < now) && entries.server_done.is_none() {
            entries.faults.push("the server outlived its grace period".to_owned());
        }
        // Acknowledgements are noticed up to an eighth of the timeout late.
        let timeout = self.script.settings.idle_timeout;
        let longest = timeout.saturating_add(timeout / 8 + SLACK);
        let idle = entries.last_activity.map_or(Duration::ZERO, |last| now - last);
        if idle > longest && entries.outcome.reason.is_empty() {
            entries.faults.push(format!("the connection outlived its idle timeout, for {idle:?}"));
        }
        Ok(())
    }

    fn check(self, stack: &Stack) -> Result<Outcome, String> {
        // The ledger's senders and handles go before the simulation does.
        let entries = mem::take(&mut *self.ledger.entries());
        let outcome = entries.outcome;
        let has_everything = outcome.received == outcome.accepted;
        let is_cut_off = self.grace_ends.is_some() || self.has_ended_program;
        let is_orderly = matches!(&*outcome.reason, "Closed" | "PeerClosed");
        let settings = self.script.settings;
        let waits_for_ever =
            settings.send_timeout == Duration::MAX && settings.idle_timeout == Duration::MAX;
        let owes_everything = is_orderly || (outcome.has_refused_input() && waits_for_ever);

        let fault = if let Some(fault) = entries.faults.first() {
            fault
        } else if outcome.reason.is_empty() {
            "the session had no `on_close`"
        } else if owes_everything && !has_everything && !outcome.peer_has_left && !is_cut_off {
            "accepted bytes were lost"
        } else if entries.peer_saw_markers && !has_everything {
            "a stream that was cut had its end markers"
        } else if stack.has_end_marker()
            && is_orderly
            && outcome.peer_saw_end
            && !entries.peer_saw_markers
        {
            "a whole stream had no end markers"
        } else {
            return Ok(outcome);
        };
        Err(format!("{fault}: {outcome:?}"))
    }
}

/// Starts either end.
#[derive(Clone)]
struct Program {
    script: Arc<Script>,
    stack: Stack,
    ledger: Ledger,
    conditions: Conditions,
}

/// Applies a program's settings to a server's builder or a client's.
macro_rules! configure {
    ($program:expr, $builder:expr) => {{
        let settings = $program.script.settings;
        let mut builder = $builder
            .send_buffer_size($program.conditions.socket_buffers)
            .recv_buffer_size($program.conditions.socket_buffers)
            .send_limit(settings.send_limit)
            .input_limit(settings.longest_request)
            .handshake_timeout(HANDSHAKE_TIMEOUT)
            .idle_timeout(settings.idle_timeout)
            .receive_timeout(settings.receive_timeout)
            .send_timeout(settings.send_timeout);
        if settings.is_framed {
            builder = builder.framing(Framing::lines(settings.longest_request));
        }
        if !$program.stack.is_added_later {
            for &layer in &$program.stack.layers {
                builder = builder.filter(move || layer.filter(settings.side));
            }
        }
        builder
    }};
}

impl Program {
    fn start_session(&self, cx: &mut Context) -> io::Result<Pool> {
        let to_add = if self.stack.is_added_later { self.stack.layers.clone() } else { Vec::new() };
        let session = Scripted::new(Arc::clone(&self.script), self.ledger.clone(), to_add);
        let make = move || session.clone();
        match self.script.settings.side {
            Side::Server => {
                let server =
                    configure!(self, TcpServer::bind("0.0.0.0:7000")?).serve_local(cx, make)?;
                let ledger = self.ledger.clone();
                server.on_done(cx, move |cx| ledger.entries().server_done = Some(cx.now()));
                cx.storage().insert(server);
            }
            Side::Client => {
                let client = configure!(self, TcpClient::to("10.0.0.1:7000")).connect(cx, make);
                cx.storage().insert(client);
            }
        }
        Pool::new(LOOPS - 1)
    }

    fn start_peer(&self, cx: &mut Context) -> io::Result<()> {
        let Program { script, stack, ledger, conditions } = self.clone();
        let Conditions { socket_buffers, peer_delay, .. } = conditions;
        let make = move || Peer::new(Arc::clone(&script), ledger.clone(), &stack, peer_delay);
        match self.script.settings.side.other() {
            Side::Server => {
                let builder = TcpServer::bind("0.0.0.0:7000")?.send_timeout(Duration::MAX);
                let builder =
                    builder.send_buffer_size(socket_buffers).recv_buffer_size(socket_buffers);
                let server = builder.serve_local(cx, make)?;
                cx.storage().insert(server);
            }
            Side::Client => {
                let builder = TcpClient::to("10.0.0.1:7000").send_timeout(Duration::MAX);
                let builder =
                    builder.send_buffer_size(socket_buffers).recv_buffer_size(socket_buffers);
                let client = builder.connect(cx, make);
                cx.storage().insert(client);
            }
        }
        Ok(())
    }
}
