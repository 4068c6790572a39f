//! A publisher and its viewers, on one server, go to the new process without a gap.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use punctual::Pool;
use punctual::broadcast::{Channel, Publisher, WhenSlow};
use punctual::net::{Bytes, Connection, Framing, Handover, Session, TcpServer};

use crate::client::Client;
use crate::common::{MS, OnDrop, PATIENCE, pool, wait_until};
use crate::rig::Folder;

/// Its first line says what it is. A publisher's later lines are the items, and it ends the stream as it closes.
struct Member {
    role: String,
    unclaimed: Arc<Mutex<Option<Publisher<Bytes>>>>,
    publisher: Option<Publisher<Bytes>>,
    channel: Channel<Bytes>,
}

struct Station {
    server: TcpServer,
    channel: Channel<Bytes>,
    handover: Handover,
    _pool: Pool,
}

impl Member {
    fn begin(&mut self, conn: &mut Connection<'_>) {
        match self.role.as_str() {
            "publish" => self.publisher = self.unclaimed.lock().unwrap().take(),
            _ => _ = self.channel.feed(conn, WhenSlow::Drop),
        }
    }
}

impl Session for Member {
    fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
        if let Some(publisher) = &mut self.publisher {
            // A new viewer would start at the latest of these, and one that has moved must not.
            publisher.send_key([line, b"\n"].concat().into());
        } else {
            self.role = String::from_utf8_lossy(line).into();
            self.begin(conn);
        }
        line.len()
    }

    fn save(&self, _: &mut Connection<'_>) -> Option<Vec<u8>> {
        (self.role != "stay").then(|| self.role.clone().into())
    }

    fn restore(&mut self, state: &[u8]) -> io::Result<()> {
        self.role = String::from_utf8_lossy(state).into();
        Ok(())
    }

    fn on_restored(&mut self, conn: &mut Connection<'_>) {
        self.begin(conn);
    }
}

impl Station {
    fn start(folder: &Folder) -> Station {
        let pool = pool(2);
        let publisher = Publisher::with_limits(64 << 20, 0);
        let channel = publisher.channel();
        let (shared, unclaimed) = (channel.clone(), Arc::new(Mutex::new(Some(publisher))));
        let member = move || Member {
            role: String::new(),
            unclaimed: Arc::clone(&unclaimed),
            publisher: None,
            channel: shared.clone(),
        };
        let mut handover = Handover::at(folder.path()).unwrap();
        let builder = handover.tcp("station", || TcpServer::bind("127.0.0.1:0")).unwrap();
        let server = builder.framing(Framing::lines(1 << 20)).serve(&pool, member).unwrap();
        let (report, reported) = mpsc::channel();
        let handover = handover.start(move |result| report.send(result.is_ok()).unwrap()).unwrap();
        assert!(reported.recv_timeout(PATIENCE).unwrap());
        Station { server, channel, handover, _pool: pool }
    }

    fn join(&self, role: &str) -> Client {
        let subscribers = self.channel.subscribers();
        let mut client = Client::connect(self.server.local_addr().as_ip().unwrap());
        client.write(format!("{role}\n"));
        wait_until(|| role == "publish" || self.channel.subscribers() > subscribers);
        client
    }
}

#[test]
fn viewers_miss_nothing_of_a_live_stream() {
    let folder = Folder::new();
    let mut station = Station::start(&folder);
    // They come before the publisher in every table, and take several batches.
    let mut viewers: Vec<_> = (0..250).map(|_| station.join("view")).collect();
    let mut source = station.join("publish").stream.into_inner();
    let is_over = AtomicBool::new(false);
    let published = thread::scope(|scope| {
        let publishing = scope.spawn(|| {
            let items = (0..).take_while(|_| !is_over.load(Relaxed));
            let publish = |item: &u32| {
                source.write_all(format!("{item}\n").as_bytes()).unwrap();
                thread::sleep(2 * MS);
            };
            items.inspect(publish).count()
        });
        let end = OnDrop(Some(|| is_over.store(true, Relaxed)));
        for _ in 0..3 {
            thread::sleep(20 * MS);
            let next = Station::start(&folder);
            std::mem::replace(&mut station, next).handover.wait().unwrap();
        }
        drop(end);
        publishing.join().unwrap()
    });
    drop(source);

    for viewer in &mut viewers {
        let received = std::iter::from_fn(|| viewer.line().ok());
        assert!(received.eq((0..published).map(|item| item.to_string())));
    }
}

#[test]
fn a_viewer_that_is_backed_up_takes_its_backlog_along() {
    let folder = Folder::new();
    let old = Station::start(&folder);
    let mut viewer = old.join("view");
    let mut source = old.join("publish");
    let item = |number: usize| format!("{number:9999}");
    let mut published = 0;
    while old.channel.worst_lag().items < 30 {
        source.write(item(published) + "\n");
        published += 1;
        wait_until(|| old.server.stats().bytes_received as usize > published * 10_000);
    }
    let _new = Station::start(&folder);
    old.handover.wait().unwrap();
    source.write(item(published) + "\n");

    assert!((0..=published).all(|number| viewer.line().unwrap() == item(number)));
}

#[test]
fn a_viewer_that_stays_hears_of_the_end_once_the_handover_is_over() {
    let folder = Folder::new();
    let old = Station::start(&folder);
    let mut viewer = old.join("stay");
    let mut source = old.join("publish");
    source.write("only\n");
    assert_eq!(viewer.line().unwrap(), "only");
    let _new = Station::start(&folder);
    viewer.expect_end();
}
