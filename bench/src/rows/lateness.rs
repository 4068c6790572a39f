//! The chain of timers, on a loop that is saturated, or that another drives.

use std::rc::Rc;
use std::time::Duration;

use punctual::Precision;

use super::chain::{Chain, Ready, SHORT_DELAYS, Watches, none_early};
use crate::peers::{self, Driver};
use crate::row::Bound::{AtLeast, AtMost};
use crate::row::{Contender, Margin, Row, contender, target};

pub const LINKS: usize = 1_500;
/// A sweep of these takes a millisecond.
pub const BUSY: Watches =
    Watches { count: 200, callbacks: &[Duration::from_micros(5)], ready: Ready::Always };

pub fn busy() -> Row {
    Row {
        name: "busy",
        about: "\
            1,500 timers of the short chain, while 200 socket pairs are always ready. Each \
            callback is padded to 5 µs, so that a sweep of them takes a millisecond.",
        size: LINKS,
        margin: Margin::Wide,
        contenders: contenders(standalone(), BUSY),
        targets: |row, results| {
            let (ours, best) = (
                |figure| results.median(row, "punctual", figure),
                results.best_peer(row, "p50 µs"),
            );
            vec![
                target("sweep ÷ lateness", ours("sweep µs") / ours("p50 µs"), AtLeast(50.0)),
                target(
                    &format!("best peer ({best}) ÷ punctual"),
                    results.ratio(row, [best, "punctual"], "p50 µs"),
                    AtLeast(20.0),
                ),
                // A loop that neglected its sockets would find both of those easier.
                target(
                    "sweep ÷ bare epoll's",
                    results.ratio(row, ["punctual", "bare"], "sweep µs"),
                    AtMost(1.1),
                ),
                none_early(row, results),
            ]
        },
    }
}

pub const ABOUT_NESTED: &str = "\
    1,500 timers of the short chain, on a loop that [calloop or tokio \
    drives](embedding.md#nesting). The host has no other work.";
pub const ABOUT_NESTED_BUSY: &str = "The *busy* row, on a loop that calloop or tokio drives.";

pub fn nested(name: &'static str, about: &'static str, watches: Watches) -> Row {
    Row {
        name,
        about,
        size: LINKS,
        margin: Margin::Wide,
        contenders: contenders(peers::nested::drivers(), watches),
        targets: |row, results| vec![none_early(row, results)],
    }
}

fn standalone() -> Vec<(&'static str, Driver<Chain>)> {
    let mut drivers = peers::timer_drivers::<Chain>();
    drivers.insert(1, ("punctual exact", |chain| peers::punctual(chain, Precision::Exact)));
    drivers
}

fn contenders(drivers: Vec<(&'static str, Driver<Chain>)>, watches: Watches) -> Vec<Contender> {
    let contenders = drivers.into_iter().map(|(name, drive)| {
        contender(name, move |links| {
            let chain = Chain::new(links, SHORT_DELAYS, watches)?;
            drive(Rc::clone(&chain))?;
            let sweep = (watches.count > 0).then(|| ("sweep µs".to_owned(), chain.sweep_micros()));
            Ok([chain.sample()?, Vec::from_iter(sweep), chain.percentiles()].concat())
        })
    });
    contenders.collect()
}
