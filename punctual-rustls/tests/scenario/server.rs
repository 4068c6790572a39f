//! The server: it echoes, in every way that there is to send, while it pauses and moves between loops.

use std::cell::RefCell;
use std::io;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use punctual::net::{Bytes, CloseReason, Connection, Session, TcpServer, UdpServer};
use punctual::{Context, LoopGroup, Pool};
use punctual_rustls::TlsServer;
use rustls::{ClientConfig, ServerConfig};

use crate::ledger::{Ledger, Promise, Side};
use crate::{MS, SECOND, media};

pub(crate) const PLAIN_PORT: u16 = 80;
pub(crate) const TLS_PORT: u16 = 443;

pub(crate) static CONFIGS: LazyLock<(Arc<ServerConfig>, Arc<ClientConfig>)> = LazyLock::new(|| {
    let mut server = crate::configs::server();
    // Stored sessions would look like a leak.
    server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    (server.into(), crate::configs::client(&rustls::version::TLS13).into())
});

pub(crate) struct Servers {
    tcp: [TcpServer; 2],
    udp: UdpServer,
    feed: RefCell<Option<media::Feed>>,
}

impl Servers {
    pub(crate) fn main(ledger: &Ledger) -> impl FnMut(&mut Context) -> io::Result<Pool> + use<> {
        let ledger = ledger.clone();
        move |cx| {
            let (pool, tls) =
                (Pool::new(ledger.pick(1..4))?, TlsServer::new(Arc::clone(&CONFIGS.0)));
            let plain = TcpServer::bind(("0.0.0.0", PLAIN_PORT))?;
            let secure = TcpServer::bind(("::", TLS_PORT))?.filter(move || tls.accept());
            let [plain, secure] = [plain, secure].map(|server| {
                let (ledger, loops) = (ledger.clone(), LoopGroup::from(&pool));
                server
                    .idle_timeout(5 * SECOND + ledger.up_to(20 * SECOND))
                    .send_buffer_size(ledger.pick(500..20_000))
                    .recv_buffer_size(ledger.pick(500..20_000))
                    .water_marks(1_000, 4_000)
                    .max_connections(ledger.pick(4..20))
                    .serve_balanced(&pool, move || Echo::new(&ledger, &loops))
            });
            let (udp, feed) =
                (media::serve(&ledger, &pool)?, media::Feed::start(cx, &ledger, &pool)?);
            cx.storage().insert(Servers { tcp: [plain?, secure?], udp, feed: Some(feed).into() });
            Ok(pool)
        }
    }

    pub(crate) fn stop(cx: &mut Context, grace: Duration) {
        let servers = cx.storage().get::<Servers>().unwrap();
        servers.tcp.iter().for_each(|it| it.shutdown(grace));
        servers.udp.shutdown();
        servers.feed.take().into_iter().for_each(|feed| feed.stop(cx));
    }
}

#[derive(Clone, Copy)]
enum Way {
    Copied,
    Shared,
    InParts,
    BySender,
}

struct Echo {
    ledger: Ledger,
    loops: LoopGroup,
    way: Way,
    tag: Option<u32>,
    on_close: Promise,
}

impl Echo {
    fn new(ledger: &Ledger, loops: &LoopGroup) -> Echo {
        let way = [Way::Copied, Way::Shared, Way::InParts, Way::BySender][ledger.pick(0..4)];
        Echo {
            ledger: ledger.clone(),
            loops: loops.clone(),
            way,
            tag: None,
            on_close: ledger.promise("on_close"),
        }
    }

    fn send(&self, conn: &mut Connection<'_>, tag: u32, data: &[u8]) {
        let is_accepted = match self.way {
            Way::Copied => conn.send(data),
            Way::Shared => conn.send_bytes(Bytes::copy_from_slice(data)),
            Way::InParts => conn.send_all(data.chunks(700).map(Bytes::copy_from_slice)),
            Way::BySender => conn.sender().send(data).is_ok(),
        };
        // A send that fails may have got part of the way, and then the close must not say that all is well.
        let may_have_gone = is_accepted || !matches!(self.way, Way::BySender);
        self.ledger.end(tag, Side::Server, |end| {
            end.accepted += if may_have_gone { data.len() } else { 0 }
        });
    }

    fn after(
        &self,
        conn: &mut Connection<'_>,
        longest: Duration,
        f: fn(&mut Echo, &mut Connection<'_>),
    ) {
        let due = conn.context().now() + self.ledger.up_to(longest);
        conn.run_at(due, move |this: &mut Echo, conn| {
            this.on_close.assert_pending();
            this.ledger.check_timer(conn.context(), due);
            f(this, conn);
        });
    }

    fn wander(&mut self, conn: &mut Connection<'_>) {
        conn.move_to::<Echo>(
            &self.loops.handles()[self.ledger.pick(0..self.loops.handles().len())],
        );
    }
}

impl Session for Echo {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        (0..self.ledger.pick(0..3)).for_each(|_| self.after(conn, 300 * MS, Echo::wander));
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        self.on_close.assert_pending();
        let Some(tag) = self.tag else {
            self.tag = data.first_chunk().copied().map(u32::from_be_bytes);
            return self.tag.map_or(0, |_| 4);
        };
        let data = &data[..data.len().min(self.ledger.pick(1..3_000))];
        self.ledger.receive(tag, Side::Server, data);
        self.send(conn, tag, data);
        match self.ledger.pick(0..12) {
            _ if conn.is_backed_up() => conn.pause_reading(),
            0 => self.wander(conn),
            1 => {
                conn.pause_reading();
                self.after(conn, 200 * MS, |_, conn| conn.resume_reading());
            }
            2 if self.ledger.misbehaves(20) => conn.abort(),
            3 if self.ledger.misbehaves(20) => conn.close(),
            _ => {}
        }
        data.len()
    }

    fn on_drain(&mut self, conn: &mut Connection<'_>) {
        conn.resume_reading();
    }

    fn on_eof(&mut self, conn: &mut Connection<'_>) {
        self.tag.inspect(|&tag| self.ledger.end(tag, Side::Server, |end| end.saw_the_end = true));
        conn.close();
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        self.on_close.keep();
        self.tag.inspect(|&tag| self.ledger.close(tag, Side::Server, &why));
    }
}
