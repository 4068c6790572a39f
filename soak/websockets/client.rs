//! A blocking client, which checks every echo, pong and close code.

use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use socket2::SockRef;
use tungstenite::protocol::CloseFrame;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tungstenite::{Error, Message, WebSocket};

use super::plan::{Content, Ending, Plan};
use crate::connections::Bare;
use crate::ledger::Fact;
use crate::round::{PATIENCE, Round, millis};

pub(crate) fn visit(round: &Round, server: SocketAddr, mut random: Rng) {
    while !round.is_ending() {
        thread::sleep(millis(&mut random, 0..10));
        let plan = Plan::of(random.u64(..));
        // Both steps fail when descriptors have run out.
        let Ok(socket) = TcpStream::connect(server) else { continue };
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let url = format!("ws://{server}/{}", plan.seed);
        let Ok((websocket, _)) = tungstenite::client(url, Bare(&socket)) else { continue };
        match (Client { round, plan, websocket }).talk(&mut random) {
            Ok(()) => {}
            // A server that stops may cut a connection, but must not send a bad frame.
            Err(error) if round.is_ending() && is_cut(&error) => {}
            Err(error) => panic!("{plan:?} failed: {error}"),
        }
    }
}

fn is_cut(error: &Error) -> bool {
    use tungstenite::error::ProtocolError::ResetWithoutClosingHandshake;
    matches!(
        error,
        Error::Io(_) | Error::ConnectionClosed | Error::Protocol(ResetWithoutClosingHandshake)
    )
}

struct Client<'a> {
    round: &'a Round,
    plan: Plan,
    websocket: WebSocket<Bare<'a>>,
}

impl Client<'_> {
    fn talk(mut self, random: &mut Rng) -> Result<(), Error> {
        let mut done = 0;
        while done < self.plan.messages {
            let end = self.plan.messages.min(done + random.u64(1..4));
            // A server that is backed up answers only the latest ping, and may close before it does.
            let mut ping = (end < self.plan.messages && random.bool()).then_some(done);
            let pong = ping;
            for number in done..end {
                self.send_in_fragments(self.plan.content(number), ping.take(), random)?;
            }
            self.expect_echoes(done, end, pong)?;
            done = end;
        }
        self.end()
    }

    /// The ping, if any, goes after the first fragment.
    fn send_in_fragments(
        &mut self,
        content: Content,
        mut ping: Option<u64>,
        random: &mut Rng,
    ) -> Result<(), Error> {
        let mut kind = if content.is_text { Data::Text } else { Data::Binary };
        let mut rest = &content.bytes[..];
        for fragments_left in (0..random.u8(1..4)).rev() {
            let is_final = fragments_left == 0;
            let len = if is_final { rest.len() } else { random.usize(..=rest.len()) };
            let fragment = rest.split_off(..len).unwrap().to_vec();
            self.websocket.send(Message::Frame(Frame::message(
                fragment,
                OpCode::Data(kind),
                is_final,
            )))?;
            kind = Data::Continue;
            if let Some(number) = ping.take() {
                self.websocket.send(Message::Ping(number.to_le_bytes().to_vec().into()))?;
            }
        }
        Ok(())
    }

    fn expect_echoes(
        &mut self,
        mut next: u64,
        end: u64,
        mut pong: Option<u64>,
    ) -> Result<(), Error> {
        while next < end || pong.is_some() {
            match self.read()? {
                Message::Pong(payload) => {
                    assert_eq!(payload, pong.take().expect("no ping was sent").to_le_bytes()[..]);
                    self.round.ledger.note(Fact::PingAnswered);
                }
                Message::Close(frame) => {
                    panic!("{frame:?} came before echo {next} of {:?}", self.plan)
                }
                message => {
                    let echo =
                        Content { is_text: message.is_text(), bytes: message.into_data().into() };
                    assert!(
                        echo == self.plan.content(next),
                        "echo {next} of {:?} is wrong",
                        self.plan
                    );
                    next += 1;
                    self.round.ledger.note(Fact::MessageEchoed);
                }
            }
        }
        Ok(())
    }

    fn end(mut self) -> Result<(), Error> {
        match self.plan.ending {
            Ending::ClientCloses => {
                self.websocket
                    .close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))?;
                self.expect_close(CloseCode::Normal)?;
                self.finish_closing()
            }
            Ending::ServerCloses => {
                self.expect_close(CloseCode::Normal)?;
                self.finish_closing()
            }
            Ending::InvalidText => {
                let frame = Frame::message(vec![0xff], OpCode::Data(Data::Text), true);
                self.websocket.send(Message::Frame(frame))?;
                self.expect_close(CloseCode::Invalid)
            }
            Ending::Reset => {
                Ok(SockRef::from(self.websocket.get_ref().0).set_linger(Some(Duration::ZERO))?)
            }
        }
    }

    fn expect_close(&mut self, code: CloseCode) -> Result<(), Error> {
        match self.read()? {
            Message::Close(Some(frame)) if frame.code == code => Ok(()),
            message => panic!("{:?} ended with {message:?}", self.plan),
        }
    }

    /// Answers the server's close frame if need be, and waits for the end of the stream.
    fn finish_closing(&mut self) -> Result<(), Error> {
        match self.websocket.read() {
            Err(Error::ConnectionClosed) => Ok(()),
            Err(error) => Err(error),
            Ok(message) => panic!("{message:?} came after the close frame"),
        }
    }

    /// Fails with `ConnectionClosed` if the server says that it is shutting down.
    fn read(&mut self) -> Result<Message, Error> {
        match self.websocket.read()? {
            Message::Close(Some(frame)) if frame.code == CloseCode::Away => {
                self.finish_closing()?;
                Err(Error::ConnectionClosed)
            }
            // The server has heard nothing for a long time. tungstenite answers.
            Message::Ping(_) => self.read(),
            message => Ok(message),
        }
    }
}
