//! What the session, its peer and the host do, chosen from a seed.
//!
//! Steps are whole seconds apart, and everything that one sets off is over within a few hundred
//! milliseconds. Timeouts and stalls end between steps. So the few milliseconds that a filter adds do not
//! change the order of events.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::layers::Side;
use crate::streams::LONGEST;

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);
/// The session's host has this many loops.
pub(crate) const LOOPS: usize = 2;

#[derive(Clone, Debug)]
pub(crate) struct Script {
    pub(crate) settings: Settings,
    /// The session's host stalls this long after the start, until after the handshake's time limit.
    pub(crate) early_stall: Option<Duration>,
    pub(crate) on_open: Vec<Command>,
    /// What the session does about the requests with these numbers.
    pub(crate) on_request: BTreeMap<usize, Vec<Command>>,
    pub(crate) on_eof: Vec<Command>,
    pub(crate) on_timeout: Vec<Command>,
    /// What the peer does as soon as it can send.
    pub(crate) peer_on_open: Vec<PeerCommand>,
    /// What happens in each second.
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) side: Side,
    pub(crate) is_framed: bool,
    pub(crate) longest_request: usize,
    pub(crate) send_limit: usize,
    pub(crate) socket_buffers: usize,
    pub(crate) idle_timeout: Duration,
    pub(crate) receive_timeout: Duration,
    pub(crate) send_timeout: Duration,
    /// How many timeouts the session answers with `Wait`.
    pub(crate) waits: usize,
    /// How many bytes the session sends for each request.
    pub(crate) reply_len: usize,
    /// The peer's pause after each layer's end marker.
    pub(crate) gap_between_markers: Duration,
    /// Whether a peer that has sent an end marker shuts down its socket's writing side too.
    pub(crate) peer_half_closes: bool,
}

/// Something for the session to do.
#[derive(Clone, Debug)]
pub(crate) enum Command {
    Send(usize),
    SendBytes(usize),
    SendAll(Vec<usize>),
    SendFile(usize),
    Mail(usize),
    SendAfterJob(usize),
    Pause,
    Resume,
    Move(usize),
    FinishSending,
    Close,
    CloseWhenDone,
    Abort,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum PeerCommand {
    Request {
        count: usize,
        len: usize,
    },
    Pause,
    Resume,
    Finish,
    /// Ends its stream, and closes without waiting for the session's.
    Leave,
    Abort,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    Nothing,
    Session(Vec<Command>),
    Peer(Vec<PeerCommand>),
    Stall { of_loop: usize, time: Duration },
    Shutdown { grace: Duration },
    EndProgram,
}

impl Script {
    /// Whether a command or a shutdown can wait out a stall, and so meet the input that did too.
    pub(crate) fn acts_after_a_stall(&self) -> bool {
        let mut later = self.steps.iter().skip_while(|step| !matches!(step, Step::Stall { .. }));
        later.any(|step| matches!(step, Step::Session(_) | Step::Shutdown { .. }))
    }

    pub(crate) fn random(random: &mut Rng) -> Script {
        let early_stall = one_in(random, 8).then(|| Duration::from_micros(random.u64(..8_000)));
        // A connection opens before such a stall or after it, so its timeouts would count from either.
        let settings = Settings::random(random, early_stall.is_none());
        let mut on_request = BTreeMap::new();
        for _ in 0..random.usize(..4) {
            on_request.insert(random.usize(..12), commands(random));
        }
        let mut on_eof = if random.bool() { commands(random) } else { Vec::new() };
        if !one_in(random, 3) {
            on_eof.push(Command::CloseWhenDone);
        }
        let mut peer_on_open =
            if random.bool() { peer_commands(random, &settings) } else { Vec::new() };
        // A reset at that moment would race with the session's `on_open`.
        peer_on_open.retain(|command| !matches!(command, PeerCommand::Abort));
        Script {
            settings,
            early_stall,
            on_open: if one_in(random, 3) { commands(random) } else { Vec::new() },
            on_request,
            on_eof,
            on_timeout: if one_in(random, 3) { commands(random) } else { Vec::new() },
            peer_on_open,
            steps: steps(random, &settings),
        }
    }

    /// The scripts that have one part less than this one.
    pub(crate) fn simplifications(&self) -> Vec<Script> {
        let mut simpler = Vec::new();
        let mut add = |change: &dyn Fn(&mut Script)| {
            let mut script = self.clone();
            change(&mut script);
            simpler.push(script);
        };
        for index in 0..self.steps.len() {
            add(&|script| _ = script.steps.remove(index));
            if !matches!(self.steps[index], Step::Nothing) {
                add(&|script| script.steps[index] = Step::Nothing);
            }
        }
        for number in self.on_request.keys() {
            add(&|script| _ = script.on_request.remove(number));
        }
        for index in 0..self.on_open.len() {
            add(&|script| _ = script.on_open.remove(index));
        }
        for index in 0..self.on_eof.len() {
            add(&|script| _ = script.on_eof.remove(index));
        }
        for index in 0..self.on_timeout.len() {
            add(&|script| _ = script.on_timeout.remove(index));
        }
        for index in 0..self.peer_on_open.len() {
            add(&|script| _ = script.peer_on_open.remove(index));
        }
        simpler
    }
}

impl Settings {
    fn random(random: &mut Rng, may_time_out: bool) -> Settings {
        let mut timeout = |millis_past_the_second: u64| {
            if may_time_out && one_in(random, 4) {
                Duration::from_millis(1_000 * random.u64(1..5) + millis_past_the_second)
            } else {
                Duration::MAX
            }
        };
        let idle_timeout = timeout(310);
        let receive_timeout = timeout(230);
        let send_timeout = timeout(270);
        Settings {
            side: if one_in(random, 4) { Side::Client } else { Side::Server },
            is_framed: random.bool(),
            longest_request: random.choice([100, 70_000]).unwrap(),
            send_limit: if one_in(random, 6) { 200_000 } else { 32 << 20 },
            socket_buffers: random.choice([64 << 10, 256 << 10]).unwrap(),
            idle_timeout,
            receive_timeout,
            send_timeout,
            waits: random.usize(..3),
            reply_len: random.choice([0, 1, 20]).unwrap(),
            gap_between_markers: Duration::from_millis(random.choice([0, 20]).unwrap()),
            peer_half_closes: random.bool(),
        }
    }
}

fn steps(random: &mut Rng, settings: &Settings) -> Vec<Step> {
    let mut steps: Vec<Step> = (0..random.usize(2..16)).map(|_| step(random, settings)).collect();
    // After a stall, what waited in the mailbox races with what waited in the socket. So only one side acts.
    let session_acts = one_in(random, 3);
    let has_shutdown = steps.iter().any(|step| matches!(step, Step::Shutdown { .. }));
    let mut stalled_steps = 0;
    for step in &mut steps {
        let may_act = match step {
            Step::Session(_) => session_acts,
            Step::Peer(_) => !session_acts,
            // The loop would end before it had decoded what the peer sent.
            Step::EndProgram => session_acts,
            _ => true,
        };
        if stalled_steps > 0 {
            if let (Step::Shutdown { grace }, false) = (&mut *step, session_acts) {
                *grace += Duration::from_secs(stalled_steps + 1);
            }
            // A shutdown would race with the end of the peer's stream too.
            if let (Step::Peer(commands), true) = (&mut *step, has_shutdown) {
                commands.retain(|it| !matches!(it, PeerCommand::Finish | PeerCommand::Leave));
            }
            stalled_steps -= 1;
            if !may_act {
                *step = Step::Nothing;
            }
        }
        if let Step::Stall { time, .. } = step {
            stalled_steps = stalled_steps.max(time.as_secs());
        }
    }
    steps
}

fn step(random: &mut Rng, settings: &Settings) -> Step {
    match random.u8(..40) {
        0..6 => Step::Nothing,
        6..18 => Step::Session(commands(random)),
        18..34 => Step::Peer(peer_commands(random, settings)),
        34..37 => {
            let time = Duration::from_millis(1_000 * random.u64(..5) + 550);
            Step::Stall { of_loop: random.usize(..LOOPS), time }
        }
        37..39 => Step::Shutdown { grace: Duration::from_millis(1_000 * random.u64(..3) + 420) },
        _ => Step::EndProgram,
    }
}

fn commands(random: &mut Rng) -> Vec<Command> {
    (0..random.usize(1..4)).map(|_| command(random)).collect()
}

fn command(random: &mut Rng) -> Command {
    match random.u8(..50) {
        0..8 => Command::Send(send_len(random)),
        8..13 => Command::SendBytes(send_len(random)),
        13..16 => Command::SendAll((0..random.usize(..5)).map(|_| send_len(random)).collect()),
        16..20 => Command::SendFile(send_len(random)),
        20..23 => Command::Mail(random.usize(1..20_000)),
        23..26 => Command::SendAfterJob(send_len(random)),
        26..32 => Command::Pause,
        32..40 => Command::Resume,
        40..44 => Command::Move(random.usize(..LOOPS)),
        44..46 => Command::FinishSending,
        46..48 => Command::Close,
        48 => Command::CloseWhenDone,
        _ => Command::Abort,
    }
}

/// Most are small enough to be gathered. The others lie about a record, about a write, or beyond what
/// the sockets hold.
fn send_len(random: &mut Rng) -> usize {
    match random.u8(..20) {
        0..11 => random.usize(..100),
        11..15 => random.usize(4_000..20_000),
        15..17 => random.usize(60_000..70_000),
        _ => LONGEST,
    }
}

fn peer_commands(random: &mut Rng, settings: &Settings) -> Vec<PeerCommand> {
    (0..random.usize(1..4)).map(|_| peer_command(random, settings)).collect()
}

fn peer_command(random: &mut Rng, settings: &Settings) -> PeerCommand {
    let longest = settings.longest_request;
    match random.u8(..50) {
        0..20 => PeerCommand::Request { count: random.usize(1..5), len: random.usize(..50) },
        20..25 => PeerCommand::Request { count: random.usize(1..5), len: random.usize(..=longest) },
        25 => PeerCommand::Request { count: 2_500, len: 100 },
        // Only a framing refuses a request that is too long and arrives whole.
        26 if settings.is_framed => PeerCommand::Request { count: 1, len: longest + 2 },
        26..28 => PeerCommand::Request { count: 1, len: 250_000 },
        28..35 => PeerCommand::Pause,
        35..42 => PeerCommand::Resume,
        42..47 => PeerCommand::Finish,
        47..49 => PeerCommand::Leave,
        _ => PeerCommand::Abort,
    }
}

fn one_in(random: &mut Rng, count: u8) -> bool {
    random.u8(..count) == 0
}
