//! Trying a few sessions' states before any session moves.
//!
//! If the new program cannot read the old one's states, the handover must fail while that still costs nothing.

use std::ops::ControlFlow;
use std::sync::mpsc::Sender;
use std::{io, mem};

use bytes::Bytes;

use super::check_state;
use crate::Context;

/// How many states each loop gives, and how many of its sessions it looks at for them.
const SAMPLES: usize = 4;
const MOST_LOOKED_AT: usize = 1_000;

/// Answers with a few states. Each call of `save_next` asks one more session, and breaks if there is none.
pub(in crate::net) fn take_samples(
    cx: &mut Context,
    mut save_next: impl FnMut(&mut Context) -> ControlFlow<(), Option<Vec<u8>>> + 'static,
    answer: Sender<Vec<Bytes>>,
) {
    let mut states = Vec::new();
    let mut looked_at = 0;
    cx.run_in_steps(move |cx| {
        if states.len() < SAMPLES
            && looked_at < MOST_LOOKED_AT
            && let ControlFlow::Continue(state) = save_next(cx)
        {
            looked_at += 1;
            states.extend(state.and_then(check_state));
            return ControlFlow::Continue(());
        }
        _ = answer.send(mem::take(&mut states));
        ControlFlow::Break(())
    });
}

/// Calls `restore` with one state in each step, until it succeeds. Answers with the last result.
pub(in crate::net) fn try_samples(
    cx: &mut Context,
    mut states: Vec<Bytes>,
    mut restore: impl FnMut(&mut Context, &[u8]) -> io::Result<()> + 'static,
    answer: Sender<io::Result<()>>,
) {
    cx.run_in_steps(move |cx| {
        let result = states.pop().map_or(Ok(()), |state| restore(cx, &state));
        if result.is_err() && !states.is_empty() {
            return ControlFlow::Continue(());
        }
        _ = answer.send(result);
        ControlFlow::Break(())
    });
}
