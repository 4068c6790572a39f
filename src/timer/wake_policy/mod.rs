//! Every decision about being on time: when to sleep, when to spin, and when to start no more callbacks.
//!
//! A loop never gets control quite when it wants to. The system is slow to wake it, or a callback is
//! still running, perhaps slowly because the caches are cold. The policy measures that *delay* at every
//! deadline, whatever its cause, and asks for control a *lead* ahead of the next one. From then until
//! the deadline, the loop spins and starts nothing.
//!
//! ```text
//!                         asks for control     gets control      deadline
//!                                ▼                  ▼               ▼
//! ── sleeps, or runs callbacks ──┼────── delay ─────┼───── spins ───┼── fires the timer ──
//!                                └─────────────── lead ─────────────┘
//! ```
//!
//! A precision is a price. `Within` timers and timeouts have no lead, `Standard` timers have one that
//! covers most delays, and `Exact` timers have one that covers as many as the spin budget pays for.
//!
//! The loop asks a [`WakePolicy`] what to do, and reports to it what happened. The policy combines
//! these parts, none of which knows of the others:
//!
//! | file | what it decides |
//! | --- | --- |
//! | `lead` | how long a lead the recent delays call for |
//! | `budget` | how long a lead the limit on spinning can pay for |
//! | `contention` | whether busy threads share the core, so that spinning does harm |
//! | `sharing` | whether close deadlines share one wake-up, in place of a lead each |
//! | `sleep_debt` | when a real-time thread must sleep instead of spinning |
//! | `warm_up` | how much time to allow for a timer's warm-up hook |

mod budget;
mod contention;
mod lead;
mod plan;
mod policy;
mod sharing;
mod sleep_debt;
#[cfg(test)]
mod tests;
mod warm_up;

pub(crate) use self::plan::{Deadlines, SpinFor, WaitMode, WaitPlan};
pub(crate) use self::policy::{SchedulingClass, WakePolicy};
pub(crate) use self::sharing::SHARING_WINDOW;
pub(crate) use self::warm_up::WarmUpTime;
