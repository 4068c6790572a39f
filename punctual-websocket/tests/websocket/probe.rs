//! A session that logs what happens to it, and does what a test tells it to.

use std::sync::{Arc, Mutex};

use punctual::Context;
use punctual::net::Connection;
use punctual_websocket::{Answer, Message, Upgrade, WebSocket, WsCloseReason, WsSender, WsSession};

type OnRequest = dyn Fn(&Upgrade) -> Answer + Send + Sync;
type OnOpen = dyn Fn(&mut WebSocket<'_, '_>, &Upgrade) + Send + Sync;
type OnMessage = dyn Fn(&mut WebSocket<'_, '_>, &Message) + Send + Sync;

/// Its clones share what they record.
#[derive(Clone)]
pub(crate) struct Probe {
    on_request: Arc<OnRequest>,
    on_open: Arc<OnOpen>,
    on_message: Arc<OnMessage>,
    record: Arc<Mutex<Record>>,
}

#[derive(Default)]
struct Record {
    events: Vec<String>,
    messages: Vec<Message>,
}

impl Probe {
    pub(crate) fn new() -> Probe {
        Probe {
            on_request: Arc::new(|_| Answer::accept()),
            on_open: Arc::new(|_, _| ()),
            on_message: Arc::new(|_, _| ()),
            record: Arc::default(),
        }
    }

    pub(crate) fn echo() -> Probe {
        Probe::new().message(|ws, message| assert!(ws.send(message)))
    }

    pub(crate) fn request(self, f: impl Fn(&Upgrade) -> Answer + Send + Sync + 'static) -> Probe {
        Probe { on_request: Arc::new(f), ..self }
    }

    pub(crate) fn open(
        self,
        f: impl Fn(&mut WebSocket<'_, '_>, &Upgrade) + Send + Sync + 'static,
    ) -> Probe {
        Probe { on_open: Arc::new(f), ..self }
    }

    pub(crate) fn message(
        self,
        f: impl Fn(&mut WebSocket<'_, '_>, &Message) + Send + Sync + 'static,
    ) -> Probe {
        Probe { on_message: Arc::new(f), ..self }
    }

    /// Puts the latest session's sender in the returned slot, in place of any other `open`.
    pub(crate) fn with_sender(self) -> (Probe, impl Fn() -> WsSender) {
        let slot = Arc::new(Mutex::new(None));
        let filled = Arc::clone(&slot);
        let probe = self.open(move |ws, _| *filled.lock().unwrap() = Some(ws.sender()));
        (probe, move || slot.lock().unwrap().clone().expect("no session has opened"))
    }

    pub(crate) fn note(&self, event: impl Into<String>) {
        self.record.lock().unwrap().events.push(event.into());
    }

    /// All but the messages.
    pub(crate) fn events(&self) -> Vec<String> {
        self.record.lock().unwrap().events.clone()
    }

    pub(crate) fn messages(&self) -> Vec<Message> {
        self.record.lock().unwrap().messages.clone()
    }

    /// The reason of the first session to close.
    pub(crate) fn reason(&self) -> Option<String> {
        self.events().iter().find_map(|event| Some(event.strip_prefix("close: ")?.to_owned()))
    }
}

impl WsSession for Probe {
    fn on_request(&mut self, _: &Connection<'_>, request: &Upgrade) -> Answer {
        (self.on_request)(request)
    }

    fn on_open(&mut self, ws: &mut WebSocket<'_, '_>, upgrade: &Upgrade) {
        self.note("open");
        (self.on_open)(ws, upgrade);
    }

    fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message) {
        self.record.lock().unwrap().messages.push(message.clone());
        (self.on_message)(ws, message);
    }

    fn on_drain(&mut self, _: &mut WebSocket<'_, '_>) {
        self.note("drain");
    }

    fn on_leave(&mut self, _: &mut WebSocket<'_, '_>) {
        self.note("leave");
    }

    fn on_arrive(&mut self, _: &mut WebSocket<'_, '_>) {
        self.note("arrive");
    }

    fn on_close(&mut self, _: &mut Context, why: WsCloseReason) {
        self.note(format!("close: {why}"));
    }
}
