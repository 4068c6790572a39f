//! The session under test, which follows its script and does not know of the filters.

use std::sync::Arc;
use std::time::Duration;

use punctual::Context;
use punctual::net::{AfterTimeout, Bytes, CloseReason, Connection, Session, TimeoutKind};

use crate::layers::Layer;
use crate::ledger::Ledger;
use crate::outcome::Event;
use crate::script::{Command, Script};
use crate::streams;

/// Longer than any request takes to arrive.
const TRANSIT: Duration = Duration::from_millis(100);
/// Long enough for the filters to have decoded all that came with the request.
const JOB_TIME: Duration = Duration::from_millis(150);

#[derive(Clone)]
pub(crate) struct Scripted {
    script: Arc<Script>,
    ledger: Ledger,
    /// The filters to add before the script begins.
    to_add: Vec<Layer>,
    waits_left: usize,
}

impl Scripted {
    pub(crate) fn new(script: Arc<Script>, ledger: Ledger, to_add: Vec<Layer>) -> Scripted {
        Scripted { waits_left: script.settings.waits, script, ledger, to_add }
    }

    pub(crate) fn obey_all(&self, conn: &mut Connection<'_>, commands: &[Command]) {
        for command in commands {
            self.obey(conn, command);
        }
    }

    fn obey(&self, conn: &mut Connection<'_>, command: &Command) {
        let sent = self.ledger.entries().outcome.accepted;
        match *command {
            Command::Send(len) => {
                let is_accepted = conn.send(sent.next_direct(len));
                self.count(conn, is_accepted, len);
            }
            Command::SendBytes(len) => {
                let is_accepted = conn.send_bytes(Bytes::from_static(sent.next_direct(len)));
                self.count(conn, is_accepted, len);
            }
            Command::SendAll(ref lens) => {
                let mut position = sent;
                let is_accepted = conn.send_all(lens.iter().map(|&len| {
                    let bytes = position.next_direct(len);
                    position.direct += len;
                    Bytes::from_static(bytes)
                }));
                self.count(conn, is_accepted, lens.iter().sum());
            }
            Command::SendFile(len) => {
                let (file, start) = sent.next_in_file();
                let is_accepted = conn.send_file(file, start..start + len as u64);
                self.count(conn, is_accepted, len);
            }
            Command::Mail(len) => {
                if conn.sender().send(sent.next_mailed(len)).is_ok() {
                    self.ledger.entries().outcome.accepted.mailed += len;
                    self.note_activity(conn);
                }
            }
            Command::SendAfterJob(len) => {
                let sender = conn.sender();
                let reply = move |session: &mut Scripted, conn: &mut Connection<'_>| {
                    session.obey(conn, &Command::Send(len));
                };
                let then = move |_: &mut Context, _| _ = sender.post_session(reply);
                let done = conn.context().on_reply(then);
                conn.context().run_after(JOB_TIME, |_| done.send(()));
            }
            Command::Pause => conn.pause_reading(),
            Command::Resume => conn.resume_reading(),
            Command::Move(to) => {
                let to = self.ledger.entries().loops[to].clone();
                conn.move_to::<Scripted>(&to);
            }
            Command::FinishSending => conn.finish_sending(),
            Command::Close => conn.close(),
            Command::CloseWhenDone => conn.close_when_done(),
            Command::Abort => conn.abort(),
        }
        if matches!(command, Command::FinishSending | Command::Close | Command::CloseWhenDone) {
            self.note_activity(conn);
        }
    }

    fn count(&self, conn: &mut Connection<'_>, is_accepted: bool, len: usize) {
        if is_accepted && len > 0 {
            self.ledger.entries().outcome.accepted.direct += len;
            self.note_activity(conn);
        }
    }

    fn note(&self, conn: &mut Connection<'_>, event: Event) {
        self.ledger.entries().outcome.events.push(event);
        self.note_activity(conn);
    }

    fn note_activity(&self, conn: &mut Connection<'_>) {
        self.ledger.note_activity(conn.context().now());
    }

    fn begin(&self, conn: &mut Connection<'_>) {
        self.ledger.entries().session = Some(conn.sender());
        self.note_activity(conn);
        self.obey_all(conn, &self.script.on_open);
    }
}

impl Session for Scripted {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        if self.to_add.is_empty() {
            self.begin(conn);
        }
        for layer in self.to_add.drain(..) {
            conn.add_filter(layer.filter(self.script.settings.side));
        }
    }

    fn on_handshake(&mut self, conn: &mut Connection<'_>) {
        self.begin(conn);
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        let number = self.ledger.entries().outcome.requests;
        let len = self.ledger.entries().request_lens[number];
        let settings = self.script.settings;
        if !settings.is_framed && data.len() <= len {
            return 0;
        }
        let line = if settings.is_framed { data } else { &data[..len] };
        assert!(line == streams::request(number, len), "request {number} has wrong bytes");
        self.ledger.entries().outcome.requests += 1;
        self.note_activity(conn);

        self.obey(conn, &Command::Send(settings.reply_len));
        if let Some(commands) = self.script.on_request.get(&number) {
            self.obey_all(conn, commands);
        }
        len + 1
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        let sent = self.ledger.entries().request_lens.len();
        let given = self.ledger.entries().outcome.requests;
        if given != sent {
            self.ledger.note_fault(format!("`on_eof` came after {given} of {sent} requests"));
        }
        self.note(conn, Event::Eof);
        self.obey_all(conn, &self.script.on_eof);
    }

    fn on_timeout(&mut self, conn: &mut Connection<'_>, kind: TimeoutKind) -> AfterTimeout {
        let last_request = self.ledger.entries().last_request;
        if let (TimeoutKind::Receive, Some(last_request)) = (kind, last_request) {
            let silence = conn.context().now() - last_request;
            if (TRANSIT..self.script.settings.receive_timeout).contains(&silence) {
                self.ledger.note_fault(format!("a receive timeout came after {silence:?}"));
            }
        }
        self.note(conn, Event::Timeout(kind));
        self.obey_all(conn, &self.script.on_timeout);
        if self.waits_left == 0 {
            return AfterTimeout::Close;
        }
        self.waits_left -= 1;
        AfterTimeout::Wait
    }

    fn on_shutdown(&mut self, conn: &mut Connection<'_>) {
        self.note(conn, Event::Shutdown);
        conn.close_when_done();
    }

    fn on_close(&mut self, cx: &mut Context, why: CloseReason) {
        self.ledger.entries().session_closed = Some(cx.now());
        let why = format!("{why:?}");
        let name = why.split('(').next().unwrap();
        // A second call would show as a name that no reason has.
        self.ledger.entries().outcome.reason.push_str(name);
    }
}
