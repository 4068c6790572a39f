//! The echo session.

use std::mem;

use fastrand::Rng;
use punctual::Context;
use punctual::net::{CloseReason, TcpServer};
use punctual_websocket::{
    CloseCode, Message, Upgrade, WebSocket, WsCloseReason, WsServer, WsSession,
};

use super::plan::{Ending, Plan};
use crate::ledger::Fact;
use crate::round::{PATIENCE, Round};

pub(crate) fn serve(round: &Round) -> TcpServer {
    let shared = round.clone();
    let websocket = WsServer::new().upgrade_timeout(PATIENCE).close_timeout(PATIENCE);
    let make = move || {
        shared.ledger.note(Fact::WebSocketMade);
        websocket.accept(Echo { round: shared.clone(), plan: None, received: 0, is_closed: false })
    };
    let server = TcpServer::bind("127.0.0.1:0").unwrap().send_buffer_size(32 << 10);
    server.serve(round.loops.clone(), make).unwrap()
}

struct Echo {
    round: Round,
    plan: Option<Plan>,
    received: u64,
    is_closed: bool,
}

impl WsSession for Echo {
    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, upgrade: &Upgrade) {
        let seed = upgrade.path()[1..].parse().unwrap();
        assert!(self.plan.replace(Plan::of(seed)).is_none(), "a WebSocket opened twice");
        ws.move_to::<Self>(self.round.any_loop(&mut Rng::with_seed(seed)));
    }

    fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message) {
        let plan = self.plan.unwrap();
        assert!(!self.is_closed && self.received < plan.messages, "a message came after the last");
        let expected = plan.content(self.received);
        let is_expected =
            message.is_text() == expected.is_text && message.as_bytes() == expected.bytes;
        assert!(is_expected, "message {} of {plan:?} is wrong", self.received);
        self.received += 1;
        // What waits in a sender must still go out before the close frame.
        let is_sent = if plan.seed.is_multiple_of(3) {
            ws.sender().send(message).is_ok()
        } else {
            ws.send(message)
        };
        assert!(is_sent || self.round.is_ending());
        if self.received == plan.messages && plan.ending == Ending::ServerCloses {
            ws.close(CloseCode::NORMAL, "");
        }
        let mut random = Rng::with_seed(plan.seed ^ self.received);
        if random.u8(..4) == 0 {
            ws.move_to::<Self>(self.round.any_loop(&mut random));
        }
    }

    fn on_arrive(&mut self, _: &mut WebSocket<'_, '_>) {
        self.round.ledger.note(Fact::WebSocketMoved);
    }

    fn on_close(&mut self, _: &mut Context, why: WsCloseReason) {
        assert!(!mem::replace(&mut self.is_closed, true), "a WebSocket closed twice");
        self.round.ledger.note(Fact::WebSocketClosed);
        let fact = match (self.plan.map(|plan| plan.ending), &why) {
            (
                Some(Ending::ClientCloses),
                WsCloseReason::PeerClosed { code: Some(CloseCode::NORMAL), .. },
            ) => Fact::WebSocketClosedByClient,
            (Some(Ending::ServerCloses), WsCloseReason::Closed(CloseCode::NORMAL)) => {
                Fact::WebSocketClosedByServer
            }
            (Some(Ending::InvalidText), WsCloseReason::InvalidText) => Fact::WebSocketFailed,
            (Some(Ending::Reset), WsCloseReason::Connection(CloseReason::Error(_))) => {
                Fact::WebSocketReset
            }
            (_, WsCloseReason::Closed(CloseCode::GOING_AWAY)) if self.round.is_ending() => {
                Fact::WebSocketShutDown
            }
            _ if self.round.is_ending() => return,
            _ => panic!("{:?} closed with {why:?}", self.plan),
        };
        self.round.ledger.note(fact);
    }
}
