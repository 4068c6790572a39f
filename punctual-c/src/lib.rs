//! punctual for C and C++, on Unix. The manual's page is `docs/c.md`, and the reference is `include/punctual.h`,
//! which is generated from this source.
//!
//! No option's constant is valid for another option, so one in the wrong field is refused.
//!
//! # Safety
//!
//! Every function relies on the rules at the top of that header, and on nothing else. Above all, a pointer is
//! null or valid, and a callback neither throws nor jumps out. Whatever can be checked is.

#![cfg(unix)]
#![allow(non_camel_case_types, reason = "the types have their C names")]
#![allow(clippy::missing_safety_doc, reason = "the rules are stated once, for all the functions")]
#![allow(missing_debug_implementations, reason = "no Rust program sees these types")]
#![deny(clippy::print_stdout, clippy::print_stderr, clippy::exit)]

// Each module imports only from the groups above its own. The header follows this order.

pub mod error;

mod arguments;
pub mod library;
pub mod time;

pub mod user;

pub mod address;
pub mod log;
mod table;
mod timer_callbacks;

pub mod access;

pub mod loop_options;

pub mod loops;
pub mod pool;

pub mod timers;
pub mod watches;

pub mod pacer;
pub mod tcp;
pub mod udp;
