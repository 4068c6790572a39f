//! The new process's loops: making sessions from saved states.

use std::io;
use std::ops::ControlFlow;
use std::sync::mpsc::Sender;

use bytes::Bytes;

use super::party::{Fate, Parked, Party};
use super::traveller::Traveller;
use crate::Context;
use crate::net::CloseReason;
use crate::net::tcp::connection::Session;
use crate::net::tcp::connection::driver::lifecycle;
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::owner::SessionType;
use crate::net::transit::{self, Restored};

/// Makes and parks a session for each of `travellers`, one in each step.
pub(in crate::net::tcp) fn restore_sessions(
    cx: &mut Context,
    travellers: Vec<Traveller>,
    make_session: impl Fn(ConnectionId) -> Box<dyn Session> + 'static,
    answer: Sender<(Party, Restored)>,
) {
    let mut travellers = travellers.into_iter();
    let mut outcome = Some((Party::new(cx, Fate::Release), Restored::default()));
    cx.run_in_steps(move |cx| {
        let (Some((party, restored)), Some(traveller)) = (&mut outcome, travellers.next()) else {
            if let Some(outcome) = outcome.take() {
                _ = answer.send(outcome);
            }
            return ControlFlow::Break(());
        };
        let number = traveller.number;
        let result = restore_session(cx, traveller, &make_session);
        restored.note(number, result.map(|traveller| party.travellers.push(traveller)));
        ControlFlow::Continue(())
    });
}

/// Answers whether a session can be made from any of `states`. Each that is made is closed again.
pub(in crate::net::tcp) fn try_samples(
    cx: &mut Context,
    states: Vec<Bytes>,
    session_type: SessionType,
    make_session: impl Fn(ConnectionId) -> Box<dyn Session> + 'static,
    answer: Sender<io::Result<()>>,
) {
    let restore = move |cx: &mut Context, state: &[u8]| {
        let (session, result) =
            make(cx, session_type, || make_session(ConnectionId::next()), state)?;
        lifecycle::close_session(cx, session_type, session, CloseReason::HandedOver);
        result
    };
    transit::try_samples(cx, states, restore, answer);
}

fn restore_session(
    cx: &mut Context,
    traveller: Traveller,
    make_session: &impl Fn(ConnectionId) -> Box<dyn Session>,
) -> io::Result<Traveller> {
    let Traveller { detached, state, .. } = &traveller;
    let (session, result) =
        make(cx, detached.owner.session_type(), || make_session(detached.id), state)?;
    Parked::add(cx, detached, session);
    match result {
        Ok(()) => Ok(traveller),
        Err(error) => {
            traveller.come_home(cx, Fate::Release);
            Err(error)
        }
    }
}

/// Returns a session, which is owed `on_close`, and the result of its `restore`.
fn make(
    cx: &mut Context,
    session_type: SessionType,
    make_session: impl FnOnce() -> Box<dyn Session>,
    state: &[u8],
) -> io::Result<(Box<dyn Session>, io::Result<()>)> {
    cx.run_as(session_type.name, |cx| {
        let mut session = transit::unless_panicked(cx.contain(|_| Ok(make_session())))?;
        let result = transit::unless_panicked(cx.contain(|_| session.restore(state)));
        Ok((session, result))
    })
}
