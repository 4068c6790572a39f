//! Times as nanoseconds, and precisions.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use punctual::Precision;

use crate::arguments::unknown;
use crate::error::{Error, Result};

/// As a delay, a period or a timeout: never.
pub const PN_NEVER: u64 = 0xFFFF_FFFF_FFFF_FFFF;

/// A precision: wakes a little early and spins, which puts most firings on time. A loop's default.
pub const PN_STANDARD: u32 = 0x10001;
/// A precision: spins for longer, to cover the tail too.
pub const PN_EXACT: u32 = 0x10002;
/// A precision: never spins, and may be late by `slack`, so that timers can share a wake-up.
pub const PN_WITHIN: u32 = 0x10003;

/// The clock that `Instant` reads.
#[cfg(not(target_vendor = "apple"))]
const CLOCK: libc::clockid_t = libc::CLOCK_MONOTONIC;
#[cfg(target_vendor = "apple")]
const CLOCK: libc::clockid_t = libc::CLOCK_UPTIME_RAW;

/// One moment, in both forms. The `Instant` was read just afterwards, so a converted deadline is never early.
static ANCHOR: LazyLock<(u64, Instant)> = LazyLock::new(|| {
    let read = |_| {
        let (before, instant) = (pn_now(), Instant::now());
        (pn_now() - before, before, instant)
    };
    // The quickest reading is one that nothing interrupted.
    let (_, nanoseconds, instant) = (0..16).map(read).fold(read(0), Ord::min);
    (nanoseconds, instant)
});

/// The time now. On Linux this is `CLOCK_MONOTONIC`, as `std::chrono::steady_clock` is. Any thread.
#[unsafe(no_mangle)]
pub extern "C" fn pn_now() -> u64 {
    let mut now = std::mem::MaybeUninit::<libc::timespec>::zeroed();
    // SAFETY: `now` outlives the call, and zeros are a valid time.
    let now = unsafe {
        libc::clock_gettime(CLOCK, now.as_mut_ptr());
        now.assume_init()
    };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

#[inline]
pub(crate) fn duration(nanoseconds: u64) -> Duration {
    if nanoseconds == PN_NEVER { Duration::MAX } else { Duration::from_nanos(nanoseconds) }
}

#[inline]
pub(crate) fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(PN_NEVER)
}

pub(crate) fn instant(time: u64) -> Instant {
    let (anchor, instant) = *ANCHOR;
    match time.checked_sub(anchor) {
        Some(after) => instant + Duration::from_nanos(after),
        None => instant - Duration::from_nanos(anchor - time),
    }
}

#[inline]
pub(crate) fn time_of(instant: Instant) -> u64 {
    let (anchor, anchor_instant) = *ANCHOR;
    match instant.checked_duration_since(anchor_instant) {
        Some(after) => anchor.saturating_add(nanoseconds(after)),
        None => anchor.saturating_sub(nanoseconds(anchor_instant - instant)),
    }
}

/// Reads the clocks now, so that the first timer does not have to.
pub(crate) fn prepare() {
    LazyLock::force(&ANCHOR);
}

/// `None` for the loop's default.
pub(crate) fn precision(precision: u32, slack: u64) -> Result<Option<Precision>> {
    match precision {
        PN_WITHIN => Ok(Some(Precision::Within(duration(slack)))),
        _ if slack != 0 => Err(Error::invalid("`slack` is only for PN_WITHIN")),
        0 => Ok(None),
        PN_STANDARD => Ok(Some(Precision::Standard)),
        PN_EXACT => Ok(Some(Precision::Exact)),
        other => Err(unknown("precision", other)),
    }
}
