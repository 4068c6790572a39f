//! The chain of timers, on a loop that has nothing else to do.

use anyhow::Result;
use punctual::{EventLoop, Precision};

use super::chain::{Chain, late_at_most, none_early};
use super::in_turns::{self, EXACT, Player, STANDARD, misses_over_the_floor, on_loop};
use crate::peers::{self, uring};
use crate::row::Bound::AtMost;
use crate::row::{IN_TURNS, Margin, Row, Sample, contender, target};

pub fn row() -> Row {
    Row {
        name: "idle",
        about: "\
            The short chain, on a loop with nothing else to do. *bare* shows how long the \
            machine takes to wake a thread. On a host with many slow wake-ups, `Exact` misses \
            more, because its spin budget cannot cover them all. The contenders take turns in \
            one process.",
        size: in_turns::LINKS,
        margin: Margin::Wide,
        contenders: [contender(IN_TURNS, measure)].into_iter().chain(uring::stand_in()).collect(),
        targets: |row, results| {
            let to_bare = |figure| results.ratio(row, [STANDARD, "bare"], figure);
            let spinning = results.compare(row, [EXACT, "bare"], "CPU %", |ours, bare| ours - bare);
            vec![
                late_at_most(row, results, STANDARD, "p50 µs", 1.0),
                target("punctual: p90 ÷ bare's", to_bare("p90 µs"), AtMost(0.5)),
                target("punctual: CPU ÷ bare's", to_bare("CPU %"), AtMost(1.6)),
                misses_over_the_floor(row, results, 1.5),
                target("punctual exact: CPU %, less bare's", spinning, AtMost(10.0)),
                none_early(row, results),
            ]
        },
    }
}

fn measure(links: usize) -> Result<Sample> {
    let exact = EventLoop::builder().precision(Precision::Exact);
    let mut players = vec![
        Player::new(STANDARD, on_loop(EventLoop::new()?)),
        Player::new(EXACT, on_loop(exact.build()?)),
        in_turns::floor(),
    ];
    for (name, drive) in peers::timer_drivers::<Chain>() {
        if name != STANDARD && peers::can_run(name) {
            players.push(Player::new(name, Box::new(drive)));
        }
    }
    in_turns::take_turns(players, links)
}
