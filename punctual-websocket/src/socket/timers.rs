//! A WebSocket's own timers, which are its connection's.

use std::time::{Duration, Instant};

use punctual::net::{ConnectionTimer, ConnectionTimerBuilder};
use punctual::{MissedTicks, Period, Precision, Tick};

use super::WebSocket;
use super::adapter::WsAdapter;
use super::session::WsSession;

/// One of a WebSocket's timers with options, from [`WebSocket::timer`]. End it with `at`, `after` or `every`.
#[derive(Debug)]
#[must_use = "no timer is armed until `at`, `after` or `every` is called"]
pub struct WsTimerBuilder<'a>(pub(super) ConnectionTimerBuilder<'a>);

impl WsTimerBuilder<'_> {
    /// Sets the precision, in place of the default of the loop that the WebSocket is on now.
    pub fn precision(self, precision: Precision) -> Self {
        WsTimerBuilder(self.0.precision(precision))
    }

    /// Chooses what [`every`](Self::every) does after a stall.
    pub fn on_missed(self, rule: MissedTicks) -> Self {
        WsTimerBuilder(self.0.on_missed(rule))
    }

    /// Puts the first tick of [`every`](Self::every) at `start`, and makes [`after`](Self::after) count
    /// from it.
    pub fn starting_at(self, start: Instant) -> Self {
        WsTimerBuilder(self.0.starting_at(start))
    }

    /// Arms it as [`WebSocket::run_at`] does.
    pub fn at<S: WsSession>(
        self,
        when: Instant,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.0.at(when, |adapter: &mut WsAdapter<S>, conn| {
            adapter.with_session(conn, f);
        })
    }

    /// Arms it as [`WebSocket::run_after`] does.
    pub fn after<S: WsSession>(
        self,
        delay: Duration,
        f: impl FnOnce(&mut S, &mut WebSocket<'_, '_>) + Send + 'static,
    ) -> ConnectionTimer {
        self.0.after(delay, |adapter: &mut WsAdapter<S>, conn| {
            adapter.with_session(conn, f);
        })
    }

    /// Arms it as [`WebSocket::run_every`] does, and gives `f` each [`Tick`].
    pub fn every<S: WsSession>(
        self,
        period: impl Into<Period>,
        mut f: impl FnMut(&mut S, &mut WebSocket<'_, '_>, Tick<ConnectionTimer>) + Send + 'static,
    ) -> ConnectionTimer {
        self.0.every(period, move |adapter: &mut WsAdapter<S>, conn, tick| {
            adapter.with_session(conn, |session, ws| f(session, ws, tick));
        })
    }
}
