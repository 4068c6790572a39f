//! Parking the sessions of connections that are away, and joining the two again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::rc::{Rc, Weak};

use super::traveller::Traveller;
use crate::event_loop::layer::LayerState;
use crate::net::CloseReason;
use crate::net::tcp::connection::Session;
use crate::net::tcp::connection::driver::{Detached, Driver, lifecycle};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::ConnectionEvent;
use crate::net::tcp::owner::SessionType;
use crate::{Context, Handle};

/// Connections whose sessions are parked on one loop. Dropping this sends them back there, to their `fate`.
pub(in crate::net::tcp) struct Party {
    pub(in crate::net::tcp) travellers: Vec<Traveller>,
    pub(in crate::net::tcp) fate: Fate,
    home: Handle,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::net::tcp) enum Fate {
    /// This process had the connection, and goes on serving it.
    Stay,
    /// This process has taken it from the other one.
    Take,
    /// The other process does, so this one lets go of the socket without a word to the peer.
    Release,
}

/// Connections on their way back to their loop.
struct Returning {
    travellers: std::vec::IntoIter<Traveller>,
    fate: Fate,
}

/// The sessions on one loop whose connections are away.
#[derive(Default)]
pub(super) struct Parked(RefCell<BTreeMap<ConnectionId, ParkedSession>>);

type ParkedSession = (Box<dyn Session>, SessionType);

impl Traveller {
    /// Joins the connection to its parked session again.
    pub(super) fn come_home(self, cx: &mut Context, fate: Fate) {
        let Some((session, _)) = cx.layer::<Parked>().0.borrow_mut().remove(&self.detached.id)
        else {
            self.abandon(fate);
            return;
        };
        if let Some(mailbox) = self.mailbox() {
            match fate {
                Fate::Stay | Fate::Take => mailbox.unseal(),
                Fate::Release => _ = mailbox.close(cx),
            }
        }
        let Traveller { mut detached, is_caught_up, .. } = self;
        match fate {
            Fate::Stay => detached.attach(cx, session, greet),
            Fate::Take => detached.attach(cx, session, |driver| {
                driver.set_continues_stream(is_caught_up);
                driver.call_session(|session, conn| session.on_restored(conn));
                greet(driver);
                driver.set_continues_stream(false);
            }),
            Fate::Release => {
                detached.machine.release();
                detached.finish(cx, session);
            }
        }
    }

    /// The connection's loop has ended while it was away. A peer that nobody serves must not see a clean end.
    fn abandon(self, fate: Fate) {
        if let Some(mailbox) = self.mailbox() {
            mailbox.refuse_all();
        }
        if fate != Fate::Release {
            self.detached.stream.reset_when_dropped();
        }
    }
}

impl Party {
    pub(super) fn new(cx: &Context, fate: Fate) -> Party {
        Party { travellers: Vec::new(), fate, home: cx.handle() }
    }

    /// Sends the connections that `is_chosen` back to the loop now, to the party's present fate.
    pub(in crate::net::tcp) fn send_back(&mut self, is_chosen: impl FnMut(&mut Traveller) -> bool) {
        let travellers: Vec<_> = self.travellers.extract_if(.., is_chosen).collect();
        if travellers.is_empty() {
            return;
        }
        let mut returning = Returning { travellers: travellers.into_iter(), fate: self.fate };
        // A loop that refuses this has closed the parked sessions.
        _ = self.home.post(move |cx| cx.run_in_steps(move |cx| returning.step(cx)));
    }
}

impl Drop for Party {
    fn drop(&mut self) {
        self.send_back(|_| true);
    }
}

impl Returning {
    fn step(&mut self, cx: &mut Context) -> ControlFlow<()> {
        let Some(traveller) = self.travellers.next() else { return ControlFlow::Break(()) };
        traveller.come_home(cx, self.fate);
        ControlFlow::Continue(())
    }
}

impl Drop for Returning {
    fn drop(&mut self) {
        for traveller in &mut self.travellers {
            traveller.abandon(self.fate);
        }
    }
}

impl Parked {
    pub(super) fn add(cx: &mut Context, detached: &Detached, session: Box<dyn Session>) {
        let parked = cx.layer::<Parked>();
        parked.0.borrow_mut().insert(detached.id, (session, detached.owner.session_type()));
    }
}

impl LayerState for Parked {
    fn new(_: &mut Context, _: &Weak<Parked>) -> Parked {
        Parked::default()
    }

    fn on_shutdown(self: Rc<Self>, cx: &mut Context) {
        for (session, session_type) in self.0.take().into_values() {
            lifecycle::close_session(cx, session_type, session, CloseReason::Shutdown);
        }
    }
}

pub(super) fn greet(driver: &mut Driver<'_>) {
    if !driver.machine().is_over() {
        driver.call_session(|session, conn| session.on_arrive(conn));
    }
    driver.handle(ConnectionEvent::WorkChanged);
}
