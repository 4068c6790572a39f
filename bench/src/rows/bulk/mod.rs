//! One large operation at a time, while a timer ticks every 100 µs.
//!
//! No callback of a case takes more than 50 µs, so a long gap between two ticks is a step of the
//! library's own. To add a case, write a function that sets it up and ends with `gap::measure`, and
//! name it in `CASES`.

mod broadcast;
mod event_loop;
mod gap;
mod huge;
mod on_tokio;
mod pace;
mod tcp;
mod udp;

use anyhow::{Context, Result};
use punctual::{EventLoop, PanicPolicy};

use self::gap::{Gaps, LONGEST};
use crate::measure::{Core, pin_to};
use crate::peers::tokio_runtime;
use crate::row::Bound::AtMost;
use crate::row::{Margin, Row, Sample, contender, target};

type Case = fn(&mut EventLoop) -> Result<Gaps>;
type TokioCase = fn(&tokio::runtime::Runtime) -> Result<Gaps>;

/// Each case's name, its function, and the same on tokio if that has the operation.
const CASES: &[(&str, Case, Option<TokioCase>)] = &[
    ("timers share a deadline", event_loop::shared_deadline, Some(on_tokio::shared_deadline)),
    ("timers within 1 ms", event_loop::close_deadlines, Some(on_tokio::close_deadlines)),
    ("timers are cancelled", event_loop::cancelled_timers, Some(on_tokio::cancelled_timers)),
    ("a timer defers jobs", event_loop::deferred_by_a_timer, None),
    ("a burst of deferred jobs", event_loop::deferred_burst, None),
    ("futures are woken", event_loop::woken_futures, Some(on_tokio::woken_futures)),
    ("connections time out", tcp::idle_timeouts, Some(on_tokio::idle_timeouts)),
    ("a TCP server shuts down", tcp::shutdown, None),
    ("sends and posts wait", tcp::sends_and_posts, None),
    ("small sends then close", tcp::small_sends, None),
    ("small posts wait", tcp::small_posts, None),
    ("a large send", tcp::large_send, None),
    ("a large write_all", tcp::large_write, Some(on_tokio::large_write)),
    ("a large message arrives", tcp::large_message, Some(on_tokio::large_message)),
    ("a long queue is aborted", tcp::abort, None),
    ("16 MiB after a length prefix", huge::prefixed_message, None),
    ("a line of 16 MiB", huge::line, None),
    ("16 MiB through a filter", huge::filtered_message, None),
    ("16 MiB of a message, then the end", huge::unfinished_message, None),
    ("half of 16 MiB is used", huge::half_used, None),
    ("30 MiB are sent and freed", huge::send, None),
    ("30 MiB from a Sender", huge::send_from_a_sender, None),
    ("30 MiB of copies drain", huge::copies, None),
    ("30 MiB are aborted", huge::abort, None),
    ("datagrams are flushed", udp::flush, None),
    ("200,000 UDP sessions open", udp::new_sessions, None),
    ("UDP sessions time out", udp::idle_timeouts, None),
    ("a UDP server shuts down", udp::shutdown, None),
    ("packets in reverse order", pace::reverse_order, None),
    ("a late subscriber", broadcast::late_subscriber, None),
    ("many subscribers", broadcast::many_subscribers, Some(on_tokio::many_subscribers)),
    ("a key item empties a cache", broadcast::eviction, None),
];

pub fn row() -> Row {
    // Interrupts are charged to the thread too. This shows what they alone add to a gap.
    let mut contenders =
        vec![contender("punctual, ticking only", |it| punctual(event_loop::nothing, it))];
    for &(name, ours, theirs) in CASES {
        contenders.push(contender(&format!("punctual: {name}"), move |it| punctual(ours, it)));
        contenders.extend(theirs.map(|case| {
            contender(&format!("tokio: {name}"), move |it| best_of(it, || case(&tokio_runtime()?)))
        }));
    }
    Row {
        name: "bulk",
        about: "\
            One large operation at a time, while a timer ticks every 100 µs. The figure is the \
            longest stretch of the thread's CPU time between two ticks, so about 100 means \
            that no tick was held up. The cases of 16 and 30 MiB fix glibc's mmap threshold at \
            its default, so that each attempt pays for freeing its buffer.",
        // The attempts at each case.
        size: 3,
        margin: Margin::Wide,
        contenders,
        targets: |row, results| {
            let gap = |name| results.median(row, &format!("punctual: {name}"), LONGEST);
            let limit = |name| target(&format!("{name}, µs of CPU"), gap(name), AtMost(250.0));
            CASES.iter().map(|case| limit(case.0)).collect()
        },
    }
}

fn punctual(case: Case, attempts: usize) -> Result<Sample> {
    let options = EventLoop::builder().panic_policy(PanicPolicy::Propagate);
    best_of(attempts, || case(&mut options.clone().build()?))
}

/// A long step comes in every attempt, and a pause of the host's probably does not.
fn best_of(attempts: usize, attempt: impl Fn() -> Result<Gaps>) -> Result<Sample> {
    pin_to(Core::Second)?;
    let each = (0..attempts).map(|_| {
        gap::reset();
        attempt()
    });
    let all = each.collect::<Result<Vec<_>>>()?;
    let best = all.into_iter().min_by(|a, b| a.longest.total_cmp(&b.longest));
    Ok(best.context("no attempt was made")?.sample)
}
