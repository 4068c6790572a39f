//! The chain of timers, among callbacks that are each far longer than `Exact` may be late.

use std::rc::Rc;
use std::time::Duration;

use punctual::Precision;

use super::chain::{
    Chain, IN_CALLBACKS, LONG_DELAYS, LONG_LINKS, Ready, Watches, late_at_most, none_early,
};
use crate::peers::{self, Driver};
use crate::row::Bound::AtLeast;
use crate::row::{Contender, Margin, Row, contender, no_targets, target};

const SHORT: Duration = Duration::from_micros(5);
const LONG: Duration = Duration::from_micros(100);
const EXACT: &str = "punctual exact";

pub fn uniform() -> Row {
    Row {
        name: "long-callbacks",
        about: "The chain, among 50 always-ready watches whose callbacks take 100 µs each.",
        size: LONG_LINKS,
        margin: Margin::Wide,
        contenders: contenders(&[LONG]),
        targets: |row, results| {
            let working = results.median(row, EXACT, IN_CALLBACKS);
            vec![
                late_at_most(row, results, EXACT, "p50 µs", 1.0),
                late_at_most(row, results, EXACT, "p90 µs", 5.0),
                target(&format!("{EXACT}: {IN_CALLBACKS}"), working, AtLeast(88.0)),
                none_early(row, results),
            ]
        },
    }
}

/// No loop can tell how long the next callback will be, so there is no target.
pub fn mixed() -> Row {
    Row {
        name: "mixed-callbacks",
        about: "The *long-callbacks* row, with a random mix of 5 and 100 µs.",
        size: LONG_LINKS,
        margin: Margin::Wide,
        contenders: contenders(&[SHORT, LONG]),
        targets: no_targets,
    }
}

fn contenders(callbacks: &'static [Duration]) -> Vec<Contender> {
    let driven = |name, drive: Driver<Chain>| {
        contender(name, move |links| {
            let watches = Watches { count: 50, callbacks, ready: Ready::Always };
            let chain = Chain::new(links, LONG_DELAYS, watches)?;
            drive(Rc::clone(&chain))?;
            let working = chain.time_in_callbacks();
            Ok([chain.sample()?, working].concat())
        })
    };
    vec![
        driven(EXACT, |chain| peers::punctual(chain, Precision::Exact)),
        driven("punctual", |chain| peers::punctual(chain, Precision::Standard)),
        #[cfg(feature = "c-peers")]
        driven("libuv", |chain| peers::native::drive(&peers::native::LIBUV, chain)),
    ]
}
