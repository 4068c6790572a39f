//! A WebSocket on its loop, and the public types through which a user reaches it.
//!
//! The `adapter` is the TCP session. It lends the user's `session` a [`WebSocket`], which is a view of the
//! connection and of the `link`. An `id` or a `sender` reaches the adapter from elsewhere.

mod gate;

mod link;
mod session;

mod watchdog;

mod adapter;

mod id;
mod timers;

mod sender;

use std::fmt;
use std::time::{Duration, Instant};

use punctual::broadcast::{Channel, Delivery, FeedId, WhenSlow};
use punctual::net::{Connection, ConnectionTimer, SendError, Sender};
use punctual::{Context, Handle, Period};

pub use self::adapter::WsAdapter;
pub use self::id::WsId;
use self::link::{Link, Phase, Silence};
pub use self::sender::WsSender;
pub use self::session::WsSession;
pub use self::timers::WsTimerBuilder;
use crate::close_code::CloseCode;
use crate::frame::control;
use crate::message::Message;

/// A frame of up to this size costs less to copy than to share.
const TINY_FRAME: usize = 512;

/// An open WebSocket, lent to a [`WsSession`]'s method together with its loop.
///
/// It is to a WebSocket session what a [`Connection`] is to a TCP session, and methods of the same name
/// behave alike. The loan lasts for one call. To reach the WebSocket later, use one of its own timers; its
/// [`id`](Self::id), from the same loop; or a [`sender`](Self::sender), from any thread.
pub struct WebSocket<'a, 'c> {
    conn: &'a mut Connection<'c>,
    link: &'a mut Link,
    reach: &'static Reach,
}

/// Reaches a WebSocket for code that does not know its session's type.
struct Reach {
    lend: fn(WsId, &mut Context, BorrowedCall<'_>),
    post: fn(&Sender, PostedCall) -> Result<(), SendError>,
}

type BorrowedCall<'f> = &'f mut dyn FnMut(&mut WebSocket<'_, '_>);
type PostedCall = Box<dyn FnOnce(&mut WebSocket<'_, '_>) + Send>;

impl<'c> WebSocket<'_, 'c> {
    /// The id with which other callbacks on this loop reach this WebSocket.
    pub fn id(&self) -> WsId {
        self.conn.id().into()
    }

    /// The loop that the WebSocket is on.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        self.conn.context()
    }

    /// Returns a handle through which any thread reaches this WebSocket.
    pub fn sender(&mut self) -> WsSender {
        WsSender { gate: self.link.gate(self.conn), reach: self.reach }
    }

    /// The connection underneath: for its addresses, its TLS details, its counts, a merge delay, a rate limit,
    /// `set_rebalancing`, `abort`, and the methods of a [`FeedId`].
    ///
    /// Where a `WebSocket` has a method of its own, use that. Bytes that you send here are not framed.
    pub fn connection(&mut self) -> &mut Connection<'c> {
        self.conn
    }

    /// Sends `message`. What the socket cannot take at once is queued, and a large message is not copied.
    ///
    /// Returns `false` if it will not be sent, because either side has begun to close or the connection has
    /// failed. A queue that passes the send limit closes the connection, so hold back while it [is backed
    /// up](Self::is_backed_up).
    #[inline]
    pub fn send(&mut self, message: &Message) -> bool {
        let frame = message.frame();
        if self.link.phase != Phase::Open {
            false
        } else if frame.len() <= TINY_FRAME {
            self.conn.send(frame)
        } else {
            self.conn.send_bytes(frame.clone())
        }
    }

    /// Sends each of a channel's messages, as [`Channel::feed`] does for a TCP connection.
    ///
    /// The feed pauses while the connection is backed up, moves with it, and ends with it. When the stream
    /// ends, this closes with [`NORMAL`](CloseCode::NORMAL). If the subscriber is [dropped](WhenSlow::Drop),
    /// it aborts the connection.
    pub fn feed(&mut self, channel: &Channel<Message>, when_slow: WhenSlow) -> FeedId {
        self.feed_with(channel, when_slow, |ws, delivery| match delivery {
            Delivery::Item(message) => _ = ws.send(message),
            // Once closing has begun, an abort would only lose the messages that were accepted.
            Delivery::Dropped if ws.link.phase == Phase::Open => ws.conn.abort(),
            Delivery::Ended => ws.close(CloseCode::NORMAL, ""),
            _ => {}
        })
    }

    /// Like [`feed`](Self::feed), but `f` decides what each delivery sends, and whether the last one closes.
    pub fn feed_with<T: Send + Sync + 'static>(
        &mut self,
        channel: &Channel<T>,
        when_slow: WhenSlow,
        mut f: impl FnMut(&mut WebSocket<'_, '_>, Delivery<'_, T>) + Send + 'static,
    ) -> FeedId {
        let lend = self.reach.lend;
        channel.feed_with(self.conn, when_slow, move |conn, delivery| {
            let mut delivery = Some(delivery);
            lend(conn.id().into(), conn.context(), &mut |ws| {
                if let Some(delivery) = delivery.take() {
                    f(ws, delivery);
                }
            });
        })
    }

    /// Whether so much output is queued that you should stop sending until
    /// [`on_drain`](WsSession::on_drain).
    #[inline]
    pub fn is_backed_up(&self) -> bool {
        self.conn.is_backed_up()
    }

    /// Stops calls of `on_message`, and holds the peer back. Its pings and its close frame wait too, and its
    /// silence is not held against it. This does nothing once either side has begun to close.
    pub fn pause_reading(&mut self) {
        if self.link.phase == Phase::Open {
            self.link.silence = Silence::NotListening;
            self.conn.pause_reading();
        }
    }

    /// Undoes [`pause_reading`](Self::pause_reading).
    pub fn resume_reading(&mut self) {
        if let Silence::NotListening = self.link.silence {
            self.link.restart_silence(self.conn);
        }
        self.conn.resume_reading();
    }

    /// Calls `f` with the session at `when`, as [`Connection::run_at`] does. The timer moves with the
    /// connection, and is cancelled when that ends.
    ///
    /// `S` must be the session's type. If it is not, the connection closes when the timer fires.
    pub fn run_at<S: WsSession>(
        &mut self,
        when: Instant,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.timer().at(when, f)
    }

    /// Like [`run_at`](Self::run_at), once `delay` has passed.
    pub fn run_after<S: WsSession>(
        &mut self,
        delay: Duration,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.timer().after(delay, f)
    }

    /// Like [`run_at`](Self::run_at), but fires every `period`, starting one period from now.
    pub fn run_every<S: WsSession>(
        &mut self,
        period: impl Into<Period>,
        mut f: impl FnMut(&mut S, &mut WebSocket<'_, '_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.timer().every(period, move |session, ws, _| f(session, ws))
    }

    /// Starts a timer with options, such as a precision, or a [`Tick`](punctual::Tick) for its callback.
    pub fn timer(&mut self) -> WsTimerBuilder<'_> {
        WsTimerBuilder(self.conn.timer())
    }

    /// Moves one of this WebSocket's timers to `when`. Returns `false` if it is no longer set.
    pub fn reschedule(&mut self, timer: ConnectionTimer, when: Instant) -> bool {
        self.conn.reschedule(timer, when)
    }

    /// Cancels one of this WebSocket's timers. Returns `false` if it is no longer set.
    pub fn cancel(&mut self, timer: ConnectionTimer) -> bool {
        self.conn.cancel(timer)
    }

    /// Moves the WebSocket to another loop, as [`Connection::move_to`] does, with its timers, its feeds and
    /// any message that is half there. In a session, write `move_to::<Self>`.
    ///
    /// # Panics
    ///
    /// If the session is not an `S`, that counts as its panic, at the time of the move.
    pub fn move_to<S: WsSession + Send>(&mut self, to: &Handle) {
        self.conn.move_to::<WsAdapter<S>>(to);
    }

    /// Begins the closing handshake, behind all that has been sent. No more messages are sent or delivered.
    ///
    /// `on_close` comes when the peer has answered, or at the close timeout. A `reason` of over 123 bytes is
    /// cut between two characters. This does nothing if either side has already begun to close.
    ///
    /// Every message that a `send` has accepted, on any thread, goes out before the close frame. The close
    /// does not wait for the session's other work, or for items that are still in a feed's channel.
    pub fn close(&mut self, code: CloseCode, reason: &str) {
        if self.link.phase == Phase::Open {
            self.link.send_close(self.conn, control::close(code, reason));
            self.link.phase = Phase::Closing(code);
        }
    }
}

impl Reach {
    const fn of<S: WsSession>() -> Reach {
        Reach {
            lend: |id, cx, f| {
                id.with_session(cx, |_: &mut S, ws| f(ws));
            },
            post: |sender, f| {
                sender.post_session(|adapter: &mut WsAdapter<S>, conn| {
                    adapter.with_session(conn, |_, ws| f(ws));
                })
            },
        }
    }
}

impl fmt::Debug for WebSocket<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebSocket")
            .field("connection", &self.conn)
            .field("phase", &self.link.phase)
            .finish()
    }
}
