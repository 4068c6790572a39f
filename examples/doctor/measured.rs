//! The checks that time something.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{fs, io};

use punctual::{EventLoop, Lateness, Precision};

use crate::Finding;

const US: Duration = Duration::from_micros(1);
const SECOND: Duration = Duration::from_secs(1);

/// A second of ticks on an idle loop.
fn ticks(precision: Precision) -> io::Result<Lateness> {
    let mut event_loop = EventLoop::builder().precision(precision).build()?;
    event_loop.run_every(2_000 * US, |_, _| ());
    event_loop.run_after(SECOND + 1_000 * US, |cx| cx.stop());
    event_loop.run().map(|()| event_loop.handle().stats().lateness)
}

pub(crate) fn wake_up() -> io::Result<Finding> {
    let Lateness { p50, p90, p99, .. } = ticks(Precision::Standard)?;
    Ok(Finding {
        seen: format!(
            "Expect a timer on an idle loop to be {p50:.0?} late, one in ten {p90:.0?}, and one in a hundred {p99:.0?}."
        ),
        advice: (p90 > 10 * US).then_some(
            "If that matters, use Precision::Exact, which wakes earlier and spins for longer.",
        ),
    })
}

pub(crate) fn exact() -> io::Result<Finding> {
    let Lateness { p50, p90, .. } = ticks(Precision::Exact)?;
    Ok(Finding {
        seen: format!("Expect an Exact timer to be {p50:.0?} late, and one in ten {p90:.0?}."),
        advice: (p90 > 20 * US).then_some("Wake-ups here vary widely. Raise Builder::spin_budget, or give the loop a quieter core."),
    })
}

pub(crate) fn clock() -> io::Result<Finding> {
    const READS: u32 = 10_000;
    let time = |_| {
        let start = Instant::now();
        (0..READS).for_each(|_| _ = black_box(Instant::now()));
        start.elapsed() / READS
    };
    let each = (0..10).map(time).min().unwrap_or_default();
    let source =
        fs::read_to_string("/sys/devices/system/clocksource/clocksource0/current_clocksource");
    let source = source.map_or(String::new(), |name| format!(" Its source is {}.", name.trim()));
    Ok(Finding {
        seen: format!("Reading the clock takes {each:.0?}, and a loop that has timers reads it after each callback.{source}"),
        advice: (each > US / 5).then_some("That is slow enough to be a system call. Choose the tsc or kvm-clock source, if the machine has one."),
    })
}

pub(crate) fn pauses() -> io::Result<Finding> {
    let (start, mut gaps) = (Instant::now(), Vec::new());
    let mut last = start;
    while last - start < SECOND {
        let before = std::mem::replace(&mut last, Instant::now());
        let gap = last - before;
        gaps.extend((gap > 50 * US).then_some(gap));
    }
    let (count, longest) = (gaps.len(), gaps.iter().max().copied().unwrap_or_default());
    Ok(Finding {
        seen: match count {
            0 => "In a second of spinning, this thread was never paused for over 50µs.".to_owned(),
            _ => format!("In a second of spinning, this thread had {count} pauses of over 50µs. The longest was {longest:.0?}."),
        },
        advice: (longest > 200 * US).then_some(
            "No precision hides a pause. Give the loop a core of its own, or a priority. In a virtual machine, ask for dedicated cores.",
        ),
    })
}
