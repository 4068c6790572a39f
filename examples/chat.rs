//! Sends each line to everyone who is connected, whichever loop they are on.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use clap::Parser;
use punctual::net::{Bytes, CloseReason, Connection, ConnectionId, Sender, Session, TcpServer};
use punctual::{Context, Pool};

#[derive(Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:7000.
    addr: String,
}

const LONGEST_LINE: usize = 64 << 10;

type Room = Arc<Mutex<HashMap<ConnectionId, Sender>>>;

struct Member {
    room: Room,
    id: Option<ConnectionId>,
}

impl Session for Member {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        self.id = Some(conn.id());
        self.room.lock().unwrap().insert(conn.id(), conn.sender());
    }

    fn on_data(&mut self, _: &mut Connection<'_>, data: &[u8]) -> usize {
        let Some(last) = data.iter().rposition(|&byte| byte == b'\n') else { return 0 };
        let lines = Bytes::copy_from_slice(&data[..=last]);
        for member in self.room.lock().unwrap().values() {
            // A member who falls too far behind is closed, and leaves the room in `on_close`.
            _ = member.send_bytes(lines.clone());
        }
        lines.len()
    }

    fn on_close(&mut self, _: &mut Context, _: CloseReason) {
        if let Some(id) = self.id {
            self.room.lock().unwrap().remove(&id);
        }
    }
}

fn main() -> io::Result<()> {
    let listener = TcpServer::bind(Args::parse().addr)?.input_limit(LONGEST_LINE);
    let (pool, room) = (Pool::builder().build()?, Room::default());
    let server = listener.serve(&pool, move || Member { room: Arc::clone(&room), id: None })?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
