//! Asks an HTTPS server for its front page, and prints the whole response.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;

use clap::Parser;
use punctual::net::{CloseReason, Connection, Session, TcpClient};
use punctual::{Context, EventLoop};
use punctual_rustls::{TlsClient, roots_from_pem_file};
use rustls::ClientConfig;

#[derive(Parser)]
struct Args {
    /// The certificates to trust, as PEM.
    #[arg(long)]
    roots: PathBuf,

    /// The name that the server's certificate must have.
    #[arg(long)]
    name: String,

    /// The server's host and port.
    addr: String,
}

struct Fetch {
    name: String,
    ended: mpsc::Sender<CloseReason>,
}

impl Session for Fetch {
    fn on_open(&mut self, conn: &mut Connection<'_>) {
        conn.send(format!("GET / HTTP/1.0\r\nHost: {}\r\n\r\n", self.name).as_bytes());
    }

    fn on_data(&mut self, conn: &mut Connection<'_>, data: &[u8]) -> usize {
        if io::stdout().write_all(data).is_err() {
            conn.abort();
        }
        data.len()
    }

    fn on_close(&mut self, _: &mut Context, why: CloseReason) {
        _ = self.ended.send(why);
    }
}

fn main() -> ExitCode {
    match fetch(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("fetch: {error}");
            ExitCode::FAILURE
        }
    }
}

fn fetch(Args { roots, name, addr }: Args) -> Result<(), Box<dyn Error>> {
    let roots = roots_from_pem_file(roots)?;
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
    let tls = TlsClient::new(config, &name)?;

    let (mut event_loop, (ended, reason)) = (EventLoop::new()?, mpsc::channel());
    let client = TcpClient::to(addr)
        .filter(move || tls.connect())
        .connect(&mut event_loop, move || Fetch { name: name.clone(), ended: ended.clone() });
    client.on_done(&mut event_loop, |cx| cx.stop());
    event_loop.run()?;
    match reason.recv()? {
        CloseReason::PeerClosed => Ok(()),
        failure => Err(failure.to_string().into()),
    }
}
