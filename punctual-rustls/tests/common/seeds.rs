//! Choosing the seeds of a property test.

use std::ops::Range;

/// The range in the environment variable `SEEDS`, such as `0..5000`, or else `quick`.
pub(crate) fn seeds(quick: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var("SEEDS") else { return quick };
    let parsed =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    parsed.expect("SEEDS must be a range, such as 0..5000")
}
