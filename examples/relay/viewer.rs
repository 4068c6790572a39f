//! One HTTP connection.

use std::time::Duration;

use punctual::broadcast::{Channel, Delivery, WhenSlow};
use punctual::net::{Connection, Session};

use crate::chunk::{Chunk, Playback};
use crate::http::{self, Answer};

const REQUEST_TIME: Duration = Duration::from_secs(10);
/// A viewer that falls further behind than this skips to the latest keyframe.
const MAX_LAG: Duration = Duration::from_secs(10);

pub(crate) struct Viewer {
    channel: Channel<Chunk>,
    has_asked: bool,
}

impl Viewer {
    pub(crate) fn new(channel: Channel<Chunk>) -> Viewer {
        Viewer { channel, has_asked: false }
    }

    fn play(&self, conn: &mut Connection<'_>) {
        let mut playback = Playback::AwaitingKeyframe;
        let feed =
            self.channel.feed_with(conn, WhenSlow::Skip, move |conn, delivery| match delivery {
                Delivery::Item(chunk) => playback.take(chunk, |it| _ = conn.send_bytes(it.clone())),
                Delivery::Skipped(_) => playback = Playback::AwaitingKeyframe,
                _ => conn.close(),
            });
        feed.set_max_lag(conn, MAX_LAG);
    }
}

impl Session for Viewer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.run_after(REQUEST_TIME, |viewer: &mut Self, conn| {
            if !viewer.has_asked {
                conn.abort();
            }
        });
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        if self.has_asked {
            return data.len();
        }
        match http::answer(data) {
            Answer::Wait => return 0,
            Answer::Only(head) => {
                conn.send(head.as_bytes());
                conn.close();
            }
            Answer::Stream(head) => {
                conn.send(head.as_bytes());
                self.play(conn);
            }
        }
        self.has_asked = true;
        data.len()
    }

    /// Some clients half-close after their request. One that has really gone fails the next write.
    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        if self.has_asked {
            conn.set_idle_timeout(REQUEST_TIME);
        } else {
            conn.close();
        }
    }
}
