//! From a peer's bytes to whole messages and control frames (RFC 6455, section 5).

use std::io::Cursor;

use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use super::buffer::{Buffer, SpentBuffers};
use super::control::MAX_PAYLOAD;
use super::mask::Mask;
use crate::close_code::CloseCode;
use crate::message::{HEADROOM, Kind, Message};

/// Which end of the connection this is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Client,
    Server,
}

pub(crate) enum Event {
    Message(Message),
    Ping(Vec<u8>),
    Close { code: Option<CloseCode>, reason: String },
}

/// What the peer has done wrong. Nothing more can be decoded after it.
pub(crate) enum Fault {
    /// It has sent this.
    Protocol(&'static str),
    InvalidText,
    TooLarge,
}

pub(crate) struct Decoder {
    role: Role,
    message_limit: usize,
    /// The data frame whose payload is arriving.
    frame: Option<DataFrame>,
    message: Assembly,
}

struct DataFrame {
    left: u64,
    mask: Option<Mask>,
    is_final: bool,
}

enum Assembly {
    BetweenMessages,
    Partial(PartialMessage),
    /// No more messages are wanted, so data frames are skipped.
    Discarding,
}

struct PartialMessage {
    kind: Kind,
    /// [`HEADROOM`], and then the unmasked payload so far.
    buffer: Buffer,
    /// The most that `buffer` will hold.
    ceiling: usize,
    /// How much of `buffer` is known to be whole characters.
    checked: usize,
    empty_fragments: usize,
}

impl Decoder {
    pub(crate) fn new(role: Role, message_limit: usize) -> Decoder {
        // No buffer can be larger, and sums of sizes then cannot overflow.
        let message_limit = message_limit.min(isize::MAX as usize - HEADROOM);
        Decoder { role, message_limit, frame: None, message: Assembly::BetweenMessages }
    }

    pub(crate) fn role(&self) -> Role {
        self.role
    }

    /// Takes one frame, or a short step of a long one. Returns how many bytes that was, which is zero if more
    /// must arrive first.
    #[inline]
    pub(crate) fn decode(
        &mut self,
        input: &[u8],
        spent: &mut SpentBuffers,
    ) -> Result<(usize, Option<Event>), Fault> {
        let mut used = 0;
        let mut frame = match self.frame.take() {
            Some(frame) => frame,
            None => {
                let mut cursor = Cursor::new(input);
                // From a slice, the opcode is all that can make it fail.
                let parsed = FrameHeader::parse(&mut cursor)
                    .map_err(|_| Fault::Protocol("a frame with a reserved opcode"))?;
                let Some((header, len)) = parsed else { return Ok((0, None)) };
                used = cursor.position() as usize;
                self.check_header(&header, len)?;
                match header.opcode {
                    OpCode::Control(control) => {
                        let Some(payload) = input[used..].get(..len as usize) else {
                            return Ok((0, None));
                        };
                        let event = decode_control(control, header.mask, payload)?;
                        return Ok((used + payload.len(), event));
                    }
                    OpCode::Data(data) => {
                        let mask = header.mask.map(Mask);
                        let frame = DataFrame { left: len, mask, is_final: header.is_final };
                        self.begin_frame(data, &frame, input.len() - used)?;
                        frame
                    }
                }
            }
        };

        let arrived = frame.left.min((input.len() - used) as u64) as usize;
        let taken = match &mut self.message {
            Assembly::Partial(message) => {
                message.append(&input[used..used + arrived], &mut frame.mask, spent)?
            }
            _ => arrived,
        };
        used += taken;
        frame.left -= taken as u64;
        if frame.left > 0 {
            self.frame = Some(frame);
            return Ok((used, None));
        }
        let message = if frame.is_final { self.finish_message(spent)? } else { None };
        Ok((used, message.map(Event::Message)))
    }

    /// Drops the message that is arriving, and skips all later ones.
    pub(crate) fn discard_messages(&mut self, spent: &mut SpentBuffers) {
        if let Assembly::Partial(message) =
            std::mem::replace(&mut self.message, Assembly::Discarding)
        {
            let buffer = message.buffer.into_vec(spent);
            spent.push(buffer);
        }
    }

    /// The memory that is reserved for the message that is arriving.
    #[inline]
    pub(crate) fn memory(&self) -> usize {
        match &self.message {
            Assembly::Partial(message) => message.buffer.memory(),
            _ => 0,
        }
    }

    #[inline]
    fn check_header(&self, header: &FrameHeader, len: u64) -> Result<(), Fault> {
        let is_control = matches!(header.opcode, OpCode::Control(_));
        let cause = if header.rsv1 || header.rsv2 || header.rsv3 {
            "a frame with a reserved bit set"
        } else if self.role == Role::Server && header.mask.is_none() {
            "a frame with no mask"
        } else if self.role == Role::Client && header.mask.is_some() {
            "a masked frame"
        } else if len > i64::MAX as u64 {
            "a length with its top bit set"
        } else if is_control && !header.is_final {
            "a fragmented control frame"
        } else if is_control && len > MAX_PAYLOAD as u64 {
            "a control frame of over 125 bytes"
        } else {
            return Ok(());
        };
        Err(Fault::Protocol(cause))
    }

    /// Starts or continues a message. `arrived` bytes follow the frame's header.
    #[inline]
    fn begin_frame(&mut self, data: Data, frame: &DataFrame, arrived: usize) -> Result<(), Fault> {
        let limit = self.message_limit;
        match (&mut self.message, data) {
            (Assembly::Discarding, _) => {}
            (Assembly::Partial(message), Data::Continue) => {
                message.ceiling = frame.ceiling(message.buffer.bytes().len(), limit)?;
                // These take no memory, but a message must not go on for ever.
                if frame.left == 0 && !frame.is_final {
                    message.empty_fragments += 1;
                    if message.empty_fragments > limit {
                        return Err(Fault::TooLarge);
                    }
                }
            }
            (Assembly::Partial(_), _) => {
                return Err(Fault::Protocol("a new message inside a fragmented one"));
            }
            (Assembly::BetweenMessages, Data::Continue) => {
                return Err(Fault::Protocol("a continuation frame outside a message"));
            }
            (Assembly::BetweenMessages, _) => {
                let ceiling = frame.ceiling(HEADROOM, limit)?;
                let arrived = arrived.min(frame.left as usize);
                self.message = Assembly::Partial(PartialMessage {
                    kind: if data == Data::Text { Kind::Text } else { Kind::Binary },
                    buffer: Buffer::new(HEADROOM, arrived, ceiling),
                    ceiling,
                    checked: HEADROOM,
                    empty_fragments: 0,
                });
            }
        }
        Ok(())
    }

    #[inline]
    fn finish_message(&mut self, spent: &mut SpentBuffers) -> Result<Option<Message>, Fault> {
        let Assembly::Partial(message) = &mut self.message else { return Ok(None) };
        let kind = message.kind;
        if kind == Kind::Text && message.checked < message.buffer.bytes().len() {
            return Err(Fault::InvalidText);
        }
        let buffer = std::mem::take(&mut message.buffer).into_vec(spent);
        self.message = Assembly::BetweenMessages;
        Ok(Some(Message::from_buffer(kind, buffer)))
    }
}

impl DataFrame {
    /// The most that the message's buffer will hold, if it holds `held` bytes before this frame.
    #[inline]
    fn ceiling(&self, held: usize, message_limit: usize) -> Result<usize, Fault> {
        let most = HEADROOM + message_limit;
        if self.left > (most - held) as u64 {
            Err(Fault::TooLarge)
        } else if self.is_final {
            Ok(held + self.left as usize)
        } else {
            Ok(most)
        }
    }
}

impl PartialMessage {
    /// Returns how many bytes of `payload` it took.
    #[inline]
    fn append(
        &mut self,
        payload: &[u8],
        mask: &mut Option<Mask>,
        spent: &mut SpentBuffers,
    ) -> Result<usize, Fault> {
        let added = self.buffer.append(payload, self.ceiling, spent);
        if let Some(mask) = mask {
            mask.apply(added);
        }
        let len = added.len();
        if self.kind == Kind::Text {
            self.checked += match str::from_utf8(&self.buffer.bytes()[self.checked..]) {
                Ok(text) => text.len(),
                // The rest of the last character has yet to arrive.
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                Err(_) => return Err(Fault::InvalidText),
            };
        }
        Ok(len)
    }
}

fn decode_control(
    control: Control,
    key: Option<[u8; 4]>,
    payload: &[u8],
) -> Result<Option<Event>, Fault> {
    let mut payload = payload.to_vec();
    if let Some(key) = key {
        Mask(key).apply(&mut payload);
    }
    match control {
        Control::Ping => Ok(Some(Event::Ping(payload))),
        Control::Close => decode_close(&payload).map(Some),
        _ => Ok(None),
    }
}

fn decode_close(payload: &[u8]) -> Result<Event, Fault> {
    if payload.is_empty() {
        return Ok(Event::Close { code: None, reason: String::new() });
    }
    let (code, reason) =
        payload.split_first_chunk().ok_or(Fault::Protocol("a close frame of one byte"))?;
    let code = CloseCode::new(u16::from_be_bytes(*code))
        .ok_or(Fault::Protocol("a close code that may not be sent"))?;
    let reason = str::from_utf8(reason).map_err(|_| Fault::InvalidText)?;
    Ok(Event::Close { code: Some(code), reason: reason.to_owned() })
}
