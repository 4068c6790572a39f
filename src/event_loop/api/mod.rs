//! The public methods of `Context`, by topic. Each hands its work to one of the loop's parts.

mod control;
mod timers;
mod watches;
mod work;
