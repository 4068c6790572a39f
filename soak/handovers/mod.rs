//! A round in which servers are handed over again and again, under clients that must notice nothing.
//!
//! Each *generation* plays one process, with a pool of its own. They are all in this process, so the sanitizers and
//! the checks for leaks see both sides. Nothing takes their descriptors or stops their loops, so no error is excused.

mod client;
mod echo;
mod generation;

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, process, thread};

use fastrand::Rng;
use punctual::Pool;
use punctual::net::Handover;

use self::generation::Generation;
use crate::counting;
use crate::ledger::{Fact, Ledger};
use crate::round::{Round, millis};

/// How many generations may still be serving what has stayed with them. More would use up the descriptors.
const MOST_RETIRING: usize = 2;
/// No handover begins later than this, so that a slow machine has time for the other rounds.
const LONGEST: Duration = Duration::from_secs(2);
/// A handover may fail if one side keeps the other waiting for this long.
const STALL: Duration = Duration::from_secs(2);

pub(crate) fn run(pool: &Pool, random: &mut Rng) -> Ledger {
    let folder = env::temp_dir().join(format!("punctual-soak-{}", process::id()));
    fs::create_dir_all(&folder).unwrap();
    let path = folder.join("handover");
    let round = &Round::new(pool.into(), Ledger::default());
    let first = Generation::start(round, &path, false, random);
    first.report().unwrap();
    let (tcp, udp) = first.addresses();
    let last = thread::scope(|scope| {
        for _ in 0..4 {
            let [for_tcp, for_udp] = [random.fork(), random.fork()];
            scope.spawn(move || client::visit(round, tcp, for_tcp));
            scope.spawn(move || counting::visit(round, udp, for_udp));
        }
        let last = replace_repeatedly(round, &path, first, random);
        round.wind_down();
        last
    });
    last.shut_down();
    fs::remove_dir_all(&folder).unwrap();
    assert_accounted(&round.ledger);
    round.ledger.clone()
}

/// Returns the generation that is left serving.
fn replace_repeatedly(
    round: &Round,
    path: &Path,
    mut current: Generation,
    random: &mut Rng,
) -> Generation {
    let mut retiring = VecDeque::new();
    let end = Instant::now() + LONGEST;
    for _ in (0..random.u8(4..12)).take_while(|_| Instant::now() < end) {
        thread::sleep(millis(random, 0..80));
        if random.u8(..4) == 0 {
            // To the old process, this is a new one that dies once it has the listeners.
            drop(Handover::at(path).unwrap());
            round.ledger.note(Fact::HandoverAbandoned);
        }
        let start = Instant::now();
        let refuses = random.u8(..6) == 0;
        let next = Generation::start(round, path, refuses, random);
        assert_eq!(next.addresses(), current.addresses());
        match next.report() {
            // Even one that refuses takes over, if there is no state to try.
            Ok(()) => {
                round.ledger.note(Fact::HandoverDone);
                retiring.push_back((current, Outcome::Replaced));
                current = next;
            }
            Err(error) => {
                assert!(refuses || start.elapsed() >= STALL, "a handover failed: {error}");
                round.ledger.note_if(Fact::HandoverRefused, refuses);
                retiring.push_back((next, Outcome::Failed));
            }
        }
        if retiring.len() > MOST_RETIRING {
            retire(retiring.pop_front().unwrap());
        }
    }
    retiring.into_iter().for_each(retire);
    current
}

#[derive(PartialEq)]
enum Outcome {
    Replaced,
    Failed,
}

fn retire((generation, outcome): (Generation, Outcome)) {
    let result = generation.exit();
    assert_eq!(result.is_err(), outcome == Outcome::Failed, "{result:?}");
}

fn assert_accounted(ledger: &Ledger) {
    use Fact::*;
    ledger.assert_balanced(LongStreamBegun, &[LongStreamWhole]);
    ledger.assert_balanced(LongStreamBegun, &[ConnectionOpened]);
    ledger.assert_balanced(ConnectionOpened, &[ConnectionClosed]);
    ledger.assert_balanced(SessionMade, &[ConnectionClosed, ConnectionHandedOver, ClosedUnopened]);
    ledger.assert_balanced(ConnectionHandedOver, &[ConnectionRestored]);
    ledger.assert_balanced(CountBegun, &[CountWhole]);
    ledger.assert_balanced(CountBegun, &[PeerOpened]);
    ledger.assert_balanced(PeerOpened, &[PeerClosed]);
    ledger.assert_balanced(PeerHandedOver, &[PeerRestored]);
    assert_eq!(ledger.count(PeerMoveRefused), 0, "a loop with room refused a session");
}
