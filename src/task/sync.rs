//! The locks and atomics that `readiness` uses. `tests/loom_readiness.rs` supplies loom's instead.

pub(super) use std::sync::Mutex;
pub(super) use std::sync::atomic::{AtomicBool, AtomicU64};

pub(super) use crate::util::lock;
