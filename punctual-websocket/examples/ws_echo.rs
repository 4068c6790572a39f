//! Echoes WebSocket messages of up to 16 MiB, without TLS.
//!
//! It passes the 301 cases of the Autobahn test suite that are not about compression. `bash .ci/autobahn`
//! runs them.

use std::io;
use std::process::ExitCode;

use clap::Parser;
use punctual::Pool;
use punctual::net::TcpServer;
use punctual_websocket::{Message, WebSocket, WsServer, WsSession};

#[derive(Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:9001.
    #[arg(long, value_name = "ADDR")]
    listen: String,
}

struct Echo;

impl WsSession for Echo {
    fn on_message(&mut self, ws: &mut WebSocket<'_, '_>, message: &Message) {
        ws.send(message);
        // A peer that does not read its replies is held back.
        if ws.is_backed_up() {
            ws.pause_reading();
        }
    }

    fn on_drain(&mut self, ws: &mut WebSocket<'_, '_>) {
        ws.resume_reading();
    }
}

fn main() -> ExitCode {
    if let Err(error) = serve(&Args::parse()) {
        eprintln!("ws_echo: {error}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn serve(args: &Args) -> io::Result<()> {
    let pool = Pool::builder().build()?;
    let websocket = WsServer::new().message_limit(16 << 20);
    let server = TcpServer::bind(&args.listen)?.serve(&pool, move || websocket.accept(Echo))?;
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}
