//! Timers.

use std::ffi::c_void;
use std::time::{Duration, Instant, SystemTime};

use punctual::{Context, LocalHandle, MissedTicks, Period, Precision, Tick, TimerBuilder};

use crate::access::{LoopRef, local, pn_loop};
use crate::arguments::{self, Growable, required, unknown};
use crate::error::{Error, Result, or_zero};
use crate::time::{self, PN_NEVER, duration, instant, nanoseconds, time_of};
use crate::user::{User, pn_callback};

/// The id of a timer.
pub type pn_timer = u64;

/// A flag for a timer. With `pn_run_at`, the time is since the Unix epoch, and follows the wall clock when that is
/// set. With `pn_run_every`, the ticks fall on whole periods of that clock, so that hosts tick together.
pub const PN_SYSTEM_TIME: u32 = 0x100;
/// A flag for `pn_run_at`: it fires only once the loop has caught up with its input, so a stall cannot set it off.
pub const PN_TIMEOUT: u32 = 0x200;

/// After a stall, a periodic timer fires once for each tick that it missed. By default it skips them.
pub const PN_BURST: u32 = 0x30001;
/// After a stall, a periodic timer counts its periods afresh.
pub const PN_RESTART: u32 = 0x30002;

/// One firing of a periodic timer.
#[repr(C)]
pub struct pn_tick {
    /// The timer, for cancelling or rescheduling it.
    pub timer: pn_timer,
    /// When this tick was due.
    pub due: u64,
    /// How long after its deadline the timer fired.
    pub late: u64,
    /// How many ticks were skipped before this one.
    pub missed: u64,
}

/// The callback of a periodic timer.
pub type pn_tick_callback = Option<unsafe extern "C" fn(user: *mut c_void, tick: *const pn_tick)>;

/// The options of a timer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_timer_options {
    /// `sizeof(pn_timer_options)`.
    pub size: usize,
    /// `PN_SYSTEM_TIME` or `PN_TIMEOUT`.
    pub flags: u32,
    /// `PN_STANDARD`, `PN_EXACT` or `PN_WITHIN`. The default is the loop's.
    pub precision: u32,
    /// For `PN_WITHIN`.
    pub slack: u64,
    /// For a periodic timer: `PN_BURST` or `PN_RESTART`.
    pub on_missed: u32,
    /// For a periodic timer: how many ticks share each period evenly. So 30,000 in 1,001 s never drift.
    pub ticks: u32,
    /// For a periodic timer: when its first tick is. The default is after one tick's time.
    pub start: u64,
    /// For `PN_EXACT`: it may be called with `user` shortly before each deadline, to bring data into the
    /// processor's caches. It cannot call the loop.
    pub warm_up: pn_callback,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_timer_options {}

/// Options that have been checked.
#[derive(Clone, Copy)]
struct Options {
    precision: Option<Precision>,
    warm_up: pn_callback,
    kind: Kind,
    on_missed: MissedTicks,
    start: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Ordinary,
    SystemTime,
    Timeout,
}

/// The `user` of a periodic timer.
struct PeriodicUser {
    /// `None` only while this is being dropped.
    user: Option<User>,
    local: LoopRef,
    later: LocalHandle,
}

impl pn_timer_options {
    fn check(&self) -> Result<Options> {
        Ok(Options {
            precision: time::precision(self.precision, self.slack)?,
            warm_up: self.warm_up,
            kind: match self.flags {
                0 => Kind::Ordinary,
                PN_SYSTEM_TIME => Kind::SystemTime,
                PN_TIMEOUT => Kind::Timeout,
                other => return Err(unknown("flags", other)),
            },
            on_missed: match self.on_missed {
                0 => MissedTicks::Skip,
                PN_BURST => MissedTicks::Burst,
                PN_RESTART => MissedTicks::Restart,
                other => return Err(unknown("on_missed", other)),
            },
            start: (self.start != 0).then(|| instant(self.start)),
        })
    }
}

impl Options {
    /// The timer's callback keeps `user` for as long as the timer lasts.
    fn builder(self, cx: &mut Context, user: *mut c_void) -> TimerBuilder<'_> {
        let mut builder = cx.timer().on_missed(self.on_missed);
        if let Some(precision) = self.precision {
            builder = builder.precision(precision);
        }
        if let Some(start) = self.start {
            builder = builder.starting_at(start);
        }
        if let Some(warm_up) = self.warm_up {
            // SAFETY: the program gave the two together. The loop is not lent, so the call cannot release `user`.
            builder = builder.warm_up(move |_| unsafe { warm_up(user) });
        }
        builder
    }
}

impl Drop for PeriodicUser {
    /// A timer that cancels itself, or fails, is dropped after its callback has returned, and not in `pn_cancel`.
    fn drop(&mut self) {
        let local = self.local;
        if let Some(user) = self.user.take() {
            local.unreleased.add(user);
            // A loop that refuses this is ending, and releases everything.
            _ = self.later.defer(move |cx| local.lend(cx, || local.unreleased.release_all()));
        }
    }
}

/// Calls `f` once, after a delay.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_run_after(
    r#loop: *mut pn_loop,
    nanoseconds: u64,
    f: pn_callback,
    user: *mut c_void,
    release: pn_callback,
) -> pn_timer {
    let user = User::new(user, release);
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(move || {
        let user = user;
        let (local, f) = (local?, required(f, "f")?);
        let delay = duration(nanoseconds);
        local.enter_with(user, |cx, user| cx.run_after(delay, local.one_shot(f, user)).to_bits())
    })
}

/// Calls `f` once, at a point in time. If that has passed, it is called soon.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_run_at(
    r#loop: *mut pn_loop,
    when: u64,
    options: *const pn_timer_options,
    f: pn_callback,
    user: *mut c_void,
    release: pn_callback,
) -> pn_timer {
    let owner = User::new(user, release);
    // SAFETY: the header's rule for pointers.
    let (local, options) = unsafe { (local(r#loop), arguments::read(options)) };
    or_zero(move || {
        let owner = owner;
        let (local, options, f) = (local?, options?, required(f, "f")?);
        if options.on_missed != 0 || options.ticks != 0 || options.start != 0 {
            return Err(Error::invalid("`on_missed`, `ticks` and `start` are for periodic timers"));
        }
        let options = options.check()?;
        local.enter_with(owner, |cx, owner| {
            let (builder, fire) = (options.builder(cx, user), local.one_shot(f, owner));
            let timer = match options.kind {
                Kind::Ordinary => builder.at(instant(when), fire),
                Kind::Timeout => builder.timeout_at(instant(when), fire),
                Kind::SystemTime => builder
                    .at_system_time(SystemTime::UNIX_EPOCH + Duration::from_nanos(when), fire),
            };
            timer.to_bits()
        })
    })
}

/// Calls `f` once in each period, without drift, until it is cancelled.
///
/// With a period of `PN_NEVER` it is a reusable timer, which fires once for each `pn_reschedule`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_run_every(
    r#loop: *mut pn_loop,
    period: u64,
    options: *const pn_timer_options,
    f: pn_tick_callback,
    user: *mut c_void,
    release: pn_callback,
) -> pn_timer {
    let owner = User::new(user, release);
    // SAFETY: the header's rule for pointers.
    let (local, options) = unsafe { (local(r#loop), arguments::read(options)) };
    or_zero(move || {
        let owner = owner;
        let (local, options, f) = (local?, options?, required(f, "f")?);
        let ticks = options.ticks.max(1);
        let options = options.check()?;
        if options.kind == Kind::Timeout {
            return Err(Error::invalid("PN_TIMEOUT is for one-shot timers"));
        }
        local.enter_with(owner, |cx, owner| {
            let owner = PeriodicUser { user: Some(owner), local, later: cx.local_handle() };
            let tick = move |cx: &mut Context, Tick { id, due, late, missed, .. }: Tick| {
                let _kept_by_this_closure = &owner;
                let tick = pn_tick {
                    timer: id.to_bits(),
                    due: time_of(due),
                    late: nanoseconds(late),
                    missed,
                };
                // SAFETY: the program gave `f` and `user` together, and `tick` outlives the call.
                local.lend(cx, || unsafe { f(user, &tick) });
            };
            let mut builder = options.builder(cx, user);
            if options.kind == Kind::SystemTime {
                builder = builder.aligned_to_system_time();
            }
            let timer = match period {
                PN_NEVER => builder.reusable(tick),
                _ => builder.every(Period::ticks_per(ticks, duration(period)), tick),
            };
            timer.to_bits()
        })
    })
}

/// Stops a timer, even one that is due. Returns false if it is spent, as a one-shot timer is once it starts.
///
/// `release` is called before this returns, or if the timer is running, soon after its callback does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_cancel(r#loop: *mut pn_loop, timer: pn_timer) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| {
        let local = local?;
        local.enter(|cx| unless_stale(cx.cancel(cx.timer_from_bits(timer))))?;
        local.unreleased.release_all();
        Ok(true)
    })
}

/// Moves a timer to another point in time, which is cheap enough to do for every packet. A periodic timer's
/// schedule starts again there. With `PN_NEVER`, the timer waits to be rescheduled. Returns false if it is spent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_reschedule(r#loop: *mut pn_loop, timer: pn_timer, when: u64) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| {
        local?.enter(|cx| {
            let timer = cx.timer_from_bits(timer);
            unless_stale(match when {
                PN_NEVER => cx.unset(timer),
                _ => cx.reschedule(timer, instant(when)),
            })
        })
    })
}

#[inline]
fn unless_stale(was_found: bool) -> Result<bool> {
    if was_found { Ok(true) } else { Err(Error::stale()) }
}
