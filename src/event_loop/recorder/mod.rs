//! The flight recorder: which callback is running, under what name, and a ring of the latest ones.
//!
//! A loop has a recorder only with diagnostics, or with reports of slow callbacks. It records, and draws
//! no conclusions: those are for `diagnose`, which reads it through `layer`.

mod ring;
mod span;
mod writer;

pub(super) use self::ring::Ring;
pub(super) use self::span::{Span, SpanKind};
pub(super) use self::writer::{Entered, Recorder};
