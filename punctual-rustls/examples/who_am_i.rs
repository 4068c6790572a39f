//! Tells each HTTP client its own address, from behind a load balancer that speaks the PROXY protocol.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use clap::Parser;
use punctual::Pool;
use punctual::net::{Connection, Framing, Session, TcpServer};
use punctual_rustls::TlsServer;

#[derive(Parser)]
struct Args {
    /// Where to listen, such as 127.0.0.1:8080.
    #[arg(long, value_name = "ADDR")]
    listen: String,
    /// A load balancer's address or network. Repeat it for each.
    #[arg(long, value_name = "NETWORK")]
    proxy: Vec<String>,
    /// A certificate chain, as PEM, with which to serve TLS.
    #[arg(long, value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its private key, as PEM.
    #[arg(long, value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
}

static SERVER: OnceLock<TcpServer> = OnceLock::new();

struct WhoAmI;

impl Session for WhoAmI {
    fn on_data(&mut self, conn: &mut Connection<'_>, line: &[u8]) -> usize {
        // An empty line ends the request's head.
        if line.is_empty() {
            let bad_headers = SERVER.get().map_or(0, |server| server.stats().bad_proxy_headers);
            let body = format!("{}\n", conn.peer_addr());
            let head =
                format!("Bad-Proxy-Headers: {bad_headers}\r\nContent-Length: {}", body.len());
            conn.send(format!("HTTP/1.0 200 OK\r\n{head}\r\n\r\n{body}").as_bytes());
            conn.close();
        }
        line.len()
    }
}

fn main() -> io::Result<()> {
    let args = Args::parse();
    let mut builder = TcpServer::bind(&args.listen)?
        .proxy_protocol(&args.proxy)
        .max_connections_per_address(100)
        .framing(Framing::lines(8 << 10));
    if let (Some(cert), Some(key)) = (&args.cert, &args.key) {
        let tls = TlsServer::new(tls_config(cert, key)?);
        builder = builder.filter(move || tls.accept());
    }
    let pool = Pool::builder().build()?;
    let server = builder.serve(&pool, || WhoAmI)?;
    let server = SERVER.get_or_init(|| server);
    println!("listening on {}", server.local_addr());
    Ok(server.wait()?)
}

fn tls_config(cert: &Path, key: &Path) -> io::Result<rustls::ServerConfig> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = rustls::ServerConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().map_err(io::Error::other)?;
    punctual_rustls::with_pem_files(builder.with_no_client_auth(), cert, key)
}
