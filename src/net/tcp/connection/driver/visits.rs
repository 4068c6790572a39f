//! Making the calls of `TcpServer::for_each_session`.

use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

use super::table::Connections;
use super::{Attached, Driver};
use crate::Context;
use crate::net::sessions::{Pass, Table};
use crate::net::tcp::connection::{Connection, Session};
use crate::net::tcp::id::ConnectionId;
use crate::net::tcp::machine::SessionState;
use crate::net::tcp::owner::ServerRegistry;

/// A call for each session. The registry, which knows nothing of sessions, keeps it as an `Any`.
pub(in crate::net::tcp) struct Visit(pub(in crate::net::tcp) Box<Call>);

type Call = dyn Fn(&mut dyn Session, &mut Connection<'_>) + Send + Sync;

/// Makes the calls that the server's connections on this loop are owed, for one connection in each step.
pub(in crate::net::tcp) fn visit_sessions(cx: &mut Context, registry: Arc<ServerRegistry>) {
    VisitPass { connections: cx.layer(), registry }.start(cx);
}

struct VisitPass {
    connections: Rc<Connections>,
    registry: Arc<ServerRegistry>,
}

impl Pass for VisitPass {
    type Key = ConnectionId;
    type Entry = Attached;

    fn table(&self) -> &Table<ConnectionId, Attached> {
        &self.connections.table
    }

    fn visit(&self, cx: &mut Context, conn: Rc<Attached>) {
        if conn.owner.is_server(&self.registry) {
            Driver { cx, conn: &conn }.make_owed_visits();
        }
    }
}

impl Driver<'_> {
    /// A connection that is moving has its calls when it arrives.
    pub(super) fn make_owed_visits(&mut self) {
        while !self.machine().is_moving()
            && let Some(visit) = self.conn.owner.next_visit()
        {
            let is_open = self.machine().is_open() && self.has_session();
            if is_open
                && self.machine().session_state() == SessionState::Open
                && let Some(Visit(f)) = (&*visit as &dyn Any).downcast_ref()
            {
                self.call_session(f);
            }
            self.cx.contain(|_| drop(visit));
        }
    }
}
