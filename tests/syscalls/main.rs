//! Which system calls the Linux backend makes, and what it does when they fail.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

mod event_loop;
mod intercept;
