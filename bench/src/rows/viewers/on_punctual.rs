//! The viewers' server, on punctual.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use punctual::EventLoop;
use punctual::broadcast::{Channel, Delivery, Demand, Publisher, Subscription, WhenSlow};
use punctual::net::{Bytes, Connection, Session, TcpServer};
use punctual_rustls::TlsServer;

use super::{SUBSCRIBED, Setup};
use crate::peers;

#[derive(Clone, Copy)]
pub enum Pattern {
    /// `subscribe` and `send_bytes`.
    Plain,
    Feed,
}

struct Viewer {
    channel: Channel<Bytes>,
    pattern: Pattern,
    subscription: Option<Subscription<Bytes>>,
}

impl Session for Viewer {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        match self.pattern {
            Pattern::Plain => self.subscription = Some(subscribe(&self.channel, conn)),
            Pattern::Feed => _ = self.channel.feed(conn, WhenSlow::Skip),
        }
        SUBSCRIBED.fetch_add(1, Relaxed);
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        data.len()
    }

    fn on_drain(&mut self, _: &mut Connection<'_>) {
        if let Some(subscription) = &self.subscription {
            subscription.resume();
        }
    }
}

fn subscribe(channel: &Channel<Bytes>, conn: &mut Connection<'_>) -> Subscription<Bytes> {
    let id = conn.id();
    channel.subscribe(conn.context(), WhenSlow::Skip, move |cx, delivery| {
        let demand = id.with(cx, |conn| {
            if let Delivery::Item(item) = delivery {
                conn.send_bytes(item.clone());
            }
            if conn.is_backed_up() { Demand::Pause } else { Demand::More }
        });
        demand.unwrap_or(Demand::Stop)
    })
}

pub fn serve(setup: Setup, pattern: Pattern) -> Result<()> {
    let mut publisher = Publisher::new();
    let channel = publisher.channel();
    let mut builder = TcpServer::adopt(setup.listener).merge_delay(setup.merge_delay);
    if let Some(tls) = setup.tls.map(TlsServer::new) {
        builder = builder.filter(move || tls.accept());
    }
    let mut event_loop = EventLoop::builder().drain_timeout(std::time::Duration::ZERO).build()?;
    let viewer = move || Viewer { channel: channel.clone(), pattern, subscription: None };
    builder.serve_local(&mut event_loop, viewer)?;
    let publish = Box::new(move |item| publisher.send(item));
    setup.on_ready.send(publish).map_err(|_| anyhow!("the load has gone"))?;
    peers::punctual_on(event_loop, setup.timers)
}
