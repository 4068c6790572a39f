//! Pacers.

use std::ffi::{c_int, c_void};
use std::rc::Rc;

use punctual::Context;
use punctual::pace::{Pacer, PacerBuilder, Rate};

use crate::access::{FailureEnds, LoopRef, local, pn_loop};
use crate::arguments::{self, Growable, bytes, required, unless_zero};
use crate::error::{Error, Result, or_zero, status};
use crate::table::{Entry, Id};
use crate::time::{self, duration};
use crate::user::{User, pn_callback};

/// The id of a pacer.
pub type pn_pacer = u64;

/// Is given each packet at its time, and usually sends it.
pub type pn_packet_callback =
    Option<unsafe extern "C" fn(user: *mut c_void, data: *const u8, len: usize)>;

/// The options of a pacer.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_pacer_options {
    /// `sizeof(pn_pacer_options)`.
    pub size: usize,
    /// `PN_STANDARD`, `PN_EXACT` or `PN_WITHIN`. The default is the loop's.
    pub precision: u32,
    /// How many bytes may leave back to back, after an idle spell or a stall. By default, one packet.
    pub burst: u32,
    /// For `PN_WITHIN`.
    pub slack: u64,
    /// A packet that has waited this long is dropped. By default none is.
    pub max_age: u64,
    /// How many bytes may wait. The default is 4 MiB.
    pub queue_limit: usize,
    /// It is called with `user` whenever the last waiting packet has gone.
    pub on_empty: pn_callback,
}

/// A pacer's figures.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct pn_pacer_stats {
    /// `sizeof(pn_pacer_stats)`.
    pub size: usize,
    /// Packets that the callback has been given.
    pub sent: u64,
    /// Those that were refused, because the queue was full.
    pub dropped_full: u64,
    /// Those that passed `max_age`.
    pub dropped_old: u64,
    /// The packets that are waiting.
    pub queued_packets: u64,
    /// Their size.
    pub queued_bytes: u64,
}

// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_pacer_options {}
// SAFETY: it is as the trait asks.
unsafe impl Growable for pn_pacer_stats {}

impl pn_pacer_options {
    fn builder(&self, bits_per_second: u64) -> Result<PacerBuilder> {
        let mut builder = Pacer::builder(Rate::bits_per_second(bits_per_second));
        if let Some(precision) = time::precision(self.precision, self.slack)? {
            builder = builder.precision(precision);
        }
        builder = unless_zero(builder, self.burst as usize, PacerBuilder::burst);
        builder = unless_zero(builder, self.max_age, |it, age| it.max_age(duration(age)));
        Ok(unless_zero(builder, self.queue_limit, PacerBuilder::queue_limit))
    }
}

/// Makes a pacer, which gives its packets to `f` evenly, at a rate.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pacer_open(
    r#loop: *mut pn_loop,
    bits_per_second: u64,
    options: *const pn_pacer_options,
    f: pn_packet_callback,
    user: *mut c_void,
    release: pn_callback,
) -> pn_pacer {
    let user = Rc::new(User::new(user, release));
    // SAFETY: the header's rule for pointers.
    let (local, options) = unsafe { (local(r#loop), arguments::read(options)) };
    or_zero(move || {
        let user = user;
        let (local, options, f) = (local?, options?, required(f, "f")?);
        let open = |cx: &mut Context, id: Id| {
            let pacer = options.builder(bits_per_second)?.build(cx, move |cx, packet: Vec<u8>| {
                // SAFETY: the program gave `f` and `user` together, and `packet` outlives the call.
                let send = |user| unsafe { f(user, packet.as_ptr(), packet.len()) };
                cx.contain(|cx| local.call_entry(cx, id, FailureEnds::Call, send));
                report_if_empty(cx, local, id, options.on_empty);
            });
            pacer.on_dropped(move |cx, _| report_if_empty(cx, local, id, options.on_empty));
            Ok(Box::new(pacer))
        };
        local.add(user, open, Entry::Pacer)
    })
}

/// Queues a copy of a packet. `ENOBUFS` if the queue is full.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pacer_send(
    r#loop: *mut pn_loop,
    pacer: pn_pacer,
    data: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let (local, data) = unsafe { (local(r#loop), bytes(data, len)) };
    status(|| {
        let (local, data) = (local?, data?);
        let is_accepted =
            local.enter(|cx| Ok(local.find(Id(pacer), pacer_of)?.send(cx, data.to_vec())))?;
        if is_accepted {
            Ok(())
        } else {
            Err(Error::new(libc::ENOBUFS, "the pacer's queue is full"))
        }
    })
}

/// Changes the rate, for the waiting packets too. With 0 the pacer pauses.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pacer_set_rate(
    r#loop: *mut pn_loop,
    pacer: pn_pacer,
    bits_per_second: u64,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    status(|| {
        let local = local?;
        local.enter(|cx| {
            local.find(Id(pacer), pacer_of)?.set_rate(cx, Rate::bits_per_second(bits_per_second));
            Ok(())
        })
    })
}

/// Fills in the pacer's figures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pacer_get_stats(
    r#loop: *mut pn_loop,
    pacer: pn_pacer,
    out: *mut pn_pacer_stats,
) -> c_int {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    status(|| {
        let local = local?;
        let stats = local.enter(|_| Ok(local.find(Id(pacer), pacer_of)?.stats()))?;
        let stats = pn_pacer_stats {
            size: 0,
            sent: stats.sent,
            dropped_full: stats.dropped_full,
            dropped_old: stats.dropped_old,
            queued_packets: stats.queued_packets as u64,
            queued_bytes: stats.queued_bytes as u64,
        };
        // SAFETY: the header's rule for pointers.
        unsafe { arguments::write(out, stats) }
    })
}

/// Ends a pacer, whose callback is not called again. Returns false if it had ended.
///
/// This drops the packets that are waiting. To have them go, close it from `on_empty`, or leave it to
/// `pn_loop_free`, which sends them at their times.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pn_pacer_close(r#loop: *mut pn_loop, pacer: pn_pacer) -> bool {
    // SAFETY: the header's rule for pointers.
    let local = unsafe { local(r#loop) };
    or_zero(|| {
        local?.remove(Id(pacer), pacer_of, |_, pacer| drop(pacer.clear()))?;
        Ok(true)
    })
}

fn pacer_of(entry: &Entry) -> Option<Pacer<Vec<u8>>> {
    match entry {
        Entry::Pacer(pacer, _) => Some(Pacer::clone(pacer)),
        _ => None,
    }
}

fn report_if_empty(cx: &mut Context, local: LoopRef, id: Id, on_empty: pn_callback) {
    if let Some(on_empty) = on_empty
        && local.find(id, pacer_of).is_ok_and(|pacer| pacer.stats().queued_packets == 0)
    {
        // SAFETY: the program gave `on_empty` and `user` together.
        local.call_entry(cx, id, FailureEnds::Call, |user| unsafe { on_empty(user) });
    }
}
